"""The `benchtool export` command."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from benchtool.cli.counterfactual_options import counterfactual_options, run_counterfactual_export
from benchtool.cli.experiment_options import setting_options
from benchtool.cli.options import dataset_command, parse_comma_list

if TYPE_CHECKING:
    from benchtool.cli.output import Output
    from benchtool.datasets.corpus import Corpus
    from benchtool.publishing.results import Export


@click.command()
@click.option(
    "--format",
    type=click.Choice(["jsonl", "csv", "parquet", "mmsa"]),
    default="jsonl",
    help="A directory that datasets.load_dataset reads, or MMSA's pickle.",
)
@click.option("--to", type=click.Path(path_type=Path), help="A new path.  [default: in WORKDIR/exports]")
@click.option("--split", help="The split's name.  [default: official, or else folds]")
@click.option("--fold", type=click.IntRange(1), help="One fold only.  [default: all; for mmsa, 1]")
@click.option(
    "--modalities",
    callback=parse_comma_list,
    help="Features to include: all, or some of text,audio,video.  [default: none; for mmsa, all]",
)
@click.option("--max-tokens", type=int, default=50, help="The length of the text in an mmsa file.")
@click.option("--ood-as-test", is_flag=True, help="Write test_ood as test, for code that knows one test.")
@click.option(
    "--media",
    is_flag=True,
    help="Copy the clips into the export, and embed them in Parquet as an Audio column. Check their licence.",
)
@click.option(
    "--counterfactuals",
    is_flag=True,
    help="Write the test items and their edited variants, for audit-model. "
    "--modalities then names those that your model reads.",
)
@counterfactual_options
@setting_options
@dataset_command
def export(out: Output, corpus: Corpus, **options: Any) -> None:
    """Write a dataset, a split and features for your own training code."""
    if run_counterfactual_export(out, corpus, options):
        return
    from benchtool.publishing.service import export

    print_export(out, export(corpus, **options))


def print_export(out: Output, result: Export) -> None:
    out.json(result.to_dict())
    out.dataset(result.corpus)
    for sizes in result.split.sizes:
        out.line(
            f"Split {result.split.name}: " + ", ".join(f"{part} {count:,}" for part, count in sizes.items())
        )
    out.line(
        "Features: "
        + (", ".join(f"{name} {width:,} wide" for name, width in result.widths.items()) or "none")
    )
    for note in result.notes:
        out.line(note, "yellow")
    out.line(f"Written to {result.path}")
