"""Reader for a user's own dataset: a table, a directory, a DataFrame, a `Dataset` or a `DatasetDict`."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchtool.datasets.arrow_tables import is_hub_dataset_dict
from benchtool.datasets.corpus import Corpus, Utterance
from benchtool.datasets.readers import ReadResult
from benchtool.datasets.readers.columns import Columns, Roles, open_table
from benchtool.datasets.readers.copies import find_copies
from benchtool.datasets.readers.dataset_card import read_dataset_card
from benchtool.datasets.readers.group_numbering import qualify_groups
from benchtool.datasets.readers.groups import find_groups, set_group_column
from benchtool.datasets.readers.id_registry import IdRegistry
from benchtool.datasets.readers.labels import find_unlabelled_rows, read_labels
from benchtool.datasets.readers.language import detect_language
from benchtool.datasets.readers.media_paths import resolve_clips
from benchtool.datasets.readers.part_files import JoinedTables, read_dataset_dict, read_directory
from benchtool.datasets.readers.parts import build_read_result, infer_file_part, parse_split_column
from benchtool.datasets.readers.spans import RECORDING_COLUMN, apply_spans
from benchtool.datasets.readers.table_discovery import list_tables
from benchtool.datasets.split import PARTS, Fold
from benchtool.datasets.table_formats import INDEX_COLUMN
from benchtool.datasets.tables import InputTable, Tabular, collapse_whitespace
from benchtool.errors import BenchtoolError, format_list

MAX_COLLISION_SHARE = 0.05
"""If different rows share more ids than this share of the smallest file, the ids restart in each file."""

_ROW_NUMBER = re.compile(r"0|[1-9]\d{0,6}")


def list_input_files(source: Path) -> list[Path]:
    """List `source` itself or, for a directory, the tables named after parts, or else its only table."""
    if not source.is_dir():
        return [source]
    tables = list_tables(source)
    part_paths = [path for part in PARTS for path in tables if infer_file_part(path) == part]
    return part_paths or (tables if len(tables) == 1 else [])


def read(
    source: Any, columns: Columns, registry: IdRegistry | None = None, media_directory: Path | None = None
) -> ReadResult:
    """Read the items, and infer their task, language, groups and parts.

    `registry` has the ids of earlier reads, for a table with no id column. Embedded media files are extracted
    to `media_directory`.
    """
    if is_hub_dataset_dict(source):
        tables = read_dataset_dict(source, columns)
    elif isinstance(source, str | Path) and Path(source).is_dir():
        card = read_dataset_card(Path(source))
        columns = card.apply_defaults(columns) if card else columns
        tables = read_directory(Path(source), columns, card)
    else:
        tables = JoinedTables(*open_table(source, columns), [])
    return read_joined_tables(tables, columns, registry, media_directory)


def read_joined_tables(
    tables: JoinedTables,
    columns: Columns,
    registry: IdRegistry | None = None,
    media_directory: Path | None = None,
) -> ReadResult:
    """Build the corpus from tables that are already in memory."""
    table, roles, parts, source_notes, given_folds = tables
    ids, are_ids_shared = _assign_ids(table, roles, parts, registry or IdRegistry())
    if given_folds:
        folds = list(given_folds)
    elif parts and not roles["split"]:
        copies = set() if are_ids_shared else find_copies(table, roles, parts)
        folds, copy_notes = _build_file_folds(ids, parts, copies)
        source_notes += copy_notes
    else:
        folds = parse_split_column(table, "".join(roles["split"]), ids, columns.split_kind)
    # An item that is in several files is read from the last, so that a test item has its test label.
    distinct_rows = sorted({item_id: row for row, item_id in enumerate(ids)}.values())
    table, ids = table.select_rows(distinct_rows), [ids[row] for row in distinct_rows]
    items = _build_items(table, roles, ids, media_directory)

    test_ids = set(folds[0].get("test", ())) if len(folds) == 1 else set()
    (label,) = roles["label"]
    unlabelled_indices = find_unlabelled_rows(table, label, [item_id in test_ids for item_id in ids], columns)
    rows = [row for row in range(len(ids)) if row not in unlabelled_indices]
    task, labels, notes = read_labels(table.select_rows(rows), label, columns.task or "auto")
    labelled_items = [replace(items[row], label=value) for row, value in zip(rows, labels, strict=True)]
    source_folds = folds
    if unlabelled_indices:
        folds, unlabelled_notes = _remove_unlabelled([ids[row] for row in unlabelled_indices], folds)
        notes += unlabelled_notes
    corpus = Corpus(
        table.path.stem,
        task,
        labelled_items,
        language=columns.language or detect_language([item.text for item in items]),
        transcript=any(item.clip for item in items) if columns.transcript is None else columns.transcript,
        unlabelled=[items[row] for row in sorted(unlabelled_indices)],
        notes=(*source_notes, *notes),
    )
    corpus = set_group_column(replace(corpus, groups=find_groups(corpus)), columns.group)
    if parts:
        item_parts = [parts[distinct_rows[row]] for row in rows]
        corpus = replace(corpus, notes=(*corpus.notes, *_check_classes(corpus, item_parts, table.path)))
    else:
        part_by_id = {i: part for fold in source_folds for part in fold for i in fold[part]}
        item_parts = [part_by_id[item.id] for item in labelled_items] if len(source_folds) == 1 else []
    return build_read_result(qualify_groups(corpus, item_parts, bool(parts), columns.group_numbering), folds)


def read_unlabelled_items(
    source: Tabular, columns: Columns, media_directory: Path | None = None
) -> list[Utterance]:
    """Read items for prediction, which do not require a label column."""
    table, roles = open_table(source, columns, is_labelled=False)
    return _build_items(table, roles, _assign_ids(table, roles, [], IdRegistry())[0], media_directory)


def _build_file_folds(
    ids: list[str], parts: list[str], copies: set[int]
) -> tuple[list[Fold], tuple[str, ...]]:
    """Build the one fold that the files define, without the rows in `copies`, and a note on those."""
    fold: Fold = {part: [] for part in parts}
    for row, (item_id, part) in enumerate(zip(ids, parts, strict=True)):
        if row not in copies:
            fold[part].append(item_id)
    note = (
        f"{len(copies):,} rows ({format_list([ids[row] for row in sorted(copies)], 3)}) are also in the "
        "file of a held-out part, so they are left out of their own part."
    )
    return [fold], (note,) if copies else ()


def _build_items(
    table: InputTable, roles: Roles, ids: list[str], media_directory: Path | None
) -> list[Utterance]:
    """Build an item for each row, with the placeholder label 0."""
    retained_columns = (*roles["start"], *roles["end"], *(roles["id"] if len(roles["id"]) > 1 else ()))
    role_columns = {INDEX_COLUMN, *(column for names in roles.values() for column in names)}.difference(
        retained_columns
    )
    text, media, context = ("".join(roles[role]) for role in ("text", "media", "context"))

    def extract_metadata(row: dict[str, str]) -> dict[str, str]:
        metadata = row.copy()
        for column in role_columns:
            metadata.pop(column, None)
        return metadata

    items = [
        Utterance(
            id=item_id,
            text=collapse_whitespace(row.get(text, "")),
            label=0,
            context=_parse_context(row.get(context, "")),
            meta=extract_metadata(row),
            clip=clip,
        )
        for item_id, row, clip in zip(
            ids, table.rows, resolve_clips(table, roles, media_directory), strict=True
        )
    ]
    if media and roles["start"] and roles["end"]:
        items = apply_spans(items, table, roles["start"][0], roles["end"][0])
    if any(item.clip and item.clip.span for item in items) and RECORDING_COLUMN not in table.columns:
        items = [
            replace(item, meta=item.meta | {RECORDING_COLUMN: row[media]})
            for item, row in zip(items, table.rows, strict=True)
        ]
    return items


def _assign_ids(
    table: InputTable, roles: Roles, parts: list[str], registry: IdRegistry
) -> tuple[list[str], bool]:
    """Return each row's id, and whether an id that is in two files denotes one item."""
    if roles["id"]:
        ids = ["_".join(row[column] for column in roles["id"]) for row in table.rows]
    else:
        counts = Counter(parts).values() if parts else [len(table.rows)]
        ids = [str(number) for count in counts for number in range(count)]
    # A pandas index of small integers is a row number, which reset_index changes.
    is_row_number = not roles["id"] or (
        roles["id"] == [INDEX_COLUMN] and all(map(_ROW_NUMBER.fullmatch, ids))
    )
    checked_rows = list(range(len(ids)))
    are_ids_shared = not is_row_number
    if parts and all(ids):
        prefixed_ids = [f"{part}_{item_id}" for part, item_id in zip(parts, ids, strict=True)]
        contents = list(range(len(ids))) if is_row_number else _list_contents(table, roles)
        first_rows: dict[Hashable, int] = {}
        for row, key in enumerate(zip(ids, contents, strict=True)):
            first_rows.setdefault(key, row)
        previous_ids = set(registry.previous.by_id if registry.previous else ())
        was_prefixed = len(previous_ids & {*prefixed_ids}) > len(previous_ids & {*ids})
        max_collision_count = 0 if is_row_number else MAX_COLLISION_SHARE * min(Counter(parts).values())
        if was_prefixed or len(first_rows) - len(set(ids)) > max_collision_count:
            ids, are_ids_shared = prefixed_ids, False
        else:
            for part in set(parts):
                part_rows = [row for row in checked_rows if parts[row] == part]
                table.select_rows(part_rows).check_ids([ids[row] for row in part_rows])
            checked_rows = list(first_rows.values())
    table.select_rows(checked_rows).check_ids([ids[row] for row in checked_rows])
    return registry.assign_ids(table, roles, ids) if is_row_number else ids, are_ids_shared


def _list_contents(table: InputTable, roles: Roles) -> list[Hashable]:
    """List the cells that are equal if two rows with one id are one item: text and clip, or else all."""
    columns = [*roles["text"], *roles["media"]] or table.columns
    return [tuple(collapse_whitespace(row[column]).casefold() for column in columns) for row in table.rows]


def _check_classes(corpus: Corpus, item_parts: list[str], source: Path) -> tuple[str, ...]:
    """Reject files that encode their labels differently, and note classes that train lacks."""
    classes_by_part = defaultdict(set)
    if corpus.task.is_classification:
        for item, part in zip(corpus.utterances, item_parts, strict=True):
            classes_by_part[part].add(corpus.task.classes[int(item.label)])
    training_classes = classes_by_part.pop("train", None)
    if not training_classes:
        return ()
    notes = []
    for part, classes in classes_by_part.items():
        unseen_classes = sorted(classes - training_classes)
        if len(unseen_classes) == len(classes) > 1:
            raise BenchtoolError(
                f"{source}: train ({format_list(sorted(training_classes), 3)}) and {part} "
                f"({format_list(unseen_classes, 3)}) have no class in common. Encode the labels "
                "identically in every file."
            )
        if unseen_classes:
            notes.append(f"{part} has classes that are not in train: {format_list(unseen_classes, 3)}.")
    return tuple(notes)


def _remove_unlabelled(unlabelled_ids: list[str], folds: list[Fold]) -> tuple[list[Fold], tuple[str, ...]]:
    """Remove `unlabelled_ids` from `folds`, with a note. If no test item remains, valid becomes test."""
    removed_ids = set(unlabelled_ids)
    folds = [{part: [i for i in ids if i not in removed_ids] for part, ids in fold.items()} for fold in folds]
    note = f"{len(removed_ids):,} items have no label. They get predictions, and no score."
    if len(folds) != 1 or folds[0].get("test"):
        return folds, (note,)
    if not folds[0].get("valid"):
        return [], (note,)
    note += " Scores are those of the source's validation part, which then chooses nothing."
    return [{"train": folds[0].get("train", []), "test": folds[0]["valid"]}], (note,)


def _parse_context(cell: str) -> tuple[str, ...]:
    """Parse the preceding turns from a JSON list, or from one turn per line."""
    if cell.startswith("["):
        with suppress(ValueError, AttributeError, RecursionError):
            return tuple(map(collapse_whitespace, json.loads(cell)))
    return tuple(map(collapse_whitespace, cell.splitlines()))
