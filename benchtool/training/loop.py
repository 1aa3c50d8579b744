"""The training loop, with validation, early stopping and checkpoints. It receives no test item."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from scipy.special import log_softmax
from torch import Tensor

from benchtool import files
from benchtool.datasets.corpus import Task
from benchtool.errors import BenchtoolError
from benchtool.progress import track
from benchtool.scoring.metrics import compute_metrics, get_headline_metric
from benchtool.training.trainer import Trainer

MIN_CHECKPOINT_INTERVAL_SECONDS = 2.0
MAX_CHECKPOINT_OVERHEAD = 0.05
"""The interval grows so that checkpoints take at most this fraction of the training time."""
CHECKPOINT_SECONDS_PER_PARAMETER = 16 / 500e6
"""The estimate that is used until a checkpoint has been timed. It includes the optimizer's state."""

History = list[dict[str, float]]


class DivergenceError(BenchtoolError):
    """A loss is NaN or infinite."""


@dataclass
class TrainingState:
    """The loop's progress. A checkpoint stores it with the trainer's state."""

    history: History = field(default_factory=list)
    """One row per epoch."""
    selected_epoch: int = 0
    """The 1-based epoch whose weights are kept."""
    selected_weights: dict[str, Tensor] = field(default_factory=dict)
    """They stay on the training device, since a copy to the host would stall it."""
    valid_losses: list[Tensor] = field(default_factory=list)
    """For each epoch, the loss of each validation item."""
    epoch_predictions: list[Tensor] = field(default_factory=list)
    """For each epoch, the result of `predict_epoch`."""


def run_training_loop(
    trainer: Trainer,
    valid_ids: Sequence[str],
    valid_weights: np.ndarray | float = 1.0,
    predict_epoch: Callable[[], np.ndarray] | None = None,
    checkpoint_path: Path | None = None,
) -> TrainingState:
    """Train, and load the selected epoch's weights. Without `valid_ids`, the last epoch is selected.

    `valid_weights` multiply the validation items' losses. `predict_epoch` is called after each epoch.
    Training resumes from `checkpoint_path` if it exists.
    """
    schedule, state, last_save_time = trainer.schedule, TrainingState(), time.monotonic()
    if checkpoint_path and checkpoint_path.is_file():
        checkpoint = torch.load(checkpoint_path, "cpu")
        state = TrainingState(**checkpoint["loop"])
        trainer.load_state(checkpoint["trainer"])
    save_seconds = CHECKPOINT_SECONDS_PER_PARAMETER * trainer.parameter_count
    last_epoch = (schedule.stop_epoch or schedule.epochs) if trainer.parameters else 1
    for epoch in track(range(len(state.history) + 1, last_epoch + 1), "Epochs"):
        if epoch - state.selected_epoch > schedule.patience:
            break
        row = {"epoch": epoch, **trainer.train_epoch()}
        with trainer.use_averaged_weights():
            if valid_ids:
                row |= _validate_epoch(trainer, valid_ids, valid_weights, state)
            if not math.isfinite(sum(value for key, value in row.items() if "loss" in key)):
                learning_rate = trainer.network.settings.learning_rate
                raise DivergenceError(
                    f"Training diverged in epoch {epoch}. Lower learning_rate (now {learning_rate})."
                )
            state.history.append(row)
            if predict_epoch:
                state.epoch_predictions.append(torch.from_numpy(predict_epoch()))
            if not valid_ids or schedule.select_epoch([loss.numpy() for loss in state.valid_losses]) == epoch:
                state.selected_epoch = epoch
                state.selected_weights = trainer.network.copy_trained_weights(trainer.device)
        interval = max(MIN_CHECKPOINT_INTERVAL_SECONDS, save_seconds / MAX_CHECKPOINT_OVERHEAD)
        is_due = (now := time.monotonic()) - last_save_time >= interval
        if (
            checkpoint_path
            and trainer.parameters
            and (is_due or (epoch == last_epoch and checkpoint_path.is_file()))
        ):
            with files.write_atomically(checkpoint_path) as temporary_path:
                torch.save({"loop": vars(state), "trainer": trainer.get_state()}, temporary_path)
            last_save_time = time.monotonic()
            save_seconds = last_save_time - now
    trainer.trained.load_state(state.selected_weights)
    return state


def compute_item_losses(task: Task, labels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Each item's cross-entropy, or its absolute error."""
    if task.is_classification:
        return -log_softmax(outputs.astype(float), axis=1)[np.arange(len(labels)), labels]
    return abs(outputs[:, 0] - labels)


def _validate_epoch(
    trainer: Trainer, ids: Sequence[str], item_weights: np.ndarray | float, state: TrainingState
) -> dict[str, float]:
    """Append the items' losses to `state`, and return the validation columns of the history."""
    task, labels = trainer.batcher.examples.corpus.task, trainer.batcher.examples.get_labels(ids)
    outputs = trainer.trained.infer(trainer.batcher, ids, full_precision=False)["prediction"]
    state.valid_losses.append(torch.from_numpy(item_weights * compute_item_losses(task, labels, outputs)))
    metric = get_headline_metric(task)
    score = compute_metrics(task, labels, task.decode_outputs(outputs))[metric]
    return {"valid_loss": float(state.valid_losses[-1].mean()), f"valid_{metric}": score}
