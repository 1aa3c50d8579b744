"""Writes a run's stored loss and validation curves as TensorBoard event files."""

import math
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from benchtool.errors import BenchtoolError
from benchtool.runs.run import HISTORY_FILE, Run, read_history

EVENT_FILE_SUFFIX = ".benchtool"
"""It marks the files that a later export replaces. TensorBoard would draw both."""


def require_tensorboard() -> None:
    if find_spec("tensorboard") is None:
        raise BenchtoolError("Event files need TensorBoard. Install it with: pip install tensorboard")


def write_event_files(run: Run, seeds: Sequence[int], log_directory: Path) -> Path:
    """Write each fit's history under `log_directory`/RUN/seed-S/fold-F, and return `log_directory`/RUN."""
    require_tensorboard()
    from torch.utils.tensorboard import SummaryWriter

    fit_directories = [
        run.get_fit_directory(seed, index) for seed in seeds for index in range(len(run.folds))
    ]
    if not all((directory / HISTORY_FILE).is_file() for directory in fit_directories):
        raise BenchtoolError(f"{run.name} has no training history, since benchtool did not train it.")
    for fit_directory in fit_directories:
        history = read_history(fit_directory)
        epochs = history.pop("epoch")
        output_directory = log_directory / run.name / fit_directory.relative_to(run.folder)
        output_directory.mkdir(parents=True, exist_ok=True)
        for path in output_directory.glob(f"events.out.tfevents.*{EVENT_FILE_SUFFIX}"):
            path.unlink()
        with SummaryWriter(str(output_directory), filename_suffix=EVENT_FILE_SUFFIX) as writer:
            for tag, values in _build_curves(history).items():
                for epoch, value in zip(epochs, values, strict=True):
                    writer.add_scalar(tag, value, int(epoch))
    return log_directory / run.name


def _build_curves(history: dict[str, list[float]]) -> dict[str, list[float]]:
    """The columns by tag, such as train/loss_prediction and valid/f1. train/loss is the sum of the terms."""
    terms = {f"train/{name}": values for name, values in history.items() if name.startswith("loss_")}
    total = {"train/loss": list(map(math.fsum, zip(*terms.values(), strict=True)))} if terms else {}
    others = {
        name.replace("_", "/", 1): values for name, values in history.items() if not name.startswith("loss_")
    }
    return total | terms | others
