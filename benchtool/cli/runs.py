"""benchtool runs"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from benchtool.cli.options import workspace_command

if TYPE_CHECKING:
    from benchtool.cli.output import Output
    from benchtool.runs.results import RunEntry


@click.group()
def runs() -> None:
    """List, delete or prune the workspace's runs."""


@runs.command("list")
@workspace_command
def list_command(out: Output, workdir: Path) -> None:
    """List the runs, with their sizes and the settings that distinguish them."""
    from benchtool.runs.service import list_runs

    result = list_runs(workdir)
    out.json(result.to_dict())
    out.line(result.describe(), "bold")
    _print_runs(out, result.runs)


@runs.command("delete")
@click.argument("names", metavar="RUN...", nargs=-1, required=True)
@workspace_command
def delete_command(out: Output, workdir: Path, names: tuple[str, ...]) -> None:
    """Delete the runs with these exact names."""
    from benchtool.runs.service import delete_runs

    result = delete_runs(names, workdir)
    out.json(result.to_dict())
    out.line(f"Deleted {result.describe()}", "bold")
    _print_runs(out, result.runs)


@runs.command("prune")
@click.option("--dry-run", is_flag=True, help="Show what would be deleted, and delete nothing.")
@workspace_command
def prune_command(out: Output, workdir: Path, dry_run: bool) -> None:
    """Delete superseded runs, and the extracted features that no remaining run uses."""
    from benchtool.runs.service import prune_runs

    result = prune_runs(dry_run, workdir)
    out.json(result.to_dict() | {"dry_run": dry_run})
    out.line(f"{'Would delete' if dry_run else 'Deleted'} {result.describe()}", "bold")
    _print_runs(out, result.runs)
    if result.features:
        rows = [(e.dataset, e.stream, e.name, _format_megabytes(e.size_bytes)) for e in result.features]
        out.table(("dataset", "stream", "features", "MB"), rows)
    for entry in result.unverifiable:
        out.line(f"Kept {entry.name}, which could not be checked: {entry.superseded}.", "yellow")


def _print_runs(out: Output, entries: Sequence[RunEntry]) -> None:
    rows = [
        (
            entry.name,
            entry.split,
            ",".join(map(str, entry.seeds)) or "unfinished",
            " ".join(f"{name}={value}" for name, value in entry.settings.items()),
            _format_megabytes(entry.size_bytes),
            entry.superseded or "",
        )
        for entry in entries
    ]
    if rows:
        out.table(("run", "split", "seeds", "settings", "MB", "superseded because"), rows)


def _format_megabytes(size_bytes: int) -> str:
    return f"{size_bytes / 1e6:,.1f}"
