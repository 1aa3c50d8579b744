"""`openai:NAME`: a chat model behind an OpenAI-compatible server. `endpoint_client` sends the requests."""

import base64
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from benchtool.datasets.corpus import Task
from benchtool.errors import BenchtoolError
from benchtool.media.encode import encode_wav
from benchtool.predictors.backend import Answer, Backend, Reply, SaveReply
from benchtool.predictors.prompt import FrameOptions, PromptOptions, Question
from benchtool.predictors.sample import Sample
from benchtool.scoring.unanswered import REFUSED
from benchtool.settings import bounded

REQUEST_VERSION = 1
"""Part of the key of cached replies. Raise it when `build_request` changes its output."""
TOP_LOGPROB_COUNT = 20
MIN_ANSWER_MASS = 0.5
"""Log-probabilities are used only if the answers hold this share of a token's probability."""


@dataclass(frozen=True, kw_only=True)
class EndpointOptions(PromptOptions, FrameOptions):
    base_url: str = ""
    max_tokens: int = bounded(64, 1)
    logprobs: bool = True
    concurrency: int = bounded(8, 1, 256)
    timeout: float = bounded(120.0, 0.01, 86_400)
    """Seconds for one attempt, from connecting to the last byte."""
    max_retries: int = bounded(5, 0)
    allow_failures: bool = False
    """Count a request that still fails after its retries as unanswered, instead of raising."""


class EndpointBackend(Backend):
    options: EndpointOptions
    question: Question

    def __init__(self, model: str, task: Task, options: EndpointOptions) -> None:
        _check_base_url(options.base_url)
        self.model, self.options = model, replace(options, base_url=options.base_url.rstrip("/"))
        self.name, self.question = f"{model} at {self.options.base_url}", Question.from_task(task, options)

    def get_identity(self) -> Any:
        options = self.options
        return (
            self.name,
            options.max_tokens,
            options.logprobs,
            options.frame_count,
            options.frame_size,
            REQUEST_VERSION,
        )

    def get_schema(self) -> dict[str, Any]:
        return super().get_schema() | {"encoder": self.model}

    def request_replies(self, samples: Sequence[Sample], save_reply: SaveReply) -> None:
        from benchtool.predictors.endpoint_client import EndpointClient

        options = self.options
        client = EndpointClient(options.base_url, options.concurrency, options.timeout, options.max_retries)
        client.send_requests(
            len(samples),
            lambda index: self.build_request(replace(samples[index])),
            save_reply,
            options.allow_failures,
        )

    def build_request(self, sample: Sample) -> dict[str, Any]:
        """The body of a chat completion. Audio is its own part, since servers can drop a video's sound."""
        parts: list[dict[str, Any]] = []
        for image in sample.read_frames(self.options.frame_count, self.options.frame_size):
            image.save(buffer := io.BytesIO(), "JPEG", quality=90)
            url = f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
            parts.append({"type": "image_url", "image_url": {"url": url}})
        if sample.audio is not None:
            data = base64.b64encode(encode_wav(sample.audio)).decode()
            parts.append({"type": "input_audio", "input_audio": {"data": data, "format": "wav"}})
        prompt = self.question.build_prompt(sample)
        return {
            "model": self.model,
            "messages": [
                {"role": "user", "content": [*parts, {"type": "text", "text": prompt}] if parts else prompt}
            ],
            "temperature": 0,
            "max_tokens": self.options.max_tokens,
        } | ({"logprobs": True, "top_logprobs": TOP_LOGPROB_COUNT} if self.options.logprobs else {})

    def decode_reply(self, reply: Reply) -> Answer:
        """The text decides whether there is an answer. Log-probabilities then give its probabilities."""
        text, parser = reply["text"], self.question.parser
        if reply["is_refusal"]:
            return Answer(None, REFUSED, text)
        index = parser.parse_index(text)
        probabilities = None if index is None else self._read_probabilities(reply["tokens"], index)
        if probabilities is None:
            return Answer.from_outputs(parser.parse_outputs(text), text)
        return Answer.from_outputs(parser.convert_probabilities(probabilities), text)

    def _read_probabilities(self, tokens: list[list[Any]], answer_index: int) -> np.ndarray | None:
        """Each answer's probability at the first generated token that starts an answer.

        None if that is not the answer of the whole text, or if answers share that token.
        """
        for token, alternatives in tokens:
            if not (indices := self._find_answers(token)):
                continue
            probabilities = np.zeros(len(self.question.answers))
            for alternative, logprob in alternatives:
                if len(alternative_indices := self._find_answers(alternative)) == 1:
                    probabilities[alternative_indices.pop()] += math.exp(min(logprob, 0))
            is_usable = indices == {answer_index} and probabilities.sum() >= MIN_ANSWER_MASS
            return probabilities / probabilities.sum() if is_usable else None
        return None

    def _find_answers(self, token: str) -> set[int]:
        """The indices of the answers that `token` can start. One letter counts only as a whole answer."""
        prefix = token.lower().strip(" \n*\"'.▁Ġ")
        return {
            index
            for spelling, index in self.question.parser.index_by_spelling.items()
            if spelling == prefix or (len(prefix) > 1 and spelling.startswith(prefix))
        }


def _check_base_url(base_url: str) -> None:
    """The messages omit the URL, which may hold a credential."""
    if not base_url:
        raise BenchtoolError(
            "An openai: model needs --base-url (base_url in Python). There is no default server, so that "
            "your data goes only where you send it.",
            add=["--base-url", "http://localhost:8000/v1"],
        )
    try:
        url = urlsplit(base_url)
        is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not base_url.isprintable() or " " in base_url:
        raise BenchtoolError("base_url must be an http or https URL, such as http://localhost:8000/v1.")
    if "@" in url.netloc or url.query or url.fragment:
        raise BenchtoolError(
            "base_url must have no user name, password or query, since it is stored and printed. Put the key "
            "in the environment variable OPENAI_API_KEY."
        )
