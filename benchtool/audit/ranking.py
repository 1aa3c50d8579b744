"""The description, style and order of verdicts, shared by the audit's tables and plots."""

from collections.abc import Sequence
from typing import get_args

from benchtool.cues.finding import ALPHA, CONSTANT, MIN_EFFECT, Finding, Verdict

VERDICT_DESCRIPTIONS = {
    "fault": "the data are invalid",
    "shortcut": f"significant (p < {ALPHA}), with a gain of {MIN_EFFECT} or more",
    "remains": "the column was dropped, but is still predictable from the cleaned items",
    "content": "as predictive as a shortcut, but it may be the task itself",
    "inconclusive": f"not significant, but a gain of {MIN_EFFECT}, or an overlap, is not ruled out",
    "weak": f"significant, with a gain under {MIN_EFFECT}",
    "clear": f"the gain's whole interval is under {MIN_EFFECT}",
    "removed": "the column was dropped",
}
VERDICT_STYLES = {
    **dict.fromkeys(("fault", "shortcut"), "bad"),
    **dict.fromkeys(("remains", "inconclusive", "weak"), "doubt"),
    **dict.fromkeys(("clear", "removed"), "good"),
    "content": "signal",
    "skipped": "faint",
}
_LEADING_VERDICTS = ("fault", "shortcut", "remains", "content")
"""Cues with these verdicts are ranked first. The others are ranked by their verdict before cleaning."""

FindingPair = tuple[Finding | None, Finding]


def rank_findings(
    findings: Sequence[Finding], source_findings: Sequence[Finding] | None
) -> list[FindingPair]:
    """Return a (before, after) pair for each non-constant, non-skipped cue, by descending severity."""
    verdict_order = get_args(Verdict)
    source_by_name = {finding.name: finding for finding in source_findings or ()}
    pairs = [(source_by_name.get(finding.name), finding) for finding in findings]

    def get_sort_key(pair: FindingPair) -> tuple[int, int, float]:
        before, after = pair[0] or pair[1], pair[1]
        return (
            min(verdict_order.index(after.verdict), len(_LEADING_VERDICTS)),
            verdict_order.index(before.verdict),
            -(before.effect or 0),
        )

    visible_pairs = (
        pair
        for pair in pairs
        if any(finding and finding.verdict != "skipped" and finding.test != CONSTANT for finding in pair)
    )
    return sorted(visible_pairs, key=get_sort_key)


def is_source_cue(before: Finding | None, after: Finding) -> bool:
    """Return whether the cue was read from the source of a cleaned corpus, or varies only in the source."""
    return after.from_source or (before is not None and after.test == CONSTANT)
