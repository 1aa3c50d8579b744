"""Build each cue's strata, solve, and tighten the constraints while a probe differs from chance."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from benchtool.cues.target import Target
from benchtool.cues.views import Categories
from benchtool.splits.balancing.probes import RowFold, predict_folds, score_outputs
from benchtool.splits.balancing.shortcuts import Shortcut
from benchtool.splits.balancing.solver import count_balanced_items, solve_balance

MAX_ROUNDS = 4
EFFECT_TOLERANCE = 0.01
"""A probe's effect size is at chance if its magnitude is under this, whatever its significance."""
CUE_LIMITS, JOINT_LIMITS = (-np.inf, 1.0), (-1.0, 0.5)
"""The accepted range of a probe's effect size, in 95% margins of error: for one cue, and for all together.

Exact balance over pooled folds puts a probe on one cue under chance: where a fold's training part has more of
a class in some stratum, its test part has fewer. That is no shortcut, so it is not corrected.
"""
SCORE_BIN_COUNT = 5
PREDICTION_BIN_COUNT = 8
MIN_STRATUM_SIZE = 10
MAX_CUE_CONSTRAINTS = 600
"""The maximum of categories times classes for one cue. Smaller categories are pooled."""
MIN_KEPT_SHARE, MIN_KEPT_COUNT, SUFFICIENT_COUNT = 0.05, 20, 500


@dataclass(frozen=True, eq=False)
class BalanceProblem:
    """The pooled test rows of `folds`, which are to be balanced."""

    target: Target
    folds: Sequence[RowFold]

    @cached_property
    def rows(self) -> np.ndarray:
        return np.unique(np.concatenate([fold.test for fold in self.folds]))

    @cached_property
    def classes(self) -> np.ndarray:
        """A code for each of `rows`: its class, or the quantile bin of its score."""
        values = self.target.values[self.rows]
        if self.target.classes:
            return values
        distinct_values, codes = np.unique(values, return_inverse=True)
        is_discrete = len(distinct_values) <= SCORE_BIN_COUNT
        return codes if is_discrete else Categories.from_quantiles(values, SCORE_BIN_COUNT).codes

    @property
    def min_kept_count(self) -> int:
        return int(np.clip(MIN_KEPT_SHARE * len(self.rows), MIN_KEPT_COUNT, SUFFICIENT_COUNT))


@dataclass(frozen=True, eq=False)
class StratifiedCue:
    shortcut: Shortcut
    outputs: np.ndarray
    """Of a linear probe on this cue alone, for each row of the corpus."""
    strata: np.ndarray
    """A code for each of the problem's rows."""
    kept_alone_count: int
    """The number of rows that balancing on this cue alone would keep."""

    @property
    def name(self) -> str:
        return self.shortcut.name

    @property
    def is_label_alias(self) -> bool:
        """Whether it is a column that nearly determines the label, as a copy or a coarser annotation does."""
        return self.shortcut.kind == "metadata" and self.kept_alone_count < min(
            MIN_KEPT_SHARE * len(self.strata), SUFFICIENT_COUNT
        )


def stratify_cue(shortcut: Shortcut, problem: BalanceProblem) -> StratifiedCue:
    """Each frequent category is a stratum. Other rows are pooled by what training predicts for them.

    Categories that a row's training part lacks form one stratum, since no model can have learned them.
    """
    outputs, rows = predict_folds("linear", [shortcut], problem.target, problem.folds), problem.rows
    strata, is_pooled = np.zeros(len(rows), int), np.ones(len(rows), bool)
    if shortcut.categories:
        codes = shortcut.categories.codes + 1
        learned_codes = np.zeros_like(codes)
        for train, test in problem.folds:
            learned_codes[test] = np.where(np.isin(codes[test], codes[train]), codes[test], 0)
        strata, class_count = learned_codes[rows], len(np.unique(problem.classes))
        sizes = np.bincount(strata)
        size_ranks = np.argsort(np.argsort(-sizes, kind="stable"))
        is_rare = (sizes < MIN_STRATUM_SIZE) | (size_ranks * class_count > MAX_CUE_CONSTRAINTS)
        is_pooled = is_rare[strata] & (strata > 0)
    if is_pooled.any():
        strata[is_pooled] = strata.max() + 1 + _bin_outputs(outputs[rows[is_pooled]], PREDICTION_BIN_COUNT)
    return StratifiedCue(shortcut, outputs, strata, count_balanced_items(strata, problem.classes))


def select_balanced_rows(
    problem: BalanceProblem,
    cues: Sequence[StratifiedCue],
    joint_outputs: Mapping[str, np.ndarray],
    priority: np.ndarray,
) -> tuple[np.ndarray, int]:
    """Return the balanced rows, and the number of times that the integer program was solved.

    While a probe differs from chance by more than its limits, bins of its outputs become further strata. From
    the third round, the tolerance is halved too. The probes are each cue's own and those of `joint_outputs`.
    `priority` has a value for each row of the corpus, as for `solve_balance`.
    """
    rows, probe_outputs = problem.rows, [*(cue.outputs for cue in cues), *joint_outputs.values()]
    probe_strata: dict[int, np.ndarray] = {}
    kept_rows = rows
    for round_index in range(MAX_ROUNDS if cues else 0):
        strata = [*(cue.strata for cue in cues), *probe_strata.values()]
        tolerance_scale = 0.5 ** max(round_index - 1, 0)
        candidate_rows = rows[solve_balance(strata, problem.classes, priority[rows], tolerance_scale)]
        if len(candidate_rows) < problem.min_kept_count:
            # The certificate reports the probes that still win on the previous round's rows.
            return (kept_rows if round_index else candidate_rows), round_index + 1
        kept_rows = candidate_rows
        biased_indices = [
            index
            for index, outputs in enumerate(probe_outputs)
            if _differs_from_chance(
                outputs, problem.target, kept_rows, CUE_LIMITS if index < len(cues) else JOINT_LIMITS
            )
        ]
        if not biased_indices:
            return kept_rows, round_index + 1
        for index in biased_indices:
            bin_count = PREDICTION_BIN_COUNT << round_index
            probe_strata[index] = _bin_outputs(probe_outputs[index][rows], bin_count)
    return kept_rows, MAX_ROUNDS if cues else 0


def _differs_from_chance(
    outputs: np.ndarray, target: Target, rows: np.ndarray, limits: tuple[float, float]
) -> bool:
    _, effect = score_outputs(outputs, target, rows)
    low, high = limits
    return abs(effect.value) > EFFECT_TOLERANCE and not low <= effect.value / max(effect.margin, 1e-9) <= high


def _bin_outputs(outputs: np.ndarray, bin_count: int) -> np.ndarray:
    """Quantile bins of one output, within each predicted class if there are classes."""
    predicted_classes = outputs.argmax(1)
    confidence, codes = outputs.max(1).round(9), np.zeros(len(outputs), int)
    for class_index in np.unique(predicted_classes):
        mask = predicted_classes == class_index
        class_bin_count = min(bin_count // outputs.shape[1], mask.sum() // (3 * MIN_STRATUM_SIZE))
        codes[mask] = class_index * bin_count
        if class_bin_count > 1:
            codes[mask] += Categories.from_quantiles(confidence[mask], class_bin_count).codes
    return codes
