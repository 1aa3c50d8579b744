"""The `benchtool features` command."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from benchtool.cli.options import dataset_command

if TYPE_CHECKING:
    from benchtool.cli.output import Output
    from benchtool.datasets.corpus import Corpus


@click.command()
@click.option("--remove", metavar="NAME", multiple=True, help="Delete this set first. May be repeated.")
@dataset_command
def features(out: Output, corpus: Corpus, remove: tuple[str, ...]) -> None:
    """List a dataset's attached and extracted sets of features, or remove some."""
    from benchtool.features.service import feature_sets

    content = feature_sets(corpus, remove).to_dict()
    out.json(content)
    out.dataset(corpus)
    for name in content["removed"]:
        out.line(f"Removed {name}")
    rows = [
        (
            row["stream"],
            row["name"] + " (default)" * row["default"],
            row["from"],
            f"{row['arrays']:,}",
            f"{row['bytes'] / 1e6:,.1f}",
        )
        for row in content["sets"]
    ]
    out.table(("stream", "name", "from", "arrays", "MB"), rows)
    out.line("Choose one with --set audio_features=NAME, and likewise for text, speech and video.")
