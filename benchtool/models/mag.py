"""MAG (Rahman et al. 2020): audio and video shift each token's embedding inside the text encoder."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from benchtool.errors import BenchtoolError
from benchtool.models.base import Model, Output, Problem
from benchtool.models.batch import Batch
from benchtool.models.layers import Dropout
from benchtool.settings import bounded


@dataclass(frozen=True)
class Options:
    beta: float = bounded(1.0, 0)
    """The maximum norm of a shift, as a fraction of the embedding's norm."""
    dropout: float = bounded(0.1, 0, 0.99)


class MAG(Model):
    options_type = Options

    def __init__(self, problem: Problem, options: Options) -> None:
        super().__init__(problem, options)
        other_widths = dict(problem.widths)
        d = other_widths.pop("text", 0)
        if not d or not other_widths:
            raise BenchtoolError("MAG needs text and at least one other modality.")
        self.gates = nn.ModuleDict({name: nn.Linear(d + size, d) for name, size in other_widths.items()})
        self.shifts = nn.ModuleDict({name: nn.Linear(size, d) for name, size in other_widths.items()})
        self.norm = nn.Sequential(nn.LayerNorm(d), Dropout(options.dropout))
        self.head = nn.Sequential(Dropout(options.dropout), nn.Linear(d, problem.outputs))

    def adapt(self, embeddings: Tensor, word_of: Tensor, batch: Batch) -> Tensor:
        """Shift `embeddings` (B, tokens, d). `word_of` (B, tokens, words) marks each token's word."""
        shift = torch.zeros_like(embeddings)
        for name, gate in self.gates.items():
            other = batch.streams[name]
            values = word_of @ batch.streams["text"].aligned(other, other.values)
            shift = shift + gate(torch.cat([embeddings, values], 2)).relu() * self.shifts[name](values)
        ratio = embeddings.norm(dim=2, keepdim=True) / (shift.norm(dim=2, keepdim=True) + 1e-6)
        return self.norm(embeddings + (self.options.beta * ratio).clamp(max=1) * shift)

    def forward(self, batch: Batch) -> Output:
        return {"prediction": self.head(batch.streams["text"].mean())}
