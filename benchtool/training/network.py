"""Wraps a model with its input stages: the fine-tuned encoders, input noise, and shortcut columns."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import fields, replace
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchtool import pretrained
from benchtool.components import Component
from benchtool.datasets.corpus import Task
from benchtool.errors import BenchtoolError
from benchtool.features.speech_tuning import UpperSpeechLayers
from benchtool.features.text import TextEncoder
from benchtool.models.base import Model, Output, Problem
from benchtool.settings import Settings, build_dataclass
from benchtool.training.batching import NetworkInputs
from benchtool.training.scaling import Scaler


def build_model_options(model: Component, values: Mapping[str, Any]) -> Any:
    """Validate `values`, and build the model's options from them."""
    setting_names = tuple(field.name for field in fields(Settings))
    return build_dataclass(
        model.load(Model).options_type, values, f"the settings of {model.name}", setting_names
    )


class Network(nn.Module):
    """`scalers` are those of the scaled streams. Fine-tuned encoders are submodules."""

    def __init__(
        self,
        model: Component,
        options: Mapping[str, Any],
        settings: Settings,
        task: Task,
        scalers: Mapping[str, Scaler],
        fine_tunes_text: bool,
        category_count: int,
    ) -> None:
        super().__init__()
        self.settings, self.scaled_modalities, model_class = settings, list(scalers), model.load(Model)
        widths = {name: scaler.width for name, scaler in scalers.items()}
        for name, scaler in scalers.items():
            noise = None if scaler.noise is None else settings.input_noise * torch.from_numpy(scaler.noise)
            self.register_buffer(f"{name}_noise", noise, persistent=False)
        self.has_adapter = hasattr(model_class, "adapt")
        if self.has_adapter and not settings.fine_tune:
            raise BenchtoolError(f"{model.name} works inside the text encoder, so it needs fine_tune=true.")
        self.encoder = TextEncoder(settings.text_encoder, settings.text_layers) if fine_tunes_text else None
        if self.encoder and settings.frozen_layers:
            self.encoder.freeze(settings.frozen_layers)
        widths = {**({"text": self.encoder.width} if self.encoder else {}), **widths}
        if not widths and (category_count or "waveform" not in (model_class.reads or ())):
            widths = {"shortcuts": 1}
        # Shortcut columns are appended to the first modality, or to the last if the model adapts the
        # encoder and so needs the text's width unchanged.
        self.shortcut_modality = next(reversed(widths) if self.has_adapter else iter(widths), "")
        if category_count:
            widths[self.shortcut_modality] += category_count
        self.model: Model = model_class(
            Problem(widths, task, settings.score_loss), build_model_options(model, options)
        )
        self.speech_encoder = (
            UpperSpeechLayers(settings.speech_encoder, settings.speech_layer, settings.frozen_speech_layers)
            if settings.fine_tune_speech
            else None
        )

    @property
    def encoders(self) -> list[nn.Module]:
        """The pretrained networks that are fine-tuned, at `encoder_learning_rate`."""
        return [encoder for encoder in (self.encoder, self.speech_encoder) if encoder]

    @property
    def device(self) -> torch.device:
        return next((value.device for value in chain(self.parameters(), self.buffers())), torch.device("cpu"))

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of training. With frozen encoders, the networks are too small to gain from 16 bits."""
        return pretrained.get_dtype(self.settings.precision if self.encoders else "float32")

    def autocast(self) -> AbstractContextManager[object]:
        return nullcontext() if self.dtype == torch.float32 else torch.autocast(self.device.type, self.dtype)

    def copy_trained_weights(self, device: torch.device | str = "cpu") -> dict[str, Tensor]:
        """A copy of the weights on `device`, without the encoder's frozen parameters."""
        frozen_keys = (
            {
                f"encoder.{name}"
                for name, parameter in self.encoder.named_parameters()
                if not parameter.requires_grad
            }
            if self.encoder
            else ()
        )
        return {
            name: value.to(device, copy=True).contiguous()
            for name, value in self.state_dict().items()
            if name not in frozen_keys
        }

    def forward(self, inputs: NetworkInputs) -> Output:
        streams = dict(inputs.batch.streams)
        if self.speech_encoder and inputs.speech:
            streams["audio"] = inputs.speech.encode_steps(self.speech_encoder, streams["audio"])
        for modality_index, (name, steps) in enumerate(streams.items()):
            if name in self.scaled_modalities and self.training:
                streams[name] = steps._replace(
                    values=self._augment_values(name, steps.values, modality_index)
                )
        if self.shortcut_modality != "text":
            self._append_shortcuts(streams, inputs.shortcuts)
        if self.encoder and (tokens := inputs.tokens):
            model: Any = self.model
            token_to_word = (tokens.pooling > 0).mT.float()
            adapt = (
                (
                    lambda embeddings: model.adapt(
                        embeddings, token_to_word, replace(inputs.batch, streams=streams)
                    )
                )
                if self.has_adapter
                else None
            )
            streams["text"] = streams["text"]._replace(values=self.encoder(tokens, adapt))
        if self.shortcut_modality == "text":
            self._append_shortcuts(streams, inputs.shortcuts)
        output = self.model(replace(inputs.batch, streams=streams))
        expected_shape = (len(inputs.batch), self.model.problem.outputs)
        if not isinstance(output, dict) or getattr(output.get("prediction"), "shape", None) != expected_shape:
            raise BenchtoolError(
                f"{type(self.model).__name__}.forward must return a dictionary whose 'prediction' has the "
                f"shape (items, problem.outputs), here {expected_shape}."
            )
        return output

    def _augment_values(self, name: str, values: Tensor, modality_index: int) -> Tensor:
        """Apply one sample of noise and dropout to all of an item's steps.

        `modality_dropout` applies to every modality except the first.
        """
        item_count, _, width = values.shape
        if (noise := getattr(self, f"{name}_noise")) is not None:
            values = values + torch.randn(item_count, 1, width, device=values.device) * noise
        if self.settings.input_dropout:
            values = values * F.dropout(values.new_ones(item_count, 1, width), self.settings.input_dropout)
        if self.settings.modality_dropout and modality_index:
            values = values * (
                torch.rand(item_count, 1, 1, device=values.device) >= self.settings.modality_dropout
            )
        return values

    def _append_shortcuts(self, streams: dict[str, Any], one_hot: Tensor) -> None:
        if one_hot.shape[1]:
            values = streams[self.shortcut_modality].values
            # Match the norm of the standardized features, which would otherwise dominate the one-hot values.
            one_hot = one_hot.unsqueeze(1).expand(-1, values.shape[1], -1) * max(values.shape[2] ** 0.5, 4)
            streams[self.shortcut_modality] = streams[self.shortcut_modality]._replace(
                values=torch.cat([values, one_hot], 2)
            )
