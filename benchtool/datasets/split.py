"""A partition of a corpus, as lists of ids, so that it applies to both the raw and the cleaned corpus."""

from collections.abc import Container
from dataclasses import dataclass, field, replace
from typing import Any, Self

from benchtool.errors import BenchtoolError
from benchtool.result import Result

Fold = dict[str, list[str]]
"""Ids under 'train', 'valid' and 'test', and in an OOD split 'test_ood'."""

PARTS = ("train", "valid", "test", "test_ood")


@dataclass(frozen=True, repr=False)
class Split(Result):
    name: str
    folds: list[Fold]
    about: dict[str, Any] = field(default_factory=dict)
    """The method and options that produced the split, and its statistics."""

    def restrict_to(self, ids: Container[str]) -> Self:
        """The same split of a corpus that has only `ids`."""
        folds = [
            {part: [item_id for item_id in fold[part] if item_id in ids] for part in fold}
            for fold in self.folds
        ]
        return replace(self, folds=folds)

    @property
    def is_imported(self) -> bool:
        """Whether the user, and not the source, provided the split."""
        return self.about.get("method") == "imported"

    @property
    def sizes(self) -> list[dict[str, int]]:
        return [{part: len(ids) for part, ids in fold.items()} for fold in self.folds]

    def get_fold(self, number: int) -> Fold:
        """One fold, counted from 1."""
        if not 1 <= number <= len(self.folds):
            raise BenchtoolError(
                f"The split {self.name} has folds 1 to {len(self.folds)}, and no fold {number}."
            )
        return self.folds[number - 1]

    def describe(self) -> str:
        return f"{self.name}, {len(self.folds)} fold(s) like {self.sizes[0]}"

    def to_rows(self) -> list[dict[str, Any]]:
        """A row for each item of each part of each fold."""
        folds = enumerate(self.folds, 1)
        return [
            {"id": item_id, "fold": fold_number, "part": part}
            for fold_number, fold in folds
            for part, ids in fold.items()
            for item_id in ids
        ]

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))
