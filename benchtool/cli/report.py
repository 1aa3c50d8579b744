"""benchtool report"""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from benchtool.cli.options import workspace_command

if TYPE_CHECKING:
    from benchtool.cli.output import Output
    from benchtool.leaderboard.results import Report

quoted_option = click.option("--quoted", is_flag=True, help="Add the papers' own figures, marked as quoted.")


@click.command()
@click.argument("runs", nargs=-1)
@quoted_option
@workspace_command
def report(out: Output, workdir: Path, runs: tuple[str, ...], quoted: bool) -> None:
    """Rank RUNS (by default, all) in a leaderboard, in HTML, Markdown, LaTeX and CSV."""
    from benchtool.leaderboard.service import write_report

    result = write_report(runs, quoted=quoted, workdir=workdir)
    out.json(result.to_dict())
    print_report(out, result)


def print_report(out: Output, result: Report) -> None:
    from benchtool.leaderboard.audio_gain import build_audio_table
    from benchtool.leaderboard.tables import build_score_tables

    for effect in result.cleaning_effects:
        table = effect.to_table()
        out.line(effect.heading, "bold")
        out.table(table.header, table.rows)
        out.line(table.caption, "dim")
        out.line()
    for board in result.boards:
        out.summary(asdict(board.dataset_summary), board.dataset_summary.cleaned_from)
        out.line(board.conclusion, "bold")
        for table in (*build_score_tables(board).values(), build_audio_table(board)):
            if table.rows:
                out.table(table.header, table.rows)
                out.line(table.caption, "dim")
        out.line()
    for file_format, path in result.paths.items():
        out.line(f"{file_format}: {path}")
    if result.index:
        out.line(f"All reports: {result.index}")
