"""Testing predictions for association with their dataset's cues."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from benchtool.cues.association import CuePredictions
from benchtool.cues.service import DatasetCues
from benchtool.cues.verdicts import RelianceFinding, compute_findings, summarize_findings
from benchtool.datasets.service import load_stored_dataset
from benchtool.datasets.split import Fold
from benchtool.datasets.stream import CLIP_STREAMS
from benchtool.errors import BenchtoolError, format_list
from benchtool.runs.run import Run
from benchtool.scoring.pooled import PooledPredictions
from benchtool.splits.folds import collect_ids


@dataclass(frozen=True)
class PredictionsWithCues:
    """Predictions, with the cues and the folds of the dataset that they were made on."""

    cues: DatasetCues
    pooled: PooledPredictions
    folds: Sequence[Fold] | None
    reads_source: bool = True
    """The model may have read the source of a cleaned corpus."""

    @classmethod
    def from_run(cls, run: Run, pooled: PooledPredictions) -> Self:
        """The cues are those of the test items' dataset, including its clips if the model may read them."""
        manifest, items, name = run.manifest, pooled.items, run.spec.test_on or run.spec.dataset
        corpus = load_stored_dataset(name, run.workspace_root)
        # A run that is tested on another form of its dataset may have training items which that form lacks.
        used_ids = set(items.ids) if run.spec.test_on else collect_ids(run.folds)
        if (
            corpus.task != items.task
            or not used_ids <= corpus.by_id.keys()
            or (abs(items.labels - [corpus.by_id[item_id].label for item_id in items.ids]) > 1e-6).any()
        ):
            raise BenchtoolError(
                f"The items or labels of {name} have changed since {run.name} was made. Make the run again."
            )
        schemas = [schema for stream, schema in manifest.features.items() if stream in CLIP_STREAMS]
        has_imported_clip_features = any("origin" in schema for schema in schemas)
        is_table = manifest.is_external and not manifest.is_predictor
        reads_source = is_table or has_imported_clip_features or bool(manifest.shortcuts)
        return cls(DatasetCues(corpus, is_table or bool(schemas)), pooled, run.folds, reads_source)

    def with_cue_options(self, **options: Any) -> Self:
        """The same predictions, with other fields of `DatasetCues`."""
        return replace(self, cues=replace(self.cues, **options))

    def predict_cue(self, name: str) -> CuePredictions:
        """The predictions of one cue's own model."""
        available = self._load_cue_predictions(self.cues)
        extended = self._load_cue_predictions(self.cues.extend_to([name], available))
        if name not in extended:
            raise BenchtoolError(
                f"There is no cue {name!r} that varies. Choose from: {format_list(available, 60)}."
            )
        return extended[name]

    def compute_findings(self) -> tuple[list[RelianceFinding], dict[str, Any]]:
        """Each cue's finding, and their summary."""
        pooled = self.pooled
        cue_predictions, skipped = self.cues.load_predictions(self.folds, pooled.items.ids)
        findings = compute_findings(
            pooled.items,
            pooled.columns["prediction"],
            pooled.parts["test"],
            cue_predictions,
            self.reads_source,
        )
        return findings, summarize_findings(findings, skipped)

    def _load_cue_predictions(self, cues: DatasetCues) -> dict[str, CuePredictions]:
        cue_predictions, _ = cues.load_predictions(self.folds, self.pooled.items.ids)
        return {cue.name: cue for cue in cue_predictions}


def select_run_cues(run: Run, pooled: PooledPredictions, device: str | None = None) -> PredictionsWithCues:
    """The run's predictions and cues. Without a `device`, clips count only if they are already measured."""
    predictions = PredictionsWithCues.from_run(run, pooled)
    if device:
        return predictions.with_cue_options(device=device)
    if predictions.cues.media and not predictions.cues.get_cache_path(run.folds, pooled.items.ids).is_file():
        return predictions.with_cue_options(media=False)
    return predictions
