"""The three lists that open an audit: the shortcuts found, those removed, and what remains."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from benchtool.cues.clips import CLIP_CUES
from benchtool.cues.finding import MIN_EFFECT, Finding
from benchtool.datasets.corpus import Corpus

SOURCE_SIZE_KEY = "shortcut_in_source"
"""The `Finding.details` key of the source's size, set if too few items were cleaned to detect the cue."""
SHORTCUT_DEFINITION = (
    "A cue is a property of the items. A shortcut is a cue that predicts the label but is not the task."
)


class CueGroup(NamedTuple):
    """Cues under one label. Without `findings`, the label is a statement."""

    label: str
    findings: Sequence[Finding] = ()
    is_minor: bool = False
    """Whether the cues are listed without their scores."""


@dataclass(frozen=True)
class Overview:
    """An audit's findings, partitioned by what cleaning did to them."""

    findings: Sequence[Finding]
    detected: Sequence[Finding]
    """The faults and shortcuts. For a cleaned corpus, those of its source."""
    removed: Sequence[Finding]
    """The findings after cleaning of the `detected` cues that are dropped, clear or fell to chance."""
    undetected: Sequence[Finding]
    """The findings after cleaning of the other `detected` cues that are inconclusive or untested."""
    untested: Sequence[Finding]
    """The cues of the clips that were skipped, although the corpus has clips."""
    is_cleaned: bool
    has_source: bool

    @classmethod
    def from_findings(
        cls, corpus: Corpus, findings: Sequence[Finding], source_findings: Sequence[Finding] | None
    ) -> Self:
        by_name = {finding.name: finding for finding in findings}
        detected = _sort_findings(
            finding
            for finding in (findings if source_findings is None else source_findings)
            if finding.is_fault or SOURCE_SIZE_KEY in by_name[finding.name].details
        )
        outcomes = [by_name[finding.name] for finding in detected]
        removed = [
            after for before, after in zip(detected, outcomes, strict=True) if _is_removed(before, after)
        ]
        has_clips = any(item.clip for item in corpus.utterances)
        clip_findings = [
            finding for finding in findings if finding.name in CLIP_CUES and finding not in outcomes
        ]
        return cls(
            findings,
            detected,
            removed,
            [
                finding
                for finding in outcomes
                if finding.verdict in ("inconclusive", "skipped") and finding not in removed
            ],
            [finding for finding in clip_findings if has_clips and finding.verdict == "skipped"],
            bool(corpus.cleaned_from),
            source_findings is not None,
        )

    def select_findings(self, verdict: str) -> list[Finding]:
        """Return the findings with `verdict`, except content cues that are no fault, and `undetected`."""
        return _sort_findings(
            finding
            for finding in self.findings
            if finding.verdict == verdict
            and (finding.kind != "content" or verdict == "fault")
            and finding not in self.undetected
        )

    def build_lists(self) -> dict[str, list[CueGroup]]:
        """Return the groups of each list, by its title. No list is empty."""
        if self.has_source:
            nothing_removed = "nothing"
        else:
            nothing_removed = "unknown without the source" if self.is_cleaned else "nothing: not cleaned yet"
        return {
            "Found": _omit_empty(self._group_found()) or [CueGroup("no shortcut")],
            "Removed": _omit_empty(self._group_removed()) or [CueGroup(nothing_removed)],
            "Remaining": self._group_remaining() or [CueGroup("no shortcut")],
        }

    def _group_found(self) -> list[CueGroup]:
        shortcuts = [finding for finding in self.detected if finding.verdict != "fault"]
        return [
            CueGroup(
                "faults in the data", [finding for finding in self.detected if finding.verdict == "fault"]
            ),
            CueGroup("in the items", [finding for finding in shortcuts if finding.kind != "metadata"]),
            CueGroup("in the columns", [finding for finding in shortcuts if finding.kind == "metadata"]),
        ]

    def _group_removed(self) -> list[CueGroup]:
        return [
            CueGroup(label, [finding for finding in self.removed if finding.verdict == verdict])
            for label, verdict in (
                ("no longer predictive", "clear"),
                ("now at chance, but a small effect is not ruled out", "inconclusive"),
                ("dropped", "removed"),
            )
        ]

    def _group_remaining(self) -> list[CueGroup]:
        shortcuts = self.select_findings("shortcut")
        if self.has_source:
            statements = []
            groups = [
                CueGroup("faults in the data", self.select_findings("fault")),
                CueGroup("shortcuts", shortcuts),
            ]
        else:
            statements = [CueGroup("all of those found")] if self.detected else []
            persistent = [finding for finding in shortcuts if finding.kind in ("inherent", "leak")]
            groups = [CueGroup("cleaning cannot remove", persistent, is_minor=True)]
        groups += [
            CueGroup("dropped, but predictable from the items", self.select_findings("remains")),
            CueGroup("no longer detected, but not ruled out", self.undetected),
            CueGroup("significant but weak", self.select_findings("weak"), is_minor=True),
            CueGroup("not ruled out", self.select_findings("inconclusive"), is_minor=True),
            CueGroup("not tested", self.untested, is_minor=True),
        ]
        return [*statements, *_omit_empty(groups)]


def _is_removed(before: Finding, after: Finding) -> bool:
    """An inconclusive cue counts if its gain is under `MIN_EFFECT`, with an interval below its earlier one.

    It is then also listed as not ruled out.
    """
    if (
        after.verdict == "inconclusive"
        and not after.reason
        and before.effect_interval
        and after.effect_interval
    ):
        return (after.effect or 0) < MIN_EFFECT and after.effect_interval[1] < before.effect_interval[0]
    return after.verdict in ("removed", "clear")


def _omit_empty(groups: Iterable[CueGroup]) -> list[CueGroup]:
    return [group for group in groups if group.findings]


def _sort_findings(findings: Iterable[Finding]) -> list[Finding]:
    """Media cues come first. The others follow by descending effect size, or recoverability if dropped."""
    return sorted(
        findings,
        key=lambda finding: (
            finding.kind != "media",
            -(finding.effect or finding.details.get("effect_given_label", 0)),
        ),
    )
