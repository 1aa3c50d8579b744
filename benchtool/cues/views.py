"""The encodings of a cue for tests and probes: categories, measures, words or vectors.

Each has `predict(train, test, response)`, a small ridge model. `response` is (train rows, outputs).
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count
from typing import Self

import numpy as np
from scipy import sparse

from benchtool import ridge
from benchtool.cues.target import compute_ranks, standardize_columns
from benchtool.scoring.arrays import renumber_codes, take_rows
from benchtool.scoring.uncertainty import sum_by_group

MAX_COMPONENTS = 256


@dataclass(frozen=True, eq=False)
class Categories:
    """A code for each row, into `names`."""

    codes: np.ndarray
    names: Sequence[str]
    ordered: bool = False

    @classmethod
    def from_values(cls, cells: Iterable[Hashable]) -> Self:
        index: dict[Hashable, int] = defaultdict(count().__next__)
        codes = np.fromiter(map(index.__getitem__, cells), np.intp)
        return cls(codes, list(map(str, index)))

    @classmethod
    def from_quantiles(cls, values: np.ndarray, max_bin_count: int = 8) -> Self:
        """Quantile bins, of 30 rows or more if possible. NaN is a separate category."""
        is_present = ~np.isnan(values)
        bin_count = np.clip(is_present.sum() // 30, 2, max_bin_count)
        codes = np.full(len(values), bin_count)
        codes[is_present] = bin_count * (compute_ranks(values[is_present]) - 0.5) // is_present.sum()
        used_codes, codes = renumber_codes(codes)
        bins = (values.compress(codes == code) for code in range(len(used_codes)))
        return cls(
            codes, [_format_range(bin_values.min(), bin_values.max()) for bin_values in bins], ordered=True
        )

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes)

    @property
    def varies(self) -> bool:
        return 1 < len(self.names) < len(self.codes)

    def map_names(self, names: Iterable[Hashable]) -> Self:
        """The categories that result from renaming each of these; equal names merge."""
        merged = self.from_values(names)
        return type(self)(merged.codes[self.codes], merged.names, self.ordered)

    def cross_with(self, other: Self) -> Self:
        used_codes, codes = renumber_codes(self.codes * len(other.names) + other.codes)
        pairs = (divmod(code, len(other.names)) for code in used_codes.tolist())
        return type(self)(
            codes,
            [f"{self.names[code_index]}, {other.names[other_index]}" for code_index, other_index in pairs],
        )

    def determines(self, other: Self) -> bool:
        """Whether rows that share one of these categories always share one of `other`."""
        mapping = np.empty(len(self.names), dtype=np.intp)
        mapping[self.codes] = other.codes
        return bool((mapping[self.codes] == other.codes).all())

    def predict(self, train: np.ndarray, test: np.ndarray, response: np.ndarray) -> np.ndarray:
        codes = self.codes.take(train)
        counts = np.bincount(codes, minlength=len(self.names))
        return take_rows(
            sum_by_group(codes, response, len(self.names)) / (counts[:, None] + 2), self.codes.take(test)
        )


@dataclass(frozen=True, eq=False)
class Measures:
    """Numbers, (rows, width). Only their ranks are used, and NaN gets the median rank."""

    values: np.ndarray

    @classmethod
    def from_columns(cls, *columns: Sequence[float] | np.ndarray) -> Self:
        return cls(np.column_stack(columns).astype(float))

    @cached_property
    def ranked(self) -> np.ndarray:
        """The standardised ranks of each column."""
        ranked = np.zeros_like(self.values)
        for column, values in enumerate(self.values.T):
            is_present = ~np.isnan(values)
            ranked[is_present, column] = compute_ranks(values[is_present]) - (is_present.sum() + 1) / 2
        return standardize_columns(ranked)

    @cached_property
    def whitened(self) -> np.ndarray:
        """Uncorrelated, standardised columns that span the ranks."""
        basis, lengths, _ = np.linalg.svd(self.ranked, full_matrices=False)
        return basis[:, lengths > 1e-6] * np.sqrt(len(basis))

    @property
    def varies(self) -> bool:
        return bool(self.ranked.any())

    def predict(self, train: np.ndarray, test: np.ndarray, response: np.ndarray) -> np.ndarray:
        return ridge.fit_ridge(self.ranked.take(train, 0), response, self.ranked.shape[1])(
            self.ranked.take(test, 0)
        )


@dataclass(frozen=True, eq=False)
class Words:
    """Which of `vocabulary` each row has: a sparse 0/1 matrix. Words of one row only are left out."""

    present: sparse.csr_array
    vocabulary: list[str]

    @classmethod
    def from_tokens(cls, lines: Sequence[Sequence[str]]) -> Self:
        words = Categories.from_values(chain.from_iterable(lines))
        starts = np.cumsum([0, *map(len, lines)])
        shape = (len(lines), len(words.names))
        present = sparse.csr_array((np.ones(len(words.codes), np.float32), words.codes, starts), shape)
        present.sum_duplicates()
        present.data[:] = 1
        repeated = np.flatnonzero(present.sum(axis=0) > 1)
        return cls(present[:, repeated], [words.names[word] for word in repeated.tolist()])

    @property
    def varies(self) -> bool:
        return bool((self.present.sum(axis=0) < self.present.shape[0]).any())

    def get_distinct_rows(self) -> tuple[sparse.csr_array, np.ndarray]:
        """A matrix whose rows at the returned indices are `present`."""
        return self.present, np.arange(self.present.shape[0])

    @cached_property
    def _weighted(self) -> sparse.csr_array:
        inverse_frequency = 1 + np.log(self.present.shape[0] / self.present.sum(axis=0))
        weighted = self.present @ sparse.diags_array(inverse_frequency)
        norms = np.sqrt(weighted.power(2).sum(axis=1))
        return sparse.csr_array(sparse.diags_array(1 / np.maximum(norms, 1)) @ weighted)

    def predict(self, train: np.ndarray, test: np.ndarray, response: np.ndarray) -> np.ndarray:
        return ridge.fit_ridge(self._weighted[train], response, 2.25, steps=12)(self._weighted[test])


@dataclass(frozen=True, eq=False)
class Vectors:
    """Features, (rows, width), such as a network's. A probe sees their leading principal components."""

    values: np.ndarray

    @cached_property
    def components(self) -> np.ndarray:
        x = standardize_columns(self.values.astype(float)).clip(-5, 5)
        x -= x.mean(axis=0)
        if len(x) < x.shape[1]:
            values, vectors = np.linalg.eigh(x @ x.T)
            return (vectors * np.sqrt(values.clip(0)))[:, ::-1][:, :MAX_COMPONENTS]
        return x @ np.linalg.eigh(x.T @ x)[1][:, ::-1][:, :MAX_COMPONENTS]

    @property
    def varies(self) -> bool:
        return bool(np.ptp(self.values, axis=0).any())

    def predict(self, train: np.ndarray, test: np.ndarray, response: np.ndarray) -> np.ndarray:
        return ridge.fit_ridge(self.components[train], response, 2 * self.values.shape[1])(
            self.components[test]
        )


View = Categories | Measures | Words | Vectors


def _format_range(low: float, high: float) -> str:
    if np.isnan(low):
        return "(missing)"
    low_text, high_text = (f"{end:.3g}" if abs(end) < 1000 else f"{end:.0f}" for end in (low, high))
    return low_text if low_text == high_text else f"{low_text} to {high_text}"
