"""A dataset in memory: its items, its task and its grouping columns."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from benchtool.datasets.split import Split
from benchtool.datasets.words import TRANSCRIPT, Writing, extract_terms, split_words
from benchtool.digests import Fingerprints, compute_digest, compute_file_digest
from benchtool.errors import BenchtoolError, format_list
from benchtool.result import Result

if TYPE_CHECKING:
    import numpy as np

Seconds = float
Span = tuple[Seconds, Seconds]
Label = int | float
"""An index into `Task.classes`, or a score."""

AUDIO_SUFFIXES = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".m4a", ".aac")
VIDEO_SUFFIXES = (".mp4", ".mkv", ".mov", ".webm", ".avi")

ID_PREFIX = "id_prefix"
"""A column that every corpus has: each id without its last part, as the video of `video_12`."""
_LAST_PART = re.compile(r"[\W_]+[^\W_]+$")


class Word(NamedTuple):
    """A word, timed from the start of its item's clip. One that is absent from the clip has start == end."""

    text: str
    start: Seconds | None = None
    end: Seconds | None = None


class Clip(NamedTuple):
    """The paths of an item's audio and video. For an uncut video file they are equal."""

    audio: Path
    video: Path | None = None
    span: Span | None = None
    """The item's start and end in a longer recording."""

    @classmethod
    def from_path(cls, path: Path, span: Span | None = None) -> "Clip":
        return cls(path, None if path.suffix.lower() in AUDIO_SUFFIXES else path, span)

    @property
    def files(self) -> list[Path]:
        """The audio file, then the video file if it is a different one."""
        return [self.audio] if self.video in (None, self.audio) else [self.audio, self.video]

    @property
    def start(self) -> Seconds:
        return self.span[0] if self.span else 0.0

    def compute_digest(self) -> str | None:
        """A digest of its bytes and its span, or None if it is not on disk."""
        if not self.audio.is_file():
            return None
        return compute_digest([compute_file_digest(path) for path in self.files if path.is_file()], self.span)


@dataclass(frozen=True, slots=True)
class Utterance:
    """One labelled item. `meta` holds the source's other columns as verbatim text."""

    id: str
    text: str
    label: Label
    words: tuple[Word, ...] = ()
    context: tuple[str, ...] = ()
    meta: dict[str, str] = field(default_factory=dict)
    clip: Clip | None = None
    context_clip: Clip | None = None
    writing: Writing = field(default=TRANSCRIPT, repr=False)
    """Set by its corpus."""

    @property
    def tokens(self) -> list[str]:
        """The words that word-level features follow: the stored ones, or else those of `text`."""
        return [word.text for word in self.words] or split_words(self.text, self.writing)

    @property
    def terms(self) -> list[str]:
        """The words in lower case and without punctuation, for counting."""
        return extract_terms(self.text, self.writing)


@dataclass(frozen=True)
class Task:
    """Classification into `classes`, or else regression."""

    classes: tuple[str, ...] = ()
    limit: float | None = None
    """The bound of a sentiment score, which picks its metrics: 3 as for MOSI, 1 as for CH-SIMS."""
    scale: tuple[float, float] | None = field(default=None, compare=False)
    """The lowest and highest of other scores."""

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        scale = stored.get("scale")
        return cls(tuple(stored["classes"]), stored["limit"], (scale[0], scale[1]) if scale else None)

    @property
    def is_classification(self) -> bool:
        return bool(self.classes)

    @property
    def middle(self) -> float:
        """The threshold between low and high scores: zero for sentiment."""
        return sum(self.scale) / 2 if self.scale and not self.limit else 0.0

    def encode_targets(self, labels: "np.ndarray") -> "np.ndarray":
        """The labels as a regression learns them: (items, classes) indicators, or (items, 1) scores."""
        return 1.0 * (labels[:, None] == range(len(self.classes))) if self.classes else labels[:, None]

    def decode_outputs(self, outputs: "np.ndarray") -> "np.ndarray":
        """From (items, outputs) to class indices, or scores."""
        return outputs.argmax(1) if self.classes else outputs[:, 0].astype(float)


SARCASM = Task(classes=("not sarcastic", "sarcastic"))


class Groups(NamedTuple):
    """The metadata columns that say which items belong together."""

    whole: str | None = None
    """The column whose groups, such as videos or dialogues, are never divided between folds."""
    speaker: str | None = None
    """The column of speaker identities. Folds are speaker-disjoint only on request."""

    @property
    def unit(self) -> str | None:
        """The column whose items are not independent, so that intervals must count its groups."""
        return self.whole or self.speaker


@dataclass(frozen=True)
class Source:
    """The reader, path and options that a corpus was read with, and the fingerprints of those inputs."""

    reader: str = ""
    path: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    key: Fingerprints = field(default_factory=dict)
    workspace: str = ""
    """The workspace's path at that time, to relocate a source that was moved together with it."""


@dataclass(frozen=True, repr=False)
class Corpus(Result):
    """Labelled items with a task. `benchtool.prepare` reads one; it can also be built by hand.

    Example:
        corpus = benchtool.prepare("demo")
        corpus.to_frame().groupby("speaker").label.mean()
    """

    name: str
    task: Task
    utterances: list[Utterance]
    language: str = "en"
    transcript: bool = True
    """Whether the text transcribes speech, in which case bracketed text is a stage direction."""
    groups: Groups = field(default_factory=Groups)
    official: Split | None = None
    """The split that the source defines."""
    unlabelled: list[Utterance] = field(default_factory=list)
    """Items that get predictions and no score."""
    source: Source = field(default_factory=Source)
    cleaned_from: str | None = None
    synthetic: bool = False
    left_out: dict[str, str] = field(default_factory=dict)
    """The reason for each excluded item of the source, by id."""
    notes: tuple[str, ...] = ()
    """Warnings from reading the source, such as values that were not finite."""
    row_numberings: tuple[dict[str, str], ...] = field(default=(), compare=False)
    """For a table with no id column whose rows have changed: each version's item ids, by row number."""
    raw: "Corpus | None" = field(default=None, compare=False)
    """For a cleaned corpus, the one that it was cleaned from, which keeps the dropped columns."""
    folder: Path | None = field(default=None, compare=False)
    """The directory in which it is stored, or None."""

    def __post_init__(self) -> None:
        writing = self.writing
        for name in ("utterances", "unlabelled"):
            if (items := getattr(self, name)) and any(utterance.writing != writing for utterance in items):
                object.__setattr__(self, name, [replace(utterance, writing=writing) for utterance in items])

    def __len__(self) -> int:
        return len(self.utterances)

    @property
    def writing(self) -> Writing:
        return Writing(self.language, self.transcript)

    @cached_property
    def by_id(self) -> dict[str, Utterance]:
        return {utterance.id: utterance for utterance in self.utterances}

    @cached_property
    def columns(self) -> list[str]:
        """The names of its own metadata columns."""
        return list(
            dict.fromkeys(
                chain.from_iterable(dict.fromkeys(tuple(utterance.meta) for utterance in self.utterances))
            )
        )

    @property
    def known_columns(self) -> list[str]:
        """Its own columns, and those that cleaning dropped."""
        return list(dict.fromkeys([*(self.raw.columns if self.raw else ()), *self.columns]))

    def get_column(self, name: str) -> list[str]:
        """Each item's cell in a metadata column. A cleaned corpus joins a dropped column from `raw` by id."""
        if name == ID_PREFIX and name not in self.known_columns:
            return [get_id_prefix(utterance.id) for utterance in self.utterances]
        if name in self.columns:
            return [utterance.meta.get(name, "") for utterance in self.utterances]
        if name not in self.known_columns:
            source_note = (
                f", and its source {self.cleaned_from} is not in this workspace"
                if self.cleaned_from and not self.raw
                else ""
            )
            raise BenchtoolError(
                f"{self.name} has no column {name!r}{source_note}. It has: "
                f"{format_list(self.known_columns, 20) or 'none'}."
            )
        items_by_id = self.raw.by_id if self.raw else {}
        return [
            items_by_id[utterance.id].meta.get(name, "") if utterance.id in items_by_id else ""
            for utterance in self.utterances
        ]

    def iterate_columns(self, names: Sequence[str]) -> Iterator[tuple[str, Sequence[str]]]:
        """Each of `names` with its `get_column`. One pass over the items reads all columns that each has."""
        rows = [utterance.meta for utterance in self.utterances]
        is_rectangular = all(len(row) == len(self.columns) for row in rows)
        own_names = [name for name in names if name in self.columns] if is_rectangular else []
        cells_by_name = (
            dict(zip(own_names, zip(*map(itemgetter(*own_names), rows), strict=True), strict=True))
            if len(own_names) > 1
            else {}
        )
        for name in names:
            yield name, cells_by_name.pop(name, ()) or self.get_column(name)

    def get_groups(self, name: str) -> list[str]:
        """Each item's group in a column. Letter case does not count, and an empty cell is a group of one."""
        first_spellings: dict[str, str] = {}
        cells = zip(self.get_column(name), self.utterances, strict=True)
        return [
            first_spellings.setdefault(cell.casefold(), cell) if cell else f"({utterance.id})"
            for cell, utterance in cells
        ]

    @cached_property
    def lines_digest(self) -> str:
        """Changes with any id, text, context or label."""
        rows = [
            (utterance.id, utterance.text, utterance.label, utterance.context)
            for utterance in (*self.utterances, *self.unlabelled)
        ]
        return compute_digest(self.task.classes, self.task.limit, self.writing, len(self), rows)

    @property
    def total(self) -> int:
        return len(self) + len(self.left_out)

    @property
    def coverage(self) -> str:
        """'149 of 1,202' for a partial dataset, '1,202' for a whole one."""
        return f"{len(self):,} of {self.total:,}" if self.left_out else f"{len(self):,}"

    def filter_ids(self, ids: Iterable[str], reason: str) -> Self:
        """The corpus with only the items in `ids`. The others are recorded in `left_out` with `reason`."""
        selected_ids = set(ids)
        dropped = {utterance.id: reason for utterance in self.utterances if utterance.id not in selected_ids}
        if not dropped:
            return self
        selected = [utterance for utterance in self.utterances if utterance.id in selected_ids]
        return replace(self, utterances=selected, left_out=self.left_out | dropped)

    def with_unlabelled(self) -> Self:
        """The corpus with its unlabelled items among the others, for work that reads no label."""
        return (
            replace(self, utterances=[*self.utterances, *self.unlabelled], unlabelled=[])
            if self.unlabelled
            else self
        )

    def with_clips(self) -> Self:
        """The items whose clip is on disk."""
        ids = (item.id for item in self.utterances if item.clip and item.clip.audio.is_file())
        return self.filter_ids(ids, "no clip")

    def summary(self) -> dict[str, Any]:
        """The keys that every JSON result starts with."""
        return {
            "dataset": self.name,
            "source": self.source.path,
            "n": len(self),
            "total": self.total,
            "coverage": self.coverage,
            "synthetic": self.synthetic,
        }

    def describe(self) -> str:
        labels = f"classes {format_list(self.task.classes)}" if self.task.classes else "scores"
        return f"{self.name}, {self.coverage} {'synthetic ' * self.synthetic}items with {labels}"

    def to_dict(self) -> dict[str, Any]:
        return self.summary() | {
            "task": "classification" if self.task.is_classification else "regression",
            "classes": self.task.classes,
            "language": self.language,
            "transcript": self.transcript,
            "groups": self.groups._asdict(),
            "unlabelled": len(self.unlabelled),
            "clips": len(self.with_clips()),
            "columns": self.columns,
            "left_out": self.left_out,
            "notes": self.notes,
            "folder": self.folder,
        }

    def to_rows(self) -> list[dict[str, Any]]:
        """A table that `prepare` reads again."""
        classes, rows = self.task.classes if self.task != SARCASM else (), []
        folds = self.official.folds if self.official else []
        parts = {name: part for part, ids in folds[0].items() for name in ids} if len(folds) == 1 else {}
        for utterance in self.utterances:
            row = {
                "id": utterance.id,
                "text": utterance.text,
                "label": classes[int(utterance.label)] if classes else utterance.label,
            }
            optional = {"context": "\n".join(utterance.context), "split": parts.get(utterance.id)}
            if utterance.clip:
                optional["media"] = str(utterance.clip.video or utterance.clip.audio)
            rows.append(utterance.meta | row | {name: cell for name, cell in optional.items() if cell})
        return [{name: row.pop(name) for name in ("id", "text", "label")} | row for row in rows]


def get_id_prefix(item_id: str) -> str:
    """An id without its last part."""
    return _LAST_PART.sub("", item_id)
