"""The result of a split command."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchtool.datasets.corpus import Corpus
from benchtool.datasets.split import Split
from benchtool.result import Result


@dataclass(frozen=True, repr=False)
class SplitResult(Result):
    corpus: Corpus
    split: Split
    path: Path
    page: Path | None = None

    def describe(self) -> str:
        return f"the split {self.split.name} of {self.corpus.name}, with {len(self.split.folds)} fold(s)"

    def to_rows(self) -> list[dict[str, Any]]:
        return self.split.to_rows()

    def to_dict(self) -> dict[str, Any]:
        fields = {"split": self.split.name, "sizes": self.split.sizes, "path": self.path, "page": self.page}
        return self.corpus.summary() | fields | self.split.about


@dataclass(frozen=True, repr=False)
class BalanceResult(SplitResult):
    @property
    def kept_count(self) -> int:
        return self.split.about["kept_count"]

    @property
    def total_count(self) -> int:
        return self.split.about["total_count"]

    @property
    def cues(self) -> list[str]:
        return self.split.about["balanced_on"]

    @property
    def certificate(self) -> dict[str, Any]:
        return self.split.about["certificate"]

    def describe(self) -> str:
        return (
            f"{self.kept_count:,} of the {self.total_count:,} test items of {self.corpus.name}; "
            f"certificate: {self.certificate['verdict']}"
        )

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"cues": self.cues}
