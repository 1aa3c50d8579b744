"""The options that commands share, and the handling of errors."""

import functools
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from benchtool.cli.help import CommonOption, TableOption
from benchtool.errors import BenchtoolError

Command = Callable[..., None]

ARGUMENTS = "benchtool.arguments"
"""Where click's context keeps the command line."""

PRESETS = click.Choice(["laptop", "paper", "strong"])

_common_option = functools.partial(click.option, cls=CommonOption)
_table_option = functools.partial(click.option, cls=TableOption)

_COLUMN_HELP = {
    "id": "The column of ids, or several as A,B.  [default: id, or else the row's number]",
    "text": "The column of text, or none.  [default: text]",
    "label": "The column of labels.  [default: label]",
    "media": "The column of clips or their paths.  [default: an Audio column, media or file_name]",
    "split": "The column that says train, valid or test.  [default: split]",
    "context": "The column of earlier lines.  [default: context]",
    "start": "The column of start times in a longer recording, or none.  [default: start]",
    "end": "The column of end times.  [default: end]",
    "group": "The column of groups, such as videos, that folds keep whole; or none.  [default: inferred]",
}
_READER_OPTIONS = {
    "task": _table_option(
        "--task",
        type=click.Choice(["auto", "classification", "regression"]),
        help="Whether the labels are classes or scores.  [default: auto]",
    ),
    "language": _table_option(
        "--language",
        metavar="CODE",
        help="The language of the text and speech, such as de.  [default: inferred]",
    ),
    "transcript": _table_option(
        "--transcript/--no-transcript",
        default=None,
        help="Whether brackets hold stage directions, which are left out.  [default: if there are clips]",
    ),
    "encoding": _table_option(
        "--encoding", metavar="NAME", help="For a file that is not UTF-8, such as gb18030."
    ),
    "unlabelled": _table_option(
        "--unlabelled", metavar="VALUE", help="The label that means 'no label', such as -1 or empty."
    ),
    "split_kind": _table_option(
        "--split-kind",
        type=click.Choice(["parts", "folds"]),
        help="Whether 0, 1, 2 in the split column mean train, valid, test or number the folds.",
    ),
    "group_numbering": _table_option(
        "--group-numbering",
        type=click.Choice(["auto", "shared", "restart"]),
        help="Whether each file or episode numbers its own groups (restart).  [default: auto]",
    ),
    "part_files": _table_option(
        "--part-files",
        metavar="PART=FILE,...",
        help="The tables to read from a directory, as train=a.csv,test=b-*.csv.  [default: auto]",
    ),
}

device_option = click.option(
    "--device", default="auto", help="Where networks run: auto, cpu, cuda, cuda:N or mps."
)
id_kind_option = click.option(
    "--id-kind",
    type=click.Choice(["item", "row"]),
    help="For a dataset with no id column: whether the file has item ids or current row numbers.",
)
jobs_option = click.option(
    "--jobs",
    type=click.IntRange(1),
    help="How many clips or fits to work on at once.  [default: one for each core]",
)
scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Work on this Dask cluster. Its workers must see the same files."
)


def parse_comma_list(
    _context: click.Context, _option: click.Parameter, value: str | None
) -> list[str] | None:
    """Callback for an option whose value is `a,b,c`."""
    return None if value is None else [part.strip() for part in value.split(",") if part.strip()]


def workspace_command(command: Command) -> Command:
    """Add --workdir and --json. The command gets `out` (an `Output`) and `workdir`."""

    @_common_option(
        "--workdir",
        type=click.Path(file_okay=False, path_type=Path),
        envvar="BENCHTOOL_WORKDIR",
        default="benchtool-work",
        show_envvar=True,
        help="Where datasets, runs and reports are kept.",
    )
    @_common_option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else.")
    @functools.wraps(command)
    def run(as_json: bool, **arguments: Any) -> None:
        from benchtool.cli.output import Output, report_progress

        try:
            with report_progress():
                command(out=Output(as_json), **arguments)
        except BenchtoolError as error:
            raise click.ClickException(f"{error}{_format_remedy(error)}") from error
        except BrokenPipeError:
            raise
        except OSError as error:
            from benchtool.user_code import is_raised_by_user_code

            if is_raised_by_user_code(error):
                raise
            suffix = f": {error.filename}" if error.filename else ""
            raise click.ClickException(f"{error.strerror or error}{suffix}.") from error

    return run


def dataset_command(command: Command, to_clean: bool = False) -> Command:
    """Add DATASET and the options that say how to read it. The command gets `out` and the prepared `corpus`.

    If it is `to_clean`, a cleaned dataset stands for its source.
    """

    @functools.wraps(command)
    def run(
        dataset: str | None, source: Path | None, name: str | None, workdir: Path, **arguments: Any
    ) -> None:
        from benchtool.datasets.service import open_dataset

        values = {role: arguments.pop(f"{role}_column") for role in _COLUMN_HELP}
        values |= {key: arguments.pop(key) for key in _READER_OPTIONS}
        reader_options = {key: value for key, value in values.items() if value is not None}
        command(corpus=open_dataset(dataset, workdir, source, name, reader_options, to_clean), **arguments)

    options = [
        click.argument("dataset", required=False),
        _common_option(
            "--source",
            type=click.Path(path_type=Path),
            help="Where a known dataset's files are. Needed once.  [default: data/DATASET]",
        ),
        _common_option("--name", help="Another name for the dataset in the workspace."),
        *(
            _table_option(f"--{role}-column", metavar="NAME", help=text)
            for role, text in _COLUMN_HELP.items()
        ),
        *_READER_OPTIONS.values(),
    ]
    decorated: Command = run
    for option in reversed(options):
        decorated = option(decorated)
    return workspace_command(decorated)


def _format_remedy(error: BenchtoolError) -> str:
    """The whole command with the options that would resolve `error`, if this command has them."""
    context = click.get_current_context()
    option_names = {name for parameter in context.command.params for name in parameter.opts}
    if not error.add or error.add[0].partition("=")[0] not in option_names:
        return ""
    return f"\nFor example: {shlex.join(['benchtool', *context.meta.get(ARGUMENTS, ()), *error.add])}"
