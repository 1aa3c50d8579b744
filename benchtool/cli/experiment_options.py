"""The options of commands that extract features or train."""

from collections.abc import Callable
from typing import Any

import click

from benchtool.cli.options import (
    PRESETS,
    Command,
    device_option,
    jobs_option,
    parse_comma_list,
    scheduler_option,
)
from benchtool.errors import BenchtoolError


def _parse_assignments(
    _context: click.Context, _option: click.Parameter, values: tuple[str, ...]
) -> dict[str, Any]:
    from benchtool.settings import parse_assignment

    try:
        return dict(map(parse_assignment, values))
    except BenchtoolError as error:
        raise click.BadParameter(str(error)) from error


def _parse_seeds(context: click.Context, option: click.Parameter, value: str | None) -> list[int] | None:
    parts = parse_comma_list(context, option, value)
    if parts is not None and not (parts and all(part.isdecimal() for part in parts)):
        raise click.BadParameter(f"expected non-negative integers, as in 1,2,3, got {value!r}.")
    return None if parts is None else [int(part) for part in parts]


def _combine_options(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def seeds_option(default: str | None) -> Callable[[Command], Command]:
    return click.option(
        "--seeds",
        default=default,
        callback=_parse_seeds,
        metavar="1,2,3",
        help="Train once with each seed. All are reported.",
    )


setting_options = _combine_options(
    click.option(
        "--preset",
        type=PRESETS,
        default="laptop",
        help="Quick and frozen; the papers' settings; or our best.",
    ),
    click.option(
        "--set",
        "settings",
        multiple=True,
        callback=_parse_assignments,
        metavar="KEY=VALUE",
        help="Change a setting of the preset, or an option of the model. May be repeated.",
    ),
    device_option,
)
modalities_option = click.option(
    "--modalities",
    callback=parse_comma_list,
    metavar="text,audio,video",
    help="The inputs to use.  [default: all that the dataset has]",
)
executor_options = _combine_options(jobs_option, scheduler_option)

training_options = _combine_options(
    click.option(
        "--model",
        required=True,
        metavar="NAME",
        help="mmci, mcib, a baseline such as ridge, FILE.py:Name, hf:REPO or openai:NAME.",
    ),
    click.option(
        "--split",
        metavar="NAME",
        help="The split to use.  [default: the official one, or else stratified folds]",
    ),
    seeds_option("1"),
    modalities_option,
    setting_options,
    executor_options,
)
