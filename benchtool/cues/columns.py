"""Cues in a table: column values, their formatting and missingness, ids, and row order."""

import re
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, cached_property

import numpy as np

from benchtool.cues.cue import Cue
from benchtool.cues.fields import Fields, get_media_paths
from benchtool.cues.finding import Finding, build_skipped_finding
from benchtool.cues.views import Categories, Measures, View, Words
from benchtool.datasets.corpus import Corpus
from benchtool.datasets.split import PARTS
from benchtool.datasets.tables import CLOCK_TIME, parse_time
from benchtool.scoring.arrays import renumber_codes

_MISSING_VALUES = {"", "na", "n/a", "nan", "null", "#n/a"}
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_TOKEN = re.compile(r"[^\W\d_]+|\d+")
_DIGITS = re.compile(r"([.,:]\d+)|(0\d+)|\d+")
_TO_NINES = str.maketrans("12345678", "99999999")
_LETTERS = re.compile(r"[^\W\d_]+")
_NUMERIC_CODE = re.compile(r"^[\d_]{3,}$")
_TEXT_CODE = re.compile(r"[\d_/\\]|^\S+[^\w\s]\S+$|^\S*[a-z][A-Z]\S*$")
_CLIP_TIME_NAME = re.compile(r"(^|_)(start|begin|end|stop|duration)(time)?(_|$)")

MEDIA_PATH = "media_path"
MAX_PLAIN_CATEGORIES = 12
"""A column with at most this many distinct values is tested by its whole values only."""
MAX_CODE_LENGTH = 300


@dataclass(frozen=True, eq=False)
class Column:
    """A metadata column, with its cells as unparsed text."""

    name: str
    cells: Categories

    @cached_property
    def missing(self) -> np.ndarray:
        return np.array([cell.lower() in _MISSING_VALUES for cell in self.cells.names])[self.cells.codes]

    @cached_property
    def numbers(self) -> np.ndarray | None:
        """Each row's number, clock time or date, NaN where it has none; None unless nearly all have one."""
        values = np.array([_parse_number(cell) for cell in self.cells.names], dtype=float)[self.cells.codes]
        filled = values[~self.missing]
        return values if len(filled) and np.isnan(filled).mean() <= 0.1 else None

    @cached_property
    def categories(self) -> Categories | None:
        """The values as categories, or None if they are fractional or rarely repeat."""
        if self.numbers is not None and len(self.cells.names) > 12:
            fractional = np.any(self.numbers % 1 > 0)
            if fractional or len(self.cells.names) > len(self.numbers) / 2:
                return None
        return self.cells if self.cells.varies else None

    @property
    def is_clock(self) -> bool:
        return self.numbers is not None and any(CLOCK_TIME.fullmatch(cell) for cell in self.cells.names)

    @cached_property
    def is_code(self) -> bool:
        """Whether most distinct cells look like identifiers or paths, whose fields may have a meaning."""
        cells = self.cells.names
        if len(cells) <= MAX_PLAIN_CATEGORIES:
            return False
        pattern = _TEXT_CODE if self.numbers is None else _NUMERIC_CODE
        is_unique = self.numbers is None and len(cells) > len(self.missing) / 2
        matches = (
            len(cell) <= MAX_CODE_LENGTH and bool(pattern.search(cell) or (is_unique and " " not in cell))
            for cell in cells
        )
        return 2 * sum(matches) > len(cells)

    @property
    def is_clip_time(self) -> bool:
        """Whether it holds a clip's start, end or duration, which cutting the clip makes obsolete."""
        return self.numbers is not None and bool(_CLIP_TIME_NAME.search(self.name.lower()))


def read_columns(corpus: Corpus, names: Sequence[str]) -> list[Column]:
    return [Column(name, Categories.from_values(cells)) for name, cells in corpus.iterate_columns(names)]


def get_unique_cue_name(finding: Finding, used_names: Container[str], columns: Sequence[Column]) -> str:
    """The name of `finding`, suffixed with `_derived` while it is in `used_names` or names another column."""
    name = finding.name
    reserved_names = {column.name.lower() for column in columns}
    if len(finding.columns) == 1:
        reserved_names.discard(finding.columns[0].lower())
    while name in used_names or name in reserved_names:
        name += "_derived"
    return name


def build_numeric_views(values: Sequence[float] | np.ndarray) -> list[View]:
    """Ranks for a monotonic effect, and bins for any other."""
    measures = Measures.from_columns(values)
    return [measures, Categories.from_quantiles(measures.values[:, 0])]


def build_column_cues(column: Column, is_group: bool, groups: np.ndarray | None = None) -> Iterator[Cue]:
    """The cue of the column's values, then those of its formatting and missingness if they vary.

    `groups` has each row's group.
    """
    name, source_columns = column.name.lower(), [column.name]
    finding = Finding(name, "metadata", f"The column {column.name}.", columns=source_columns)
    if column.missing.all():
        yield Cue(Finding(name, "metadata", finding.about, "skipped", "the column is empty", source_columns))
        return
    views, table_view = _build_column_views(column, is_group), None
    if column.is_code:
        views.append(Fields.from_cells(column.cells, None if is_group else groups))
        # Remedies for a column whose values repeat, such as a speaker, balance whole values.
        if is_group or (column.numbers is None and len(column.cells.names) <= len(column.missing) / 2):
            table_view = column.cells
    yield Cue(finding, views, table_view=table_view, is_group=is_group)

    filled = np.flatnonzero(~column.missing)
    spelling = _categorize_spelling(column, filled)
    if spelling.varies:
        description = f"How {column.name} is written (case, padding, decimal places), whatever it says."
        finding = Finding(f"{name}_spelling", "metadata", description, columns=source_columns)
        yield Cue(finding, [spelling], filled if column.missing.any() else None)
    if column.missing.any():
        finding = Finding(
            f"{name}_missing", "metadata", f"Whether {column.name} is filled in.", columns=source_columns
        )
        yield Cue(finding, [Categories(column.missing.astype(np.intp), ["filled", "missing"])])


def build_bookkeeping_cues(corpus: Corpus, groups: np.ndarray | None = None) -> Iterator[Cue]:
    """The pattern of the ids and media paths, and the order of the rows. `groups` has each row's group."""
    ids = [item.id for item in corpus.utterances]
    description = "The form of the id, each of its fields and characters, and the number that it ends in."
    if _are_row_numbers(ids):
        yield Cue(
            build_skipped_finding("id_pattern", "bookkeeping", description, "the ids only number the rows")
        )
    else:
        yield Cue(
            Finding("id_pattern", "bookkeeping", description),
            [*_build_id_views(ids), Fields.from_cells(Categories.from_values(ids), groups)],
        )
    yield from _build_media_path_cues(corpus, groups)

    position = np.arange(1, len(ids) + 1)
    # Bins detect rows sorted by class, and remainders detect round-robin order.
    period = len(corpus.task.classes) or 2
    remainders = Categories(position % period, [str(remainder) for remainder in range(period)])
    finding = Finding("row_order", "bookkeeping", "The item's position in the file.")
    yield Cue(finding, [*build_numeric_views(position), *([remainders] if len(ids) > period else [])])


def _build_media_path_cues(corpus: Corpus, groups: np.ndarray | None) -> Iterator[Cue]:
    """No cue if the paths only repeat the ids, which `id_pattern` tests. Cleaned clips are named by id."""
    paths = [] if corpus.cleaned_from else get_media_paths(corpus)
    rows = np.flatnonzero(list(map(bool, paths)))
    templates = {"".join(paths[row].rsplit(corpus.utterances[row].id, 1)) for row in rows.tolist()}
    if len(templates) < 2:
        return
    cells = Categories.from_values(paths[row] for row in rows.tolist())
    views = [_tokenize_cells(cells), Fields.from_cells(cells, None if groups is None else groups[rows])]
    description = "The media file's path: its directories, and each field and character of its name."
    yield Cue(
        Finding(MEDIA_PATH, "bookkeeping", description), views, rows if len(rows) < len(corpus) else None
    )


def _are_row_numbers(ids: Sequence[str]) -> bool:
    """Whether they count from 0, in the whole table or in each part's file."""
    counts: Counter[str] = Counter()
    for item_id in ids:
        part, _, number = item_id.rpartition("_")
        if part not in ("", *PARTS) or number != str(counts[part]):
            return False
        counts[part] += 1
    return True


def _build_id_views(ids: Sequence[str]) -> list[View]:
    tokens = [_TOKEN.findall(item_id.lower()) for item_id in ids]
    last_numbers = [
        next((float(token[:300]) for token in row[::-1] if token.isdecimal()), np.nan) for row in tokens
    ]
    prefix_length = next(
        (
            index
            for index, (first_character, last_character) in enumerate(zip(min(ids), max(ids), strict=False))
            if first_character != last_character
        ),
        0,
    )
    first_characters = Categories.from_values(
        f"starts with {item_id[: prefix_length + 1]}" for item_id in ids
    )
    last_characters = Categories.from_values(f"ends in {item_id[-1:]}" for item_id in ids)
    return [
        _categorize_formats(Categories.from_values(ids)),
        Words.from_tokens(tokens),
        *build_numeric_views(last_numbers),
        first_characters,
        last_characters,
    ]


def _build_column_views(column: Column, is_group: bool) -> list[View]:
    if is_group:
        return [column.cells]
    if column.numbers is not None:
        rank_view, bins = build_numeric_views(column.numbers)
        if column.categories is None:
            return [rank_view, bins]
        if len(column.cells.names) == 2:
            return [column.cells]
        return [rank_view, column.cells] if len(column.cells.names) <= 12 else [rank_view, bins, column.cells]
    if len(column.cells.names) <= len(column.missing) / 2:
        return [column.cells]
    # Free text and paths rarely repeat, but their tokens do.
    return [column.cells, _tokenize_cells(column.cells)]


def _tokenize_cells(cells: Categories) -> Words:
    tokens = [_TOKEN.findall(cell.lower()) for cell in cells.names]
    return Words.from_tokens([tokens[code] for code in cells.codes.tolist()])


def _categorize_spelling(column: Column, rows: np.ndarray) -> Categories:
    used_codes, codes = renumber_codes(column.cells.codes[rows])
    cells = Categories(codes, [column.cells.names[code] for code in used_codes.tolist()])
    if column.numbers is not None:
        return _categorize_formats(cells)
    # In a text column, case is a separate cue only if one value occurs in several cases.
    has_case_variants = len({cell.lower() for cell in cells.names}) < len(cells.names)
    return cells.map_names(_classify_case(cell) if has_case_variants else "" for cell in cells.names)


def _categorize_formats(cells: Categories) -> Categories:
    """Group cells by format, and name each format after its first cell.

    Sign and magnitude are not part of the format, nor is the exact length of a full-precision number.
    """

    def mask_digits(match: re.Match[str]) -> str:
        return match[0][0] + "9" * min(len(match[0]) - 1, 10) if match[1] else "09" if match[2] else "9"

    @cache
    def get_format(pattern: str) -> str:
        return _LETTERS.sub("a", _DIGITS.sub(mask_digits, pattern.lstrip("-−")))

    name_by_format: dict[str, str] = {}
    # Only zeros are distinguished from other digits, so few patterns reach the regular expressions.
    formats = (get_format(cell.translate(_TO_NINES)) for cell in cells.names)
    return cells.map_names(
        name_by_format.setdefault(cell_format, f"like {cell}")
        for cell_format, cell in zip(formats, cells.names, strict=True)
    )


def _classify_case(cell: str) -> str:
    return "UPPER CASE" if cell.isupper() else "lower case" if cell.islower() else "Mixed case"


def _parse_number(cell: str) -> float | None:
    if _DATE.match(cell):
        try:
            return (datetime.fromisoformat(cell).replace(tzinfo=None) - datetime.min).total_seconds() / 86400
        except ValueError:
            return None
    return parse_time(cell)
