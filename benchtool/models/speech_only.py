"""The speech-only baseline: attention pooling over the audio steps, and an MLP."""

import math

import torch
from torch import nn

from benchtool.models.base import Model, Output, Problem, build_mlp
from benchtool.models.batch import Batch
from benchtool.models.late_fusion import Options


class SpeechOnly(Model):
    """Attention starts uniform. It can learn to select a step, such as the laugh that ends an uncut clip."""

    options_type = Options
    reads = ("audio",)

    def __init__(self, problem: Problem, options: Options) -> None:
        super().__init__(problem, options)
        self.query = nn.Parameter(torch.zeros(problem.widths["audio"]))
        self.head = build_mlp(problem.widths["audio"], options.width, problem.outputs, options.dropout)

    def forward(self, batch: Batch) -> Output:
        steps = batch.streams["audio"]
        weights = (steps.values @ self.query).masked_fill(~steps.mask, -math.inf).softmax(1)
        return {"prediction": self.head((weights.unsqueeze(2) * steps.values).sum(1))}
