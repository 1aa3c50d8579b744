"""ALMT (Zhang et al. 2023): text guides what a hyper-modality takes from audio and video, then reads it.

Shapes: B items, T tokens, d width.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchtool.errors import BenchtoolError
from benchtool.models.base import Model, Output, Problem
from benchtool.models.batch import Batch, Steps
from benchtool.models.layers import Attention, Dropout, add_positional_encoding
from benchtool.settings import bounded


@dataclass(frozen=True)
class Options:
    width: int = bounded(64, 1)
    tokens: int = bounded(8, 1)
    depth: int = bounded(3, 1)
    """The number of layers that build the hyper-modality."""
    fusion_layers: int = bounded(2, 1)
    heads: int = bounded(4, 1)
    dropout: float = bounded(0.1, 0, 0.99)


def _create_learned_tokens(tokens: int, width: int) -> nn.Parameter:
    return nn.Parameter(0.02 * torch.randn(1, tokens, width))


def _create_full_mask(tokens: Tensor) -> Tensor:
    return tokens.new_ones(tokens.shape[:2], dtype=torch.bool)


class Tokens(nn.Module):
    """Summarizes a sequence as T learned tokens. Only they are used later, so only they are updated."""

    def __init__(self, input_width: int, options: Options) -> None:
        super().__init__()
        self.embed, self.tokens = (
            nn.Linear(input_width, options.width),
            _create_learned_tokens(options.tokens, options.width),
        )
        self.layer = Attention(options.width, options.heads, options.dropout)

    def forward(self, steps: Steps) -> Tensor:
        tokens = self.tokens.expand(len(steps.mask), -1, -1)
        source = torch.cat([tokens, add_positional_encoding(self.embed(steps.values))], 1)
        return self.layer(tokens, torch.cat([_create_full_mask(tokens), steps.mask], 1), source)


class HyperLayer(nn.Module):
    """The guide's tokens attend to each other modality, and the results are added to the hyper-modality."""

    def __init__(self, other_modality_count: int, options: Options) -> None:
        super().__init__()
        d, self.heads = options.width, options.heads

        def build_projection(output_width: int) -> nn.Sequential:
            return nn.Sequential(nn.LayerNorm(d), nn.Linear(d, output_width, bias=False))

        self.query, self.key_values = (
            build_projection(d),
            nn.ModuleList(build_projection(2 * d) for _ in range(other_modality_count)),
        )
        self.norm, self.mix = nn.LayerNorm(d), nn.Sequential(nn.Linear(d, d), Dropout(options.dropout))

    def forward(self, hyper: Tensor, guide: Tensor, others: list[Tensor]) -> Tensor:
        query, attended = self.query(guide), []
        for project, other in zip(self.key_values, others, strict=True):
            q, k, v = (
                x.unflatten(2, (self.heads, -1)).transpose(1, 2) for x in (query, *project(other).chunk(2, 2))
            )
            attended.append(F.scaled_dot_product_attention(q, k, v))
        return self.norm(hyper) + self.mix(torch.stack(attended).sum(0).transpose(1, 2).flatten(2))


class ALMT(Model):
    options_type = Options

    def __init__(self, problem: Problem, options: Options) -> None:
        super().__init__(problem, options)
        if len(problem.widths) < 2:
            raise BenchtoolError("ALMT needs at least two modalities.")
        d, shape = options.width, (options.width, options.heads, options.dropout)
        self.embed = nn.ModuleDict({name: Tokens(size, options) for name, size in problem.widths.items()})
        self.hyper = _create_learned_tokens(options.tokens, d)
        self.deepen = nn.ModuleList(Attention(*shape) for _ in range(options.depth - 1))
        self.gather = nn.ModuleList(
            HyperLayer(len(problem.widths) - 1, options) for _ in range(options.depth)
        )
        self.fusion = nn.ModuleList(Attention(*shape) for _ in range(options.fusion_layers))
        self.head = nn.Linear(d, problem.outputs)

    def forward(self, batch: Batch) -> Output:
        guide, *others = (self.embed[name](steps) for name, steps in batch.streams.items())
        hyper = self.gather[0](self.hyper, guide, others)
        for deepen, gather in zip(self.deepen, self.gather[1:], strict=True):
            guide = deepen(guide, _create_full_mask(guide))
            hyper = gather(hyper, guide, others)
        for layer in self.fusion:
            guide = layer(guide, _create_full_mask(hyper), hyper)
        # The authors predict from one extra query, which text affects only through attention weights.
        return {"prediction": self.head(guide.mean(1))}
