"""benchtool compare"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from benchtool.cli.options import workspace_command

if TYPE_CHECKING:
    from benchtool.cli.output import Output


@click.command()
@click.argument("runs", nargs=-1, required=True)
@workspace_command
def compare(out: Output, workdir: Path, runs: tuple[str, ...]) -> None:
    """Test each later run against the first of RUNS, item by item."""
    from benchtool.evaluation.service import compare
    from benchtool.report.formatting import (
        format_difference,
        format_interval,
        format_metric_name,
        format_score,
    )

    result = compare(runs, workdir)
    out.json(result.to_dict())
    reference = result.reference.to_json()
    out.summary(reference, reference["cleaned_from"])
    out.line(f"Reference: {result.reference.name}")
    for name, reason in result.superseded.items():
        out.line(f"{name} is superseded: {reason}", "yellow")
    for pair in result.pairs:
        rows = [
            (
                format_metric_name(name),
                format_score(name, pair["reference_metrics"][name]),
                format_score(name, pair["metrics"][name]),
                format_difference(name, change["difference"]),
                format_interval(name, change["interval"]),
                f"{change['p']:.3f}",
            )
            for name, change in pair["differences"].items()
        ]
        scope = f"{pair['items']:,} items, intervals by {pair['resampled']}"
        title = f"{pair['run']}: {scope}"
        out.table(("metric", "reference", "this run", "difference", "interval", "p"), rows, title)
        out.line(f"Holm-corrected p for {format_metric_name(pair['headline'])}: {pair['p_holm']:.3f}")
        out.line(
            f"Right only in the reference: {pair['redundancy']:.1%}; only here: {pair['complementarity']:.1%}"
        )
