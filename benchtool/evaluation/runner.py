"""Running a run's fits through an executor."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchtool.datasets.tables import write_table
from benchtool.evaluation.placement import choose_training_device
from benchtool.executor import Executor
from benchtool.runs.inputs import RunInputs
from benchtool.runs.run import CHECKPOINT_DIRECTORY, HISTORY_FILE, Run, write_predictions
from benchtool.runs.service import save_fit_summary
from benchtool.threads import limit_blas_to_one_thread
from benchtool.training.baselines import predict_baselines
from benchtool.training.job import FitJob


def train_missing_fits(
    run: Run, inputs: RunInputs, seeds: Sequence[int], executor: Executor, keep_weights: bool
) -> bool:
    """Train the fits of `seeds` that `run` lacks. Returns whether there were any."""
    if not (missing_fits := run.find_missing_fits(seeds, keep_weights)):
        return False
    inputs, fold_indices = inputs.load_into_memory(), sorted({index for _, index in missing_fits})
    baseline_tasks = [partial(_predict_baselines, inputs.create_job(index, 0)) for index in fold_indices]
    # The baselines need no torch, so they are fitted during its import.
    baselines = executor.run(
        baseline_tasks, "Fitting the baselines", on_start=inputs.preload_training_modules
    )
    inputs = choose_training_device(inputs, executor)
    tasks_by_fold = [
        [
            partial(
                _train_and_save,
                run.get_fit_directory(seed, index),
                inputs.create_job(index, seed),
                fold_baselines,
                keep_weights,
            )
            for seed in seeds
            if (seed, index) in missing_fits
        ]
        for index, fold_baselines in zip(fold_indices, baselines, strict=True)
    ]
    tasks: list[Callable[[], None]] = [task for fold_tasks in tasks_by_fold for task in fold_tasks]
    worker_count = executor.get_worker_count(inputs.is_single_core)
    # The seeds of a fold share its scaling and epoch selection if they run in one process. With a fixed
    # number of jobs, or on a cluster, such long tasks would leave workers idle.
    if 1 < worker_count <= len(fold_indices) and not (executor.jobs or executor.scheduler):
        tasks = [partial(_call_each, fold_tasks) for fold_tasks in tasks_by_fold]
    executor.run(tasks, f"Training {run.spec.model.name}", inputs.is_single_core)
    return True


def _call_each(tasks: Sequence[Callable[[], None]]) -> None:
    for task in tasks:
        task()


def _predict_baselines(job: FitJob) -> dict[str, Any]:
    with limit_blas_to_one_thread():
        return predict_baselines(job)


def _train_and_save(
    directory: Path, job: FitJob, baselines: Mapping[str, np.ndarray], keep_weights: bool
) -> None:
    from benchtool.runs.weights import save_weights
    from benchtool.training.fit import run_fit

    fit = run_fit(replace(job, checkpoint_directory=directory / CHECKPOINT_DIRECTORY))
    if keep_weights:
        save_weights(directory, fit.trained)
    write_table(directory / HISTORY_FILE, list(fit.history[0]), (list(row.values()) for row in fit.history))
    columns = fit.columns | dict(baselines)
    write_predictions(directory, job.examples.corpus.task, job.test_ids, columns, fit.probabilities)
    save_fit_summary(directory, fit.summary)
    shutil.rmtree(directory / CHECKPOINT_DIRECTORY, ignore_errors=True)
