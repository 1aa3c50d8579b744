"""Reading and writing of tabular files. Every cell is read as text, so `0001` and `NA` are preserved."""

import csv
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, compress, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from benchtool import files
from benchtool.datasets.arrow_tables import ARROW_SUFFIXES, is_hub_dataset
from benchtool.datasets.media_cells import CellSource
from benchtool.datasets.table_formats import (
    INDEX_COLUMN,
    Rows,
    iterate_candidate_parses,
    parse_arrow,
    parse_frame,
)
from benchtool.errors import BenchtoolError, format_list

if TYPE_CHECKING:
    import pandas as pd

type Tabular = str | Path | pd.DataFrame | HubDataset
"""The path of a table, a DataFrame, or a `datasets.Dataset`."""

MAX_BYTES = 2**30
MAX_HEADER_ROW = 20
"""The header is searched for in this many rows, which skips titles above it."""

MISSING_VALUES = frozenset(("", "na", "n/a", "#n/a", "nan", "null", "?"))
"""The lower-case spellings of a missing value."""

CLOCK_TIME = re.compile(r"(?:(\d{1,4}):)?(\d{1,4}):(\d{1,2}(?:[.,]\d+)?)")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_UNPRINTABLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1f\x7f\ud800-\udfff\ufeff\u200b]")
_C1_TO_CP1252 = {code: bytes([code]).decode("cp1252", "ignore") or chr(code) for code in range(0x80, 0xA0)}
"""Windows-1252 punctuation that was decoded as Latin-1, such as U+0092 for an apostrophe."""
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
# A MOSEI id may start with a minus, but its $_$ makes it no formula, and other tools must match it.
_FORMULA = re.compile(r"(?!-[\w-]+\$_\$\d+\Z)'*[=+\-@\t\r]")


class HubDataset(Protocol):
    """A `datasets.Dataset`. benchtool does not depend on that library."""

    @property
    def features(self) -> Any: ...
    def with_format(self, type: str, /) -> Any: ...


class MissingColumnError(BenchtoolError):
    """A table lacks a required column. `header` is the row that is most likely its header."""

    header: Sequence[str] = ()


@dataclass(frozen=True)
class InputTable:
    """The rows of an input file, as text by column name, with their line numbers for error messages."""

    path: Path
    columns: list[str]
    rows: list[dict[str, str]]
    lines: list[int]
    """The line number at which each row starts."""
    paths: Sequence[Path] = ()
    """Each row's file, if there are several."""
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each column with declared classes, their names in order. Its cells are names, or empty."""
    media_columns: Mapping[str, Sequence[CellSource]] = field(default_factory=dict)
    """For each column of `Audio` or `Video` cells, the sources of its embedded files."""

    @classmethod
    def concatenate(cls, directory: Path, tables: Sequence["InputTable"]) -> "InputTable":
        """Concatenate `tables`. A column that one of them lacks is empty in its rows."""
        empty_row = dict.fromkeys((name for table in tables for name in table.columns), "")
        rows = [empty_row | row for table in tables for row in table.rows]
        lines = [line for table in tables for line in table.lines]
        class_names: dict[str, Sequence[str]] = {}
        media_columns: dict[str, Sequence[CellSource]] = {}
        for table in tables:
            for column, names in table.class_names.items():
                class_names[column] = list(dict.fromkeys([*class_names.get(column, ()), *names]))
            for column, sources in table.media_columns.items():
                media_columns[column] = [*media_columns.get(column, ()), *sources]
        paths = [table.path for table in tables for _ in table.rows]
        return cls(directory, list(empty_row), rows, lines, paths, class_names, media_columns)

    def select_rows(self, rows: Sequence[int]) -> "InputTable":
        paths = [self.paths[row] for row in rows] if self.paths else ()
        return replace(
            self, rows=[self.rows[row] for row in rows], lines=[self.lines[row] for row in rows], paths=paths
        )

    def rename_columns(self, new_names: Mapping[str, str]) -> "InputTable":
        def rename_keys[T](values: Mapping[str, T]) -> dict[str, T]:
            return {new_names.get(name, name): value for name, value in values.items()}

        return replace(
            self,
            columns=[new_names.get(name, name) for name in self.columns],
            rows=list(map(rename_keys, self.rows)),
            class_names=rename_keys(self.class_names),
            media_columns=rename_keys(self.media_columns),
        )

    def apply_class_names(self, class_names: Mapping[str, Sequence[str]]) -> "InputTable":
        """Replace class indices by names, and -1 by an empty cell, in each column that has no names yet."""
        declared = {normalize_column_name(column): names for column, names in class_names.items()}
        new_names = {
            column: [normalize_text(name) for name in declared[key]]
            for column in self.columns
            if column not in self.class_names and (key := normalize_column_name(column)) in declared
        }
        rows = [dict(row) for row in self.rows] if new_names else self.rows
        for column, names in new_names.items():
            name_by_index: dict[float | None, str] = {-1: "", **dict(enumerate(names))}
            name_by_cell = {"": "", **{name: name for name in names}}
            cells = {row[column] for row in rows}
            if not cells <= name_by_cell.keys() or all(parse_number(c) in name_by_index for c in cells if c):
                name_by_cell |= {
                    c: name_by_index[n] for c in cells if (n := parse_number(c)) in name_by_index
                }
            for index, row in enumerate(rows):
                if row[column] not in name_by_cell:
                    raise self.build_row_error(
                        index, f"{column} is {row[column]!r}, and its classes are {format_list(names, 10)}"
                    )
                row[column] = name_by_cell[row[column]]
        return replace(self, rows=rows, class_names={**self.class_names, **new_names})

    def build_row_error(self, row: int, problem: str, add: Sequence[str] = ()) -> BenchtoolError:
        path = self.paths[row] if self.paths else self.path
        return BenchtoolError(f"{path}, row {self.lines[row]}: {problem}.", add)

    def get_number(self, row: int, column: str) -> float:
        cell = self.rows[row][column]
        if (value := parse_number(cell)) is None:
            raise self.build_row_error(row, f"{column} is {cell!r}, which is not a number")
        if _THOUSANDS.fullmatch(cell) and not self._has_decimal_commas:
            raise self.build_row_error(
                row, f"{column} is {cell}. Write {cell.replace(',', '')} or {cell.replace(',', '.')}"
            )
        return value

    @cached_property
    def _has_decimal_commas(self) -> bool:
        cells = (cell for row in self.rows for cell in row.values() if "," in cell)
        return any(parse_number(cell) is not None and not _THOUSANDS.fullmatch(cell) for cell in cells)

    def check_ids(self, ids: Sequence[str]) -> None:
        """Refuse empty and repeated ids; `ids` has one for each row."""
        first_rows: dict[str, int] = {}
        for row, item_id in enumerate(ids):
            if not item_id:
                raise self.build_row_error(row, "the id is empty")
            if first_rows.setdefault(item_id, row) != row:
                raise self.build_row_error(
                    row, f"the id {item_id!r} is also in row {self.lines[first_rows[item_id]]}"
                )


def parse_number(text: str) -> float | None:
    """A finite number, written with a decimal point or comma; otherwise None."""
    text = unicodedata.normalize("NFKC", text).strip().replace("−", "-")
    if not _NUMBER.fullmatch(text):
        return None
    value = float(text.replace(",", "."))
    return value if math.isfinite(value) else None


def parse_time(text: str) -> float | None:
    """Seconds, written as a number or as a clock time such as 0:01:02,5; otherwise None."""
    if ":" in text and (clock := CLOCK_TIME.fullmatch(text)):
        return int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", "."))
    return parse_number(text)


def normalize_column_name(name: str) -> str:
    """The form in which column names are compared: `Video ID` is `video_id`."""
    return re.sub(r"[\s-]+", "_", unicodedata.normalize("NFKC", normalize_text(name))).lower()


def normalize_text(text: str) -> str:
    """`text` without the spaces around it, control characters and colour codes.

    C1 control characters become the Windows-1252 punctuation that they stand for.
    """
    return (text if text.isprintable() else _UNPRINTABLE.sub("", text).translate(_C1_TO_CP1252)).strip()


def collapse_whitespace(text: str) -> str:
    return " ".join(normalize_text(text).split())


def is_dataframe(value: object) -> bool:
    """Whether `value` is a pandas DataFrame, without importing pandas."""
    return hasattr(value, "columns") and hasattr(value, "reset_index")


def read_table(
    source: Tabular,
    required: Sequence[str],
    optional: Sequence[str] = (),
    *,
    one_of: Sequence[str] = (),
    encoding: str | None = None,
) -> InputTable:
    """Read a DataFrame, a `Dataset`, CSV (comma, semicolon or pipe), TSV, JSON, Parquet, Arrow or xlsx.

    The header is the first row that names every `required` column, and any of `one_of`. Those and the
    `optional` ones keep the caller's spelling; other names go through `normalize_column_name`. Empty rows
    are skipped.
    """
    if is_dataframe(source):
        path, parses = Path("The DataFrame"), iter([parse_frame(source)])
    elif is_hub_dataset(source):
        path, parses = Path("The Dataset"), iter([parse_arrow(source, MAX_BYTES)])
    else:
        path = Path(str(source)).expanduser()
        if not path.is_file():
            raise BenchtoolError(f"There is no file {path}.")
        if path.suffix.lower() not in ARROW_SUFFIXES and path.stat().st_size > MAX_BYTES:
            raise BenchtoolError(f"{path} is larger than {MAX_BYTES // 2**30} GiB, the limit for a table.")
        parses = iterate_candidate_parses(path, encoding, MAX_BYTES)
    names_by_key = {normalize_column_name(name): name for name in (*required, *optional)}
    exact_names = {*required, *optional}
    best_header: list[str] = []
    failures = []
    for parse in parses:
        rows = _skip_blank_rows(parse.rows)
        try:
            for _, cells in islice(rows, MAX_HEADER_ROW):
                names = [
                    cell.strip() if cell.strip() in exact_names else names_by_key.get(key, key)
                    for cell, key in zip(cells, map(normalize_column_name, cells), strict=True)
                ]
                if set(required) <= set(names) and (not one_of or set(one_of) & set(names)):
                    break
                best_header = max(
                    best_header, names, key=lambda row: (len(set(row) & set(required)), len(row) > 1)
                )
            else:
                continue
        except BenchtoolError as error:  # Quoting can be invalid under the wrong separator.
            failures.append(error)
            continue
        table = _build_table(path, [names[0] or INDEX_COLUMN, *names[1:]], rows)
        media_columns = {
            name: [parse.media_columns[cell]]
            for cell, name in zip(cells, names, strict=True)
            if cell in parse.media_columns
        }
        return replace(table, media_columns=media_columns).apply_class_names(parse.class_names)
    if not best_header:
        raise failures[0] if failures else BenchtoolError(f"{path} is empty.")
    missing = [name for name in required if name not in best_header] or one_of[:1]
    missing_column_error = MissingColumnError(
        f"{path} has no column {format_list(map(repr, missing))}. "
        f"Its header seems to be: {format_list((name[:40] for name in best_header), 20)}."
    )
    missing_column_error.header = best_header
    raise missing_column_error


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    with (
        files.write_atomically(path) as partial_path,
        partial_path.open("w", encoding="utf-8", newline="") as file,
    ):
        writer = csv.writer(file)
        for row in chain([columns], rows):
            writer.writerow(f"'{cell}" if _needs_escape(cell) else cell for cell in row)


def _needs_escape(cell: object) -> bool:
    return isinstance(cell, str) and bool(_FORMULA.match(cell)) and parse_number(cell) is None


def _unescape_formula(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and _needs_escape(cell[1:]) else cell


class _CleanedCells(dict[str, str]):
    """Normalized cells by raw cell. Equal cells are cleaned once, and share their memory."""

    def __missing__(self, cell: str) -> str:
        self[cell] = cleaned = _unescape_formula(normalize_text(cell))
        return cleaned


def _build_table(path: Path, names: list[str], body_rows: Rows) -> InputTable:
    columns = [name for name in names if name]
    if repeated := sorted({name for name in columns if columns.count(name) > 1}):
        raise BenchtoolError(f"{path} has more than one column named {format_list(repeated)}.")
    rows, lines = [], []
    clean_cell = _CleanedCells().__getitem__
    for line, cells in body_rows:
        if any(map(str.strip, cells[len(names) :])):
            raise BenchtoolError(
                f"{path}, row {line} has {len(cells)} cells, and the header has {len(names)}. "
                "Put quotes around text that holds the separator."
            )
        cells += [""] * (len(names) - len(cells))
        rows.append(dict(zip(columns, map(clean_cell, compress(cells, names)), strict=True)))
        lines.append(line)
    if not rows:
        raise BenchtoolError(f"{path} has a header and no rows.")
    if INDEX_COLUMN in columns and not any(
        row[INDEX_COLUMN] for row in rows
    ):  # A spreadsheet's empty margin.
        columns.remove(INDEX_COLUMN)
        for row in rows:
            del row[INDEX_COLUMN]
    return InputTable(path, columns, rows, lines)


def _skip_blank_rows(rows: Rows) -> Rows:
    return ((line, cells) for line, cells in rows if any(map(str.strip, cells)))
