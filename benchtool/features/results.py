"""The results of `attach`, `extract` and `feature_sets`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchtool.datasets.corpus import Corpus
from benchtool.result import Result

if TYPE_CHECKING:
    from benchtool.datasets.stream import Steps, Stream


@dataclass(frozen=True, repr=False)
class Attachment(Result):
    corpus: Corpus
    stream: str
    name: str
    path: Path | None
    steps: "Steps"
    width: int
    matched: int
    unmatched: list[str]
    """Ids in the file that the corpus does not have."""
    missing: list[str]
    """Items of the corpus that the file does not have."""
    non_finite: int
    notes: list[str]

    def describe(self) -> str:
        items = f"{self.matched:,} items of {self.corpus.name}"
        return f"{self.stream} features {self.name}, {self.width:,} wide, for {items}"

    def to_rows(self) -> list[dict[str, Any]]:
        counts = {"matched": self.matched, "unmatched": len(self.unmatched), "missing": len(self.missing)}
        return [
            {"stream": self.stream, "name": self.name, "steps": self.steps, "width": self.width, **counts}
        ]

    def to_dict(self) -> dict[str, Any]:
        return self.corpus.summary() | {key: value for key, value in vars(self).items() if key != "corpus"}


@dataclass(frozen=True, repr=False)
class Extraction(Result):
    """`streams[name][id]` is an item's (steps, width) array.

    `corpus` holds the items that have every stream.
    """

    corpus: Corpus
    streams: "dict[str, Stream]"
    set_names: dict[str, str]
    set_directories: dict[str, Path]

    def describe(self) -> str:
        return f"{', '.join(self.streams)} features of {self.corpus.coverage} items of {self.corpus.name}"

    def to_rows(self) -> list[dict[str, Any]]:
        return [{"stream": name, **fields} for name, fields in self.to_dict()["streams"].items()]

    def to_dict(self) -> dict[str, Any]:
        streams = {
            name: {
                **stream.schema,
                "name": self.set_names[name],
                "steps": stream.steps,
                "folder": self.set_directories[name],
            }
            for name, stream in self.streams.items()
        }
        return {**self.corpus.summary(), "streams": streams, "left_out": self.corpus.left_out}


@dataclass(frozen=True)
class FeatureSetSummary:
    stream: str
    name: str
    origin: str
    """The encoder, or the file that the set was imported from."""
    is_default: bool
    array_count: int
    size_bytes: int


@dataclass(frozen=True, repr=False)
class FeatureSets(Result):
    corpus: Corpus
    sets: list[FeatureSetSummary]
    removed: list[str]

    def describe(self) -> str:
        return f"{self.corpus.name} has {len(self.sets)} set(s) of features"

    def to_rows(self) -> list[dict[str, Any]]:
        return [
            {
                "stream": summary.stream,
                "name": summary.name,
                "from": summary.origin,
                "default": summary.is_default,
                "arrays": summary.array_count,
                "bytes": summary.size_bytes,
            }
            for summary in self.sets
        ]

    def to_dict(self) -> dict[str, Any]:
        return self.corpus.summary() | {"sets": self.to_rows(), "removed": self.removed}
