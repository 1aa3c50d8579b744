"""TBJE (Delbrouck et al. 2020): transformers in which the first modality guides the others, and glimpses.

Shapes: B items, L steps, G glimpses, d width.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from benchtool.errors import BenchtoolError
from benchtool.models.base import Model, Output, Problem, build_mlp
from benchtool.models.batch import Batch
from benchtool.models.layers import Dropout, build_post_norm_layer
from benchtool.settings import bounded


@dataclass(frozen=True)
class Options:
    width: int = bounded(64, 1)
    feed_width: int = bounded(128, 1)
    layers: int = bounded(2, 1)
    heads: int = bounded(4, 1)
    glimpses: int = bounded(60, 1)
    """Between layers, each step is given its own glimpse. A longer sequence uses them again."""
    dropout: float = bounded(0.1, 0, 0.99)


class Glimpses(nn.Module):
    """G weighted means of the steps: from (B, L, d) to (B, G, d)."""

    def __init__(self, glimpse_count: int, options: Options) -> None:
        super().__init__()
        self.score = build_mlp(options.width, options.feed_width, glimpse_count, options.dropout)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        return self.score(states).masked_fill(~mask.unsqueeze(2), -torch.inf).softmax(1).mT @ states


class Block(nn.Module):
    """One modality's layer: self-attention, attention to the guide if it has one, then glimpses."""

    def __init__(self, guided: bool, is_last: bool, options: Options) -> None:
        super().__init__()
        d = options.width
        self.guided, self.is_last = guided, is_last
        self.layer = build_post_norm_layer(d, options.heads, options.feed_width, options.dropout, guided)
        self.glimpses = Glimpses(1 if is_last else options.glimpses, options)
        self.dropout = Dropout(options.dropout)
        self.finish = nn.Linear(d, 2 * d) if is_last else nn.LayerNorm(d)

    def forward(self, states: Tensor, mask: Tensor, guide: Tensor, guide_mask: Tensor) -> Tensor:
        """(B, L, d); from the last block, (B, 2d)."""
        if self.guided:
            update = self.layer(
                states, guide, tgt_key_padding_mask=~mask, memory_key_padding_mask=~guide_mask
            )
        else:
            update = self.layer(states, src_key_padding_mask=~mask)
        states = states + update
        glimpses, length = self.glimpses(states, mask), states.shape[1]
        if self.is_last:
            return self.finish(glimpses.squeeze(1))
        return self.finish(
            states + self.dropout(glimpses.repeat(1, -(-length // glimpses.shape[1]), 1)[:, :length])
        )


class TBJE(Model):
    options_type = Options

    def __init__(self, problem: Problem, options: Options) -> None:
        super().__init__(problem, options)
        d, layers = options.width, options.layers
        if d % options.heads:
            raise BenchtoolError(f"heads={options.heads} does not divide width={d}.")
        self.embed = nn.ModuleList(nn.Linear(size, d) for size in problem.widths.values())
        self.blocks = nn.ModuleList(
            Block(modality > 0, layer == layers, options)
            for layer in range(1, layers + 1)
            for modality in range(len(problem.widths))
        )
        self.head = nn.Sequential(nn.LayerNorm(2 * d), nn.Linear(2 * d, problem.outputs))

    def forward(self, batch: Batch) -> Output:
        masks, blocks = [steps.mask for steps in batch.streams.values()], iter(self.blocks)
        states = [
            embed(steps.values) for embed, steps in zip(self.embed, batch.streams.values(), strict=True)
        ]
        for _ in range(self.options.layers):
            states = [
                next(blocks)(modality_states, mask, states[0], masks[0])
                for modality_states, mask in zip(states, masks, strict=True)
            ]
        return {"prediction": self.head(torch.stack(states).sum(0))}
