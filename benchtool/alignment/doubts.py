"""Decide whether an alignment needs review: each edge in doubt must be confirmed by a second aligner."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from benchtool.alignment import sphinx
from benchtool.alignment.alignment import Alignment
from benchtool.alignment.ctc import WordMatch, compute_letter_probability
from benchtool.alignment.edges import SIDES
from benchtool.alignment.spelling import Reading
from benchtool.media.decode import SAMPLE_RATE

LOW_CONFIDENCE = 0.35
"""Below this confidence, an edge is in doubt unless its word is recognised and the edge network is sure."""
AGREEMENT_SECONDS = 0.15
"""Seconds within which two aligners agree on an edge."""
UNRECOGNIZED, PARTLY_RECOGNIZED, RECOGNIZED = 0.15, 0.3, 0.5
"""Mean letter probabilities: below the first no letter is recognised, above the second some, then most."""
MIN_LETTER_COUNT = 8
"""A match of fewer letters can be spurious."""

_SURE_EDGE_PROBABILITY = 0.7
_DETACHED_FRAMES = 25
"""An unrecognised word can match any sound, so beyond a pause of this length its time is a guess."""
_CONTEXT_SECONDS = 0.5
"""The audio on each side of a recognised line that PocketSphinx gets. It extends words over laughter."""
_EDGE_WORD_NAMES = {"start": "first", "end": "last"}


@dataclass(frozen=True)
class AlignmentEvidence:
    """An alignment, and what the acoustic model and the edge network found. Lists have one entry a token."""

    alignment: Alignment
    audio: np.ndarray
    matches: Sequence[WordMatch | None]
    readings: Sequence[Reading]
    edge_probabilities: dict[str, float]
    """By side."""
    language: str
    outside_letter_count: int
    """The letters of the greedy decoding that precede or follow the matched words."""

    @property
    def letter_probability(self) -> float:
        return compute_letter_probability([match for match in self.matches if match])

    @property
    def letter_count(self) -> int:
        return sum(len(match.scores) for match in self.matches if match)

    @property
    def is_recognized(self) -> bool:
        """Whether enough letters match to locate the line in the clip."""
        return self.letter_probability >= RECOGNIZED and self.letter_count >= MIN_LETTER_COUNT

    def get_edge(self, side: str) -> float:
        return self.alignment.span[SIDES.index(side)]

    def is_at_clip_boundary(self, side: str) -> bool:
        return self.get_edge(side) == (0 if side == "start" else len(self.audio) * 1000 // SAMPLE_RATE / 1000)

    def list_indices_from(self, side: str) -> list[int]:
        """The token indices, from the outermost on that `side` inwards."""
        return sorted(range(len(self.matches)), reverse=side == "end")


def find_doubt(evidence: AlignmentEvidence) -> str:
    """The reason why the alignment needs review, or an empty string."""
    # A few words of a wrong transcript can match at the clip's boundary, and leave most of its speech out.
    is_plausible = evidence.is_recognized and evidence.outside_letter_count < evidence.letter_count
    if sum(match is None for match in evidence.matches) > 2 and not is_plausible:
        return _describe_absent_words(evidence.matches)
    doubts = {side: doubt for side in SIDES if (doubt := _find_edge_doubt(evidence, side))}
    for side, doubt in doubts.items():
        if (second_edge := _locate_edge_with_sphinx(evidence, side)) is None:
            return doubt
        if abs(second_edge - evidence.get_edge(side)) > AGREEMENT_SECONDS:
            return f"{doubt}, and a second aligner puts the {side} at {second_edge:.2f} s"
    return "no letter is recognised" if evidence.letter_probability < UNRECOGNIZED else ""


def find_detached_words(matches: Sequence[WordMatch | None], side: str) -> list[int]:
    """The indices, from `side` inwards, of unrecognised words that a long pause separates from the rest."""
    present = sorted(((index, match) for index, match in enumerate(matches) if match), reverse=side == "end")
    for count in range(1, len(present)):
        outer, inner = present[count - 1][1], present[count][1]
        if max(inner.first - outer.last, outer.first - inner.last) > _DETACHED_FRAMES:
            outer_probability, inner_probability = (
                compute_letter_probability([match for _, match in part])
                for part in (present[:count], present[count:])
            )
            is_detached = outer_probability < UNRECOGNIZED and inner_probability > PARTLY_RECOGNIZED
            return [index for index, _ in present[:count]] if is_detached else []
    return []


def _find_edge_doubt(evidence: AlignmentEvidence, side: str) -> str:
    """Why the edge on that `side` needs confirmation, or an empty string."""
    outer_match = evidence.matches[evidence.list_indices_from(side)[0]]
    is_at_boundary, word_name = evidence.is_at_clip_boundary(side), _EDGE_WORD_NAMES[side]
    if outer_match is None and not is_at_boundary:
        return _describe_absent_words(evidence.matches)
    if find_detached_words(evidence.matches, side):
        return f"the {word_name} word is not heard"
    word_probability = compute_letter_probability([outer_match])
    if (evidence.alignment.confidence or 0) < LOW_CONFIDENCE:
        # If the clip is truncated inside the line, no other edge is possible.
        is_truncated = is_at_boundary and word_probability < UNRECOGNIZED
        is_clear = (
            word_probability >= RECOGNIZED and evidence.edge_probabilities[side] >= _SURE_EDGE_PROBABILITY
        )
        if not (evidence.is_recognized and (is_truncated or is_clear)):
            return "low confidence"
    # Laughter masks last words, and then the end is an estimate.
    is_masked = side == "end" and word_probability < UNRECOGNIZED and not is_at_boundary
    return f"the {word_name} word is not heard" if is_masked else ""


def _describe_absent_words(matches: Sequence[WordMatch | None]) -> str:
    return (
        f"the clip lacks {sum(match is None for match in matches)} of the transcript's {len(matches)} words"
    )


def _locate_edge_with_sphinx(evidence: AlignmentEvidence, side: str) -> float | None:
    """PocketSphinx's time for the edge, or None. It aligns the words from `side` up to one that it lacks."""
    if evidence.language != "en":
        return None
    words, readings = evidence.alignment.words, evidence.readings
    indices = [
        index
        for index in evidence.list_indices_from(side)
        # Words that are beyond the clip's boundary cannot be aligned.
        if evidence.matches[index]
        or not evidence.is_at_clip_boundary("end" if any(evidence.matches[:index]) else "start")
    ]
    known_indices = sorted(takewhile(lambda index: sphinx.is_in_dictionary(readings[index]), indices))
    if not known_indices:
        return None
    start, end = 0.0, len(evidence.audio) / SAMPLE_RATE
    if evidence.is_recognized:
        start, end = max(0, words[0].start - _CONTEXT_SECONDS), words[-1].end + _CONTEXT_SECONDS
    if len(known_indices) < len(indices):
        start, end = (
            (start, words[known_indices[-1]].end) if side == "start" else (words[known_indices[0]].start, end)
        )
    sphinx_words = sphinx.align_with_sphinx(
        evidence.audio[round(start * SAMPLE_RATE) : round(end * SAMPLE_RATE)],
        [words[index].text for index in known_indices],
        [readings[index] for index in known_indices],
        wide_beam=True,
    )
    if not sphinx_words:
        return None
    return start + (sphinx_words[0].start if side == "start" else sphinx_words[-1].end)
