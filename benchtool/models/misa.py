"""MISA (Hazarika et al. 2020): each modality is divided into a shared part and a private one.

Shapes: M modalities, B items, d width.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchtool.errors import BenchtoolError
from benchtool.models.base import Model, Output, Problem, build_mlp
from benchtool.models.batch import Batch, Steps
from benchtool.models.layers import build_post_norm_layer
from benchtool.models.summaries import LSTM, Mean, get_last_state, reverse_steps
from benchtool.settings import bounded

MOMENT_COUNT = 5


@dataclass(frozen=True)
class Options:
    width: int = bounded(64, 1)
    audio_width: int = bounded(16, 0)
    video_width: int = bounded(16, 0)
    """The LSTMs' hidden sizes. 0 uses the modality's input width, as the authors do."""
    feed_width: int = bounded(128, 1)
    heads: int = bounded(2, 1)
    dropout: float = bounded(0.2, 0, 0.99)
    similarity_weight: float = bounded(1.0, 0)
    difference_weight: float = bounded(0.3, 0)
    reconstruction_weight: float = bounded(1.0, 0)


class BidirectionalLSTM(nn.Module):
    """The last states of two bidirectional LSTM layers, with a layer norm between them: (B, 4 hidden)."""

    def __init__(self, input_width: int, hidden_width: int) -> None:
        super().__init__()
        self.ahead, self.back = (
            nn.ModuleList(LSTM(size, hidden_width) for size in (input_width, 2 * hidden_width))
            for _ in range(2)
        )
        self.norm = nn.LayerNorm(2 * hidden_width)

    def forward(self, steps: Steps) -> Tensor:
        mask = steps.mask
        first = self._apply_layer(0, steps.values, mask)
        second = self._apply_layer(
            1, self.norm(torch.cat([first[0], reverse_steps(first[1], mask)], 2)), mask
        )
        return get_last_state(torch.cat([*first, *second], 2), mask)

    def _apply_layer(self, layer_index: int, values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        return self.ahead[layer_index](values), self.back[layer_index](reverse_steps(values, mask))


class MISA(Model):
    options_type = Options

    def __init__(self, problem: Problem, options: Options) -> None:
        super().__init__(problem, options)
        d, modality_count = options.width, len(problem.widths)
        if d % options.heads:
            raise BenchtoolError(f"heads={options.heads} does not divide width={d}.")
        self.encode = nn.ModuleDict()
        for name, size in problem.widths.items():
            hidden_width = 0 if name == "text" else getattr(options, f"{name}_width") or size
            summary = BidirectionalLSTM(size, hidden_width) if hidden_width else Mean()
            self.encode[name] = nn.Sequential(
                summary, nn.Linear(4 * hidden_width or size, d), nn.ReLU(), nn.LayerNorm(d)
            )
        self.shared = nn.Linear(d, d)
        self.private = nn.ModuleList(nn.Linear(d, d) for _ in range(modality_count))
        self.rebuild = nn.ModuleList(nn.Linear(d, d) for _ in range(modality_count))
        self.attend = build_post_norm_layer(d, options.heads, options.feed_width, dropout=0.1)
        self.head = build_mlp(2 * modality_count * d, modality_count * d, problem.outputs, options.dropout)

    def forward(self, batch: Batch) -> Output:
        embeddings = torch.stack(
            [self.encode[name](steps) for name, steps in batch.streams.items()]
        )  # (M, B, d)
        shared, private = (
            self.shared(embeddings).sigmoid(),
            _apply_per_modality(self.private, embeddings).sigmoid(),
        )
        fused = self.attend(torch.cat([private, shared]).transpose(0, 1)).flatten(1)
        return {
            "prediction": self.head(fused),
            "embeddings": embeddings,
            "shared": shared,
            "private": private,
        }

    def loss(self, output: Output, labels: Tensor) -> dict[str, Tensor]:
        embeddings, shared, private = (output[key].float() for key in ("embeddings", "shared", "private"))
        options, reconstruction = self.options, _apply_per_modality(self.rebuild, shared + private).float()
        terms = super().loss(output, labels) | {
            "difference": options.difference_weight * compute_difference_loss(shared, private),
            "reconstruction": options.reconstruction_weight * F.mse_loss(reconstruction, embeddings),
        }
        if len(embeddings) > 1:
            terms["similarity"] = options.similarity_weight * compute_moment_discrepancy(shared)
        return terms


def compute_moment_discrepancy(shared: Tensor) -> Tensor:
    """The distance between two modalities' central moments (CMD), averaged over the pairs."""
    mean, modality_count = shared.mean(1, keepdim=True), len(shared)
    powers = [shared - mean]
    for _ in range(MOMENT_COUNT - 1):
        powers.append(powers[-1] * powers[0])
    moments = torch.stack([shared, *powers[1:]]).mean(2)  # (MOMENT_COUNT, M, d)
    return (moments.unsqueeze(1) - moments.unsqueeze(2)).norm(dim=3).sum() / (
        modality_count * (modality_count - 1)
    )


def compute_difference_loss(shared: Tensor, private: Tensor) -> Tensor:
    """The orthogonality penalty of each private part with its shared part and the other private parts."""
    parts = torch.stack([shared, private])
    centered = parts - parts.mean(2, keepdim=True)
    unit = centered / (centered.norm(dim=3, keepdim=True).detach() + 1e-6)
    # The squared norm of A'B is the inner product of AA' and BB', which are (B, B) and not (d, d).
    shared_gram, private_gram = (unit @ unit.mT).float().flatten(2)
    private_overlap = (private_gram.unsqueeze(0) * private_gram.unsqueeze(1)).sum(2).triu(1).sum()
    return ((shared_gram * private_gram).sum() + private_overlap) / shared.shape[2] ** 2


def _apply_per_modality(layers: nn.ModuleList, values: Tensor) -> Tensor:
    return torch.stack([layer(inputs) for layer, inputs in zip(layers, values, strict=True)])
