"""Estimates of how predictions depend on a cue given the label. None needs the cue to predict the label.

A *response* is one seed's predictions: (items, classes) indicators, or (items, 1) scores. `scoring.encodings`
defines an *encoding* of a cue's values.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from benchtool.scoring.arrays import renumber_codes, split_rows_by_code, take_rows
from benchtool.scoring.encodings import Encoding, get_category_codes, predict_from_earlier_blocks
from benchtool.scoring.jackknife import Estimate
from benchtool.scoring.metrics import Tallies, to_class_indices
from benchtool.scoring.uncertainty import ScoredItems, sum_by_group

MAX_BLOCKS = 10
MIN_BLOCK_GROUPS, MIN_BLOCK_ITEMS = 4, 20
MIN_ITEMS = 10


@dataclass(frozen=True)
class Gap(Estimate):
    """An estimate whose standard error has a lower bound, since a small sample may show no variance."""

    min_error: float = 0.0

    @classmethod
    def from_estimate(
        cls, estimate: Estimate, items: ScoredItems, variance_shares: np.ndarray, min_error: float
    ) -> "Gap":
        """Weight each group by its items' `variance_shares`. If one group has them all, the error is NaN."""
        sizes = np.bincount(items.codes, variance_shares) * np.isfinite(estimate.leave_one_out).all()
        return cls(estimate.value, estimate.leave_one_out, np.where(sizes > 1e-12, sizes, 0), min_error)

    @cached_property
    def _error(self) -> tuple[float, float]:
        error, freedom = super()._error
        return float(np.maximum(error, self.min_error)), freedom


class Dependence(NamedTuple):
    gap: Gap
    outputs: np.ndarray
    """The predicted residual response of each item. It is zero for the items that were not scored."""


class DependenceEstimator:
    """Estimates how `responses` depend on any cue. It holds the values that do not depend on the cue."""

    def __init__(self, items: ScoredItems, responses: Sequence[np.ndarray]) -> None:
        self.items, self._responses = items, [np.asfortranarray(response) for response in responses]

    def estimate(self, encodings: Sequence[Encoding]) -> Dependence | None:
        """Fit the cue's direction to the responses, and estimate the gap along it. None if no item is scored.

        Groups are divided into blocks, and each block is scored by a fit to the earlier blocks. Unlike in
        cross-validation, the blocks' errors are then uncorrelated under the null, so the jackknife is valid.
        """
        items = self.items
        if len(items.ids) < MIN_ITEMS or not encodings:
            return None
        residuals, codes = self._residuals, get_category_codes(encodings[0])
        if (
            len(encodings) == 1
            and codes is not None
            and residuals.shape[1] <= 2
            and len(renumber_codes(codes[codes >= 0])[0]) == 2
        ):
            # Only the sign is fitted, which a two-sided test allows for.
            blocks, all_rows = np.zeros(len(residuals), int), np.arange(len(residuals))
            outputs = predict_from_earlier_blocks(codes, residuals, [all_rows, all_rows])[1]
        else:
            blocks, outputs = self._blocks, self._predict_sequentially(encodings)

        rows = abs(outputs).max(1) > 1e-14
        if rows.sum() < MIN_ITEMS:
            return None
        gap: Gap | None
        scaled_outputs = outputs / abs(outputs).max()
        if residuals.shape[1] == 1:
            scores = [response[:, 0] for response in self._responses]
            gap = estimate_partial_correlation(items, scores, scaled_outputs[:, 0], rows, blocks)
        else:
            gap = _estimate_slope(items, self._responses, outputs, rows, blocks)
        if gap is None or not np.isfinite(gap.interval()).all():
            return None
        return Dependence(gap, scaled_outputs)

    @cached_property
    def _residuals(self) -> np.ndarray:
        """The mean response, given the label."""
        covariates = _Covariates(self.items, np.ones(len(self.items.ids), bool))
        residuals = covariates.residualize(np.mean(self._responses, 0))
        # Break ties, so that a model with no residual gets a direction and a gap of zero.
        jitter = 1e-6 * np.random.default_rng(0).normal(size=residuals.shape)
        return np.asfortranarray(residuals + jitter - jitter.mean(1, keepdims=True) * (jitter.shape[1] > 1))

    @cached_property
    def _blocks(self) -> np.ndarray:
        codes = self.items.codes
        group_count = codes.max() + 1
        block_count = min(group_count // MIN_BLOCK_GROUPS, len(codes) // MIN_BLOCK_ITEMS, MAX_BLOCKS)
        return (np.random.default_rng(0).permutation(group_count) % max(block_count, 2))[codes]

    @cached_property
    def _block_rows(self) -> list[np.ndarray]:
        return split_rows_by_code(self._blocks)

    def _predict_sequentially(self, encodings: Sequence[Encoding]) -> np.ndarray:
        """Predict each block from earlier ones, with the encoding that has the least error on those."""
        residuals, block_rows = self._residuals, self._block_rows
        outputs, errors = np.zeros_like(residuals), np.zeros(len(encodings))
        # The last encoding is the most flexible, and wins ties.
        predictions = [
            predict_from_earlier_blocks(encoding, residuals, block_rows) for encoding in encodings[::-1]
        ]
        for rows, *candidates in zip(block_rows, *predictions, strict=True):
            outputs[rows] = candidates[errors.argmin()]
            targets = take_rows(residuals, rows)
            errors += [np.square(candidate - targets).sum() for candidate in candidates]
        return outputs


class _Covariates:
    """The regressors of `rows`: class indicators, or a piecewise basis of the score; and their blocks.

    Rows with the same label and block share one row of the design matrix.
    """

    def __init__(self, items: ScoredItems, rows: np.ndarray, blocks: np.ndarray | None = None) -> None:
        labels = items.labels[rows]
        if items.task.classes:
            levels, level_codes = renumber_codes(labels.astype(int))
        else:
            levels, level_codes = np.unique(labels, return_inverse=True)
        block_codes = np.zeros(len(labels), int) if blocks is None else blocks[rows]
        cells, self._cell_codes = renumber_codes(block_codes * len(levels) + level_codes)
        cell_blocks, cell_labels = cells // max(len(levels), 1), levels[cells % max(len(levels), 1)]
        if items.task.classes:
            columns = [cell_labels[:, None] == levels]
        else:
            bin_count = int(np.clip(len(labels) // 20, 2, 30))
            quantiles = np.quantile(labels, np.arange(1, bin_count) / bin_count)
            edges = levels[1:] if len(levels) <= bin_count else quantiles
            columns = [
                np.ones(len(cells)),
                (cell_labels - labels.mean()) / (labels.std() or 1),
                to_class_indices(items.task, cell_labels),
                cell_labels[:, None] >= edges,
            ]
        columns.append(cell_blocks[:, None] == np.unique(cell_blocks)[1:])
        self._design = np.column_stack(columns).astype(float)
        self._gram = (self._design.T * np.bincount(self._cell_codes)) @ self._design

    def residualize(self, values: np.ndarray) -> np.ndarray:
        """The residuals of the least-squares regression of `values`, (rows, width)."""
        cross_products = self._design.T @ sum_by_group(self._cell_codes, values)
        fitted = self._design @ np.linalg.lstsq(self._gram, cross_products, rcond=1e-12)[0]
        return values - take_rows(np.asfortranarray(fitted), self._cell_codes)


def estimate_partial_correlation(
    items: ScoredItems,
    seeds: Sequence[np.ndarray],
    cue_scores: np.ndarray,
    rows: np.ndarray,
    blocks: np.ndarray | None = None,
) -> Gap:
    """Correlate the predictions with `cue_scores` over `rows`, given any function of the label."""
    values, residuals = np.column_stack([cue_scores, *seeds])[rows], np.zeros((len(rows), len(seeds) + 1))
    residuals[rows] = _Covariates(items, rows, blocks).residualize(values)
    x, *ys = np.where(residuals.std(0) > 1e-9 * (1 + values.std(0)), residuals, 0).T

    def compute_correlation(totals: Tallies) -> dict[str, np.ndarray]:
        with np.errstate(invalid="ignore", divide="ignore"):
            r = totals["xy"] / np.sqrt(totals["xx"] * totals["yy"])
        return {"r": np.where(totals["yy"] > 0, r, 0)}

    tallies = [{"xy": x * y, "xx": x * x, "yy": y * y} for y in ys]
    r = items.jackknife(tallies, compute_correlation, rows)["r"]
    return Gap.from_estimate(r, items, x * x, max(1 - r.value**2, 0) / np.sqrt(rows.sum()))


def estimate_balanced_accuracy(
    items: ScoredItems, seeds: Sequence[np.ndarray], strata: np.ndarray, mask: np.ndarray
) -> Estimate:
    """The accuracy if every class were equally frequent within each of the cue's `strata`.

    It is computed from informedness: the rate at which a class is predicted for its own items, minus the rate
    for the stratum's other classes. A model that is constant within strata is therefore exactly at chance,
    even where a stratum lacks some classes. The value is NaN if no stratum has two classes.
    """
    class_count, truth = len(items.task.classes) or 2, to_class_indices(items.task, items.labels)
    strata = renumber_codes(strata)[1]
    cell_count = (strata.max() + 1) * class_count
    counts = np.asfortranarray(
        np.bincount(strata * class_count + truth, mask, cell_count).reshape(-1, class_count)
    )
    present_count = (counts > 0).sum(1)[strata]
    rows = mask & (present_count > 1)
    # Each class of a stratum weighs the harmonic mean of the classes' counts, which minimises the variance.
    inverse_counts = np.divide(1, counts, out=np.zeros_like(counts), where=counts > 0)
    weights = rows * present_count * inverse_counts[strata, truth] / inverse_counts.sum(1).clip(1e-12)[strata]

    def compute_tallies(predictions: np.ndarray) -> Tallies:
        predicted = to_class_indices(items.task, predictions)
        false_positive = (counts[strata, predicted] > 0) / (present_count - 1).clip(1)
        return {"informedness": weights * np.where(predicted == truth, 1, -false_positive), "weight": weights}

    def compute_accuracy(totals: Tallies) -> dict[str, np.ndarray]:
        informedness = _divide(totals["informedness"], totals["weight"])
        return {"accuracy": ((1 + (class_count - 1) * informedness) / class_count).clip(0, 1)}

    return items.jackknife([compute_tallies(seed) for seed in seeds], compute_accuracy, mask)["accuracy"]


def _estimate_slope(
    items: ScoredItems,
    responses: Sequence[np.ndarray],
    outputs: np.ndarray,
    rows: np.ndarray,
    blocks: np.ndarray,
) -> Gap | None:
    """The share of items on which the model predicts a class that `outputs` favour because they favour it."""
    outputs, responses = take_rows(outputs, rows), [take_rows(response, rows) for response in responses]
    favoured = 1.0 * (outputs >= 0.5 * outputs.max(1, keepdims=True))
    covariates = _Covariates(items, rows, blocks)
    direction = covariates.residualize(favoured)

    def project(residuals: np.ndarray) -> np.ndarray:
        products = np.zeros(len(rows))
        products[rows] = (direction * residuals).sum(1)
        return products

    maximum = project(covariates.residualize(favoured / favoured.sum(1, keepdims=True).clip(1)))
    if maximum.sum() < 1:
        return None
    tallies = [
        {"observed": project(covariates.residualize(response)), "maximum": maximum} for response in responses
    ]
    slope = items.jackknife(
        tallies, lambda totals: {"slope": _divide(totals["observed"], totals["maximum"])}, rows
    )["slope"]
    # The variance for independent items under the null, and the rule of three where no prediction varies.
    labels = renumber_codes(to_class_indices(items.task, items.labels[rows]))[1]
    class_rates = sum_by_group(labels, reduce(np.add, responses)) / (
        len(responses) * np.bincount(labels)[:, None]
    )
    rates = take_rows(class_rates, labels)
    variance = (rates * direction**2).sum() - np.square((rates * direction).sum(1)).sum()
    return Gap.from_estimate(slope, items, project(direction), np.sqrt(max(variance, 9)) / maximum.sum())


def _divide(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > 1e-9, denominator, np.nan)
