"""The word times of one clip, from the built-in aligner or from an imported file."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from benchtool.datasets.corpus import Seconds, Span, Word

MIN_PAUSE = 0.25
"""A shorter gap between two words is part of their articulation."""


class TimedWord(NamedTuple):
    """A `Word` with known times. A word that is absent from the clip has start == end."""

    text: str
    start: Seconds
    end: Seconds

    def shift(self, offset: Seconds) -> Word:
        return Word(self.text, round(self.start + offset, 3), round(self.end + offset, 3))


@dataclass(frozen=True)
class Alignment:
    """Ordered, non-overlapping words. If there are none, `doubt` is the reason why alignment failed."""

    words: tuple[TimedWord, ...] = ()
    confidence: float | None = None
    doubt: str = ""
    """The reason why the alignment needs review, or an empty string."""

    @property
    def span(self) -> Span:
        return self.words[0].start, self.words[-1].end

    @property
    def absent_count(self) -> int:
        return sum(word.start == word.end for word in self.words)


def find_pauses(words: tuple[TimedWord, ...]) -> list[Span]:
    gaps = ((before.end, after.start) for before, after in pairwise(words))
    return [(start, end) for start, end in gaps if end - start >= MIN_PAUSE - 1e-9]


def enforce_time_order(words: list[TimedWord], start: Seconds, end: Seconds) -> tuple[TimedWord, ...]:
    """Clamp `words` to `start` and `end`, remove overlaps, and round the times to milliseconds."""
    ordered, previous_end = [], start
    for word in words:
        word_start = min(max(word.start, previous_end), end)
        previous_end = min(max(word.end, word_start), end)
        ordered.append(TimedWord(word.text, round(float(word_start), 3), round(float(previous_end), 3)))
    return tuple(ordered)
