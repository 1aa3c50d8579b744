"""Duplicate detection: identical lines, near-identical lines, and identical clips."""

import sys
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import chain, count

import numpy as np

from benchtool.datasets.corpus import Corpus, Utterance
from benchtool.progress import track_rows

MIN_WORDS = 5
"""Shorter lines, such as "No.", recur by chance, and are duplicates only with equal context and no clip."""
MAX_COPIES = 10
"""A line with more copies than this, and with mixed labels, is a common phrase or a shared script."""
MIN_SIMILARITY = 0.9
"""Near duplicates have this share of their words in common, in order: one word in ten may differ."""

Line = tuple[str, ...]

_BANDS, _HASHES_PER_BAND = 20, 4


def normalize_lines(utterances: Sequence[Utterance]) -> list[Line]:
    """The terms of each item. Equal words share their memory."""
    return [tuple(map(sys.intern, utterance.terms)) for utterance in track_rows(utterances, "Tokenising")]


def group_duplicates(corpus: Corpus, lines: Sequence[Line] | None = None) -> np.ndarray:
    """A zero-based group index for each item. Items that would leak each other's label share one."""
    lines = lines or normalize_lines(corpus.utterances)
    groups = merge_groupings(group_near_duplicates(lines), _compute_short_line_keys(corpus, lines))
    labels = np.array([utterance.label for utterance in corpus.utterances])
    for group in np.flatnonzero(np.bincount(groups) > MAX_COPIES):
        rows = np.flatnonzero(groups == group)
        if corpus.task.is_classification:
            has_mixed_labels = np.bincount(labels[rows]).max() < 0.9 * len(rows)
        else:
            has_mixed_labels = labels[rows].std() > labels.std() / 3
        if has_mixed_labels or (len(lines[rows[0]]) < MIN_WORDS and len(rows) > len(lines) / 10):
            groups[rows] = len(lines) + rows
    return merge_groupings(groups, group_identical_clips(corpus))


def group_identical_clips(corpus: Corpus) -> list[int]:
    """For each item, the position of the first item with the same clip, or else its own."""
    clips_by_size = defaultdict(list)
    for row, utterance in enumerate(corpus.utterances):
        if utterance.clip and utterance.clip.audio.is_file():
            clips_by_size[utterance.clip.audio.stat().st_size, utterance.clip.span].append(
                (row, utterance.clip)
            )
    groups, first_rows = list(range(len(corpus))), dict[str | None, int]()
    for rows in clips_by_size.values():
        for row, clip in rows if len(rows) > 1 else ():  # Only files of equal size have to be read.
            groups[row] = first_rows.setdefault(clip.compute_digest(), row)
    return groups


def merge_groupings(*keys: Sequence[Hashable] | np.ndarray) -> np.ndarray:
    """A zero-based group index for each item. Items that share a value of any of `keys` share one."""
    links = []
    for key in keys:
        first_rows: dict[Hashable, int] = {}
        links += [
            (row, first_row)
            for row, value in enumerate(key)
            if (first_row := first_rows.setdefault(value, row)) != row
        ]
    return find_components(len(keys[0]), links)


def compute_effective_count(codes: np.ndarray) -> float:
    """The effective number of groups in `codes`: the inverse Simpson index."""
    return float(len(codes) ** 2 / np.square(np.bincount(codes), dtype=float).sum())


def group_exact_duplicates(lines: Sequence[Line]) -> list[int]:
    """For each line, the position of the first line that it repeats, or else its own."""
    first_positions: dict[Line, int] = {}
    return [
        first_positions.setdefault(line, position) if len(line) >= MIN_WORDS else position
        for position, line in enumerate(lines)
    ]


def group_near_duplicates(lines: Sequence[Line]) -> np.ndarray:
    """A group index for each line, joining exact and near duplicates transitively, in linear time."""
    exact = group_exact_duplicates(lines)
    distinct = [index for index, line in enumerate(lines) if exact[index] == index and len(line) >= MIN_WORDS]
    pairs = (
        (distinct[i], distinct[j]) for i, j in _find_candidate_pairs([lines[index] for index in distinct])
    )
    links = [(left, right) for left, right in pairs if _is_near_duplicate(lines[left], lines[right])]
    return find_components(
        len(lines),
        [*links, *((index, first_index) for index, first_index in enumerate(exact) if index != first_index)],
    )


def _is_near_duplicate(left: Line, right: Line) -> bool:
    """Whether the similarity reaches `MIN_SIMILARITY`. A count of shared words rejects most pairs first."""
    shared_count = sum(map(set(right).__contains__, left))
    is_candidate = 2 * shared_count / (len(left) + len(right)) >= MIN_SIMILARITY
    return is_candidate and SequenceMatcher(None, left, right, False).ratio() >= MIN_SIMILARITY


def _compute_short_line_keys(corpus: Corpus, lines: Sequence[Line]) -> list[Hashable]:
    """Equal values for short lines that are the same, have the same context, and have no clips."""
    clip_counts = Counter(
        line for utterance, line in zip(corpus.utterances, lines, strict=True) if utterance.clip
    )
    return [
        (line or utterance.text, utterance.context)
        if utterance.text and len(line) < MIN_WORDS and not clip_counts[line]
        else row
        for row, (utterance, line) in enumerate(zip(corpus.utterances, lines, strict=True))
    ]


def find_components(node_count: int, links: list[tuple[int, int]]) -> np.ndarray:
    """The connected component of each of `node_count` nodes, given the edges in `links`."""
    if not links:
        return np.arange(node_count)
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(len(links)), np.array(links, np.int32).T), shape=(node_count, node_count))
    return csgraph.connected_components(graph, directed=False)[1].astype(np.intp)


def _find_candidate_pairs(lines: Sequence[Line]) -> Iterator[tuple[int, int]]:
    """Pairs of lines with similar word sets, by MinHash, which has a small false-negative rate."""
    if len(lines) < 2:
        return
    vocabulary: dict[str, int] = defaultdict(count().__next__)
    word_ids = np.fromiter(map(vocabulary.__getitem__, chain.from_iterable(lines)), np.intp)
    starts = np.cumsum([0, *map(len, lines[:-1])])
    hashes = np.random.default_rng(0).integers(
        2**32, size=(_BANDS * _HASHES_PER_BAND, len(vocabulary)), dtype="u4"
    )
    signatures = np.column_stack([np.minimum.reduceat(row.take(word_ids), starts) for row in hashes])
    multipliers = np.random.default_rng(1).integers(2**64, size=_HASHES_PER_BAND, dtype="u8")
    pairs: set[tuple[int, int]] = set()
    for band in np.hsplit(signatures, _BANDS):
        # A stable sort by a 64-bit hash of the band keeps equal bands adjacent, and in their order.
        keys = band @ multipliers
        order = np.argsort(keys, kind="stable")
        is_equal = np.diff(keys[order]) == 0
        left, right = order[:-1][is_equal], order[1:][is_equal]
        is_similar = (signatures[left] == signatures[right]).mean(axis=1) >= 0.6
        pairs.update(zip(left[is_similar].tolist(), right[is_similar].tolist(), strict=True))
    yield from sorted(pairs)
