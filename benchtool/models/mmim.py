"""MMIM (Han et al. 2021): mutual information is kept high between the inputs, and with their fusion.

Shapes: B items, G groups of labels.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchtool.models.base import Model, Output, Problem, build_mlp
from benchtool.models.batch import Batch
from benchtool.models.layers import Dropout
from benchtool.models.summaries import build_summarizers
from benchtool.settings import bounded

JITTER = 1e-4
"""Added to each variance, so that a class with few items in a batch still has a finite entropy."""


@dataclass(frozen=True)
class Options:
    width: int = bounded(128, 1)
    lstm_width: int = bounded(16, 1)
    summary_width: int = bounded(16, 4)
    dropout: float = bounded(0.1, 0, 0.99)
    alpha: float = bounded(0.1, 0)
    """The weight of the contrastive term, between the fusion and each modality."""
    beta: float = bounded(0.1, 0)
    """The weight of the bound between the first modality and each other one."""


class Bound(nn.Module):
    """Barber and Agakov's lower bound on I(x; y): the likelihood of y given x, plus the entropy of y."""

    def __init__(self, x_width: int, y_width: int) -> None:
        super().__init__()
        self.mean, self.log_variance = (build_mlp(x_width, y_width, y_width, 0) for _ in range(2))
        self.narrow = nn.Sequential(nn.Linear(y_width, y_width // 4), nn.Tanh())
        self.previous: tuple[Tensor, Tensor] | None = None

    def train(self, mode: bool = True) -> Self:
        self.previous = None  # Reset at each epoch, so that a resumed fit gives identical results.
        return super().train(mode)

    def forward(self, x: Tensor, y: Tensor, groups: Tensor) -> Tensor:
        """`groups` (B, G) marks each item's class. The entropy also counts the batch before this one."""
        mean, log_variance, points = (
            self.mean(x).float(),
            self.log_variance(x).float(),
            self.narrow(y).float(),
        )
        likelihood = -((mean - y).square() / (2 * log_variance.exp())).sum(1).mean()
        previous, self.previous = self.previous, (points.detach(), groups)
        if previous is None:
            return likelihood
        with torch.autocast(x.device.type, enabled=False):
            return likelihood + compute_gaussian_entropy(
                torch.cat([previous[0], points]), torch.cat([previous[1], groups])
            )


def compute_gaussian_entropy(points: Tensor, groups: Tensor) -> Tensor:
    """The mean entropy of a Gaussian fitted to each group, without its constant."""
    weights = (groups / groups.sum(0).clamp(min=1)).T  # (G, B)
    centered = points - (weights @ points).unsqueeze(1)
    covariance = (weights.unsqueeze(2) * centered).mT @ centered
    cholesky_factor = torch.linalg.cholesky_ex(
        covariance + JITTER * torch.eye(points.shape[1], device=points.device)
    ).L
    return cholesky_factor.diagonal(dim1=1, dim2=2).log().sum(1).mean()


class MMIM(Model):
    options_type = Options

    def __init__(self, problem: Problem, options: Options) -> None:
        super().__init__(problem, options)
        self.summarise, sizes = build_summarizers(problem.widths, options.lstm_width, options.summary_width)
        d = options.width
        self.fuse = nn.Sequential(
            Dropout(options.dropout), nn.Linear(sum(sizes), d), nn.Tanh(), nn.Linear(d, d), nn.Tanh()
        )
        self.head = nn.Linear(d, problem.outputs)
        self.bounds = nn.ModuleList(Bound(sizes[0], size) for size in sizes[1:])
        self.recover = nn.ModuleList(nn.Linear(d, size) for size in sizes)

    def forward(self, batch: Batch) -> Output:
        vectors = {name: self.summarise[name](steps) for name, steps in batch.streams.items()}
        fused = self.fuse(torch.cat(list(vectors.values()), 1))
        return {"prediction": self.head(fused), "fused": fused, **vectors}

    def loss(self, output: Output, labels: Tensor) -> dict[str, Tensor]:
        vectors, contrasts = [output[name] for name in self.problem.widths], []
        for vector, recover in zip(vectors, self.recover, strict=True):
            cosines = F.normalize(vector) @ F.normalize(recover(output["fused"])).T
            contrasts.append(-cosines.float().log_softmax(1).diagonal().mean())
        terms = super().loss(output, labels) | {"contrast": self.options.alpha * torch.stack(contrasts).sum()}
        if self.bounds:
            classes = labels if self.problem.task.classes else labels >= 0
            groups = (
                classes.unsqueeze(1) == torch.arange(max(self.problem.outputs, 2), device=labels.device)
            ).float()
            bounds = [bound(vectors[0], y, groups) for bound, y in zip(self.bounds, vectors[1:], strict=True)]
            terms["information"] = -self.options.beta * torch.stack(bounds).sum()
        return terms
