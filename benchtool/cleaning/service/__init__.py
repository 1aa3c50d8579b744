"""Clean a dataset: load its manifest, stage the clips that changed, and commit both as one transaction."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchtool import files
from benchtool.alignment.cuts import Cut, read_cuts, write_textgrids
from benchtool.alignment.driver import Aligner, ClipLine
from benchtool.alignment.mismatch import Mismatch
from benchtool.alignment.service import (
    merge_aligner_options,
    read_aligner_options,
    save_aligner_options,
)
from benchtool.cleaning import corpus as corpora
from benchtool.cleaning import migration, rebuild
from benchtool.cleaning.backup import back_up_cut_list
from benchtool.cleaning.cutter import Cutter
from benchtool.cleaning.decisions import Decisions
from benchtool.cleaning.editor import CutEditor, CutSnapshot
from benchtool.cleaning.edits import apply_cut_list
from benchtool.cleaning.layout import ClipLayout
from benchtool.cleaning.manifest import COLUMNS_ONLY, CutManifest
from benchtool.cleaning.mismatch import reject_mismatched_clips
from benchtool.cleaning.planner import Planner
from benchtool.cleaning.reference import REFERENCE_KEYWORD, Reference, ReferenceComparison, get_reference_path
from benchtool.cleaning.results import CleanResult
from benchtool.cleaning.review_page import write_review_page
from benchtool.cleaning.service.cut_store import CutStore
from benchtool.cleaning.transcripts import transcribe_missing_text
from benchtool.datasets import fingerprints
from benchtool.datasets import service as datasets
from benchtool.datasets.corpus import Corpus
from benchtool.datasets.layout import (
    CUTS_FILE,
    LEGACY_CUT_FILE,
    MANIFEST_FILE,
)
from benchtool.datasets.service import DatasetLike
from benchtool.datasets.split import Split
from benchtool.errors import BenchtoolError
from benchtool.executor import Executor
from benchtool.splits.service import save_reference_split
from benchtool.storage.locks import lock_path
from benchtool.storage.outputs import update_files
from benchtool.storage.records import read_record, write_record
from benchtool.storage.workspace import Workspace
from benchtool.threads import Lazy

if TYPE_CHECKING:
    from benchtool.cleaning.review_server import ReviewServer


def clean(
    corpus: DatasetLike = None,
    *,
    alignments: str | Path | None = None,
    cuts: str | Path | None = None,
    video: bool | None = None,
    frame_size: tuple[int, int] | None = None,
    mute_pauses: bool | None = None,
    drop: Sequence[str] | None = None,
    align_model: str | None = None,
    language: str | None = None,
    int8: bool | None = None,
    transcribe: bool | str | None = None,
    reset: bool = False,
    textgrids: str | Path | None = None,
    device: str = "auto",
    jobs: int | None = None,
    executor: Executor | None = None,
    workdir: str | Path | None = None,
) -> CleanResult:
    """Write `<name>-r` and make it the current dataset. Options and edits last until you change them.

    Args:
        corpus: The dataset. A cleaned one stands for its source.
        alignments, cuts: Another aligner's word times, or a cut list or release, in place of our aligner.
            `cuts="reference"` selects the model-made cuts, folds and balanced ids that benchtool ships.
        video, frame_size, mute_pauses: Whether pictures are cut, their size, and whether pauses are silenced.
        drop: The columns of a table to drop. By default, those that the audit flags.
        align_model, language, int8: The acoustic model, the spoken language, and whether to use 8-bit
            integers.
        transcribe: Let Whisper write the text of clips that have none. A string names another Whisper model.
        reset: First forget all earlier options and edits.
        textgrids: A directory that also gets each clip's word times.

    Example:
        cleaned = benchtool.clean("demo", video=False).corpus
    """
    if alignments and cuts:
        raise BenchtoolError("Give --alignments or --cuts, not both: a cut list needs no word times.")
    raw, reference = datasets.load_raw_dataset(corpus, workdir), None
    if cuts == REFERENCE_KEYWORD:
        reference, cuts = read_record(get_reference_path(raw), Reference), None
    release = _read_release(cuts)
    raw = release.adopt_item_ids(raw) if release else raw
    store, executor = CutStore(raw), executor or Executor(jobs)
    with store.lock():
        manifest, lines = store.load_manifest(), ClipLine.list_from_corpus(raw)
        if release:
            decisions = release.build_decisions(raw)
        else:
            decisions = Decisions() if reset else store.read_decisions(manifest)
        decisions = decisions.with_options(video, frame_size, mute_pauses, drop)
        if reference:
            decisions = reference.build_decisions(decisions, lines)
        elif alignments or (align_model and not release):
            decisions = decisions.with_built_in_aligner()
        options = merge_aligner_options(raw, reset, model=align_model, language=language, int8=int8)
        language = options.get("language", raw.language)
        create_transcriber = partial(store.create_transcriber, device=device)
        decisions = transcribe_missing_text(
            raw, decisions, transcribe, language, manifest, create_transcriber, executor
        )
        path = Path(alignments or decisions.alignments or "")
        if alignments or (path.is_absolute() and path.exists()):
            decisions = decisions.with_word_times(path.resolve(), lines)
        if cuts and not release:
            path = Path(cuts).expanduser()
            path = path / CUTS_FILE if path.is_dir() else path
            decisions = apply_cut_list(
                decisions.without_reference(), read_cuts(path), manifest.cuts_by_key, lines, path.name
            )
        cutter = store.create_cutter(store.create_planner(decisions, options, device), reset)
        snapshot, mismatch = _cut_dataset(store, manifest, cutter, language, executor)
        save_aligner_options(raw, options)
        comparison = release.finish_rebuild(snapshot) if release else None
        page = write_review_page(snapshot) if snapshot.cuts else None
    split_status = _store_reference_splits(snapshot.corpus, reference) if reference else None
    datasets.set_current_dataset(snapshot.corpus)
    if textgrids:
        with update_files(
            Path(textgrids).expanduser().resolve(), store.directory.name, "--textgrids"
        ) as directory:
            write_textgrids(directory, snapshot.cuts)
    return CleanResult.from_snapshot(
        snapshot, page, mismatch, comparison, ReferenceComparison.from_snapshot(snapshot, split_status)
    )


def review(corpus: DatasetLike = None, port: int = 0, workdir: str | Path | None = None) -> "ReviewServer":
    """Serve the page on which you check a cleaned dataset's cuts. It runs in the background until closed.

    Args:
        corpus: The cleaned dataset, or its source. One that is out of date is first cleaned again.
        port: The port on 127.0.0.1. By default, a free one.

    Example:
        with benchtool.review("demo-r") as server:
            input(f"Open {server.url}, and press Enter when you have finished")
    """
    from benchtool.cleaning.review_server import ReviewServer

    store = CutStore(datasets.load_raw_dataset(corpus, workdir))
    store.check_started()
    cleaned = datasets.find_cleaned_dataset(store.raw) or clean(store.raw).corpus
    return ReviewServer(partial(open_editor, cleaned.name, store.workspace.root), port)


@contextmanager
def open_editor(name: str, workdir: str | Path | None) -> Iterator[CutEditor]:
    """Lock the cleaned dataset `name`, and yield an editor of its current cuts."""
    workspace = Workspace.open(workdir)
    with lock_path(workspace.get_dataset_directory(name)):
        corpus = datasets.load_current_dataset(workspace, name)
        if not corpus.raw:
            raise BenchtoolError(f"{name} cannot be edited, since its source is not in this workspace.")
        store = CutStore(corpus.raw)
        if not (manifest := store.load_manifest()).cuts:
            raise BenchtoolError(f"{name} has no clips, so it has no cuts to review.")
        yield CutEditor(CutSnapshot(corpus, manifest, store.layout), partial(_save_edit, store))


@contextmanager
def lock_cleaned_dataset(dataset: DatasetLike, workdir: str | Path | None) -> Iterator[Corpus]:
    """Yield the up-to-date cleaned form of `dataset`, and block the commands that would change it."""
    store = CutStore(datasets.load_raw_dataset(dataset, workdir))
    store.check_started()
    with store.lock():
        yield datasets.load_current_dataset(store.workspace, store.name)


def write_rebuild_files(
    directory: Path, corpus: Corpus, split_names: Sequence[str]
) -> tuple[rebuild.ReleaseManifest, list[Cut]]:
    """Write release.json, and the cut list and audio checksums of the cleaned `corpus` if it has clips."""
    assert corpus.raw
    with (store := CutStore(corpus.raw)).lock():
        snapshot = CutSnapshot(corpus, store.load_manifest(), store.layout)
        write_record(
            directory / rebuild.RELEASE_FILE,
            manifest := rebuild.build_release_manifest(snapshot, split_names),
        )
        return manifest, rebuild.write_release_cuts(directory, snapshot)


def write_reference(path: Path, corpus: Corpus, balanced_split: Split, version: int) -> Reference:
    """Write the cuts of the cleaned `corpus`, and the ids of `balanced_split`, as a reference."""
    assert corpus.raw
    with (store := CutStore(corpus.raw)).lock():
        snapshot = CutSnapshot(corpus, store.load_manifest(), store.layout)
        reference = Reference.from_snapshot(snapshot, balanced_split, version)
    write_record(path, reference, indent=None)
    return reference


def cut_like_dataset(
    corpus: Corpus,
    template: Corpus,
    get_aligner: Callable[[], Aligner],
    with_video: bool,
    output_directory: Path,
) -> Corpus:
    """Cut the clips of `corpus` into `output_directory`, with the options of the cleaned set `template`."""
    directory, decisions = template.folder or output_directory, Decisions(video=with_video)
    for name, record_type in ((MANIFEST_FILE, CutManifest), (LEGACY_CUT_FILE, migration.LegacyCutRecord)):
        if (directory / name).is_file():
            record: Any = read_record(directory / name, record_type)
            options = record.decisions if isinstance(record, CutManifest) else record
            decisions = decisions.with_options(None, options.frame_size, options.mute_pauses, None)
    layout = ClipLayout(output_directory, output_directory)
    cutter = Cutter(corpus, Planner(decisions, corpus.language, Lazy(get_aligner)), layout, layout, {})
    outcomes = cutter.stage_cuts(
        [ClipLine.from_utterance(item) for item in corpus.utterances], {}, Executor()
    )
    cuts = {line: outcome.cut for line, outcome in outcomes.items()}
    corpora.check_any_clip_is_kept(corpus, cuts)
    return replace(corpora.substitute_clips(corpus, cuts, layout, with_video), cleaned_from=corpus.name)


def _read_release(path: str | Path | None) -> rebuild.ReleaseData | None:
    """The release whose directory or release.json is `path`, if it is one."""
    directory = Path(path or "").expanduser().resolve()
    directory = directory.parent if directory.name == rebuild.RELEASE_FILE else directory
    if not (path and (directory / rebuild.RELEASE_FILE).is_file()):
        return None
    return rebuild.ReleaseData.read(
        directory, read_record(directory / rebuild.RELEASE_FILE, rebuild.ReleaseManifest)
    )


def _store_reference_splits(cleaned: Corpus, reference: Reference) -> str:
    """Returns `ReferenceComparison.splits`."""
    assert cleaned.raw
    if cleaned.raw.lines_digest != reference.rows:
        return "none, since your table's ids, texts or labels differ"
    if save_reference_split(cleaned, reference.folds, reference.balanced_on, origin=reference.name):
        return "folds and balanced"
    return "no balanced split, since you lack some of its items or have stored splits of your own"


def _cut_dataset(
    store: CutStore, old: CutManifest, cutter: Cutter, language: str, executor: Executor
) -> tuple[CutSnapshot, Mismatch | None]:
    """Stage every clip that is not finished, and commit. Until then, an existing dataset is unchanged."""
    raw, planner, decisions = store.raw, cutter.planner, cutter.planner.decisions
    corpus = corpora.build_uncut_corpus(
        raw, corpora.select_dropped_columns(raw, decisions.drop), decisions.transcripts
    )
    has_media = corpora.has_media(raw) or decisions.alignments or decisions.cuts
    lines = corpora.list_lines(raw, decisions.transcripts) if has_media else []
    if has_media and not old.cuts and not any(line.is_on_disk for line in lines):
        raise corpora.build_no_clips_error(raw)
    if is_first_run := not store.manifest_path.is_file():
        store.write_manifest(CutManifest(decisions))  # An interrupted run resumes with these options.
    try:
        outcomes, mismatch = reject_mismatched_clips(
            cutter.stage_cuts(lines, old.clips_by_key, executor), planner
        )
        if has_media:
            corpora.check_any_clip_is_kept(corpus, {line: outcome.cut for line, outcome in outcomes.items()})
    except BenchtoolError:
        if is_first_run:
            store.manifest_path.unlink()
        raise
    back_up_cut_list(
        store.directory, store.workspace.reports, old.cut_list_digest, store.read_decisions(old), decisions
    )
    manifest = replace(
        old,
        decisions=decisions,
        method=planner.describe_method() if has_media else COLUMNS_ONLY,
        language=language,
        history=[] if cutter.reset else old.history,
        source_digests=fingerprints.compute_source_digests(raw, lambda: old.source_digests),
    )
    return store.commit(corpus, manifest, lines, outcomes, cutter), mismatch


def _save_edit(store: CutStore, old: CutSnapshot, manifest: CutManifest, line: ClipLine) -> CutSnapshot:
    """Store the decision first, so that the next command finishes the edit if this one is killed."""
    raw, decisions, old_text = store.raw, manifest.decisions, files.read_text(store.manifest_path)
    cutter = store.create_cutter(store.create_planner(decisions, read_aligner_options(raw)))
    corpus = corpora.build_uncut_corpus(
        raw, corpora.list_dropped_columns(raw, old.corpus), decisions.transcripts
    )
    store.write_manifest(manifest)
    try:
        outcomes = cutter.stage_cuts([line], manifest.clips_by_key, Executor(1))
        return store.commit(corpus, manifest, list(old.lines.values()), outcomes, cutter, old.corpus)
    except BenchtoolError:
        files.write_text(store.manifest_path, old_text)
        raise
