"""The built-in checks, and the list of all cues of a corpus."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from benchtool.cues.check import Check, CheckSubject
from benchtool.cues.clips import build_clip_cues
from benchtool.cues.columns import build_bookkeeping_cues, build_column_cues, get_unique_cue_name
from benchtool.cues.cue import Cue
from benchtool.cues.features import build_feature_cues
from benchtool.cues.finding import Finding
from benchtool.cues.overlap import build_duplicate_cue
from benchtool.cues.pairs import build_mismatch_cues
from benchtool.cues.views import Words
from benchtool.cues.words import build_text_cues
from benchtool.datasets.corpus import ID_PREFIX
from benchtool.progress import LARGE_ROW_COUNT, track


class Metadata(Check):
    def cues(self, subject: CheckSubject) -> Iterator[Cue]:
        unit = subject.grouping.unit
        is_large = len(subject.corpus) >= LARGE_ROW_COUNT
        for column in track(subject.columns, "Encoding columns") if is_large else subject.columns:
            values, *derived = build_column_cues(
                column, subject.grouping.identifies_groups(column), subject.target.groups
            )
            if unit and not values.is_group and column.cells.varies and unit.cells.determines(column.cells):
                note = f"{column.name} is constant within each {unit.name}, so it was tested between them."
                values = replace(values, finding=replace(values.finding, notes=[note]))
            from_source = subject.has_cut_clips and column.is_clip_time
            for cue in (values, *derived):
                yield replace(cue, finding=replace(cue.finding, from_source=from_source))
        yield from build_mismatch_cues(subject.columns)


class Bookkeeping(Check):
    def cues(self, subject: CheckSubject) -> Iterator[Cue]:
        yield from build_bookkeeping_cues(subject.corpus, subject.target.groups)
        if (unit := subject.grouping.unit) and unit.name == ID_PREFIX:
            finding = Finding(unit.name, "bookkeeping", "The group that the first part of the id names.")
            yield Cue(finding, [unit.cells], is_group=True)


class Text(Check):
    def cues(self, subject: CheckSubject) -> Iterator[Cue]:
        identities = subject.grouping.identities
        clusters = identities[0].cells.codes if identities else None
        return build_text_cues(
            subject.corpus, subject.lines, Words.from_tokens(subject.lines), subject.target, clusters
        )


class Media(Check):
    def cues(self, subject: CheckSubject) -> Iterator[Cue]:
        return build_clip_cues(subject.inputs.clips, subject.columns, subject.target, subject.has_cut_clips)


class Duplicates(Check):
    def cues(self, subject: CheckSubject) -> Iterator[Cue]:
        yield build_duplicate_cue(
            subject.corpus,
            subject.lines,
            subject.duplicate_groups,
            subject.recordings,
            subject.target,
            subject.inputs.other_datasets,
        )


class Features(Check):
    def cues(self, subject: CheckSubject) -> Iterator[Cue]:
        return build_feature_cues(subject.corpus, subject.inputs.features)


class Transcripts(Check):
    def cues(self, subject: CheckSubject) -> Iterator[Cue]:
        clips, mismatch = subject.inputs.clips, subject.inputs.transcripts
        finding = Finding(
            "transcript_mismatch", "media", "Whether each clip holds the line that its row gives."
        )
        if mismatch is None:
            reason = clips if isinstance(clips, str) else clips.untimed_reason or "benchtool aligned no clip"
            yield Cue(replace(finding, verdict="skipped", reason=reason))
            return
        details = {key: mismatch[key] for key in ("checked", "clips", "shifts")}
        finding = replace(
            finding, n=mismatch["checked"], details=details, notes=[*filter(None, [mismatch["message"]])]
        )
        yield Cue(replace(finding, verdict="fault" if mismatch["is_fault"] else "clear"))


BUILT_IN = (Metadata(), Bookkeeping(), Text(), Media(), Features(), Transcripts(), Duplicates())


def collect_cues(subject: CheckSubject, checks: Sequence[Check] = BUILT_IN) -> dict[str, Cue]:
    """The cues of `checks` and of the user's checks, under unique names."""
    cues: dict[str, Cue] = {}
    for check in (*checks, *subject.inputs.checks):
        for cue in check.cues(subject):
            name = get_unique_cue_name(cue.finding, cues, subject.columns)
            cues[name] = replace(cue, finding=replace(cue.finding, name=name))
    return cues
