"""benchtool debias"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from benchtool.cli.experiment_options import training_options
from benchtool.cli.options import dataset_command, parse_comma_list
from benchtool.training.objectives import DEFAULT_OBJECTIVE, OBJECTIVES

if TYPE_CHECKING:
    from benchtool.cli.output import Output
    from benchtool.datasets.corpus import Corpus
    from benchtool.reliance.results import Debiasing


@click.command()
@click.option(
    "--debias-on",
    "--on",
    metavar="CUE",
    multiple=True,
    required=True,
    help="The cue to train against. May be repeated; the table divides the items by the first.",
)
@click.option(
    "--methods",
    callback=parse_comma_list,
    metavar="A,B",
    help=f"Some of {', '.join(OBJECTIVES)} and FILE.py:Name; or all.  [default: select,{DEFAULT_OBJECTIVE}]",
)
@training_options
@dataset_command
def debias(out: Output, corpus: Corpus, jobs: int | None, scheduler: str | None, **arguments: Any) -> None:
    """Train a model plainly and against a cue, and show it before and after."""
    from benchtool.executor import Executor
    from benchtool.reliance.service import compare_debiasing

    result = compare_debiasing(corpus, executor=Executor(jobs, scheduler), **arguments)
    out.json(result.to_dict())
    print_debiasing(out, result)


def print_debiasing(out: Output, result: Debiasing) -> None:
    from benchtool.reliance.debiasing_page import (
        build_debiasing_legend,
        build_debiasing_tables,
        describe_intervals,
    )

    comparison = result.figures
    out.summary(comparison, comparison["cleaned_from"])
    out.line(result.describe(), "bold")
    for table in build_debiasing_tables(comparison):
        out.table(table.header, table.rows, table.caption)
    out.line()
    out.line("\n".join([describe_intervals(comparison), *build_debiasing_legend(comparison)]), "dim")
    for file_format, path in result.paths.items():
        out.line(f"{file_format}: {path}")
