"""The options of the counterfactual tests, which `audit-model` and `export --counterfactuals` share."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from benchtool.cli.options import Command, parse_comma_list

if TYPE_CHECKING:
    from benchtool.cli.output import Output
    from benchtool.datasets.corpus import Corpus

COUNTERFACTUAL_PARAMETERS = ("interventions", "only", "laughter", "items")
_EXPORT_PARAMETERS = ("to", "split", "modalities", "device", *COUNTERFACTUAL_PARAMETERS)


def counterfactual_options(command: Command) -> Command:
    for option in (
        click.option(
            "--items",
            type=click.IntRange(1),
            metavar="N",
            help="The number of test items for each counterfactual test.  [default: 100, and 300 for some]",
        ),
        click.option(
            "--laughter",
            type=click.Path(path_type=Path),
            multiple=True,
            help="An audio file of a laugh, or a directory of them.  [default: from the dataset's clips]",
        ),
        click.option(
            "--only",
            callback=parse_comma_list,
            metavar="A,B",
            help="The counterfactual tests to run, such as append_laughter.  [default: all that apply]",
        ),
        click.option(
            "--intervention",
            "interventions",
            metavar="FILE.py:Name",
            multiple=True,
            help="Also run your own counterfactual test.",
        ),
    ):
        command = option(command)
    return command


def run_counterfactual_export(out: Output, corpus: Corpus, options: dict[str, Any]) -> bool:
    """Run `export --counterfactuals` if it was requested. Otherwise, remove its keys from `options`."""
    is_requested, context = options.pop("counterfactuals"), click.get_current_context()
    unused_names = options.keys() - _EXPORT_PARAMETERS if is_requested else COUNTERFACTUAL_PARAMETERS
    for parameter in context.command.params:
        if parameter.name in unused_names:
            if context.get_parameter_source(parameter.name) is ParameterSource.COMMANDLINE:
                relation = "does not apply to" if is_requested else "needs"
                raise click.UsageError(f"{parameter.opts[0]} {relation} --counterfactuals.")
            del options[parameter.name]
    if is_requested:
        from benchtool.counterfactuals.service import export_counterfactuals

        result = export_counterfactuals(corpus, **options)
        out.json(export := result.to_dict())
        out.dataset(result.corpus)
        out.table(["test", "variants"], [[name, f"{count:,}"] for name, count in export["variants"].items()])
        for name, reason in result.skipped.items():
            out.line(f"{name} has no variants: {reason}.", "yellow")
        out.line(f"\nWritten to {export['manifest']}. Add your model's answers as a column `prediction`.")
        out.line(f"Then run: benchtool audit-model FILE {corpus.name} --split {result.split}")
    return is_requested
