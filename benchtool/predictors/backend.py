"""The interface that each kind of predictor implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from benchtool.predictors.prompt import Question
from benchtool.predictors.sample import Sample
from benchtool.scoring.free_text import is_refusal
from benchtool.scoring.unanswered import REFUSED, UNPARSABLE

type Reply = Any
"""What a model returned, as a JSON value other than null. It is cached before it is interpreted."""
type SaveReply = Callable[[int, Reply], None]
"""Stores the reply to the sample at an index. Any thread may call it."""


@dataclass(frozen=True)
class Answer:
    """An interpreted reply."""

    outputs: np.ndarray | None
    """The probability of each class, or one score. None if there is no usable answer."""
    status: str = ""
    """Why `outputs` is None: a value of `UNANSWERED_STATUSES`."""
    text: str = ""
    """The reply, if it was text."""

    @classmethod
    def from_outputs(cls, outputs: np.ndarray | None, text: str = "") -> Self:
        """The answer `outputs`. If they are None or not finite, `text` decides the status."""
        if outputs is not None and np.isfinite(outputs).all():
            return cls(outputs, "", text)
        return cls(None, REFUSED if is_refusal(text) else UNPARSABLE, text)


class Backend(ABC):
    """Sends samples to one model, and interprets its replies."""

    name: str
    """The model, as messages name it."""
    options: Any
    """A dataclass of the options that `--set` changes."""
    modalities: tuple[str, ...] = ("text", "audio", "video")
    """The modalities that the model can read."""
    question: Question | None = None
    """What a language model is asked."""
    reads_context = True
    reads_metadata = True
    is_calibrated = False
    """Whether replies are log-likelihoods, from which their mean on the training items is subtracted."""

    @abstractmethod
    def get_identity(self) -> Any:
        """Everything but the sample that determines a reply, as a JSON value."""

    def describe_input(self, sample: Sample) -> Any:
        """The content of `sample` that reaches the model, as a JSON value."""
        text = (
            self.question.build_prompt(sample)
            if self.question
            else (sample.text, sample.context, sample.meta)
        )
        return text, sample.compute_media_digest()

    def get_schema(self) -> dict[str, Any]:
        """What a run records about the model, under each modality of its `features`."""
        question = {"question": self.question.template or self.question.text} if self.question else {}
        return {"encoder": self.name} | question

    @abstractmethod
    def request_replies(self, samples: Sequence[Sample], save_reply: SaveReply) -> None:
        """Call `save_reply` as soon as each reply is complete.

        Media are read from a copy of each sample, so that they are released after its request.
        """

    @abstractmethod
    def decode_reply(self, reply: Reply) -> Answer: ...
