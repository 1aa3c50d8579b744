"""The results of `audit_model` and `compare_debiasing`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchtool.counterfactuals.results import CausalResults
from benchtool.counterfactuals.sentences import (
    AUDIO_IGNORED_SENTENCE,
    describe_cause,
    describe_emap,
    is_audio_ignored,
)
from benchtool.datasets.corpus import Corpus
from benchtool.evaluation.results import Evaluation
from benchtool.reliance.audit_page import plot_model_audit
from benchtool.reliance.debiasing_page import build_debiasing_headline, plot_debiasing
from benchtool.reliance.summary import format_headline
from benchtool.result import Result
from benchtool.runs.run import Run
from benchtool.scoring.pooled import PooledPredictions

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_ROW_KEYS = (
    "name",
    "verdict",
    "evidence",
    "kind",
    "aligned",
    "conflicting",
    "gap",
    "p",
    "n_aligned",
    "n_conflicting",
)


@dataclass(frozen=True, repr=False)
class ModelAudit(Result):
    """`audit["speaker"]` is one finding, and `audit.relies` names the cues that the model relies on."""

    corpus: Corpus
    pooled: PooledPredictions
    findings: Sequence[Mapping[str, Any]]
    summary: dict[str, Any]
    """The result of `summarize_findings`."""
    causal: CausalResults
    subject: str
    """The name of the model, or of its table of predictions."""
    report: Path
    """The page."""
    run: Run | None = None

    def __getitem__(self, name: str) -> Mapping[str, Any]:
        return {finding["name"]: finding for finding in self.findings}[name]

    @property
    def relies(self) -> list[str]:
        """Content, such as the words, is left out: it may be the task itself."""
        return self.summary["relies"]

    @property
    def untested(self) -> list[str]:
        """The cues that could not be tested."""
        return self.summary["untested"]

    @property
    def causes(self) -> list[dict[str, Any]]:
        """The result of each counterfactual test."""
        return self.causal.causes

    @property
    def emap(self) -> dict[str, Any] | None:
        return self.causal.emap

    @property
    def notes(self) -> list[str]:
        return self.causal.notes

    def describe(self) -> str:
        return " ".join(
            [AUDIO_IGNORED_SENTENCE] * is_audio_ignored(self.causes) + [format_headline(self.summary)]
        )

    def plot(self) -> "Figure | None":
        """Each test's effect with its interval. None if nothing was tested."""
        return plot_model_audit(self.to_dict())

    def to_rows(self) -> list[dict[str, Any]]:
        return [
            {key: finding[key] for key in _ROW_KEYS}
            | dict(zip(("low", "high"), finding["interval"] or (None, None), strict=True))
            for finding in self.findings
        ]

    def to_dict(self) -> dict[str, Any]:
        def add_item_texts(finding: Mapping[str, Any]) -> dict[str, Any]:
            misled = [item | {"text": self.corpus.by_id[item["id"]].text} for item in finding["misled"]]
            return {**finding, "misled": misled}

        summary = self.corpus.summary()
        if self.run:
            summary = {key: getattr(self.run.manifest.summary, key) for key in summary}
        return summary | {
            "run": self.run and self.run.name,
            "model": self.subject,
            "sentence": self.describe(),
            "ignores_audio": is_audio_ignored(self.causes),
            "of_scores": not self.corpus.task.classes,
            "tested": int(self.pooled.parts["test"].sum()),
            "seeds": self.pooled.seeds,
            "resampled": self.pooled.items.resampled,
            **self.summary,
            "findings": list(map(add_item_texts, self.findings)),
            "causes": [test | {"sentence": describe_cause(test)} for test in self.causes],
            "skipped_causes": {test.name: test.reason for test in self.causal.skipped},
            "emap": self.emap and self.emap | {"sentence": describe_emap(self.emap)},
            "notes": self.notes,
            "report": self.report,
        }


@dataclass(frozen=True, repr=False)
class Debiasing(Result):
    evaluations: dict[str, Evaluation]
    """By method. The first is 'plain'."""
    figures: dict[str, Any]
    paths: dict[str, Path] = field(default_factory=dict)

    def __getitem__(self, method: str) -> dict[str, Any]:
        return {row["method"]: row for row in self.figures["methods"]}[method]

    def describe(self) -> str:
        return build_debiasing_headline(self.figures)

    def plot(self) -> "Figure":
        """Each method's scores, with the paired intervals of their changes."""
        return plot_debiasing(self.figures)

    def to_rows(self) -> list[dict[str, Any]]:
        return [
            {key: value["score"] if isinstance(value, dict) else value for key, value in row.items()}
            for row in self.figures["methods"]
        ]

    def to_dict(self) -> dict[str, Any]:
        return self.figures | {"reports": self.paths}
