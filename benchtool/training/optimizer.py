"""AdamW with gradient clipping, and the learning-rate schedule.

The update is torch's fused kernel. It is called through the functional interface, because constructing a
`torch.optim.Optimizer` imports torch._dynamo, which takes seconds.
"""

from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

MAX_FLATTENED_SIZE = 2**18
"""CPU parameters of up to this many elements share one buffer: each tensor has a fixed cost per step."""
ALIGNMENT = 16
"""In elements. Matrix products round differently if their operands are aligned differently."""


def build_parameter_groups(
    module: nn.Module, learning_rate: float, weight_decay: float
) -> list[dict[str, Any]]:
    """The optimizer's groups for the trainable parameters. Biases and norms' gains get no weight decay."""
    decayed, undecayed = list[Tensor](), list[Tensor]()
    for name, parameter in module.named_parameters():
        if parameter.requires_grad:
            is_exempt = parameter.ndim < 2 or "bias" in name.rpartition(".")[2]
            (undecayed if is_exempt else decayed).append(parameter)
    return [
        {"params": parameters, "lr": learning_rate, "weight_decay": decay}
        for parameters, decay in ((decayed, weight_decay), (undecayed, 0.0))
        if parameters
    ]


def compute_rate_factor(step: int, step_count: int, warmup: float) -> float:
    """The learning rate rises linearly over the `warmup` fraction of the steps, and then decays to zero."""
    warmup_steps = int(warmup * step_count)
    return min((step + 1) / (warmup_steps + 1), (step_count - step) / max(step_count - warmup_steps, 1))


class AdamW:
    """`param_groups` and `step` are the interface that `torch.amp.GradScaler` needs."""

    def __init__(self, param_groups: list[dict[str, Any]], clip_norm: float) -> None:
        self.param_groups, self.clip_norm = param_groups, clip_norm
        self._buffers: list[_FlatBuffer] = []
        self._states: list[list[tuple[Tensor, Tensor, Tensor, Tensor]]] = []
        """For each group and each of its tensors: the tensor, its two moments and its step count."""
        for group in param_groups:
            tensors = [parameter for parameter in group["params"] if not _can_flatten(parameter)]
            if small_parameters := list(filter(_can_flatten, group["params"])):
                self._buffers.append(_FlatBuffer(small_parameters))
                tensors.append(self._buffers[-1].values)
            self._states.append(
                [
                    (x, torch.zeros_like(x), torch.zeros_like(x), x.new_zeros((), dtype=torch.float32))
                    for x in tensors
                ]
            )

    @torch.no_grad()
    def step(self, rate_factor: float) -> None:
        """Clip the gradients, and update each parameter that has one. `rate_factor` multiplies each rate."""
        unused = [(p, p.clone()) for buffer in self._buffers for p in buffer.parameters if p.grad is None]
        for buffer in self._buffers:
            buffer.gather_gradients()
        if self.clip_norm:
            self._clip_gradients()
        for group, states in zip(self.param_groups, self._states, strict=True):
            if rows := [(x, x.grad, *state) for x, *state in states if x.grad is not None]:
                tensors, gradients, means, squares, step_counts = map(list, zip(*rows, strict=True))
                adamw(
                    tensors,
                    gradients,
                    means,
                    squares,
                    [],
                    step_counts,
                    fused=True,
                    amsgrad=False,
                    beta1=0.9,
                    beta2=0.999,
                    lr=group["lr"] * rate_factor,
                    weight_decay=group["weight_decay"],
                    eps=1e-8,
                    maximize=False,
                )
        for parameter, value in unused:
            parameter.copy_(value)

    def _clip_gradients(self) -> None:
        """`clip_grad_norm_`, without its grouping by device, which takes longer than the arithmetic."""
        if gradients := [x.grad for states in self._states for x, *_ in states if x.grad is not None]:
            norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
            torch._foreach_mul_(gradients, (self.clip_norm / (norm + 1e-6)).clamp_(max=1))

    def clear_gradients(self) -> None:
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.grad = None

    def list_state_tensors(self) -> list[Tensor]:
        """The moments and the step counts."""
        return [tensor for states in self._states for state in states for tensor in state[1:]]


class _FlatBuffer:
    """One tensor, `values`, of which each of `parameters` is a view."""

    def __init__(self, parameters: list[Tensor]) -> None:
        sizes = (-(-parameter.numel() // ALIGNMENT) * ALIGNMENT for parameter in parameters)
        *offsets, total_size = accumulate(sizes, initial=0)
        self.parameters, self.values = parameters, parameters[0].new_zeros(total_size)
        self.values.grad = torch.zeros_like(self.values)
        self._value_views, self._gradient_views = (
            [
                flat[start : start + p.numel()].view(p.shape)
                for p, start in zip(parameters, offsets, strict=True)
            ]
            for flat in (self.values, self.values.grad)
        )

    def gather_gradients(self) -> None:
        """Fill `values.grad`, and move into `values` each parameter whose data is elsewhere."""
        for parameter, view in zip(self.parameters, self._value_views, strict=True):
            if parameter.data_ptr() != view.data_ptr():
                parameter.data = view.copy_(parameter)
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in self.parameters]
        torch._foreach_copy_(self._gradient_views, gradients)


def _can_flatten(parameter: Tensor) -> bool:
    """A GPU's kernels take many tensors at once, and cuDNN keeps an LSTM's weights in its own buffer."""
    return parameter.is_cpu and parameter.dtype == torch.float32 and parameter.numel() <= MAX_FLATTENED_SIZE
