"""A run's out-of-fold predictions, their figures, and the comparison of two runs on the same items."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any

import numpy as np

from benchtool.datasets.split import Fold
from benchtool.errors import BenchtoolError
from benchtool.scoring import uncertainty
from benchtool.scoring.metrics import LOWER_IS_BETTER, get_headline_metric, mark_correct
from benchtool.scoring.predictions import format_labels, get_probability_columns
from benchtool.scoring.uncertainty import ScoredItems

SHORTCUT_BASELINE = "shortcut_only"
BASELINES = ("majority", SHORTCUT_BASELINE, "text_probe", "ridge")
SHUFFLED = "shuffled_"
MAX_MOVED_SHARE = 0.05
"""Two runs are paired only if at most this share of their test items is in another fold."""

_EXTRA_METRIC_KEYS = {
    "shortcut_branch": "metrics_shortcut_branch",
    "as_trained": "metrics_as_trained",
    "best_epoch_on_test": "metrics_optimistic",
}


@dataclass(frozen=True)
class PooledPredictions:
    """Each item's predictions by the fit that tested it."""

    items: ScoredItems
    columns: dict[str, list[np.ndarray]]
    """'prediction', and others such as the baselines'. Each has an array for each seed."""
    parts: dict[str, np.ndarray]
    """Which items are in 'test', and in 'test_ood' and 'test_balanced' if there are such parts."""
    seeds: list[int]
    folds: np.ndarray
    """The fold that tested each item, counted from 1."""
    probabilities: list[np.ndarray]
    """(items, classes) for each seed, if they are known."""
    split_folds: Sequence[Fold] = ()
    """The ids in each fold's parts, if they are known."""

    def compute_figures(self) -> dict[str, Any]:
        """The scores, beside those of the baselines and with each modality shuffled."""
        figures = uncertainty.compute_part_figures(self.items, self.columns["prediction"], self.parts)
        figures |= self._compare_columns(self.parts["test"])
        if (balanced := self.parts.get("test_balanced")) is not None:
            comparisons = self._compare_columns(balanced)
            figures |= {f"{key}_balanced": comparisons[key] for key in ("floors", "over_floors", "shuffled")}
        return figures | {"seeds": self.seeds}

    def _compare_columns(self, mask: np.ndarray) -> dict[str, Any]:
        """The scores of the other columns on the items in `mask`, and their paired differences."""
        metric = get_headline_metric(self.items.task)
        sign = -1 if metric in LOWER_IS_BETTER else 1
        estimates = {name: self.items.estimate_metrics(seeds, mask) for name, seeds in self.columns.items()}
        model_estimate = estimates["prediction"][metric]
        baselines = [name for name in BASELINES if name in estimates]
        shuffled = {
            name.removeprefix(SHUFFLED): estimates[name][metric]
            for name in estimates
            if name.startswith(SHUFFLED)
        }

        def get_scores(column: str) -> dict[str, float]:
            return {name: estimate.value for name, estimate in estimates[column].items()}

        return {
            "floors": {name: get_scores(name) for name in baselines},
            "floor_intervals": {name: uncertainty.compute_intervals(estimates[name]) for name in baselines},
            "over_floors": {
                name: (model_estimate - estimates[name][metric]).as_difference() for name in baselines
            },
            "reliance": {
                name: sign * (model_estimate.value - other.value) for name, other in shuffled.items()
            },
            "shuffled": {name: (other - model_estimate).as_difference() for name, other in shuffled.items()},
            **{key: get_scores(name) for name, key in _EXTRA_METRIC_KEYS.items() if name in estimates},
        }

    def to_rows(self, seed: int) -> list[dict[str, Any]]:
        """A row for each item: its fold, label and prediction, and the probability of each class."""
        task, seed_index = self.items.task, self.seeds.index(seed)
        columns: dict[str, Any] = {
            "id": self.items.ids,
            "label": format_labels(task, self.items.labels),
            "prediction": format_labels(task, self.columns["prediction"][seed_index]),
            "fold": self.folds.tolist(),
            "seed": [seed] * len(self.folds),
        }
        if self.probabilities:
            columns |= dict(
                zip(get_probability_columns(task), self.probabilities[seed_index].T.tolist(), strict=True)
            )
        return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def compare_paired(a: PooledPredictions, b: PooledPredictions, names: tuple[str, str]) -> dict[str, Any]:
    """`b` minus `a` on every metric, on the items that both test in corresponding folds.

    The test treats each pair of fits as fixed. Fits of other folds also differ by their training items, which
    it would mistake for a difference of the models, so runs whose folds differ are refused.

    `redundancy` is the share of items that only `a` predicts correctly, and `complementarity` only `b`.
    """
    row_in_b = {name: row for row, name in enumerate(b.items.ids) if b.parts["test"][row]}
    rows = [row for row, name in enumerate(a.items.ids) if a.parts["test"][row] and name in row_in_b]
    partner_rows = [row_in_b[a.items.ids[row]] for row in rows]
    if (
        a.items.task != b.items.task
        or not rows
        or (a.items.labels[rows] != b.items.labels[partner_rows]).any()
    ):
        raise BenchtoolError(f"{names[0]} and {names[1]} were not tested on the same items and labels.")
    shared_count = len(rows)
    rows, partner_rows = _match_folds(a, b, rows, partner_rows, names)
    items = replace(a.items.select_rows(rows), signs_only=a.items.signs_only or b.items.signs_only)
    seeds = ([p[rows] for p in a.columns["prediction"]], [p[partner_rows] for p in b.columns["prediction"]])
    before, after = (items.estimate_metrics(run_seeds, np.ones(len(rows), bool)) for run_seeds in seeds)
    differences = {name: (after[name] - before[name]).as_difference() for name in before}
    # Seeds are independent, so these are the shares over every pairing of a seed with a seed.
    correct_a, correct_b = (
        np.mean([mark_correct(items.task, items.labels, p) for p in run_seeds], 0) for run_seeds in seeds
    )
    metric = get_headline_metric(items.task)
    return {
        "items": len(rows),
        "moved_count": shared_count - len(rows),
        "resampled": items.resampled,
        "headline": metric,
        **differences[metric],
        "reference_metrics": {name: estimate.value for name, estimate in before.items()},
        "metrics": {name: estimate.value for name, estimate in after.items()},
        "differences": differences,
        "redundancy": float((correct_a * (1 - correct_b)).mean()),
        "shared": float((correct_a * correct_b).mean()),
        "complementarity": float(((1 - correct_a) * correct_b).mean()),
    }


def _match_folds(
    a: PooledPredictions,
    b: PooledPredictions,
    rows: list[int],
    partner_rows: list[int],
    names: tuple[str, str],
) -> tuple[list[int], list[int]]:
    """Those `rows` of `a` and `partner_rows` of `b` whose folds correspond, under any numbering."""
    fold_pairs = list(zip(a.folds[rows].tolist(), b.folds[partner_rows].tolist(), strict=True))
    matches: dict[int, int] = {}
    for (fold_a, fold_b), _ in Counter(fold_pairs).most_common():
        if fold_a not in matches and fold_b not in matches.values():
            matches[fold_a] = fold_b
    matched_indices = [
        index for index, (fold_a, fold_b) in enumerate(fold_pairs) if matches.get(fold_a) == fold_b
    ]

    # With one fold each, shared items always correspond: the other test items show whether the folds differ.
    shared_ids, crossed_ids = {a.items.ids[row] for row in rows}, set[str]()
    for fold_a, fold_b in matches.items() if a.split_folds and b.split_folds else ():
        for test_fold, other_fold in permutations((a.split_folds[fold_a - 1], b.split_folds[fold_b - 1])):
            crossed_ids |= {*test_fold["test"]} & {*other_fold.get("train", ()), *other_fold.get("valid", ())}
    crossed_count = len(crossed_ids - shared_ids)
    moved_count, total_count = len(rows) - len(matched_indices) + crossed_count, len(rows) + crossed_count
    if moved_count > MAX_MOVED_SHARE * total_count:
        raise BenchtoolError(
            f"{names[0]} and {names[1]} have different folds: {moved_count:,} of their {total_count:,} test "
            "items are not in the same fold in both, so a paired test would mistake the effect of the "
            "training items for that of the models. Evaluate both again with the same --split."
        )
    return [rows[index] for index in matched_indices], [partner_rows[index] for index in matched_indices]
