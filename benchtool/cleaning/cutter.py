"""Plan and render the clips that are not finished, into a staging directory."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from benchtool.alignment.cuts import Cut, CutKey
from benchtool.alignment.driver import ClipLine
from benchtool.cleaning import render
from benchtool.cleaning.layout import MEDIA_SUFFIXES, ClipLayout
from benchtool.cleaning.manifest import ClipRecord, MediaFile
from benchtool.cleaning.planner import Planner, is_outdated
from benchtool.datasets.corpus import Corpus
from benchtool.datasets.fingerprints import get_clip_key
from benchtool.digests import Cache, compute_digest, compute_file_digest
from benchtool.errors import BenchtoolError, format_list
from benchtool.executor import Executor
from benchtool.media.pictures import draw_spectrogram


class CutOutcome(NamedTuple):
    """A line's cut, with the record of its files if it has any."""

    cut: Cut
    record: ClipRecord | None = None
    recording_fingerprint: np.ndarray | None = None
    """That of the source clip, if it was just decoded. The splits would otherwise decode it again."""


class MediaChanges(NamedTuple):
    """The paths in the dataset that a commit affects."""

    replaced: list[Path]
    deleted: list[Path]
    modified: list[Path]
    """Those of `replaced` that are not as benchtool wrote them."""


@dataclass(frozen=True)
class Cutter:
    """It reads the dataset's files in `layout`, and writes media only in `staged_layout`."""

    raw: Corpus
    planner: Planner
    layout: ClipLayout
    staged_layout: ClipLayout
    staged_records: Cache
    """Each clip's record is stored here when the clip is staged, so that an interrupted command resumes."""
    reset: bool = False
    """Whether the dataset's plans are discarded, and the files of an older renderer too."""

    def stage_cuts(
        self, lines: Sequence[ClipLine], records: Mapping[CutKey, ClipRecord], executor: Executor
    ) -> dict[ClipLine, CutOutcome]:
        """The outcome of each line, in order. `records` are those of the dataset's finished clips."""
        outcomes = {
            line: outcome for line in lines if (outcome := self._find_finished(line, records.get(line.key)))
        }
        pending_lines = [line for line in lines if line not in outcomes]
        if sourceless_lines := [line for line in pending_lines if not line.is_on_disk]:
            raise BenchtoolError(
                f"{format_list(line.id for line in sourceless_lines)} would have to be cut again, and their "
                f"source clips are gone, such as {sourceless_lines[0].path}. Put them back, or keep the "
                "options and edges that they were cut with. Nothing was changed."
            )
        # A cluster pickles the cutter, which needs only the source's path.
        worker = replace(self, raw=replace(self.raw, utterances=[], unlabelled=[], official=None))
        jobs = [(line, records.get(line.key)) for line in pending_lines]
        outcomes.update(
            zip(pending_lines, executor.map(worker._stage_cut, jobs, "Cutting clips"), strict=True)
        )
        return {line: outcomes[line] for line in lines}

    def list_media_changes(
        self, outcomes: Mapping[ClipLine, CutOutcome], old_records: Mapping[CutKey, ClipRecord]
    ) -> MediaChanges:
        """What a commit of `outcomes` does to the media that `old_records` describe."""
        changes = MediaChanges([], [], [])
        for line, (_, record, _) in outcomes.items():
            if not record:
                continue
            old_files = old_records[line.key].files if line.key in old_records else {}
            for kind in MEDIA_SUFFIXES:
                new_file, old_file = record.files.get(kind), old_files.get(kind)
                if new_file and new_file.matches(self.staged_layout.get_media_path(line.key, kind)):
                    changes.replaced.append(path := self.layout.get_media_path(line.key, kind))
                    changes.deleted.append(self.layout.get_inactive_path(line.key, kind))
                    is_recorded = new_file.matches(path) or (old_file and old_file.matches(path))
                    if path.exists() and path.stat().st_size and not is_recorded:
                        changes.modified.append(path)
                elif old_file and not (new_file and new_file.size is not None):
                    paths = (
                        self.layout.get_media_path(line.key, kind),
                        self.layout.get_inactive_path(line.key, kind),
                    )
                    changes.deleted.extend(filter(old_file.matches, paths))
        return changes

    def _find_finished(self, line: ClipLine, committed: ClipRecord | None) -> CutOutcome | None:
        """The outcome that needs no work. None if the line must be staged."""
        fixed = self.planner.decisions.fixed_cuts.get(line.key)
        if fixed and not fixed.is_kept:
            return CutOutcome(self.planner.fit_cut(fixed, line, 0, ""))
        if not (source_digest := line.clip and line.clip.compute_digest()):
            return self._find_finished_without_source(line, committed)
        input_digest = self.planner.compute_input_digest(line.key, line.tokens)
        for record in self._iterate_records(line, None if self.reset else committed):
            if (
                (record.source_digest, record.plan.input_digest) == (source_digest, input_digest)
                and not (self.reset and is_outdated(record.plan))
                and self.layout.get_spectrogram_path(line).is_file()
                and self._has_files(line, record.plan.cut, record)
            ):
                return CutOutcome(record.plan.cut, record)
        return None

    def _find_finished_without_source(
        self, line: ClipLine, committed: ClipRecord | None
    ) -> CutOutcome | None:
        """A line whose source is deleted keeps its files, if they fit its current cut and options."""
        fixed, has_audio = self.planner.decisions.fixed_cuts.get(line.key), False
        for record in self._iterate_records(line, committed):
            if not (
                line.clip and record.source_digest and record.source_key == get_clip_key(self.raw, line.clip)
            ):
                continue
            audio_paths = (
                layout.locate_media(line.key, "audio") for layout in (self.layout, self.staged_layout)
            )
            if not any(path.is_file() and path.stat().st_size for path in audio_paths):
                continue
            cut, has_audio = record.plan.cut, True
            if fixed or cut.tokens != line.tokens:
                cut = self.planner.fit_cut(fixed or cut, line, cut.source_duration, cut.source_fingerprint)
            if not cut.is_kept or self._has_files(line, cut, record):
                return CutOutcome(cut, record)
        return None if has_audio else CutOutcome(Cut(*line.key, "missing", "no clip"))

    def _iterate_records(self, line: ClipLine, committed: ClipRecord | None) -> Iterator[ClipRecord]:
        """The dataset's record, then the one that an interrupted command staged."""
        if committed:
            yield committed
        if fields := self.staged_records.get(compute_digest(line.key)):
            yield msgspec.convert(fields, ClipRecord)

    def _has_files(self, line: ClipLine, cut: Cut, record: ClipRecord) -> bool:
        """Whether `record` describes the files that `cut` needs, and they are unmodified."""
        for kind, render_digest in render.compute_render_digests(cut, self.planner.decisions).items():
            if kind == "video" and line.clip and not line.clip.video:
                continue
            media_file = record.files.get(kind)
            if not media_file or media_file.render_digest != render_digest:
                return False
            paths = (layout.locate_media(line.key, kind) for layout in (self.layout, self.staged_layout))
            if media_file.size is not None and not any(map(media_file.matches, paths)):
                return False
        return True

    def _stage_cut(self, job: tuple[ClipLine, ClipRecord | None]) -> CutOutcome:
        """Redo only what changed: a plan survives a new rendering, and files survive a new plan."""
        from benchtool.datasets.recordings import compute_fingerprint, compute_power_spectrogram

        line, old = job
        assert line.clip
        try:
            source_digest, audio = line.clip.compute_digest(), line.read_audio()
        except BenchtoolError as error:
            return CutOutcome(Cut(*line.key, "failed", str(error)))
        old = old if old and old.source_digest == source_digest else None
        old_plans = list(filter(None, (old.plan, old.overridden_plan))) if old and not self.reset else []
        input_digest = self.planner.compute_input_digest(line.key, line.tokens)
        plan = next((plan for plan in old_plans if plan.input_digest == input_digest), None)
        plan = plan or self.planner.plan_cut(line, audio)
        if not plan.cut.is_kept:
            return CutOutcome(plan.cut)
        is_renderer_outdated = old and self.reset and old.renderer_version < render.RENDERER_VERSION
        if old and not is_renderer_outdated and self._has_files(line, plan.cut, old):
            media_files, renderer_version = old.files, old.renderer_version
        else:
            try:
                media_files, renderer_version = (
                    self._render_files(line, audio, plan.cut),
                    render.RENDERER_VERSION,
                )
            except BenchtoolError as error:
                return CutOutcome(Cut(*line.key, "failed", str(error)))
        power = compute_power_spectrogram(audio)
        if not (old and self.layout.get_spectrogram_path(line).is_file()):
            draw_spectrogram(self.layout.get_spectrogram_path(line), power)
        record = ClipRecord(
            source_key=get_clip_key(self.raw, line.clip),
            source_digest=source_digest,
            plan=plan,
            files=media_files,
            renderer_version=renderer_version,
            overridden_plan=next(
                (other for other in old_plans if plan.is_fixed and not other.is_fixed), None
            ),
            mismatch_reason=old.mismatch_reason if old and plan is old.plan else "",
        )
        self.staged_records[compute_digest(line.key)] = record
        return CutOutcome(plan.cut, record, compute_fingerprint(power))

    def _render_files(self, line: ClipLine, audio: np.ndarray, cut: Cut) -> dict[str, MediaFile]:
        paths = {kind: self.staged_layout.get_media_path(line.key, kind) for kind in MEDIA_SUFFIXES}
        paths["video"].unlink(
            missing_ok=True
        )  # An interrupted command may have staged one from another source.
        render.render_clip(line, audio, cut, self.planner.decisions, paths["audio"], paths["video"])
        return {
            kind: MediaFile(render_digest, paths[kind].stat().st_size, compute_file_digest(paths[kind]))
            if paths[kind].is_file()
            else MediaFile(render_digest, None, None)
            for kind, render_digest in render.compute_render_digests(cut, self.planner.decisions).items()
        }
