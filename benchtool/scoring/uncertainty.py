"""Scores with their uncertainty: the spread over seeds, intervals that count groups, and the worst group."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from benchtool.datasets.corpus import Corpus, Task
from benchtool.scoring.arrays import take_rows
from benchtool.scoring.jackknife import Estimate
from benchtool.scoring.metrics import (
    LOWER_IS_BETTER,
    SIGN_METRICS,
    Tallies,
    build_class_report,
    compute_metrics_from_totals,
    compute_tallies,
    get_headline_metric,
)

MIN_RESAMPLED_GROUPS = 5
"""Fewer groups say nothing about other groups. Intervals then count items, and hold for these groups only."""
MIN_WORST_GROUP_SIZE = 10
"""Smaller groups are not candidates for the worst."""

_BOUNDS = {"mae": (0, np.inf), "corr": (-1, 1)}


@dataclass(frozen=True)
class ScoredItems:
    """The scored items: their labels, and the group of each under `group_column`, if there is one."""

    task: Task
    ids: Sequence[str]
    labels: np.ndarray
    group_column: str | None = None
    groups: Sequence[str] = ()
    signs_only: bool = False
    """The predictions say only whether a score is positive."""

    @classmethod
    def from_corpus(cls, corpus: Corpus, ids: Sequence[str]) -> Self:
        return cls(corpus.task, ids, np.array([corpus.by_id[i].label for i in ids])).with_groups_from(corpus)

    def with_groups_from(self, corpus: Corpus | None) -> Self:
        """The same items, in the groups that `corpus` declares."""
        if not corpus or not (column := corpus.groups.unit):
            return self
        group_by_id = dict(zip(corpus.by_id, corpus.get_groups(column), strict=True))
        return replace(
            self, group_column=column, groups=[group_by_id.get(name, f"({name})") for name in self.ids]
        )

    def select_rows(self, rows: Sequence[int] | np.ndarray) -> Self:
        groups = [self.groups[row] for row in rows] if self.groups else ()
        return replace(self, ids=[self.ids[row] for row in rows], labels=self.labels[rows], groups=groups)

    @cached_property
    def resampled(self) -> str:
        """What intervals count: the group column, or 'item'."""
        return str(self.group_column) if len(set(self.groups)) >= MIN_RESAMPLED_GROUPS else "item"

    @cached_property
    def codes(self) -> np.ndarray:
        """Each item's group as intervals count them, numbered from 0."""
        return np.unique(self.ids if self.resampled == "item" else self.groups, return_inverse=True)[1]

    def compute_scores(self, predictions: np.ndarray, mask: np.ndarray) -> dict[str, float]:
        """Each metric over the items marked in `mask`."""
        tallies = compute_tallies(self.task, self.labels, predictions)
        totals = {name: values[mask].sum(0, keepdims=True) for name, values in tallies.items()}
        return {
            name: float(values[0])
            for name, values in self._filter_metrics(compute_metrics_from_totals(totals)).items()
        }

    def estimate_metrics(self, seeds: Sequence[np.ndarray], mask: np.ndarray) -> dict[str, Estimate]:
        """The seeds' mean of each metric over the items marked in `mask`.

        Differences of these are paired.
        """
        tallies = [compute_tallies(self.task, self.labels, predictions) for predictions in seeds]
        return self._filter_metrics(self.jackknife(tallies, compute_metrics_from_totals, mask))

    def jackknife(
        self, seeds: Sequence[Tallies], figures: Callable[[Tallies], dict[str, np.ndarray]], mask: np.ndarray
    ) -> dict[str, Estimate]:
        """The seeds' mean of any `figures` that are made from summed tallies."""
        seed_figures, group_count = [], self.codes.max() + 1
        rows = np.flatnonzero(mask)
        codes = self.codes.take(rows)
        for seed_values in seeds:
            # The first row has no items, so it gives the whole below. Each further one removes a group.
            sums = {
                name: sum_by_group(codes + 1, take_rows(values, rows), group_count + 1)
                for name, values in seed_values.items()
            }
            seed_figures.append(
                figures({name: group_sums.sum(0) - group_sums for name, group_sums in sums.items()})
            )
        means = {
            name: np.mean([seed_values[name] for seed_values in seed_figures], 0) for name in seed_figures[0]
        }
        sizes = np.bincount(codes, minlength=group_count)
        return {name: Estimate(float(values[0]), values[1:], sizes) for name, values in means.items()}

    def _filter_metrics(self, metrics: dict[str, Any]) -> dict[str, Any]:
        return (
            {name: value for name, value in metrics.items() if name in SIGN_METRICS}
            if self.signs_only
            else metrics
        )


def sum_by_group(codes: np.ndarray, values: np.ndarray, count: int = 0) -> np.ndarray:
    """The sum of the rows of `values` that have each code: (codes, ...), column-major."""
    columns = values.T.reshape(-1, len(values))
    sums = np.array([np.bincount(codes, column, count) for column in columns])
    return sums.reshape(*values.shape[:0:-1], -1).T


def compute_intervals(estimates: Mapping[str, Estimate]) -> dict[str, list[float]]:
    return {name: estimate.interval(*_BOUNDS.get(name, (0, 1))) for name, estimate in estimates.items()}


def compute_part_figures(
    items: ScoredItems, seeds: Sequence[np.ndarray], parts: Mapping[str, np.ndarray]
) -> dict[str, Any]:
    """Each metric's mean over seeds, with each seed's value, their standard deviation and a 95% interval.

    Those of the other parts are under keys that end in _ood and _balanced. `ood_gap` is OOD minus test.
    """
    metric, test = get_headline_metric(items.task), parts["test"]
    figures: dict[str, Any] = {}
    estimates = {part: items.estimate_metrics(seeds, mask) for part, mask in parts.items()}
    for part, mask in parts.items():
        seed_scores = [items.compute_scores(predictions, mask) for predictions in seeds]
        by_seed = {name: [scores[name] for scores in seed_scores] for name in seed_scores[0]}
        part_figures = {
            "metrics": {name: float(np.mean(values)) for name, values in by_seed.items()},
            "by_seed": by_seed,
            "std": {
                name: float(np.std(values, ddof=1)) if len(seeds) > 1 else None
                for name, values in by_seed.items()
            },
            "intervals": compute_intervals(estimates[part]),
        }
        figures |= {key + part.removeprefix("test"): value for key, value in part_figures.items()}
    if "test_ood" in parts:
        figures["ood_gap"] = (estimates["test_ood"][metric] - estimates["test"][metric]).as_difference()
    if items.task.is_classification:
        figures |= build_class_report(
            items.task, items.labels[test], [predictions[test] for predictions in seeds]
        )
    return figures | {
        "headline": metric,
        "tested": int(test.sum()),
        "resampled": items.resampled,
        "worst_group": find_worst_group(items, seeds, test),
    }


def find_worst_group(
    items: ScoredItems, seeds: Sequence[np.ndarray], mask: np.ndarray
) -> dict[str, Any] | None:
    """The group with the worst score, of those large enough to have one."""
    if not items.group_column:
        return None
    names, codes, sizes = np.unique(np.array(items.groups)[mask], return_inverse=True, return_counts=True)
    # A group may hold one class only, where accuracy means more than F1.
    metric = "accuracy" if items.task.is_classification else get_headline_metric(items.task)
    seed_tallies = (
        compute_tallies(items.task, items.labels[mask], predictions[mask]) for predictions in seeds
    )
    scores = np.mean(
        [
            compute_metrics_from_totals(
                {name: sum_by_group(codes, values) for name, values in tallies.items()}
            )[metric]
            for tallies in seed_tallies
        ],
        0,
    )
    signed_scores = np.where(
        sizes >= MIN_WORST_GROUP_SIZE, -scores if metric in LOWER_IS_BETTER else scores, np.nan
    )
    if np.isnan(signed_scores).all():
        return None
    worst = int(np.nanargmin(signed_scores))
    return {
        "column": items.group_column,
        "group": str(names[worst]),
        "n": int(sizes[worst]),
        "metric": metric,
        "score": float(scores[worst]),
    }
