"""MMCI's equations 4 to 8 and its readout as one compiled pass over the edges, for training on the CPU.

`RelationalAttention` defines the function. As separate operators, it writes a dozen (E, d) intermediates.
Shapes: B items, N nodes, M modalities, R relations, E edges, d width.
"""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

compile_kernel = numba.njit(cache=True, fastmath={"reassoc", "contract"}, error_model="numpy")
"""Sums may be reordered, which vectorizes them. NaN and infinity still propagate, to report divergence."""


class SumNodeStates(torch.autograd.Function):
    """Each item's sums of its nodes' causal and shortcut states: (B, 2, d)."""

    @staticmethod
    def forward(
        context: Any,
        item_count: int,
        edges: Tensor,  # (4, E)
        relation: Tensor,  # (M, M)
        maps: Tensor,  # (M, M * 4 * d, d)
        hidden_bias: Tensor,  # (R, d)
        score: Tensor,  # (R, d)
        score_bias: Tensor,  # (R,)
        *nodes: Tensor,  # (B * steps, d) for each modality
    ) -> Tensor:
        node_counts, d = [len(h) for h in nodes], maps.shape[2]
        slots = maps.new_empty(sum(node_counts), maps.shape[1])
        for h, weights, rows in zip(nodes, maps.mT, slots.split(node_counts), strict=True):
            torch.mm(h, weights, out=rows)
        node_items = np.concatenate([np.arange(count) // (count // item_count) for count in node_counts])
        context.arrays = (
            slots.numpy().reshape(len(slots), len(nodes), 4, d),
            np.ascontiguousarray(edges.numpy()),
            node_items,
            *(tensor.detach().numpy() for tensor in (relation, hidden_bias, score)),
        )
        totals, *context.intermediates = _run_forward(
            *context.arrays, score_bias.detach().numpy(), item_count
        )
        context.save_for_backward(maps, *nodes)
        return torch.from_numpy(totals)

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        maps, *nodes = context.saved_tensors
        arrays = _run_backward(*context.arrays, *context.intermediates, gradient.contiguous().numpy())
        slot_gradient, *parameter_gradients = map(torch.from_numpy, arrays)
        parts = slot_gradient.flatten(1).split([len(h) for h in nodes])
        map_gradient = torch.stack([part.T @ h for part, h in zip(parts, nodes, strict=True)])
        return None, None, None, map_gradient, *parameter_gradients, *map(torch.mm, parts, maps)


@compile_kernel
def _run_forward(slots, edges, node_items, relation, hidden_bias, score, score_bias, item_count):  # type: ignore[no-untyped-def]
    """`slots[node, other modality]` holds the node's two halves of the hidden layer, and its two messages."""
    node_count, modality_count, _, d = slots.shape
    zero = np.float32(0)
    attention = np.empty(edges.shape[1], np.float32)
    sums = np.zeros((node_count, modality_count, 2, d), np.float32)
    for edge in range(edges.shape[1]):
        i, j, m, k = np.uintp(edges[0, edge]), np.uintp(edges[1, edge]), edges[2, edge], edges[3, edge]
        r = relation[m, k]
        logit = score_bias[r]
        for x in range(d):
            hidden = slots[i, k, 0, x] + slots[j, m, 1, x] + hidden_bias[r, x]
            logit += score[r, x] * (zero if hidden < zero else hidden)
        attention[edge] = alpha = np.float32(1) / (np.float32(1) + np.exp(-logit))
        for x in range(d):
            sums[i, k, 0, x] += alpha * slots[j, m, 2, x]
        for x in range(d):
            sums[i, k, 1, x] += (np.float32(1) - alpha) * slots[j, m, 3, x]
    totals = np.zeros((item_count, 2, d), np.float32)
    for i in range(node_count):
        item = node_items[i]
        for k in range(modality_count):
            for branch in range(2):
                for x in range(d):
                    value = sums[i, k, branch, x]
                    totals[item, branch, x] += zero if value < zero else value
    return totals, attention, sums


@compile_kernel
def _run_backward(slots, edges, node_items, relation, hidden_bias, score, attention, sums, total_gradient):  # type: ignore[no-untyped-def]
    """The gradients of `slots`, `hidden_bias`, `score` and `score_bias`."""
    d, zero = slots.shape[3], np.float32(0)
    slot_gradient = np.zeros(slots.shape, np.float32)
    bias_gradient, score_gradient = np.zeros(score.shape, np.float32), np.zeros(score.shape, np.float32)
    score_bias_gradient, hidden_gradient = np.zeros(len(score), np.float32), np.empty(d, np.float32)
    for edge in range(edges.shape[1]):
        i, j, m, k = np.uintp(edges[0, edge]), np.uintp(edges[1, edge]), edges[2, edge], edges[3, edge]
        r, item, alpha, alpha_gradient = relation[m, k], node_items[i], attention[edge], zero
        for branch in range(2):
            weight, weight_gradient = (np.float32(1) - alpha if branch else alpha), zero
            for x in range(d):
                sum_gradient = total_gradient[item, branch, x] * np.float32(sums[i, k, branch, x] > zero)
                weight_gradient += sum_gradient * slots[j, m, 2 + branch, x]
                slot_gradient[j, m, 2 + branch, x] += weight * sum_gradient
            alpha_gradient += -weight_gradient if branch else weight_gradient
        logit_gradient = alpha_gradient * alpha * (np.float32(1) - alpha)
        score_bias_gradient[r] += logit_gradient
        for x in range(d):
            hidden = slots[i, k, 0, x] + slots[j, m, 1, x] + hidden_bias[r, x]
            active_gradient = logit_gradient if hidden > zero else zero
            score_gradient[r, x] += active_gradient * hidden
            hidden_gradient[x] = active_gradient * score[r, x]
        for x in range(d):
            slot_gradient[i, k, 0, x] += hidden_gradient[x]
            bias_gradient[r, x] += hidden_gradient[x]
        for x in range(d):
            slot_gradient[j, m, 1, x] += hidden_gradient[x]
    return slot_gradient, bias_gradient, score_gradient, score_bias_gradient
