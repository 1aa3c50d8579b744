"""The `benchtool attach` command."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from benchtool.cli.options import dataset_command, id_kind_option
from benchtool.errors import format_list

if TYPE_CHECKING:
    from benchtool.cli.output import Output
    from benchtool.datasets.corpus import Corpus
    from benchtool.datasets.readers.row_numbers import IdKind
    from benchtool.datasets.stream import Steps
    from benchtool.features.results import Attachment

_FILE = click.Path(dir_okay=False, path_type=Path)
_ROW_UNITS = {"utterance": "utterance", "words": "word", "time": "step in time"}


@click.command()
@click.option("--text", type=_FILE, help="Features to use as the text stream.")
@click.option("--audio", type=_FILE, help="Features to use as the audio stream.")
@click.option("--video", type=_FILE, help="Features to use as the video stream.")
@click.option(
    "--steps",
    type=click.Choice(list(_ROW_UNITS)),
    help="What a row is.  [default: inferred from the number of rows for each id]",
)
@click.option("--as", "set_name", metavar="NAME", help="A name for these features.  [default: the file's]")
@id_kind_option
@dataset_command
def attach(
    out: Output,
    corpus: Corpus,
    steps: Steps | None,
    set_name: str | None,
    id_kind: IdKind | None,
    **paths: Path | None,
) -> None:
    """Attach your own features by id, from a table or an npz file. They replace extracted features."""
    from benchtool.features.service import attach

    if not any(paths.values()):
        raise click.UsageError("Give a file with --text, --audio or --video.")
    results = [
        attach(corpus, stream, path, steps, name=set_name, id_kind=id_kind)
        for stream, path in paths.items()
        if path
    ]
    out.json({**corpus.summary(), "streams": {result.stream: result.to_dict() for result in results}})
    out.dataset(corpus)
    for result in results:
        print_attachment(out, result)


def print_attachment(out: Output, result: Attachment) -> None:
    out.line(
        f"{result.stream} ({result.name}): {result.width:,} values for each {_ROW_UNITS[result.steps]}, for "
        f"{result.matched:,} of {len(result.corpus):,} items, from {result.path}"
    )
    out.line(f"  Values that are not finite, stored as 0: {result.non_finite:,}")
    for title, ids in (
        ("Ids that match no item", result.unmatched),
        ("Items with no features", result.missing),
    ):
        out.line(
            f"  {title}: {len(ids):,}" + (f" ({format_list(ids, 3)})" if ids else ""),
            "yellow" if ids else None,
        )
    for note in result.notes:
        out.line(f"  {note}")
