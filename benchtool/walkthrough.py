"""`demo`: audit, clean, train and debias on the bundled synthetic corpus."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchtool.audit.results import AuditResult
from benchtool.audit.service import audit_shortcuts
from benchtool.cleaning.results import CleanResult
from benchtool.cleaning.service import clean
from benchtool.datasets.service import prepare
from benchtool.evaluation.results import Evaluation
from benchtool.evaluation.service import evaluate
from benchtool.leaderboard.results import Report
from benchtool.leaderboard.service import write_report
from benchtool.reliance.results import Debiasing, ModelAudit
from benchtool.reliance.service import audit_model, compare_debiasing
from benchtool.result import Result

LAUGHTER_TEST_ITEMS = 50


@dataclass(frozen=True, repr=False)
class Demo(Result):
    before: AuditResult
    cleaning: CleanResult
    after: AuditResult
    laughter_audits: dict[str, ModelAudit]
    """The tests of laughter for an audio model, trained on the "raw" and on the "cleaned" clips."""
    evaluations: dict[str, Evaluation]
    report: Report
    reliance: ModelAudit
    debiasing: Debiasing

    def describe(self) -> str:
        recoverable_count = sum(row["verdict"] == "remains" for row in self.after.to_rows())
        return (
            f"{len(self.before.shortcuts)} shortcuts before cleaning, and {len(self.after.shortcuts)} after, "
            f"but {recoverable_count} dropped columns can still be recovered from the items"
        )

    def to_rows(self) -> list[dict[str, Any]]:
        return self.report.to_rows()

    def to_dict(self) -> dict[str, Any]:
        return self.cleaning.corpus.summary() | {
            "audit_before": self.before.to_dict(),
            "clean": self.cleaning.to_dict(),
            "audit_after": self.after.to_dict(),
            "laughter_audits": {name: audit.to_dict() for name, audit in self.laughter_audits.items()},
            "evaluate": {model: result.to_dict() for model, result in self.evaluations.items()},
            "audit_model": self.reliance.to_dict(),
            "debias": self.debiasing.to_dict(),
            "reports": self.report.paths,
        }


def demo(workdir: str | Path | None = None, device: str = "auto") -> Demo:
    """Find the shortcuts, cut them, test that a model no longer follows laughter, train models, and debias.

    Every step uses its defaults, except that `audit_model` runs only two counterfactual tests, or none,
    and that the model which is tested for laughter reads the audio descriptors alone.

    Args:
        workdir, device: The workspace, and where networks run.

    Example:
        benchtool.demo().to_frame()
    """
    raw_corpus = prepare("demo", workdir=workdir)
    before = audit_shortcuts(raw_corpus, device=device)
    cleaning = clean(raw_corpus, device=device)
    after = audit_shortcuts(cleaning.corpus, device=device)
    laughter_audits = {
        name: audit_model(
            evaluate(corpus, "ridge", modalities=["audio"], settings={"speech_encoder": ""}, device=device),
            only=test_names,
            items=LAUGHTER_TEST_ITEMS,
            device=device,
            workdir=workdir,
        )
        for name, corpus, test_names in (
            ("raw", raw_corpus, ["append_laughter", "remove_laughter"]),
            ("cleaned", cleaning.corpus, ["append_laughter"]),
        )
    }
    evaluations = {model: evaluate(cleaning.corpus, model, device=device) for model in ("mmci", "mcib")}
    report = write_report([*evaluations.values()], name="demo", title="Demo")
    debiasing = compare_debiasing(cleaning.corpus, "ridge", "speaker", device=device)
    reliance = audit_model(debiasing.evaluations["plain"], causes=False, device=device, workdir=workdir)
    return Demo(before, cleaning, after, laughter_audits, evaluations, report, reliance, debiasing)
