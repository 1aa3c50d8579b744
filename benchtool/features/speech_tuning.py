"""A speech network in two parts: frozen lower layers, whose frames are stored, and trained upper layers."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from benchtool.errors import BenchtoolError, format_list
from benchtool.features.encoder import Item
from benchtool.features.speech import SpeechEncoder, SpeechNetwork, compute_frame_centers, run_whisper_layers

AUTO_TRAINED_LAYER_COUNT = 2
MAX_LENGTH_RATIO = 1.2
"""The limit on the ratio of the longest window to the shortest in one padded group."""

_CONFORMER = "wav2vec2-conformer"
_TRAINABLE_MODEL_TYPES = (
    *("whisper", "wav2vec2", _CONFORMER, "hubert", "wavlm", "data2vec-audio", "unispeech", "unispeech-sat"),
)
_DIGIT_BASE = 2048
"""float16 represents every integer up to this exactly."""


class ClipFrames(NamedTuple):
    """The frozen layers' output for one clip."""

    states: np.ndarray
    """float16 (frames, width). If the output averages frozen layers too, their share doubles the width."""
    step_ranges: np.ndarray
    """(steps, 2): the start and end frame of each step."""
    window_ranges: np.ndarray
    """(windows, 2): the start and end frame of each window. Attention does not cross windows."""

    def to_array(self) -> np.ndarray:
        """`states`, a row for each range, and a row with both counts. An integer is stored as two digits."""
        counts = len(self.step_ranges), len(self.window_ranges)
        pairs = np.vstack([self.step_ranges, self.window_ranges, counts])
        rows = np.zeros((len(pairs), self.states.shape[1]), np.float16)
        rows[:, :4] = np.hstack(np.divmod(pairs, _DIGIT_BASE))
        return np.vstack([self.states, rows])

    @classmethod
    def from_array(cls, array: np.ndarray) -> Self:
        def decode_pairs(rows: np.ndarray) -> np.ndarray:
            return rows[:, :2].astype(int) * _DIGIT_BASE + rows[:, 2:4].astype(int)

        ((step_count, window_count),) = decode_pairs(array[-1:])
        frame_count = len(array) - step_count - window_count - 1
        ranges = decode_pairs(array[frame_count:-1])
        return cls(array[:frame_count], ranges[:step_count], ranges[step_count:])

    def build_pooling(self) -> np.ndarray:
        """The float32 (steps, frames) weights that average each step's frames."""
        frames = np.arange(len(self.states))
        is_member = (self.step_ranges[:, :1] <= frames) & (frames < self.step_ranges[:, 1:])
        return (is_member / is_member.sum(1, keepdims=True)).astype(np.float32)


class LowerSpeechEncoder(SpeechEncoder):
    """Encodes a clip as `ClipFrames.to_array`, with the lowest `frozen_layers` layers."""

    def __init__(self, encoder: str, layer: int, frozen_layers: int | Literal["auto"]) -> None:
        super().__init__(encoder, layer)
        self.frozen_layers = frozen_layers

    def create_network(self) -> SpeechNetwork:
        network = super().create_network()
        network.drop_layers_above(_resolve_frozen_layer_count(network, self.frozen_layers))
        return network

    def encode(self, item: Item) -> np.ndarray:
        waveform = item.audio()
        has_output_share = len(self.network.encoder.layers) in self.network.output_layers
        windows = [
            torch.cat([states, share], 1) if has_output_share else states
            for states, share in self.run_windows(waveform)
        ]
        states = torch.cat(windows).half().cpu().numpy()
        window_edges = np.cumsum([0, *map(len, windows)])
        return ClipFrames(
            states,
            item.find_step_ranges(compute_frame_centers(len(states), len(waveform))),
            np.column_stack([window_edges[:-1], window_edges[1:]]),
        ).to_array()


class UpperSpeechLayers(nn.Module):
    """The layers above `frozen_layers`, and no other weights. They start at the frozen network's output."""

    def __init__(self, name: str, layer: int, frozen_layers: int | Literal["auto"]) -> None:
        super().__init__()
        network = SpeechNetwork(name, layer).float()
        self.frozen_layer_count = _resolve_frozen_layer_count(network, frozen_layers)
        self.output_layers, self.is_whisper = network.output_layers, network.is_whisper
        self.width: int = network.config.hidden_size
        # A conformer layer's convolution ignores the mask, so its windows are never padded.
        self.max_length_ratio = 1 if network.config.model_type == _CONFORMER else MAX_LENGTH_RATIO
        self.encoder = encoder = network.encoder
        if self.is_whisper:
            del encoder.conv1, encoder.conv2, encoder.embed_positions
        else:
            encoder.pos_conv_embed = _NoPositionalEmbedding()
            if not network.has_final_norm:
                encoder.layer_norm = nn.Identity()
            if network.config.model_type == "wavlm":  # The first layer computes every layer's position bias.
                embedding = encoder.layers[0].attention.rel_attn_embed
                encoder.layers[self.frozen_layer_count].attention.rel_attn_embed = embedding
        del encoder.layers[: self.frozen_layer_count]
        self.requires_grad_(True).eval()

    def train(self, mode: bool = True) -> Self:
        """Dropout and LayerDrop stay off, since the scaler was fitted on states without them."""
        return super().train(False)

    def forward(self, frames: Tensor, window_lengths: Sequence[int]) -> Tensor:
        """From the concatenated `ClipFrames.states` of a batch to the float32 (frames, width) output."""
        windows = frames[:, : self.width].float().split(list(window_lengths))
        outputs: dict[int, Tensor] = {}
        for group in _group_by_length(window_lengths, self.max_length_ratio):
            states = self._run_padded([windows[index] for index in group])
            outputs |= {index: row[: window_lengths[index]] for index, row in zip(group, states, strict=True)}
        output = torch.cat([outputs[index] for index in range(len(windows))]).float()
        return output + frames[:, self.width :] if frames.shape[1] > self.width else output

    def _run_padded(self, windows: list[Tensor]) -> Tensor:
        states, mask = pad_sequence(windows, batch_first=True), None
        if any(len(window) < states.shape[1] for window in windows):
            mask = pad_sequence([window.new_ones(len(window)) for window in windows], batch_first=True)
        if not self.is_whisper:
            return self.encoder(states, attention_mask=None if mask is None else mask.bool())[0]
        additive_mask = None if mask is None else mask.log()[:, None, None]
        first_layer = self.frozen_layer_count + 1
        return run_whisper_layers(self.encoder, states, additive_mask, first_layer, self.output_layers)[1]


class _NoPositionalEmbedding(nn.Module):
    """The stored frames already include the positional embedding."""

    def forward(self, states: Tensor) -> Tensor:
        return states.new_zeros(())


def _resolve_frozen_layer_count(network: SpeechNetwork, frozen_layers: int | Literal["auto"]) -> int:
    """Also refuses a network that cannot be divided."""
    top_layer = network.output_layers[-1]
    if network.config.model_type not in _TRAINABLE_MODEL_TYPES:
        raise BenchtoolError(
            f"fine_tune_speech supports the model types {format_list(_TRAINABLE_MODEL_TYPES, 10)}, and "
            f"{network.name} has the type {network.config.model_type}."
        )
    if getattr(network.model, "adapter", None) is not None:
        raise BenchtoolError(
            f"fine_tune_speech cannot train the adapter of {network.name}. "
            f"Set speech_layer below {top_layer}."
        )
    if frozen_layers == "auto":
        return max(top_layer - AUTO_TRAINED_LAYER_COUNT, 0)
    if frozen_layers >= top_layer:
        raise BenchtoolError(
            f"frozen_speech_layers must be below {top_layer}, the highest layer of {network.name} that "
            f"speech_layer selects, got {frozen_layers}."
        )
    return frozen_layers


def _group_by_length(lengths: Sequence[int], max_ratio: float) -> list[list[int]]:
    """The indices of `lengths`, in groups whose longest is at most `max_ratio` times their shortest."""
    groups: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if not groups or lengths[index] > max_ratio * lengths[groups[-1][0]]:
            groups.append([])
        groups[-1].append(index)
    return groups
