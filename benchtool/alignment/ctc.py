"""Forced alignment of a transcript's letters to the frames of a CTC model.

The path runs: anything, the letters with optional blanks between them, anything. Plain CTC has only
blanks at its ends, and so stretches an edge word over a neighbour's speech. A word with several readings
is a set of parallel branches, of which the path takes one. Costs are in nats.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

ANY = -1
"""A wildcard for a letter that is not in the model's vocabulary. It matches any letter."""

OUTSIDE_SPEECH_COST = 2.0
"""For each frame outside the line in which the model emits a letter."""
INSERTION_COST = 4.0
"""For each such frame between two words: speech that the transcript omits."""
PAUSE_COST, IN_WORD_BLANK_COST = 0.06, 0.3
"""For each blank frame between words, and inside one. They stop a word from matching a distant sound."""
ABSENT_LETTER_COST, FIRST_ABSENT_LETTER_COST = 4.0, 8.0
"""For each letter of the absent words at either end, and an extra cost for each of the first six.

An unrecognised short word is more often masked by noise than absent, and dropping it would lose a syllable.
"""

_NONE = -1
"""An absent node or index. As an index of the score vector, it selects a last element that stays -inf."""


@dataclass(frozen=True)
class WordMatch:
    """The frames of a word's first and last letters, and the scores of its letters."""

    first: int
    last: int
    scores: np.ndarray
    """Each letter's best log-probability."""
    reading_index: int = 0
    """Which of the word's readings was aligned."""


def compute_letter_probability(matches: Sequence[WordMatch | None]) -> float:
    """The mean probability of the letters of `matches`. An absent word counts as one letter with 0."""
    return float(np.concatenate([np.exp(match.scores) if match else [0] for match in matches]).mean())


@dataclass
class _Graph:
    """The nodes of the search. Node 0 is the state before the line, and the last node the state after it.

    A state emits one column in each frame. A word's end node emits nothing: its score is the best of the
    last letters of the word's readings.
    """

    nodes: list[tuple[int, int, int, int, int]] = field(default_factory=list)
    """Column, preceding node, node that precedes an optional blank, word index and reading index."""
    first_letters: list[list[int]] = field(default_factory=list)
    last_letters: list[list[int]] = field(default_factory=list)
    """For each word, one node for each reading."""
    word_ends: list[int] = field(default_factory=list)

    def add_node(
        self, column: int, step: int = _NONE, skip: int = _NONE, word: int = _NONE, reading: int = _NONE
    ) -> int:
        self.nodes.append((column, step, skip, word, reading))
        return len(self.nodes) - 1


def force_align(
    log_probs: np.ndarray, words: Sequence[Sequence[Sequence[int]]], blank: int, space: int | None
) -> list[WordMatch | None]:
    """A match for each word, or None for the words at either end that are absent from the clip.

    `log_probs` is (frames, letters). A word is a list of readings, each a non-empty list of columns.
    """
    best_letter_scores = np.delete(log_probs, blank, axis=1).max(axis=1)
    blank_scores = log_probs[:, blank]
    extra_columns = [
        np.maximum(blank_scores, best_letter_scores - OUTSIDE_SPEECH_COST),
        np.maximum(blank_scores, best_letter_scores - INSERTION_COST) - PAUSE_COST,
        blank_scores - IN_WORD_BLANK_COST,
        best_letter_scores - 1,
    ]
    emissions = np.column_stack([log_probs, *extra_columns])
    outside, pause, in_word_blank, wildcard = range(log_probs.shape[1], emissions.shape[1])

    graph = _Graph()
    step, skip = graph.add_node(outside), _NONE
    for index, readings in enumerate(words):
        # The same letter twice needs a blank between.
        repeated: set[int] = set()
        if index:
            step, skip = graph.add_node(pause, graph.word_ends[-1]), graph.word_ends[-1]
            if space is None:
                repeated = {reading[-1] for reading in words[index - 1]} - {ANY}
            else:
                skip = graph.add_node(space, step, skip)
                step = graph.add_node(pause, skip)
        graph.first_letters.append([])
        graph.last_letters.append([])
        for reading_index, reading in enumerate(readings):
            column = wildcard if reading[0] == ANY else reading[0]
            node = graph.add_node(column, step, _NONE if column in repeated else skip, index, reading_index)
            graph.first_letters[-1].append(node)
            for previous, letter in pairwise(reading):
                gap = graph.add_node(pause if space in (letter, previous) else in_word_blank, node)
                node = graph.add_node(
                    wildcard if letter == ANY else letter,
                    gap,
                    _NONE if letter == previous != ANY else node,
                    _NONE if letter == space else index,
                    reading_index,
                )
            graph.last_letters[-1].append(node)
        graph.word_ends.append(graph.add_node(outside))
    graph.add_node(outside)

    letter_offsets = np.cumsum([0, *(len(readings[0]) for readings in words)])
    path = _find_best_path(
        emissions,
        graph,
        _score_absent_letters(letter_offsets[:-1]),
        _score_absent_letters(letter_offsets[-1] - letter_offsets[1:]),
    )
    columns, _, _, word_indices, reading_indices = np.array(graph.nodes)[path].T
    scores = emissions[np.arange(len(path)), columns]
    matches: list[WordMatch | None] = []
    for index in range(len(words)):
        frames = np.flatnonzero(word_indices == index)
        if not len(frames):
            matches.append(None)
            continue
        letter_starts = np.flatnonzero(np.diff(path[frames], prepend=-1))
        letter_scores = np.maximum.reduceat(scores[frames], letter_starts)
        matches.append(
            WordMatch(int(frames[0]), int(frames[-1]), letter_scores, int(reading_indices[frames[0]]))
        )
    return matches


def _score_absent_letters(letter_counts: np.ndarray) -> np.ndarray:
    return -ABSENT_LETTER_COST * letter_counts - FIRST_ABSENT_LETTER_COST * np.minimum(letter_counts, 6)


def _find_best_path(
    emissions: np.ndarray, graph: _Graph, entry_scores: np.ndarray, exit_scores: np.ndarray
) -> np.ndarray:
    """Viterbi: the state in each frame. If no word fits in the frames, the path never leaves node 0.

    `entry_scores` and `exit_scores` hold, for each word, the score of starting and of ending the line there.
    """
    columns, step_sources, skip_sources = np.array(graph.nodes).T[:3].copy()
    frame_count, final = len(emissions), len(columns) - 1
    word_ends = np.array(graph.word_ends)
    width = max(map(len, graph.last_letters))
    last_letters = np.array([nodes + [_NONE] * (width - len(nodes)) for nodes in graph.last_letters])
    entry = np.full(len(columns), -np.inf)
    for nodes, score in zip(graph.first_letters, entry_scores, strict=True):
        entry[nodes] = score

    scores = np.full(len(columns) + 1, -np.inf)
    scores[0] = 0
    stay, step, skip, enter = options = np.empty((4, len(columns)))
    # A move is a row of `options`. At a word's end node, it is the index of the best reading.
    moves = np.empty((frame_count + 1, len(columns)), np.uint8)
    exit_nodes = np.empty(frame_count + 1, int)
    for frame in range(frame_count + 1):
        reading_scores = scores[last_letters]
        scores[word_ends] = reading_scores.max(axis=1)
        exit_totals = scores[word_ends] + exit_scores
        exit_nodes[frame] = word_ends[exit_totals.argmax()]
        stay[:], step[:], skip[:] = scores[:-1], scores[step_sources], scores[skip_sources]
        step[final] = exit_totals.max()
        np.add(entry, scores[0], out=enter)
        moves[frame] = options.argmax(axis=0)
        moves[frame, word_ends] = reading_scores.argmax(axis=1)
        if frame < frame_count:
            scores[:-1] = options.max(axis=0) + emissions[frame, columns]

    path = np.zeros(frame_count, int)
    if options[:, final].max() == -np.inf:
        return path
    readings_by_end = dict(zip(graph.word_ends, graph.last_letters, strict=True))
    node = final
    for frame in range(frame_count, 0, -1):
        step_source = exit_nodes[frame] if node == final else step_sources[node]
        node = int((node, step_source, skip_sources[node], 0)[moves[frame, node]])
        if node in readings_by_end:
            node = readings_by_end[node][moves[frame, node]]
        path[frame - 1] = node
    return path
