"""MulT (Tsai et al. 2019): cross-attention between each pair of modalities, then self-attention."""

import itertools
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from benchtool.errors import BenchtoolError
from benchtool.models.base import Model, Output, Problem, build_mlp
from benchtool.models.batch import Batch
from benchtool.models.layers import Transformer
from benchtool.models.summaries import get_last_state
from benchtool.settings import bounded


@dataclass(frozen=True)
class Options:
    width: int = bounded(40, 1)
    layers: int = bounded(2, 1)
    heads: int = bounded(5, 1)
    kernel: int = bounded(1, 1)
    dropout: float = bounded(0.1, 0, 0.99)
    future_mask: bool = True
    """Hide later steps from each query, as the authors' `attn_mask` does."""
    scale_inputs: bool = True
    """Multiply each transformer's inputs by the square root of its width, before positions are added."""


def build_future_mask(query_mask: Tensor, key_mask: Tensor) -> Tensor:
    """(B, queries, keys): query i attends to the real keys up to index i + |key_count - query_count|.

    The counts are each item's own, so that the mask does not depend on the batch's padding.
    """
    offsets = (key_mask.sum(1) - query_mask.sum(1)).abs().view(-1, 1, 1)
    queries, keys = (torch.arange(mask.shape[1], device=mask.device) for mask in (query_mask, key_mask))
    return key_mask.unsqueeze(1) & (keys <= queries.unsqueeze(1) + offsets)


class MulT(Model):
    options_type = Options

    def __init__(self, problem: Problem, options: Options) -> None:
        super().__init__(problem, options)
        names, d = list(problem.widths), options.width
        if len(names) < 2:
            raise BenchtoolError("MulT needs at least two modalities.")

        def build_transformer(width: int) -> Transformer:
            input_scale = width**0.5 if options.scale_inputs else 1
            return Transformer(width, options.layers, options.heads, options.dropout, input_scale=input_scale)

        self.embed = nn.ModuleDict(
            {
                name: nn.Conv1d(size, d, options.kernel, padding="same", bias=False)
                for name, size in problem.widths.items()
            }
        )
        self.cross = nn.ModuleDict(
            {
                f"{source}_to_{target}": build_transformer(d)
                for target, source in itertools.permutations(names, 2)
            }
        )
        self.memory = nn.ModuleDict({name: build_transformer(d * (len(names) - 1)) for name in names})
        fused = d * (len(names) - 1) * len(names)
        self.residual = build_mlp(fused, fused, fused, options.dropout)
        self.head = nn.Linear(fused, problem.outputs)

    def forward(self, batch: Batch) -> Output:
        streams = batch.streams
        x = {name: self.embed[name]((s.values * s.mask.unsqueeze(2)).mT).mT for name, s in streams.items()}

        def build_mask(target: str, source: str) -> Tensor:
            key_mask = streams[source].mask
            return build_future_mask(streams[target].mask, key_mask) if self.options.future_mask else key_mask

        last_states = []
        for target, steps in streams.items():
            attended = [
                self.cross[f"{source}_to_{target}"](x[target], build_mask(target, source), x[source])
                for source in streams
                if source != target
            ]
            states = self.memory[target](torch.cat(attended, 2), build_mask(target, target))
            last_states.append(get_last_state(states, steps.mask))
        fused = torch.cat(last_states, 1)
        return {"prediction": self.head(fused + self.residual(fused))}
