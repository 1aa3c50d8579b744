"""benchtool score"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from benchtool.cli.options import Command, dataset_command, id_kind_option, parse_comma_list

if TYPE_CHECKING:
    from benchtool.cli.output import Output
    from benchtool.datasets.corpus import Corpus


def reading_options(command: Command) -> Command:
    """How to read a table of predictions."""
    for option in (
        click.option(
            "--allow-partial",
            is_flag=True,
            help="Score the items that have a prediction, and count the others.",
        ),
        id_kind_option,
        click.option(
            "--kind",
            type=click.Choice(["labels", "probabilities", "text"]),
            help="What the predictions are. A probability is of the second class, or of a positive score. "
            "Text is a language model's reply.",
        ),
        click.option(
            "--classes",
            callback=parse_comma_list,
            metavar="A,B",
            help="The classes that 0, 1, ... stand for.",
        ),
        click.option(
            "--split",
            metavar="NAME",
            help="The split that the predictions were made on.  [default: official, or else every item]",
        ),
    ):
        command = option(command)
    return command


@click.command()
@click.argument("predictions", type=click.Path(path_type=Path))
@reading_options
@click.option(
    "--part", type=click.Choice(["train", "valid", "test", "all"]), default="test", help="The part to score."
)
@click.option("--as", "run_name", metavar="NAME", help="Store them as a run, to compare, report or audit.")
@dataset_command
def score(out: Output, corpus: Corpus, predictions: Path, run_name: str | None, **options: Any) -> None:
    """Score a table of PREDICTIONS, with the columns id and prediction, and perhaps seed and fold."""
    from benchtool.cli.evaluate import print_scores
    from benchtool.evaluation.service import score

    figures = score(corpus, predictions, name=run_name, **options).to_dict()
    out.json(figures)
    out.dataset(corpus)
    scope = f"the {figures['part']} part of the split {figures['split']}"
    scope = "those that every fold tests" if figures["folds_checked"] is False else scope
    scope = "all" if figures["part"] == "all" else scope
    if missing_count := figures["missing_count"]:
        out.line(
            f"Scored {figures['tested']:,} items. {missing_count:,} more have no prediction, "
            "so the score is not comparable with one on every item.",
            "yellow",
        )
    else:
        out.line(f"Scored {figures['tested']:,} items: {scope}")
    if figures["folds_checked"]:
        out.line("The column fold agrees with that split.")
    elif figures["folds_checked"] is False:
        out.line(
            f"Without a fold column, benchtool cannot know that they are from the split {figures['split']}.",
            "yellow",
        )
    if figures["not_scored"]:
        out.line(f"Not scored: {figures['not_scored']:,} predictions for other items")
    print_scores(out, figures)
    if figures["constant"]:
        out.line("The predictions are constant", "red")
    if figures["run"]:
        out.line(f"Stored as the run {figures['run']}")
