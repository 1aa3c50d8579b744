"""The directory of a cleaned dataset: its lock, its manifest, and the transaction that commits a cut."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from benchtool import files
from benchtool.alignment.cuts import read_cuts, write_cuts
from benchtool.alignment.driver import ClipLine
from benchtool.alignment.service import (
    create_aligner,
    read_aligner_options,
)
from benchtool.alignment.transcribe import Transcriber
from benchtool.cleaning import corpus as corpora
from benchtool.cleaning import migration
from benchtool.cleaning.cutter import CutOutcome, Cutter
from benchtool.cleaning.decisions import Decisions
from benchtool.cleaning.editor import CutSnapshot
from benchtool.cleaning.edits import apply_cut_list
from benchtool.cleaning.layout import ClipLayout
from benchtool.cleaning.manifest import CutManifest
from benchtool.cleaning.planner import Planner
from benchtool.cues.service import save_recording_fingerprints
from benchtool.datasets import fingerprints
from benchtool.datasets import service as datasets
from benchtool.datasets.corpus import Corpus
from benchtool.datasets.layout import (
    CORPUS_FILE,
    CUTS_FILE,
    MANIFEST_FILE,
    WORDS_FILE,
    get_cleaned_name,
)
from benchtool.datasets.records import CorpusRecord
from benchtool.errors import BenchtoolError
from benchtool.pretrained import get_cached_precision
from benchtool.splits.service import write_standard_splits
from benchtool.storage.cache import ArtifactCache
from benchtool.storage.locks import lock_path
from benchtool.storage.records import read_record, write_record
from benchtool.storage.staging import ModifiedFilesError, StagingArea, compute_path_digest
from benchtool.storage.workspace import Workspace, get_corpus_directory
from benchtool.threads import Lazy


@dataclass(frozen=True)
class CutStore:
    """The directory of the cleaned form of `raw`, which may not exist yet."""

    raw: Corpus

    @cached_property
    def workspace(self) -> Workspace:
        return Workspace.from_corpus(self.raw)

    @property
    def name(self) -> str:
        return get_cleaned_name(self.raw.name)

    @property
    def directory(self) -> Path:
        return self.workspace.get_dataset_directory(self.name)

    @property
    def manifest_path(self) -> Path:
        return self.directory / MANIFEST_FILE

    @property
    def staging(self) -> StagingArea:
        return StagingArea(self.directory, self.directory / ".staging")

    @property
    def layout(self) -> ClipLayout:
        return ClipLayout(self.directory, self.workspace.reports / f"{self.directory.name}-review")

    def check_started(self) -> None:
        if datasets.get_raw_dataset_name(self.directory) != self.raw.name:
            command = f"benchtool clean {shlex.quote(self.raw.name)}"
            raise BenchtoolError(f"{self.raw.name} has not been cleaned. First run: {command}")

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Lock the directory, and complete an interrupted commit."""
        with lock_path(self.directory):
            self.staging.recover()
            if (
                self.workspace.has_dataset(self.name)
                and datasets.get_raw_dataset_name(self.directory) != self.raw.name
            ):
                raise BenchtoolError(
                    f"The workspace has another dataset named {self.name}. Use another --workdir."
                )
            yield

    def create_planner(self, decisions: Decisions, options: dict[str, Any], device: str = "auto") -> Planner:
        listed_keys = decisions.fixed_cuts.keys() | decisions.reference_cuts_by_key.keys()
        clip_count = sum(
            line.clip is not None and line.key not in listed_keys
            for line in ClipLine.list_from_corpus(self.raw)
        )
        aligner = Lazy(partial(create_aligner, replace(self.raw, utterances=[]), device, options, clip_count))
        return Planner(decisions, self.raw.language, aligner, options)

    def create_cutter(self, planner: Planner, reset: bool = False) -> Cutter:
        staged_layout = replace(self.layout, directory=self.staging.directory)
        return Cutter(
            self.raw,
            planner,
            self.layout,
            staged_layout,
            ArtifactCache(self.staging.directory / ".clips"),
            reset,
        )

    def create_transcriber(self, model: str, language: str, device: str) -> Transcriber:
        cache = ArtifactCache(get_corpus_directory(self.raw) / "transcripts")
        return Transcriber(model, language, get_cached_precision(self.workspace.cache, device), device, cache)

    def load_manifest(self) -> CutManifest:
        """The stored manifest, migrated first if necessary, or an empty one. The caller holds the lock."""
        if not self.manifest_path.is_file():
            if not datasets.get_raw_dataset_name(self.directory):
                return CutManifest()
            self._migrate()
        manifest = read_record(self.manifest_path, CutManifest)
        if path := manifest.decisions.alignments:
            path = str(self.workspace.relocate_path(Path(path), manifest.workspace))
        return replace(manifest, decisions=replace(manifest.decisions, alignments=path))

    def write_manifest(self, manifest: CutManifest, directory: Path | None = None) -> None:
        manifest = replace(manifest, workspace=str(self.workspace.root))
        write_record((directory or self.directory) / MANIFEST_FILE, manifest, indent=None)

    def read_decisions(self, manifest: CutManifest) -> Decisions:
        """The manifest's decisions, with the edits that the user made to cuts.csv in place."""
        path = self.directory / CUTS_FILE
        if not (
            manifest.cuts and path.is_file()
        ) or manifest.cut_list_digest == fingerprints.compute_cut_list_digest(self.directory):
            return manifest.decisions
        return apply_cut_list(
            manifest.decisions,
            read_cuts(path),
            manifest.cuts_by_key,
            ClipLine.list_from_corpus(self.raw),
            None,
        )

    def commit(
        self,
        uncut: Corpus,
        manifest: CutManifest,
        lines: Sequence[ClipLine],
        outcomes: Mapping[ClipLine, CutOutcome],
        cutter: Cutter,
        before_edit: Corpus | None = None,
    ) -> CutSnapshot:
        """Add the staged `outcomes` to `manifest`, commit both, and store `uncut` with the cut clips.

        `before_edit` is the stored dataset before a review edit, whose source has just been checked.
        """
        media, with_video = (
            cutter.list_media_changes(outcomes, manifest.clips_by_key),
            manifest.decisions.video,
        )
        if media.modified:
            raise ModifiedFilesError(media.modified)
        cuts = {
            line: outcomes[line].cut if line in outcomes else manifest.cuts_by_key[line.key] for line in lines
        }
        records = manifest.clips_by_key | {
            line.key: record for line, (_, record, _) in outcomes.items() if record
        }
        manifest = replace(manifest, cuts=list(cuts.values()), clips=list(records.values()))
        manifest = self._commit_files(manifest, media.replaced, media.deleted)
        self.layout.activate_only(
            manifest.clips, {cut.key for cut in manifest.cuts if cut.is_kept}, with_video
        )
        files.remove_partial_files(self.layout.spectrogram_directory)

        key = (
            before_edit.source.key
            if before_edit
            else fingerprints.compute_source_fingerprints(self.raw, manifest.source_digests)
        )
        source = replace(
            self.raw.source, options={}, key=key | fingerprints.compute_edit_fingerprints(self.directory)
        )
        corpus = corpora.substitute_clips(uncut, cuts, self.layout, with_video) if cuts else uncut
        corpus = replace(corpus, source=source, folder=self.directory)
        stored = (
            datasets.read_stored_dataset(self.workspace, self.name)
            if self.workspace.has_dataset(self.name)
            else None
        )
        if stored is None or stored != corpus:
            if not (before_edit and before_edit.by_id.keys() == corpus.by_id.keys()):
                save_recording_fingerprints(
                    self.raw,
                    {
                        line.clip: outcome.recording_fingerprint
                        for line, outcome in outcomes.items()
                        if line.clip and outcome.recording_fingerprint is not None
                    },
                )
                write_standard_splits(corpus)
            stored = datasets.save_dataset(self.workspace, corpus)
        return CutSnapshot(stored, manifest, self.layout)

    def _commit_files(self, manifest: CutManifest, replaced: list[Path], deleted: list[Path]) -> CutManifest:
        """Stage the cut list and `manifest`, and commit them with the media. Returns the stored manifest."""
        staging, list_paths = self.staging, [self.directory / WORDS_FILE, self.directory / CUTS_FILE]
        if manifest.cuts:
            write_cuts(staging.directory, manifest.cuts)
            manifest = replace(
                manifest, cut_list_digest=fingerprints.compute_cut_list_digest(staging.directory)
            )
        self.write_manifest(manifest, staging.directory)
        replaced = [*(list_paths if manifest.cuts else ()), self.manifest_path, *replaced]
        if any(
            compute_path_digest(path) != compute_path_digest(staging.get_staged_path(path))
            for path in replaced
        ):
            # Without corpus.json the dataset reads as unfinished, and never as a mixture of two runs.
            (self.directory / CORPUS_FILE).unlink(missing_ok=True)
            staging.commit(replaced, deleted)
        staging.clear()
        return manifest

    def _migrate(self) -> None:
        """Replace the files of format 1 or 2 with a manifest. An up-to-date dataset stays up to date."""
        staging, has_dataset = self.staging, self.workspace.has_dataset(self.name)
        cleaned = datasets.load_stored_dataset(self.name, self.workspace.root) if has_dataset else None
        create_planner = partial(self.create_planner, options=read_aligner_options(self.raw))
        manifest = migration.build_manifest(self.raw, cleaned, self.layout, read_record, create_planner)
        write_record(staging.directory / MANIFEST_FILE, manifest, indent=None)
        replaced = [self.manifest_path]
        if cleaned and cleaned.source.key.get("options") == fingerprints.compute_options_digest(
            self.directory
        ):
            key = cleaned.source.key | {"options": fingerprints.compute_options_digest(staging.directory)}
            record = CorpusRecord.from_corpus(replace(cleaned, source=replace(cleaned.source, key=key)))
            write_record(staging.directory / CORPUS_FILE, record)
            replaced.append(self.directory / CORPUS_FILE)
        staging.commit(replaced, migration.list_legacy_files(self.directory))
        for directory in migration.list_receipt_directories(self.directory):
            with suppress(OSError):  # It does not exist, or it has a file of the user's.
                directory.rmdir()
