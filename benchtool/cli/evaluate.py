"""benchtool evaluate"""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING, Any

import click

from benchtool.cli.experiment_options import training_options
from benchtool.cli.extract import get_schema_origin
from benchtool.cli.options import dataset_command
from benchtool.training.objectives import DEFAULT_OBJECTIVE, OBJECTIVES

if TYPE_CHECKING:
    from benchtool.cli.output import Output
    from benchtool.datasets.corpus import Corpus
    from benchtool.evaluation.results import Evaluation


@click.command()
@training_options
@click.option("--test-on", metavar="DATASET", help="Take the test items from this form of the dataset.")
@click.option("--tuned", metavar="NAME", help="Use the settings that this `tune` found for each fold.")
@click.option(
    "--debias-on", metavar="CUE", multiple=True, help="Train against this cue of the audit. May be repeated."
)
@click.option(
    "--debias",
    "--objective",
    metavar="METHOD",
    help=f"{', '.join(OBJECTIVES)}, or FILE.py:Name.  [default: {DEFAULT_OBJECTIVE}, with --debias-on]",
)
@click.option(
    "--base-url",
    metavar="URL",
    help="The server of an openai:NAME model. Its key is read from OPENAI_API_KEY.",
)
@click.option(
    "--tensorboard",
    type=click.Path(file_okay=False),
    metavar="DIRECTORY",
    help="Write the loss and validation curves there as TensorBoard event files, also for stored fits.",
)
@click.option("--force", is_flag=True, help="Train or ask again, even if the fits or answers are stored.")
@dataset_command
def evaluate(out: Output, corpus: Corpus, jobs: int | None, scheduler: str | None, **arguments: Any) -> None:
    """Train a model, pick its checkpoint on validation, and score the test parts.

    A predictor is called and not trained: FILE.py:function, hf:REPO, openai:NAME or zero-shot.
    """
    from benchtool.evaluation.service import evaluate
    from benchtool.executor import Executor

    result = evaluate(corpus, executor=Executor(jobs, scheduler), **arguments)
    out.json(result.to_dict())
    print_evaluation(out, result)
    if log_directory := arguments["tensorboard"]:
        out.line(f"Curves: tensorboard --logdir {shlex.quote(log_directory)}")


def print_evaluation(out: Output, result: Evaluation) -> None:
    from benchtool.reliance.summary import format_caveats, format_verdict_line
    from benchtool.report.formatting import (
        describe_best_baseline,
        describe_shuffled_modalities,
        format_metric_name,
        format_score,
        format_score_with_interval,
    )
    from benchtool.runs.run import REPLIES_FILE

    figures = result.to_dict()
    metric = figures["headline"]
    out.summary(figures, figures["cleaned_from"])
    changes = ", ".join(f"{key}={value}" for key, value in figures["overrides"].items())
    changes = (f" with {changes}" if changes else "") + (", tuned on validation" if figures["tuned"] else "")
    changes += f", trained by {figures['debias']}" if figures["debias"] else ""
    changes += f" against {', '.join(figures['debias_on'])}" if figures["debias_on"] else ""
    out.line(f"{figures['model']}, preset {figures['preset']}{changes}", "bold")
    score = format_score_with_interval(metric, figures["metrics"][metric], figures["intervals"][metric])
    name = format_metric_name(metric)
    out.line(f"{name[0].upper()}{name[1:]} {score}. {describe_best_baseline(figures)}".rstrip(), "bold")
    out.line()
    if inputs := [
        f"{name} ({get_schema_origin(schema)})"
        for name, schema in figures["features"].items()
        if name != "floor_text"
    ]:
        out.line(f"Inputs: {', '.join(inputs)}")
    if figures["shortcuts"]:
        out.line(f"Uses shortcuts: {', '.join(figures['shortcuts'])}", "yellow")
    test_dataset = f" of {figures['test_on']}" if figures["test_on"] else ""
    folds = f" in {figures['folds']} folds" if figures["folds"] > 1 else ""
    seeds = ", ".join(map(str, figures["seeds"]))
    out.line(
        f"Split {figures['split']}: {figures['tested']:,} test items{test_dataset}{folds}. Seeds: {seeds}"
    )
    print_scores(out, figures)
    for sentence in describe_shuffled_modalities(figures):
        out.line(sentence)
    for key, description in (
        ("metrics_as_trained", f"The same fits on {figures['dataset']}"),
        ("metrics_shortcut_branch", "A fresh probe on the shortcut branch"),
        ("metrics_optimistic", "Optimistic, with each epoch chosen on the test part"),
    ):
        if key in figures:
            out.line(
                f"{description}: {format_metric_name(metric)} {format_score(metric, figures[key][metric])}"
            )
    if figures["constant_fits"] and figures["model"] != "majority":
        fit_count = figures["folds"] * len(figures["seeds"])
        out.line(f"Constant predictions in {figures['constant_fits']} of {fit_count} fits", "red")
    if figures.get("unanswered_count") and (replies_path := result.run.folder / REPLIES_FILE).is_file():
        out.line(f"Replies: {replies_path}")
    if "unlabelled" in figures:
        out.line(f"Predictions for the items that have no label: {figures['unlabelled']}")
    out.line(f"Run: {figures['folder']}")
    for line in format_caveats(figures):
        out.line(line)
    out.line(
        format_verdict_line(figures, not result.run.task.classes), "bold red" if figures["relies"] else None
    )


def print_scores(out: Output, figures: dict[str, Any]) -> None:
    """Print the result of `compute_part_figures`."""
    from benchtool.evaluation.balanced_scores import describe_balanced_scores
    from benchtool.report.formatting import (
        build_class_table,
        build_metric_table,
        describe_interval_method,
        format_change,
        format_metric_name,
        format_score,
    )
    from benchtool.scoring.unanswered import describe_unanswered

    metric = figures["headline"]
    tables = [build_metric_table(figures), *([build_class_table(figures)] if "by_class" in figures else [])]
    for table in tables:
        out.table(table.header, table.rows)
    out.line()
    for sentence in describe_unanswered(figures):
        out.line(sentence, "bold red")
    out.line(f"Intervals are 95%, from {describe_interval_method(figures)}.")
    if len(figures["by_seed"][metric]) > 1:
        seed_scores = ", ".join(format_score(metric, score) for score in figures["by_seed"][metric])
        out.line(f"{format_metric_name(metric)} of each seed: {seed_scores}")
    if gap := figures.get("ood_gap"):
        out.line(f"Test to OOD, {format_metric_name(metric)}: {format_change(metric, gap)}")
    if worst_group := figures["worst_group"]:
        score = f"{worst_group['metric']} {format_score(worst_group['metric'], worst_group['score'])}"
        out.line(
            f"Worst {worst_group['column']}: {worst_group['group']}, {score} on {worst_group['n']:,} items"
        )
    for sentence in describe_balanced_scores(figures):
        out.line(sentence)
