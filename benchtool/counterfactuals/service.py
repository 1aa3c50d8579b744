"""The counterfactual tests of a run or of a table of answers, and `export_counterfactuals`."""

import functools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from benchtool import files
from benchtool.components import Component
from benchtool.counterfactuals import sounds, variant_files
from benchtool.counterfactuals.emap import compare_with_additive
from benchtool.counterfactuals.fold_statistics import FoldStatistics
from benchtool.counterfactuals.intervention import Intervention
from benchtool.counterfactuals.model_input import METADATA, ModelInput
from benchtool.counterfactuals.results import CausalResults, CounterfactualExport
from benchtool.counterfactuals.selection import list_interventions, select_interventions
from benchtool.counterfactuals.trained_run import TrainedRun
from benchtool.counterfactuals.variants import ORIGINAL, InputAccess, VariantKey, create_variants
from benchtool.cues.service import DatasetCues
from benchtool.datasets.corpus import Corpus
from benchtool.datasets.service import DatasetLike, load_dataset, load_stored_dataset
from benchtool.datasets.split import Fold
from benchtool.datasets.stream import MODALITIES
from benchtool.datasets.tables import InputTable, Tabular
from benchtool.digests import compute_digest, compute_file_digest
from benchtool.errors import BenchtoolError, format_list
from benchtool.executor import Executor
from benchtool.features.extraction import FeatureStore, choose_modalities
from benchtool.features.service import EditedFeatureStore, WorkspaceFeatureStore
from benchtool.prediction.restore import load_predictor
from benchtool.progress import track
from benchtool.runs.inputs import load_matching_examples
from benchtool.runs.run import Run
from benchtool.runs.service import check_loadable, load_trained_model
from benchtool.scoring.external import Kind
from benchtool.splits.service import load_split_by_name
from benchtool.storage.outputs import resolve_output_path, stage_output
from benchtool.storage.workspace import Workspace

if TYPE_CHECKING:
    from benchtool.training.trained import TrainedModel

COUNTERFACTUALS_VERSION = 2
"""Increment it when the variants or their analysis change."""
CUT_CLIPS_NOTE = (
    "The clips are cut to their words, so the score cannot depend on laughter after the line. "
    "remove_laughter is not run."
)

Predict = Callable[[Sequence[ModelInput], Sequence[int]], np.ndarray]
"""From inputs and the index of each one's fold to (inputs, outputs): class probabilities, or one score."""


class _ModelUnavailableError(BenchtoolError):
    """The run's model cannot be restored, so only its stored predictions can be audited."""


@dataclass(frozen=True)
class CounterfactualOptions:
    interventions: tuple[Component, ...] = ()
    only: tuple[str, ...] = ()
    laugh_files: tuple[Path, ...] = ()
    max_items: int | None = None

    @classmethod
    def resolve(
        cls,
        interventions: Sequence[Any],
        only: str | Sequence[str] | None,
        laughter: str | Path | Sequence[str | Path],
        items: int | None,
    ) -> Self:
        """Validate the arguments of `audit_model` that have these names."""
        if items is not None and items < 1:
            raise BenchtoolError(f"items must be a positive integer, got {items}.")
        return cls(
            tuple(Component.resolve(intervention, "intervention") for intervention in interventions),
            tuple(only.split(",") if isinstance(only, str) else only or ()),
            tuple(sounds.list_laugh_files([laughter] if isinstance(laughter, str | Path) else laughter)),
            items,
        )

    def compute_fingerprint(self) -> str:
        components = [(item.name, item.source_digest, item.object_digest) for item in self.interventions]
        return compute_digest(
            components, self.only, list(map(compute_file_digest, self.laugh_files)), self.max_items
        )

    def load_laughs(self, corpus: Corpus, device: str) -> list[np.ndarray]:
        """The user's recordings, or else the laughs in the uncut clips of the stored `corpus`."""
        if self.laugh_files:
            return list(map(sounds.read_laugh, self.laugh_files))
        return sounds.find_laughs(DatasetCues(corpus, True, device=device).timed_versions[-1].utterances)


def load_causal_results(run: Run, options: CounterfactualOptions, device: str) -> CausalResults:
    """The counterfactual tests of the run's first seed.

    A trained run's results are cached. A predictor has its own cache of answers, which `--force` clears.
    """
    corpus = load_stored_dataset(run.spec.test_on or run.spec.dataset, run.workspace_root)
    try:
        if run.manifest.is_external:
            return _test_run(run, corpus, options, device)
        cues = DatasetCues(corpus, media=bool({"audio", "video"} & set(run.spec.modalities)))
        fingerprints = run.modification_times, cues.compute_fingerprint(), options.compute_fingerprint()
        return Workspace(run.workspace_root).cache.get_or_compute(
            compute_digest("causes", COUNTERFACTUALS_VERSION, run.name, fingerprints),
            lambda: _test_run(run, corpus, options, device),
            CausalResults,
        )
    except _ModelUnavailableError as error:
        return CausalResults(notes=[f"No counterfactual test was run. {error}"])


def analyze_variant_table(
    source: Tabular | InputTable,
    corpus: Corpus,
    folds: Sequence[Fold] | None,
    options: CounterfactualOptions,
    classes: Sequence[str],
    kind: Kind | None,
) -> CausalResults:
    """The counterfactual tests of another harness's answers for exported variants."""
    answers = variant_files.read_variant_answers(source, corpus, classes, kind)
    if not (names := {key.intervention for key in answers} - {ORIGINAL}):
        advice = "Write variants with export --counterfactuals, and add your model's answers for them."
        return CausalResults(notes=[f"No counterfactual test was run. {advice}"])
    folds = folds or load_split_by_name(corpus, None).folds
    if untested_ids := {key.item_id for key in answers if key.arm} - {
        i for fold in folds for i in fold["test"]
    }:
        raise BenchtoolError(
            f"{format_list(sorted(untested_ids))} have variants, and are not test items. Pass the --split "
            "that export --counterfactuals had."
        )
    export = Workspace.from_corpus(corpus).cache.get(_get_export_key(corpus)) or {}
    modalities = {
        *export.get("modalities", ("text", "audio")),
        *(m for m in MODALITIES if f"swap_{m}" in names),
    }
    known_interventions = list_interventions(corpus, MODALITIES, options.interventions)
    if unknown_names := sorted(names - {intervention.name for intervention in known_interventions}):
        raise BenchtoolError(
            f"The table has variants of {format_list(unknown_names)}, which is no test of {corpus.name}. "
            "If it is your own, pass the --intervention that export --counterfactuals had."
        )
    expected_names = {item.name for item in list_interventions(corpus, modalities, options.interventions)}
    interventions = [
        intervention
        for intervention in select_interventions(known_interventions, options.only)
        if intervention.name in names | expected_names
    ]
    variants = variant_files.read_variants(Path(export["path"])) if export else {}
    return CausalResults.from_answers(
        interventions,
        _build_fold_statistics(corpus, corpus, folds),
        answers,
        variants.get,
        lambda _: "the table has no answers for its variants",
    )


def export_counterfactuals(
    corpus: DatasetLike = None,
    to: str | Path | None = None,
    *,
    split: str | None = None,
    modalities: Sequence[str] | None = None,
    interventions: Sequence[Any] = (),
    only: str | Sequence[str] | None = None,
    laughter: str | Path | Sequence[str | Path] = (),
    items: int | None = None,
    device: str = "auto",
    workdir: str | Path | None = None,
) -> CounterfactualExport:
    """Write the test items and their edited variants, for a model that runs in another harness.

    Add a column `prediction` to the manifest, and pass it to `audit_model`.

    Args:
        to: A new directory. By default it is in the workspace.
        modalities: Those that your model reads. By default, all that the dataset has.
        interventions, only, laughter, items: As for `audit_model`.

    Example:
        benchtool.export_counterfactuals("demo", modalities=["text"]).path
    """
    corpus, user_path = load_dataset(corpus, workdir), resolve_output_path(to)
    options = CounterfactualOptions.resolve(interventions, only, laughter, items)
    modalities = choose_modalities(corpus, None if modalities == ["all"] else modalities, FeatureStore())
    timed_corpus = _load_timed_corpus(corpus, modalities, device)
    selected_split, workspace = load_split_by_name(timed_corpus, split), Workspace.from_corpus(corpus)
    folds = _build_fold_statistics(timed_corpus, corpus, selected_split.folds)
    selected_interventions = list_interventions(corpus, modalities, options.interventions, options.only)
    name = files.escape_filename(f"{corpus.name}-{selected_split.name}-counterfactuals")
    path = user_path or workspace.root / "exports" / name
    with tempfile.TemporaryDirectory() as directory, stage_output(path, not user_path) as staged_path:
        variants = {VariantKey(item.id): ModelInput(item) for fold in folds for item in fold.test_items}
        variants |= create_variants(
            selected_interventions,
            folds,
            InputAccess(modalities, modalities, is_deterministic=False),
            functools.cache(lambda: options.load_laughs(corpus, device)),
            options.max_items,
            Path(directory),
        )
        variant_files.write_variants(staged_path, variants, modalities)
    workspace.cache[_get_export_key(corpus)] = {"path": str(path), "modalities": modalities}
    exported_names = {key.intervention for key in variants}
    skipped = {
        item.name: item.skip_reason for item in selected_interventions if item.name not in exported_names
    }
    return CounterfactualExport(timed_corpus, path, selected_split.name, list(variants), skipped)


def _test_run(run: Run, corpus: Corpus, options: CounterfactualOptions, device: str) -> CausalResults:
    spec, trained_run = run.spec, None
    editable: Sequence[str]
    metadata = [METADATA] * any(corpus.groups.speaker in columns for columns in spec.shortcut_columns)
    modalities = _list_reachable_modalities(run)
    interventions = list_interventions(corpus, [*modalities, *metadata], options.interventions, options.only)
    with tempfile.TemporaryDirectory() as directory:
        try:
            if run.manifest.is_predictor:
                predict = _load_predict_function(run, corpus, device, Path(directory))
                timed_corpus, editable = _load_timed_corpus(corpus, spec.modalities, device), spec.modalities
            else:
                trained_run = _load_trained_run(run, corpus, device, Path(directory))
                predict, editable = trained_run.predict, trained_run.editable
                timed_corpus = trained_run.examples.corpus
                if spec.audio_input == "waveform":  # The model needs no word times, but the edits do.
                    timed_corpus = _load_timed_corpus(corpus, modalities, device).filter_ids(
                        timed_corpus.by_id, "not in the run"
                    )
        except BenchtoolError as error:
            raise _ModelUnavailableError(str(error)) from error
        access = InputAccess(modalities, [*editable, *metadata], bool(trained_run))
        folds = _build_fold_statistics(
            timed_corpus, load_stored_dataset(spec.dataset, run.workspace_root), run.folds
        )
        load_laughs = functools.cache(lambda: options.load_laughs(corpus, device))
        variants = create_variants(
            interventions, folds, access, load_laughs, options.max_items, Path(directory)
        )
        fold_indices = {item.id: fold.index for fold in folds for item in fold.test_items}
        answers = (
            predict(list(variants.values()), [fold_indices[key.item_id] for key in variants])
            if variants
            else ()
        )

        def explain_absence(intervention: Intervention) -> str:
            if intervention.modality in (None, *editable):
                return intervention.skip_reason
            return f"the {intervention.modality} features are imported, and cannot be extracted again"

        results = CausalResults.from_answers(
            interventions, folds, dict(zip(variants, answers, strict=True)), variants.get, explain_absence
        )
    if trained_run and len(spec.modalities) > 1 and not spec.shortcut_columns and not options.only:
        results = replace(
            results, emap=compare_with_additive(trained_run.load_models(), run.folds, trained_run.examples)
        )
    seed_notes = [f"The counterfactual tests use seed {run.seeds[0]}."] * (len(run.seeds) > 1)
    is_cut = corpus.cleaned_from and any(cause["modality"] == "audio" for cause in results.causes)
    return replace(results, notes=[*results.notes, *[CUT_CLIPS_NOTE] * bool(is_cut), *seed_notes])


def _list_reachable_modalities(run: Run) -> list[str]:
    """A waveform model receives `batch.texts`, whether or not its `reads` includes the text."""
    return list(dict.fromkeys([*run.spec.modalities, *["text"] * run.spec.reads_waveform]))


def _load_predict_function(run: Run, corpus: Corpus, device: str, directory: Path) -> Predict:
    predictor = load_predictor(run, device)

    def predict(inputs: Sequence[ModelInput], fold_indices: Sequence[int]) -> np.ndarray:
        items = [
            model_input.build_utterance(str(index), directory) for index, model_input in enumerate(inputs)
        ]
        return predictor.predict(replace(corpus, utterances=items, unlabelled=[], folder=None), fold_indices)

    return predict


def _load_trained_run(run: Run, corpus: Corpus, device: str, directory: Path) -> TrainedRun:
    check_loadable(run)
    spec, schemas = run.spec, run.manifest.features
    feature_spec = run.manifest.get_recorded_feature_spec(device, select_imports=not spec.test_on)
    examples = load_matching_examples(
        spec, feature_spec, schemas, corpus, WorkspaceFeatureStore(corpus), Executor()
    ).load_into_memory()
    if any(item_id not in examples.corpus.by_id for fold in run.folds for item_id in fold["test"]):
        raise BenchtoolError("Some of its test items no longer have features.")

    def load_models() -> Iterator["TrainedModel"]:
        for fit_directory in track(run.list_fit_directories(run.seeds[0]), "Predicting edited items"):
            yield load_trained_model(run, fit_directory, device)

    editable = [
        modality for modality in _list_reachable_modalities(run) if "origin" not in schemas.get(modality, {})
    ]
    edited_features = EditedFeatureStore(directory, Workspace(run.workspace_root))
    return TrainedRun(examples, feature_spec, editable, load_models, edited_features)


def _load_timed_corpus(corpus: Corpus, modalities: Sequence[str], device: str) -> Corpus:
    """The items that have `modalities`, with word times if audio is among them."""
    timed_corpus = DatasetCues(corpus, "audio" in modalities, device=device).timed_versions[0]
    return timed_corpus.with_clips() if {"audio", "video"} & set(modalities) else timed_corpus


def _build_fold_statistics(
    corpus: Corpus, training_corpus: Corpus, folds: Sequence[Fold]
) -> list[FoldStatistics]:
    return [FoldStatistics(corpus, training_corpus, fold, index) for index, fold in enumerate(folds)]


def _get_export_key(corpus: Corpus) -> str:
    """The cache entry for the path and the modalities of the dataset's latest export of variants."""
    return compute_digest("counterfactual export", corpus.name)
