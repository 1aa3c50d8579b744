"""Chooses between a GPU and the CPU cores for the fits of a run whose device is "auto"."""

from dataclasses import replace

import numpy as np

from benchtool import pretrained
from benchtool.executor import Executor
from benchtool.runs.inputs import RunInputs

MAX_CPU_STEP_COST = 100_000_000
"""For each fold that runs in parallel, the step cost up to which the CPU is chosen.

A GPU launches a kernel for each operator, and so takes about as long for a smaller step as one core does.
"""


def choose_training_device(inputs: RunInputs, executor: Executor) -> RunInputs:
    """`inputs`, with the device "cpu" if it is "auto" and the fits are too small for the GPU.

    The choice depends on neither the seeds nor the stored fits, so all fits of a run have the same device.
    """
    reads_only_features = not inputs.spec.settings.fine_tunes_encoder and "waveform" not in inputs.schemas
    if inputs.device != "auto" or not reads_only_features or pretrained.choose_device().type == "cpu":
        return inputs
    parallel_count = min(executor.get_worker_count(), len(inputs.folds))
    is_small = estimate_step_cost(inputs) <= MAX_CPU_STEP_COST * parallel_count
    return replace(inputs, device="cpu") if is_small else inputs


def estimate_step_cost(inputs: RunInputs) -> float:
    """The multiplications of a forward pass, if each parameter is applied to each step of one modality."""
    import torch

    from benchtool.models.base import Model, Problem
    from benchtool.training.network import build_model_options

    job = inputs.create_job(0, 0)
    examples, settings, ids = job.examples, job.settings, job.fold["train"]
    widths = {name: examples.get_values(name, ids[0]).shape[1] for name in examples.modalities}
    widths = {name: min(width, settings.input_width or width) for name, width in widths.items()}
    problem = Problem(widths or {"shortcuts": 1}, examples.corpus.task, settings.score_loss)
    with torch.random.fork_rng(devices=[]):
        model = job.model.load(Model)(problem, build_model_options(job.model, job.options))
    parameter_count = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
    step_count = 1 if settings.utterance_level else np.mean(examples.get_lengths(ids)) / len(problem.widths)
    return float(parameter_count * settings.batch_size * step_count)
