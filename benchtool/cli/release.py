"""The `benchtool release` command."""

from __future__ import annotations

import shlex
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from benchtool.cli.options import dataset_command, device_option

if TYPE_CHECKING:
    from benchtool.cli.output import Output
    from benchtool.datasets.corpus import Corpus


@click.command()
@click.option(
    "--to", type=click.Path(path_type=Path), help="A new directory.  [default: in WORKDIR/releases]"
)
@click.option(
    "--author",
    "--authors",
    "authors",
    multiple=True,
    metavar="NAME",
    help="An author of the release; may be repeated.",
)
@click.option(
    "--license",
    "--licence",
    "license",
    metavar="NAME",
    help="The release's licence, as a name such as CC-BY-4.0 or a URL.",
)
@click.option("--url", metavar="URL", help="The address at which the release will be published.")
@click.option(
    "--run",
    "runs",
    multiple=True,
    metavar="RUN",
    help="Publish this run's scores; may be repeated.  [default: built-in models with unchanged settings]",
)
@click.option("--no-runs", is_flag=True, help="Publish no scores.")
@device_option
@partial(dataset_command, to_clean=True)
def release(
    out: Output, corpus: Corpus, to: Path | None, runs: tuple[str, ...], no_runs: bool, **options: Any
) -> None:
    """Write what others need to rebuild, check and cite a cleaned dataset. It holds no media.

    They rebuild it from their own clips with: benchtool clean DATASET --cuts DIRECTORY
    """
    from benchtool.publishing.service import release

    if runs and no_runs:
        raise click.UsageError("Give --run or --no-runs, not both.")
    result = release(corpus, to, runs=runs if runs or no_runs else None, **options)
    out.json(result.to_dict())
    out.dataset(result.corpus)
    out.line(f"Released {result.contents}.")
    name = shlex.quote(result.corpus.name)
    if review_count := sum(cut.status == "review" for cut in result.cuts):
        out.line(
            f"{review_count:,} cuts are still marked for review. Check them with: benchtool review {name}",
            "yellow",
        )
    if result.scores:
        models = dict.fromkeys(f"{row['model']} on {row['dataset']}" for row in result.scores)
        out.line(f"Reference scores: {', '.join(models)}. To choose the runs, use --run.")
    elif not no_runs:
        out.line(
            f"For reference scores, name runs with --run, or first run: benchtool evaluate {name} "
            "--model ridge",
            "yellow",
        )
    out.line(f"Written to {result.path}. Its README.md is the data card.")
