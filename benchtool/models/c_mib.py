"""C-MIB (Mai et al. 2022): a bottleneck for each modality, and one more for their fusion."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchtool.models.base import (
    Model,
    Output,
    Problem,
    build_mlp,
    compute_standard_normal_kl,
    sample_gaussian,
)
from benchtool.models.batch import Batch, Steps
from benchtool.models.layers import Transformer
from benchtool.models.summaries import Mean, get_last_state
from benchtool.settings import bounded


@dataclass(frozen=True)
class Options:
    width: int = bounded(50, 1)
    encoder_width: int = bounded(64, 1)
    layers: int = bounded(1, 1)
    heads: int = bounded(5, 1)
    dropout: float = bounded(0.3, 0, 0.99)
    beta: float = bounded(1e-3, 0)


class LastStep(nn.Module):
    """A convolution over three steps, a transformer, and its last state."""

    def __init__(self, input_width: int, options: Options) -> None:
        super().__init__()
        self.embed = nn.Conv1d(input_width, options.width, 3, padding=1, bias=False)
        self.encoder = Transformer(options.width, options.layers, options.heads, options.dropout)

    def forward(self, steps: Steps) -> Tensor:
        embedded = self.embed((steps.values * steps.mask.unsqueeze(2)).mT).mT
        return get_last_state(self.encoder(embedded, steps.mask), steps.mask)


class Bottleneck(nn.Module):
    def __init__(self, outputs: int, options: Options) -> None:
        super().__init__()
        self.encode = build_mlp(options.width, options.encoder_width, 2 * options.width, 0)
        self.decode = nn.Linear(options.width, outputs)

    def forward(self, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The latent, its prediction, and its mean divergence from the prior."""
        mean, scale_logits = self.encode(values).float().chunk(2, 1)
        log_variance = 2 * (F.softplus(scale_logits - 5) + 1e-8).log()  # The initial noise is small.
        latent = sample_gaussian(mean, log_variance, self.training)
        return latent, self.decode(latent), compute_standard_normal_kl(mean, log_variance).mean()


class CMIB(Model):
    options_type = Options

    def __init__(self, problem: Problem, options: Options) -> None:
        super().__init__(problem, options)
        d, widths = options.width, problem.widths
        self.summarise = nn.ModuleDict(
            {
                name: nn.Sequential(Mean(), nn.Linear(size, d, bias=False))
                if name == "text"
                else LastStep(size, options)
                for name, size in widths.items()
            }
        )
        self.bottlenecks = nn.ModuleDict({name: Bottleneck(problem.outputs, options) for name in widths})
        self.fuse = nn.Sequential(nn.Linear(len(widths) * d, d), nn.ReLU())
        self.joint = Bottleneck(problem.outputs, options)

    def forward(self, batch: Batch) -> Output:
        results = (
            self.bottlenecks[name](self.summarise[name](steps)) for name, steps in batch.streams.items()
        )
        latents, unimodal_predictions, divergences = zip(*results, strict=True)
        _, prediction, divergence = self.joint(self.fuse(torch.cat(latents, 1)))
        return {
            "prediction": prediction,
            "unimodal": torch.stack(unimodal_predictions),
            "divergence": torch.stack([*divergences, divergence]),
        }

    def loss(self, output: Output, labels: Tensor) -> dict[str, Tensor]:
        return {
            # The authors count it twice: as the task's loss, and as the last bottleneck's.
            "prediction": 2 * self.error(output["prediction"], labels),
            "retention": torch.stack(
                [self.error(prediction, labels) for prediction in output["unimodal"]]
            ).sum(),
            "compression": self.options.beta * output["divergence"].sum(),
        }
