"""`CutManifest`: all stored state of a cleaned dataset's cuts."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from benchtool.alignment.cuts import Cut, CutKey
from benchtool.cleaning.decisions import Decisions
from benchtool.digests import compute_file_digest

COLUMNS_ONLY = "columns only"
"""The method of a dataset that has no media."""


@dataclass(frozen=True)
class CutPlan:
    """The boundaries of one clip, and the versions that determined them."""

    cut: Cut
    input_digest: str
    """Of the user's inputs only, so that an upgrade does not invalidate the plan."""
    is_fixed: bool
    """Whether a list or a person chose the boundaries."""
    benchtool_version: str
    """Empty if format 1 or 2 made the plan."""
    planner_version: int
    aligner_version: int | None
    """None unless the built-in aligner made the plan."""
    is_reference: bool = False
    """Whether the boundaries are those of a reference."""


@dataclass(frozen=True)
class MediaFile:
    """A rendered file."""

    render_digest: str
    """Of the boundaries and options that it was rendered with."""
    size: int | None
    """None for the video of a source that has no pictures."""
    digest: str | None

    def matches(self, path: Path) -> bool:
        return (
            path.is_file() and path.stat().st_size == self.size and compute_file_digest(path) == self.digest
        )


@dataclass(frozen=True)
class ClipRecord:
    """A finished clip. It outlives its row, its source file and an exclusion, so it is never cut twice."""

    source_key: str
    source_digest: str | None
    plan: CutPlan
    files: dict[str, MediaFile]
    """By kind: 'audio' or 'video'."""
    renderer_version: int
    overridden_plan: CutPlan | None = None
    """The automatic plan that a fixed one replaced. An undo restores it."""
    mismatch_reason: str = ""
    """Why the clip is left out, if it does not contain its row's text."""


@dataclass(frozen=True)
class CutEdit:
    """One edit on the review page. `before` is None if the cut was not fixed."""

    before: Cut | None
    after: Cut


@dataclass(frozen=True)
class CutManifest:
    decisions: Decisions = field(default_factory=Decisions)
    method: str = COLUMNS_ONLY
    """How the cuts were made, as results and releases show it."""
    language: str = ""
    """The spoken language that the clips were transcribed and aligned in."""
    workspace: str = ""
    """The workspace's root when this was written, from which `decisions.alignments` is relocated."""
    cuts: list[Cut] = field(default_factory=list)
    """The cut of every line, as it was written to cuts.csv and words.csv."""
    cut_list_digest: str = ""
    """Of those two files as they were written. Another digest means that the user edited them."""
    clips: list[ClipRecord] = field(default_factory=list)
    source_digests: dict[str, str | None] = field(default_factory=dict)
    """The digest of each source clip, by `get_clip_key`. It stands in for a clip that is deleted."""
    history: list[CutEdit] = field(default_factory=list)
    """Oldest first."""

    @cached_property
    def cuts_by_key(self) -> dict[CutKey, Cut]:
        return {cut.key: cut for cut in self.cuts}

    @cached_property
    def clips_by_key(self) -> dict[CutKey, ClipRecord]:
        return {record.plan.cut.key: record for record in self.clips}
