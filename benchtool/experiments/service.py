"""`run_recipe`: validate a recipe, estimate its cost, evaluate its entries, and write their leaderboard."""

import logging
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from benchtool.datasets.corpus import Corpus
from benchtool.datasets.service import (
    DatasetLike,
    find_cleaned_dataset,
    load_current_dataset,
)
from benchtool.errors import BenchtoolError, format_list
from benchtool.evaluation.service import (
    create_run_spec,
    evaluate,
    plan_predictor,
    plan_run,
)
from benchtool.executor import Executor
from benchtool.experiments.estimate import CostEstimate, RecipeEstimate
from benchtool.experiments.recipe import Recipe, RecipeEntry, expand_entries, find_recipe, read_recipe
from benchtool.leaderboard.results import Report
from benchtool.leaderboard.service import write_report
from benchtool.runs.inputs import RunInputs
from benchtool.runs.run import FIT_SUMMARY_FILE, WEIGHTS_FILE, Run
from benchtool.runs.service import read_fit_summary
from benchtool.settings import Settings
from benchtool.splits.service import list_imported_ood_splits
from benchtool.storage.workspace import Workspace

log = logging.getLogger(__name__)

PREDICTION_BYTES_PER_ITEM = 200
"""The approximate size of one test item's rows in all of a seed's prediction tables."""


class _RecipeStep(NamedTuple):
    entry: RecipeEntry
    arguments: dict[str, Any]
    """For `plan_run` and `evaluate`."""
    keep_weights: bool


def run_recipe(
    name: str | Path,
    *,
    dataset: DatasetLike = None,
    source: str | Path | None = None,
    preset: str = "laptop",
    seeds: Sequence[int] | None = None,
    settings: Mapping[str, Any] | None = None,
    keep_weights: bool | None = None,
    quoted: bool = False,
    estimate: bool = False,
    device: str = "auto",
    executor: Executor | None = None,
    workdir: str | Path | None = None,
) -> Report | RecipeEstimate:
    """Estimate a recipe's cost, run its rows, and report them. Finished stages are reused.

    Args:
        name: A shipped recipe's name, or your own file.
        dataset, source, seeds, settings, keep_weights: These override the recipe's values.
        quoted: As for `write_report`.
        estimate: Extract the features, and return the time and disk that training needs, with no training.

    Example:
        benchtool.run_recipe("demo").to_frame()
    """
    path, workspace = find_recipe(name), Workspace.open(workdir)
    recipe = read_recipe(path)
    if dataset is None:
        corpus = load_current_dataset(workspace, recipe.dataset, source or recipe.source, recipe.name or None)
    else:
        corpus = load_current_dataset(workspace, dataset, source)
    recipe = replace(
        recipe,
        split=select_recipe_split(recipe, corpus),
        seeds=tuple(seeds or recipe.seeds),
        keep_weights=recipe.keep_weights if keep_weights is None else keep_weights,
    )
    entries = list(expand_entries(recipe, preset, settings or {}))
    # Validate every entry first, so that an error in the last does not wait for the others to train.
    entry_settings = [validate_entry(entry, corpus, preset, device) for entry in entries]
    with (executor or Executor()).session() as session:
        cleaned = corpus
        if not corpus.cleaned_from and any(entry.cleaned or entry.test_on_cleaned for entry in entries):
            from benchtool.cleaning.service import clean

            cleaned = find_cleaned_dataset(corpus) or clean(corpus, device=device, executor=session).corpus
        steps = [
            _RecipeStep(
                entry,
                {
                    "corpus": cleaned if entry.cleaned else corpus,
                    "test_on": cleaned if entry.test_on_cleaned else None,
                }
                | {"preset": preset, "device": device, "executor": session}
                | entry.evaluate_arguments,
                recipe.keeps_weights(resolved_settings.fine_tunes_encoder),
            )
            for entry, resolved_settings in zip(entries, entry_settings, strict=True)
        ]
        cost = RecipeEstimate(_estimate_steps(steps, recipe.seeds, session), get_free_bytes(workspace))
        if estimate:
            return cost
        cost.check_disk_space()
        log.info("%s", cost.describe())
        if recipe.checks:
            from benchtool.audit.service import audit_shortcuts

            log.info(
                "Audit: %s", audit_shortcuts(cleaned, checks=recipe.checks, device=device).reports["html"]
            )
        if recipe.balance:
            from benchtool.splits.service.balanced_store import split_balance

            log.info(
                "Balanced: %s", split_balance(cleaned, split=recipe.split or None, device=device).describe()
            )
        titles: dict[str, str] = {}
        for number, step in enumerate(steps, 1):
            log.info("Run %d of %d: %s", number, len(steps), step.entry.display_name)
            evaluation = evaluate(**step.arguments, seeds=recipe.seeds, keep_weights=step.keep_weights)
            titles.setdefault(evaluation.run.name, step.entry.title)
    stem, title = f"{path.stem}-{preset}", recipe.title
    if dataset is not None and corpus.name != (recipe.name or recipe.dataset):
        stem, title = f"{path.stem}-{corpus.name}-{preset}", f"{recipe.title}, run on {corpus.name}"
    return write_report(
        list(titles),
        name=stem,
        title=title,
        titles=titles,
        quoted=quoted or recipe.quoted,
        workdir=workspace.root,
    )


def _estimate_steps(
    steps: Sequence[_RecipeStep], seeds: Sequence[int], executor: Executor
) -> list[tuple[str, CostEstimate]]:
    """The display name and cost of each trained run. Steps that share a run count once."""
    costs = {}
    for step in steps:
        entry, corpus, preset = step.entry, step.arguments["corpus"], step.arguments["preset"]
        if not plan_predictor(corpus, entry.model, preset, entry.modalities or None, entry.settings):
            inputs, run = plan_run(**step.arguments)
            if run.name not in costs:
                cost = estimate_run_cost(inputs, run, seeds, step.keep_weights, executor)
                costs[run.name] = step.entry.display_name, cost
    return list(costs.values())


def select_recipe_split(recipe: Recipe, corpus: Corpus) -> str:
    """The recipe's split, or the imported one that it prefers. Of several, that is the one called clue."""
    imported_names = list_imported_ood_splits(corpus) if recipe.prefer_imported else []
    if len(imported_names) > 1 and "clue" not in imported_names:
        raise BenchtoolError(
            f"{corpus.name} has several imported splits with an OOD part: {format_list(imported_names)}. "
            "Copy the recipe with `benchtool recipes`, name one as its split, and remove prefer_imported."
        )
    name = "clue" if "clue" in imported_names else next(iter(imported_names), recipe.split)
    if recipe.prefer_imported:
        reason = (
            "which was imported" if imported_names else "since no split with an OOD part has been imported"
        )
        log.info("Using the split %s, %s", name, reason)
    return name


def validate_entry(entry: RecipeEntry, corpus: Corpus, preset: str, device: str) -> Settings:
    """The entry's resolved settings. Raises if they, or the model's options, are invalid."""
    if setup := plan_predictor(corpus, entry.model, preset, entry.modalities or None, entry.settings, device):
        return setup.spec.settings
    spec = create_run_spec(corpus, entry.model, preset, entry.modalities or None, entry.settings, device)
    spec.validate_options()
    return spec.settings


def estimate_run_cost(
    inputs: RunInputs, run: Run, seeds: Sequence[int], keep_weights: bool, executor: Executor
) -> CostEstimate:
    """From a finished fit of the same run if there is one, and otherwise from a few timed steps."""
    if not (fit_count := len(run.find_missing_fits(list(set(seeds)), keep_weights))):
        return CostEstimate()
    finished_fits = [path.parent for path in run.folder.glob(f"*/*/{FIT_SUMMARY_FILE}")]
    finished_fits = [
        directory for directory in finished_fits if (directory / WEIGHTS_FILE).is_file() or not keep_weights
    ]
    job = inputs.create_job(0, seeds[0])
    if finished_fits:
        seconds = sum(read_fit_summary(directory).seconds for directory in finished_fits) / len(finished_fits)
        weight_bytes = keep_weights and (finished_fits[0] / WEIGHTS_FILE).stat().st_size
    elif executor.scheduler:
        return CostEstimate(fit_count, None)
    else:
        from benchtool.training.cost import estimate_fit_cost

        seconds, weight_bytes = estimate_fit_cost(job, len(set(seeds)))
    round_count = -(-fit_count // executor.get_worker_count(inputs.is_single_core))
    byte_count = fit_count * (keep_weights * weight_bytes + PREDICTION_BYTES_PER_ITEM * len(job.test_ids))
    return CostEstimate(fit_count, None if executor.scheduler else round_count * seconds, byte_count)


def get_free_bytes(workspace: Workspace) -> int:
    return shutil.disk_usage(workspace.runs if workspace.runs.exists() else workspace.root).free
