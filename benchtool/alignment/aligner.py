"""Forced alignment of one transcript to one clip, with a confidence and a reason for review."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from benchtool.alignment import ctc, edges, sphinx
from benchtool.alignment.acoustic import FRAME_SECONDS, AcousticModel
from benchtool.alignment.alignment import Alignment, TimedWord, enforce_time_order
from benchtool.alignment.doubts import (
    LOW_CONFIDENCE,
    MIN_LETTER_COUNT,
    PARTLY_RECOGNIZED,
    RECOGNIZED,
    UNRECOGNIZED,
    AlignmentEvidence,
    find_detached_words,
    find_doubt,
)
from benchtool.alignment.spelling import Reading, list_line_readings, list_version_1_readings, strip_accents
from benchtool.media.decode import SAMPLE_RATE

ALIGNER_VERSION = 3
"""Increment it when decoding or alignment changes a word time.

Earlier versions stay selectable for models that were trained on their word times. Version 2 lets an
unrecognised edge word match a distant sound. Version 1 also gives each numeral one reading, and does not
exclude untranscribed words from the line's edges.
"""
SUPPORTED_VERSIONS = (1, 2, ALIGNER_VERSION)

_MAX_JOINED_GAP, _ONSET_LAG = 8, 2
"""Frames: the largest gap between words with no pause, and a word's onset before its first letter."""
_SIBILANTS = ("s", "x", "z", "ce", "se", "ze", "sh", "ch")
_TRUNCATION_SECONDS = 0.2
"""An unrecognised word within this distance of the clip's boundary is taken to be truncated there."""
_ABSENT_START_SECONDS = 0.4
"""If the first word is absent, up to this much audio before the line is kept, since it may hold that word."""
_FRAMES_PER_LETTER, _MARGIN_FRAMES = 4, 10
"""They bound the duration of words that are attached to the rest of their phrase."""
_MAX_GRAPH_LETTERS = 40_000
"""Bounds the search's memory: in a longer transcript, each word keeps fewer of its readings."""


def align(
    model: AcousticModel,
    audio: np.ndarray,
    tokens: Sequence[str],
    language: str,
    version: int = ALIGNER_VERSION,
) -> Alignment:
    """One timed word for each token. `tokens` must not be empty, and `audio` must not be silent."""
    readings = (list_version_1_readings if version == 1 else list_line_readings)(tokens, language)
    columns = [column for default, *_ in readings for column in _encode_reading(model, default)]
    if 2 * columns.count(ctc.ANY) > len(columns):
        return Alignment(doubt="the model lacks most of its letters: name another with --align-model")
    log_probs, states = model.compute_outputs(audio)
    matches = match_transcript(model, log_probs, readings)
    if version > 2:
        matches = _attach_detached_words(model, log_probs, tokens, readings, matches)
    present = [match for match in matches if match]
    if not present:
        return Alignment(doubt="the clip is too short for any of its words")
    frame_features = edges.compute_frame_features(model, audio, log_probs, present)
    selected_readings = [
        forms[match.reading_index if match else 0] for forms, match in zip(readings, matches, strict=True)
    ]
    preceding = _find_adjacent_word(model, log_probs, present[0], "start") if version > 1 else None
    following = _find_adjacent_word(model, log_probs, present[-1], "end") if version > 1 else None
    spans, edge_probabilities = _compute_spans(frame_features, states, present, preceding, following)
    if matches[-1] and np.exp(matches[-1].scores[-1]) < UNRECOGNIZED:
        sibilant = language == "en" and "".join(selected_readings[-1]).endswith(_SIBILANTS)
        spans[-1, 1] = max(
            spans[-1, 1], FRAME_SECONDS * edges.estimate_masked_end(frame_features, matches[-1], sibilant)
        )

    duration = len(audio) * 1000 // SAMPLE_RATE / 1000
    letter_probability = ctc.compute_letter_probability(present)
    first_probability = ctc.compute_letter_probability(matches[:1])
    last_probability = ctc.compute_letter_probability(matches[-1:])
    max_start = _ABSENT_START_SECONDS if version > 2 and matches[0] is None else _TRUNCATION_SECONDS
    if first_probability < UNRECOGNIZED and spans[0, 0] < max_start:
        spans[0, 0] = 0
    if last_probability < UNRECOGNIZED and spans[-1, 1] > duration - _TRUNCATION_SECONDS:
        spans[-1, 1] = duration
    absent_count = len(matches) - len(present)
    letter_times = np.flatnonzero(log_probs.argmax(axis=1) != model.blank) * FRAME_SECONDS
    if (
        absent_count > 2
        and len(letter_times)
        and (
            letter_probability < PARTLY_RECOGNIZED
            or sum(len(match.scores) for match in present) < MIN_LETTER_COUNT
        )
    ):
        # The clip contains other speech. The span covers all of it, instead of a spurious match.
        spans[0, 0] = min(spans[0, 0], letter_times[0] - 0.1)
        spans[-1, 1] = max(spans[-1, 1], letter_times[-1] + 0.15)
    remaining_spans = iter(spans)
    words = [
        TimedWord(token, *(next(remaining_spans) if match else (0, 0)))
        for token, match in zip(tokens, matches, strict=True)
    ]
    confidence = (
        math.prod(edge_probabilities.values())
        * (3 * letter_probability + min(first_probability, last_probability))
        / 4
    )
    alignment = Alignment(enforce_time_order(words, max(0, spans[0, 0]), duration), round(confidence, 3))

    lacks_words = absent_count > 2 or (absent_count and (matches[-1] is None or spans[0, 0] > 0))
    is_unrecognized = letter_probability < UNRECOGNIZED and confidence < LOW_CONFIDENCE and not lacks_words
    if (
        is_unrecognized
        and language == "en"
        and (sphinx_words := sphinx.align_with_sphinx(audio, tokens, selected_readings))
    ):
        doubt = "no letter is recognised, so the times are a second aligner's"
        return replace(alignment, words=enforce_time_order(sphinx_words, 0, duration), doubt=doubt)
    outside_count = _count_letters_outside(model, log_probs, present[0].first, present[-1].last)
    evidence = AlignmentEvidence(
        alignment, audio, matches, selected_readings, edge_probabilities, language, outside_count
    )
    return replace(alignment, doubt=find_doubt(evidence))


def _count_letters_outside(model: AcousticModel, log_probs: np.ndarray, first: int, last: int) -> int:
    """The letters of the greedy decoding before the frame `first` and after the frame `last`."""
    columns = log_probs.argmax(axis=1)
    is_letter = (np.diff(columns, prepend=-1) != 0) & ~np.isin(
        columns, [model.blank, model.letters.get(" ", -1)]
    )
    return int(is_letter[:first].sum() + is_letter[last + 1 :].sum())


def _attach_detached_words(
    model: AcousticModel,
    log_probs: np.ndarray,
    tokens: Sequence[str],
    readings: Sequence[Sequence[Reading]],
    matches: list[ctc.WordMatch | None],
) -> list[ctc.WordMatch | None]:
    """Match again if unrecognised edge words are detached from their phrase, with the distant frames blank.

    A pause at a punctuation mark is plausible, so words before or after one stay where they are.
    """
    is_excluded = np.zeros(len(log_probs), bool)
    for side, step in zip(edges.SIDES, (1, -1), strict=True):
        if not (indices := find_detached_words(matches, side)):
            continue
        anchor_index = indices[-1] + step
        if (anchor := matches[anchor_index]) and tokens[min(anchor_index, indices[-1])][-1].isalnum():
            letter_count = sum(len("".join(readings[index][0])) for index in indices)
            frame_count = _MARGIN_FRAMES + _FRAMES_PER_LETTER * letter_count
            frames = np.arange(len(log_probs))
            is_excluded |= (
                frames < anchor.first - frame_count if side == "start" else frames > anchor.last + frame_count
            )
    if not is_excluded.any():
        return matches
    blank_frame = np.where(np.arange(log_probs.shape[1]) == model.blank, 0, -1000)
    return match_transcript(model, np.where(is_excluded[:, None], blank_frame, log_probs), readings)


def match_transcript(
    model: AcousticModel, log_probs: np.ndarray, readings: Sequence[Sequence[Reading]]
) -> list[ctc.WordMatch | None]:
    """Match each word to frames, in the one of its `readings` that fits `log_probs` best."""
    words = [[_encode_reading(model, form) for form in forms] for forms in readings]
    reading_limit = max(map(len, words))
    while reading_limit > 1 and (
        sum(len(reading) for word in words for reading in word[:reading_limit]) > _MAX_GRAPH_LETTERS
    ):
        reading_limit //= 2
    words = [word[:reading_limit] for word in words]
    return ctc.force_align(log_probs, words, model.blank, model.letters.get(" "))


def _encode_reading(model: AcousticModel, reading: Reading) -> list[int]:
    """The model's column for each letter of `reading`."""
    text = " ".join(reading)
    letters = "".join(letter if letter in model.letters else strip_accents(letter) for letter in text)
    columns = [
        model.letters.get(letter, ctc.ANY)
        for letter in letters
        if letter in model.letters or letter not in " '"
    ]
    return columns or [ctc.ANY]


def _find_adjacent_word(
    model: AcousticModel, log_probs: np.ndarray, match: ctc.WordMatch, side: str
) -> ctc.WordMatch | None:
    """The nearest word on that `side` of the edge word `match` in the greedy decoding: untranscribed speech.

    None unless both words are recognised, since the letters beside a misrecognised word may be its own.
    """
    if ctc.compute_letter_probability([match]) < RECOGNIZED:
        return None
    labels, space = log_probs.argmax(axis=1), model.letters.get(" ")
    frames = np.flatnonzero(labels != model.blank)
    frames = frames[frames > match.last] if side == "end" else frames[frames < match.first][::-1]
    if space is None:
        words = [frames[:1]]
    else:
        # The letters up to the first space continue the edge word.
        words = [run[1:] for run in np.split(frames, np.flatnonzero(labels[frames] == space))[1:]]
    for word in words:
        scores = log_probs[word, labels[word]]
        if len(word) and np.exp(scores).mean() >= RECOGNIZED:
            return ctc.WordMatch(int(word.min()), int(word.max()), scores)
    return None


def _compute_joined_boundary(before: ctc.WordMatch, after: ctc.WordMatch) -> int | None:
    """The frame that separates two words with no pause between them. None if there is a pause."""
    if after.first - before.last > _MAX_JOINED_GAP:
        return None
    return max(before.last + 1, after.first - _ONSET_LAG)


def _locate_outer_edge(
    frame_features: np.ndarray,
    states: np.ndarray,
    match: ctc.WordMatch,
    side: str,
    neighbour: ctc.WordMatch | None,
) -> tuple[float, float]:
    """The line's edge in frames, which excludes the word `neighbour`, and the probability that it is right.

    The edge network looks for a pause, so in continuous speech its edge can fall inside either word.
    """
    edge, probability = edges.locate_edge(frame_features, states, match, side)
    if neighbour is None:
        return edge, probability
    before, after = (match, neighbour) if side == "end" else (neighbour, match)
    if before.last < edge <= after.first:
        return edge, probability
    boundary = _compute_joined_boundary(before, after)
    if boundary is None:
        return edges.locate_edge(frame_features, states, match, side, neighbour)
    return boundary, ctc.compute_letter_probability([neighbour])


def _compute_spans(
    frame_features: np.ndarray,
    states: np.ndarray,
    matches: list[ctc.WordMatch],
    preceding: ctc.WordMatch | None,
    following: ctc.WordMatch | None,
) -> tuple[np.ndarray, dict[str, float]]:
    """Each word's start and end in seconds, and by side the probability that the line's edge is right."""
    start, start_probability = _locate_outer_edge(frame_features, states, matches[0], "start", preceding)
    end, end_probability = _locate_outer_edge(frame_features, states, matches[-1], "end", following)
    times = [start]
    for before, after in pairwise(matches):
        if (boundary := _compute_joined_boundary(before, after)) is not None:
            times += [boundary] * 2
        else:
            next_start = max(before.last + 1, edges.locate_edge(frame_features, states, after, "start")[0])
            times += [
                min(next_start, edges.locate_edge(frame_features, states, before, "end")[0]),
                next_start,
            ]
    spans = np.array([*times, end]).reshape(-1, 2)
    spans[:, 1] = np.maximum(spans[:, 1], spans[:, 0] + 1)
    return spans * FRAME_SECONDS, {"start": start_probability, "end": end_probability}
