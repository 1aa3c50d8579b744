"""Reading an external table of predictions, and validating it against a corpus and a split."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from benchtool.datasets.corpus import Corpus
from benchtool.datasets.readers.row_numbers import IdKind, resolve_ids
from benchtool.datasets.split import Split
from benchtool.datasets.tables import MISSING_VALUES, InputTable, Tabular, parse_number, read_table
from benchtool.errors import BenchtoolError, format_list
from benchtool.scoring.answer_columns import Kind, TableAnswers, list_answer_headings, read_answers
from benchtool.scoring.id_columns import normalize_id_column, set_ids
from benchtool.scoring.pooled import PooledPredictions
from benchtool.scoring.predictions import find_label_conflicts, format_labels, parse_class
from benchtool.scoring.unanswered import PooledAnswers
from benchtool.scoring.uncertainty import ScoredItems

LABEL_COLUMNS = ("label", "true_label", "gold_label", "gold", "y_true", "ground_truth")
"""Columns that hold the true labels, which must then agree with the dataset's."""
ORIGINAL_VARIANTS = ("", "original")
"""The values of the column `variant` in the rows of unedited items."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExternalPredictions:
    pooled: PooledAnswers
    not_scored: int
    """Predictions for items outside the part."""
    folds_checked: bool | None
    """Whether a `fold` column agreed with the split. None where there is only one test part."""
    missing_count: int
    """Items of the part that have no prediction."""
    notes: tuple[str, ...]

    @property
    def remarks(self) -> dict[str, Any]:
        seeds = zip(self.pooled.columns["prediction"], self.pooled.statuses, strict=True)
        return {
            "not_scored": self.not_scored,
            "folds_checked": self.folds_checked,
            "constant": all(len(set(values[statuses == ""].tolist())) == 1 for values, statuses in seeds),
            "missing_count": self.missing_count,
            "reading_notes": self.notes,
        }


def read_prediction_table(source: Tabular | InputTable, corpus: Corpus) -> InputTable:
    """Every row of a table of predictions, of any variant, with the items' ids in the column `id`.

    An `InputTable` is an earlier result of this function, and is returned as it is.
    """
    if isinstance(source, InputTable):
        return source
    headings = list_answer_headings(corpus.task)
    table = read_table(source, (), ("id", "seed", "fold", *headings), one_of=(*headings, "id"))
    return normalize_id_column(table, corpus)


def read_predictions(
    source: Tabular | InputTable,
    corpus: Corpus,
    split: Split | None,
    part: str = "test",
    classes: Sequence[str] = (),
    kind: Kind | None = None,
    id_kind: IdKind | None = None,
    allow_partial: bool = False,
) -> ExternalPredictions:
    """The predictions for each item of `part`, which each seed must have exactly once.

    No split means all items. With `allow_partial`, the items are those that every seed has. The rows of
    edited variants are ignored.
    """
    table = _select_original_rows(read_prediction_table(source, corpus))
    folds = split.folds if split else [{part: list(corpus.by_id)}]
    part_names = {"test": part} | (
        {"test_ood": "test_ood"} if part == "test" and "test_ood" in folds[0] else {}
    )
    fold_by_id = {
        item_id: number
        for number, fold in enumerate(folds, 1)
        for name in part_names.values()
        for item_id in fold[name]
    }
    part_ids = [name for name in corpus.by_id if name in fold_by_id]
    table = _resolve_item_ids(table, corpus, set() if allow_partial else set(part_ids), classes, id_kind)

    answers = read_answers(table, corpus.task, classes, kind)
    if kind is None:
        _check_score_range(table, corpus, answers)
    _check_labels(table, corpus, classes)
    ids, rows_by_seed = _index_rows_by_seed(table, part_ids, allow_partial)
    folds_checked = None if len(folds) == 1 or part != "test" else "fold" in table.columns
    if folds_checked and split:
        scored_rows = [row for rows in rows_by_seed.values() for row in rows]
        _check_folds(table, split.name, {item_id: fold_by_id[item_id] for item_id in ids}, scored_rows)
    ids_by_part = {
        key: {item_id for fold in folds for item_id in fold[name]} for key, name in part_names.items()
    }
    if empty_parts := [part_names[key] for key, members in ids_by_part.items() if members.isdisjoint(ids)]:
        raise BenchtoolError(f"{table.path} has no prediction for any item of the {empty_parts[0]} part.")
    pooled = PooledPredictions(
        replace(ScoredItems.from_corpus(corpus, ids), signs_only=answers.signs_only),
        {"prediction": [answers.values[rows] for rows in rows_by_seed.values()]},
        {key: np.array([name in members for name in ids]) for key, members in ids_by_part.items()},
        list(rows_by_seed),
        np.array([fold_by_id[name] for name in ids]),
        []
        if answers.probabilities is None
        else [answers.probabilities[rows] for rows in rows_by_seed.values()],
    )
    for note in answers.notes:
        log.warning("%s: %s", table.path, note)
    return ExternalPredictions(
        PooledAnswers.from_predictions(pooled, [answers.statuses[rows] for rows in rows_by_seed.values()]),
        len(table.rows) - len(ids) * len(rows_by_seed),
        folds_checked,
        len(part_ids) - len(ids),
        answers.notes,
    )


def _select_original_rows(table: InputTable) -> InputTable:
    """The rows of unedited items."""
    variants = [row.get("variant", "").lower() for row in table.rows]
    if rows := [index for index, variant in enumerate(variants) if variant in ORIGINAL_VARIANTS]:
        return table.select_rows(rows)
    raise BenchtoolError(
        f"{table.path} has only the variants {format_list(dict.fromkeys(variants))}. The rows to score "
        "must have the variant 'original', or none. If the column variant means something else, rename it."
    )


def _resolve_item_ids(
    table: InputTable, corpus: Corpus, required_ids: set[str], classes: Sequence[str], id_kind: IdKind | None
) -> InputTable:
    """`table` with the corpus's ids in its `id` column. An id that the corpus never had is refused."""

    def replace_ids(mapping: dict[str, str]) -> InputTable:
        return set_ids(table, (mapping[row["id"]] for row in table.rows))

    def is_consistent(mapping: dict[str, str]) -> bool:
        return required_ids <= set(mapping.values()) and not _find_conflicts(
            replace_ids(mapping), corpus, classes
        )

    mapping = resolve_ids((row["id"] for row in table.rows), corpus, table.path, id_kind, is_consistent)
    known_ids = (
        corpus.by_id.keys() | corpus.left_out.keys() | {utterance.id for utterance in corpus.unlabelled}
    )
    known_ids |= {
        item_id for numbering in (corpus.raw or corpus).row_numberings for item_id in numbering.values()
    }
    if unknown := [file_id for file_id, item_id in mapping.items() if file_id and item_id not in known_ids]:
        raise BenchtoolError(f"{table.path} has ids that {corpus.name} lacks: {format_list(unknown)}.")
    return replace_ids(mapping)


def _find_conflicts(table: InputTable, corpus: Corpus, classes: Sequence[str]) -> dict[str, list[int]]:
    """For each column of true labels that contradicts the corpus, the rows in which it does."""
    conflicts = {}
    columns = [name for name in LABEL_COLUMNS if name in table.columns]
    # In stance detection, `target` is the topic instead.
    if "target" in table.columns and all(
        parse_number(row["target"]) is not None or parse_class(corpus.task, row["target"]) is not None
        for row in table.rows
    ):
        columns.append("target")
    for column in columns:
        rows = [
            index
            for index, row in enumerate(table.rows)
            if row["id"] in corpus.by_id and row[column].lower() not in MISSING_VALUES
        ]
        cells = [table.rows[row][column] for row in rows]
        labels = [corpus.by_id[table.rows[row]["id"]].label for row in rows]
        if indices := find_label_conflicts(corpus.task, cells, labels, classes):
            conflicts[column] = [rows[index] for index in indices]
    return conflicts


def _check_labels(table: InputTable, corpus: Corpus, classes: Sequence[str]) -> None:
    for column, rows in _find_conflicts(table, corpus, classes).items():
        row = table.rows[rows[0]]
        (expected,) = format_labels(corpus.task, np.array([corpus.by_id[row["id"]].label]))
        raise table.build_row_error(
            rows[0],
            f"{column} is {row[column]!r}, and {corpus.name} has {expected!r} for the id {row['id']}. "
            f"{len(rows):,} of {len(table.rows):,} rows contradict the dataset, so the ids may be "
            "misaligned, or come from another version of it. If the classes are numbered in another order, "
            f"list them with --classes. To use the dataset's labels regardless, delete the column {column}",
        )


def _index_rows_by_seed(
    table: InputTable, ids: list[str], allow_partial: bool
) -> tuple[list[str], dict[int, list[int]]]:
    """Those of `ids` that every seed has, and for each seed their rows."""
    rows_by_seed: dict[int, list[int]] = {}
    for row in range(len(table.rows)):
        seed = table.get_number(row, "seed") if "seed" in table.columns else 1.0
        if seed < 0 or not seed.is_integer():
            raise table.build_row_error(row, f"seed is {seed:g}, and must be a non-negative integer")
        rows_by_seed.setdefault(int(seed), []).append(row)
    row_by_id_by_seed = {}
    for seed, seed_rows in sorted(rows_by_seed.items()):
        seed_ids = [table.rows[row]["id"] for row in seed_rows]
        table.select_rows(seed_rows).check_ids(seed_ids)
        row_by_id = row_by_id_by_seed[seed] = dict(zip(seed_ids, seed_rows, strict=True))
        if not allow_partial and (missing_ids := [item_id for item_id in ids if item_id not in row_by_id]):
            seed_suffix = f" of seed {seed}" if len(rows_by_seed) > 1 else ""
            raise BenchtoolError(
                f"{table.path} has no prediction{seed_suffix} for {len(missing_ids):,} "
                f"of the {len(ids):,} items to be scored: {format_list(missing_ids)}. "
                "A score on some of them would not be comparable. To accept that, use --allow-partial.",
                add=["--allow-partial"],
            )
    ids = [
        item_id for item_id in ids if all(item_id in row_by_id for row_by_id in row_by_id_by_seed.values())
    ]
    return ids, {
        seed: [row_by_id[item_id] for item_id in ids] for seed, row_by_id in row_by_id_by_seed.items()
    }


def _check_score_range(table: InputTable, corpus: Corpus, answers: TableAnswers) -> None:
    """Refuse scores that look like probabilities."""
    labels, values = (
        np.array([item.label for item in corpus.utterances]),
        answers.values[answers.statuses == ""],
    )
    has_wider_labels = not corpus.task.classes and np.mean((labels < 0) | (labels > 1)) > 0.2
    if (
        has_wider_labels
        and len(values)
        and not answers.signs_only
        and 0 <= values.min() < 0.4 < 0.6 < values.max() <= 1
    ):
        raise BenchtoolError(
            f"{table.path}: every prediction is between 0 and 1, and {corpus.name}'s labels run from "
            f"{labels.min():g} to {labels.max():g}. If they are probabilities of positive, use --kind "
            "probabilities. If they are meant as scores, use --kind labels.",
            add=["--kind", "probabilities"],
        )


def _check_folds(table: InputTable, split: str, fold_by_id: dict[str, int], rows: list[int]) -> None:
    """Each of the table's folds must test items of one fold of the split, however they are numbered."""
    first_item_by_fold: dict[str, tuple[int, str]] = {}
    for row in rows:
        item_id, table_fold = table.rows[row]["id"], table.rows[row]["fold"]
        fold, other_id = first_item_by_fold.setdefault(table_fold, (fold_by_id[item_id], item_id))
        if fold != fold_by_id[item_id]:
            raise table.build_row_error(
                row,
                f"{item_id} and {other_id} are both in your fold {table_fold}, and the split {split} "
                f"tests them in folds {fold_by_id[item_id]} and {fold}. So these predictions were made on "
                "other folds. Name that split with --split, after storing it with `benchtool split import` "
                "if it is your own",
            )
    if len(first_item_by_fold) != (fold_count := len(set(fold_by_id.values()))):
        raise BenchtoolError(
            f"{table.path} has {len(first_item_by_fold)} folds, and the split {split} has {fold_count}."
        )
