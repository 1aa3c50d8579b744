"""The stored forms of a corpus, its utterances, its splits and its id registry."""

import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import batched, chain
from pathlib import Path
from typing import Any, Self

import msgspec

from benchtool import files
from benchtool.datasets.corpus import Clip, Corpus, Groups, Source, Task, Utterance, Word
from benchtool.datasets.layout import MEDIA_DIRECTORY, get_media_directory
from benchtool.datasets.words import Writing
from benchtool.errors import BenchtoolError
from benchtool.progress import track_rows

_DECODING_BATCH_SIZE = 2000
_MEDIA_PREFIX = f"../../{MEDIA_DIRECTORY}/"


class TaskRecord(msgspec.Struct):
    """An integer stays an integer, because `Corpus.lines_digest` distinguishes 3 from 3.0."""

    classes: tuple[str, ...]
    limit: int | float | None
    scale: tuple[int | float, int | float] | None = None


class CorpusRecord(msgspec.Struct, kw_only=True):
    """corpus.json. It is written last, so it marks a dataset as finished."""

    name: str
    language: str
    transcript: bool = True
    cleaned_from: str | None
    synthetic: bool
    left_out: dict[str, str]
    task: TaskRecord
    source: Source
    coverage: str = ""
    groups: Groups = Groups()
    notes: tuple[str, ...]

    @classmethod
    def from_corpus(cls, corpus: Corpus) -> Self:
        """A cleaned dataset names only the group columns that it kept. It is read with its source's."""
        groups = (
            name if not corpus.cleaned_from or name in corpus.columns else None for name in corpus.groups
        )
        return cls(
            name=corpus.name,
            language=corpus.language,
            transcript=corpus.transcript,
            cleaned_from=corpus.cleaned_from,
            synthetic=corpus.synthetic,
            left_out=corpus.left_out,
            task=TaskRecord(corpus.task.classes, corpus.task.limit, corpus.task.scale),
            source=corpus.source,
            coverage=corpus.coverage,
            groups=Groups(*groups),
            notes=corpus.notes,
        )

    def to_corpus(self, utterance_lines: Sequence[str], directory: Path) -> Corpus:
        writing = Writing(self.language, self.transcript)
        try:
            lines = filter(str.strip, track_rows(utterance_lines, f"Loading {self.name}"))
            batches = batched(lines, _DECODING_BATCH_SIZE)
            items = [item for batch in batches for item in _decode_lines(batch, directory, writing)]
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise BenchtoolError(
                f"The dataset in {directory} is damaged ({error!r}). Delete its corpus.json, "
                "and run the command that made it again."
            ) from error
        return Corpus(
            name=self.name,
            task=Task(self.task.classes, self.task.limit, self.task.scale),
            utterances=[item for item in items if item.label is not None],
            unlabelled=[replace(item, label=0) for item in items if item.label is None],
            language=self.language,
            transcript=self.transcript,
            groups=self.groups,
            source=self.source,
            cleaned_from=self.cleaned_from,
            synthetic=self.synthetic,
            left_out=self.left_out,
            notes=self.notes,
            folder=directory,
        )


class SplitRecord(msgspec.Struct, kw_only=True):
    """splits/NAME.json. A file that a user edited may have integer ids."""

    name: str = ""
    folds: list[dict[str, list[str | int]]]
    about: dict[str, Any] = {}


class IdRegistryRecord(msgspec.Struct):
    """ids.json, which only a table with no id column has. `IdRegistry` describes the fields."""

    numberings: list[dict[str, str]] = []
    rows: dict[str, dict[str, str]] = {}


class SourceDigestsRecord(msgspec.Struct):
    """The field of a cleaned dataset's manifest that its fingerprints need."""

    source_digests: dict[str, str | None] = {}


class LegacySourceDigestsRecord(msgspec.Struct):
    """The same field of cut.json."""

    source_digests: dict[str, str | None] = msgspec.field(default_factory=dict, name="clips")


def encode_utterances(corpus: Corpus, directory: Path) -> str:
    """The text of utterances.jsonl. An unlabelled item has the label null."""
    rows = chain(
        (_encode_row(item, directory) for item in track_rows(corpus.utterances, f"Storing {corpus.name}")),
        (_encode_row(item, directory) | {"label": None} for item in corpus.unlabelled),
    )
    return msgspec.json.Encoder(enc_hook=files.to_json_value).encode_lines(rows).decode()


def _encode_row(item: Utterance, directory: Path) -> dict[str, Any]:
    row: dict[str, Any] = {
        "id": item.id,
        "text": item.text,
        "label": files.to_json_value(item.label),
        "words": [word._asdict() for word in item.words],
        "context": item.context,
        "meta": item.meta,
    }
    for key, clip in (("clip", item.clip), ("context_clip", item.context_clip)):
        if clip:
            video_path = _encode_path(clip.video, directory) if clip.video else None
            row[key] = {"audio": _encode_path(clip.audio, directory), "video": video_path}
            row[key] |= {"span": clip.span} if clip.span else {}
    return row


def _encode_path(path: Path, directory: Path) -> str:
    """The path of a file in `directory`, or of an extracted file, is relative, so that they can move."""
    if path.parent == get_media_directory(directory):
        return _MEDIA_PREFIX + path.name
    return path.relative_to(directory).as_posix() if path.is_relative_to(directory) else str(path.absolute())


def _decode_path(text: str, directory: Path) -> Path:
    if text.startswith(_MEDIA_PREFIX):
        return get_media_directory(directory) / text.removeprefix(_MEDIA_PREFIX)
    return directory / text


def _decode_lines(lines: Sequence[str], directory: Path, writing: Writing) -> list[Utterance]:
    """Equal column names and equal cells of `lines` share one object, which halves a wide table's memory."""
    rows, get_shared_cell = json.loads(f"[{','.join(lines)}]"), dict[str, str]().setdefault
    for row in rows:
        cells = row["meta"].values()
        row["meta"] = dict(zip(row["meta"], map(get_shared_cell, cells, cells), strict=True))
    return [_decode_row(row, directory, writing) for row in rows]


def _decode_row(row: dict[str, Any], directory: Path, writing: Writing) -> Utterance:
    for key in ("clip", "context_clip"):
        if clip := row.get(key):
            video_path = _decode_path(clip["video"], directory) if clip["video"] else None
            span = tuple(clip["span"]) if "span" in clip else None
            row[key] = Clip(_decode_path(clip["audio"], directory), video_path, span)
    row["words"] = tuple(Word(**word) for word in row["words"])
    row["context"] = tuple(row["context"])
    return Utterance(**row, writing=writing)
