"""A local language model that reads text: `zero-shot`, and `hf:REPO` for such a model.

No text is generated. Each allowed answer is scored by its likelihood, so every item gets a prediction.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched, chain
from typing import Any

import numpy as np

from benchtool import pretrained
from benchtool.datasets.corpus import Task
from benchtool.devices import disable_tf32
from benchtool.errors import BenchtoolError
from benchtool.predictors.backend import Answer, Backend, Reply, SaveReply
from benchtool.predictors.prompt import PromptOptions, Question
from benchtool.predictors.sample import Sample
from benchtool.progress import track
from benchtool.settings import bounded

LIKELIHOOD_VERSION = 1
"""Part of the key of cached likelihoods. Raise it when `compute_likelihoods` changes its output."""
MAX_PROMPT_TOKENS = 480
"""A longer prompt is truncated from the start, which preserves the question."""


@dataclass(frozen=True)
class Options(PromptOptions):
    language_model: str = "google/flan-t5-base"
    calibrate: bool = True
    """Subtract each answer's mean log-likelihood on the training lines. No label is read."""
    prompts_at_once: int = bounded(16, 1)


class LanguageModelBackend(Backend):
    modalities: tuple[str, ...] = ("text",)
    question: Question

    def __init__(self, task: Task, options: Options, device: str, precision: str) -> None:
        self.name, self.options, self.is_calibrated = options.language_model, options, options.calibrate
        self.question = Question.from_task(task, options)
        self._model = LanguageModel(options, device, precision)

    def get_identity(self) -> Any:
        return (
            pretrained.get_revision(self.name),
            self._model.precision,
            LIKELIHOOD_VERSION,
            self.question.answers,
        )

    def request_replies(self, samples: Sequence[Sample], save_reply: SaveReply) -> None:
        self._model.check_vocabulary([sample.text.lower() for sample in samples], self.question)
        prompts = [self.question.build_prompt(sample) for sample in samples]
        order = sorted(range(len(prompts)), key=lambda index: len(prompts[index]))
        for indices in track(list(batched(order, self.options.prompts_at_once)), f"Prompting {self.name}"):
            likelihoods = self._model.compute_likelihoods(
                [prompts[index] for index in indices], self.question.answers
            )
            for index, row in zip(indices, likelihoods.tolist(), strict=True):
                save_reply(index, row)

    def decode_reply(self, reply: Reply) -> Answer:
        return Answer.from_outputs(self.question.decode_likelihoods(np.array(reply)))


def encode_answer(tokenizer: Any, answer: str, prefix: str = "") -> list[tuple[int, ...]]:
    """The distinct encodings of `answer` and of its capitalized form, whose probabilities are summed."""
    forms = answer, answer[:1].upper() + answer[1:]
    encodings = (tokenizer.encode(prefix + form, add_special_tokens=False) for form in forms)
    return list(dict.fromkeys(map(tuple, encodings)))


@dataclass(frozen=True)
class LanguageModel:
    """An encoder-decoder such as T5, or a causal model. A chat template is applied if there is one."""

    options: Options
    device: str = "auto"
    precision: str = "float32"

    @cached_property
    def _tokenizer(self) -> Any:
        return pretrained.load_pretrained("AutoTokenizer", self.options.language_model)

    def check_vocabulary(self, lines: Sequence[str], question: Question) -> None:
        """Refuse lines, a question or answers that the tokenizer maps to its unknown token."""
        name, tokenizer = self.options.language_model, self._tokenizer
        pretrained.check_vocabulary(tokenizer, lines, name, "language_model")
        for answer in question.answers:
            if tokenizer.unk_token_id in tokenizer.encode(answer, add_special_tokens=False):
                raise BenchtoolError(
                    f"The tokenizer of {name} maps the answer {answer!r} to {tokenizer.unk_token}. Give "
                    "other words with --set answers=, or another model with --set language_model=NAME."
                )
        pretrained.check_vocabulary(tokenizer, [question.text], name, "language_model")

    @cached_property
    def _tokenizer_and_network(self) -> tuple[Any, Any]:
        name = self.options.language_model
        config = pretrained.load_pretrained("AutoConfig", name)
        if any("MaskedLM" in architecture for architecture in config.architectures or ()):
            raise BenchtoolError(f"{name} is an encoder, and cannot answer. Try {Options.language_model}.")
        loader = "AutoModelForSeq2SeqLM" if config.is_encoder_decoder else "AutoModelForCausalLM"
        network = pretrained.load_pretrained(loader, name, dtype=pretrained.get_dtype(self.precision))
        return self._tokenizer, network.to(pretrained.choose_device(self.device)).eval()

    def compute_likelihoods(self, prompts: Sequence[str], answers: Sequence[str]) -> np.ndarray:
        """The log-probability of each answer after each prompt of one batch: (prompts, answers)."""
        import torch

        tokenizer, network = self._tokenizer_and_network
        is_base_model = not network.config.is_encoder_decoder and not tokenizer.chat_template
        answer_tokens = [encode_answer(tokenizer, answer, " " * is_base_model) for answer in answers]
        rows = [self._encode_prompt(prompt + "\nAnswer:" * is_base_model) for prompt in prompts]
        with torch.inference_mode(), disable_tf32():
            scores = self._score_continuations(rows, list(chain.from_iterable(answer_tokens)))
            answer_scores = [part.logsumexp(1) for part in scores.split(list(map(len, answer_tokens)), 1)]
            return torch.stack(answer_scores, 1).cpu().double().numpy()

    def _encode_prompt(self, prompt: str) -> list[int]:
        tokenizer, _ = self._tokenizer_and_network
        if len(token_ids := tokenizer.encode(prompt, add_special_tokens=False)) > MAX_PROMPT_TOKENS:
            prompt = tokenizer.decode(token_ids[-MAX_PROMPT_TOKENS:])
        if not tokenizer.chat_template:
            return tokenizer.encode(prompt)
        messages = [{"role": "user", "content": prompt}]
        text = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        return tokenizer.encode(text, add_special_tokens=False)

    def _score_continuations(self, prompts: list[list[int]], continuations: list[tuple[int, ...]]) -> Any:
        """(prompts, continuations) log-likelihoods. Continuations with one prefix share a forward pass."""
        import torch
        from torch.nn.utils.rnn import pad_sequence

        _, network = self._tokenizer_and_network

        def pad_tokens(rows: list[list[int]], side: Any) -> dict[str, Any]:
            ids = pad_sequence([torch.tensor(row) for row in rows], True, -1, side).to(network.device)
            return {"input_ids": ids.clamp(min=0), "attention_mask": (ids >= 0).long()}

        encoder_inputs = {}
        if network.config.is_encoder_decoder:
            inputs = pad_tokens(prompts, "right")
            encoder_inputs = {
                "encoder_outputs": network.get_encoder()(**inputs),
                "attention_mask": inputs["attention_mask"],
            }
        log_probabilities = {}
        for prefix in dict.fromkeys(continuation[:-1] for continuation in continuations):
            if encoder_inputs:
                decoder_ids = [[network.generation_config.decoder_start_token_id, *prefix]] * len(prompts)
                inputs = encoder_inputs | {
                    "decoder_input_ids": torch.tensor(decoder_ids, device=network.device)
                }
            else:
                inputs = pad_tokens([[*row, *prefix] for row in prompts], "left")
                inputs["position_ids"] = (inputs["attention_mask"].cumsum(1) - 1).clamp(min=0)
                inputs["logits_to_keep"] = len(prefix) + 1
            logits = network(**inputs, use_cache=False).logits[:, -len(prefix) - 1 :]
            log_probabilities[prefix] = logits.float().log_softmax(2)
        return torch.stack(
            [
                log_probabilities[continuation[:-1]][:, range(len(continuation)), list(continuation)].sum(1)
                for continuation in continuations
            ],
            1,
        )
