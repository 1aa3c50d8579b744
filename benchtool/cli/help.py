"""The layout of each command's --help: its own options, then the shared ones under their own headings."""

from functools import partial

import click

OWN_SECTION, COMMON_SECTION, TABLE_SECTION = "Options", "Common options", "Table options"


class CommonOption(click.Option):
    """An option that most commands have."""


class TableOption(click.Option):
    """An option that says how to read a table."""


def group_options_in_help(command: click.Command) -> None:
    """Apply the layout to `command` or, if it is a group, to every command below it."""
    if isinstance(command, click.Group):
        for subcommand in command.commands.values():
            group_options_in_help(subcommand)
    else:
        command.format_options = partial(_format_options, command)  # type: ignore[method-assign]


def _format_options(command: click.Command, ctx: click.Context, formatter: click.HelpFormatter) -> None:
    records: dict[str, list[tuple[str, str]]] = {OWN_SECTION: [], COMMON_SECTION: [], TABLE_SECTION: []}
    for option in command.get_params(ctx):
        if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
            if isinstance(option, CommonOption) or option is command.get_help_option(ctx):
                records[COMMON_SECTION].append(record)
            else:
                records[TABLE_SECTION if isinstance(option, TableOption) else OWN_SECTION].append(record)
    for heading, section_records in records.items():
        if section_records:
            with formatter.section(heading):
                formatter.write_dl(section_records)
