"""Read a source that has a table for each part, a directory or a `DatasetDict`, as one table."""

import logging
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from benchtool.datasets.readers import table_discovery as discovery
from benchtool.datasets.readers.class_directories import list_clips, read_class_directories
from benchtool.datasets.readers.columns import NONE, Columns, Roles, is_metadata_table, open_table
from benchtool.datasets.readers.dataset_card import CARD_FILE, DatasetCard, read_dataset_card
from benchtool.datasets.readers.media_paths import EXPORT_MEDIA_DIRECTORY, rebase_media_paths
from benchtool.datasets.readers.table_discovery import TableLayout, build_part_files_error
from benchtool.datasets.split import PARTS, Fold
from benchtool.datasets.table_formats import INDEX_COLUMN
from benchtool.datasets.tables import (
    InputTable,
    MissingColumnError,
    Tabular,
    collapse_whitespace,
)
from benchtool.errors import BenchtoolError, format_list

_PREDICTION_COLUMN = re.compile(r"(^|_)pred(s|icted|ictions?)?($|_)")

log = logging.getLogger(__name__)


class JoinedTables(NamedTuple):
    table: InputTable
    roles: Roles
    parts: list[str]
    """Each row's part. Empty if there is only one part."""
    notes: tuple[str, ...] = ()
    folds: Sequence[Fold] = ()
    """The folds of a source that has a set of tables for each. `table` then has each item once."""


def list_watched_files(directory: Path, part_files: str | None) -> list[Path]:
    """List the tables and the card that `read_directory` depends on or, if there is no table, the clips."""
    card, listed_paths = read_dataset_card(directory), discovery.parse_part_files(directory, part_files)
    paths = [*(listed_paths or discovery.find_table_layout(directory, card).paths)] or list_clips(directory)
    card_paths = [directory / CARD_FILE] if card and paths else []
    return list(dict.fromkeys([*discovery.list_tables(directory), *filter(Path.is_file, paths), *card_paths]))


def read_directory(directory: Path, columns: Columns, card: DatasetCard | None) -> JoinedTables:
    """Join the tables of the parts. Every other table is named in a note, or refused if it holds items."""
    listed_parts = discovery.parse_part_files(directory, columns.part_files)
    layout = TableLayout() if listed_parts else discovery.find_table_layout(directory, card)
    if not (listed_parts or layout.configs):
        return JoinedTables(*read_class_directories(directory, columns), [])
    folds = [listed_parts] if listed_parts else _assign_parts(directory, layout)
    part_by_path = {path: part for fold in folds for path, part in fold.items()}
    if card and card.export and not columns.media and (directory / EXPORT_MEDIA_DIRECTORY).is_dir():
        columns = replace(columns, media="media")  # Unlike the embedded audio, the copies include the video.
    selected = [(path, part) for part in PARTS for path in part_by_path if part_by_path[path] == part]
    tables, roles = _open_parts(selected, columns)
    class_names = (card.get_class_names(next(iter(layout.configs), None)) if card else {}) | {
        column: names for table in reversed(tables) for column, names in table.class_names.items()
    }
    roles |= _find_export_roles(card, tables[0], roles)
    tables = [rebase_media_paths(table.apply_class_names(class_names), roles, directory) for table in tables]
    joined = InputTable.concatenate(directory, tables)

    candidates = dict.fromkeys([*discovery.list_data_tables(directory), *layout.paths])
    skipped = [path for path in candidates if path not in part_by_path]
    if not columns.part_files:
        _check_no_predictions(tables, part_by_path, directory)
        _check_no_items(skipped, joined, roles, _pin_roles(columns, roles, "text", "label"), part_by_path)
    _check_text_column(tables, roles, part_by_path, directory)
    skipped += [path for path in discovery.list_other_tables(directory) if path not in part_by_path]
    notes = discovery.describe_missing_shards(part_by_path)
    if names := dict.fromkeys(os.path.relpath(path, directory) for path in skipped):
        notes.append(
            f"Tables that are not read: {format_list(names, 10)}. To read one, list it in --part-files."
        )
    if len(folds) > 1:
        return _join_folds(joined, roles, folds)._replace(notes=tuple(notes))
    parts = [part_by_path[table.path] for table in tables for _ in table.rows]
    if len(set(parts)) == 1 and is_metadata_table(tables[0].path) and columns.split != NONE:
        joined, roles = _add_split_column(joined, roles)
    return JoinedTables(joined, roles, parts if len(set(parts)) > 1 else [], tuple(notes))


def read_dataset_dict(datasets: Mapping[Any, Tabular], columns: Columns) -> JoinedTables:
    """Join the splits of a `DatasetDict` whose names identify parts. A note names the others."""
    sources = {str(name): dataset for name, dataset in datasets.items()}
    part_by_name = discovery.infer_parts(list(sources))
    if not part_by_name or len(set(part_by_name.values())) < len(part_by_name):
        raise BenchtoolError(
            f"The splits {format_list(sources, 10)} do not identify one dataset for each part. Pass a "
            f"dictionary whose keys are among {format_list(PARTS)}."
        )
    names = sorted(part_by_name, key=lambda name: PARTS.index(part_by_name[name]))
    tables, roles = _open_parts([(sources[name], part_by_name[name]) for name in names], columns)
    for (name, table), column in product(zip(names, tables, strict=True), roles["text"]):
        if column not in table.columns:
            raise BenchtoolError(f"The split {name} has no column {column!r}.")
    tables = [
        replace(table.apply_class_names(tables[0].class_names), path=Path(f"The split {name}"))
        for name, table in zip(names, tables, strict=True)
    ]
    parts = [part_by_name[name] for name, table in zip(names, tables, strict=True) for _ in table.rows]
    skipped = [name for name in sources if name not in part_by_name]
    notes = (f"Splits that are not read: {format_list(skipped, 10)}.",) if skipped else ()
    joined = InputTable.concatenate(Path("The DatasetDict"), tables)
    return JoinedTables(joined, roles, parts if len(names) > 1 else [], notes)


def _assign_parts(directory: Path, layout: TableLayout) -> list[dict[Path, str]]:
    """For each fold, the part of each of its files."""
    first_splits, *other_splits = layout.configs.values()
    if other_splits and not layout.has_folds:
        raise build_part_files_error(
            f"{directory} has the configurations {format_list(layout.configs, 10)}, and no default.",
            discovery.assign_parts(directory, first_splits),
            directory,
        )
    return [discovery.assign_parts(directory, splits) for splits in layout.configs.values()]


def _open_parts(sources: Sequence[tuple[Tabular, str]], columns: Columns) -> tuple[list[InputTable], Roles]:
    """Read each (source, part). The first one determines the roles and the column names."""
    first, roles = open_table(sources[0][0], columns)
    tables = [first, *(_open_part(source, part, columns, first, roles) for source, part in sources[1:])]
    if roles["id"] == [INDEX_COLUMN] and not all(INDEX_COLUMN in table.columns for table in tables):
        roles["id"] = []
    return tables, roles


def _find_export_roles(card: DatasetCard | None, table: InputTable, roles: Roles) -> Roles:
    """The roles of an export's other generated columns, such as features, which are not metadata."""
    if not (card and card.export):
        return {}
    known_columns = {*card.export.metadata_columns, *(name for names in roles.values() for name in names)}
    generated = [
        name
        for name in table.columns
        if name not in known_columns and re.fullmatch(r"media|audio|video|words|\w+_(features|is_word)", name)
    ]
    has_video = "video" in generated and roles["media"] == ["media"]
    return {"generated": generated, "video": ["video"] if has_video else []}


def _join_folds(table: InputTable, roles: Roles, files_by_fold: Sequence[Mapping[Path, str]]) -> JoinedTables:
    if not roles["id"]:
        raise build_part_files_error(
            f"{table.path} has several folds, and no id column to join them by.", files_by_fold[0], table.path
        )
    ids = ["_".join(row[column] for column in roles["id"]) for row in table.rows]
    folds: list[Fold] = [{} for _ in files_by_fold]
    row_by_id: dict[str, int] = {}
    for row, (item_id, path) in enumerate(zip(ids, table.paths, strict=True)):
        if table.rows[row_by_id.setdefault(item_id, row)] != table.rows[row]:
            raise table.build_row_error(row, f"the item {item_id!r} has other cells in another fold")
        for fold, part_by_path in zip(folds, files_by_fold, strict=True):
            if path in part_by_path:
                fold.setdefault(part_by_path[path], []).append(item_id)
    return JoinedTables(table.select_rows(list(row_by_id.values())), roles, [], folds=folds)


def _add_split_column(table: InputTable, roles: Roles) -> tuple[InputTable, Roles]:
    """One metadata table can describe the clips of several parts, if each is in its part's directory."""
    if roles["split"] or not roles["media"]:
        return table, roles
    directories = (row[roles["media"][0]].replace("\\", "/").split("/")[:-1] for row in table.rows)
    part_names = [next(filter(discovery.is_part_name, names), "") for names in directories]
    part_by_name = discovery.infer_parts(sorted(set(part_names)))
    if len(part_by_name) < 2 or not part_by_name.keys() >= set(part_names):
        return table, roles
    rows = [row | {"split": part_by_name[name]} for row, name in zip(table.rows, part_names, strict=True)]
    return replace(table, columns=list(rows[0]), rows=rows), roles | {"split": ["split"]}


def _pin_roles(columns: Columns, roles: Roles, *role_names: str) -> Columns:
    """Set the option for each of `role_names` to its columns. A pandas index has no header to select."""
    options: dict[str, Any] = {
        role: ",".join(roles[role]) for role in role_names if roles[role] not in ([], [INDEX_COLUMN])
    }
    return replace(columns, **options)


def _open_part(source: Tabular, part: str, columns: Columns, first: InputTable, roles: Roles) -> InputTable:
    """Read a part's table with the column names of `first`. Only the test part may lack labels."""
    candidates = (_pin_roles(columns, roles, "id", "text", "label"), _pin_roles(columns, roles, "id"))
    errors = []
    for is_labelled, options in product((True, False) if part == "test" else (True,), candidates):
        try:
            table, table_roles = open_table(source, options, is_labelled)
        except MissingColumnError as error:
            errors.append(error)
            continue
        if table_roles["text"] and not roles["text"]:
            raise BenchtoolError(
                f"{table.path} has the text column {table_roles['text'][0]!r}, and {first.path} has none. "
                "Add it there, or ignore it with --text-column none.",
                add=["--text-column", NONE],
            )
        renames = {
            name: expected
            for role in ("text", "label", "media")
            for name, expected in zip(table_roles[role], roles[role], strict=False)
        }
        return _align_headers(first, table, renames)
    raise errors[0]


def _check_text_column(
    tables: Sequence[InputTable], roles: Roles, part_by_path: dict[Path, str], directory: Path
) -> None:
    for table, column in product(tables, roles["text"]):
        if column not in table.columns:
            raise build_part_files_error(
                f"{table.path} has no column {column!r}, so it is not the part {part_by_path[table.path]}.",
                {path: part for path, part in part_by_path.items() if path != table.path},
                directory,
            )


def _check_no_predictions(
    tables: Sequence[InputTable], part_by_path: dict[Path, str], directory: Path
) -> None:
    for table in tables[1:]:
        for column in table.columns:
            if column not in tables[0].columns and _PREDICTION_COLUMN.search(column):
                raise build_part_files_error(
                    f"{table.path} has the column {column}, which {tables[0].path.name} lacks, so it may "
                    f"hold a model's output and not the part {part_by_path[table.path]}.",
                    {path: part for path, part in part_by_path.items() if path != table.path},
                    directory,
                )


def _check_no_items(
    skipped: Sequence[Path],
    joined: InputTable,
    roles: Roles,
    columns: Columns,
    part_by_path: dict[Path, str],
) -> None:
    """Refuse a skipped table that has the dataset's text and label columns, and rows that no part has."""
    key_columns = roles["text"] or roles["media"] or roles["id"] or joined.columns
    (label_column,) = roles["label"]

    def list_keys(table: InputTable) -> set[tuple[str, ...]]:
        return {tuple(collapse_whitespace(row.get(name, "")) for name in key_columns) for row in table.rows}

    for path in skipped:
        try:
            table = open_table(path, columns)[0]
        except BenchtoolError:
            continue  # Not a table of this dataset. The note names it.
        if label_column in table.class_names and not any(row[label_column] for row in table.rows):
            continue  # A split without labels, such as `unsupervised`.
        if set(key_columns) <= set(table.columns) and (new_keys := list_keys(table) - list_keys(joined)):
            raise build_part_files_error(
                f"{path} has the dataset's columns and {len(new_keys):,} rows that are in no other table, "
                "and its name does not identify it as a part.",
                part_by_path,
                joined.path,
            )


def _align_headers(first: InputTable, other: InputTable, role_renames: dict[str, str]) -> InputTable:
    """Rename columns of `other` to those of `first`: `role_renames`, and misspellings at the same index."""
    misspellings = {
        header: expected
        for expected, header in zip(first.columns, other.columns, strict=False)
        if SequenceMatcher(None, expected, header).ratio() >= 0.9
    }
    corrections = {
        header: expected
        for header, expected in (misspellings | role_renames).items()
        if header not in first.columns and expected not in other.columns
    }
    if not corrections:
        return other
    for header, expected in corrections.items():
        log.warning(
            "The column %s of %s is taken to be %s, as in %s",
            header,
            other.path.name,
            expected,
            first.path.name,
        )
    return other.rename_columns(corrections)
