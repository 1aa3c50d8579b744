"""The rows of the audit's tables as flat, unrounded records, for CSV files."""

from collections.abc import Sequence

from benchtool.audit.ranking import is_source_cue, rank_findings
from benchtool.audit.results import AuditResult
from benchtool.cues.finding import Finding, format_cue_name
from benchtool.report.tables import Record, flatten_interval

_FINDING_FIELDS = ("verdict", "n", "score", "effect", "p", "auc", "rho", "chi2", "df", "cramers_v", "phi")


def list_cue_records(audit: AuditResult) -> list[Record]:
    """The fields of a cleaned dataset's source have the prefix `before_`."""
    return [
        {
            "cue": format_cue_name(after.name, is_source_cue(before, after)),
            **(_flatten_finding(before, "before_") if before else {}),
            **_flatten_finding(after, ""),
        }
        for before, after in rank_findings(audit.findings, audit.before)
    ]


def list_trace_records(audit: AuditResult) -> list[Record]:
    return [
        {
            **{name: getattr(trace, name) for name in ("origin", "stream", "n", "chance")},
            **_flatten_estimate("raw", trace.raw),
            **_flatten_estimate("cleaned", trace.cleaned),
        }
        for trace in audit.traces
    ]


def list_remedy_records(audit: AuditResult) -> list[Record]:
    return [
        {
            **{name: getattr(remedy, name) for name in ("method", "cue", "n")},
            "probe": probe_name,
            **_flatten_estimate("without", score),
            **_flatten_estimate("with", remedy.with_remedy[probe_name]),
        }
        for remedy in audit.remedies
        for probe_name, score in remedy.without.items()
    ]


def _flatten_finding(finding: Finding, prefix: str) -> Record:
    fields = {prefix + name: getattr(finding, name) for name in _FINDING_FIELDS}
    return fields | flatten_interval(f"{prefix}score", finding.interval)


def _flatten_estimate(name: str, estimate: Sequence[float] | None) -> Record:
    """`estimate` is [value, low, high]."""
    return {name: estimate[0], **flatten_interval(name, estimate[1:])} if estimate else {}
