"""The optimizer step, and the state that persists between steps."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchtool.models.part import TrainingPart
from benchtool.training.batching import Batcher, NetworkInputs, bucket_by_length
from benchtool.training.objectives.objective import Objective
from benchtool.training.optimizer import AdamW, build_parameter_groups, compute_rate_factor
from benchtool.training.schedule import Schedule
from benchtool.training.trained import TrainedModel

AVERAGING_WINDOW_FRACTION = 0.25
"""With `average_weights`, the approximate fraction of the completed steps that the average covers."""
AVERAGING_INTERVAL_STEPS = 4


class Trainer:
    """Fused AdamW, with a linear warm-up and decay, over batches of similar length."""

    def __init__(
        self,
        trained: TrainedModel,
        batcher: Batcher,
        part: TrainingPart,
        objective: Objective | None,
        schedule: Schedule,
        rng: np.random.Generator,
    ) -> None:
        network, settings, labels = trained.network, trained.network.settings, torch.from_numpy(part.labels)
        self.trained, self.network, self.device = trained, network, network.device
        self.batcher, self.part, self.ids = batcher, part, part.ids
        self.objective, self.schedule, self.rng = objective, schedule, rng
        self.labels = (labels.float() if labels.is_floating_point() else labels).to(self.device)
        self.groups = torch.from_numpy(part.groups).to(self.device)
        self.lengths = batcher.get_lengths(part.ids)
        self.loss_scaler = torch.amp.GradScaler(self.device.type, enabled=network.dtype == torch.float16)

        groups = build_parameter_groups(network.model, settings.learning_rate, settings.weight_decay)
        for encoder in network.encoders:
            groups += build_parameter_groups(encoder, settings.encoder_learning_rate, settings.weight_decay)
        self.parameters: list[Tensor] = [parameter for group in groups for parameter in group["params"]]
        self.parameter_count = sum(parameter.numel() for parameter in self.parameters)
        self.averages = [
            parameter.detach().clone() for parameter in self.parameters if settings.average_weights
        ]
        self.completed_steps = 0
        self.total_steps = schedule.epochs * math.ceil(len(part) / settings.batch_size)
        self.optimizer = AdamW(groups, settings.clip_norm)

    def train_epoch(self) -> dict[str, float]:
        """Return the mean of each loss term. Terms are read from the device only after the last step."""
        if not self.parameters:
            return {}
        self.network.train()
        batches = bucket_by_length(self.lengths, self.network.settings.batch_size, self.rng)
        terms_by_name: dict[str, list[Tensor]] = {}
        for indices, inputs in zip(batches, self._prefetch_inputs(batches), strict=True):
            for name, term in self.step(indices, inputs).items():
                terms_by_name.setdefault(f"loss_{name}", []).append(term)
        return {name: float(torch.stack(terms).sum()) / len(batches) for name, terms in terms_by_name.items()}

    def build_inputs(self, indices: np.ndarray) -> NetworkInputs:
        """The batch of the items at `indices` in the training part, on the device."""
        return self.batcher([self.ids[index] for index in indices]).to(self.device)

    def step(self, indices: np.ndarray, inputs: NetworkInputs) -> dict[str, Tensor]:
        """Take one optimizer step on `inputs`, the batch of the items at `indices` in the training part."""
        settings, rows = self.network.settings, torch.from_numpy(indices).to(self.device, non_blocking=True)
        with self.network.autocast():
            terms = self._compute_loss_terms(self.network(inputs), rows)
        self.loss_scaler.scale(torch.stack(list(terms.values())).sum()).backward()
        rate_factor = compute_rate_factor(self.completed_steps, self.total_steps, settings.warmup)
        self.loss_scaler.step(self.optimizer, rate_factor)  # type: ignore[arg-type]
        self.loss_scaler.update()
        self.optimizer.clear_gradients()
        self.completed_steps += 1
        if self.averages and self.completed_steps % AVERAGING_INTERVAL_STEPS == 0:
            update_count = self.completed_steps // AVERAGING_INTERVAL_STEPS
            with torch.no_grad():
                for average, parameter in zip(self.averages, self.parameters, strict=True):
                    average.lerp_(parameter, 1 / (1 + AVERAGING_WINDOW_FRACTION * (update_count - 1)))
        return {name: term.detach() for name, term in terms.items()}

    @contextmanager
    def use_averaged_weights(self) -> Iterator[None]:
        """Within the block, the network has the moving average of its weights, if one is kept."""

        @torch.no_grad()
        def swap_weights() -> None:  # In place, since cuDNN keeps an LSTM's weights in one buffer.
            if self.averages and self.completed_steps >= AVERAGING_INTERVAL_STEPS:
                for average, parameter in zip(self.averages, self.parameters, strict=True):
                    previous_value = parameter.clone()
                    parameter.copy_(average)
                    average.copy_(previous_value)

        swap_weights()
        try:
            yield
        finally:
            swap_weights()

    def get_state(self) -> dict[str, Any]:
        """The state from which a new trainer for the same job continues with identical results."""
        attributes = vars(self.objective) if self.objective else {}
        device_module = None if self.device.type == "cpu" else torch.get_device_module(self.device)
        return {
            "tensors": [tensor.detach() for tensor in self._list_state_tensors()],
            "loss_scaler": self.loss_scaler.state_dict(),
            "completed_steps": self.completed_steps,
            "objective": {
                name: value for name, value in attributes.items() if type(value) in (Tensor, int, float)
            },
            "numpy_rng": self.rng.bit_generator.state,
            "cpu_rng": torch.get_rng_state(),
            "device_rng": device_module and device_module.get_rng_state(self.device),
        }

    @torch.no_grad()
    def load_state(self, state: dict[str, Any]) -> None:
        for tensor, stored_tensor in zip(self._list_state_tensors(), state["tensors"], strict=True):
            tensor.copy_(stored_tensor)
        self.loss_scaler.load_state_dict(state["loss_scaler"])
        for name, value in state["objective"].items():
            setattr(self.objective, name, value.to(self.device) if isinstance(value, Tensor) else value)
        self.completed_steps, self.rng.bit_generator.state = state["completed_steps"], state["numpy_rng"]
        torch.set_rng_state(state["cpu_rng"])
        if state["device_rng"] is not None and self.device.type != "cpu":
            torch.get_device_module(self.device).set_rng_state(state["device_rng"], self.device)

    def _list_state_tensors(self) -> list[Tensor]:
        return [
            *self.parameters,
            *self.network.buffers(),
            *self.averages,
            *self.optimizer.list_state_tensors(),
        ]

    def _prefetch_inputs(self, batches: list[np.ndarray]) -> Iterator[NetworkInputs]:
        """Each batch on the device. For CUDA, a thread prefetches the next one; MPS is not thread-safe."""
        if self.device.type != "cuda":
            yield from map(self.build_inputs, batches)
            return
        with ThreadPoolExecutor(1) as pool:
            next_future = pool.submit(self.build_inputs, batches[0])
            for indices in batches[1:]:
                future, next_future = next_future, pool.submit(self.build_inputs, indices)
                yield future.result()
            yield next_future.result()

    def _compute_loss_terms(self, output: dict[str, Tensor], rows: Tensor) -> dict[str, Tensor]:
        """The model's loss terms, with each call of `Model.error` delegated to the objective."""
        model, labels, objective = self.network.model, self.labels[rows], self.objective
        model.batch_rows = rows
        if objective is None:
            return model.loss(output, labels)
        is_objective_applied = False

        def compute_objective_error(prediction: Tensor, targets: Tensor) -> Tensor:
            nonlocal is_objective_applied
            is_objective_applied = True
            objective.rows = rows.repeat(len(targets) // len(rows))  # A model may stack several samples.
            item_losses = model.errors(objective.adjust(prediction), targets)
            return objective.loss(item_losses, self.groups[objective.rows])

        model.objective_error = compute_objective_error
        terms = model.loss(output, labels)
        model.objective_error = None
        if not is_objective_applied:
            # `Model.loss` did not call `error`. This term replaces the mean error with the objective's.
            prediction = output["prediction"]
            terms["objective"] = compute_objective_error(prediction, labels) - model.error(prediction, labels)
        return terms
