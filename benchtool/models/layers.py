"""Dropout and attention layers that several models share. Shapes: B items, H heads, L steps, D features.

On the CPU, torch's kernels for both spend most of their time on overhead at these sizes, so training
there computes the same functions in other ways.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchtool.errors import BenchtoolError

MAX_KERNEL_SCORE_COUNT = 20 * 20
"""With more pairs of a query and a key in an item, torch's attention is faster than `attention_kernel`."""


def is_cpu_training(values: Tensor) -> bool:
    """Whether the compiled kernels apply to `values`. Inference never loads them, which takes a second."""
    return values.requires_grad and values.is_cpu and values.dtype == torch.float32


def sample_dropout_mask(shape: Sequence[int], probability: float) -> Tensor:
    """Zeros with `probability`, rounded down to a multiple of 2**-16, and elsewhere the factor for mean 1."""
    # The CPU generator's cost is per sample, so each 64-bit sample serves four elements.
    size, dropped_count = math.prod(shape), int(probability * 2**16)
    samples = torch.empty(-(-size // 4), dtype=torch.int64).random_(-(2**63), None).numpy()
    is_kept = samples.view(np.int16)[:size].reshape(shape) >= dropped_count - 2**15
    return torch.from_numpy(is_kept * np.float32(2**16 / (2**16 - dropped_count)))


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and self.p):
            return input
        if is_cpu_training(input) and self.p < 1:
            return input * sample_dropout_mask(input.shape, self.p)
        return F.dropout(input, self.p)


def compute_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, head_count: int, dropout: float = 0
) -> Tensor:
    """Multi-head scaled dot-product attention of (B, L, D) inputs, with the shape of `query`.

    `mask` marks the keys that may be attended to: (B, keys), or (B, queries, keys). Each query needs one.
    """
    item_count, query_count, key_count = len(query), query.shape[1], key.shape[1]
    mask = query.new_ones(item_count, key_count, dtype=torch.bool) if mask is None else mask
    mask = mask.reshape(item_count, -1, key_count)
    if is_cpu_training(query) and query_count * key_count <= MAX_KERNEL_SCORE_COUNT:
        from benchtool.models.attention_kernel import Attend

        weight_shape = key_count, query_count, item_count * head_count
        dropout_mask = sample_dropout_mask(weight_shape, dropout) if dropout else None
        return Attend.apply(query, key, value, mask, dropout_mask, head_count)
    q, k, v = (x.unflatten(2, (head_count, -1)).transpose(1, 2) for x in (query, key, value))
    return F.scaled_dot_product_attention(q, k, v, mask.unsqueeze(1), dropout).transpose(1, 2).flatten(2)


class _MultiheadAttention(nn.MultiheadAttention):
    """The attention of torch's transformer layers, through `compute_attention`. It takes padding masks."""

    def forward(  # type: ignore[override]
        self, query: Tensor, key: Tensor, value: Tensor, key_padding_mask: Tensor | None = None, **_: Any
    ) -> tuple[Tensor, None]:
        inputs = zip(
            (query, key, value), self.in_proj_weight.chunk(3), self.in_proj_bias.chunk(3), strict=True
        )
        q, k, v = (F.linear(*arguments) for arguments in inputs)
        mask = None if key_padding_mask is None else key_padding_mask == 0
        attended = compute_attention(q, k, v, mask, self.num_heads, self.dropout * self.training)
        return self.out_proj(attended), None


def build_post_norm_layer(
    width: int, head_count: int, feed_width: int, dropout: float, has_cross_attention: bool = False
) -> nn.Module:
    """torch's batch-first encoder or decoder layer, with this module's attention and dropout."""
    layer_class = nn.TransformerDecoderLayer if has_cross_attention else nn.TransformerEncoderLayer
    layer = layer_class(width, head_count, feed_width, dropout, batch_first=True)
    for name, child in list(layer.named_children()):
        if isinstance(child, nn.Dropout):
            setattr(layer, name, Dropout(dropout))
        elif isinstance(child, nn.MultiheadAttention):
            setattr(layer, name, _MultiheadAttention(width, head_count, dropout, batch_first=True))
    return layer


def add_positional_encoding(values: Tensor, scale: float = 1) -> Tensor:
    """(B, L, D) plus the sinusoids of each step's position."""
    return values.add(_compute_sinusoids(*values.shape[1:], values.device).to(values.dtype), alpha=scale)


@functools.lru_cache(256)
@torch.inference_mode(False)
def _compute_sinusoids(length: int, width: int, device: torch.device) -> Tensor:
    dimension = torch.arange(width, device=device)
    angle = torch.arange(length, device=device)[:, None] / 10_000 ** (dimension // 2 * 2 / width)
    return torch.sin(angle + dimension % 2 * math.pi / 2)


class Attention(nn.Module):
    """A pre-norm transformer layer whose steps attend to themselves, or to another sequence."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        if width % heads:
            raise BenchtoolError(f"heads={heads} does not divide width={width}.")
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.mix = nn.Sequential(nn.Linear(width, width), Dropout(dropout))
        self.feed = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.ReLU(inplace=True),
            nn.Linear(4 * width, width),
            Dropout(dropout),
        )

    def forward(self, values: Tensor, mask: Tensor, source: Tensor | None = None) -> Tensor:
        """`mask` marks the steps that may be attended to: (B, L), or (B, queries, L) for each query."""
        rows = values.flatten(0, 1)  # A linear layer would otherwise reshape its input and its output.
        normed = self.norm(rows)
        key_value = self.key_value(normed if source is None else self.norm(source))
        key, value = key_value.view(len(values), -1, key_value.shape[-1]).chunk(2, 2)
        attended = compute_attention(self.query(normed).view(values.shape), key, value, mask, self.heads)
        rows = rows + self.mix(attended.flatten(0, 1))
        return (rows + self.feed(rows)).view(values.shape)


class Transformer(nn.Module):
    def __init__(
        self,
        width: int,
        layers: int,
        heads: int,
        dropout: float,
        position_scale: float = 1,
        input_scale: float = 1,
    ) -> None:
        super().__init__()
        self.position_scale, self.input_scale = position_scale, input_scale
        self.layers = nn.ModuleList(Attention(width, heads, dropout) for _ in range(layers))
        self.norm = nn.LayerNorm(width)

    def forward(self, values: Tensor, mask: Tensor, source: Tensor | None = None) -> Tensor:
        values, source = self._embed_steps(values), None if source is None else self._embed_steps(source)
        for layer in self.layers:
            values = layer(values, mask, source)
        return self.norm(values)

    def _embed_steps(self, values: Tensor) -> Tensor:
        scaled_values = values if self.input_scale == 1 else self.input_scale * values
        return add_positional_encoding(scaled_values, self.position_scale)
