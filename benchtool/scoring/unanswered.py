"""Items for which a model gave no usable answer.

They are counted and scored as errors. Leaving them out would reward a model for refusing the hard items.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np

from benchtool.datasets.corpus import Task
from benchtool.report.formatting import format_metric_name, format_score
from benchtool.scoring.free_text import get_scale
from benchtool.scoring.metrics import get_headline_metric
from benchtool.scoring.pooled import PooledPredictions

UNANSWERED_STATUSES = UNPARSABLE, REFUSED, FAILED = "(unparsable)", "(refused)", "(failed)"
"""What a table holds instead of such an item's prediction. The status of an answered item is empty."""


@dataclass(frozen=True)
class PooledAnswers(PooledPredictions):
    """Predictions of which some may be unanswered. `columns` holds a wrong prediction for each of those."""

    statuses: list[np.ndarray] = field(kw_only=True)
    """For each seed, the status of each item."""

    @classmethod
    def from_predictions(cls, pooled: PooledPredictions, statuses: list[np.ndarray]) -> Self:
        """`pooled`, with a wrong prediction and uniform probabilities wherever `statuses` is not empty."""
        wrong_predictions = _compute_wrong_predictions(pooled.items.task, pooled.items.labels)
        predictions = [
            np.where(seed_statuses == "", values, wrong_predictions)
            for values, seed_statuses in zip(pooled.columns["prediction"], statuses, strict=True)
        ]
        probabilities = [
            np.where(seed_statuses[:, None] == "", values, 1 / values.shape[1])
            for values, seed_statuses in zip(pooled.probabilities, statuses, strict=False)
        ]
        pooled = replace(
            pooled, columns=pooled.columns | {"prediction": predictions}, probabilities=probabilities
        )
        return cls(
            **{member.name: getattr(pooled, member.name) for member in fields(pooled)}, statuses=statuses
        )

    def compute_figures(self) -> dict[str, Any]:
        return super().compute_figures() | self.compute_answer_figures()

    def compute_answer_figures(self) -> dict[str, Any]:
        """The counts over all seeds, and the scores on the test items that every seed answered."""
        counts = Counter(status for statuses in self.statuses for status in statuses.tolist() if status)
        figures: dict[str, Any] = {
            "headline": get_headline_metric(self.items.task),
            "unanswered_count": counts.total(),
        }
        figures |= {f"{status.strip('()')}_count": counts[status] for status in UNANSWERED_STATUSES}
        is_answered = self.parts["test"] & np.all(np.array(self.statuses) == "", axis=0)
        if counts and is_answered.any():
            estimates = self.items.estimate_metrics(self.columns["prediction"], is_answered)
            figures["metrics_answered"] = {name: estimate.value for name, estimate in estimates.items()}
        return figures

    def to_rows(self, seed: int) -> list[dict[str, Any]]:
        statuses = self.statuses[self.seeds.index(seed)].tolist()
        return [
            row | {"prediction": status} if status else row
            for row, status in zip(super().to_rows(seed), statuses, strict=True)
        ]


def describe_unanswered(figures: Mapping[str, Any]) -> list[str]:
    """A sentence on the unanswered items in the figures of a run or a score, if there are any."""
    if not figures.get("unanswered_count"):
        return []
    counts = {
        name: figures[f"{name}_count"] for name in (status.strip("()") for status in UNANSWERED_STATUSES)
    }
    reasons = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    sentence = f"Unanswered: {figures['unanswered_count']:,} ({reasons}). Each is scored as an error."
    if "metrics_answered" in figures:
        metric = figures["headline"]
        score = format_score(metric, figures["metrics_answered"][metric])
        sentence += f" On the answered items alone: {format_metric_name(metric)} {score}."
    return [sentence]


def _compute_wrong_predictions(task: Task, labels: np.ndarray) -> np.ndarray:
    """The class after each label, or the end of the scale that is farther from it."""
    if task.classes:
        return (labels + 1) % len(task.classes)
    low, high = get_scale(task)
    is_high = labels > 0 if task.limit == 1 else labels >= task.middle
    return np.where(is_high, float(low), float(high))
