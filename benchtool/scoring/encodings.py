"""Encodings of a cue's values, and their ridge regressions on a growing set of rows.

An *encoding* is one of: (items,) category codes with -1 for a missing value; (items, width) numbers with NaN;
or an `IndicatorEncoding`.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from benchtool.scoring.arrays import renumber_codes, take_rows
from benchtool.scoring.uncertainty import sum_by_group

if TYPE_CHECKING:
    from scipy import sparse


class IndicatorEncoding(NamedTuple):
    """Sparse 0/1 features, such as words. Items with equal features may share a row of `matrix`."""

    matrix: "sparse.csr_array"
    rows: np.ndarray
    """Each item's row in `matrix`, or -1 for a missing value."""


Encoding = np.ndarray | IndicatorEncoding


def get_category_codes(encoding: Encoding) -> np.ndarray | None:
    """None unless `encoding` is categorical."""
    return encoding if isinstance(encoding, np.ndarray) and encoding.ndim == 1 else None


def select_encoding_rows(encoding: Encoding, rows: np.ndarray) -> Encoding:
    if isinstance(encoding, IndicatorEncoding):
        return encoding._replace(rows=encoding.rows[rows])
    return take_rows(encoding, rows)


def predict_from_earlier_blocks(
    encoding: Encoding, targets: np.ndarray, block_rows: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """For each block, the centred outputs of a ridge regression that is fitted to the blocks before it.

    New and missing values get zero, as does the whole first block. Each row is read once.
    """
    model = _create_model(encoding, targets.shape[1])
    return [model.predict_and_update(rows, take_rows(targets, rows)) for rows in block_rows]


class _CategoryModel:
    """Each category's mean deviation from the overall mean, shrunk by two pseudo-items."""

    def __init__(self, codes: np.ndarray, output_count: int) -> None:
        self._codes = codes.astype(np.intp) + 1  # Code 0 is a missing value, whose statistics stay zero.
        self._counts = np.zeros((self._codes.max() + 1, 1))
        self._sums = np.zeros((len(self._counts), output_count), order="F")

    def predict_and_update(self, rows: np.ndarray, targets: np.ndarray) -> np.ndarray:
        codes, mean = self._codes.take(rows), self._sums.sum(0) / max(self._counts.sum(), 1)
        counts = take_rows(self._counts, codes)
        outputs = (take_rows(self._sums, codes) - (mean[:, None] * counts.T).T) / (counts + 2)
        self._counts[1:, 0] += np.bincount(codes, minlength=len(self._counts))[1:]
        self._sums[1:] += sum_by_group(codes, targets, len(self._counts))[1:]
        return outputs


class _LinearModel:
    """A ridge regression whose penalty is the total variance of its inputs, solved from running moments."""

    def __init__(self, encoding: Encoding, output_count: int) -> None:
        width = (encoding.matrix if isinstance(encoding, IndicatorEncoding) else encoding).shape[1]
        self._encoding, self._count = encoding, 0
        self._input_sum, self._target_sum = np.zeros(width), np.zeros(output_count)
        self._gram, self._cross_products = np.zeros((width, width)), np.zeros((width, output_count))

    def predict_and_update(self, rows: np.ndarray, targets: np.ndarray) -> np.ndarray:
        outputs, encoding = np.zeros_like(targets), self._encoding
        if isinstance(encoding, IndicatorEncoding):
            has_value = encoding.rows[rows] >= 0
            matrix_rows, indices = renumber_codes(encoding.rows[rows[has_value]])
            inputs = encoding.matrix[matrix_rows].astype(float)
        else:
            has_value = ~np.isnan(encoding[rows, 0])
            inputs, indices = take_rows(encoding, rows[has_value]), np.arange(has_value.sum())
        if not len(indices):
            return outputs
        if (weights := self._solve()) is not None:
            outputs[has_value] = take_rows(
                inputs @ weights - self._input_sum @ weights / self._count, indices
            )
        counts, target_sums = np.bincount(indices), sum_by_group(indices, take_rows(targets, has_value))
        weighted_inputs = inputs * counts[:, None]
        self._count += len(indices)
        self._input_sum += weighted_inputs.sum(axis=0)
        self._target_sum += target_sums.sum(0)
        self._gram = self._gram + inputs.T @ weighted_inputs
        self._cross_products += inputs.T @ target_sums
        return outputs

    def _solve(self) -> np.ndarray | None:
        """None if the inputs so far are constant."""
        mean = self._input_sum / max(self._count, 1)
        scatter = self._gram - np.outer(mean, self._input_sum)
        if (penalty := scatter.trace() / max(self._count, 1)) <= 1e-9:
            return None
        cross_products = self._cross_products - np.outer(mean, self._target_sum)
        return np.linalg.solve(scatter + penalty * np.eye(len(mean)), cross_products)


def _create_model(encoding: Encoding, output_count: int) -> _CategoryModel | _LinearModel:
    if (codes := get_category_codes(encoding)) is not None:
        return _CategoryModel(codes, output_count)
    return _LinearModel(encoding, output_count)
