"""The training recipe: builds a trainer, retries a collapsed fit, and refits with the validation part."""

import copy
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from benchtool import pretrained
from benchtool.errors import explain_memory_errors
from benchtool.models.part import TrainingPart
from benchtool.threads import limit_to_one_core, restore_all_cores
from benchtool.training.erasure import erase_cue
from benchtool.training.examples import MeanFeatures
from benchtool.training.job import FitJob
from benchtool.training.last_layer import refit_last_layer
from benchtool.training.loop import History, TrainingState, run_training_loop
from benchtool.training.objectives.cue_statistics import compute_cue_statistics
from benchtool.training.objectives.objective import Objective
from benchtool.training.scaling import Scaling
from benchtool.training.schedule import Schedule
from benchtool.training.trained import TrainedModel
from benchtool.training.trainer import Trainer

COLLAPSE_SAMPLE_SIZE = 256
"""The maximum number of training items that are predicted to detect a collapsed fit."""
MAX_SINGLE_CORE_PARAMETERS = 4_000_000
"""A network up to this size trains on one core, so that its rounding does not depend on the core count."""
REFIT_ITEM_THRESHOLD = 1000
"""With fewer training items, the model is refitted on the training and validation parts together."""
SELECTION_SEED = 1
"""The seed of the validated training whose selected epoch all refits of a fold share."""

EpochPredictor = Callable[[TrainedModel], np.ndarray]


@dataclass(frozen=True)
class EpochSelection:
    """The outcome of training on the training part, with validation."""

    history: History
    epoch: int
    schedule: Schedule
    retry_count: int

    @property
    def selected_row(self) -> dict[str, float]:
        return self.history[self.epoch - 1]


@dataclass(frozen=True)
class TrainingResult:
    trainer: Trainer
    selection: EpochSelection
    epoch_predictions: list[Tensor]
    """The result of `predict_epoch` after each of `trainer`'s epochs."""


def train_model(job: FitJob, predict_epoch: EpochPredictor | None = None) -> TrainingResult:
    """Train the model that is kept. `predict_epoch` is called after each of its epochs."""
    if is_always_refitted(job):
        result = _refit_model(job, _get_or_select_epoch(job), predict_epoch)
        result = result or train_with_validation(job, predict_epoch)
    else:
        result = train_with_validation(job, predict_epoch)
        if _allows_refit(job) and not result.trainer.parameters:
            result = _refit_model(job, result.selection, predict_epoch) or result
    trainer = result.trainer
    if fit_layer := getattr(trainer.objective, "last_layer", None):
        refit_last_layer(trainer.trained, trainer.batcher, trainer.part, fit_layer)
    return result


def train_with_validation(job: FitJob, predict_epoch: EpochPredictor | None = None) -> TrainingResult:
    """Train on the training part, and keep the epoch that the validation part selects."""
    train_ids, valid_ids = job.fold["train"], job.fold["valid"]
    cue_statistics = compute_cue_statistics(job.cues, job.examples.corpus, train_ids, valid_ids)
    valid_weights = cue_statistics.balancing_weights[len(train_ids) :]
    valid_weights = valid_weights / valid_weights.mean()
    for attempt in range(job.settings.retries + 1):
        trainer, checkpoint_name = build_trainer(job, train_ids, attempt), f"seed-{job.seed[0]}-{attempt}"
        state = _run_trainer(job, trainer, checkpoint_name, predict_epoch, valid_ids, valid_weights)
        if not _has_collapsed(trainer):
            break
    selection = EpochSelection(state.history, state.selected_epoch, trainer.schedule, attempt)
    return TrainingResult(trainer, selection, state.epoch_predictions)


def is_always_refitted(job: FitJob) -> bool:
    """Whether any model is trained again on both parts. On a larger dataset only a closed-form one is."""
    return _allows_refit(job) and len(job.fold["train"]) < REFIT_ITEM_THRESHOLD


def build_trainer(
    job: FitJob, ids: Sequence[str], attempt: int = 0, schedule: Schedule | None = None
) -> Trainer:
    """Initialize a network to train on `ids`. Each later `attempt` has half the noise and more epochs."""
    examples, task, seed = job.examples, job.examples.corpus.task, [*job.seed, *[attempt] * bool(attempt)]
    settings = replace(job.settings, input_noise=job.settings.input_noise / 2**attempt)
    torch.manual_seed(int(np.random.SeedSequence(seed).generate_state(1)[0]))
    objective = copy.deepcopy(job.objective.instantiate(Objective)) if job.objective else None
    cue_statistics = compute_cue_statistics(job.cues, examples.corpus, ids)
    balances_inputs = job.cues and objective and objective.balances_inputs
    scaling = _get_or_fit_scaling(job, ids, cue_statistics.balancing_weights if balances_inputs else None)
    categories = sorted({category for item_id in ids for category in examples.get_categories(item_id)})
    trained = TrainedModel.create(
        job.model, job.options, settings, task, examples.modalities, scaling, categories, job.device
    )
    uses_gradients = any(parameter.requires_grad for parameter in trained.network.parameters())
    # Erasure makes the rows dependent, which biases a closed-form model's leave-one-out penalty.
    if objective and objective.erases_cue and uses_gradients and cue_statistics.is_predictive:
        trained = replace(trained, scaling=erase_cue(scaling, examples, ids, cue_statistics.outputs))
    part = TrainingPart(
        task,
        ids,
        labels=scaling.standardize_labels(examples.get_labels(ids)),
        means={
            stream: MeanFeatures(examples, stream, ids, scaler)
            for stream, scaler in trained.scaling.streams.items()
        },
        groups=cue_statistics.groups,
        leaning=cue_statistics.outputs,
        balance=cue_statistics.balancing_weights,
        texts=[examples.corpus.by_id[item_id].text for item_id in ids],
        clusters=examples.get_clusters(ids),
    )
    if objective:
        objective.start(part)
        weights = objective.weights if uses_gradients else objective.get_closed_form_weights(part)
        part = replace(part, weights=weights)
    with torch.no_grad():
        trained.network.model.start(part)
    # An interaction between streams takes more epochs to learn than a signal in one stream.
    epoch_multiplier = (1 + attempt) * (3 if scaling.has_weak_signal else 1)
    schedule = schedule or Schedule.from_settings(settings, len(ids), epoch_multiplier)
    return Trainer(
        trained, trained.create_batcher(examples), part, objective, schedule, np.random.default_rng(seed)
    )


@contextmanager
def enter_fit_context(job: FitJob) -> Iterator[None]:
    """Make the block deterministic for a given seed, and explain out-of-memory errors."""
    settings = job.settings
    alternative = ", or freeze the text encoder with --set fine_tune=false" if settings.fine_tune else ""
    message = (
        f"Training ran out of memory. Lower batch_size (now {settings.batch_size}) with --set{alternative}."
    )
    is_cuda = pretrained.choose_device(job.device).type == "cuda"
    with (
        explain_memory_errors(message),
        nullcontext() if settings.fine_tunes_encoder else limit_to_one_core(),
        _use_deterministic_kernels() if is_cuda else nullcontext(),
    ):
        yield


@contextmanager
def _use_deterministic_kernels() -> Iterator[None]:
    """CUDA's default kernels for indexed sums and attention accumulate in a nondeterministic order."""
    from torch.nn.attention import SDPBackend, sdpa_kernel

    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    with ExitStack() as stack, sdpa_kernel(SDPBackend.MATH):
        if not torch.are_deterministic_algorithms_enabled():
            torch.use_deterministic_algorithms(True, warn_only=True)
            stack.callback(torch.use_deterministic_algorithms, False)
        yield


def _allows_refit(job: FitJob) -> bool:
    return job.settings.epochs == "auto" and bool(job.examples.input_modalities)


def _get_or_select_epoch(job: FitJob) -> EpochSelection:
    """The selection under `SELECTION_SEED`, which a process computes once for all seeds of a fold."""
    job = replace(job, seed=(SELECTION_SEED, job.seed[1]))
    experiment = job.model, job.options, job.settings, job.objective, job.device, job.seed, job.fold
    if (key := ("selection", repr(experiment), *map(id, job.cues))) not in job.examples.memo:
        job.examples.memo[key] = train_with_validation(job).selection
    return job.examples.memo[key]


def _refit_model(
    job: FitJob, selection: EpochSelection, predict_epoch: EpochPredictor | None
) -> TrainingResult | None:
    """Train on the training and validation parts, up to the selected epoch. None if the fit collapses."""
    schedule = replace(selection.schedule, stop_epoch=selection.epoch)
    trainer = build_trainer(job, job.fold["train"] + job.fold["valid"], selection.retry_count, schedule)
    state = _run_trainer(job, trainer, "refit", predict_epoch)
    return None if _has_collapsed(trainer) else TrainingResult(trainer, selection, state.epoch_predictions)


def _get_or_fit_scaling(job: FitJob, ids: Sequence[str], item_weights: np.ndarray | None) -> Scaling:
    """The scaling of the frozen streams. It depends on no seed, so the fits of one fold share it."""
    examples, settings = job.examples, job.settings
    streams = tuple(name for name in examples.modalities if name != "text" or not settings.fine_tune)
    weights_key = None if item_weights is None else item_weights.tobytes()
    key = "scaling", tuple(ids), streams, settings.input_width, weights_key
    if key not in examples.memo:
        examples.memo[key] = Scaling.fit(examples, streams, ids, settings.input_width, item_weights)
    return examples.memo[key]


def _run_trainer(
    job: FitJob,
    trainer: Trainer,
    checkpoint_name: str,
    predict_epoch: EpochPredictor | None,
    valid_ids: Sequence[str] = (),
    valid_weights: np.ndarray | float = 1.0,
) -> TrainingState:
    checkpoint_path = job.checkpoint_directory and job.checkpoint_directory / f"{checkpoint_name}.pt"
    predict = predict_epoch and partial(predict_epoch, trainer.trained)
    with restore_all_cores() if trainer.parameter_count > MAX_SINGLE_CORE_PARAMETERS else nullcontext():
        return run_training_loop(trainer, valid_ids, valid_weights, predict, checkpoint_path)


def _has_collapsed(trainer: Trainer) -> bool:
    """Whether gradient training gave nearly constant predictions for training items whose labels differ."""
    if not trainer.parameters:
        return False
    examples, ids = trainer.batcher.examples, trainer.ids[:: -(-len(trainer.ids) // COLLAPSE_SAMPLE_SIZE)]
    outputs = trainer.trained.infer(trainer.batcher, ids, full_precision=False)["prediction"]
    return bool(examples.corpus.task.decode_outputs(outputs).std() < 0.01 * examples.get_labels(ids).std())
