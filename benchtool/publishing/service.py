"""Writing a release of a cleaned dataset, and exporting a dataset for other training code."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

from benchtool import files
from benchtool.alignment.cuts import Cut
from benchtool.audit.service import audit_shortcuts
from benchtool.cleaning.rebuild import ReleaseManifest
from benchtool.cleaning.service import lock_cleaned_dataset, write_rebuild_files
from benchtool.datasets.corpus import Corpus
from benchtool.datasets.layout import list_stored_splits
from benchtool.datasets.service import DatasetLike, load_dataset
from benchtool.datasets.service.split_store import save_split
from benchtool.datasets.split import Split
from benchtool.errors import BenchtoolError, format_list
from benchtool.evaluation.figures import compute_run_figures
from benchtool.features.service import extract
from benchtool.publishing.documents import summarize_audit, write_release_documents
from benchtool.publishing.export import ExportOptions, write_export
from benchtool.publishing.publication import Publication
from benchtool.publishing.results import Export, Release
from benchtool.runs.run import Run
from benchtool.runs.service import find_run, get_superseded_reason, list_finished_runs
from benchtool.splits.service import load_split_by_name
from benchtool.storage.feature_sets import SOURCE_SET_NAME
from benchtool.storage.outputs import list_files, resolve_output_path, stage_output
from benchtool.storage.records import write_record
from benchtool.storage.workspace import Workspace, get_corpus_directory

_RUN_KEYS = (
    "dataset",
    "model",
    "preset",
    "overrides",
    "modalities",
    "shortcuts",
    "split",
    "test_on",
    "debias",
)
_SCORE_KEYS = ("headline", "metrics", "intervals", "std", "seeds", "tested")
_SPLIT_KEYS = ("method", "settings", "balanced_on")

log = logging.getLogger(__name__)


def release(
    corpus: DatasetLike = None,
    to: str | Path | None = None,
    device: str = "auto",
    workdir: str | Path | None = None,
    *,
    runs: Sequence[Any] | None = None,
    authors: str | Sequence[str] = (),
    license: str | None = None,
    url: str | None = None,
) -> Release:
    """Write what others need to rebuild, check and cite a cleaned dataset. It holds no media or local path.

    Args:
        corpus: The cleaned dataset, or its source.
        to: A new or empty directory. By default it is in the workspace, and keeps your files and edits.
        runs: Results or names of the runs whose scores are published. By default, the current runs of
            built-in models with unchanged settings.
        authors, license, url: The release's authors, its licence as a name or a URL, and the address at which
            it will be published. Croissant metadata requires all three.

    Example:
        benchtool.release("demo-r", "my-release", authors=["Your Name"], license="CC-BY-4.0").path
    """
    publication = Publication((authors,) if isinstance(authors, str) else tuple(authors), license, url)
    user_path = resolve_output_path(to)
    with lock_cleaned_dataset(corpus, workdir) as cleaned:
        path = (
            user_path or Workspace.from_corpus(cleaned).root / "releases" / get_corpus_directory(cleaned).name
        )
        scores = _get_reference_scores(cleaned, runs)
        with stage_output(path, is_in_workspace=not user_path) as directory:
            manifest, cuts, splits = write_release_data(directory, cleaned)
            audit = audit_shortcuts(cleaned, device=device)
            write_record(directory / "audit.json", files.to_json_value(summarize_audit(audit)))
            write_record(directory / "scores.json", files.to_json_value({"runs": scores}))
            write_release_documents(directory, manifest, cuts, splits, audit, scores, publication)
            file_names = [file.as_posix() for file in list_files(directory)]
    if missing_options := publication.missing_options:
        log.warning(
            "croissant.json lacks values that Croissant requires. Before you publish, release again with %s",
            format_list(missing_options),
        )
    return Release(cleaned, path, cuts, manifest.splits, scores, file_names)


def export(
    corpus: DatasetLike = None,
    format: str = "jsonl",
    to: str | Path | None = None,
    *,
    split: str | None = None,
    fold: int | None = None,
    modalities: Sequence[str] | None = None,
    preset: str = "laptop",
    settings: Mapping[str, Any] | None = None,
    max_tokens: int = 50,
    ood_as_test: bool = False,
    media: bool = False,
    device: str = "auto",
    workdir: str | Path | None = None,
) -> Export:
    """Write a dataset, a split and features for other people's training code.

    Args:
        format: "parquet", "jsonl" or "csv" for a directory of tables, or "mmsa" for MMSA's pickle.
        to: A new path. By default it is in the workspace.
        fold: One fold only, counted from 1.
        modalities: The features to include, or ["all"]. By default none in a table, and all in a pickle.
        max_tokens, ood_as_test: The length of a pickle's text; and whether to write `test_ood` as `test`.
        media: Also copy the clips into a directory of tables. Parquet embeds them in an `Audio` column too.

    Example:
        benchtool.export("demo", "parquet", modalities=["text"]).path
    """
    corpus, streams = load_dataset(corpus, workdir), {}
    options = ExportOptions(format, fold, max_tokens, ood_as_test, media)
    user_path = resolve_output_path(to, is_file=format == "mmsa")
    if modalities or format == "mmsa":
        selected_modalities = None if list(modalities or ["all"]) == ["all"] else modalities
        extraction = extract(corpus, selected_modalities, preset, settings, device)
        corpus, streams = extraction.corpus, extraction.streams
    full_split = load_split_by_name(corpus, split)
    exported_split = options.select_folds(full_split)
    path = user_path or Workspace.from_corpus(corpus).root / "exports" / options.get_filename(
        corpus, full_split
    )
    with stage_output(path, is_in_workspace=not user_path) as staged_path:
        notes = write_export(staged_path, corpus, full_split, streams, options)
    widths = {name: stream.width for name, stream in streams.items()}
    return Export(corpus, format, path, exported_split, widths, notes)


def write_release_data(directory: Path, corpus: Corpus) -> tuple[ReleaseManifest, list[Cut], list[Split]]:
    """Write the files from which the cleaned `corpus` and its splits are rebuilt."""
    splits = _load_valid_splits(corpus)
    for split in splits:
        metadata = {key: value for key, value in split.about.items() if key in _SPLIT_KEYS}
        save_split(directory, Split(split.name, split.folds, metadata))
    manifest, cuts = write_rebuild_files(directory, corpus, [split.name for split in splits])
    return manifest, cuts, splits


def _load_valid_splits(corpus: Corpus) -> list[Split]:
    """The stored splits of `corpus` and of its source, except those that no longer apply."""
    directories = [get_corpus_directory(dataset) for dataset in (corpus, corpus.raw) if dataset]
    splits = []
    for name in sorted({name for directory in directories for name in list_stored_splits(directory)}):
        try:
            splits.append(replace(load_split_by_name(corpus, name), name=name))
        except BenchtoolError as error:
            log.warning("The split %s is not released. %s", name, error)
    return splits


def _get_reference_scores(corpus: Corpus, runs: Sequence[Any] | None) -> list[dict[str, Any]]:
    """The figures of `runs` (results or names), those on the cleaned set first. None selects the defaults."""
    workspace = Workspace.from_corpus(corpus)
    if runs is None:
        candidates = filter(_is_default_run, list_finished_runs(workspace.root))
        selected_runs = [run for run in candidates if not _get_exclusion_reason(run, corpus)]
    else:
        named_runs = (find_run(run, workspace.root) for run in ([runs] if isinstance(runs, str) else runs))
        selected_runs = list({run.folder: run for run in named_runs}.values())
        for run in selected_runs:
            if reason := _get_exclusion_reason(run, corpus):
                raise BenchtoolError(
                    f"The run {run.name} cannot be released: {reason}. Evaluate its model on {corpus.name}, "
                    "and name the new run with --run."
                )
    rows = []
    for run in selected_runs:
        figures, run_json = compute_run_figures(run), run.to_json()
        rows.append(
            _strip_local_paths({key: run_json[key] for key in _RUN_KEYS})
            | {key: figures[key] for key in _SCORE_KEYS}
        )
    return sorted(rows, key=lambda row: (row["dataset"] != corpus.name, row["split"], row["model"]))


def _strip_local_paths(value: Any) -> Any:
    """`value` with each absolute path reduced to its last component."""
    if isinstance(value, Mapping):
        return {key: _strip_local_paths(item) for key, item in value.items()}
    is_path = isinstance(value, str) and (PureWindowsPath(value).root or ".py:" in value)
    return PureWindowsPath(value).name if is_path else value


def _is_default_run(run: Run) -> bool:
    """Whether `run` is of a built-in model with a preset's settings, and uses no user code or features."""
    spec, schemas = run.spec, run.manifest.features.values()
    return (
        spec.model.is_built_in
        and not (spec.overrides or spec.tuned or spec.objective or spec.test_on or spec.encoders)
        and all(schema.get("name") == SOURCE_SET_NAME for schema in schemas if "origin" in schema)
    )


def _get_exclusion_reason(run: Run, corpus: Corpus) -> str | None:
    if run.spec.dataset not in (corpus.name, corpus.cleaned_from):
        return f"it was trained on {run.spec.dataset}"
    return get_superseded_reason(run) if run.seeds else "it is not finished"
