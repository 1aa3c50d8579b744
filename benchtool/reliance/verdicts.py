"""One verdict for each cue, in which a counterfactual test outranks an association."""

from collections.abc import Mapping, Sequence
from typing import Any

from benchtool.counterfactuals.results import CausalResults
from benchtool.cues.verdicts import RelianceFinding, RelianceVerdict, sort_findings, summarize_findings

INCONCLUSIVE_REASON = "its counterfactual tests neither show nor rule out reliance"


def combine_verdicts(
    findings: Sequence[RelianceFinding], skipped_cues: Mapping[str, str], results: CausalResults
) -> tuple[list[RelianceFinding], dict[str, Any]]:
    """The association `findings` with the verdicts that `results` decide, and their summary.

    `skipped_cues` has the reason for each cue that has no finding.
    """
    findings_by_name = {finding["name"]: finding for finding in findings}
    for cue in dict.fromkeys(cause["cue"] for cause in results.causes if cause["cue"]):
        causes = [cause for cause in results.causes if cause["cue"] == cue]
        finding = findings_by_name.get(cue)
        association = finding["verdict"] if finding and finding["interval"] else None
        if verdict := _decide_verdict(causes, association, cue in skipped_cues or bool(finding)):
            findings_by_name[cue] = (finding or _create_empty_finding(cue)) | {
                "verdict": verdict,
                "evidence": "counterfactual",
                "reason": INCONCLUSIVE_REASON if verdict == "inconclusive" else None,
                "role": "cue",
            }
    reasons = {test.cue: test.reason for test in results.skipped if test.cue} | dict(skipped_cues)
    combined = sort_findings(findings_by_name.values())
    return combined, summarize_findings(
        combined, {cue: reason for cue, reason in reasons.items() if cue not in findings_by_name}
    )


def _decide_verdict(
    causes: Sequence[Mapping[str, Any]], association: RelianceVerdict | None, is_audited_cue: bool
) -> RelianceVerdict | None:
    """The verdict of one cue's counterfactual tests, or None if the association's stands."""
    if any(cause["matters"] for cause in causes):
        return "relies"
    decisive = [cause for cause in causes if cause["rules_out_cue"] or not is_audited_cue]
    if decisive and all(cause["verdict"] == "clear" for cause in causes):
        return "clear"
    if association == "relies" and decisive and all(cause["is_small"] for cause in decisive):
        return "inconclusive"
    return None if association else "inconclusive"


def _create_empty_finding(name: str) -> RelianceFinding:
    """The finding of a cue that only a counterfactual test has."""
    return {
        "name": name,
        "verdict": "inconclusive",
        "evidence": "counterfactual",
        "association_verdict": None,
        "aligned": None,
        "conflicting": None,
        "gap": None,
        "balanced": None,
        "interval": None,
        "balanced_interval": None,
        "p": None,
        "p_raw": None,
        "reason": None,
        "direction": "label",
        "associated": False,
        "role": "cue",
        "kind": "inherent",
        "about": "",
        "shortcut": False,
        "from_source": False,
        "n_aligned": 0,
        "n_conflicting": 0,
        "misled": [],
    }
