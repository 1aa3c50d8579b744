"""The results of `release` and `export`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchtool.alignment.cuts import Cut
from benchtool.cleaning.results import count_statuses
from benchtool.datasets.corpus import Corpus
from benchtool.datasets.split import Split
from benchtool.result import Result


@dataclass(frozen=True, repr=False)
class Release(Result):
    corpus: Corpus
    path: Path
    cuts: list[Cut]
    splits: list[str]
    scores: list[dict[str, Any]]
    file_names: list[str]
    """The release's files, relative to `path`, without any that the user added."""

    @property
    def contents(self) -> str:
        cuts, splits = sum(cut.is_kept for cut in self.cuts), ", ".join(self.splits) or "none"
        return f"{cuts:,} cuts, {len(self.scores):,} reference scores, the audit, and the splits: {splits}"

    def describe(self) -> str:
        return f"{self.corpus.name} in {self.path}, with {self.contents}"

    def to_rows(self) -> list[dict[str, Any]]:
        return [{"file": name, "bytes": (self.path / name).stat().st_size} for name in self.file_names]

    def to_dict(self) -> dict[str, Any]:
        fields = {"path": self.path, "status": count_statuses(self.cuts), "splits": self.splits}
        return self.corpus.summary() | fields | {"scores": self.scores, "files": self.file_names}


@dataclass(frozen=True, repr=False)
class Export(Result):
    corpus: Corpus
    format: str
    path: Path
    split: Split
    widths: dict[str, int]
    """The width of each stream of features."""
    notes: list[str]

    def describe(self) -> str:
        return f"{self.corpus.name} as {self.format}, in {self.path}"

    def to_rows(self) -> list[dict[str, Any]]:
        return [{"fold": number, **sizes} for number, sizes in enumerate(self.split.sizes, 1)]

    def to_dict(self) -> dict[str, Any]:
        fields = {
            "format": self.format,
            "path": self.path,
            "split": self.split.name,
            "sizes": self.split.sizes,
        }
        return self.corpus.summary() | fields | {"features": self.widths, "notes": self.notes}
