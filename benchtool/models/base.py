"""The base class of models, and the helpers that several models share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchtool.datasets.corpus import Task
from benchtool.models.layers import Dropout
from benchtool.models.part import TrainingPart

Output = dict[str, Tensor]
"""'prediction' holds (B, classes) logits or (B, 1) scores. Other keys are inputs of `Model.loss`."""


@dataclass(frozen=True)
class Problem:
    """The input widths and the task for which a model is constructed."""

    widths: dict[str, int]
    """The feature count of each modality, in the batch's order."""
    task: Task
    score_loss: str = "squared"
    """The regression loss: 'squared' or 'absolute'."""

    @property
    def outputs(self) -> int:
        return len(self.task.classes) or 1


@dataclass(frozen=True)
class NoOptions:
    pass


class Model(nn.Module):
    """A network that benchtool can train. Write `__init__` and `forward`; the rest is optional.

    `forward(batch)` sees no label and no metadata. It returns {"prediction": (items, problem.outputs)}:
    logits, or a standardized score. A method `adapt(embeddings, word_of, batch)` puts the model inside the
    text encoder.

    Example:
        class Mine(benchtool.Model):
            def __init__(self, problem, options):
                super().__init__(problem, options)
                self.head = torch.nn.Linear(sum(problem.widths.values()), problem.outputs)

            def forward(self, batch):
                return {"prediction": self.head(torch.cat([s.mean() for s in batch.streams.values()], 1))}
    """

    options_type: ClassVar[type] = NoOptions
    """A dataclass of the options that `--set` can override, including ablations."""
    reads: ClassVar[tuple[str, ...] | None] = None
    """The model's modalities. None accepts any. "waveform" fills `batch.waveform` and `.texts`."""
    needs_edges: ClassVar[bool] = False
    """Whether `forward` reads `batch.edges`."""
    needs_shortcuts: ClassVar[bool] = False
    search_space: ClassVar[dict[str, str]] = {}
    """The options that `tune` searches by default, each with its range."""
    probed_outputs: ClassVar[dict[str, str]] = {}
    """Maps a check's name to the output key from which a ridge probe predicts the label."""

    batch_rows: Tensor
    """During `loss`, the indices of the batch's items in the training part."""
    objective_error: Callable[[Tensor, Tensor], Tensor] | None = None
    """During `loss`, the training objective, if there is one."""

    def __init__(self, problem: Problem, options: Any) -> None:
        super().__init__()
        self.problem = problem
        self.options = options

    def start(self, part: TrainingPart) -> None:
        """Called once before training, with the training part. Store derived values in buffers."""

    def loss(self, output: Output, labels: Tensor) -> dict[str, Tensor]:
        """Named terms, already weighted, which training sums."""
        return {"prediction": self.error(output["prediction"], labels)}

    def error(self, prediction: Tensor, labels: Tensor) -> Tensor:
        """The mean of `errors`, or their reduction by the training objective."""
        if self.objective_error:
            return self.objective_error(prediction, labels)
        return self.errors(prediction, labels).mean()

    def errors(self, prediction: Tensor, labels: Tensor) -> Tensor:
        """Each item's cross-entropy, or the error of its score."""
        if self.problem.task.is_classification:
            return F.cross_entropy(prediction.float(), labels, reduction="none")
        loss = F.l1_loss if self.problem.score_loss == "absolute" else F.mse_loss
        return loss(prediction.float().squeeze(1), labels, reduction="none")


def build_mlp(input_width: int, hidden_width: int, output_width: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(input_width, hidden_width),
        nn.ReLU(),
        Dropout(dropout),
        nn.Linear(hidden_width, output_width),
    )


def sample_gaussian(mean: Tensor, log_variance: Tensor, training: bool) -> Tensor:
    """A reparameterized sample if `training`, and otherwise `mean`, so that predictions are deterministic."""
    return mean + torch.randn_like(mean) * (0.5 * log_variance).exp() if training else mean


def compute_standard_normal_kl(mean: Tensor, log_variance: Tensor) -> Tensor:
    """Each dimension's KL divergence from the standard normal distribution."""
    mean, log_variance = mean.float(), log_variance.float()
    return 0.5 * (log_variance.exp() + mean.square() - 1 - log_variance)
