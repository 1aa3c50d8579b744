"""Multi-head attention as compiled loops, for training on short sequences on the CPU.

Library kernels call a matrix product for each item and head, which at a dozen steps is mostly overhead. Here
the innermost loops run over all items and heads. Shapes: B items, H heads, Q queries, K keys, d head width.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from benchtool.models.graph_kernel import compile_kernel


class Attend(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        query: Tensor,  # (B, Q, H * d)
        key: Tensor,  # (B, K, H * d)
        value: Tensor,  # (B, K, H * d)
        mask: Tensor,  # (B, 1 or Q, K)
        dropout_mask: Tensor | None,  # (K, Q, B * H)
        head_count: int,
    ) -> Tensor:
        q, k, v = (_split_heads(_to_array(x), head_count) for x in (query, key, value))
        scale = np.float32(q.shape[1] ** -0.5)
        scores = _multiply_pairs(k, q, scale)
        _mask_scores(scores, _to_array(mask))
        weights = torch.from_numpy(scores).softmax(0).numpy()
        kept_weights = weights if dropout_mask is None else weights * dropout_mask.numpy()
        context.arrays, context.head_count = (q, k, v, weights, kept_weights, scale), head_count
        return torch.from_numpy(_merge_heads(_mix_rows(kept_weights, v, True), head_count))

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        q, k, v, weights, kept_weights, scale = context.arrays
        output_gradient = _split_heads(_to_array(gradient), context.head_count)
        score_gradient = _multiply_pairs(v, output_gradient, scale)
        score_gradient *= kept_weights
        score_gradient -= weights * score_gradient.sum(0)
        gradients = (
            _mix_rows(score_gradient, k, True),
            _mix_rows(score_gradient, q, False),
            _mix_rows(kept_weights, output_gradient, False),
        )
        return *(torch.from_numpy(_merge_heads(x, context.head_count)) for x in gradients), None, None, None


def _to_array(tensor: Tensor) -> np.ndarray:
    """It is contiguous, since each other layout would be compiled separately."""
    return np.ascontiguousarray(tensor.detach().numpy())


@compile_kernel
def _split_heads(values, head_count):  # type: ignore[no-untyped-def]
    """From (B, L, H * d) to (L, d, B * H)."""
    item_count, length, width = values.shape
    d = width // head_count
    source = values.reshape(item_count, length, head_count, d)
    output = np.empty((length, d, item_count * head_count), np.float32)
    for step in range(length):
        for item in range(item_count):
            for head in range(head_count):
                column = np.uintp(item * head_count + head)
                for x in range(d):
                    output[step, x, column] = source[item, step, head, x]
    return output


@compile_kernel
def _merge_heads(values, head_count):  # type: ignore[no-untyped-def]
    """From (L, d, B * H) to (B, L, H * d)."""
    length, d, column_count = values.shape
    item_count = column_count // head_count
    output = np.empty((item_count, length, head_count, d), np.float32)
    for step in range(length):
        for item in range(item_count):
            for head in range(head_count):
                column = np.uintp(item * head_count + head)
                for x in range(d):
                    output[item, step, head, x] = values[step, x, column]
    return output.reshape(item_count, length, head_count * d)


@compile_kernel
def _multiply_pairs(keys, queries, scale):  # type: ignore[no-untyped-def]
    """The scaled inner products of (K, d, B * H) and (Q, d, B * H): (K, Q, B * H)."""
    output = np.zeros((len(keys), len(queries), keys.shape[2]), np.float32)
    for j in range(len(keys)):
        for i in range(len(queries)):
            for x in range(keys.shape[1]):
                for column in range(keys.shape[2]):
                    output[j, i, column] += scale * keys[j, x, column] * queries[i, x, column]
    return output


@compile_kernel
def _mask_scores(scores, mask):  # type: ignore[no-untyped-def]
    head_count = scores.shape[2] // len(mask)
    for j in range(scores.shape[0]):
        for i in range(scores.shape[1]):
            row = min(i, mask.shape[1] - 1)
            for item in range(len(mask)):
                if not mask[item, row, j]:
                    for head in range(head_count):
                        scores[j, i, item * head_count + head] = -np.inf


@compile_kernel
def _mix_rows(weights, rows, sums_over_keys):  # type: ignore[no-untyped-def]
    """Sums of `rows`, weighted by (K, Q, B * H): one per query if `sums_over_keys`, or else per key."""
    output_count = weights.shape[1] if sums_over_keys else weights.shape[0]
    output = np.zeros((output_count, rows.shape[1], rows.shape[2]), np.float32)
    for target in range(output_count):
        for source in range(len(rows)):
            j, i = (source, target) if sums_over_keys else (target, source)
            for x in range(rows.shape[1]):
                for column in range(rows.shape[2]):
                    output[target, x, column] += weights[j, i, column] * rows[source, x, column]
    return output
