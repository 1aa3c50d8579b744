"""Stored runs: locating, loading, checking, listing and deleting them."""

import glob
import logging
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchtool import files
from benchtool.components import Component
from benchtool.datasets.service import load_current_dataset, load_stored_dataset
from benchtool.datasets.split import Fold
from benchtool.digests import compute_digest, find_changed_parts, get_package_versions
from benchtool.errors import BenchtoolError, format_list
from benchtool.features.versions import is_same_schema
from benchtool.models import CLOSED_FORM_MODELS, ZERO_SHOT
from benchtool.runs.fingerprints import (
    compute_data_fingerprints,
    compute_predictor_fingerprints,
    compute_training_fingerprints,
    has_preset_changed,
)
from benchtool.runs.manifest import FitSummary, RunManifest, RunSplit
from benchtool.runs.migration import migrate_fit_options, migrate_manifest, recover_group_fingerprint
from benchtool.runs.results import FeatureEntry, RunEntry, RunList, find_distinguishing_settings
from benchtool.runs.run import (
    FIT_SUMMARY_FILE,
    MANIFEST_FILE,
    RESULT_FILE,
    SPLIT_FILE,
    STAGING_DIRECTORY,
    WEIGHTS_FILE,
    Run,
)
from benchtool.scoring.pooled import PooledPredictions
from benchtool.settings import SPEECH_SETTINGS
from benchtool.storage.feature_sets import list_feature_sets
from benchtool.storage.locks import lock_path
from benchtool.storage.records import convert_record, read_record, read_versioned_fields, write_record
from benchtool.storage.staging import StagingArea
from benchtool.storage.workspace import Workspace

if TYPE_CHECKING:
    from benchtool.training.trained import TrainedModel

_RECORDED_PACKAGES = ("torch", "transformers", "numpy", "librosa", "opensmile", "spacy", "av")
_UNVERIFIABLE = "it cannot be made again as it was"


def locate_run(manifest: RunManifest, folds: list[Fold]) -> Run:
    """The run that `manifest.spec` identifies, stored or not. Its in-memory inputs become the latest."""
    workspace, spec = Workspace(Path(manifest.workspace)), manifest.spec
    for name, cache_key in _get_latest_keys(manifest).items():
        workspace.latest[cache_key] = spec.fingerprints[name]
    digest = spec.compute_digest()
    directory = workspace.runs / files.escape_filename(f"{spec.label}-{digest[:8]}")
    if not directory.is_dir():
        # An earlier version of benchtool may have stored an equal spec under another name.
        candidates = _read_runs(workspace, f"{glob.escape(files.escape_filename(spec.label))}-*")
        directory = next((run.folder for run in candidates if run.spec.compute_digest() == digest), directory)
    return Run(directory, manifest, folds)


@contextmanager
def open_run_for_writing(run: Run) -> Iterator[None]:
    """Lock the run, complete any interrupted replacement, and write its split and manifest."""
    with lock_path(run.folder):
        files.remove_partial_files(run.folder)
        _get_staging_area(run).recover()
        is_stored = (run.folder / MANIFEST_FILE).is_file()
        versions = (
            read_run(run.folder).manifest.versions if is_stored else get_package_versions(*_RECORDED_PACKAGES)
        )
        write_record(run.folder / SPLIT_FILE, RunSplit(run.spec.split, run.folds))
        write_record(run.folder / MANIFEST_FILE, replace(run.manifest, versions=versions))
        yield


@contextmanager
def stage_replacement(run: Run) -> Iterator[Run]:
    """Yield an empty copy of `run`. If the block succeeds, its fits replace the run's in one transaction."""
    staging = _get_staging_area(run)
    staging.clear()
    try:
        yield (staged_run := replace(run, folder=staging.directory))
    except BaseException:
        staging.clear()
        raise
    new_paths = [
        run.folder / path.relative_to(staging.directory) for path in staged_run.list_generated_paths()
    ]
    old_weights = {directory / WEIGHTS_FILE for directory in run.list_fit_directories(*staged_run.seeds)}
    staging.commit(new_paths, old_weights - set(new_paths))


def save_fit_summary(fit_directory: Path, summary: Mapping[str, Any]) -> None:
    """Write the file that marks a fit as finished."""
    write_record(fit_directory / FIT_SUMMARY_FILE, files.to_json_value(summary))


def save_figures(run: Run, figures: dict[str, Any]) -> None:
    write_record(run.folder / RESULT_FILE, files.to_json_value(run.to_json() | figures))


def read_run(directory: Path) -> Run:
    """The run in `directory`, of any format. Users' source files are found even if they moved with it."""
    directory = directory.absolute()
    format_version, fields = read_versioned_fields(path := directory / MANIFEST_FILE)
    manifest = convert_record(
        migrate_manifest(fields, format_version) if format_version < 3 else fields, RunManifest, path
    )
    workspace, spec = Workspace(directory.parent.parent), manifest.spec
    folds = read_record(directory / SPLIT_FILE, RunSplit).folds
    if format_version == 2 and spec.base_model in CLOSED_FORM_MODELS and workspace.has_dataset(spec.dataset):
        groups = recover_group_fingerprint(
            fields, directory.name, folds, load_stored_dataset(spec.dataset, workspace.root)
        )
        spec = replace(spec, fingerprints=spec.fingerprints | groups)
    if "speech" not in manifest.features:  # Earlier versions recorded speech settings that had no effect.
        spec = replace(spec, settings=spec.settings.reset_to_defaults(*SPEECH_SETTINGS))

    def relocate(component: Component) -> Component:
        if not component.module_reference.endswith(".py"):
            return component
        return component.with_file(
            workspace.relocate_path(Path(component.module_reference), manifest.workspace)
        )

    spec = replace(
        spec,
        model=relocate(spec.model),
        encoders={stream: relocate(encoder) for stream, encoder in spec.encoders.items()},
        objective=spec.objective and relocate(spec.objective),
    )
    return Run(directory, replace(manifest, spec=spec), folds)


def list_finished_runs(workdir: str | Path | None) -> list[Run]:
    return [run for run in _read_runs(Workspace.open(workdir)) if run.seeds]


def find_run(reference: Any, workdir: str | Path | None) -> Run:
    """A run by its name or directory, from a result, or by its model's name if that is unambiguous."""
    name, workspace = os.fspath(getattr(reference, "run", reference)), Workspace.open(workdir)
    for directory in (workspace.runs / name, workspace.runs / files.escape_filename(name), Path(name)):
        if (directory / MANIFEST_FILE).is_file():
            return read_run(directory)
    all_runs = list_finished_runs(workspace.root)
    matches = [
        run for run in all_runs if name in (run.spec.model.name, run.spec.model.name.rpartition(":")[2])
    ]
    matches = [run for run in matches if not get_superseded_reason(run)] or matches
    if len(matches) > 1:
        raise BenchtoolError(
            f"Several runs are of {name}. Name one of: {format_list((run.name for run in matches), 10)}. "
            "`benchtool runs list` shows how they differ."
        )
    if not matches:
        names = format_list((run.name for run in all_runs), 10)
        raise BenchtoolError(f"There is no run {name!r}. The workspace has: {names or 'none'}.")
    return matches[0]


def load_predictions(run: Run, seeds: Sequence[int] | None = None) -> PooledPredictions:
    """The run's out-of-fold predictions, with the groups of its dataset if that is still stored."""
    workspace = Workspace(run.workspace_root)
    dataset = next(filter(workspace.has_dataset, (run.manifest.raw_dataset, run.spec.dataset)), None)
    return run.read_predictions(seeds, load_stored_dataset(dataset, workspace.root) if dataset else None)


def read_fit_summary(fit_directory: Path) -> FitSummary:
    return read_record(fit_directory / FIT_SUMMARY_FILE, FitSummary)


def load_trained_model(run: Run, fit_directory: Path, device: str) -> "TrainedModel":
    from benchtool.runs.weights import load_weights

    options = migrate_fit_options(run.manifest, read_fit_summary(fit_directory).options)
    return load_weights(run, fit_directory, options, run.manifest.get_recorded_feature_spec(device))


def check_loadable(run: Run) -> None:
    """Refuse a run whose model or encoders cannot be restored as they were in training."""
    if run.manifest.is_external and not run.manifest.is_predictor:
        raise BenchtoolError(f"{run.name} holds predictions that were made elsewhere, and no model.")
    run.check_finished()
    for role, component in run.spec.components.items():
        if role == "objective" or component.is_built_in or component.live_object is not None:
            continue
        if run.manifest.is_predictor and not component.is_python_object:
            continue
        if not component.location:
            raise BenchtoolError(
                f"The {role} of {run.name}, {component.name}, was defined in a notebook or a script. Call "
                "evaluate with it again in this session, which trains nothing, or move it to a file."
            )
        # Format 2 did not hash the data files that the code names.
        if run.spec.fingerprints[f"{role}'s code"] not in (component.source_digest, component.code_digest):
            event = "was made" if run.manifest.is_predictor else "was trained, so its weights may not fit"
            raise BenchtoolError(
                f"{component.name} has changed since {run.name} {event}. "
                "Evaluate it again, or restore the earlier code and the files that it reads."
            )


def get_superseded_reason(run: Run) -> str | None:
    """Why the run's command would now produce another run. None if the run is current."""
    manifest, spec, workspace = run.manifest, run.spec, Workspace(run.workspace_root)
    if not spec.fingerprints:
        return "an earlier version of benchtool made it"
    try:
        with _suppress_warnings():
            corpus = load_current_dataset(workspace, spec.dataset)
            current = compute_data_fingerprints(spec, corpus, run.folds)
            if manifest.is_predictor:
                current |= compute_predictor_fingerprints(spec, corpus)
            elif not manifest.is_external:
                test_corpus = load_current_dataset(workspace, spec.test_on) if spec.test_on else None
                current |= compute_training_fingerprints(manifest, corpus, test_corpus)
            is_preset_changed = not manifest.is_external and has_preset_changed(manifest, corpus)
    except BenchtoolError as error:
        return f"{_UNVERIFIABLE}: {str(error).split('. ')[0].rstrip('.')}"
    current |= {
        name: workspace.latest.get(cache_key) for name, cache_key in _get_latest_keys(manifest).items()
    }
    changed_parts = find_changed_parts(spec.fingerprints, current) + ["preset"] * is_preset_changed
    return f"its {format_list(changed_parts)} changed" if changed_parts else None


def list_runs(workdir: str | Path | None = None) -> RunList:
    """List the workspace's runs, with their sizes and the settings that distinguish them.

    Args:
        workdir: The workspace.

    Example:
        benchtool.list_runs().to_frame()
    """
    runs = _read_runs(Workspace.open(workdir))
    return RunList([_build_entry(run, runs) for run in runs])


def delete_runs(runs: Sequence[Any], workdir: str | Path | None = None) -> RunList:
    """Delete runs. If any of them is not found, nothing is deleted.

    Args:
        runs: Results of `evaluate` or `score`, or the exact names of runs.

    Example:
        benchtool.delete_runs([benchtool.evaluate("demo", "majority")])
    """
    stored_runs = {run.name: run for run in _read_runs(Workspace.open(workdir))}
    selected: dict[Path, Run] = {}
    for reference in [runs] if isinstance(runs, str) else runs:
        run = (
            stored_runs.get(reference) if isinstance(reference, str) else getattr(reference, "run", reference)
        )
        if not isinstance(run, Run):
            raise BenchtoolError(
                f"There is no run named {reference!r}. `benchtool runs list` shows the names."
            )
        selected[run.folder] = run
    entries = [_build_entry(run, list(stored_runs.values())) for run in selected.values()]
    for run in selected.values():
        _delete_run(run)
    return RunList(entries)


def prune_runs(dry_run: bool = False, workdir: str | Path | None = None) -> RunList:
    """Delete superseded runs, and the extracted features that no remaining run uses.

    Attached and imported features are kept. So is a run that cannot be checked, as when its file is missing.

    Args:
        dry_run: Return what would be deleted, and delete nothing.

    Example:
        benchtool.prune_runs(dry_run=True).to_frame()
    """
    workspace = Workspace.open(workdir)
    runs = {run.name: run for run in _read_runs(workspace)}
    superseded = [
        entry for run in runs.values() if (entry := _build_entry(run, list(runs.values()))).superseded
    ]
    unverifiable = [entry for entry in superseded if str(entry.superseded).startswith(_UNVERIFIABLE)]
    deleted = [entry for entry in superseded if entry not in unverifiable]
    for entry in deleted:
        run = runs.pop(entry.name)
        if not dry_run:
            _delete_run(run)
    features = [
        entry
        for dataset in workspace.list_datasets()
        for entry in _prune_features(workspace, dataset, list(runs.values()), dry_run)
    ]
    return RunList(deleted, features, unverifiable)


def _prune_features(
    workspace: Workspace, dataset: str, runs: Sequence[Run], dry_run: bool
) -> list[FeatureEntry]:
    used_schemas = [
        {key: value for key, value in schema.items() if key != "width"}
        for run in runs
        if dataset in (run.spec.dataset, run.spec.test_on)
        for schema in run.manifest.features.values()
    ]
    directory, entries = workspace.get_dataset_directory(dataset), []
    with lock_path(directory / "features"):
        for feature_set in list_feature_sets(directory):
            if feature_set.is_imported or any(
                is_same_schema(feature_set.settings, schema) for schema in used_schemas
            ):
                continue
            size_bytes = files.get_directory_size(feature_set.directory)
            entries.append(FeatureEntry(dataset, feature_set.stream, feature_set.name, size_bytes))
            if not dry_run:
                feature_set.remove()
    return entries


def _get_staging_area(run: Run) -> StagingArea:
    return StagingArea(run.folder, run.folder / STAGING_DIRECTORY)


def _read_runs(workspace: Workspace, pattern: str = "*") -> list[Run]:
    paths = sorted(workspace.runs.glob(f"{pattern}/{MANIFEST_FILE}"))
    return [read_run(path.parent) for path in paths if not path.parent.name.startswith(".")]


def _build_entry(run: Run, all_runs: Sequence[Run]) -> RunEntry:
    spec = run.spec
    settings, size_bytes = find_distinguishing_settings(run, all_runs), files.get_directory_size(run.folder)
    return RunEntry(
        run.name,
        spec.model.name,
        spec.dataset,
        spec.split,
        run.seeds,
        settings,
        get_superseded_reason(run),
        size_bytes,
    )


def _delete_run(run: Run) -> None:
    """Delete the files that benchtool wrote. Any others stay, with their directories."""
    with lock_path(run.folder):
        for path in run.list_generated_paths():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        for directory, _, _ in run.folder.walk(top_down=False):
            if not any(directory.iterdir()):
                directory.rmdir()


def _get_latest_keys(manifest: RunManifest) -> dict[str, str]:
    """For each fingerprint that has no file to check, its key in `Workspace.latest`."""
    spec = manifest.spec
    keys = {
        f"{role} in memory": compute_digest(role, component.name)
        for role, component in spec.components.items()
        if component.class_digest
    }
    if manifest.is_external:
        command: list[object] = [spec.model.name, spec.dataset, spec.split, spec.preset, spec.overrides]
        if manifest.is_predictor and spec.model.name != ZERO_SHOT:
            command += [spec.modalities, spec.model.object_digest, spec.fingerprints["model's code"]]
        keys["predictions"] = compute_digest("predictions", *command)
    return keys


@contextmanager
def _suppress_warnings() -> Iterator[None]:
    """Checking many runs would repeat each warning about their dataset."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(previous_level)
