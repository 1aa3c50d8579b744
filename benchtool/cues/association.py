"""The association between a model's predictions and a cue. It needs only the predictions.

The cue model predicts a class for each item. The item is *aligned* if that class is its label, and
*conflicting* otherwise. A model that relies on the cue is more accurate on aligned items.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from benchtool.scoring.dependence import Gap, estimate_balanced_accuracy, estimate_partial_correlation
from benchtool.scoring.encodings import Encoding
from benchtool.scoring.jackknife import Estimate
from benchtool.scoring.metrics import Tallies, mark_correct, to_class_indices
from benchtool.scoring.uncertainty import ScoredItems

MIN_CELL_ITEMS = 5
"""A class is included if it has at least this many aligned items, and this many conflicting items."""
MAX_MISLED_ITEMS = 5


class CueValues(NamedTuple):
    """Each item's value of a cue: a code into `names` with -1 if it is missing, or else a number or NaN."""

    array: np.ndarray
    names: Sequence[str] = ()

    def format_value(self, row: int) -> str:
        value = self.array[row]
        if self.names:
            return self.names[value] if value >= 0 else ""
        return "" if np.isnan(value) else f"{value:.4g}"


@dataclass(frozen=True, eq=False)
class CuePredictions:
    """A cue model's held-out predictions for the test items."""

    name: str
    kind: str
    about: str
    predicts: bool
    """Whether the cue predicts the label on the training items."""
    outputs: np.ndarray
    """(items, classes), or (items, 1) for a centered score. A row of zeros is no prediction."""
    values: CueValues | None = None
    """None unless the cue is a category or a single number."""
    encodings: Sequence[Encoding] = ()
    """The cue's values, in the forms that `DependenceEstimator` takes."""
    strata: np.ndarray | None = None
    """Codes of the items that have the same value of the cue, and were tested by the same fit."""
    from_source: bool = False
    """Only the source of a cleaned corpus has the cue."""

    @property
    def is_shortcut(self) -> bool:
        """Whether the cue predicts the label, and its kind is not 'content'."""
        return self.predicts and self.kind != "content"


@dataclass(frozen=True, eq=False)
class Contrast:
    """The items in `mask`, partitioned by class and by whether the cue predicts that class."""

    items: ScoredItems
    cue: CuePredictions
    mask: np.ndarray

    @cached_property
    def true_classes(self) -> np.ndarray:
        return to_class_indices(self.items.task, self.items.labels)

    @cached_property
    def cue_classes(self) -> np.ndarray:
        outputs = self.cue.outputs
        return outputs.argmax(1) if self.items.task.classes else (outputs[:, 0] > 0).astype(int)

    @property
    def strata(self) -> np.ndarray:
        return self.cue_classes if self.cue.strata is None else self.cue.strata

    @cached_property
    def _all_cells(self) -> np.ndarray:
        has_prediction = self.mask & (abs(self.cue.outputs).max(1) > 1e-9)
        in_class = has_prediction & (
            self.true_classes == np.arange(len(self.items.task.classes) or 2)[:, None]
        )
        is_conflicting = self.cue_classes != self.true_classes
        return np.array([in_class & ~is_conflicting, in_class & is_conflicting]).T

    @cached_property
    def classes(self) -> np.ndarray:
        """The indices of the classes with at least MIN_CELL_ITEMS aligned and conflicting items."""
        return np.flatnonzero(self._all_cells.sum(0).min(1) >= MIN_CELL_ITEMS)

    @cached_property
    def cells(self) -> np.ndarray:
        """(items, `classes`, 2): whether the item is an aligned one of that class, and a conflicting one."""
        return self._all_cells.T.take(self.classes, axis=1).T

    @cached_property
    def counts(self) -> list[int]:
        """The number of aligned items, and of conflicting items."""
        return (self.cells if len(self.classes) else self._all_cells).sum((0, 1)).tolist()

    def estimate_accuracies(self, seeds: Sequence[np.ndarray]) -> dict[str, Estimate]:
        """`estimate_cell_accuracies` and the 'balanced' accuracy, or nothing if no class has enough items."""
        if not (estimates := self.estimate_cell_accuracies(seeds)):
            return {}
        return estimates | {"balanced": estimate_balanced_accuracy(self.items, seeds, self.strata, self.mask)}

    def estimate_cell_accuracies(self, seeds: Sequence[np.ndarray]) -> dict[str, Estimate]:
        """The accuracy on 'aligned', 'conflicting' and 'worst_group' items, and the 'gap'.

        Each is macro-averaged, so that a bias towards one class has no effect. The result is empty if no
        class has enough items.
        """
        if not len(self.classes):
            return {}
        items, cells = self.items, self.cells
        correctness = np.mean(
            [mark_correct(items.task, items.labels, predictions) for predictions in seeds], 0
        )
        hits, counts = cells * correctness[:, None, None], cells.sum(0)
        worst_cell = np.unravel_index((hits.sum(0) / counts).argmin(), counts.shape)

        def compute_rates(totals: Tallies) -> dict[str, np.ndarray]:
            with np.errstate(invalid="ignore", divide="ignore"):
                rates = totals["hits"] / totals["items"]
                has_both_cells = totals["items"].min(2, keepdims=True) > 0.5
                aligned, conflicting = (np.where(has_both_cells, rates, 0).sum(1) / has_both_cells.sum(1)).T
            return {
                "aligned": aligned,
                "conflicting": conflicting,
                "worst_group": rates[:, *worst_cell],
                "gap": aligned - conflicting,
            }

        estimates = items.jackknife([{"items": 1.0 * cells, "hits": hits}], compute_rates, self.mask)
        if not items.task.classes:
            rows = self._all_cells.any((1, 2))
            return estimates | {
                "gap": estimate_partial_correlation(items, seeds, self.cue.outputs[:, 0], rows)
            }
        squared_weights = (cells.T / counts.T[:, :, None] ** 2).sum((0, 1)) / len(counts) ** 2
        variances = sum(rows * correctness[rows].var(ddof=1) for rows in cells.sum(2).T > 0)
        # The error for independent items, and the rule of three where no prediction varies.
        min_error = max(np.sqrt(squared_weights @ variances), 1.5 / counts.sum(0).min())
        return estimates | {"gap": Gap.from_estimate(estimates["gap"], items, squared_weights, min_error)}

    def find_misled_rows(self, seeds: Sequence[np.ndarray]) -> list[int]:
        """The conflicting rows where the model predicted the cue's class, by descending confidence."""
        agreement = np.mean(
            [to_class_indices(self.items.task, predictions) == self.cue_classes for predictions in seeds], 0
        )
        confidence = self.cue.outputs.max(1) if self.items.task.classes else abs(self.cue.outputs[:, 0])
        priority = self._all_cells[:, :, 1].sum(1) * (agreement > 0.5) * agreement * confidence
        rows = np.flatnonzero(priority > 0)
        return rows[np.argsort(-priority[rows], kind="stable")[:MAX_MISLED_ITEMS]].tolist()
