"""Estimates the duration and the stored size of one fit from a few timed steps."""

import time
from dataclasses import replace
from typing import NamedTuple

from benchtool.training.batching import bucket_by_length
from benchtool.training.job import FitJob
from benchtool.training.learning import build_trainer, enter_fit_context, is_always_refitted
from benchtool.training.trainer import Trainer

TIMED_STEP_COUNT = 3
EVALUATION_OVERHEAD_FACTOR = 1.25
"""Validation and testing add about 25% to the duration of the training steps."""


class FitCost(NamedTuple):
    seconds: float
    """The duration without early stopping."""
    size_bytes: int
    """The size of the stored weights."""


def estimate_fit_cost(job: FitJob, seed_count: int = 1) -> FitCost:
    """`seed_count` refits share the training that selects their epoch."""
    with enter_fit_context(job := replace(job, checkpoint_directory=None)):
        start_time = time.perf_counter()
        trainer = build_trainer(job, job.fold["train"])
        setup_seconds = time.perf_counter() - start_time
        training_seconds = EVALUATION_OVERHEAD_FACTOR * trainer.total_steps * measure_step_seconds(trainer)
        size_bytes = sum(tensor.nbytes for tensor in trainer.trained.get_state().values())
        training_count = 1 + is_always_refitted(job) / seed_count
        return FitCost((setup_seconds + training_seconds) * training_count, size_bytes)


def measure_step_seconds(trainer: Trainer) -> float:
    """The minimum duration of `TIMED_STEP_COUNT` steps on the batch of median length."""
    batches, durations = bucket_by_length(trainer.lengths, trainer.network.settings.batch_size), []
    indices = batches[len(batches) // 2]
    trainer.network.train()
    for _ in range(TIMED_STEP_COUNT if trainer.parameters else 0):
        start_time = time.perf_counter()
        terms = trainer.step(indices, trainer.build_inputs(indices))
        next(iter(terms.values())).item()  # Reading a value synchronizes with the GPU.
        durations.append(time.perf_counter() - start_time)
    return min(durations, default=0)
