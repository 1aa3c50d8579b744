"""Detection of clips that do not contain their row's transcript, and of the row that they match instead.

The greedy decoding of a clip is compared with each row's text by letter trigrams.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from benchtool.alignment.alignment import Alignment
from benchtool.alignment.imported import stretch_words
from benchtool.alignment.spelling import get_default_terms, list_readings
from benchtool.datasets.corpus import Seconds
from benchtool.errors import format_list

_HIGH_CONFIDENCE = 0.6
"""An alignment with this confidence and no reason for review confirms the transcript."""
_MIN_CONFIDENCE = 0.25
"""Under this confidence, an alignment is no evidence of the line."""
_MIN_TRIGRAMS, _MIN_OVERLAP = 20, 0.25
"""A clip has other speech if it decodes to this many trigrams, with less than this share in its line."""
_MIN_SIMILARITY, _SIMILARITY_MARGIN, _MIN_SHARED_TRIGRAMS = 0.5, 0.25, 8
"""Another row matches with this Dice similarity, this margin over the clip's row, and this overlap."""
_CONCLUSIVE_TRIGRAMS = 16
"""With fewer shared trigrams, a match can be spurious, and counts only as part of a shift."""
_MIN_SHIFT_LENGTH = 3


class GreedyTranscript(NamedTuple):
    """The greedy CTC decoding of a clip, and the times of its first and last letters."""

    text: str
    start: Seconds
    end: Seconds


class AlignedRow(NamedTuple):
    """A table row. `alignment` is None if its clip was not aligned, and `greedy` if it is confident."""

    id: str
    tokens: Sequence[str]
    alignment: Alignment | None = None
    greedy: GreedyTranscript | None = None


class Shift(NamedTuple):
    """A range of `clips` from id `first` to id `last`, each with the line of the row `by` rows below."""

    first: str
    last: str
    by: int
    clips: int

    @property
    def direction_text(self) -> str:
        return f"{abs(self.by):,} row{'s' * (abs(self.by) > 1)} {'below' if self.by > 0 else 'above'}"


@dataclass(frozen=True)
class Mismatch:
    """Which of the `checked` clips do not contain their transcript."""

    checked: int
    clips: dict[str, str | None] = field(default_factory=dict)
    """For each, the id of the row whose line it holds, if that is known."""
    shifts: list[Shift] = field(default_factory=list)

    @property
    def is_significant(self) -> bool:
        """Whether there are more mismatches than the noisy clips of a real dataset explain."""
        return any(self.clips.values()) or len(self.clips) >= max(3, self.checked / 10)

    @property
    def left_out(self) -> dict[str, str]:
        """The conclusively mismatched clips, with the reason for excluding each."""
        is_majority = self.is_significant and 2 * len(self.clips) > self.checked
        return {
            clip_id: f"the clip holds the line of {other_id}"
            if other_id
            else "the clip does not hold its line"
            for clip_id, other_id in self.clips.items()
            if other_id or is_majority
        }

    @property
    def message(self) -> str:
        if not self.clips:
            return ""
        count = f"{len(self.clips):,} of {self.checked:,} clips"
        if not self.is_significant:
            return f"In {count}, the line is not recognised: {format_list(self.clips, 3)}."
        sentences = [f"The table and the clips disagree: {count} do not hold their line."]
        sentences += [
            f"From {shift.first} to {shift.last}, the text is shifted: "
            f"each clip holds the line that is {shift.direction_text} its own."
            for shift in self.shifts[:3]
        ]
        if len(self.shifts) > 3:
            sentences.append(f"There are {len(self.shifts) - 3:,} more shifted ranges.")
        if not self.shifts:
            identified_first = sorted(self.clips.items(), key=lambda pair: not pair[1])
            descriptions = (
                f"{clip_id} (which holds that of {other_id})" if other_id else clip_id
                for clip_id, other_id in identified_first
            )
            sentences.append(f"They are: {format_list(descriptions, 3)}.")
        return " ".join(sentences)

    def to_json(self) -> dict[str, Any]:
        shifts = [shift._asdict() for shift in self.shifts]
        return {"checked": self.checked, "clips": self.clips, "shifts": shifts, "message": self.message}


def is_confident(alignment: Alignment) -> bool:
    """Whether the clip needs no greedy decoding. That is also true if it could not be aligned."""
    return not alignment.words or (
        not alignment.doubt
        and alignment.absent_count <= 2
        and (alignment.confidence or 0) >= _HIGH_CONFIDENCE
    )


def contains_other_speech(row: AlignedRow, language: str) -> bool:
    """Whether the clip has substantial speech, and little of it matches the row's transcript."""
    if not (row.greedy and row.alignment and row.alignment.doubt):
        return False
    if row.alignment.absent_count <= 2 and (row.alignment.confidence or 0) >= _MIN_CONFIDENCE:
        return False  # Noise corrupts the greedy decoding, but the transcript was aligned.
    return (
        len(_extract_trigrams(row.greedy.text)) >= _MIN_TRIGRAMS
        and _compute_overlap(row, language) < _MIN_OVERLAP
    )


def extend_over_other_speech(row: AlignedRow, language: str, duration: Seconds) -> Alignment:
    """The row's alignment, extended over all the speech if the clip does not match the transcript."""
    assert row.alignment
    if not (row.greedy and contains_other_speech(row, language)):
        return row.alignment
    start, end = row.alignment.span
    start, end = max(0, min(start, row.greedy.start - 0.1)), min(duration, max(end, row.greedy.end + 0.15))
    doubt = "the clip does not seem to hold this line, so all its speech is kept"
    return Alignment(stretch_words(row.alignment.words, start, end), row.alignment.confidence, doubt)


def find_mismatch(rows: Sequence[AlignedRow], language: str) -> Mismatch:
    """Check each aligned clip. `rows` are the whole table, in its order."""
    checked = [index for index, row in enumerate(rows) if row.alignment and row.alignment.words]
    matches = list(_match_other_rows(rows, language))
    matched_rows = {index: other_index for index, other_index, _ in matches}
    conclusive_rows = {index: other_index for index, other_index, is_conclusive in matches if is_conclusive}
    clips = {
        index: conclusive_rows.get(index)
        for index in checked
        if index in conclusive_rows or contains_other_speech(rows[index], language)
    }
    shifts = []
    for row_offset in sorted({other_index - index for index, other_index in matched_rows.items()}):
        for shifted in _find_shifted_ranges(rows, checked, matched_rows, row_offset, language):
            clips |= {index: matched_rows.get(index, (index + row_offset) % len(rows)) for index in shifted}
            shifts.append(Shift(rows[shifted[0]].id, rows[shifted[-1]].id, row_offset, len(shifted)))
    if 2 * len(clips) > max(len(checked), _MIN_SHIFT_LENGTH * 2):
        # Most of the table is wrong, so a clip that is too short to judge is not trusted either.
        clips = {index: None for index in checked if _is_unconfirmed(rows[index], language)} | clips
    clips_by_id = {
        rows[index].id: None if other_index is None else rows[other_index].id
        for index, other_index in sorted(clips.items())
    }
    return Mismatch(len(checked), clips_by_id, sorted(shifts, key=lambda shift: -shift.clips))


def _match_other_rows(rows: Sequence[AlignedRow], language: str) -> Iterator[tuple[int, int, bool]]:
    """Yield each row whose clip matches another row, that row, and whether the match is conclusive."""
    decoded_trigrams = {
        index: _extract_trigrams(row.greedy.text) for index, row in enumerate(rows) if row.greedy
    }
    if not decoded_trigrams:
        return
    line_trigrams = [_extract_line_trigrams(row.tokens, language) for row in rows]
    sizes, rows_by_trigram = np.array(list(map(len, line_trigrams))), dict[str, list[int]]()
    for index, trigrams in enumerate(line_trigrams):
        for trigram in trigrams:
            rows_by_trigram.setdefault(trigram, []).append(index)
    postings = {trigram: np.array(row_indices) for trigram, row_indices in rows_by_trigram.items()}
    for index, trigrams in decoded_trigrams.items():
        row_indices = [postings[trigram] for trigram in trigrams if trigram in postings]
        if len(row_indices) < _MIN_SHARED_TRIGRAMS:
            continue
        shared_counts = np.bincount(np.concatenate(row_indices), minlength=len(rows))
        similarities = 2 * shared_counts / (sizes + len(trigrams))
        best_index = int(np.argmax(similarities - 1e-9 * np.abs(np.arange(len(rows)) - index)))
        # A clip may hold its own line and a neighbour's too.
        lacks_expected_line = (
            len(trigrams & line_trigrams[index] - line_trigrams[best_index])
            <= len(line_trigrams[index] - line_trigrams[best_index]) / 3
        )
        if (
            lacks_expected_line
            and shared_counts[best_index] >= _MIN_SHARED_TRIGRAMS
            and similarities[best_index] >= max(_MIN_SIMILARITY, similarities[index] + _SIMILARITY_MARGIN)
        ):
            yield index, best_index, bool(shared_counts[best_index] >= _CONCLUSIVE_TRIGRAMS)


def _find_shifted_ranges(
    rows: Sequence[AlignedRow],
    checked: list[int],
    matched_rows: Mapping[int, int],
    row_offset: int,
    language: str,
) -> Iterator[list[int]]:
    """The ranges of clips that are shifted by `row_offset`, including their short and noisy lines."""

    def is_consistent(index: int) -> bool:
        if index in matched_rows:
            matched = _extract_line_trigrams(rows[matched_rows[index]].tokens, language)
            return matched == _extract_line_trigrams(rows[(index + row_offset) % len(rows)].tokens, language)
        return _is_unconfirmed(rows[index], language)

    supporting_rows = {
        index for index, other_index in matched_rows.items() if other_index - index == row_offset
    }
    if len(supporting_rows) < _MIN_SHIFT_LENGTH:
        return
    runs = [list(run) for consistent, run in groupby(checked, is_consistent) if consistent]
    positions, ranges = {index: position for position, index in enumerate(checked)}, list[list[int]]()
    for run in (run for run in runs if supporting_rows & set(run)):
        # A short line such as "Oh" aligns to any clip, so one unshifted clip does not end a range.
        if ranges and positions[run[0]] - positions[ranges[-1][-1]] == 2:
            ranges[-1] += [checked[positions[run[0]] - 1], *run]
        else:
            ranges.append(run)
    yield from (
        row_range for row_range in ranges if len(supporting_rows & set(row_range)) >= _MIN_SHIFT_LENGTH
    )


def _is_unconfirmed(row: AlignedRow, language: str) -> bool:
    return row.greedy is not None and _compute_overlap(row, language) < 0.5


def _compute_overlap(row: AlignedRow, language: str) -> float:
    decoded = _extract_trigrams(row.greedy.text if row.greedy else "")
    expected = _extract_line_trigrams(row.tokens, language)
    readings = (form for token in row.tokens for form in list_readings(token, language)[1:])
    alternatives = {trigram for reading in readings for trigram in _extract_trigrams(" ".join(reading))}
    return min(1, len(decoded & (expected | alternatives)) / max(1, min(len(decoded), len(expected))))


def _extract_line_trigrams(tokens: Sequence[str], language: str) -> set[str]:
    return _extract_trigrams(" ".join(_normalize_token(token, language) for token in tokens))


@functools.lru_cache(1 << 16)
def _normalize_token(token: str, language: str) -> str:
    return " ".join(get_default_terms(token, language))


def _extract_trigrams(text: str) -> set[str]:
    text = " ".join(["", *text.replace("'", "").split(), ""])
    return {text[index : index + 3] for index in range(len(text) - 2)}
