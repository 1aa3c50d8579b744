"""Cues in pairs of columns: whether they agree, and their interaction."""

import heapq
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import combinations
from typing import cast

import numpy as np
from scipy import special

from benchtool.cues.columns import Column
from benchtool.cues.cue import Cue
from benchtool.cues.finding import Finding, build_skipped_finding
from benchtool.cues.parallel import map_cues
from benchtool.cues.significance import compute_category_statistic
from benchtool.cues.target import Target
from benchtool.cues.views import Categories
from benchtool.scoring.arrays import renumber_codes

MAX_LEVELS = 12
MAX_COLUMNS = 100
"""The maximum number of columns that are searched for pairs."""
MAX_PAIR_CANDIDATES = 5


def build_mismatch_cues(columns: Sequence[Column]) -> Iterator[Cue]:
    """Agreement of each pair that has shared values, and a word in its names that no other pair has."""
    pairs = [
        (_get_shared_words(first, second), first, second) for first, second in _find_comparable_pairs(columns)
    ]
    word_counts = Counter(word for word, _, _ in pairs)
    for word, first, second in pairs:
        if word and word_counts[word] == 1:
            yield _build_mismatch_cue(f"{word}_mismatch", first, second)
    if word_counts["emotion"] != 1:
        description = "Whether two emotion labels differ."
        yield Cue(
            build_skipped_finding(
                "emotion_mismatch", "metadata", description, "there is no pair of emotion columns"
            )
        )


def select_pair_cues(
    columns: Sequence[Column], unpredictive_columns: Sequence[Column], target: Target
) -> list[Cue]:
    """The most significant unnamed agreements and interactions of two `unpredictive_columns`.

    Each p-value is Bonferroni-corrected for the whole search.
    """
    comparable = _find_comparable_pairs(columns)
    word_counts = Counter(_get_shared_words(first, second) for first, second in comparable)
    unnamed = [
        (first, second)
        for first, second in comparable
        if word_counts[word := _get_shared_words(first, second)] > 1 or not word
    ]
    coarse_views = {
        column: view
        for column in unpredictive_columns[:MAX_COLUMNS]
        if (view := _coarsen_column(column)).varies
    }
    pair_count = len(unnamed) + len(coarse_views) * (len(coarse_views) - 1) // 2

    # Agreement with a shortcut column may be confounded by that shortcut.
    cue_builders: list[Callable[[], Cue]] = [
        partial(
            _build_mismatch_cue, f"{first.name}_{second.name}_mismatch".lower(), first, second, pair_count
        )
        for first, second in unnamed
        if first in unpredictive_columns and second in unpredictive_columns
    ]

    def build_interaction_cue(first: Column, second: Column) -> Cue:
        description = (
            f"The columns {first.name} and {second.name} together, though neither is a shortcut alone."
        )
        name, source_columns = f"{first.name}+{second.name}".lower(), [first.name, second.name]
        finding = Finding(name, "metadata", description, columns=source_columns)
        return Cue(
            finding, [coarse_views[first].cross_with(coarse_views[second])], candidate_count=pair_count
        )

    def get_sort_key(codes: np.ndarray) -> tuple[float, float]:
        counts = np.bincount(codes)
        chi2 = compute_category_statistic(codes, counts, target.contrasts)
        degrees_of_freedom = max(int(np.count_nonzero(counts)) - 1, 1) * target.degrees_of_freedom
        return special.chdtrc(degrees_of_freedom, chi2), -chi2

    def get_interaction_sort_key(pair: tuple[Column, Column]) -> tuple[float, float]:
        first, second = (coarse_views[column] for column in pair)
        return get_sort_key(first.codes * len(second.names) + second.codes)

    pairs = list(combinations(coarse_views, 2))
    sort_keys = [get_sort_key(cast(Categories, build_cue().views[0]).codes) for build_cue in cue_builders]
    sort_keys += map_cues(get_interaction_sort_key, pairs, len(target), "Screening pairs of columns")
    cue_builders += [partial(build_interaction_cue, *pair) for pair in pairs]
    best_indices = heapq.nsmallest(MAX_PAIR_CANDIDATES, range(len(sort_keys)), key=sort_keys.__getitem__)
    return [cue_builders[index]() for index in best_indices]


def _build_mismatch_cue(name: str, first: Column, second: Column, candidate_count: int = 1) -> Cue:
    value_codes = Categories.from_values(
        cell.lower() for cell in (*first.cells.names, *second.cells.names)
    ).codes
    differ = value_codes[first.cells.codes] != value_codes[len(first.cells.names) + second.cells.codes]
    states = ("same", "differ", "one is missing")
    codes = np.where(first.missing | second.missing, 2, differ)
    used_codes, codes = renumber_codes(codes)
    finding = Finding(
        name,
        "metadata",
        f"Whether {first.name} differs from {second.name}.",
        columns=[first.name, second.name],
    )
    return Cue(
        finding, [Categories(codes, [states[code] for code in used_codes])], candidate_count=candidate_count
    )


def _find_comparable_pairs(columns: Sequence[Column]) -> list[tuple[Column, Column]]:
    """The pairs in which half or more of the shorter list of values is in the other."""
    usable = [column for column in columns if column.categories is not None][:MAX_COLUMNS]
    values = {column: {cell.lower() for cell in column.cells.names} - {""} for column in usable}
    return [
        (first, second)
        for first, second in combinations(usable, 2)
        if len(values[first] & values[second]) >= max(2, min(len(values[first]), len(values[second])) / 2)
    ]


def _get_shared_words(first: Column, second: Column) -> str:
    first_words, second_words = (re.findall(r"[^\W\d_]+", column.name.lower()) for column in (first, second))
    return "_".join(word for word in first_words if word in second_words and word != "id")


def _coarsen_column(column: Column) -> Categories:
    """The column in at most MAX_LEVELS categories: its most frequent values, or its quartile bins."""
    if len(column.cells.names) <= MAX_LEVELS:
        return column.cells
    if column.numbers is not None:
        return Categories.from_quantiles(column.numbers, max_bin_count=4)
    frequent_codes = set(np.argsort(-column.cells.counts, kind="stable")[: MAX_LEVELS - 1].tolist())
    return column.cells.map_names(
        name if code in frequent_codes else "(other)" for code, name in enumerate(column.cells.names)
    )
