"""`CachedPredictor`: asks a backend about items, and keeps each reply in the workspace."""

import logging
import math
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchtool.datasets.corpus import Corpus, Task, Utterance
from benchtool.datasets.split import Fold
from benchtool.digests import compute_digest
from benchtool.predictors.backend import Answer, Backend, Reply
from benchtool.predictors.sample import Sample
from benchtool.scoring.unanswered import FAILED
from benchtool.settings import Settings
from benchtool.storage.cache import ArtifactCache
from benchtool.storage.workspace import Workspace

ANSWER_DIRECTORY = "answers"
"""Separate from the workspace's cache, since an endpoint's replies cost money."""
MAX_CALIBRATION_ITEMS = 256
"""The maximum number of a fold's training items that calibrate its answers."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CachedPredictor:
    backend: Backend
    task: Task
    modalities: tuple[str, ...]
    settings: Settings
    dataset: str
    workspace_root: Path
    calibration_items: Sequence[Sequence[Utterance]] = ()
    """For each fold, the result of `select_calibration_items`. Empty unless the backend is calibrated."""

    def predict(self, corpus: Corpus, fold_indices: Sequence[int] | np.ndarray | None = None) -> np.ndarray:
        """(items, outputs): class probabilities or one score, and NaN for an item without a usable answer.

        `fold_indices` selects each item's calibration. Without it, the mean over the folds is used.
        """
        return stack_outputs(self.task, self.request_answers(corpus.utterances, fold_indices))

    def request_answers(
        self, items: Sequence[Utterance], fold_indices: Sequence[int] | np.ndarray | None = None
    ) -> list[Answer]:
        """The answer for each of `items`. No label is read."""
        folds = self.calibration_items
        replies = self._load_replies([*items, *(item for fold_items in folds for item in fold_items)])
        if folds:
            likelihoods, *by_fold = np.split(
                np.array(replies), np.cumsum([len(items), *map(len, folds[:-1])])
            )
            biases = np.array([fold_likelihoods.mean(0) for fold_likelihoods in by_fold])
            replies = list(
                likelihoods
                - (biases.mean(0) if fold_indices is None else biases[np.asarray(fold_indices, int)])
            )
        return [
            Answer(None, FAILED) if reply is None else self.backend.decode_reply(reply) for reply in replies
        ]

    def invalidate_replies(self) -> None:
        """Stop using this predictor's cached replies on this dataset, including those to edited items."""
        self._cache[self._get_generation_key()] = uuid.uuid4().hex

    @property
    def _cache(self) -> ArtifactCache:
        return ArtifactCache(self.workspace_root / ANSWER_DIRECTORY)

    def _get_generation_key(self) -> str:
        return compute_digest("generation", self.backend.get_identity(), self.dataset)

    def _load_replies(self, items: Sequence[Utterance]) -> list[Reply | None]:
        """Request the replies that are not cached. Items with equal content share one request."""
        backend, cache, columns = self.backend, self._cache, self.settings.shortcuts
        samples = [
            Sample.from_utterance(item, self.modalities, self.settings.context, columns) for item in items
        ]
        identity = backend.get_identity(), cache.get(self._get_generation_key())
        keys = [compute_digest(identity, backend.describe_input(sample)) for sample in samples]
        sample_by_key = dict(zip(keys, samples, strict=True))
        reply_by_key = {key: cache.get(key) for key in sample_by_key}
        # The order of the digests hides the dataset's order, which can follow the label.
        missing_keys = sorted(key for key, reply in reply_by_key.items() if reply is None)

        def save_reply(index: int, reply: Reply) -> None:
            cache[missing_keys[index]] = reply_by_key[missing_keys[index]] = reply

        counts = f"{len(missing_keys):,}", backend.name, f"{len(reply_by_key) - len(missing_keys):,}"
        log.info("%s requests to %s; %s answers are cached", *counts)
        if missing_keys:
            backend.request_replies([sample_by_key[key] for key in missing_keys], save_reply)
        return [reply_by_key[key] for key in keys]


def get_workspace_cache(workspace_root: Path) -> ArtifactCache:
    return Workspace(workspace_root).cache


def select_calibration_items(corpus: Corpus, folds: Sequence[Fold]) -> list[list[Utterance]]:
    """Evenly spaced training items of each fold."""
    return [
        [
            corpus.by_id[item_id]
            for item_id in fold["train"][:: math.ceil(len(fold["train"]) / MAX_CALIBRATION_ITEMS)]
        ]
        for fold in folds
    ]


def stack_outputs(task: Task, answers: Sequence[Answer]) -> np.ndarray:
    """(answers, outputs), with NaN for an answer that has none."""
    outputs = np.full((len(answers), len(task.classes) or 1), np.nan)
    for row, answer in enumerate(answers):
        if answer.outputs is not None:
            outputs[row] = answer.outputs
    return outputs
