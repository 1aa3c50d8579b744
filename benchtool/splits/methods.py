"""Build splits from a corpus and settings, without accessing storage."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from benchtool import progress
from benchtool.datasets.corpus import Corpus
from benchtool.datasets.duplicates import Line, group_duplicates, merge_groupings, normalize_lines
from benchtool.datasets.split import Fold, Split
from benchtool.datasets.tables import normalize_column_name
from benchtool.errors import BenchtoolError, format_list
from benchtool.splits.folds import add_validation, collect_ids, has_two_labels

SPLITS_VERSION = 1
"""Increment it when a splitting algorithm or duplicate detection changes. Assigned items keep their folds."""

OOD_SHARE = 7 / 12
"""The default size of test_ood, as a fraction of the test part: 400 of MOSI's 686 items."""
MIN_OOD_SIZE = 4
WORDS = "words"
DRAWN_VALIDATION = "taken out of the training part"
LENGTH_CUES = ("text_length", "duration")
"""Cues that cannot be shifted while the text length is constrained."""
CLASS_SHARE_TOLERANCE, LENGTH_TOLERANCE = 0.01, 0.05

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FoldSettings:
    group_by: str | None = None
    """None selects the corpus's default group column, and 'id' disables grouping."""
    count: int = 5
    seed: int = 0

    def __post_init__(self) -> None:
        if self.count < 2 or self.seed < 0:
            raise BenchtoolError(
                f"folds must be at least 2 and seed non-negative, got folds={self.count}, seed={self.seed}."
            )


@dataclass(frozen=True)
class OodSettings:
    seed: int = 0
    classes: int | None = None
    size: float | None = None
    strength: float = 0.4
    repartition: bool = False
    group_by: str | None = None
    method: str = "reverse"
    on: str = WORDS

    def __post_init__(self) -> None:
        if self.method not in ("reverse", "balance"):
            raise BenchtoolError(f"method must be 'reverse' or 'balance', got {self.method!r}.")
        if not 0 < self.strength <= 1 or self.seed < 0 or not (self.size is None or 0 < self.size < 1e9):
            raise BenchtoolError(
                "strength must be above 0 and at most 1, size above 0 and below 1e9, and seed non-negative, "
                f"got strength={self.strength}, size={self.size}, seed={self.seed}."
            )


SplitSettings = FoldSettings | OodSettings
_SETTINGS_TYPES: dict[str, type[SplitSettings]] = {"folds": FoldSettings, "ood": OodSettings}


def parse_settings(split: Split) -> SplitSettings | None:
    """Return the settings stored in `split`, or None for an external split."""
    settings_type = _SETTINGS_TYPES.get(split.about.get("method", ""))
    return settings_type(**split.about["settings"]) if settings_type else None


def get_default_settings(corpus: Corpus, name: str) -> FoldSettings:
    """Return the fold settings that `name` implies when no split with that name is stored."""
    if name == "folds":
        return FoldSettings()
    return FoldSettings(
        corpus.groups.speaker if name == "speaker" and corpus.groups.speaker else normalize_column_name(name)
    )


def make_folds_split(corpus: Corpus, name: str, settings: FoldSettings, folds: list[Fold]) -> Split:
    """Wrap `folds` in a split that records `settings`."""
    column = settings.group_by or corpus.groups.whole
    excluded_count = max(len(corpus) - sum(map(len, fold.values())) for fold in folds)
    note = (
        f"Up to {excluded_count:,} items per fold duplicate a held-out item and are excluded from training."
    )
    metadata = {
        "method": "folds",
        "settings": asdict(settings),
        "group_by": column if column != "id" else None,
    }
    return Split(name, folds, metadata | {"notes": [note] * bool(excluded_count)})


def read_imported_split(
    corpus: Corpus, paths: Sequence[str | Path] | Mapping[str, str | Path], name: str
) -> Split:
    from benchtool.datasets.readers.id_lists import read_split

    paths = [paths] if isinstance(paths, str | Path) else paths
    folds, notes = read_split(paths, corpus)
    if defect := find_fold_defect(corpus, folds):
        raise BenchtoolError(f"Invalid split: {defect}. {' '.join(notes)}".strip())
    origin = [str(Path(path).resolve()) for path in (paths.values() if isinstance(paths, Mapping) else paths)]
    return Split(name, folds, {"method": "imported", "origin": origin, "notes": notes})


def remove_leaks(
    corpus: Corpus, split: Split, recordings: Sequence[int], group_by: str | None = None
) -> Split:
    """Exclude duplicates of held-out items from training, and ensure two labels in each validation part.

    Cleaning can create duplicates that the source lacks: equal cuts of different clips, and new transcripts.
    """
    duplicate_groups = recordings
    if _is_transcribed(corpus):
        duplicate_groups = merge_groupings(recordings, group_duplicates(corpus)).tolist()
    split = exclude_held_out_duplicates(corpus, split, duplicate_groups)
    return complete_validation(corpus, split, duplicate_groups, group_by=group_by)


def _is_transcribed(corpus: Corpus) -> bool:
    """Whether `corpus` is a cleaned set whose text differs from its source's."""
    source_by_id = corpus.raw.by_id if corpus.raw else {}
    return any(u.id in source_by_id and source_by_id[u.id].text != u.text for u in corpus.utterances)


def exclude_held_out_duplicates(corpus: Corpus, split: Split, duplicate_groups: Sequence[int]) -> Split:
    """Remove duplicates of test items from train and valid, and duplicates of validation items from train.

    `duplicate_groups` has a group index for each item of `corpus`.
    """
    group_by_id, folds = dict(zip(corpus.by_id, duplicate_groups, strict=True)), []
    for fold in split.folds:
        filtered_fold, held_out_groups = (
            dict(fold),
            {group_by_id[i] for part in fold if "test" in part for i in fold[part]},
        )
        for part in ("valid", "train"):
            filtered_fold[part] = [i for i in fold.get(part, ()) if group_by_id[i] not in held_out_groups]
            held_out_groups |= {group_by_id[i] for i in filtered_fold[part]}
        folds.append(filtered_fold)
        if excluded_count := sum(len(fold[part]) - len(filtered_fold[part]) for part in fold):
            log.warning("Duplicates of held-out items are excluded from training: %d", excluded_count)
    return replace(split, folds=folds)


def complete_validation(
    corpus: Corpus,
    split: Split,
    recordings: Sequence[int],
    previous: Sequence[Fold] = (),
    group_by: str | None = None,
) -> Split:
    """`split` with two labels in every validation part. The items of `previous` keep their parts."""
    if not needs_validation(corpus, split):
        return split
    groups = get_group_labels(corpus, group_by or corpus.groups.whole)
    folds = add_validation(corpus, split.folds, groups, recordings, previous)
    return replace(split, folds=folds, about=split.about | {"validation": DRAWN_VALIDATION})


def needs_validation(corpus: Corpus, split: Split) -> bool:
    return not all(has_two_labels(corpus, fold.get("valid", [])) for fold in split.folds)


def find_fold_defect(corpus: Corpus, folds: list[Fold]) -> str | None:
    """Return the reason why `folds` are unusable for training and testing, or None.

    Test predictions are pooled over the folds, so a single fold's test part may have one label.
    """
    pooled_test_ids = [i for fold in folds for i in fold.get("test", ())]
    for fold in folds or [{}]:
        for part in ("train", "test", *(["test_ood"] if "test_ood" in fold else [])):
            if not fold.get(part):
                return f"its {part} part is empty"
            if not has_two_labels(corpus, pooled_test_ids if part == "test" else fold[part]):
                return f"its {part} part has one label only"
        test_ids = {*fold["test"], *fold.get("test_ood", ())}
        if leaked_ids := [i for i in fold["train"] + fold.get("valid", []) if i in test_ids]:
            return f"its test items overlap with train or valid ({format_list(leaked_ids, 3)})"
    return None


def make_ood_split(
    corpus: Corpus,
    name: str,
    settings: OodSettings,
    base: Split,
    cue_values: list[list[str]] | None = None,
    recordings: Sequence[int] | None = None,
) -> Split:
    """Add an annealed test_ood to each fold of `base`, or repartition all items if `settings` specify it.

    `cue_values` has each item's cue values, or is None for words. `recordings` is as for `make_folds`.
    """
    from benchtool.splits import balance, evidence, ood
    from benchtool.splits.bags import BagOfWords

    lines = normalize_lines(corpus.utterances)
    bags, rng = (
        BagOfWords.from_corpus(corpus, settings.classes, lines, cue_values),
        np.random.default_rng(settings.seed),
    )
    is_balance_method = settings.method == "balance"
    default_share = balance.PUBLISHED_SIZE / balance.PUBLISHED_POOL_SIZE if is_balance_method else OOD_SHARE
    ids, groups = list(corpus.by_id), get_group_labels(corpus, settings.group_by)
    row_by_id = {item_id: row for row, item_id in enumerate(ids)}
    overlap_keys = _build_overlap_keys(corpus, lines, settings.group_by, recordings or range(len(ids)))
    all_units = merge_groupings(groups or (overlap_keys["line"] if settings.repartition else range(len(ids))))

    folds: list[Fold] = []
    fold_evidence: list[dict[str, Any]] = []
    for fold in progress.track(base.folds[:1] if settings.repartition else base.folds, "Annealing"):
        parts = {part: np.array([row_by_id[i] for i in fold[part]]) for part in ("train", "valid", "test")}
        pool = np.arange(len(ids)) if settings.repartition else parts["test"]
        units = merge_groupings(all_units[pool])
        size = _resolve_ood_size(
            settings.size or default_share,
            len(parts["test"]),
            len(ids) // 3 if settings.repartition else len(pool) - 1,
        )
        if is_balance_method:
            parts["test_ood"], curve = balance.select_balanced_rows(bags, pool, units, size, rng)
        else:
            train_rows, match_length = (
                pool if settings.repartition else parts["train"],
                settings.on not in LENGTH_CUES,
            )
            parts["test_ood"], curve = ood.select_ood_rows(
                bags, train_rows, pool, units, size, settings.strength, rng, match_length
            )
        if settings.repartition:
            parts = ood.repartition_rows(bags, units, parts["test_ood"], size, len(parts["valid"]), rng)
            held_out_lines = overlap_keys["line"][np.concatenate([parts["test"], parts["test_ood"]])]
            for part in ("valid", "train"):
                parts[part] = parts[part][~np.isin(overlap_keys["line"][parts[part]], held_out_lines)]
                held_out_lines = np.append(held_out_lines, overlap_keys["line"][parts[part]])
        if single_class_parts := [part for part, rows in parts.items() if len(set(bags.classes[rows])) < 2]:
            raise BenchtoolError(
                f"The {single_class_parts[0]} part of {corpus.name} has fewer than two classes. "
                "Use another --size or --group-by."
            )
        folds.append({part: [ids[row] for row in rows] for part, rows in parts.items()})
        fold_evidence.append(
            {
                "curve": curve,
                "shift": evidence.measure_shift(bags, parts, pool, units, rng),
                "words": evidence.find_shifted_words(bags, parts),
                "probe": evidence.compute_probe_accuracy(bags, parts),
                "balance": evidence.summarize_parts(bags, parts),
                "overlap": evidence.count_overlap(parts, overlap_keys),
            }
        )
    metadata = {"method": "ood", "settings": asdict(settings), "base": base.name, "classes": bags.class_names}
    return Split(name, folds, {**metadata, "notes": _list_caveats(fold_evidence), "evidence": fold_evidence})


def matches_evidence(corpus: Corpus, split: Split, settings: OodSettings) -> bool:
    """Whether a repartitioned `split` has the items of `corpus`, with the class shares that it recorded."""
    from benchtool.splits import evidence
    from benchtool.splits.bags import BagOfWords

    if collect_ids(split.folds) != corpus.by_id.keys():
        return False
    row_by_id = {item_id: row for row, item_id in enumerate(corpus.by_id)}
    parts = {part: np.array([row_by_id[item_id] for item_id in ids]) for part, ids in split.folds[0].items()}
    current_summary = evidence.summarize_parts(
        BagOfWords.from_corpus(corpus, settings.classes, normalize_lines(corpus.utterances)), parts
    )
    stored_summary = split.about["evidence"][0]["balance"]
    return all(current_summary[part]["shares"] == stored_summary[part]["shares"] for part in parts)


def get_group_labels(corpus: Corpus, column: str | None) -> list[str] | None:
    return None if column in (None, "id", "none") else corpus.get_groups(str(column))


def _build_overlap_keys(
    corpus: Corpus, lines: list[Line], group_by: str | None, recordings: Sequence[int]
) -> dict[str, Any]:
    columns = [group_by, *corpus.groups, "show" if "show" in corpus.known_columns else None]
    groups = {str(column): labels for column in columns if (labels := get_group_labels(corpus, column))}
    return {
        "id": np.arange(len(corpus)),
        "line": merge_groupings(group_duplicates(corpus, lines), recordings),
        **groups,
    }


def _resolve_ood_size(requested_size: float, test_size: int, max_size: int) -> int:
    """Convert `requested_size`, an item count or a fraction of `test_size`, to an item count."""
    size = round(requested_size if requested_size >= 1 else test_size * requested_size)
    if not MIN_OOD_SIZE <= size <= max_size:
        raise BenchtoolError(
            f"The size of test_ood must be {MIN_OOD_SIZE} to {max_size:,} items, got {size:,}. "
            "Choose another --size, or use --repartition to draw from the whole dataset."
        )
    return size


def _list_caveats(evidence: list[dict[str, Any]]) -> list[str]:
    """Return a note for each unmet constraint. Small datasets and large groups can cause these."""
    pairs = [(fold["balance"]["test"], fold["balance"]["test_ood"]) for fold in evidence]
    max_share_difference = max(
        abs(iid["shares"][c] - ood["shares"][c]) for iid, ood in pairs for c in iid["shares"]
    )
    max_length_difference = max(
        abs(ood["mean_words"] - iid["mean_words"]) / (iid["mean_words"] or 1) for iid, ood in pairs
    )
    notes = []
    if max_share_difference > CLASS_SHARE_TOLERANCE:
        percentage_points = 100 * max_share_difference
        notes.append(f"Class shares differ by up to {percentage_points:.1f} points between the test parts.")
    if max_length_difference > LENGTH_TOLERANCE:
        notes.append(f"Mean length differs by up to {max_length_difference:.0%} between the test parts.")
    if any(fold["shift"]["p"] > 0.05 for fold in evidence):
        notes.append("The shift is not significantly larger than that of random samples.")
    return notes
