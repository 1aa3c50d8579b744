"""MCIB: the multimodal conditional information bottleneck. Equation numbers are the paper's.

Shapes: B items, L steps of the primary modality.
"""

from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

from benchtool.datasets.stream import MODALITIES
from benchtool.models.base import (
    Model,
    Output,
    Problem,
    build_mlp,
    compute_standard_normal_kl,
    sample_gaussian,
)
from benchtool.models.batch import Batch, Steps
from benchtool.models.layers import Dropout, Transformer
from benchtool.models.part import TrainingPart
from benchtool.settings import bounded


@dataclass(frozen=True)
class Options:
    width: int = bounded(256, 1)
    latent: int = bounded(128, 1)
    estimator_width: int = bounded(128, 1)
    layers: int = bounded(6, 1)
    estimator_layers: int = bounded(6, 1)
    heads: int = bounded(8, 1)
    layer_dropout: float = bounded(0.1, 0, 0.99)
    """Within each transformer layer. `dropout` follows the encoders, and is in the predicting head."""
    dropout: float = bounded(0.4, 0, 0.99)
    position_scale: float = bounded(1.0, 0)
    """The scale of the positional encoding. At 1, it can dominate a weak signal in PCA inputs."""
    alpha_text: float = bounded(1.0, 0)
    alpha_audio: float = bounded(1.0, 0)
    alpha_video: float = bounded(1.0, 0)
    lambda_text: float = bounded(8.0, 0)
    lambda_audio: float = bounded(8.0, 0)
    lambda_video: float = bounded(8.0, 0)
    beta: float = bounded(32.0, 0)
    estimator_kl: float = bounded(0.0, 0)
    """The weight of equation 34's second term, which pulls each estimate towards the label's prior."""
    log_variance: float = 0.0
    """Added to the encoders' log-variance. A negative value reduces the latents' noise at initialization."""
    kl: Literal["mean", "sum", "none"] = "mean"
    """Over the latent's dimensions. 'sum' is equation 5 exactly; 'none' removes the bottleneck."""
    transformer: bool = True
    """False is the ablation that replaces it with an MLP."""
    reverse_cycle: bool = False
    directed: bool = False
    """Two modalities make one pair, as in the paper's Table 2: the second is primary, unless reversed."""
    residual: bool = False
    """Add the latents to the first modality's own states before predicting, as the authors' code does."""


def pair_modalities(modalities: list[str], reverse: bool, directed: bool = False) -> dict[str, str | None]:
    """Each primary modality's auxiliary: text has video, video has audio, and audio has text."""
    if len(modalities) == 1:
        return {modalities[0]: None}
    if len(modalities) == 2 and directed:
        return {modalities[not reverse]: modalities[reverse]}
    step = 1 if reverse else -1
    return {name: modalities[(index + step) % len(modalities)] for index, name in enumerate(modalities)}


class StepwiseMLP(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.layers = build_mlp(width, width, width, dropout)

    def forward(self, values: Tensor, mask: Tensor) -> Tensor:
        return self.layers(values)


class Bottleneck(nn.Module):
    """One pair: the encoder q(b | x_p) and the estimator q(y | b, x_a)."""

    def __init__(self, primary: int, auxiliary: int | None, outputs: int, options: Options) -> None:
        super().__init__()

        def build_network(width: int, layers: int) -> nn.Module:
            if options.transformer:
                return Transformer(
                    width, layers, options.heads, options.layer_dropout, options.position_scale
                )
            return StepwiseMLP(width, options.layer_dropout)

        self.embed = nn.Linear(primary, options.width)
        self.encoder = build_network(options.width, options.layers)
        self.dropout, self.log_variance = Dropout(options.dropout), options.log_variance
        self.posterior = nn.Linear(options.width, 2 * options.latent)
        # Summing two projections is one linear layer on the concatenation [b, x_a].
        self.from_latent = nn.Linear(options.latent, options.estimator_width)
        self.from_auxiliary = nn.Linear(auxiliary, options.estimator_width, bias=False) if auxiliary else None
        self.estimator = build_network(options.estimator_width, options.estimator_layers)
        self.head = nn.Linear(options.estimator_width, outputs)

    def encode(self, primary: Steps) -> tuple[Tensor, Tensor]:
        """The mean and log-variance of b, each (B, L, latent)."""
        states = self.dropout(self.encoder(self.embed(primary.values), primary.mask))
        mean, log_variance = self.posterior(states).chunk(2, 2)
        return mean, log_variance + self.log_variance

    def estimate(self, latent: Tensor, primary: Steps, auxiliary: Steps | None) -> Tensor:
        joint = self.from_latent(latent)
        if auxiliary and self.from_auxiliary:
            joint = joint + primary.aligned(auxiliary, self.from_auxiliary(auxiliary.values))
        return self.head(primary.mean(self.estimator(joint, primary.mask)))


class MCIB(Model):
    options_type = Options
    prior: Tensor  # (outputs,), the log class priors
    search_space: ClassVar = dict.fromkeys(
        ["beta", *(f"{weight}_{name}" for weight in ("alpha", "lambda") for name in MODALITIES)], "1..64"
    )

    def __init__(self, problem: Problem, options: Options) -> None:
        super().__init__(problem, options)
        widths = problem.widths
        self.pairs = pair_modalities(list(widths), options.reverse_cycle, options.directed)
        self.bottlenecks = nn.ModuleDict(
            {
                primary: Bottleneck(widths[primary], widths.get(auxiliary or ""), problem.outputs, options)
                for primary, auxiliary in self.pairs.items()
            }
        )
        fused = len(self.pairs) * options.latent
        if options.residual:
            first = next(iter(widths.values()))
            self.expand, self.norm, fused = nn.Linear(fused, first), nn.LayerNorm(first), first
        self.head = build_mlp(fused, options.width, problem.outputs, options.dropout)
        self.register_buffer("prior", torch.zeros(problem.outputs), persistent=False)

    def start(self, part: TrainingPart) -> None:
        if part.task.classes:
            self.prior.copy_(torch.from_numpy(part.targets.mean(0)).clamp(min=1e-6).log())

    def forward(self, batch: Batch) -> Output:
        output, latents = {}, []
        for name, auxiliary in self.pairs.items():
            bottleneck, primary = self.bottlenecks[name], batch.streams[name]
            assert isinstance(bottleneck, Bottleneck)
            mean, log_variance = bottleneck.encode(primary)
            latent = sample_gaussian(mean, log_variance, self.training)  # equation 32
            latents.append(primary.mean(latent))
            if self.training:
                divergence = compute_standard_normal_kl(mean, log_variance)  # equation 5
                divergence = divergence * primary.mask.unsqueeze(2)
                output[f"{name}_kl"] = divergence.sum(1) / primary.mask.sum(1, keepdim=True)  # (B, latent)
                other = batch.streams.get(auxiliary or "")
                output[f"{name}_estimate"] = bottleneck.estimate(latent, primary, other)  # equation 9
        fused = torch.cat(latents, 1)
        if self.options.residual:
            fused = self.norm(next(iter(batch.streams.values())).mean() + self.expand(fused))
        return output | {"prediction": self.head(fused)}

    def loss(self, output: Output, labels: Tensor) -> dict[str, Tensor]:
        options = self.options
        scale = {"mean": 1, "sum": options.latent, "none": 0}[options.kl]
        terms = {"prediction": options.beta * self.error(output["prediction"], labels)}
        for name in self.pairs:  # equation 11
            alpha, retention = getattr(options, f"alpha_{name}"), getattr(options, f"lambda_{name}")
            terms[f"{name}_compression"] = alpha * scale * output[f"{name}_kl"].mean()
            terms[f"{name}_retention"] = alpha * retention * self.error(output[f"{name}_estimate"], labels)
            if options.estimator_kl:
                prior_kl = self._compute_prior_kl(output[f"{name}_estimate"].float())
                terms[f"{name}_estimator_kl"] = alpha * retention * options.estimator_kl * prior_kl.mean()
        return terms

    def _compute_prior_kl(self, estimate: Tensor) -> Tensor:
        """Equation 34's divergence. A score is a normal of unit variance, and its prior the standard one."""
        if not self.problem.task.classes:
            return estimate.square().squeeze(1) / 2
        log_probabilities = estimate.log_softmax(1)
        return (log_probabilities.exp() * (log_probabilities - self.prior)).sum(1)
