"""The MUStARD++ model (Ray et al. 2022): collaborative gating of each modality's mean by the others.

Shapes: M modalities, B items, d width.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from benchtool.models.base import Model, Output, Problem, build_mlp
from benchtool.models.batch import Batch
from benchtool.models.layers import Dropout
from benchtool.settings import bounded


@dataclass(frozen=True)
class Options:
    width: int = bounded(128, 1)
    gate_width: int = bounded(64, 1)
    dropout: float = bounded(0.3, 0, 0.99)


class Gated(Model):
    options_type = Options

    pair_mask: Tensor  # (M, M, 1, 1): 1 for pairs of distinct modalities, or for a single modality

    def __init__(self, problem: Problem, options: Options) -> None:
        super().__init__(problem, options)
        d, modality_count = options.width, len(problem.widths)
        self.embed = nn.ModuleDict(
            {
                name: nn.Sequential(nn.Linear(size, d), nn.ReLU(), nn.LayerNorm(d))
                for name, size in problem.widths.items()
            }
        )
        self.pair, self.gate = nn.Linear(2 * d, options.gate_width), nn.Linear(options.gate_width, d)
        pair_mask = 1 - torch.eye(modality_count) if modality_count > 1 else torch.ones(1, 1)
        self.register_buffer("pair_mask", pair_mask[..., None, None], persistent=False)
        self.head = nn.Sequential(
            Dropout(options.dropout), build_mlp(modality_count * d, d, problem.outputs, options.dropout)
        )

    def forward(self, batch: Batch) -> Output:
        embeddings = torch.stack([self.embed[name](steps.mean()) for name, steps in batch.streams.items()])
        operands = torch.broadcast_tensors(embeddings.unsqueeze(1), embeddings.unsqueeze(0))
        pairs = torch.cat(operands, 3)  # (M, M, B, 2d)
        gates = self.gate((self.pair(pairs).softmax(3) * self.pair_mask).sum(1)).softmax(2)
        # A gate sums to one. The authors' batch norm then restores the scale; here the width does.
        return {"prediction": self.head(torch.cat((embeddings * gates * self.options.width).unbind(), 1))}
