"""Self-MM (Yu et al. 2021): a task for each modality, with pseudo-labels that are generated in training.

Shapes: N training items, B items, M modalities, K outputs, d width.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from benchtool.models.base import Model, Output, Problem, build_mlp
from benchtool.models.batch import Batch
from benchtool.models.layers import Dropout
from benchtool.models.part import TrainingPart
from benchtool.models.summaries import build_summarizers
from benchtool.settings import bounded


@dataclass(frozen=True)
class Options:
    width: int = bounded(64, 1)
    lstm_width: int = bounded(16, 1)
    summary_width: int = bounded(16, 1)
    dropout: float = bounded(0.1, 0, 0.99)


class SelfMM(Model):
    options_type = Options

    # In both, row 0 is the fused task's, and each further row a modality's.
    targets: Tensor  # (1 + M, N, K)
    states: Tensor  # (1 + M, N, d), as each item was last seen
    visits: Tensor  # (N, 1)

    def __init__(self, problem: Problem, options: Options) -> None:
        super().__init__(problem, options)
        self.summarise, sizes = build_summarizers(problem.widths, options.lstm_width, options.summary_width)
        d = options.width
        self.represent = nn.ModuleList(
            nn.Sequential(Dropout(options.dropout), nn.Linear(size, d), nn.ReLU())
            for size in (sum(sizes), *sizes)
        )
        self.heads = nn.ModuleList(build_mlp(d, d, problem.outputs, 0) for _ in self.represent)

    def start(self, part: TrainingPart) -> None:
        """Every task starts from the true labels. A class is a score: 1 for its items, -1 for the rest."""
        weight = next(self.parameters())
        targets = torch.from_numpy(2 * part.targets - 1 if part.task.classes else part.targets).to(weight)
        self.limit, task_count = float(targets.abs().max()), len(self.heads)
        memory = {
            "targets": targets.repeat(task_count, 1, 1),
            "states": weight.new_zeros(task_count, len(part), self.options.width),
            "visits": weight.new_zeros(len(part), 1),
        }
        for name, values in memory.items():  # Predictions do not need them, so they are not stored.
            self.register_buffer(name, values, persistent=False)

    def forward(self, batch: Batch) -> Output:
        vectors = [self.summarise[name](steps) for name, steps in batch.streams.items()]
        states = [
            layer(x) for layer, x in zip(self.represent, (torch.cat(vectors, 1), *vectors), strict=True)
        ]
        fused, *unimodal = (head(state) for head, state in zip(self.heads, states, strict=True))
        return {"prediction": fused, "unimodal": torch.stack(unimodal), "states": torch.stack(states)}

    def loss(self, output: Output, labels: Tensor) -> dict[str, Tensor]:
        true_labels, pseudo_labels = self.targets[:, self.batch_rows].tensor_split([1])
        # A modality's task has more weight where its pseudo-label is further from the true label.
        weights = (pseudo_labels - true_labels).abs().tanh()
        errors = weights * (output["unimodal"].float() - pseudo_labels).abs()
        with torch.autocast(pseudo_labels.device.type, enabled=False):
            self._update_pseudo_labels(output["states"].detach().float(), true_labels, pseudo_labels)
        return super().loss(output, labels) | {"unimodal": errors.mean((1, 2)).sum()}

    def _update_pseudo_labels(self, states: Tensor, true_labels: Tensor, pseudo_labels: Tensor) -> None:
        """Shift each modality's labels by its centroid distances, relative to those of the fused state."""
        positive = (self.targets >= 0).float()
        membership = torch.cat([positive, 1 - positive], 2).mT  # (1 + M, 2K, N)
        centroids = membership @ self.states / membership.sum(2, keepdim=True).clamp(min=1)
        positive_distance, negative_distance = (
            (states.unsqueeze(2) - centroids.unsqueeze(1)).norm(dim=3).chunk(2, 2)
        )
        relative_distances = (negative_distance - positive_distance) / (positive_distance + 1e-8)
        fused, unimodal = relative_distances.tensor_split([1])
        new_labels = (
            true_labels * unimodal / (fused + 1e-8) + true_labels + unimodal - fused
        ).nan_to_num() / 2

        rows = self.batch_rows
        epoch = self.visits[rows] + 1
        update_rate = (epoch > 1) * 2 / (epoch + 1)
        self.targets[1:, rows] = pseudo_labels.lerp(new_labels.clamp(-self.limit, self.limit), update_rate)
        self.states[:, rows], self.visits[rows] = states, epoch
