"""Parsing of each tabular format into rows of text, before the header is identified."""

import csv
import io
import json
import re
import zipfile
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from benchtool import files
from benchtool.datasets.arrow_tables import ARROW_SUFFIXES, read_arrow_table
from benchtool.datasets.json_tables import JSON_SUFFIXES, read_json_records
from benchtool.datasets.media_cells import CellSource, format_file_cell, is_file_cell, is_media_cell
from benchtool.errors import BenchtoolError
from benchtool.progress import track_rows

if TYPE_CHECKING:
    import pandas as pd

INDEX_COLUMN = "unnamed:_0"
"""The name of a first column that has none, as pandas writes its index."""
_MEDIA_SAMPLE_SIZE = 100
"""How many non-null cells are inspected to find a column of media."""

Rows = Iterator[tuple[int, list[str]]]


class Parse(NamedTuple):
    """One reading of a source as rows, with the column types that it declares, by its own column names."""

    rows: Rows
    class_names: Mapping[str, Sequence[str]] = {}
    media_columns: Mapping[str, CellSource] = {}


def iterate_candidate_parses(path: Path, encoding: str | None, max_bytes: int) -> Iterator[Parse]:
    """Yield each possible parse of the file into rows: one for each sheet, or each separator."""
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers"):
        raise BenchtoolError(f"{path} is a {suffix} spreadsheet. Save it as xlsx or as CSV.")
    if suffix in (".xlsx", ".xlsm"):
        yield from map(Parse, _read_sheets(path, max_bytes))
    elif suffix in ARROW_SUFFIXES:
        yield parse_arrow(path, max_bytes)
    elif suffix in JSON_SUFFIXES:
        yield _parse_records(read_json_records(path, encoding))
    else:
        text = files.read_text(path, encoding)
        for separator in ",\t;|":
            yield Parse(_parse_delimited(path, text, separator))


def parse_arrow(source: object, max_bytes: int) -> Parse:
    frame, class_names, media_columns = read_arrow_table(source, max_bytes)
    return Parse(_iterate_frame_rows(frame), class_names, media_columns)


def parse_frame(frame: Any) -> Parse:
    media_columns = {
        str(name): partial(iter, cells) for name, cells in frame.items() if _has_media(cells.dropna())
    }
    return Parse(_iterate_frame_rows(frame), media_columns=media_columns)


def _parse_records(records: list[dict[str, object]]) -> Parse:
    names = list(dict.fromkeys(name for record in records for name in record))
    rows = ([_format_cell(record.get(name)) for name in names] for record in records)
    columns = ((name, [record[name] for record in records if record.get(name)]) for name in names)
    media_columns = {name: partial(iter, cells) for name, cells in columns if _has_media(cells)}
    return Parse(enumerate(chain([names], rows)), media_columns=media_columns)


def _has_media(cells: Iterable[object]) -> bool:
    return any(map(is_media_cell, islice(cells, _MEDIA_SAMPLE_SIZE)))


def _parse_delimited(path: Path, text: str, separator: str) -> Rows:
    # The last line is a sentinel: an unclosed quote consumes it, which reveals the error.
    lines = [*io.StringIO(text, newline=""), "\ufffe"]
    if separator == "\t" and not _is_well_quoted(lines, separator):
        # Many programs write tab-separated text with no quoting, so that a quote is part of the text.
        yield from enumerate((line.split("\t") for line in lines[:-1]), 1)
        return
    reader = csv.reader(track_rows(lines, f"Reading {path.name}"), delimiter=separator, skipinitialspace=True)
    start = 0
    try:
        for cells in reader:
            if reader.line_num > start + 1 and not _is_well_quoted(lines[start : reader.line_num], separator):
                raise csv.Error("a quote opens and is not closed")
            if reader.line_num < len(lines):
                yield start + 1, cells
            start = reader.line_num
    except csv.Error as error:
        raise BenchtoolError(f"{path}, row {start + 1}: {error}.") from error


def _is_well_quoted(lines: list[str], separator: str) -> bool:
    padding = re.compile(rf'(?<=") +(?=[{separator}\r\n])')
    unpadded = (padding.sub("", line) for line in lines)
    try:
        deque(csv.reader(unpadded, delimiter=separator, skipinitialspace=True, strict=True), 0)
    except csv.Error:
        return False
    return True


def _format_cell(value: object) -> str:
    if is_file_cell(value) and (isinstance(value, Mapping) or is_media_cell(value)):
        return format_file_cell(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if value is None or value != value:
        return ""
    return (
        json.dumps(value, ensure_ascii=False, default=str)
        if isinstance(value, list | tuple | dict)
        else str(value)
    )


def _iterate_frame_rows(frame: "pd.DataFrame") -> Rows:
    """The index is a column too, if it has a name or is not a count of the rows. Rows count from 1."""
    unnamed = frame.index.names == [None]
    if unnamed and not frame.index.equals(type(frame)(index=range(len(frame))).index):
        frame = frame.rename_axis(None if INDEX_COLUMN in frame else INDEX_COLUMN)
    frame = frame.reset_index(drop=frame.index.names[0] in (None, *frame.columns))
    yield 0, [str(name) for name in frame.columns]
    cells = frame.astype(object).where(frame.notna(), None)
    for line, row in enumerate(cells.itertuples(index=False, name=None), 1):
        yield line, [_format_cell(cell) for cell in row]


def _read_sheets(path: Path, max_bytes: int) -> Iterator[Rows]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > max_bytes:
                raise ValueError(f"it unpacks to more than {max_bytes // 2**30} GiB, the limit for a table.")
        workbook = openpyxl.load_workbook(path, data_only=True)
    except Exception as error:  # The errors of its zip, XML and style parsers share no base.
        raise BenchtoolError(f"{path} is not a readable xlsx file: {error}") from error
    for sheet in workbook.worksheets:
        yield ((line, [_format_cell(cell) for cell in row]) for line, row in enumerate(sheet.values, 1))
