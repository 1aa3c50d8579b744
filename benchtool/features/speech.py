"""States of a pretrained speech network, pooled by step: Whisper's encoder, or the wav2vec2 family."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchtool import pretrained
from benchtool.errors import BenchtoolError
from benchtool.features.encoder import Encoder, Item
from benchtool.features.versions import LATEST_VERSIONS
from benchtool.media.decode import SAMPLE_RATE


class SpeechNetwork(nn.Module):
    """A checkpoint without the layers above `layer`. Its output is the mean state of `output_layers`.

    `layer` counts as transformers' `hidden_states` do. 0 is the middle layer, or Whisper's top half.
    Version 1 applies a wav2vec2 model's final LayerNorm and adapter to a middle layer too.
    """

    def __init__(self, name: str, layer: int, version: int = LATEST_VERSIONS["speech"]) -> None:
        super().__init__()
        model = pretrained.load_pretrained("AutoModel", name, unused_modules=("decoder",))
        self.name, self.version, self.config = name, version, model.config
        self.is_whisper = model.config.model_type == "whisper"
        if not self.is_whisper and not hasattr(model.config, "conv_stride"):
            raise BenchtoolError(
                f"{name} is not an audio model. Use a Whisper, wav2vec2, HuBERT or WavLM model."
            )
        self.depth = len(model.encoder.layers)
        if layer > self.depth:
            raise BenchtoolError(f"speech_layer is {layer}, and {name} has {self.depth} layers.")
        top_layer = layer or (self.depth if self.is_whisper else max(1, self.depth // 2))
        first_layer = self.depth // 2 + 1 if self.is_whisper and not layer else top_layer
        self.output_layers = range(first_layer, top_layer + 1)
        self.model: Any = model.encoder if self.is_whisper else model
        self.drop_layers_above(top_layer)

    @property
    def encoder(self) -> Any:
        """The transformers module that holds `layers`."""
        return self.model if self.is_whisper else self.model.encoder

    @property
    def has_final_norm(self) -> bool:
        """Whether `encoder.layer_norm` follows the last layer. Otherwise it precedes the first."""
        class_name = type(self.encoder).__name__
        return self.is_whisper or class_name.endswith(("StableLayerNorm", "ConformerEncoder"))

    def drop_layers_above(self, layer: int) -> None:
        del self.encoder.layers[layer:]
        if layer < self.depth and (self.is_whisper or self.version > 1):
            self.model.adapter = None
            if self.has_final_norm:
                self.encoder.layer_norm = nn.Identity()


class SpeechEncoder(Encoder):
    """The frozen output of a `SpeechNetwork`. Clips are not batched, since padding changes their states."""

    def __init__(self, encoder: str, layer: int = 0, version: int = LATEST_VERSIONS["speech"]) -> None:
        self.name, self.layer, self.version = encoder, layer, version

    def create_network(self) -> SpeechNetwork:
        return SpeechNetwork(self.name, self.layer, self.version)

    def load(self, device: torch.device, dtype: torch.dtype) -> None:
        self.network, self.device, self.dtype = self.create_network().to(device, dtype).eval(), device, dtype
        self.feature_extractor = (
            pretrained.load_pretrained("AutoFeatureExtractor", self.name) if self.network.is_whisper else None
        )

    def encode(self, item: Item) -> np.ndarray:
        """float16 (steps, width)."""
        waveform = item.audio()
        states = torch.cat([output for _, output in self.run_windows(waveform)]).float().cpu().numpy()
        return item.pool(states, compute_frame_centers(len(states), len(waveform))).astype(np.float16)

    @torch.inference_mode()
    def run_windows(self, waveform: np.ndarray) -> list[tuple[Tensor, Tensor]]:
        """For each window of the clip, the last layer's (frames, width) states and the network's output."""
        model = self.network.model
        if not self.feature_extractor:
            samples = torch.from_numpy((waveform - waveform.mean()) / np.sqrt(waveform.var() + 1e-7))
            states = model(samples[None].to(self.device, self.dtype)).last_hidden_state[0]
            return [(states, states)]
        results = []
        # Whisper's own forward pass requires 30 s, which for a short clip is nearly all padding.
        for window in np.array_split(waveform, -(-len(waveform) // self.feature_extractor.n_samples)):
            mel = self.feature_extractor(
                window, sampling_rate=SAMPLE_RATE, padding="longest", return_tensors="pt"
            ).input_features
            states = F.gelu(model.conv2(F.gelu(model.conv1(mel.to(self.device, self.dtype))))).mT
            states = states + model.embed_positions.weight[: states.shape[1]]
            states, output = run_whisper_layers(model, states, None, 1, self.network.output_layers)
            results.append((states[0], output[0]))
        return results


def run_whisper_layers(
    encoder: Any, states: Tensor, mask: Tensor | None, first_layer: int, output_layers: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """Run `encoder.layers`, numbered from `first_layer`, with the additive attention `mask`.

    Returns the last states, and these layers' share of the mean state of `output_layers`.
    """
    total = torch.zeros_like(states, dtype=torch.float32)
    for layer_number, layer in enumerate(encoder.layers, first_layer):
        states = layer(states, mask)
        states = states[0] if isinstance(states, tuple) else states
        if layer_number in output_layers:
            total = total + (encoder.layer_norm(states) if layer_number == output_layers[-1] else states)
    return states, total / len(output_layers)


def compute_frame_centers(frame_count: int, sample_count: int) -> np.ndarray:
    """In seconds, for frames that divide the clip equally."""
    return (np.arange(frame_count) + 0.5) * sample_count / frame_count / SAMPLE_RATE
