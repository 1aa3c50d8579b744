"""benchtool run, and benchtool recipes"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from benchtool.cli.experiment_options import executor_options, seeds_option, setting_options
from benchtool.cli.options import workspace_command
from benchtool.cli.report import print_report, quoted_option

if TYPE_CHECKING:
    from benchtool.cli.output import Output


@click.command()
@click.argument("recipe")
@click.option("--dataset", help="Override the recipe's dataset.")
@click.option("--source", type=click.Path(path_type=Path), help="Where the dataset's files are; needed once.")
@seeds_option(None)
@setting_options
@click.option(
    "--keep-weights/--no-keep-weights",
    default=None,
    help="Scores are kept either way.  [default: the recipe's]",
)
@click.option("--estimate", is_flag=True, help="Print the time and disk that training needs, and stop.")
@quoted_option
@executor_options
@workspace_command
def run(out: Output, recipe: str, jobs: int | None, scheduler: str | None, **arguments: Any) -> None:
    """Run a whole experiment. RECIPE is a shipped one's name, or your own file."""
    from benchtool.executor import Executor
    from benchtool.experiments.estimate import RecipeEstimate, format_duration, format_size
    from benchtool.experiments.service import run_recipe

    result = run_recipe(recipe, executor=Executor(jobs, scheduler), **arguments)
    out.json(result.to_dict())
    if isinstance(result, RecipeEstimate):
        out.line(result.describe(), "bold")
        rows = [
            (title, f"{cost.fits:,}", format_duration(cost.seconds), format_size(cost.bytes))
            for title, cost in result.rows
        ]
        out.table(("run", "fits left", "time", "disk"), rows)
    else:
        print_report(out, result)


@click.command()
@click.argument("name", required=False)
@click.argument("destination", type=click.Path(path_type=Path), default=".")
@workspace_command
def recipes(out: Output, workdir: Path, name: str | None, destination: Path) -> None:
    """List the shipped recipes, or copy the one called NAME to edit."""
    from benchtool.experiments.recipe import copy_recipe, list_shipped_recipes, read_recipe

    if name:
        path = copy_recipe(name, destination)
        out.json({"copy": path})
        out.line(f"Copied to {path}")
    else:
        titles = {stem: read_recipe(path).title for stem, path in list_shipped_recipes().items()}
        out.json({"recipes": titles})
        out.table(("recipe", "what it reruns"), titles.items())
