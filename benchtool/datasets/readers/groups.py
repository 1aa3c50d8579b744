"""Detect the column that groups a table's rows, such as the video that each segment was cut from.

Rows of one group are correlated. Testing on a group that is also in training inflates the score, and treating
the rows as independent narrows the confidence interval.
"""

import re
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from benchtool.datasets.corpus import ID_PREFIX, Corpus, Groups, Utterance
from benchtool.datasets.duplicates import compute_effective_count
from benchtool.datasets.readers.columns import NONE
from benchtool.datasets.tables import normalize_column_name, parse_time
from benchtool.errors import BenchtoolError

MIN_NAMED_GROUPS, MIN_CONTIGUOUS_GROUPS, MIN_UNNAMED_GROUPS = 5, 8, 15
"""Minimum group count of a column with a recognised name, with contiguous groups, and with neither."""
SIGNIFICANCE_LEVEL = 0.001

_GROUP_NOUNS = (
    "video",
    "recording",
    "dialog(ue)?",
    "conversation",
    "session",
    "scene",
    "movie",
    "episode",
    "group",
    "cluster",
)
_GROUP_COLUMN_PATTERNS = [re.compile(rf"(^|_){noun}(_?(id|name|no|number))?$") for noun in _GROUP_NOUNS]
SPEAKER_COLUMN_PATTERN = re.compile(r"(^|_)(speaker|spk|actor|author|subject|participant|user)(_?id|_name)?$")


class _Candidate(NamedTuple):
    is_contiguous: bool
    explained_variance: float
    """The share of the label's variance that lies between the groups."""
    name: str
    codes: np.ndarray


def find_groups(corpus: Corpus) -> Groups:
    """Detect the group and speaker columns: by name, or else by whether the labels cluster by a column."""
    names = list(dict.fromkeys([*corpus.columns, ID_PREFIX]))

    @cache
    def encode_column(name: str) -> np.ndarray:
        return _encode_cells(corpus.get_groups(name))

    def has_repeats(name: str) -> bool:
        return 1 < encode_column(name).max() + 1 < len(corpus)

    speaker = next(
        (name for name in names if SPEAKER_COLUMN_PATTERN.search(name) and has_repeats(name)), None
    )
    for pattern in _GROUP_COLUMN_PATTERNS:
        for name in filter(has_repeats, filter(pattern.search, names)):
            group_codes = encode_column(name)
            if group_codes.max() + 1 >= MIN_NAMED_GROUPS and compute_effective_count(group_codes) >= 2:
                return Groups(name, speaker)
    if speaker and compute_effective_count(encode_column(speaker)) >= MIN_CONTIGUOUS_GROUPS:
        return Groups(None, speaker)
    candidates = [
        candidate
        for name in filter(has_repeats, names)
        if name != speaker and (candidate := _test_clustering(corpus, name, encode_column(name)))
    ]
    if not candidates:
        return Groups(None, speaker)
    best = max(candidates, key=lambda candidate: candidate[:2])
    # A coarser column can explain as much variance as the true groups, so prefer the finest nested one.
    nested_candidates = [
        candidate
        for candidate in candidates
        if candidate.is_contiguous == best.is_contiguous
        and candidate.explained_variance >= 0.9 * best.explained_variance
        and len(set(zip(candidate.codes, best.codes, strict=True))) == candidate.codes.max() + 1
    ]
    return Groups(max(nested_candidates, key=lambda candidate: candidate.codes.max()).name, speaker)


def set_group_column(corpus: Corpus, column: str | None) -> Corpus:
    """Set the group column of `corpus` to `column`, if specified. "none" removes the groups."""
    if not column:
        return corpus
    group_column = None if column == NONE else normalize_column_name(column)
    if group_column and len(set(corpus.get_groups(group_column))) < 2:
        raise BenchtoolError(f"Every row has the same {group_column}, so it cannot divide them into groups.")
    return replace(corpus, groups=corpus.groups._replace(whole=group_column))


def get_speaker_groups(items: list[Utterance]) -> Groups:
    """Return the groups of a built-in dataset whose items are independent scenes: only the speaker."""
    return Groups(speaker="speaker" if "speaker" in items[0].meta else None)


def _encode_cells(cells: list[str]) -> np.ndarray:
    index: dict[str, int] = {}
    return np.array([index.setdefault(cell, len(index)) for cell in cells])


def _test_clustering(corpus: Corpus, name: str, codes: np.ndarray) -> _Candidate | None:
    """Return the column as a candidate if a one-way ANOVA shows that the labels cluster by it."""
    group_count, row_count = codes.max() + 1, len(codes)
    is_contiguous = np.count_nonzero(np.diff(codes)) == group_count - 1
    if (
        round(compute_effective_count(codes))
        < (MIN_CONTIGUOUS_GROUPS if is_contiguous else MIN_UNNAMED_GROUPS)
        or 2 * group_count > row_count
    ):
        return None
    # With few groups for each class, the column may be the label under another name.
    if group_count < 3 * len(corpus.task.classes) or any(
        (parse_time(cell) or 0) % 1 for cell in set(corpus.get_column(name))
    ):
        return None
    from scipy import special

    labels = np.array([item.label for item in corpus.utterances])
    targets = corpus.task.encode_targets(labels)
    targets = targets - targets.mean(axis=0)
    between_sum_of_squares = sum(
        (np.bincount(codes, column) ** 2 / np.bincount(codes)).sum() for column in targets.T
    )
    variance_share = between_sum_of_squares / np.square(targets).sum()
    if variance_share > 0.95 and not corpus.task.classes and not is_contiguous:
        return None
    f_statistic = (
        variance_share / (group_count - 1) / max((1 - variance_share) / (row_count - group_count), 1e-12)
    )
    if special.fdtrc(group_count - 1, row_count - group_count, f_statistic) >= SIGNIFICANCE_LEVEL:
        return None
    return _Candidate(
        bool(is_contiguous),
        (variance_share * row_count - group_count) / (row_count - group_count),
        name,
        codes,
    )
