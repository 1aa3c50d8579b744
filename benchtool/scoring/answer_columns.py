"""Reading a model's answers from a table: classes, scores, probabilities, logits, free text or rankings."""

import ast
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from benchtool.datasets.corpus import Task
from benchtool.datasets.tables import InputTable, parse_number
from benchtool.errors import BenchtoolError, format_list
from benchtool.scoring.free_text import ReplyParser, is_refusal
from benchtool.scoring.predictions import (
    has_conventional_order,
    list_probability_headings,
    parse_class,
    read_column,
    read_probabilities,
    resolve_class_order,
)
from benchtool.scoring.unanswered import REFUSED, UNANSWERED_STATUSES, UNPARSABLE

Kind = Literal["labels", "probabilities", "text"]

ANSWER_COLUMNS = (
    *("prediction", "pred", "predicted", "predicted_label", "pred_label", "y_pred"),
    *("response", "reply", "output", "completion", "answer"),
)
"""The first of these that a table has holds the answers. `answer` is last, since it can be the true label."""
LOGIT_COLUMNS = ("logits", "logit")
PROBABILITY_LIST_COLUMNS = ("probabilities", "probs")

_RANK_SEPARATOR = re.compile(r"[,;>\n]|(?:^|\s)\d+[.)]\s")


@dataclass(frozen=True)
class TableAnswers:
    """The answer in each row of a table."""

    values: np.ndarray
    """Class indices or scores. The value of an unanswered row is meaningless."""
    statuses: np.ndarray
    """Empty, or the value of `UNANSWERED_STATUSES` that says why the row has no answer."""
    probabilities: np.ndarray | None = None
    signs_only: bool = False
    notes: tuple[str, ...] = ()
    """Choices that the user should know of."""


def list_answer_headings(task: Task) -> list[str]:
    """The headings that can hold answers, to pass to `read_table` as optional columns."""
    return [
        *ANSWER_COLUMNS,
        *LOGIT_COLUMNS,
        *PROBABILITY_LIST_COLUMNS,
        "logit_0",
        "p_0",
        *list_probability_headings(task),
    ]


def read_outputs(
    table: InputTable, task: Task, classes: Sequence[str] = (), kind: Kind | None = None
) -> np.ndarray:
    """(rows, outputs): class probabilities or one score, with NaN in each unanswered row.

    A row is one-hot if it has no probabilities, or if its stated class is not their maximum.
    """
    answers = read_answers(table, task, classes, kind)
    outputs = task.encode_targets(answers.values).astype(float)
    if answers.probabilities is not None:
        is_consistent = answers.probabilities.argmax(1) == answers.values
        outputs[is_consistent] = answers.probabilities[is_consistent]
    outputs[answers.statuses != ""] = np.nan
    return outputs


def read_answers(
    table: InputTable, task: Task, classes: Sequence[str] = (), kind: Kind | None = None
) -> TableAnswers:
    """The answers of `table`. `classes` and `kind` are those of `score`."""
    if kind not in (None, "labels", "probabilities", "text"):
        raise BenchtoolError(f"kind must be 'labels', 'probabilities' or 'text', got {kind!r}.")
    column = next((name for name in ANSWER_COLUMNS if name in table.columns), None)
    if column and kind == "probabilities":
        return _convert_probabilities(_read_positive_probabilities(table, column), task, classes)
    distribution = _read_distribution(table, task, classes) if task.classes or not column else None
    if column is None or (distribution and column == "answer"):
        if distribution is None:
            raise BenchtoolError(
                f"{table.path} has no column 'prediction'. It has: {format_list(table.columns, 20)}."
            )
        return distribution
    answers = _read_answer_column(table, task, column, classes, kind)
    if distribution is None:
        return (
            answers
            if column == "prediction"
            else replace(answers, notes=(f"The predictions are from the column {column}.",))
        )
    conflict_count = int(np.sum((answers.values != distribution.values) & (answers.statuses == "")))
    note = f"{column} is not the most probable class in {conflict_count:,} of {len(table.rows):,} rows"
    if conflict_count == len(table.rows) and column != "prediction":
        note += ", so it is ignored as another numbering. To score it instead, rename it to prediction."
        return replace(distribution, notes=(note,))
    notes = (f"{note}. It is what is scored.",) if conflict_count else ()
    return replace(answers, probabilities=distribution.probabilities, notes=notes)


def _read_answer_column(
    table: InputTable, task: Task, column: str, classes: Sequence[str], kind: Kind | None
) -> TableAnswers:
    """A column is free text if a cell is a sentence or a list. In any other, an invalid cell is refused."""
    cells, class_order = (
        [row[column] for row in table.rows],
        resolve_class_order(task, classes) if classes and task.classes else [],
    )
    text_cells = {
        cell
        for cell in set(cells)
        if parse_number(cell) is None and (not task.classes or parse_class(task, cell, class_order) is None)
    }
    if kind != "text" and (kind or not any(re.search(r"\s|[.!\]]$", cell) for cell in text_cells)):
        text_cells &= set(UNANSWERED_STATUSES)
    exact_rows = [row for row, cell in enumerate(cells) if cell not in text_cells]
    values, statuses = np.zeros(len(cells), int if task.classes else float), [""] * len(cells)
    values[exact_rows] = read_column(task, table.select_rows(exact_rows), column, classes)
    parser, signs_only = ReplyParser.from_task(task), False
    for row, cell in enumerate(cells):
        if cell not in text_cells:
            continue
        if (
            (entries := _parse_list(cell))
            and all(isinstance(entry, float) for entry in entries)
            and len(entries) > 1
        ):
            raise table.build_row_error(
                row, f"{column} is a list of numbers. Name the column logits or probabilities"
            )
        reply = _get_first_ranked(cell, parser)
        if task.classes and (index := parse_class(task, reply.rstrip("."), class_order)) is not None:
            values[row] = index
        elif (outputs := parser.parse_outputs(reply)) is not None:
            values[row] = task.decode_outputs(outputs[None])[0]
            signs_only |= not task.classes and parser.parse_index(reply) is not None
        else:
            statuses[row] = (
                cell if cell in UNANSWERED_STATUSES else REFUSED if is_refusal(cell) else UNPARSABLE
            )
    return TableAnswers(values, np.array(statuses), signs_only=signs_only)


def _get_first_ranked(cell: str, parser: ReplyParser) -> str:
    """The first entry of a list of labels, or else `cell` itself."""
    if (entries := _parse_list(cell)) and all(isinstance(entry, str | int) for entry in entries):
        return str(entries[0])
    names = [name for part in _RANK_SEPARATOR.split(cell.strip("[].")) if (name := part.strip())]
    is_ranking = len(names) > 1 and all(name.lower() in parser.task.classes for name in names)
    return names[0] if is_ranking else cell


def _parse_list(cell: str) -> list[object] | None:
    """A list in JSON's or Python's syntax, or numbers as NumPy and torch print them."""
    if not (match := re.fullmatch(r"(?:(?:tensor|array)\()?\[{1,2}(.*?)\]{1,2}\)?", cell, re.DOTALL)):
        return None
    numbers = [parse_number(part) for part in re.split(r"[\s,]+", match[1].strip())]
    try:
        return list(ast.literal_eval(f"[{match[1]}]")) if None in numbers or "," in cell else list(numbers)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return None


def _read_distribution(table: InputTable, task: Task, classes: Sequence[str]) -> TableAnswers | None:
    """The answers that the table's probabilities or logits give, if it has any."""
    if (probabilities := read_probabilities(task, table, classes)) is not None:
        return TableAnswers(probabilities.argmax(1), np.full(len(probabilities), ""), probabilities)
    column = next(
        (name for name in (*LOGIT_COLUMNS, "logit_0", *PROBABILITY_LIST_COLUMNS) if name in table.columns),
        None,
    )
    if "prediction" in table.columns:  # That column suffices, so values of an unknown layout are ignored.
        with suppress(BenchtoolError):
            return _read_list_column(table, task, column, classes) if column else None
        return None
    if task.classes and "p_0" in table.columns and not classes:
        raise _build_order_error(task, f"{table.path} has numbered probability columns")
    return _read_list_column(table, task, column, classes) if column else None


def _read_list_column(table: InputTable, task: Task, column: str, classes: Sequence[str]) -> TableAnswers:
    """The answers that a column of logits or of probabilities gives."""
    values = _read_number_lists(table, column)
    if column in PROBABILITY_LIST_COLUMNS:
        if len(invalid_rows := np.flatnonzero(((values < 0) | (values > 1)).any(1))):
            raise table.build_row_error(int(invalid_rows[0]), f"{column} must be from 0 to 1")
    elif values.shape[1] == 1 and not task.classes:
        return TableAnswers(values[:, 0], np.full(len(values), ""))
    else:
        logits = np.column_stack([0 * values, values]) if values.shape[1] == 1 else values
        values = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
    return _convert_probabilities(
        np.column_stack([1 - values, values]) if values.shape[1] == 1 else values, task, classes
    )


def _read_number_lists(table: InputTable, column: str) -> np.ndarray:
    """(rows, values), from a list or a number in each cell, or from the columns logit_0, logit_1, ..."""
    if column == "logit_0":
        columns = [name for index in range(len(table.columns)) if (name := f"logit_{index}") in table.columns]
        return np.array([[table.get_number(row, name) for name in columns] for row in range(len(table.rows))])
    lists: list[list[float | None]] = []
    for row, cells in enumerate(table.rows):
        lists.append([parse_number(str(value)) for value in _parse_list(cells[column]) or [cells[column]]])
        if None in lists[-1] or len(lists[-1]) != len(lists[0]):
            raise table.build_row_error(
                row,
                f"{column} is {cells[column][:80]!r}, and must be a list with a finite number for each class",
            )
    return np.array(lists)


def _read_positive_probabilities(table: InputTable, column: str) -> np.ndarray:
    """(rows, 2), from a column with the probability of the second class."""
    values = np.array([table.get_number(row, column) for row in range(len(table.rows))])
    if len(invalid_rows := np.flatnonzero((values < 0) | (values > 1))):
        raise table.build_row_error(
            int(invalid_rows[0]), f"{column} is {values[invalid_rows[0]]:g}, and must be from 0 to 1"
        )
    return np.column_stack([1 - values, values])


def _convert_probabilities(probabilities: np.ndarray, task: Task, classes: Sequence[str]) -> TableAnswers:
    """From (rows, classes) in the order of `classes`. For sentiment scores: negative, then positive."""
    statuses, count = np.full(len(probabilities), ""), probabilities.shape[1]
    if task.limit and count == 2:
        return TableAnswers(probabilities[:, 1] - 0.5, statuses, signs_only=True)
    if count != len(task.classes):
        raise BenchtoolError(
            f"The table has values for {count} classes, and the dataset has "
            f"{len(task.classes) or 'scores'}. A single probability requires two classes, or sentiment "
            "scores. Add a column p_NAME for each class."
        )
    if not (classes or has_conventional_order(task)):
        raise _build_order_error(
            task, "The classes' order is ambiguous (a single probability is of the second)"
        )
    probabilities = probabilities[:, np.argsort(resolve_class_order(task, classes or task.classes))]
    return TableAnswers(probabilities.argmax(1), statuses, probabilities)


def _build_order_error(task: Task, problem: str) -> BenchtoolError:
    return BenchtoolError(
        f"{problem}. List the classes from number 0 up with --classes: {format_list(task.classes, 20)}.",
        add=["--classes", "FIRST,SECOND"],
    )
