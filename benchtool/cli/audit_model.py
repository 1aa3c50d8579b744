"""benchtool audit-model"""

from __future__ import annotations

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from benchtool.cli.counterfactual_options import COUNTERFACTUAL_PARAMETERS, counterfactual_options
from benchtool.cli.options import Command, dataset_command, device_option, workspace_command
from benchtool.cli.score import reading_options

if TYPE_CHECKING:
    from benchtool.cli.output import Output
    from benchtool.reliance.results import ModelAudit


_PARAMETERS_WITHOUT_DATASET = (
    *("run", "media", "causes", "checks", "device", "workdir", "as_json"),
    *("split", "classes", "kind", "id_kind", "allow_partial"),
    *COUNTERFACTUAL_PARAMETERS,
)


def _add_optional_dataset(command: Command) -> Command:
    """A run knows its dataset, so only a table of predictions opens DATASET."""
    with_dataset, without_dataset = dataset_command(command), workspace_command(command)

    @functools.wraps(with_dataset)
    def dispatch(**arguments: Any) -> None:
        if arguments["dataset"] or Path(arguments["run"]).is_file():
            return with_dataset(**arguments)
        return without_dataset(**{name: arguments[name] for name in _PARAMETERS_WITHOUT_DATASET})

    return dispatch


@click.command("audit-model")
@click.argument("run", metavar="RUN|PREDICTIONS")
@reading_options
@click.option(
    "--media/--no-media",
    default=None,
    help="Test for association with the cues in the clips too.  [default: if the run reads clips]",
)
@click.option(
    "--causes/--no-causes",
    default=True,
    help="Run the counterfactual tests, which edit the inputs and query the model again.",
)
@click.option("--check", "checks", metavar="FILE.py:Name", multiple=True, help="Also test your own cue.")
@counterfactual_options
@device_option
@_add_optional_dataset
def audit_model(out: Output, run: str, **arguments: Any) -> None:
    """Test whether a model relies on a shortcut.

    Give a RUN; or a table of anyone's PREDICTIONS, as for score, and their DATASET.
    """
    from benchtool.reliance.service import audit_model

    result = audit_model(run, **arguments)
    out.json(result.to_dict())
    print_model_audit(out, result)


def print_model_audit(out: Output, result: ModelAudit, brief: bool = False) -> None:
    from benchtool.reliance import summary

    audit = result.to_dict()
    out.summary(audit, result.corpus.cleaned_from)
    out.line(audit["sentence"], "bold red" if result.relies else "bold")
    for cue, verdict, evidence, finding in summary.build_verdict_table(audit).rows:
        out.line(f"  {cue}: {verdict}, by {evidence}. {finding}")
    if not brief:
        for line in summary.list_other_verdicts(audit):
            out.line(line)
        if audit["causes"]:
            out.line("\nCounterfactual tests: an edit of the input, against a control edit", "bold")
        for cause in audit["causes"]:
            out.line(f"  {cause['name']}: {cause['sentence']}")
        for line in summary.list_causal_notes(audit):
            out.line(line)
        _print_associations(out, audit)
    out.line(f"Page: {result.report}")


def _print_associations(out: Output, audit: dict[str, Any]) -> None:
    from benchtool.reliance import summary

    for table in summary.build_association_tables(audit):
        out.table(table.header, table.rows, table.caption)
    out.line(f"\n{summary.describe_association_method(audit)}")
    findings = (finding for finding in audit["findings"] if finding["name"] in audit["relies"])
    if worst_finding := next((finding for finding in findings if finding["associated"]), None):
        name, keys = worst_finding["name"], ("id", "text", "value", "label", "prediction")
        if rows := [[item[key][:70] for key in keys] for item in worst_finding["misled"]]:
            out.table(keys, rows, f"The items that {name} most misleads")
        out.line(f"\nTo train against it: evaluate --debias-on {name}")
