"""Remedies for cues that dropping a column cannot remove, and their effect on probe scores."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from benchtool.audit.results import Remedy
from benchtool.cues import probes
from benchtool.cues.columns import Column
from benchtool.cues.cue import MIN_ROWS, CueMeasurement
from benchtool.cues.target import Target
from benchtool.cues.views import View
from benchtool.splits.balancing.solver import solve_balance


def measure_balanced_remedy(
    cue: CueMeasurement, other_cues: Mapping[str, CueMeasurement], target: Target
) -> Remedy | None:
    """Score the probes of `cue` and `other_cues` on the cue's rows, and on the subset balanced on it."""
    if cue.strata is None:
        return None
    balanced_rows = cue.rows[solve_balance([cue.strata.codes], target.select_rows(cue.rows).strata)]
    baseline_scores, remedy_scores = {}, {}
    for name, probe in {"cue": cue, **other_cues}.items():
        scores = [_score_rows(rows, probe, target) for rows in (cue.rows, balanced_rows)]
        if scores[0] and scores[1]:
            baseline_scores[name], remedy_scores[name] = scores[0], scores[1]
    return (
        Remedy(cue.finding.name, "balanced", len(balanced_rows), baseline_scores, remedy_scores)
        if baseline_scores
        else None
    )


def measure_held_out_remedy(
    column: Column, views: Mapping[str, tuple[View, np.ndarray]], target: Target
) -> Remedy:
    """Score probes on `column` and `views` under random folds, and under folds grouped by `column`."""
    grouped_target = replace(target, groups=column.cells.codes)
    baseline_scores, remedy_scores = {}, {}
    for name, (view, rows) in {"cue": (column.cells, np.arange(len(target))), **views}.items():
        ungrouped, grouped = target.ungrouped.select_rows(rows), grouped_target.select_rows(rows)
        baseline_scores[name] = list(
            probes.compute_score(probes.predict_held_out(view, ungrouped), ungrouped)
        )
        remedy_scores[name] = list(probes.compute_score(probes.predict_held_out(view, grouped), grouped))
    return Remedy(column.name.lower(), "held_out", len(target), baseline_scores, remedy_scores)


def _score_rows(rows: np.ndarray, probe: CueMeasurement, target: Target) -> list[float] | None:
    """Return the [score, low, high] of `probe` on its intersection with `rows`.

    Returns None if the intersection has fewer than `MIN_ROWS` rows, or lacks one of the probe's classes.
    """
    probe_indices = np.flatnonzero(np.isin(probe.rows, rows))
    if probe.predictions is None or len(probe_indices) < MIN_ROWS:
        return None
    subset_target = target.select_rows(probe.rows[probe_indices])
    if not subset_target.varies or (len(subset_target.classes) or 1) != probe.predictions.shape[2]:
        return None
    return list(probes.compute_score(probe.predictions[:, probe_indices], subset_target))
