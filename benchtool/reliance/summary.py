"""Formatting a model audit as sentences and tables."""

from collections.abc import Mapping, Sequence
from typing import Any

from benchtool.counterfactuals.sentences import (
    describe_conclusion,
    describe_measure,
    describe_responses,
    format_effect,
    format_response,
)
from benchtool.cues.descriptions import format_described_cue
from benchtool.cues.finding import format_cue_name
from benchtool.errors import format_list
from benchtool.report.formatting import (
    describe_interval_method,
    format_change,
    format_difference,
    format_interval,
    format_p_value,
    format_score,
)
from benchtool.report.tables import ReportTable, flatten_interval

JsonObject = Mapping[str, Any]


def format_evidence(finding: JsonObject, is_regression: bool) -> str:
    metric = _get_gap_metric(is_regression)
    statistic = "partial correlation" if is_regression else "gap"
    change = {"difference": finding["gap"], "interval": finding["interval"]}
    gap = f"{statistic} {format_change(metric, change)}"
    if finding["direction"] != "label":
        return f"among items with the same label, the predictions vary with it ({gap})"
    aligned, conflicting = (format_score("accuracy", finding[key]) for key in ("aligned", "conflicting"))
    return (
        f"accuracy {aligned} where it points to the label, and {conflicting} where it misleads ({gap})"
        + ", so the model inverts it" * (finding["associated"] and finding["gap"] < 0)
    )


def format_headline(summary: JsonObject) -> str:
    """The overall verdict of `summarize_findings`. Only `clear` reassures."""
    if summary["relies"]:
        return f"The model relies on {format_list(list(map(format_described_cue, summary['relies'])), 8)}."
    if summary["cue_verdict"] == "clear":
        return f"The model is clear of every cue: {format_list(summary['clear'], 8)}."
    clauses = [
        template.format(format_list(summary[key], 5))
        for key, template in (
            ("inconclusive", "the test items cannot rule out reliance on {}"),
            ("source_associations", "the predictions are associated with the source's {}"),
            ("untested", "{} could not be tested"),
        )
        if summary[key]
    ]
    return f"{summary['cue_verdict'].capitalize()}: {'; '.join(clauses) or 'no cue varies'}."


def format_verdict_line(summary: JsonObject, is_regression: bool) -> str:
    """The last line of `evaluate`."""
    if summary["relies"]:
        worst_finding = summary["cue_reliance"]
        return (
            f"The model relies on {worst_finding['name']}: {format_evidence(worst_finding, is_regression)}."
        )
    return (
        f"Reliance on cues, by association. {format_headline(summary)} audit-model also tests edited inputs."
    )


def format_reasons(title: str, reasons: Mapping[str, str]) -> list[str]:
    """A line for each distinct reason, with the names of its cues."""
    return [
        f"{title}: {format_list([name for name in reasons if reasons[name] == reason], 10)} ({reason})."
        for reason in dict.fromkeys(reasons.values())
    ]


def format_caveats(summary: JsonObject) -> list[str]:
    """The cues that were not tested, and those that only the source of a cleaned dataset has."""
    lines = format_reasons("Not tested", summary["untested_reasons"])
    if summary["source_cues"]:
        lines.append(
            "These belong to the uncleaned source, which the model never saw, and do not count as its "
            f"reliance: {format_list(summary['source_cues'], 20)}."
        )
    return lines


def build_findings_table(findings: Sequence[JsonObject], is_regression: bool, caption: str) -> ReportTable:
    metric, statistic = _get_gap_metric(is_regression), "partial r" if is_regression else "gap"
    rows = [
        [
            format_cue_name(finding["name"], finding["from_source"])
            + " *" * (finding["direction"] != "label"),
            finding["association_verdict"],
            format_score("accuracy", finding["aligned"]),
            format_score("accuracy", finding["conflicting"]),
            "-" if finding["gap"] is None else format_difference(metric, finding["gap"]),
            format_interval(metric, finding["interval"]) if finding["interval"] else "-",
            "-" if finding["p"] is None else format_p_value(finding["p"]),
            f"{finding['n_aligned']:,} / {finding['n_conflicting']:,}",
        ]
        for finding in findings
    ]
    header = ["cue", "association", "aligned", "conflicting", statistic, "interval", "p", "items"]
    records = [
        {
            key: finding[key]
            for key in ("name", "role", "association_verdict", "aligned", "conflicting", "gap")
        }
        | flatten_interval("gap", finding["interval"])
        | {key: finding[key] for key in ("p", "n_aligned", "n_conflicting", "direction", "from_source")}
        for finding in findings
    ]
    return ReportTable(header, rows, caption, records=records)


def build_association_tables(audit: JsonObject) -> list[ReportTable]:
    """A table for each role of the findings that have an interval."""
    titles = {
        "cue": "Association with cues that should not matter",
        "source": "Association with cues of the uncleaned source, which the model never saw",
        "content": "Association with content, which may be the task itself",
    }
    findings = [finding for finding in audit["findings"] if finding["interval"]]
    return [
        build_findings_table(role_findings, audit["of_scores"], title)
        for role, title in titles.items()
        if (role_findings := [finding for finding in findings if finding["role"] == role])
    ]


def describe_association_method(audit: JsonObject) -> str:
    return (
        "An item is aligned if the cue points to its label, and conflicting if not. The columns of those "
        f"names are mean accuracies over {'low and high scores' if audit['of_scores'] else 'the classes'}. "
        + (
            "The partial correlation (r) of prediction and cue is given the label. "
            if audit["of_scores"]
            else "The gap is their difference. "
        )
        + "With *, where the cue points was fitted to the predictions, and not to the training labels. "
        "(source) marks a cue of the dataset before cleaning. "
        f"{audit['tested']:,} test items, shown as aligned / conflicting; "
        f"95% intervals from {describe_interval_method(audit)}; p is "
        "corrected for the number of cues."
    )


def build_verdict_table(audit: JsonObject) -> ReportTable:
    """The cues that the model relies on, and those that a counterfactual test decided."""
    rows = [
        [
            format_described_cue(finding["name"]),
            finding["verdict"],
            finding["evidence"],
            _explain_verdict(finding, audit),
        ]
        for finding in audit["findings"]
        if finding["role"] == "cue"
        and (finding["verdict"] == "relies" or finding["evidence"] == "counterfactual")
    ]
    return ReportTable(["cue", "verdict", "evidence", "finding"], rows, "Verdicts")


def list_other_verdicts(audit: JsonObject) -> list[str]:
    """Lines for the cues that `build_verdict_table` omits."""
    findings = [
        finding
        for finding in audit["findings"]
        if finding["role"] == "cue" and finding["evidence"] == "association" and finding["interval"]
    ]
    clear_names = [finding["name"] for finding in findings if finding["verdict"] == "clear"]
    return [
        *[f"Clear, by association: {format_list(clear_names, 30)}."] * bool(clear_names),
        *format_reasons(
            "Inconclusive", {item["name"]: item["reason"] for item in findings if item["reason"]}
        ),
        *format_caveats(audit),
    ]


def build_causes_table(audit: JsonObject) -> ReportTable:
    rows = [
        [
            cause["name"],
            cause["verdict"].replace("relies", "matters"),
            describe_measure(cause),
            *(format_response(cause, cause["responses"][arm]) for arm in ("edit", "control")),
            format_effect(cause),
            format_p_value(cause["p"]),
            f"{cause['items']:,}",
        ]
        for cause in audit["causes"]
    ]
    header = ["test", "result", "measure", "edit", "control", "difference [95% interval]", "p", "items"]
    records = [
        {"name": cause["name"], "verdict": cause["verdict"], "measure": describe_measure(cause)}
        | {arm: cause["responses"][arm] for arm in ("edit", "control")}
        | {"difference": cause["difference"], **flatten_interval("difference", cause["interval"])}
        | {"p": cause["p"], "items": cause["items"]}
        for cause in audit["causes"]
    ]
    caption = f"Counterfactual tests of {audit['model']} on {audit['dataset']}"
    return ReportTable(header, rows, caption, records=records)


def list_causal_notes(audit: JsonObject) -> list[str]:
    emap = [audit["emap"]["sentence"]] if audit["emap"] else []
    return [*emap, *format_reasons("Not run", audit["skipped_causes"]), *audit["notes"]]


def _explain_verdict(finding: JsonObject, audit: JsonObject) -> str:
    if finding["evidence"] == "association":
        evidence = format_evidence(finding, audit["of_scores"])
        return f"{evidence[0].upper()}{evidence[1:]}."
    causes = [cause for cause in audit["causes"] if cause["cue"] == finding["name"]]
    decisive_causes = [
        cause for cause in causes if cause["matters"] or cause["measure"] != "changes"
    ] or causes
    return " ".join(
        describe_conclusion(cause) + f" {describe_responses(cause)}." * (cause["verdict"] != "clear")
        for cause in decisive_causes
    )


def _get_gap_metric(is_regression: bool) -> str:
    """The metric whose number format a gap has."""
    return "corr" if is_regression else "accuracy"
