"""A run's figures, computed from its stored predictions."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from benchtool.cues.service import DatasetCues
from benchtool.cues.verdicts import summarize_findings
from benchtool.datasets.corpus import Corpus
from benchtool.datasets.service import reload_dataset
from benchtool.datasets.split import Split
from benchtool.datasets.tables import write_table
from benchtool.errors import BenchtoolError
from benchtool.evaluation.association import PredictionsWithCues, select_run_cues
from benchtool.evaluation.balanced_scores import add_balanced_part, add_shortcut_baseline
from benchtool.runs.run import FIT_SUMMARY_FILE, PREDICTIONS_FILE, Run
from benchtool.runs.service import load_predictions, read_fit_summary, save_figures
from benchtool.scoring.pooled import PooledPredictions
from benchtool.splits.folds import get_test_indices
from benchtool.splits.service import load_split_by_name


class ScoredRun(NamedTuple):
    pooled: PooledPredictions
    """With the shortcut-only baseline and the balanced part, where they apply."""
    details: dict[str, Any]
    """The figures that describe those two."""
    cues: PredictionsWithCues | str
    """Or the reason why the dataset's cues do not apply to the run."""


def load_scored_run(run: Run, seeds: Sequence[int] | None = None, device: str | None = None) -> ScoredRun:
    pooled = load_predictions(run, seeds)
    try:
        predictions = select_run_cues(run, pooled, device)
    except BenchtoolError as error:
        details: dict[str, Any] = {"shortcut_cues": [], "balanced": None, "balanced_reason": str(error)}
        return ScoredRun(pooled, details, str(error).rstrip("."))
    pooled, baseline_details = add_shortcut_baseline(pooled, predictions.cues, run.folds)
    pooled, balance_details = add_balanced_part(pooled, predictions.cues.corpus, run.spec.split, run.folds)
    return ScoredRun(pooled, baseline_details | balance_details, predictions)


def compute_table_figures(corpus: Corpus, pooled: PooledPredictions, split: Split | None) -> dict[str, Any]:
    """The figures of predictions that were made on `split`, or on unknown folds if it is None.

    The shortcut-only baseline is then fitted on the default split. It reads no clip.
    """
    corpus = reload_dataset(corpus)
    details: dict[str, Any] = {"shortcut_cues": [], "balanced": None, "balanced_reason": None}
    with suppress(BenchtoolError):  # A dataset can be too small for the default folds.
        folds = (split or load_split_by_name(corpus)).folds
        test_ids = {*get_test_indices(folds), *(i for fold in folds for i in fold.get("test_ood", ()))}
        if test_ids.issuperset(pooled.items.ids):
            pooled, baseline_details = add_shortcut_baseline(pooled, DatasetCues(corpus), folds)
            pooled, balance_details = add_balanced_part(
                pooled, corpus, split.name if split else None, folds if split else None
            )
            details = baseline_details | balance_details
    return pooled.compute_figures() | details


def compute_run_figures(
    run: Run, seeds: Sequence[int] | None = None, device: str | None = None
) -> dict[str, Any]:
    """Pool each seed's out-of-fold predictions, then average over `seeds`, or over every finished seed.

    With a `device`, the cues of the clips that the run reads are measured too.
    """
    predictions, details, cues = load_scored_run(run, seeds, device)
    reliance = (
        summarize_findings([], {"all cues": cues}) if isinstance(cues, str) else cues.compute_findings()[1]
    )
    fits = [read_fit_summary(directory) for directory in run.list_fit_directories(*predictions.seeds)]
    selected_epochs = [fit.chosen for fit in fits if fit.chosen]
    losses = np.array([selected.valid_loss for selected in selected_epochs], float)
    return {
        **predictions.compute_figures(),
        **details,
        **reliance,
        "own_baseline": _get_own_baseline(run),
        "folds": len(run.folds),
        "constant_fits": sum(fit.constant for fit in fits),
        "chosen_epochs": [selected.epoch for selected in selected_epochs],
        "valid_loss": float(losses.mean()) if selected_epochs else None,
        "parameters": fits[0].parameters,
    }


def save_result(run: Run, device: str | None = None) -> dict[str, Any]:
    """Store the figures of every finished seed in result.json, and return them."""
    figures = compute_run_figures(run, device=device)
    _write_seed_predictions(run)
    save_figures(run, figures)
    return figures


def _get_own_baseline(run: Run) -> str | None:
    """The baseline that is the same model as `run` on the same inputs, if there is one."""
    spec = run.spec
    if run.manifest.is_external or spec.objective or spec.shortcut_columns:
        return None
    if spec.model.name == "ridge" and spec.modalities == ("text",):
        return "text_probe"
    return spec.model.name if spec.model.name in ("ridge", "majority") else None


def _write_seed_predictions(run: Run) -> None:
    """Write each finished seed's pooled predictions, as `score` reads them, unless they are current."""
    for seed in run.seeds:
        fit_directories = run.list_fit_directories(seed)
        path = fit_directories[0].parent / PREDICTIONS_FILE
        last_fit_time = max(
            (directory / FIT_SUMMARY_FILE).stat().st_mtime_ns for directory in fit_directories
        )
        if not path.is_file() or path.stat().st_mtime_ns <= last_fit_time:
            rows = run.read_predictions([seed], None).to_rows(seed)
            write_table(path, list(rows[0]), (list(row.values()) for row in rows))
