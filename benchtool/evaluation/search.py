"""Hyperparameter search with Optuna, on validation loss alone. Each fold has its own search."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, TypedDict

from benchtool import files
from benchtool.errors import BenchtoolError
from benchtool.evaluation.placement import choose_training_device
from benchtool.executor import Executor
from benchtool.progress import track
from benchtool.runs.inputs import RunInputs
from benchtool.settings import FEATURE_SETTINGS, parse_assignment

SearchSpace = Mapping[str, str | Sequence[Any]]

TRIALS_PER_ROUND = 4
"""A round's trials are proposed together, and so can run in parallel. It is equal for every executor."""
DEFAULT_SEARCH_SPACE = {"learning_rate": "1e-5..1e-2", "input_dropout": "0.0..0.6"}


class Trial(TypedDict):
    settings: dict[str, Any]
    valid_loss: float | None
    """None if training diverged."""


@dataclass
class TuningRecord:
    """tuning/<name>.json."""

    experiment: str
    """The digest of the `RunSpec` that is tuned."""
    space: dict[str, Any]
    seeds: list[int]
    trials: list[list[Trial]]
    """By fold."""


def run_search(
    inputs: RunInputs, record: TuningRecord, trial_count: int, executor: Executor
) -> Iterator[None]:
    """Append to `record.trials` until each fold has `trial_count`. It yields after each round."""
    if (finished_count := len(record.trials[0])) >= trial_count:
        return
    from benchtool.training.fit import compute_validation_loss

    inputs.preload_training_modules()
    distributions, inputs = _build_distributions(inputs, record.space), inputs.load_into_memory()
    inputs = choose_training_device(inputs, executor)
    round_starts = range(finished_count - finished_count % TRIALS_PER_ROUND, trial_count, TRIALS_PER_ROUND)
    for round_start in track(round_starts, "Trials"):
        proposals = [
            (fold_index, _propose_values(distributions, fold_trials, trial_index))
            for trial_index in range(
                max(round_start, finished_count), min(round_start + TRIALS_PER_ROUND, trial_count)
            )
            for fold_index, fold_trials in enumerate(record.trials)
        ]
        tasks = [
            partial(compute_validation_loss, inputs.create_job(fold_index, seed, values))
            for fold_index, values in proposals
            for seed in record.seeds
        ]
        losses = iter(executor.run(tasks, "Fits", inputs.is_single_core))
        for fold_index, values in proposals:
            mean_loss = sum(next(losses) for _ in record.seeds) / len(record.seeds)
            record.trials[fold_index].append(
                Trial(settings=values, valid_loss=files.to_json_value(mean_loss))
            )
        yield


def select_best_trial(trials: Sequence[Trial]) -> Trial:
    losses = {
        index: trial["valid_loss"] for index, trial in enumerate(trials) if trial["valid_loss"] is not None
    }
    if not losses:
        raise BenchtoolError("Training diverged in every trial. Search lower learning rates.")
    return trials[min(losses, key=losses.__getitem__)]


def _propose_values(
    distributions: dict[str, Any], trials: Sequence[Trial], trial_index: int
) -> dict[str, Any]:
    """The values of one trial. They depend only on earlier rounds, so that a search can resume."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=trial_index, n_startup_trials=8))
    for trial in trials[: trial_index - trial_index % TRIALS_PER_ROUND]:
        loss = float("inf") if trial["valid_loss"] is None else trial["valid_loss"]
        study.add_trial(
            optuna.trial.create_trial(params=trial["settings"], distributions=distributions, value=loss)
        )
    return study.ask(distributions).params


def _build_distributions(inputs: RunInputs, space: SearchSpace) -> dict[str, Any]:
    """Each setting's distribution, of the setting's type. Every choice and bound is validated."""
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    from benchtool.training.network import build_model_options

    def validate_value(name: str, value: Any) -> Any:
        job = inputs.create_job(0, 0, {name: value})
        return (asdict(job.settings) | asdict(build_model_options(job.model, job.options)))[name]

    distributions: dict[str, Any] = {}
    for name, values in space.items():
        if name in FEATURE_SETTINGS:
            raise BenchtoolError(f"{name} changes the inputs, so it cannot be searched. Fix it with --set.")
        is_range = isinstance(values, str) and ".." in values
        if isinstance(values, str):
            values = [
                parse_assignment(f"{name}={part}")[1] for part in values.split(".." if is_range else ",")
            ]
        choices = [validate_value(name, value) for value in values]
        if not is_range:
            distributions[name] = CategoricalDistribution(choices)
            continue
        if (
            len(choices) != 2
            or not all(type(bound) in (int, float) for bound in choices)
            or choices[0] >= choices[1]
        ):
            raise BenchtoolError(f"The range of {name} must be LOW..HIGH, and is {space[name]!r}.")
        low, high = choices
        distribution_type = IntDistribution if type(low) is int else FloatDistribution
        distributions[name] = distribution_type(low, high, log=0 < 20 * low < high)
    return distributions
