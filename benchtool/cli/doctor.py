"""The `benchtool doctor` command."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from benchtool.cli.options import PRESETS, workspace_command

if TYPE_CHECKING:
    from benchtool.cli.output import Output


@click.command()
@click.option("--download", is_flag=True, help="Fetch the preset's models, to work offline afterwards.")
@click.option("--preset", type=PRESETS, default="laptop", help="The preset whose models are fetched.")
@click.option(
    "--check-device",
    is_flag=False,
    flag_value="auto",
    metavar="[DEVICE]",
    help="Test a GPU against the CPU, and time it. This takes a few minutes, and downloads nothing.",
)
@workspace_command
def doctor(out: Output, workdir: Path, download: bool, preset: str, check_device: str | None) -> None:
    """Report what is installed, cached and missing, and how to fix it."""
    from benchtool.diagnostics import service

    if check_device:
        device_check = service.check_device(check_device)
        out.json(device_check.to_dict())
        out.line(f"{device_check.describe()}.", "red" if device_check.failed else "bold")
        outcome_rows = [
            (outcome.name, "passed" if outcome.passed else "FAILED", outcome.detail)
            for outcome in device_check.outcomes
        ]
        out.table(("check", "result", "detail"), outcome_rows)
        raise SystemExit(1 if device_check.failed else 0)
    result = service.doctor(preset, download, workdir)
    out.json(result.to_dict())
    rows = [
        (check.name, check.needed_for, check.status or f"missing: {check.fix}") for check in result.checks
    ]
    out.table(("requirement", "needed for", "state"), rows)
