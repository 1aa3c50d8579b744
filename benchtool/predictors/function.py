"""A predictor that is the user's Python function."""

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from benchtool.components import Component
from benchtool.datasets.corpus import Task
from benchtool.errors import BenchtoolError, format_list
from benchtool.predictors.backend import Answer, Backend, Reply, SaveReply
from benchtool.predictors.labels import build_label_matrix
from benchtool.predictors.sample import Sample
from benchtool.progress import track
from benchtool.scoring.free_text import ReplyParser
from benchtool.scoring.predictions import has_conventional_order, parse_class
from benchtool.scoring.unanswered import REFUSED, UNPARSABLE
from benchtool.settings import bounded


@dataclass(frozen=True)
class FunctionOptions:
    concurrency: int = bounded(1, 1)
    """The number of threads that call the function."""


class FunctionBackend(Backend):
    def __init__(self, component: Component, task: Task, options: FunctionOptions) -> None:
        self.name, self.options = component.name, options
        self._component, self._task, self._parser = component, task, ReplyParser.from_task(task)

    def get_identity(self) -> Any:
        return self.name, self._component.source_digest, self._component.object_digest

    def request_replies(self, samples: Sequence[Sample], save_reply: SaveReply) -> None:
        function: Callable[[Sample], Any] = self._component.load_object()

        def call_function(index: int) -> None:
            reply = {"value": self._convert_to_json(function(replace(samples[index])))}
            self.decode_reply(reply)  # An invalid value raises before it is cached.
            save_reply(index, reply)

        description = f"Calling {self.name}"
        with self._component.track_state(), ThreadPoolExecutor(self.options.concurrency) as pool:
            if self.options.concurrency == 1:  # The caller's thread keeps its debugger and torch's modes.
                for index in track(range(len(samples)), description):
                    call_function(index)
                return
            try:
                futures = [pool.submit(call_function, index) for index in range(len(samples))]
                for future in track(as_completed(futures), description, len(futures)):
                    future.result()
            finally:
                pool.shutdown(cancel_futures=True)

    def decode_reply(self, reply: Reply) -> Answer:
        value, task = reply["value"], self._task
        if value is None:
            return Answer(None, REFUSED)
        if isinstance(value, dict):
            return self._decode_probabilities(value)
        if task.classes and (index := parse_class(task, str(value))) is not None:
            return Answer(np.eye(len(task.classes))[index])
        if isinstance(value, str):
            return Answer.from_outputs(self._parser.parse_outputs(value), value)
        if not math.isfinite(value):
            return Answer(None, UNPARSABLE, str(value))
        if not task.classes and not isinstance(value, bool):
            return Answer(np.array([float(value)]))
        if len(task.classes) == 2 and has_conventional_order(task) and 0 <= value <= 1:
            return Answer(np.array([1.0 - value, value]))
        raise self._build_value_error(value)

    def _decode_probabilities(self, probability_by_label: dict[str, float]) -> Answer:
        labels, values = list(probability_by_label), np.array(list(probability_by_label.values()))
        matrix = build_label_matrix(self._task, labels)
        if not np.isfinite(values).all():
            return Answer(None, UNPARSABLE, str(probability_by_label))
        if matrix is None or not len(values) or values.min() < 0:
            raise self._build_value_error(probability_by_label)
        if len(labels) == 1 and len(self._task.classes) == 2 and values[0] <= 1:
            return Answer(values[0] * matrix[0] + (1 - values[0]) * (1 - matrix[0]))
        if not values.sum():
            return Answer(None, UNPARSABLE, str(probability_by_label))
        return Answer(values / values.sum() @ matrix)

    def _convert_to_json(self, value: Any) -> Any:
        """`value` with NumPy's and torch's scalars as Python's."""
        if isinstance(value, Mapping):
            try:
                return {str(label): float(probability) for label, probability in value.items()}
            except (TypeError, ValueError):
                raise self._build_value_error(value) from None
        if hasattr(value, "item") and math.prod(getattr(value, "shape", ())) == 1:
            value = value.item()
        if not isinstance(value, str | int | float | None):
            raise self._build_value_error(value)
        return value

    def _build_value_error(self, value: Any) -> BenchtoolError:
        expected = (
            f"a class name ({format_list(self._task.classes, 20)}), a dictionary of their probabilities"
            if self._task.classes
            else "a score"
        )
        return BenchtoolError(f"{self.name} returned {value!r:.200}. It must return {expected}, or None.")
