"""Pairing a model's answers for an edit and its control, and the quantities that are compared."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypedDict

import numpy as np

from benchtool.counterfactuals.intervention import CONTROL, EDIT, NOISE, Measure
from benchtool.counterfactuals.paired import PairedEstimate, estimate_difference
from benchtool.counterfactuals.variants import VariantKey
from benchtool.cues.verdicts import MIN_GAP
from benchtool.datasets.corpus import Corpus, Task
from benchtool.scoring.jackknife import compute_wilson_interval
from benchtool.scoring.metrics import to_class_indices
from benchtool.scoring.uncertainty import sum_by_group

Answers = Mapping[VariantKey, np.ndarray]
"""Each variant's class probabilities, or its one score. NaN is an unparsable answer or a refusal."""


class Share(TypedDict):
    share: float
    interval: list[float]


@dataclass(frozen=True)
class Pairs:
    """The outputs for one arm and for the arm that it is compared with. An item may have several pairs."""

    corpus: Corpus
    keys: list[VariantKey]
    edited: np.ndarray
    """(pairs, outputs), as are `control` and `original`."""
    control: np.ndarray
    original: np.ndarray

    @cached_property
    def labels(self) -> np.ndarray:
        return np.array([self.corpus.by_id[key.item_id].label for key in self.keys])

    @cached_property
    def score_unit(self) -> float:
        """The change of a score that counts as 100 points: that between two equally frequent labels."""
        return 2 * float(np.std([item.label for item in self.corpus.utterances])) or 1.0

    @property
    def has_probabilities(self) -> bool:
        return bool(self.corpus.task.classes and ((self.edited > 0) & (self.edited < 1)).any())

    @cached_property
    def is_flipped(self) -> np.ndarray:
        tolerance = 0 if self.corpus.task.classes else MIN_GAP * self.score_unit
        return ~(abs(self.decode(self.edited) - self.decode(self.control)) <= tolerance)

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        return decode_answers(self.corpus.task, outputs)

    def mark_changes(self, outputs: np.ndarray) -> np.ndarray:
        """Whether each answer's class differs from that of the unedited item's."""
        original, classes = (
            np.where(np.isnan(values), -1, to_class_indices(self.corpus.task, np.nan_to_num(values)))
            for values in map(self.decode, (self.original, outputs))
        )
        return original != classes

    def average_by_item(self, values: np.ndarray) -> np.ndarray:
        codes = np.unique([key.item_id for key in self.keys], return_inverse=True)[1]
        return sum_by_group(codes, 1.0 * values) / np.bincount(codes)

    def estimate_share(self, flags: np.ndarray) -> Share:
        share = float((item_means := self.average_by_item(flags)).mean())
        return {"share": share, "interval": compute_wilson_interval(share, len(item_means))}


@dataclass(frozen=True)
class Contrast:
    """One measure of `pairs`, in one direction."""

    pairs: Pairs
    measure: Measure
    targets: np.ndarray
    """For a shift: each pair's class, or for scores 1 if the edit points to higher ones."""
    target_name: str | None = None
    """The name of that class, if it is the same for all pairs."""
    uses_probabilities: bool = False
    """The shift is in the class's probability, which can move far without changing an answer."""

    @property
    def is_score(self) -> bool:
        return not self.pairs.corpus.task.classes and self.measure != "changes"

    @property
    def unit(self) -> float:
        return self.pairs.score_unit if self.is_score else 1.0

    @property
    def effect_size(self) -> float:
        """A shift counts in either direction, and the other measures only if the edit increases them."""
        effect = self.estimate.difference / self.unit
        return abs(effect) if self.measure == "shift" else effect

    @cached_property
    def responses(self) -> dict[str, np.ndarray]:
        """By arm, the measured quantity for each item."""
        arms = {EDIT: self.pairs.edited, CONTROL: self.pairs.control}
        return {arm: self.pairs.average_by_item(self._measure_outputs(arms[arm])) for arm in arms}

    @cached_property
    def estimate(self) -> PairedEstimate:
        estimate = estimate_difference(self.responses[EDIT] - self.responses[CONTROL], self.unit)
        limit = np.inf if self.is_score else 1
        return estimate._replace(interval=np.clip(estimate.interval, -limit, limit).tolist())

    def supports(self, other: "Contrast") -> bool:
        """Whether this is the shift in probability that underlies the shift `other`, with the same sign."""
        is_same_shift = self.pairs is other.pairs and self.target_name == other.target_name
        return (
            self.uses_probabilities
            and is_same_shift
            and self.estimate.difference * other.estimate.difference > 0
        )

    def _measure_outputs(self, outputs: np.ndarray) -> np.ndarray:
        answers, labels = self.pairs.decode(outputs), self.pairs.labels
        if self.measure == "changes":
            return self.pairs.mark_changes(outputs)
        if self.measure == "error":
            return abs(answers - labels) if self.is_score else (answers != labels) * _balance_classes(labels)
        if self.uses_probabilities:
            return np.nan_to_num(outputs[np.arange(len(outputs)), self.targets])
        return answers * (2 * self.targets - 1) if self.is_score else answers == self.targets


def decode_answers(task: Task, outputs: np.ndarray) -> np.ndarray:
    """From (items, outputs) to class indices or scores. A row with NaN gives NaN."""
    return np.where(np.isnan(outputs).any(1), np.nan, task.decode_outputs(outputs))


def collect_pairs(corpus: Corpus, answers: Answers, name: str, reference: str = CONTROL) -> dict[str, Pairs]:
    """For each tested arm of the intervention `name`, its pairs with the arm `reference`.

    A pair without any answer is dropped. For classes, one missing answer counts as an answer of no class.
    """
    rows_by_arm = defaultdict(list)
    for key in sorted(key for key in answers if key.intervention == name and key.arm not in (CONTROL, NOISE)):
        if (control := answers.get(key._replace(arm=reference))) is not None:
            row = answers[key], control, answers.get(VariantKey(key.item_id), control * np.nan)
            if np.isnan(row[:2]).any(1).sum() < (2 if corpus.task.classes else 1):
                rows_by_arm[key.arm].append((key, row))
    return {
        arm: Pairs(
            corpus, [key for key, _ in rows], *np.array([row for _, row in rows], float).swapaxes(0, 1)
        )
        for arm, rows in sorted(rows_by_arm.items())
    }


def _balance_classes(labels: np.ndarray) -> np.ndarray:
    """Weights with a mean of 1, under which all classes in `labels` are equally frequent."""
    _, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return len(labels) / len(counts) / counts[codes]
