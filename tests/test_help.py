"""The sections of each command's --help."""

import re

import click
import pytest
from click.testing import CliRunner

from benchtool.cli import main

COMMANDS = {
    f"{name} {subname}".strip(): subcommand
    for name, command in main.commands.items()
    for subname, subcommand in (
        command.commands if isinstance(command, click.Group) else {"": command}
    ).items()
}


@pytest.mark.parametrize("name", COMMANDS)
def test_own_options_come_first_and_table_options_have_a_heading(name):
    output = CliRunner().invoke(main, [*name.split(), "--help"]).output
    _, *pieces = re.split(r"^(Options|Common options|Table options):\n", output, flags=re.MULTILINE)
    sections = {
        heading: set(re.findall(r"^  (?:-\w, )?(--[\w-]+)", text, re.MULTILINE))
        for heading, text in zip(pieces[::2], pieces[1::2], strict=True)
    }
    assert list(sections) == [h for h in ("Options", "Common options", "Table options") if h in sections]
    options = [option for option in COMMANDS[name].params if isinstance(option, click.Option)]
    names = {option.opts[0] for option in options if not option.hidden}
    assert names & {"--workdir", "--json"} <= sections["Common options"]
    if "--part-files" in names:
        assert {"--part-files", "--label-column"} <= sections["Table options"]
    assert sum(map(len, sections.values())) == len(names) + 1
