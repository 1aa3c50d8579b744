"""The result of a dataset audit, and its headline."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from benchtool.audit.overview import Overview
from benchtool.audit.ranking import rank_findings
from benchtool.cues.finding import Finding, Verdict
from benchtool.datasets.corpus import Corpus
from benchtool.errors import format_list
from benchtool.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure


REMOVED_REASON = "removed by clean"


@dataclass(frozen=True)
class Remedy:
    """Probe scores, each [score, low, high], without and with a remedy that retains `n` test items."""

    cue: str
    method: Literal["held_out", "balanced"]
    n: int
    without: dict[str, list[float]]
    with_remedy: dict[str, list[float]]


@dataclass(frozen=True)
class Trace:
    """The balanced accuracy, as [score, low, high], with which `stream` predicts a clip's `origin`."""

    origin: str
    stream: str
    n: int
    chance: float
    raw: list[float]
    cleaned: list[float] | None = None


@dataclass(frozen=True, repr=False)
class AuditResult(Result):
    """The findings of an audit. `audit["speaker"]` returns one, and `audit.shortcuts` lists the shortcuts."""

    corpus: Corpus
    findings: list[Finding]
    before: list[Finding] | None = None
    """For a cleaned corpus, its source's findings: on the same ids for each cue that both have."""
    group_by: str | None = None
    """The column by which the tests are clustered and the folds are grouped."""
    remedies: list[Remedy] = field(default_factory=list)
    traces: list[Trace] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    reports: dict[str, Path] = field(default_factory=dict)
    """The report paths, with the keys 'html', 'markdown' and 'latex'."""
    balanced_split: str | None = None
    """The name of the split that `balance_on` stored."""

    def __getitem__(self, name: str) -> Finding:
        return {finding.name: finding for finding in self.findings}[name]

    @property
    def shortcuts(self) -> list[str]:
        """The names of the findings whose verdict is `shortcut` or `fault`."""
        return [finding.name for finding in self.findings if finding.is_fault]

    @property
    def overview(self) -> Overview:
        """The cues that were found, were removed, and remain."""
        return Overview.from_findings(self.corpus, self.findings, self.before)

    def list_cue_names(self, verdict: Verdict) -> list[str]:
        """Return the names of the findings with `verdict`."""
        return [finding.name for finding in self.findings if finding.verdict == verdict]

    def describe(self) -> str:
        shortcut_list = f" Shortcuts: {', '.join(self.shortcuts)}." if self.shortcuts else ""
        return f"{self.corpus.name}. {build_audit_headline(self)}{shortcut_list}"

    def plot(self) -> "Figure":
        """Plot each cue's gain over chance, with its interval."""
        from benchtool.audit.plots import plot_cue_gains

        return plot_cue_gains(rank_findings(self.findings, self.before), self.before is not None)

    def to_rows(self) -> list[dict[str, Any]]:
        rows = []
        for finding in sorted(
            self.findings, key=lambda finding: (not finding.is_fault, -(finding.effect or 0))
        ):
            low, high = finding.interval or (None, None)
            statistics = {
                "n": finding.n,
                "score": finding.score,
                "low": low,
                "high": high,
                "effect": finding.effect,
                "p": finding.p,
            }
            rows.append(
                {
                    "name": finding.name,
                    "verdict": finding.verdict,
                    "kind": finding.kind,
                    **statistics,
                    "about": finding.about,
                }
            )
        return rows

    def to_dict(self) -> dict[str, Any]:
        return {
            **self.corpus.summary(),
            "metric": "balanced accuracy" if self.corpus.task.is_classification else "correlation",
            "shortcuts": self.shortcuts,
            "remains": self.list_cue_names("remains"),
            "findings": [finding.to_json() for finding in self.findings],
            **({} if self.before is None else {"before": [finding.to_json() for finding in self.before]}),
            "group_by": self.group_by,
            "remedies": [asdict(remedy) for remedy in self.remedies],
            "traces": [asdict(trace) for trace in self.traces],
            "notes": self.notes,
            "reports": {report_format: str(path) for report_format, path in self.reports.items()},
            "balanced_split": self.balanced_split,
        }

    @classmethod
    def from_json(cls, corpus: Corpus, record: Mapping[str, Any]) -> Self:
        return cls(
            corpus,
            [Finding.from_json(finding) for finding in record["findings"]],
            [Finding.from_json(finding) for finding in record["before"]] if "before" in record else None,
            record["group_by"],
            [Remedy(**remedy) for remedy in record["remedies"]],
            [Trace(**trace) for trace in record["traces"]],
            record["notes"],
        )


def build_audit_headline(audit: AuditResult) -> str:
    tested_count = sum(finding.p is not None for finding in audit.findings)
    faults, overview = audit.list_cue_names("fault"), audit.overview
    sentences = [f"The data have a fault: {format_list(faults)}."] if faults else []
    if not tested_count:
        return " ".join(sentences) or "Nothing could be tested."
    if overview.has_source:
        sentences += _describe_cleaning(overview, audit.corpus.cleaned_from)
    elif shortcuts := audit.list_cue_names("shortcut"):
        sentences.append(f"{_format_count(len(shortcuts), 'shortcut')} found among {tested_count} cues.")
    elif faults:
        sentences.append(f"No other cue of {tested_count} is shown to be a shortcut.")
    elif overview.select_findings("inconclusive"):
        sentences.append(f"None of {tested_count} cues is shown to be a shortcut, and not all are ruled out.")
    else:
        sentences.append(f"No shortcuts among {tested_count} cues.")
    return " ".join(sentences)


def _describe_cleaning(overview: Overview, source_name: str | None) -> list[str]:
    """Return one sentence on what cleaning removed, and one on what remains."""
    removal = f"No shortcut was found in {source_name}."
    if overview.detected:
        detected_count = _format_count(len(overview.detected), "shortcut")
        removal = f"Cleaning removed {len(overview.removed)} of the {detected_count} found in {source_name}."
    remaining = [
        _format_count(len(findings), noun) + suffix
        for findings, noun, suffix in (
            (overview.select_findings("shortcut"), "shortcut", ""),
            (overview.select_findings("remains"), "dropped column", " that the items still predict"),
            (overview.select_findings("weak"), "weak cue", ""),
            ([*overview.undetected, *overview.select_findings("inconclusive")], "cue", " not ruled out"),
            (overview.untested, "cue", " not tested"),
        )
        if findings
    ]
    return [removal, f"Remaining: {', '.join(remaining)}." if remaining else "No shortcut remains."]


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
