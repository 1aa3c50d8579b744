"""The results of the counterfactual tests, and of exporting their variants."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from benchtool.counterfactuals.analysis import Cause, analyze_answers
from benchtool.counterfactuals.contrasts import Answers, collect_pairs, decode_answers
from benchtool.counterfactuals.fold_statistics import FoldStatistics
from benchtool.counterfactuals.intervention import CONTROL, Intervention
from benchtool.counterfactuals.model_input import ModelInput
from benchtool.counterfactuals.variants import VariantKey
from benchtool.datasets.corpus import Corpus, Task
from benchtool.result import Result

MANIFEST_FILE = "manifest.csv"
FLIPS_PER_TEST = 3
CONSTANT_SHARE = 0.9
MAX_PLAYER_SECONDS = 60

InputLoader = Callable[[VariantKey], ModelInput | None]


@dataclass(frozen=True)
class ShownVariant:
    answer: str
    text: str | None = None
    """Set if the edit changes the text."""
    audio_url: str | None = None
    """A `data:` URL, if the edit changes the audio."""


@dataclass(frozen=True)
class Flip:
    """An item whose answers for the control and for the edit differ."""

    test: str
    id: str
    text: str
    label: str
    before: ShownVariant
    after: ShownVariant


@dataclass(frozen=True)
class SkippedTest:
    name: str
    cue: str | None
    reason: str


@dataclass(frozen=True)
class CausalResults:
    causes: list[dict[str, Any]] = field(default_factory=list)
    """Each is a `Cause`."""
    skipped: list[SkippedTest] = field(default_factory=list)
    flips: list[Flip] = field(default_factory=list)
    emap: dict[str, Any] | None = None
    notes: list[str] = field(default_factory=list)

    @classmethod
    def from_answers(
        cls,
        interventions: Sequence[Intervention],
        folds: Sequence[FoldStatistics],
        answers: Answers,
        load_input: InputLoader,
        explain_absence: Callable[[Intervention], str],
    ) -> Self:
        """`explain_absence` gives the reason why `answers` has no variant of an intervention."""
        causes, answered_names = analyze_answers(interventions, folds, answers), {key[1] for key in answers}
        skipped = [
            SkippedTest(
                intervention.name,
                intervention.cue,
                "no pair of answers could be read"
                if intervention.name in answered_names
                else explain_absence(intervention),
            )
            for intervention in interventions
            if all(cause["name"] != intervention.name for cause in causes)
        ]
        flips = [
            flip
            for cause in causes
            if cause["cue"] and cause["verdict"] != "clear"
            for flip in _list_flips(cause, folds[0].corpus, answers, load_input)
        ]
        return cls(
            [dict(cause) for cause in causes],
            skipped,
            flips,
            notes=_describe_constant_answers(folds[0].corpus.task, answers),
        )


@dataclass(frozen=True, repr=False)
class CounterfactualExport(Result):
    corpus: Corpus
    path: Path
    split: str
    keys: list[VariantKey]
    skipped: dict[str, str]
    """By intervention, why it has no variant."""

    def describe(self) -> str:
        return f"{len(self.keys):,} variants of the test items of {self.corpus.name}, in {self.path}"

    def to_rows(self) -> list[dict[str, Any]]:
        counts = Counter(key.intervention for key in self.keys)
        return [{"test": name, "variants": count} for name, count in counts.items()]

    def to_dict(self) -> dict[str, Any]:
        return self.corpus.summary() | {
            "path": self.path,
            "manifest": self.path / MANIFEST_FILE,
            "split": self.split,
            "variants": {row["test"]: row["variants"] for row in self.to_rows()},
            "skipped": self.skipped,
        }


def _describe_constant_answers(task: Task, answers: Answers) -> list[str]:
    """A note if nearly all unedited items get one class, since such a model has few answers to flip."""
    counts = Counter(_format_answer(task, outputs) for key, outputs in answers.items() if not key.arm)
    return [
        f'The model answers "{answer}" for {count:,} of the {counts.total():,} unedited items, so a clear '
        "test says little about what it has learned."
        for answer, count in counts.items()
        if count >= CONSTANT_SHARE * counts.total()
    ]


def _list_flips(cause: Cause, corpus: Corpus, answers: Answers, load_input: InputLoader) -> list[Flip]:
    """The first flipped items. Those that the edit makes wrong come first."""
    pairs = collect_pairs(corpus, answers, cause["name"])[cause["arm"]]
    edited_errors, control_errors = (
        abs(pairs.decode(arm) - pairs.labels) for arm in (pairs.edited, pairs.control)
    )
    error_increases = edited_errors - control_errors
    keys: dict[str, VariantKey] = {}
    for index in sorted(np.flatnonzero(pairs.is_flipped), key=lambda index: not error_increases[index] > 0):
        keys.setdefault(pairs.keys[index].item_id, pairs.keys[index])
    return [
        Flip(
            cause["name"],
            item_id,
            corpus.by_id[item_id].text,
            _format_value(corpus.task, corpus.by_id[item_id].label),
            *_show_variants(corpus.task, [key._replace(arm=CONTROL), key], answers, load_input),
        )
        for item_id, key in list(keys.items())[:FLIPS_PER_TEST]
    ]


def _show_variants(
    task: Task, keys: Sequence[VariantKey], answers: Answers, load_input: InputLoader
) -> list[ShownVariant]:
    from benchtool.media.decode import SAMPLE_RATE
    from benchtool.media.inline import encode_inline_audio

    inputs = [model_input for key in keys if (model_input := load_input(key))]
    if len(inputs) < len(keys):
        return [ShownVariant(_format_answer(task, answers[key])) for key in keys]
    shows_text = len({model_input.text for model_input in inputs}) > 1
    shows_audio = len({model_input.get_source("audio").clip for model_input in inputs}) > 1
    return [
        ShownVariant(
            _format_answer(task, answers[key]),
            model_input.text if shows_text else None,
            encode_inline_audio(model_input.audio[-MAX_PLAYER_SECONDS * SAMPLE_RATE :])
            if shows_audio
            else None,
        )
        for key, model_input in zip(keys, inputs, strict=True)
    ]


def _format_answer(task: Task, outputs: np.ndarray) -> str:
    return _format_value(task, decode_answers(task, outputs[None])[0])


def _format_value(task: Task, value: float) -> str:
    if np.isnan(value):
        return "no readable answer"
    return task.classes[int(value)] if task.classes else f"{value:.2f}"
