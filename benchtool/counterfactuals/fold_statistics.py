"""What interventions need to know about a fold: its predictive words, its speakers and its donors."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from benchtool.cues.views import Words
from benchtool.cues.words import score_words
from benchtool.datasets.corpus import Corpus, Utterance
from benchtool.datasets.split import Fold
from benchtool.scoring.metrics import to_class_indices
from benchtool.scoring.uncertainty import sum_by_group

PREDICTIVE_WORD_COUNT, MIN_WORD_FREQUENCY = 20, 5
MIN_SPEAKER_LINES = 3
SPEAKER_PRIOR_LINES = 2
"""A speaker's class frequencies are smoothed with this many lines of the overall frequencies."""


class SpeakerContrast(NamedTuple):
    name: str
    control_name: str
    """The speaker whose training labels differ most from those of `name`."""
    target_class: int
    """The class that is more frequent for `name` than for `control_name`."""


@dataclass(frozen=True, eq=False)
class FoldStatistics:
    corpus: Corpus
    """The dataset of the test items."""
    training_corpus: Corpus
    fold: Fold
    index: int

    @cached_property
    def test_items(self) -> list[Utterance]:
        return [self.corpus.by_id[item_id] for item_id in self.fold["test"] if item_id in self.corpus.by_id]

    @cached_property
    def predictive_words(self) -> list[str]:
        """The words whose association with the training labels is most significant."""
        if not (items := self._training_part.utterances):
            return []
        words = Words.from_tokens([item.terms for item in items])
        outcomes = self.corpus.task.encode_targets(np.array([item.label for item in items])).T
        strengths = np.max([abs(score_words(words.present, outcome, None)) for outcome in outcomes], 0)
        order = np.argsort(-strengths, kind="stable")
        indices = order[words.present.sum(axis=0)[order] >= MIN_WORD_FREQUENCY][:PREDICTIVE_WORD_COUNT]
        return [words.vocabulary[index] for index in indices]

    @cached_property
    def speaker_contrasts(self) -> dict[str, SpeakerContrast]:
        """By test item, for those whose speaker has `MIN_SPEAKER_LINES` training lines."""
        column, training_part = self.corpus.groups.speaker, self._training_part
        if not column or not training_part.utterances:
            return {}
        names, codes, counts = np.unique(
            training_part.get_groups(column), return_inverse=True, return_counts=True
        )
        indicators = np.eye(len(self.corpus.task.classes) or 2)[self._get_classes(training_part.utterances)]
        smoothed_counts = sum_by_group(codes, indicators) + SPEAKER_PRIOR_LINES * indicators.mean(0)
        frequencies = smoothed_counts / smoothed_counts.sum(1, keepdims=True)
        names, frequencies = names[counts >= MIN_SPEAKER_LINES], frequencies[counts >= MIN_SPEAKER_LINES]
        contrasts = {}
        for index, name in enumerate(names.tolist() if len(names) > 1 else ()):
            differences = frequencies[index] - frequencies
            distances = np.where(names == name, -1, abs(differences).sum(1))
            control_index = distances.argmax()
            contrasts[name.casefold()] = SpeakerContrast(
                name, str(names[control_index]), int(differences[control_index].argmax())
            )
        cells = zip(self.corpus.by_id, map(str.casefold, self.corpus.get_column(column)), strict=True)
        return {item_id: contrasts[cell] for item_id, cell in cells if cell in contrasts}

    def sample_donor(self, item: Utterance, same_class: bool, rng: np.random.Generator) -> Utterance | None:
        """Another test item, of the same class as `item` or of another. None if there is none."""
        is_same_class = self._test_classes == self._get_classes([item])[0]
        indices = np.flatnonzero(is_same_class == same_class)
        donors = (self.test_items[index] for index in rng.choice(indices, min(2, len(indices)), False))
        return next((donor for donor in donors if donor.id != item.id), None)

    @cached_property
    def _training_part(self) -> Corpus:
        return self.training_corpus.filter_ids(self.fold.get("train", ()), "not in the training part")

    @cached_property
    def _test_classes(self) -> np.ndarray:
        return self._get_classes(self.test_items)

    def _get_classes(self, items: list[Utterance]) -> np.ndarray:
        return to_class_indices(self.corpus.task, np.array([item.label for item in items]))
