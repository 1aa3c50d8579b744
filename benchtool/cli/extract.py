"""The `benchtool extract` command."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from benchtool.cli.experiment_options import executor_options, modalities_option, setting_options
from benchtool.cli.options import dataset_command

if TYPE_CHECKING:
    from benchtool.cli.output import Output
    from benchtool.datasets.corpus import Corpus


@click.command()
@modalities_option
@setting_options
@click.option("--syntax/--no-syntax", default=True, help="Parse the text, for MMCI's graph.")
@executor_options
@dataset_command
def extract(out: Output, corpus: Corpus, jobs: int | None, scheduler: str | None, **arguments: Any) -> None:
    """Extract and cache word-level text, audio, video and syntax features."""
    from benchtool.executor import Executor
    from benchtool.features.service import extract

    result = extract(corpus, executor=Executor(jobs, scheduler), **arguments)
    out.json({**result.to_dict(), "preset": arguments["preset"]})
    out.dataset(result.corpus)
    rows = [
        (
            name,
            get_schema_origin(stream.schema),
            "edges" if name == "syntax" else stream.steps,
            str(stream.width),
        )
        for name, stream in result.streams.items()
    ]
    out.table(("stream", "origin", "row unit", "width"), rows, f"Features, preset {arguments['preset']}")
    out.line(f"Stored in {corpus.folder}. To list or remove sets of features: benchtool features")


def get_schema_origin(schema: dict[str, Any]) -> str:
    return schema.get("encoder") or schema.get("parser") or schema["origin"]
