"""Parse a label column, and infer the task from it."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from benchtool.datasets.corpus import Label, Task
from benchtool.datasets.readers.columns import Columns
from benchtool.datasets.tables import (
    MISSING_VALUES,
    InputTable,
    collapse_whitespace,
    normalize_column_name,
    parse_number,
)
from benchtool.errors import BenchtoolError, format_list

MAX_CLASSES = 100
MAX_NUMBERED_CLASSES = 10
"""Integer labels with more distinct values than this are ambiguous: classes or scores."""
MAX_OUTLIER_SHARE = 0.02
"""Atypical labels in at most this share of the rows are treated as data entry errors."""

_BOOLEAN_BY_TEXT = {"true": 1, "yes": 1, "y": 1, "t": 1, "false": 0, "no": 0, "n": 0, "f": 0}


def parse_boolean(text: str) -> int | None:
    """Parse spellings such as TRUE, no and 1.0 to 1 or 0. Returns None for any other text."""
    number = parse_number(text)
    return (
        int(number)
        if number is not None and number in (0, 1)
        else _BOOLEAN_BY_TEXT.get(normalize_column_name(text).rstrip("."))
    )


def find_unlabelled_rows(
    table: InputTable, column: str, in_test: Sequence[bool], columns: Columns
) -> set[int]:
    """Find the rows that match `columns.unlabelled`, or else the rows of a test part with hidden labels.

    Datasets hide test labels by leaving all of them empty, or by setting all of them to -1. In a column with
    declared classes, any row without a class is unlabelled.
    """
    cells = [row[column] for row in table.rows]
    empty_rows = {row for row, cell in enumerate(cells) if not cell}
    if (marker := columns.unlabelled) is not None:
        number = parse_number(marker)
        marked_rows = {
            row
            for row, cell in enumerate(cells)
            if cell == marker or (number is not None and parse_number(cell) == number)
        }
        return set() if marker == "none" else empty_rows | marked_rows
    if column in table.class_names:
        return empty_rows
    numbers = {cell: parse_number(cell) for cell in set(cells)}
    minus_one_rows = {row for row, cell in enumerate(cells) if numbers[cell] == -1}
    missing_rows = {row for row, cell in enumerate(cells) if cell.lower() in MISSING_VALUES}
    test_rows = {row for row, is_test in enumerate(in_test) if is_test}
    if test_rows and test_rows in (missing_rows, minus_one_rows):
        return test_rows
    other_numbers = {number for number in numbers.values() if number != -1}
    # -1, 0 and 1 are the usual three classes of sentiment, unless only the test part has -1.
    are_class_indices = all(
        number is not None and number >= 0 and number.is_integer() for number in other_numbers
    )
    if (
        minus_one_rows
        and are_class_indices
        and (minus_one_rows <= test_rows or {0, 1, 2} <= other_numbers)
        and columns.task in (None, "auto")
    ):
        raise table.build_row_error(
            min(minus_one_rows),
            f"{column} is -1, and no label is below that or between it and 0. If -1 means that an item has "
            "no label, use --unlabelled=-1. If it is a label, use --unlabelled none",
            ["--unlabelled=-1"],
        )
    return set()


def read_labels(
    table: InputTable, column: str, kind: str = "auto"
) -> tuple[Task, list[Label], tuple[str, ...]]:
    """Return the task, the label of each row, and notes on outliers. `kind` is the `task` option."""
    if kind not in ("auto", "classification", "regression"):
        raise BenchtoolError(f"task must be 'auto', 'classification' or 'regression', got {kind!r}.")
    declared_names = table.class_names.get(column, ())
    if declared_names and kind == "regression" and None in map(parse_number, declared_names):
        indices = {name: str(index) for index, name in enumerate(declared_names)}
        table = replace(table, rows=[{column: indices.get(row[column], "")} for row in table.rows])
    kind = "classification" if declared_names and kind == "auto" else kind
    cells = [row[column] for row in table.rows]
    if not cells:
        raise BenchtoolError(f"{table.path}: no row has a label in {column}.")
    for row, cell in enumerate(cells):
        if not cell or (kind != "classification" and cell.lower() in MISSING_VALUES):
            problem = f"{column} is {cell!r}, which is no label" if cell else f"{column} is empty"
            advice = "Fill it in, or have such items predicted and not scored"
            raise table.build_row_error(row, f"{problem}. {advice}", [f"--unlabelled={cell or 'empty'}"])
    distinct_cells = set(cells)
    numbers = {cell: number for cell in distinct_cells if (number := parse_number(cell)) is not None}
    values = set(numbers.values())
    booleans = {cell: parse_boolean(cell) for cell in distinct_cells}
    non_boolean_rows = [row for row, cell in enumerate(cells) if booleans[cell] is None]
    if kind == "auto" and {0, 1} <= set(booleans.values()) and _are_outliers(non_boolean_rows, cells):
        raise table.build_row_error(
            non_boolean_rows[0],
            f"{column} is {cells[non_boolean_rows[0]]!r}, and nearly all others are 0 or 1, true or false. "
            "Correct it, or accept it with --task",
        )
    are_scores = len(values) > MAX_NUMBERED_CLASSES or any(not value.is_integer() for value in values)
    is_mostly_numeric = 2 * sum(cell in numbers for cell in cells) > len(cells)

    are_non_negative_integers = all(value.is_integer() and value >= 0 for value in values)
    if (
        kind == "auto"
        and is_mostly_numeric
        and are_non_negative_integers
        and MAX_NUMBERED_CLASSES < len(values) <= MAX_CLASSES
    ):
        raise BenchtoolError(
            f"{table.path}: {column} has {len(values)} different whole numbers, from {min(values):g} to "
            f"{max(values):g}. They could be classes or scores. Say which, with --task classification or "
            "--task regression.",
            add=["--task", "classification"],
        )
    labels: list[Label]
    if kind == "regression" or (kind == "auto" and are_scores and is_mostly_numeric):
        labels = [table.get_number(row, column) for row in range(len(cells))]
        task = Task(limit=_infer_sentiment_limit(values), scale=(min(values), max(values)))
        outlier_rows = [row for row, label in enumerate(labels) if min(values) < 0 and abs(label) > 3]
        outlier_description = "is outside -3 to 3, so the scores are not treated as sentiment"
    else:
        if declared_names:
            class_by_cell = _normalize_declared_names(table, column, distinct_cells)
        elif not non_boolean_rows:
            class_by_cell = {cell: str(booleans[cell]) for cell in distinct_cells}
        elif len(numbers) == len(distinct_cells) or (kind == "auto" and is_mostly_numeric):
            class_by_cell = {cell: f"{table.get_number(row, column):.15g}" for row, cell in enumerate(cells)}
        else:
            class_by_cell = _normalize_class_names(cells)
        classes = list(dict.fromkeys(class_by_cell.values()))
        if not declared_names:
            classes.sort(key=lambda name: (parse_number(name) or 0, name))
        if len(classes) > MAX_CLASSES:
            raise BenchtoolError(
                f"{table.path}: {column} has {len(classes):,} classes ({format_list(classes, 3)}), and the "
                f"limit is {MAX_CLASSES}. Name the column of labels with --label-column."
            )
        index_by_class = {name: index for index, name in enumerate(classes)}
        labels = [index_by_class[class_by_cell[cell]] for cell in cells]
        task, counts = Task(classes=tuple(classes)), Counter(labels)
        outlier_rows = [row for row, label in enumerate(labels) if counts[label] == 1]
        outlier_description = "is a class that no other row has"
    if len(set(labels)) < 2:
        raise BenchtoolError(
            f"{table.path}: {column} is {cells[0]!r} in every row ({table.lines[0]} to {table.lines[-1]}), "
            "so there is nothing to predict."
        )
    outlier_list = format_list(f"row {table.lines[row]} ({cells[row]})" for row in outlier_rows)
    return (
        task,
        labels,
        (f"{column} {outlier_description}: {outlier_list}.",) if _are_outliers(outlier_rows, cells) else (),
    )


def _normalize_class_names(cells: list[str]) -> dict[str, str]:
    """Map each cell to its class name. Unicode variants of a name get its most frequent spelling."""
    names = {
        cell: collapse_whitespace(cell.lower()).rstrip(".") or cell
        for cell, _ in Counter(cells).most_common()
    }
    spelling_by_form: dict[str, str] = {}
    return {
        cell: spelling_by_form.setdefault(unicodedata.normalize("NFKC", name), name)
        for cell, name in names.items()
    }


def _normalize_declared_names(table: InputTable, column: str, cells: set[str]) -> dict[str, str]:
    """Map each declared name that is among `cells` to its class name, in the declared order."""
    class_by_cell = _normalize_class_names([name for name in table.class_names[column] if name in cells])
    counts = Counter(class_by_cell.values())
    if clashing_names := [cell for cell, name in class_by_cell.items() if counts[name] > 1]:
        raise BenchtoolError(
            f"{table.path}: {column} declares the classes {format_list(clashing_names)}, whose names are "
            "equal apart from letter case. Rename them."
        )
    return class_by_cell


def _are_outliers(rows: list[int], cells: list[str]) -> bool:
    return 0 < len(rows) <= max(1, MAX_OUTLIER_SHARE * len(cells)) and len(cells) > 5


def _infer_sentiment_limit(scores: set[float]) -> float | None:
    """Return the sentiment bound (1 for CH-SIMS, 3 for MOSI) if `scores` have both signs and fit one."""
    if not min(scores) < 0 < max(scores):
        return None
    return next((limit for limit in (1.0, 3.0) if max(map(abs, scores)) <= limit), None)
