"""Edit one cut at a time, and undo edits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from benchtool.alignment.cuts import Cut, CutKey
from benchtool.alignment.driver import ClipLine
from benchtool.cleaning.corpus import list_lines
from benchtool.cleaning.edits import accept_cut, exclude_cut, move_cut, mute_cut
from benchtool.cleaning.layout import ClipLayout
from benchtool.cleaning.manifest import CutEdit, CutManifest
from benchtool.datasets.audio_fingerprint import compute_audio_fingerprint
from benchtool.datasets.corpus import Clip, Corpus, Span
from benchtool.errors import BenchtoolError


@dataclass(frozen=True)
class CutSnapshot:
    """A stored cleaned dataset at one moment."""

    corpus: Corpus
    manifest: CutManifest
    layout: ClipLayout

    @cached_property
    def lines(self) -> dict[CutKey, ClipLine]:
        assert self.corpus.raw
        lines = list_lines(self.corpus.raw, self.manifest.decisions.transcripts) if self.manifest.cuts else []
        return {line.key: line for line in lines if line.key in self.manifest.cuts_by_key}

    @cached_property
    def cuts(self) -> dict[ClipLine, Cut]:
        return {line: self.manifest.cuts_by_key[key] for key, line in self.lines.items()}

    def get_clip(self, line: ClipLine) -> Clip:
        return self.layout.get_clip(line, self.manifest.decisions.video)

    def get_editable_cut(self, key: CutKey) -> Cut | None:
        """The line's cut, if it has boundaries. An excluded cut has those from before its exclusion."""
        cut, fixed = self.manifest.cuts_by_key.get(key), self.manifest.decisions.fixed_cuts.get(key)
        if cut and cut.is_kept:
            return cut
        return fixed if cut and fixed and fixed.edited == "excluded" and fixed.source_duration else None

    def list_cut_versions(self, key: CutKey) -> list[Cut]:
        """The line's cut and its predecessors, newest first, back to the aligner's or the cut list's."""
        decisions, versions = self.manifest.decisions, []
        version = decisions.fixed_cuts.get(key)
        for edit in reversed(self.manifest.history if version else ()):
            if version and version.edited and edit.after == version:
                versions.append(version)
                version = edit.before
        if version:
            versions.append(version)
        # An edit that was made in cuts.csv has no entry in the history.
        is_first_version = version and (decisions.cut_list or not version.edited)
        automatic = None if is_first_version else self.get_automatic_cut(key)
        return [*versions, automatic] if automatic else versions

    def get_automatic_cut(self, key: CutKey) -> Cut | None:
        """The cut that was planned from word times, if the line has had one."""
        record = self.manifest.clips_by_key.get(key)
        plan = record and (record.overridden_plan if record.plan.is_fixed else record.plan)
        return plan.cut if plan else None

    def get_original_boundaries(self, key: CutKey) -> Span | None:
        """The start and end before any edit. None if they are not stored."""
        original = next(reversed(self.list_cut_versions(key)), None)
        is_stored = (
            original and original.is_kept and (self.manifest.decisions.cut_list or not original.edited)
        )
        return (original.start, original.end) if original and is_stored else None


@dataclass
class CutEditor:
    """Each edit is saved at once, and returns the line's new cut."""

    snapshot: CutSnapshot
    save_edit: Callable[[CutSnapshot, CutManifest, ClipLine], CutSnapshot]
    """Stores a manifest whose decisions differ from the snapshot's for one line, and cuts that line again."""

    @property
    def corpus(self) -> Corpus:
        return self.snapshot.corpus

    def move(self, key: CutKey, boundaries: Span) -> Cut:
        """An excluded clip stays excluded. At its original boundaries, a cut has its earlier status again."""
        line, cut = self._get_line_and_cut(key)
        moved = move_cut(cut, boundaries, (line.offset, line.offset + cut.source_duration))
        if cut.status == "excluded":
            return self._record_edit(line, exclude_cut(moved, cut.reason))
        if (span := (moved.start, moved.end)) == self.snapshot.get_original_boundaries(key):
            versions = self.snapshot.list_cut_versions(key)
            earlier = next(
                candidate
                for candidate in versions
                if candidate.is_kept and (candidate.start, candidate.end) == span
            )
            moved = mute_cut(earlier, cut.muted)
        return self._record_edit(line, moved)

    def mute(self, key: CutKey, muted: bool) -> Cut:
        """Silence the laughter in the cut's pauses, or restore it if `muted` is false."""
        line, cut = self._get_line_and_cut(key)
        if muted and not cut.laughter:
            raise BenchtoolError(f"{key[0]} has no laughter in a pause.")
        return self._record_edit(line, mute_cut(cut, muted))

    def accept(self, key: CutKey) -> Cut:
        line, cut = self._get_line_and_cut(key)
        # The person has checked this copy of the clip, whichever a cut list was made from.
        if line.is_on_disk:
            cut = replace(cut, source_fingerprint=compute_audio_fingerprint(line.read_audio()))
        return self._record_edit(line, accept_cut(cut))

    def exclude(self, key: CutKey) -> Cut:
        line, cut = self._get_line_and_cut(key)
        other_cuts = (other for other in self.snapshot.manifest.cuts if other.key != key)
        if not any(
            other.is_kept and other.part == "utterance" and other.id in self.corpus.by_id
            for other in other_cuts
        ):
            raise BenchtoolError("The last clip of a dataset cannot be excluded.")
        return self._record_edit(line, exclude_cut(cut))

    def undo(self, key: CutKey | None) -> Cut:
        """Revert the last edit of the cut `key`, or of any cut if it is None."""
        manifest, lines = self.snapshot.manifest, self.snapshot.lines
        if edit := self.find_last_edit(key):
            history = [other for other in manifest.history if other is not edit]
            return self._set_fixed_cut(lines[edit.after.key], edit.before, history)
        decisions = manifest.decisions
        if key in decisions.edited_cuts and not decisions.cut_list and lines[key].is_on_disk:
            return self._set_fixed_cut(lines[key], None, manifest.history)  # It was edited in cuts.csv.
        raise BenchtoolError("There is nothing to undo.")

    def find_last_edit(self, key: CutKey | None) -> CutEdit | None:
        """The last edit that is still in effect, of the cut `key`, or of any cut if it is None."""
        manifest = self.snapshot.manifest
        for edit in reversed(manifest.history):
            edited_key = edit.after.key
            if key in (None, edited_key) and edited_key in self.snapshot.lines:
                current = manifest.decisions.fixed_cuts.get(edited_key) or manifest.cuts_by_key[edited_key]
                if current == edit.after:
                    return edit
        return None

    def _get_line_and_cut(self, key: CutKey) -> tuple[ClipLine, Cut]:
        """The cut has its original words and laughter, including those outside moved boundaries."""
        line, cut = self.snapshot.lines.get(key), self.snapshot.get_editable_cut(key)
        if not (line and cut):
            raise BenchtoolError(f"{key[0]} has no cut to edit.")
        fixed = self.snapshot.manifest.decisions.fixed_cuts.get(key)
        if fixed and tuple(word.text for word in fixed.words) == line.tokens:
            cut = replace(cut, words=fixed.words, laughter=fixed.laughter)
        return line, cut

    def _record_edit(self, line: ClipLine, cut: Cut) -> Cut:
        """A cut that equals the automatic one is no longer fixed, so it follows its transcript again."""
        manifest, current = self.snapshot.manifest, self.snapshot.cuts[line]
        before = manifest.decisions.fixed_cuts.get(line.key) or (None if line.is_on_disk else current)
        if cut == (before or current):
            return current
        original = next(reversed(self.snapshot.list_cut_versions(line.key)), None)
        automatic = self.snapshot.get_automatic_cut(line.key)
        is_automatic = line.is_on_disk and original is automatic and cut == automatic
        history = [*manifest.history, CutEdit(before, cut)]
        return self._set_fixed_cut(line, None if is_automatic else cut, history)

    def _set_fixed_cut(self, line: ClipLine, cut: Cut | None, history: list[CutEdit]) -> Cut:
        manifest = self.snapshot.manifest
        fixed_cuts = {key: other for key, other in manifest.decisions.fixed_cuts.items() if key != line.key}
        decisions = manifest.decisions.with_fixed_cuts(fixed_cuts | ({line.key: cut} if cut else {}))
        self.snapshot = self.save_edit(
            self.snapshot, replace(manifest, decisions=decisions, history=history), line
        )
        return self.snapshot.manifest.cuts_by_key[line.key]
