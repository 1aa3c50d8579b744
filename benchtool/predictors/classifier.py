"""`hf:REPO` for a text or audio classifier."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched
from typing import Any

import numpy as np

from benchtool import pretrained
from benchtool.datasets.corpus import Task
from benchtool.devices import disable_tf32
from benchtool.errors import BenchtoolError, format_list
from benchtool.media.decode import SAMPLE_RATE
from benchtool.predictors.backend import Answer, Backend, Reply, SaveReply
from benchtool.predictors.labels import build_label_matrix
from benchtool.predictors.prompt import normalize_case
from benchtool.predictors.sample import Sample
from benchtool.progress import track

CLASSIFIER_VERSION = 1
"""Part of the key of cached logits. Raise it when a classifier's input changes."""
TEXT_BATCH_SIZE = 16
MAX_TEXT_TOKENS = 512


@dataclass(frozen=True)
class ClassifierOptions:
    labels: tuple[str, ...] = ()
    """What each output means, in the model's order. By default, the names in its configuration."""


class ClassifierBackend(Backend):
    reads_context = False

    def __init__(
        self,
        name: str,
        modality: str,
        model_labels: Sequence[str],
        task: Task,
        options: ClassifierOptions,
        device: str,
        precision: str,
    ) -> None:
        self.name, self.options, self.modalities = name, options, (modality,)
        self.reads_metadata = modality == "text"
        self._device, self._precision = device, precision
        self._is_regressor = len(model_labels) == 1 and not task.classes
        labels = options.labels or model_labels
        self._label_matrix = build_label_matrix(task, labels)
        if not self._is_regressor and (
            self._label_matrix is None or not 1 < len(labels) == len(model_labels)
        ):
            expected = f"one of the classes {format_list(task.classes, 20)}" if task.classes else "a score"
            raise BenchtoolError(
                f"{name} has the outputs {format_list(model_labels, 20)}. Each of two or more outputs "
                f"must stand for {expected}. List their meanings in order, with --set labels=A,B."
            )

    def get_identity(self) -> Any:
        return pretrained.get_revision(self.name), self._precision, CLASSIFIER_VERSION

    def request_replies(self, samples: Sequence[Sample], save_reply: SaveReply) -> None:
        import torch

        is_text, order = (
            self.modalities == ("text",),
            sorted(range(len(samples)), key=lambda index: len(samples[index].text)),
        )
        if is_text:
            pretrained.check_vocabulary(self._preprocessor, list(map(_format_text, samples)), self.name, None)
        # Padding changes the outputs of speech models with group normalization, and needs a padding token.
        is_batched = (
            is_text and self._preprocessor.pad_token and self._network.config.pad_token_id is not None
        )
        for indices in track(
            list(batched(order, TEXT_BATCH_SIZE if is_batched else 1)), f"Running {self.name}"
        ):
            inputs = (
                self._encode_texts([samples[index] for index in indices])
                if is_text
                else self._encode_audio(samples[indices[0]])
            )
            with torch.inference_mode(), disable_tf32():
                logits = self._network(**inputs.to(self._network.device)).logits
            for index, row in zip(indices, logits.float().tolist(), strict=True):
                save_reply(index, row)

    def decode_reply(self, reply: Reply) -> Answer:
        logits = np.array(reply, float)
        if self._is_regressor:
            return Answer.from_outputs(logits)
        probabilities = np.exp(logits - logits.max())
        return Answer.from_outputs(probabilities / probabilities.sum() @ self._label_matrix)

    def _encode_texts(self, samples: Sequence[Sample]) -> Any:
        max_length = min(self._preprocessor.model_max_length, MAX_TEXT_TOKENS)
        return self._preprocessor(
            list(map(_format_text, samples)),
            padding=len(samples) > 1,
            truncation=True,
            max_length=max_length,
            return_tensors="pt",
        )

    def _encode_audio(self, sample: Sample) -> Any:
        audio, sample_rate = replace(sample).audio, self._preprocessor.sampling_rate
        if audio is not None and sample_rate != SAMPLE_RATE:
            import librosa

            audio = librosa.resample(audio, orig_sr=SAMPLE_RATE, target_sr=sample_rate)
        return self._preprocessor(audio, sampling_rate=sample_rate, return_tensors="pt").to(
            self._network.dtype
        )

    @cached_property
    def _preprocessor(self) -> Any:
        loader = "AutoTokenizer" if self.modalities == ("text",) else "AutoFeatureExtractor"
        return pretrained.load_pretrained(loader, self.name)

    @cached_property
    def _network(self) -> Any:
        loader = f"AutoModelFor{'Sequence' if self.modalities == ('text',) else 'Audio'}Classification"
        network = pretrained.load_pretrained(
            loader, self.name, (), dtype=pretrained.get_dtype(self._precision)
        )
        return network.to(pretrained.choose_device(self._device)).eval()


def _format_text(sample: Sample) -> str:
    """The line, after the value of each metadata column, as in `SHELDON: Bazinga.`"""
    return ": ".join([*filter(None, sample.meta.values()), normalize_case(sample.text)])
