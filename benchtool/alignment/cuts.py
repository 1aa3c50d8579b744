"""The cut list: cuts.csv and words.csv, which rebuild a cleaned dataset from anyone's copy of the clips."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from benchtool import files
from benchtool.alignment.alignment import TimedWord, enforce_time_order
from benchtool.alignment.driver import ClipLine
from benchtool.alignment.imported import write_textgrid
from benchtool.datasets.audio_fingerprint import is_same_recording
from benchtool.datasets.corpus import Seconds, Span
from benchtool.datasets.layout import CUTS_FILE, WORDS_FILE
from benchtool.datasets.tables import InputTable, parse_number, read_table, write_table
from benchtool.media.decode import read_audio_start

STATUSES = ("ok", "review", "missing", "failed", "excluded")
PARTS = ("utterance", "context")
EDITS = ("", "checked", "moved", "excluded", "muted")
MIN_CUT_DURATION = 0.02
"""Seconds. A shorter cut has no room for its fades."""

CutKey = tuple[str, str]
"""An item's id, and one of `PARTS`."""

_COLUMNS = (
    *("id", "part", "start", "end", "confidence", "status", "reason"),
    *("laughter", "source_duration", "source_fingerprint", "edited", "muted"),
)
_WORD_COLUMNS = ("id", "part", "word", "start", "end")


@dataclass(frozen=True)
class Cut:
    """What is kept of one clip. Times count from the start of the source file."""

    id: str
    part: str
    status: str
    reason: str = ""
    start: Seconds = 0.0
    end: Seconds = 0.0
    confidence: float | None = None
    laughter: tuple[Span, ...] = ()
    """The pauses inside the line that are loud."""
    source_duration: Seconds = 0.0
    source_fingerprint: str = ""
    words: tuple[TimedWord, ...] = ()
    edited: str = ""
    """What a person did to it: 'checked', 'moved', 'excluded', or 'muted' if that is the only edit."""
    muted: bool = False
    """Whether the `laughter` spans are silenced in the rendered clip."""

    @property
    def key(self) -> CutKey:
        return self.id, self.part

    @property
    def tokens(self) -> tuple[str, ...]:
        return tuple(word.text for word in self.words)

    @property
    def lacks_words(self) -> bool:
        """Whether the cut clip lacks a word of its transcript."""
        return any(word.start == word.end for word in self.words)

    def matches_source(self, duration: Seconds, fingerprint: str) -> bool:
        """Whether the cut was made from a clip with that `duration` and `fingerprint`, where it has them."""
        return (not self.source_duration or abs(self.source_duration - duration) <= 0.1) and (
            not self.source_fingerprint or is_same_recording(self.source_fingerprint, fingerprint)
        )

    def shift_times(self, offset: Seconds) -> Self:
        """The same cut, with `offset` added to every time."""
        if not offset or not self.is_kept:
            return self
        words = tuple(
            TimedWord(word.text, round(word.start + offset, 3), round(word.end + offset, 3))
            for word in self.words
        )
        laughter = tuple((round(start + offset, 3), round(end + offset, 3)) for start, end in self.laughter)
        return replace(
            self,
            start=round(self.start + offset, 3),
            end=round(self.end + offset, 3),
            laughter=laughter,
            words=words,
        )

    def list_omitted_words(self) -> list[str]:
        """The aligned words whose midpoint is outside the cut."""
        return [
            word.text
            for word in self.words
            if word.end > word.start and not self.start < (word.start + word.end) / 2 < self.end
        ]

    @property
    def is_kept(self) -> bool:
        return self.status in ("ok", "review")

    def mark_for_review(self, reason: str) -> Self:
        """The same cut, marked for review."""
        reasons = [self.reason] if reason in self.reason else [self.reason, reason]
        return replace(self, status="review", reason="; ".join(filter(None, reasons)))


def write_cuts(directory: Path, cuts: Sequence[Cut]) -> None:
    words = (
        (cut.id, cut.part, word.text, f"{word.start:.3f}", f"{word.end:.3f}")
        for cut in cuts
        for word in cut.words
    )
    write_table(directory / WORDS_FILE, _WORD_COLUMNS, words)
    write_table(directory / CUTS_FILE, _COLUMNS, map(_format_row, cuts))


def read_cuts(path: Path) -> dict[CutKey, Cut]:
    """Cuts by id and part, with the words of the words.csv beside them. Only id, start and end are needed."""
    table = read_table(path, ("id", "start", "end"), _COLUMNS)
    words = _read_words(path.with_name(WORDS_FILE))
    cuts: dict[CutKey, Cut] = {}
    for row, cells in enumerate(table.rows):
        key = cells["id"], _parse_choice(table, row, "part", PARTS)
        if key in cuts:
            raise table.build_row_error(row, f"the {key[1]} of {key[0]!r} is listed twice")
        cut = Cut(*key, _parse_choice(table, row, "status", STATUSES), cells.get("reason", ""))
        cut = replace(cut, edited=_parse_choice(table, row, "edited", EDITS))
        if cut.is_kept:
            start, end = (round(table.get_number(row, column), 3) for column in ("start", "end"))
            if not 0 <= start < end:
                raise table.build_row_error(
                    row, f"start is {start:g} and end is {end:g}, which is no span of a clip"
                )
            cut = replace(
                cut,
                start=start,
                end=end,
                confidence=_parse_optional_number(table, row, "confidence"),
                laughter=_parse_laughter(table, row),
                source_duration=_parse_optional_number(table, row, "source_duration") or 0.0,
                source_fingerprint=cells.get("source_fingerprint", ""),
                words=tuple(words.get(key, ())),
                muted=_parse_choice(table, row, "muted", ("no", "yes")) == "yes",
            )
        cuts[key] = cut
    return cuts


def write_textgrids(directory: Path, cuts: Mapping[ClipLine, Cut]) -> None:
    """Times count from the first audio sample, as in other aligners, so the files can be imported."""
    for line, cut in cuts.items():
        if cut.words:
            audio_start = read_audio_start(line.path) if line.is_on_disk else 0.0
            duration = round(line.offset + cut.source_duration - audio_start, 3)
            words = enforce_time_order(list(cut.shift_times(-audio_start).words), 0, duration)
            write_textgrid(directory / f"{get_export_name(*cut.key)}.TextGrid", words, duration)


def format_cut_name(key: CutKey) -> str:
    """The name of a line in messages."""
    return f"{key[0]} (context)" if key[1] == "context" else key[0]


def get_export_name(item_id: str, part: str) -> str:
    """The stem of a line's TextGrid."""
    return files.escape_filename(item_id) + (".context" if part == "context" else "")


def _format_row(cut: Cut) -> Sequence[object]:
    if not cut.is_kept:
        return cut.id, cut.part, "", "", "", cut.status, cut.reason, "", "", "", cut.edited, ""
    return (
        *(cut.id, cut.part, f"{cut.start:.3f}", f"{cut.end:.3f}"),
        "" if cut.confidence is None else f"{cut.confidence:.3f}",
        *(cut.status, cut.reason),
        " ".join(f"{start:.3f}-{end:.3f}" for start, end in cut.laughter),
        *(f"{cut.source_duration:.3f}", cut.source_fingerprint, cut.edited, "yes" * cut.muted),
    )


def _parse_choice(table: InputTable, row: int, column: str, choices: Sequence[str]) -> str:
    """The cell, which must be one of `choices`; an empty one is the first."""
    cell = table.rows[row].get(column, "").lower() or choices[0]
    if cell not in choices:
        raise table.build_row_error(row, f"{column} is {cell!r}, and must be one of {', '.join(choices)}")
    return cell


def _parse_optional_number(table: InputTable, row: int, column: str) -> float | None:
    return table.get_number(row, column) if table.rows[row].get(column) else None


def _parse_laughter(table: InputTable, row: int) -> tuple[Span, ...]:
    spans = []
    for text in re.sub(r"\s*-\s*", "-", table.rows[row].get("laughter", "")).split():
        start, end = map(parse_number, text.partition("-")[::2])
        if start is None or end is None or end < start:
            raise table.build_row_error(row, f"laughter holds {text!r}, and must be spans such as 1.2-1.9")
        spans.append((start, end))
    return tuple(spans)


def _read_words(path: Path) -> dict[CutKey, list[TimedWord]]:
    words: dict[CutKey, list[TimedWord]] = {}
    # A list that was made with no word times has a words.csv of one line.
    if path.is_file() and len(path.read_bytes().split()) > 1:
        table = read_table(path, ("id", "word", "start", "end"), _WORD_COLUMNS)
        for row, cells in enumerate(table.rows):
            word = TimedWord(cells["word"], table.get_number(row, "start"), table.get_number(row, "end"))
            words.setdefault((cells["id"], _parse_choice(table, row, "part", PARTS)), []).append(word)
    # A spreadsheet may have sorted the rows.
    return {key: sorted(line_words, key=lambda word: word[1:]) for key, line_words in words.items()}
