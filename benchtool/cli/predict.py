"""benchtool predict"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from benchtool.cli.options import device_option, workspace_command

if TYPE_CHECKING:
    from benchtool.cli.output import Output


MAX_PRINTED_ROWS = 20


@click.command()
@click.argument("run")
@click.argument("items", required=False)
@click.option("--text", "texts", multiple=True, help="A line to predict, instead of ITEMS.")
@click.option("--media", multiple=True, type=click.Path(path_type=Path), help="The clip of each --text.")
@click.option("--output", type=click.Path(dir_okay=False, path_type=Path), help="A new CSV to write.")
@device_option
@workspace_command
def predict(out: Output, output: Path | None, **arguments: Any) -> None:
    """Apply a RUN to ITEMS: a dataset, or a table of id, text and media."""
    from benchtool.errors import BenchtoolError
    from benchtool.prediction.service import predict

    if output and output.exists():
        raise BenchtoolError(f"{output} already exists, and is not overwritten. Pass a new file to --output.")
    result = predict(**arguments)
    if output:
        result.write(output)
    out.json(result.to_dict())
    spec = result.run.spec
    verb = "evaluated" if result.run.manifest.is_predictor else "trained"
    out.line(f"{result.run.name}: preset {spec.preset}, {verb} on {spec.dataset}", "bold")
    printed_rows = result.rows[:MAX_PRINTED_ROWS] if output else result.rows
    rows = [
        [f"{value:.3f}" if isinstance(value, float) else str(value) for value in row.values()]
        for row in printed_rows
    ]
    out.table(list(result.rows[0]), rows)
    for name, reason in list(result.left_out.items())[:MAX_PRINTED_ROWS]:
        out.line(f"Left out {name}: {reason}", "yellow")
    if output:
        out.line(f"{len(result.rows):,} predictions are in {output}")
