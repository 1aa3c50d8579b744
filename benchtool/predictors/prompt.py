"""The prompt that a language model receives, and the answers that it may give."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from benchtool.datasets.corpus import Task
from benchtool.errors import BenchtoolError, format_list
from benchtool.predictors.sample import Sample
from benchtool.scoring.free_text import ReplyParser, is_yes_no_task
from benchtool.settings import bounded

MAX_CONTEXT_WORDS = 80

_FIELD = re.compile(r"\{(\w+)\}")


@dataclass(frozen=True, kw_only=True)
class PromptOptions:
    question: str = ""
    answers: tuple[str, ...] = ()
    """One for each class, in the classes' order; for scores, from the lowest to the highest."""
    prompt: str = ""
    """A template of the whole prompt. One that has no field is used as the question."""


@dataclass(frozen=True, kw_only=True)
class FrameOptions:
    frame_count: int = bounded(4, 1, 256)
    frame_size: int = bounded(512, 32, 4096)
    """The maximum length of a frame's longer side, in pixels."""


@dataclass(frozen=True)
class Question:
    text: str
    answers: tuple[str, ...]
    task: Task
    template: str = ""

    @classmethod
    def from_task(cls, task: Task, options: PromptOptions) -> Self:
        """The question and answers in `options`, with defaults derived from `task`."""
        classes, template = task.classes, options.prompt if _FIELD.search(options.prompt) else ""
        if options.question and options.prompt and "{question}" not in template:
            raise BenchtoolError("question has no effect, since prompt is set and has no field {question}.")
        question = options.question or ("" if template else options.prompt)
        if is_yes_no_task(task) and not options.answers:
            return cls(
                question or f"Is the line {classes[1]}? Answer yes or no.", ("no", "yes"), task, template
            )
        default_answers = classes or (("negative", "neutral", "positive") if task.limit else ())
        selected_answers = options.answers or (
            default_answers if all(any(map(str.isalpha, name)) for name in default_answers) else ()
        )
        expected_count = max(len(classes or selected_answers), 2)
        if not len(set(selected_answers)) == len(selected_answers) == expected_count:
            subject = f"each of the classes {format_list(classes, 20)}" if classes else "low to high scores"
            raise BenchtoolError(
                f"A language model needs a different word for {subject}, in that order, as in: "
                "--set answers=negative,positive"
            )
        default_question = (
            "What is the sentiment of the line?" if task.limit else "Which word fits the line best?"
        )
        return cls(
            question or f"{default_question} Answer with one of: {', '.join(selected_answers)}.",
            selected_answers,
            task,
            template,
        )

    @cached_property
    def parser(self) -> ReplyParser:
        return ReplyParser(self.task, self.answers)

    def check_template(self, has_text: bool, columns: Sequence[str]) -> None:
        """The template must use the text and the metadata `columns` that the run records, and no others."""
        if not self.template:
            return
        fields, required = set(_FIELD.findall(self.template)), [*["text"] * has_text, *columns]
        available = [*required, *["context"] * has_text, "question"]
        if unknown := sorted(fields - set(available)):
            raise BenchtoolError(
                f"prompt has the field {{{unknown[0]}}}, and the fields are: {format_list(available, 20)}. "
                "A metadata column becomes a field with --set shortcuts=COLUMN."
            )
        if missing := [name for name in required if name not in fields]:
            raise BenchtoolError(
                f"prompt has no field {{{missing[0]}}}. Add it, or leave {missing[0]} out of "
                f"{'--modalities' if missing[0] == 'text' else 'shortcuts'}."
            )

    def build_prompt(self, sample: Sample) -> str:
        context = " ".join(" ".join(sample.context).split()[-MAX_CONTEXT_WORDS:])
        line = normalize_case(sample.text)
        if self.template:
            values = sample.meta | {"context": context, "text": line, "question": self.text}
            return _FIELD.sub(lambda field: values[field[1]], self.template)
        parts = [("context", context), *sample.meta.items(), ("line", line)]
        header = "".join(f"{name.capitalize()}: {value}\n" for name, value in parts if value)
        return f"{header}\n{self.text}" if header else self.text

    def decode_likelihoods(self, likelihoods: np.ndarray) -> np.ndarray:
        """Class probabilities, or the expected score when the answers are equal-width bins of the scale."""
        probabilities = np.exp(likelihoods - likelihoods.max(-1, keepdims=True))
        return self.parser.convert_probabilities(probabilities / probabilities.sum(-1, keepdims=True))


def normalize_case(text: str) -> str:
    """`text` in lower case if it is all capitals, as MOSI's transcripts are."""
    return text.lower() if text.isupper() else text
