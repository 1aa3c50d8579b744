"""`hf:REPO` for a chat model that takes images or audio. Each allowed answer is scored by its likelihood."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from benchtool import pretrained
from benchtool.datasets.corpus import Task
from benchtool.devices import disable_tf32
from benchtool.errors import BenchtoolError
from benchtool.media.decode import SAMPLE_RATE
from benchtool.predictors.backend import Answer, Backend, Reply, SaveReply
from benchtool.predictors.language_model import encode_answer
from benchtool.predictors.prompt import FrameOptions, PromptOptions, Question
from benchtool.predictors.sample import Sample
from benchtool.progress import track

MULTIMODAL_VERSION = 1
"""Part of the key of cached likelihoods. Raise it when `compute_likelihoods` changes its output."""


@dataclass(frozen=True, kw_only=True)
class MultimodalOptions(PromptOptions, FrameOptions):
    calibrate: bool = True


class MultimodalBackend(Backend):
    options: MultimodalOptions
    question: Question

    def __init__(
        self,
        name: str,
        modalities: tuple[str, ...],
        task: Task,
        options: MultimodalOptions,
        device: str,
        precision: str,
    ) -> None:
        self.name, self.modalities, self.options, self.is_calibrated = (
            name,
            modalities,
            options,
            options.calibrate,
        )
        self.question, self._device, self._precision = Question.from_task(task, options), device, precision

    def get_identity(self) -> Any:
        frames = self.options.frame_count, self.options.frame_size
        return (
            pretrained.get_revision(self.name),
            self._precision,
            self.question.answers,
            frames,
            MULTIMODAL_VERSION,
        )

    def request_replies(self, samples: Sequence[Sample], save_reply: SaveReply) -> None:
        for index, sample in enumerate(track(samples, f"Prompting {self.name}")):
            save_reply(index, self.compute_likelihoods(replace(sample)))

    def decode_reply(self, reply: Reply) -> Answer:
        return Answer.from_outputs(self.question.decode_likelihoods(np.array(reply)))

    def compute_likelihoods(self, sample: Sample) -> list[float]:
        """The log-probability of each answer as the start of the model's turn."""
        import torch

        inputs, tokenizer = self.encode_sample(sample), self._processor.tokenizer
        # A template that ends in "Assistant:" expects a space before the answer.
        prefix = " " * tokenizer.decode(inputs["input_ids"][0, -1:]).endswith(":")
        encodings = [encode_answer(tokenizer, answer, prefix) for answer in self.question.answers]
        with torch.inference_mode(), disable_tf32():
            log_probabilities = {
                tokens: self._compute_log_probabilities(inputs, tokens)
                for tokens in {encoding[:-1] for forms in encodings for encoding in forms}
            }
        return [
            float(
                np.logaddexp.reduce(
                    [log_probabilities[form[:-1]][range(len(form)), form].sum() for form in forms]
                )
            )
            for forms in encodings
        ]

    def encode_sample(self, sample: Sample) -> Any:
        """The network's inputs for one user turn: the frames, the audio, then the prompt."""
        images, processor = (
            sample.read_frames(self.options.frame_count, self.options.frame_size),
            self._processor,
        )
        parts: list[dict[str, Any]] = [{"type": "image", "image": image} for image in images]
        options: dict[str, Any] = {}
        if images and hasattr(processor.image_processor, "do_image_splitting"):
            options["do_image_splitting"] = False  # Upscaled tiles would multiply a frame's cost by 17.
        if sample.audio is not None:
            parts.append({"type": "audio", "audio": sample.audio})
            options["sampling_rate"] = SAMPLE_RATE
        messages = [
            {
                "role": "user",
                "content": [*parts, {"type": "text", "text": self.question.build_prompt(sample)}],
            }
        ]
        inputs = processor.apply_chat_template(
            messages,
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
            processor_kwargs=options,
        )
        return inputs.to(self._network.device, dtype=self._network.dtype)

    def _compute_log_probabilities(self, inputs: Any, tokens: tuple[int, ...]) -> np.ndarray:
        """(len(tokens) + 1, vocabulary): the log-probabilities after the prompt and each of `tokens`."""
        ids, extended_inputs = inputs["input_ids"], dict(inputs)
        suffixes = {"input_ids": tokens, "attention_mask": [1] * len(tokens)}
        for name, values in inputs.items():
            if name in suffixes or name.endswith("token_type_ids"):
                suffix = suffixes.get(name, [0] * len(tokens))
                extended_inputs[name] = ids.new_tensor([[*values[0].tolist(), *suffix]])
        logits = self._network(**extended_inputs, use_cache=False).logits
        return logits[0, -len(tokens) - 1 :].float().log_softmax(1).cpu().numpy()

    @cached_property
    def _processor(self) -> Any:
        processor = pretrained.load_pretrained("AutoProcessor", self.name)
        if not (getattr(processor, "chat_template", None) and hasattr(processor, "tokenizer")):
            raise BenchtoolError(
                f"{self.name} has no processor with a chat template, so it cannot be prompted."
            )
        return processor

    @cached_property
    def _network(self) -> Any:
        dtype = pretrained.get_dtype(self._precision)
        network = pretrained.load_pretrained("AutoModelForMultimodalLM", self.name, dtype=dtype)
        network = getattr(network, "thinker", network)  # Qwen-Omni's language model.
        return network.to(pretrained.choose_device(self._device)).eval()
