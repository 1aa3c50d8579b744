"""Mapping a model's own labels to a task's classes or scale."""

import re
from collections.abc import Sequence

import numpy as np

from benchtool.datasets.corpus import Task
from benchtool.datasets.tables import parse_number
from benchtool.scoring.free_text import POLARITIES, ReplyParser, get_bin_centers
from benchtool.scoring.predictions import parse_class


def build_label_matrix(task: Task, labels: Sequence[str]) -> np.ndarray | None:
    """(labels, outputs), which turns the labels' probabilities into the task's outputs.

    For classes, each label must name one. For scores, the labels are numbers, or polarities that stand for
    equal-width bins of the scale. None if a label has no meaning in `task`.
    """
    names = [label.lower().replace("_", " ").strip() for label in labels]
    if task.classes:
        parser, indices = ReplyParser.from_task(task), []
        for label, name in zip(labels, names, strict=True):
            # LABEL_1 is transformers' name for the class with the number 1.
            index = parse_class(task, re.sub(r"^LABEL_(?=\d+$)", "", label))
            indices.append(parser.parse_index(name) if index is None else index)
        return None if None in indices else np.eye(len(task.classes))[np.array(indices, int)]
    if None not in (scores := [parse_number(name) for name in names]):
        return np.array(scores)[:, None]
    if not {"negative", "positive"} <= set(names) <= set(POLARITIES):
        return None
    ordered_names = [name for name in POLARITIES if name in names]
    return get_bin_centers(task, len(ordered_names))[[ordered_names.index(name) for name in names], None]
