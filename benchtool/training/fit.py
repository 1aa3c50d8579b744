"""One fit: trains on a fold with a seed, and predicts the fold's test items."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from benchtool import ridge
from benchtool.scoring.metrics import LOWER_IS_BETTER, compute_metrics, get_headline_metric
from benchtool.scoring.pooled import SHUFFLED
from benchtool.training.batching import Batcher
from benchtool.training.job import FitJob
from benchtool.training.learning import enter_fit_context, train_model, train_with_validation
from benchtool.training.loop import DivergenceError, History
from benchtool.training.trained import TrainedModel

MAX_PROBE_ITEMS = 1000
"""The maximum number of training items on which a probe of a hidden state is fitted."""


@dataclass(frozen=True)
class FitResult:
    trained: TrainedModel
    history: History
    columns: dict[str, np.ndarray]
    """For the job's test items: 'label', 'prediction', and the predictions of each additional check."""
    probabilities: np.ndarray | None
    summary: dict[str, Any]


def run_fit(job: FitJob) -> FitResult:
    """Train on the fold's training and validation parts, and predict its test parts."""
    start_time, task = time.monotonic(), job.examples.corpus.task
    test_examples, test_ids = job.test_examples or job.examples, job.test_ids
    labels = test_examples.get_labels(test_ids)

    def predict_test_items(trained: TrainedModel) -> np.ndarray:
        outputs = trained.infer(trained.create_batcher(test_examples), test_ids)
        return task.decode_outputs(outputs["prediction"])

    with enter_fit_context(job):
        training = train_model(job, predict_test_items if job.settings.best_epoch_on_test else None)
        trained, batcher = training.trainer.trained, training.trainer.batcher
        test_batcher = trained.create_batcher(test_examples) if job.test_examples else batcher
        trained.cache_encoder_states(test_batcher, test_ids)
        outputs = trained.infer(test_batcher, test_ids)
        columns = {"label": labels, "prediction": task.decode_outputs(outputs["prediction"])}
        columns |= _predict_with_shuffled_modalities(trained, test_batcher, test_ids, job.seed)
        columns |= _predict_with_probes(job, trained, batcher, outputs)
        if job.test_examples and all(item_id in job.examples.corpus.by_id for item_id in test_ids):
            columns["as_trained"] = task.decode_outputs(trained.infer(batcher, test_ids)["prediction"])

    test_rows, metric = slice(len(job.fold["test"])), get_headline_metric(task)
    if epoch_predictions := training.epoch_predictions:
        select_best = min if metric in LOWER_IS_BETTER else max
        columns["best_epoch_on_test"] = select_best(
            [*(predictions.numpy() for predictions in epoch_predictions), columns["prediction"]],
            key=lambda predictions: compute_metrics(task, labels[test_rows], predictions[test_rows])[metric],
        )
    summary = {
        "metrics": compute_metrics(task, labels[test_rows], columns["prediction"][test_rows]),
        "chosen": training.selection.selected_row,
        "retries": training.selection.retry_count,
        "learned_from": len(training.trainer.ids),
        "constant": bool(np.ptp(columns["prediction"]) < 1e-6),
        "options": asdict(trained.network.model.options),
        "parameters": sum(parameter.numel() for parameter in trained.network.parameters()),
        "device": str(trained.network.device),
        "seconds": round(time.monotonic() - start_time, 1),
    }
    probabilities = softmax(outputs["prediction"], axis=1) if task.classes else None
    return FitResult(trained, training.selection.history, columns, probabilities, summary)


def compute_validation_loss(job: FitJob) -> float:
    """The selected epoch's validation loss, or infinity if training diverges. No test item is read."""
    with enter_fit_context(job), suppress(DivergenceError):
        return train_with_validation(job).selection.selected_row["valid_loss"]
    return math.inf


def _predict_with_shuffled_modalities(
    trained: TrainedModel, batcher: Batcher, ids: Sequence[str], seed: tuple[int, int]
) -> dict[str, np.ndarray]:
    """For each modality, the predictions when it is taken from another test item."""
    modalities, task = batcher.examples.input_modalities, batcher.examples.corpus.task
    order = np.random.default_rng(seed).permutation(len(ids))
    # A cyclic permutation has no fixed point.
    substitute_ids = [ids[index] for index in np.roll(order, 1)[order.argsort()]]
    return {
        SHUFFLED + modality: task.decode_outputs(
            trained.infer(batcher, ids, {modality: substitute_ids})["prediction"]
        )
        for modality in (modalities if len(modalities) > 1 else ())
    }


def _predict_with_probes(
    job: FitJob, trained: TrainedModel, batcher: Batcher, test_outputs: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """The predictions of a ridge probe on each hidden state in `Model.probed_outputs`."""
    if not (probed_outputs := trained.network.model.probed_outputs):
        return {}
    task, train_ids = job.examples.corpus.task, job.fold["train"]
    probe_ids = train_ids[:: math.ceil(len(train_ids) / MAX_PROBE_ITEMS)]
    states = trained.infer(batcher, probe_ids, full_precision=False)
    targets = task.encode_targets(job.examples.get_labels(probe_ids))
    return {
        name: task.decode_outputs(ridge.fit_tuned_ridge(states[key], targets)(test_outputs[key]))
        for name, key in probed_outputs.items()
    }
