"""MMCI: multi-relational multimodal causal intervention. Equation numbers are the paper's.

Shapes: B items, N nodes, M modalities, R relations, E edges, d width, K interventions.
"""

import itertools
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchtool.models.base import Model, Output, Problem, build_mlp
from benchtool.models.batch import Batch
from benchtool.models.layers import Dropout, is_cpu_training
from benchtool.settings import bounded

_SENTIMENT_CLASSES = {3.0: 7, 1.0: 5}


@dataclass(frozen=True)
class Options:
    width: int = bounded(256, 1)
    dropout: float = bounded(0.3, 0, 0.99)
    uniform_weight: float = bounded(0.2, 0)
    """Lambda. Zero is the ablation "w/o Disentgl"."""
    intervention_weight: float = bounded(0.6, 0)
    """Beta. Zero is "w/o Intv"."""
    interventions: int = bounded(4, 1)
    intra_relations: bool = True
    """False is "w/o Intra-Rel": the modalities share one set of weights, and keep their edges."""
    inter_relations: bool = True
    """False is "w/o Inter-Rel": all pairs of modalities share one set of weights, and keep their edges."""
    inter_edges: bool = True
    """False removes the edges between modalities."""
    shortcut_target: Literal["uniform", "label"] = "uniform"
    """'label' is "w/o KL": the shortcut branch is supervised."""


class RelationalAttention(nn.Module):
    """Equations 4 to 8, for all relations and edges at once."""

    relation: Tensor  # (M, M): the relation index for each pair of modalities

    def __init__(self, modalities: int, options: Options) -> None:
        super().__init__()
        self.inter_edges = options.inter_edges
        relation = torch.zeros(modalities, modalities, dtype=torch.long)
        pairs = itertools.combinations_with_replacement(range(modalities), 2)
        relation_indices: dict[object, int] = {}
        for m, k in pairs:
            is_separate = options.intra_relations if m == k else options.inter_relations
            relation[m, k] = relation[k, m] = relation_indices.setdefault(
                (m, k) if is_separate else m == k, len(relation_indices)
            )
        self.register_buffer("relation", relation, persistent=False)

        def create_parameter(*shape: int, fan_in: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(int(relation.max()) + 1, *shape).uniform_(-1, 1) / fan_in**0.5)

        # The MLP's first layer is linear in [h_i, h_j], so its two halves apply to nodes, not to edges.
        # Four maps for each relation: those halves, then W_c and W_s.
        d = options.width
        self.maps = create_parameter(4, d, d, fan_in=d)
        self.hidden_bias = create_parameter(d, fan_in=2 * d)
        self.score = create_parameter(2, d, fan_in=d)
        self.score_bias = create_parameter(2, fan_in=d)

    def forward(self, nodes: list[Tensor], edges: Tensor, item_count: int) -> Tensor:
        """From each modality's (B * steps, d) to each item's total causal and shortcut state, (B, 2, d)."""
        if is_cpu_training(nodes[0]):
            from benchtool.models.graph_kernel import SumNodeStates

            edges = edges if self.inter_edges else edges[:, edges[2] == edges[3]]
            maps = self.maps.index_select(0, self.relation.flatten()).view(len(nodes), -1, nodes[0].shape[1])
            return SumNodeStates.apply(
                item_count, edges, self.relation, maps, self.hidden_bias, *self._subtract_scores(), *nodes
            )
        # Padding has no edges, so its states are zero.
        states = self._compute_node_states(nodes, edges).split([len(h) for h in nodes])
        return torch.stack([h.unflatten(0, (item_count, -1)).sum(1) for h in states]).sum(0)

    def _subtract_scores(self) -> tuple[Tensor, Tensor]:
        """The weights and biases of one score: a softmax over two is the sigmoid of their difference."""
        return torch.sub(*self.score.unbind(1)), torch.sub(*self.score_bias.unbind(1))

    def _compute_node_states(self, nodes: list[Tensor], edges: Tensor) -> Tensor:
        """From each modality's (nodes, d) to the causal and shortcut states, (N, 2, d)."""
        modality_count, d = len(nodes), nodes[0].shape[1]
        # A node has a slot for each modality to which it may be connected.
        maps = self.maps[self.relation].permute(2, 0, 1, 3, 4).flatten(2, 3)  # (4, M, M * d, d)
        biases = self.hidden_bias[self.relation].flatten(1)

        def project_to_slots(weights: Tensor, bias: Tensor | None = None) -> Tensor:
            arguments = zip(nodes, weights, [None] * modality_count if bias is None else bias, strict=True)
            return torch.cat([F.linear(h, w, b) for h, w, b in arguments]).view(-1, d)

        first, second, causal, shortcut = maps.unbind()
        target, source, target_modality, source_modality = edges
        target_slot, source_slot = (
            target * modality_count + source_modality,
            source * modality_count + target_modality,
        )
        hidden = project_to_slots(first, biases).index_select(0, target_slot)
        hidden += project_to_slots(second).index_select(0, source_slot)
        scores = F.linear(hidden.relu_(), *self._subtract_scores())
        relation = self.relation[target_modality, source_modality].unsqueeze(1)
        attention = scores.gather(1, relation).squeeze(1).float().sigmoid()  # equation 4

        # Equations 5 to 8. A bag's weighted sum makes no copy of the messages for each edge.
        target_slot, order = target_slot.sort(stable=True)
        starts = torch.searchsorted(
            target_slot, torch.arange(modality_count * sum(map(len, nodes)), device=order.device)
        )
        edge_mask = 1 if self.inter_edges else target_modality == source_modality
        states = []
        for edge_weights, weights in (
            (edge_mask * attention, causal),
            (edge_mask * (1 - attention), shortcut),
        ):
            gathered = F.embedding_bag(
                source_slot[order],
                project_to_slots(weights).float(),
                starts,
                mode="sum",
                per_sample_weights=edge_weights[order],
            )
            states.append(gathered.relu().view(-1, modality_count, d).sum(1))
        return torch.stack(states, 1)


class MMCI(Model):
    options_type = Options
    needs_edges = True
    probed_outputs: ClassVar = {"shortcut_branch": "shortcut_state"}
    search_space: ClassVar = {
        "dropout": "0.1..0.4",
        "uniform_weight": "0.1..1.0",
        "intervention_weight": "0.1..1.0",
    }

    def __init__(self, problem: Problem, options: Options) -> None:
        super().__init__(problem, options)
        d, task = options.width, problem.task
        self.project = nn.ModuleDict({name: nn.Linear(width, d) for name, width in problem.widths.items()})
        self.dropout = Dropout(options.dropout)
        self.attention = RelationalAttention(len(problem.widths), options)
        self.causal_head = build_mlp(d, d, problem.outputs, options.dropout)
        class_count = len(task.classes) or _SENTIMENT_CLASSES.get(task.limit or 0, 7)
        is_supervised = options.shortcut_target == "label"
        self.shortcut_head = build_mlp(
            d, d, problem.outputs if is_supervised else class_count, options.dropout
        )

    def forward(self, batch: Batch) -> Output:
        streams = batch.streams
        nodes = [
            self.dropout(self.project[name](steps.values.flatten(0, 1))) for name, steps in streams.items()
        ]
        node_counts = torch.cat([steps.mask for steps in streams.values()], 1).sum(1).view(-1, 1, 1)
        causal, shortcut = (self.attention(nodes, batch.edges, len(batch)) / node_counts).unbind(1)  # (B, d)

        output = {
            "prediction": self.causal_head(causal),  # equation 9
            "shortcut_prediction": self.shortcut_head(shortcut),  # equation 11
            "shortcut_state": shortcut,
        }
        if self.training:
            sort_keys = torch.rand(self.options.interventions, len(causal), device=causal.device)
            # Equation 13, of shape (K, B, outputs).
            output["intervened"] = self.causal_head(causal + shortcut[sort_keys.argsort(1)])
        return output

    def loss(self, output: Output, labels: Tensor) -> dict[str, Tensor]:
        if self.options.shortcut_target == "label":
            shortcut = self.error(output["shortcut_prediction"], labels)
        else:
            log_p = output["shortcut_prediction"].float().log_softmax(1)
            shortcut = F.kl_div(log_p, torch.full_like(log_p, 1 / log_p.shape[1]), reduction="batchmean")
        intervened = self.error(output["intervened"].flatten(0, 1), labels.repeat(self.options.interventions))
        return {
            "supervised": self.error(output["prediction"], labels),  # equation 10
            "shortcut": self.options.uniform_weight * shortcut,  # equation 12
            "intervention": self.options.intervention_weight * intervened,  # equation 14
        }
