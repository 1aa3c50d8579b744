"""How labels and probabilities are spelled in tables of predictions."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from benchtool.datasets.corpus import SARCASM, Label, Task
from benchtool.datasets.readers.labels import parse_boolean
from benchtool.datasets.tables import InputTable, normalize_column_name, parse_number
from benchtool.errors import BenchtoolError, format_list
from benchtool.scoring.free_text import is_yes_no_task

_PREFIXES = ("p", "prob", "probability")


def format_labels(task: Task, labels: np.ndarray) -> list[str | Label]:
    """Scores and sarcasm's 0 and 1 as they are, and other classes by name."""
    if not task.is_classification:
        return labels.tolist()
    return [int(label) if task == SARCASM else task.classes[int(label)] for label in labels]


def get_probability_columns(task: Task) -> list[str]:
    """A distinct column name for each class."""
    return _build_column_names("p", format_labels(task, np.arange(len(task.classes))))


def list_probability_headings(task: Task) -> list[str]:
    """The headings to pass to `read_table` as optional columns, so that it keeps their spelling."""
    return [column for prefix in _PREFIXES for column in _build_column_names(prefix, task.classes)]


def _build_column_names(prefix: str, classes: Sequence[object]) -> list[str]:
    """Classes such as `-` and `--`, whose `normalize_column_name` is equal, keep their exact spelling."""
    keys = [normalize_column_name(f"{prefix}_{name}") for name in classes]
    return [
        key if keys.count(key) == 1 else f"{prefix}_{name}" for key, name in zip(keys, classes, strict=True)
    ]


def read_column(task: Task, table: InputTable, column: str, order: Sequence[str] = ()) -> np.ndarray:
    """A column of scores, or of classes: by name, as yes or no, or by their index in `order`."""
    if not task.is_classification:
        return np.array([table.get_number(row, column) for row in range(len(table.rows))])
    cells = [row[column] for row in table.rows]
    class_order = resolve_class_order(task, order) if order else []
    index = {cell: parse_class(task, cell, class_order) for cell in set(cells)}
    for row, cell in enumerate(cells):
        if index[cell] is None:
            classes = format_list(format_labels(task, np.arange(len(task.classes))), 10)
            problem = f"{column} is {cell!r}, and must be a class ({classes})"
            if (parse_number(cell) or 0) % 1:
                raise table.build_row_error(
                    row, f"{problem}. If it is a probability, set --kind", ["--kind", "probabilities"]
                )
            if parse_number(cell) is not None and not order and parse_number(task.classes[0]) is None:
                advice = "To use numbers, list the classes from number 0 up with --classes, in your own order"
                raise table.build_row_error(row, f"{problem}. {advice}", ["--classes", "FIRST,SECOND"])
            advice = "To read the column as free text, and count such cells as errors, use --kind text"
            raise table.build_row_error(row, f"{problem}. {advice}", ["--kind", "text"])
    return np.array([index[cell] for cell in cells])


def read_probabilities(task: Task, table: InputTable, order: Sequence[str] = ()) -> np.ndarray | None:
    """(rows, classes), if the table has a column for each class, as p_NAME or prob_NAME.

    With `order`, the columns p_0, p_1, ... are the classes at those indices of `order`.
    """
    namings: list[Sequence[object]] = [format_labels(task, np.arange(len(task.classes))), task.classes]
    if order and task.classes:
        namings.insert(0, np.argsort(resolve_class_order(task, order)).tolist())
    for prefix in _PREFIXES:
        for names in namings:
            columns = _build_column_names(prefix, names)
            if columns and set(columns) <= set(table.columns):
                return np.array(
                    [[table.get_number(row, column) for column in columns] for row in range(len(table.rows))]
                )
    return None


def find_label_conflicts(
    task: Task, cells: Sequence[str], labels: Sequence[Label], order: Sequence[str] = ()
) -> list[int]:
    """The indices of the `cells` that contradict `labels`, under the encoding that fits the most cells."""
    if not task.classes:
        return _find_score_conflicts(task, cells, np.array(labels))
    encodings = [
        {cell: parse_class(task, cell, class_order) for cell in set(cells)}
        for class_order in ([[], resolve_class_order(task, order)] if order else [[]])
    ]
    if not order and None in encodings[0].values():
        # An encoding of the user's own, such as numbers for named classes, must at least be one to one.
        class_by_cell: dict[str, int | None] = {}
        for (cell, label), _ in Counter(zip(cells, labels, strict=True)).most_common():
            if cell not in class_by_cell and label not in class_by_cell.values():
                class_by_cell[cell] = encodings[0][cell] if encodings[0][cell] is not None else int(label)
        encodings.append(class_by_cell)
    conflicts = (
        [index for index, cell in enumerate(cells) if encoding.get(cell) != labels[index]]
        for encoding in encodings
    )
    return min(conflicts, key=len)


def _find_score_conflicts(task: Task, cells: Sequence[str], labels: np.ndarray) -> list[int]:
    """A score may be rounded, or be reduced to its polarity as 0 and 1 or as -1, 0 and 1."""
    values = np.array([parse_number(cell) for cell in cells], float)
    if np.isnan(values).all():
        return []  # Class names, such as positive, have no defined relation to scores.
    is_whole = bool(np.all(values == values.round()))
    agreements = [np.abs(values - labels) <= (0.5 if is_whole else 0.05) + 1e-6]
    if set(values) <= {-1, 0, 1}:
        is_positive, is_neutral = labels > task.middle, labels == task.middle
        agreements.append(is_neutral | ((values > 0) == is_positive))
    return np.flatnonzero(~max(agreements, key=np.sum)).tolist()


def resolve_class_order(task: Task, order: Sequence[str]) -> list[int]:
    """The task's index of each class in `order`, which must name them all."""
    indices = [parse_class(task, name, []) for name in order]
    if sorted(-1 if index is None else index for index in indices) != list(range(len(task.classes))):
        raise BenchtoolError(f"--classes must name each class once: {format_list(task.classes, 20)}.")
    return [index or 0 for index in indices]


def has_conventional_order(task: Task) -> bool:
    """Whether a list of values for each class needs no --classes: they are numbers, or `not X` and `X`."""
    return is_yes_no_task(task) or all(name.isdecimal() for name in task.classes)


def parse_class(task: Task, cell: str, class_order: Sequence[int] = ()) -> int | None:
    """The index of the class that `cell` spells exactly. With a `class_order`, a number indexes that."""
    name, number = " ".join(cell.lower().split()), parse_number(cell)
    if class_order and number is not None:
        return class_order[int(number)] if number in range(len(class_order)) else None
    if name in task.classes:
        return task.classes.index(name)
    if task in (SARCASM, Task(("0", "1"))):
        return parse_boolean(cell)
    values = [parse_number(name) for name in task.classes]
    return values.index(number) if number is not None and number in values else None
