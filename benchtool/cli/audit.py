"""benchtool audit-shortcuts"""

from __future__ import annotations

import shlex
import shutil
import sys
import textwrap
from typing import TYPE_CHECKING

import click

from benchtool.cli.options import dataset_command, device_option
from benchtool.errors import format_list

if TYPE_CHECKING:
    from benchtool.audit.results import AuditResult
    from benchtool.cli.output import Output
    from benchtool.cues.finding import Finding
    from benchtool.datasets.corpus import Corpus

SHORTCUT_EXIT_STATUS = 3
"""The exit status of --fail-on-shortcut; 1 and 2 mean that the audit did not run."""
MAX_WIDTH = 100
MAX_CATEGORIES = 10
MAX_LISTED_CUES, MAX_LISTED_MINOR_CUES = 12, 4
"""The maximum cue count of a group in the overview, without --verbose."""
MAX_NOTES = 3

_TITLE_WIDTH = len("Remaining  ")
_TERMINAL_STYLES = {"bad": "bold red", "signal": "blue", "doubt": "yellow", "good": "green", "faint": "dim"}


@click.command("audit-shortcuts")
@dataset_command
@click.option("--no-media", is_flag=True, help="Check the table only, and read no clips.")
@click.option(
    "--group-by",
    metavar="COLUMN",
    help="The column that groups rows in tests and folds, or none.  [default: the dataset's]",
)
@click.option("--split", metavar="NAME", help="The split to check for overlap.  [default: official]")
@click.option(
    "--against", metavar="DATASET", multiple=True, help="Also search this dataset for the same items."
)
@click.option(
    "--balance-on",
    metavar="CUE",
    multiple=True,
    help="Store a split whose test items are balanced on CUE. May be repeated.",
)
@click.option(
    "--check", "checks", metavar="FILE.py:Name", multiple=True, help="Also run this user-defined check."
)
@click.option(
    "--fail-on-shortcut",
    is_flag=True,
    help=f"Exit with status {SHORTCUT_EXIT_STATUS} if there is a shortcut or a fault.",
)
@click.option("--verbose", "-v", is_flag=True, help="Print every cue, with its evidence and remedies.")
@device_option
def audit_shortcuts(
    out: Output,
    corpus: Corpus,
    no_media: bool,
    group_by: str | None,
    split: str | None,
    against: tuple[str, ...],
    balance_on: tuple[str, ...],
    checks: tuple[str, ...],
    fail_on_shortcut: bool,
    verbose: bool,
    device: str,
) -> None:
    """Find cues that predict the label spuriously.

    Tests metadata, ids, words, sound, file formats, features, duplicates and the split, and writes a report.
    A cleaned dataset is compared with its source.
    """
    from benchtool.audit.service import audit_shortcuts

    result = audit_shortcuts(
        corpus,
        not no_media,
        group_by=group_by,
        split=split,
        against=against,
        balance_on=balance_on,
        checks=checks,
        device=device,
    )
    out.json(result.to_dict())
    print_audit(out, result, verbose=verbose)
    if fail_on_shortcut and result.shortcuts:
        click.echo(f"Shortcuts: {', '.join(result.shortcuts)}", err=True)
        raise click.exceptions.Exit(SHORTCUT_EXIT_STATUS)


def print_audit(out: Output, result: AuditResult, brief: bool = False, verbose: bool = False) -> None:
    """Print the audit's overview. `brief` omits the next steps; `verbose` adds every cue and its evidence."""
    from benchtool.audit.answer import list_key_notes
    from benchtool.audit.overview import SHORTCUT_DEFINITION
    from benchtool.audit.results import build_audit_headline
    from benchtool.audit.summary import describe_overview_scores

    out.dataset(result.corpus)
    out.line("\n".join(_wrap_text(build_audit_headline(result))))
    out.line()
    out.line("\n".join(_format_overview(result, verbose)))
    for definition in (SHORTCUT_DEFINITION, describe_overview_scores(result)):
        out.line("\n".join(_wrap_text(definition)), "dim")
    if verbose:
        _print_main_table(out, result)
        _print_evidence(out, result)
    notes = [] if verbose else [*result.notes, *list_key_notes(result)][:MAX_NOTES]
    lines = [line for note in notes for line in _wrap_text(note, "  ")]
    lines += [] if brief else _format_next_steps(result)
    lines.append(f"Report: {result.reports['html']}" + " (or use --verbose)" * (not verbose and not brief))
    out.line()
    out.line("\n".join(lines))


def _format_overview(result: AuditResult, verbose: bool) -> list[str]:
    """Format each group as 'label: cue (description) score, ...'. A column is described only once."""
    from benchtool.audit.summary import format_short_score
    from benchtool.cues.descriptions import format_described_cue

    lines, described_columns = [], set()
    for title, groups in result.overview.build_lists().items():
        for index, group in enumerate(groups):
            cues = []
            for finding in group.findings:
                name = (
                    finding.name
                    if finding.name in described_columns
                    else format_described_cue(finding.name, finding.kind)
                )
                cues.append(name if group.is_minor else f"{name} {format_short_score(finding)}".strip())
            described_columns |= {finding.name for finding in group.findings if finding.kind == "metadata"}
            limit = MAX_LISTED_MINOR_CUES if group.is_minor else MAX_LISTED_CUES
            text = (
                f"{group.label}: {format_list(cues, len(cues) if verbose else limit)}"
                if cues
                else group.label
            )
            lines += _wrap_text(("" if index else title).ljust(_TITLE_WIDTH) + text, " " * (_TITLE_WIDTH + 2))
    return lines


def _print_main_table(out: Output, result: AuditResult) -> None:
    from rich.text import Text

    from benchtool.audit.ranking import VERDICT_STYLES
    from benchtool.audit.summary import build_main_table, format_legend

    table = build_main_table(result)
    styles = {verdict: _TERMINAL_STYLES[style] for verdict, style in VERDICT_STYLES.items()}
    if table.rows:
        rows = (
            [Text(name), *(Text(cell, styles.get(cell, "")) for cell in cells)] for name, *cells in table.rows
        )
        out.table(table.header, rows)
        out.line("\n".join(_wrap_text(format_legend(result))), "dim")


def _format_next_steps(result: AuditResult) -> list[str]:
    """Format each step as a shell command, with any explicit --workdir, and its reason as a comment."""
    from benchtool.audit.answer import list_next_steps

    context, workdir_option = click.get_current_context(), ""
    if context.get_parameter_source("workdir") is click.core.ParameterSource.COMMANDLINE:
        workdir_option = f" --workdir {shlex.quote(str(context.params['workdir']))}"
    lines = (
        f"{step.command}{workdir_option}  # {step.reason}" if step.command else f"{step.reason}."
        for step in list_next_steps(result)
    )
    return [f"{'      ' if index else 'Next: '}{line}" for index, line in enumerate(lines)]


def _print_evidence(out: Output, result: AuditResult) -> None:
    from benchtool.audit.summary import (
        build_remedy_table,
        build_trace_table,
        group_skipped_cues,
        list_finding_notes,
    )

    for finding in result.findings:
        if finding.name == "speaker" or finding.name.endswith("_mismatch"):
            _print_categories(out, finding)
    # The trace table is printed only for a cleaned corpus, where it compares both versions.
    for table in (*[build_trace_table(result)] * (result.before is not None), build_remedy_table(result)):
        if table.rows:
            out.table(table.header, table.rows, "\n".join(_wrap_text(table.caption)))
    out.line()
    skip_notes = [
        f"No verdict on {', '.join(names)}: {reason}." for reason, names in group_skipped_cues(result).items()
    ]
    for note in (*result.notes, *list_finding_notes(result), *skip_notes):
        out.line("\n".join(_wrap_text(note, "  ")))


def _print_categories(out: Output, finding: Finding) -> None:
    from benchtool.audit.summary import format_statistic

    if finding.table:
        rows = finding.table.rows
        title = f"{finding.name}: {format_statistic(finding, verbose=True)}".removesuffix(": ")
        out.table(["", *finding.table.header[1:]], rows[:MAX_CATEGORIES], title)
        if len(rows) > MAX_CATEGORIES:
            out.line("The smaller categories are in the report.", "dim")


def _wrap_text(text: str, indent: str = "") -> list[str]:
    """As in `Output`, a pipe has no width to fit."""
    width = min(MAX_WIDTH, shutil.get_terminal_size().columns) if sys.stdout.isatty() else MAX_WIDTH
    return textwrap.wrap(text, width, subsequent_indent=indent, break_on_hyphens=False)
