"""benchtool demo"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from benchtool.cli.options import device_option, workspace_command

if TYPE_CHECKING:
    from benchtool.cli.output import Output


@click.command()
@device_option
@workspace_command
def demo(out: Output, workdir: Path, device: str) -> None:
    """Find, cut and train against shortcuts, on the bundled synthetic corpus."""
    from benchtool.cli.audit import print_audit
    from benchtool.cli.audit_model import print_model_audit
    from benchtool.cli.clean import print_clean_result
    from benchtool.cli.debias import print_debiasing
    from benchtool.cli.report import print_report
    from benchtool.walkthrough import demo

    result = demo(workdir, device)
    out.json(result.to_dict())

    def print_step(title: str) -> None:
        out.line(title, "bold underline")

    print_step("1. Find: the cues that predict the label but are not the task")
    print_audit(out, result.before, brief=True)
    print_step("\n2. Remove: cut the clips to their words, drop the columns, and audit again")
    print_clean_result(out, result.cleaning)
    out.line()
    print_audit(out, result.after, brief=True)
    print_step("\n3. Prove: append a laugh, for an audio model trained on the raw and on the cleaned clips")
    for audit in result.laughter_audits.values():
        out.line(f"Trained on {audit.corpus.name}", "bold")
        for cause in audit.to_dict()["causes"]:
            out.line(f"  {cause['sentence']}")
        out.line(f"  Hear the edited clips: {audit.report}")
    print_step("\n4. Train: MMCI and MCIB on the cleaned dataset")
    print_report(out, result.report)
    print_step("\n5. Test: whether ridge, trained on the cleaned dataset, still relies on a cue")
    print_model_audit(out, result.reliance, brief=True)
    print_step("\n6. Debias: train the same model against the speaker")
    print_debiasing(out, result.debiasing)
    out.line(f"\nResult: {result.describe()}.", "bold")
    out.line(
        "The demo's words nearly determine its labels, so a model that reads them has little use for the "
        "speaker. To repeat the comparison without them, run: benchtool debias --model ridge --on speaker "
        "--modalities video"
    )
