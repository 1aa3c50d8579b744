"""The labels that a cue is tested against, with their groups and cross-validation folds."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from benchtool.datasets.corpus import Corpus
from benchtool.scoring.arrays import renumber_codes, take_rows

FOLD_COUNT = 5
SEED = 0


def compute_ranks(values: np.ndarray) -> np.ndarray:
    """Ranks from 1. Ties get their mean rank."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts - 1) / 2)[codes]


def standardize_columns(values: np.ndarray) -> np.ndarray:
    """Each column with mean 0 and variance 1; a constant one is all zeros."""
    deviation = values.std(axis=0)
    return (values - values.mean(axis=0)) / np.where(deviation > 0, deviation, 1)


@dataclass(frozen=True, eq=False)
class Target:
    """Codes into `classes`, each of which occurs, or else scores. Rows of one group are not independent."""

    values: np.ndarray
    classes: tuple[str, ...] = ()
    groups: np.ndarray | None = None
    parts: np.ndarray | None = None
    """Each row's part, such as "train", if the split has one fold."""

    @classmethod
    def from_corpus(cls, corpus: Corpus) -> Self:
        return cls(np.array([item.label for item in corpus.utterances]), corpus.task.classes).select_rows(
            slice(None)
        )

    def __len__(self) -> int:
        return len(self.values)

    def select_rows(self, rows: np.ndarray | slice) -> Self:
        """The target of some rows, with only the classes and groups that they have."""
        groups = None if self.groups is None else renumber_codes(self.groups[rows])[1]
        subset = replace(self, groups=groups, parts=None if self.parts is None else self.parts[rows])
        if not self.classes:
            return replace(subset, values=self.values[rows].astype(float))
        present, codes = renumber_codes(self.values[rows])
        return replace(subset, values=codes, classes=tuple(self.classes[code] for code in present))

    @cached_property
    def ungrouped(self) -> Self:
        return self if self.groups is None else replace(self, groups=None)

    @property
    def varies(self) -> bool:
        return len(self) > 0 and bool(np.ptp(self.values))

    @cached_property
    def class_fractions(self) -> np.ndarray:
        """Each class's fraction of the rows."""
        return np.bincount(self.values) / len(self)

    @property
    def degrees_of_freedom(self) -> int:
        return max(len(self.classes) - 1, 1)

    @cached_property
    def contrasts(self) -> np.ndarray:
        """(rows, degrees_of_freedom), uncorrelated and standardised: class indicators, or score ranks."""
        if len(self.classes) < 2:
            return standardize_columns(compute_ranks(self.values))[:, None]
        root = np.sqrt(self.class_fractions)
        orthogonal_basis = np.linalg.svd(root[None])[2][1:].T
        return take_rows(orthogonal_basis / root[:, None], self.values)

    @cached_property
    def strata(self) -> np.ndarray:
        """The classes, or the thirds of the scores."""
        return (
            self.values if self.classes else (3 * (compute_ranks(self.values) - 1) // len(self)).astype(int)
        )

    @cached_property
    def partitions(self) -> list[np.ndarray]:
        """Each row's fold, for several draws if rows are few. Folds keep groups whole, or else stratify."""
        rng = np.random.default_rng(SEED)
        partitions = []
        for _ in range(5 if len(self) <= 2000 else 1):
            if self.groups is None:
                position = np.argsort(np.lexsort((rng.random(len(self)), self.strata)))
            else:
                position = rng.permutation(self.groups.max() + 1)[self.groups]
            partitions.append(position % FOLD_COUNT)
        return partitions

    def iter_folds(self, partition: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The training and test rows of each fold that has both."""
        for fold in range(FOLD_COUNT):
            train, test = np.flatnonzero(partition != fold), np.flatnonzero(partition == fold)
            if len(train) and len(test):
                yield train, test

    def encode_response(self, rows: np.ndarray | slice) -> np.ndarray:
        """The regression target of a probe on `rows`: (rows, outputs), with mean 0.

        For a class it is the indicator divided by the class's fraction, minus 1. The argmax of a prediction
        then maximizes balanced accuracy.
        """
        values = self.values[rows]
        if not self.classes:
            return (values - values.mean())[:, None]
        counts = np.bincount(values, minlength=len(self.classes))
        return take_rows(
            np.asfortranarray(np.diag(len(values) / np.maximum(counts, 1)) - (counts > 0)), values
        )

    def format_label(self, row: int) -> str:
        return self.classes[self.values[row]] if self.classes else f"{self.values[row]:.3g}"
