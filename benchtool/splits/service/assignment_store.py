"""Load and store the assignment records that keep each item in its fold."""

import logging
from collections.abc import Callable, Container, Sequence
from pathlib import Path

from benchtool.cues.service import find_recordings
from benchtool.datasets.corpus import Corpus
from benchtool.datasets.layout import get_cleaned_name
from benchtool.datasets.service import get_raw_dataset_name, read_stored_dataset
from benchtool.datasets.service.split_store import find_stored_split, load_all_splits
from benchtool.datasets.split import Fold, Split
from benchtool.digests import compute_digest
from benchtool.errors import BenchtoolError
from benchtool.splits import assignments, methods, migration, staleness
from benchtool.splits.assignments import AssignmentRecord
from benchtool.splits.folds import collect_ids, merge_folds
from benchtool.splits.methods import FoldSettings
from benchtool.storage.locks import lock_path
from benchtool.storage.records import convert_record, read_record, write_record
from benchtool.storage.workspace import Workspace, get_corpus_directory

log = logging.getLogger(__name__)


def assign_folds(corpus: Corpus, name: str, settings: FoldSettings) -> tuple[list[Fold], bool]:
    """Folds that cover `corpus`, and whether this call adopted folds that predate the assignment record.

    If the split `name` is stored with the same `settings`, its items keep their folds too.
    """
    source, adopted_folds = _load_source(corpus), list[Fold]()
    settings = assignments.resolve_fold_settings(source, settings)
    path = _get_folds_path(source, settings)

    def draw_folds(previous: Sequence[Fold], items: Corpus = source) -> list[Fold]:
        return assignments.draw_folds(items, name, settings, find_recordings(items), previous)

    def adopt_folds() -> list[Fold]:
        assigned_folds = [
            read_record(record_path, AssignmentRecord).folds
            for record_path in path.parent.glob("folds-*.json")
        ]
        adopted_folds.extend(migration.adopt_folds(_load_fold_history(source), settings, assigned_folds))
        return adopted_folds

    key = _compute_assignment_key(source, settings.group_by)
    folds = preferred_folds = _update_assignment(path, key, source.by_id, draw_folds, adopt_folds)
    if (
        (stored_split := find_stored_split(get_corpus_directory(corpus), name))
        and assignments.get_fold_settings(source, stored_split) == settings
        and not stored_split.about.get("standard")
    ):
        preferred_folds = merge_folds(stored_split.folds, folds)
    if not corpus.by_id.keys() <= source.by_id.keys():
        folds = draw_folds(preferred_folds, corpus)
    elif not assignments.have_same_test_folds(preferred_folds, folds):
        folds = draw_folds(preferred_folds)
    return folds, bool(adopted_folds)


def assign_validation(corpus: Corpus, split: Split) -> Split:
    """`split`, with validation parts drawn from the whole source of `corpus` if it lacks them."""
    if not methods.needs_validation(corpus, split.restrict_to(corpus.by_id)):
        return split
    source = _load_source(corpus)
    source_split = split.restrict_to(source.by_id)
    if not (corpus.by_id.keys() <= source.by_id.keys() and methods.needs_validation(source, source_split)):
        return split
    folds = _update_assignment(
        _get_assignment_directory(source) / f"valid-{compute_digest(split.name)}.json",
        compute_digest(_compute_assignment_key(source, source.groups.whole), source_split.folds),
        collect_ids(source_split.folds),
        lambda previous: (
            methods.complete_validation(source, source_split, find_recordings(source), previous).folds
        ),
        lambda: migration.adopt_validation(_load_fold_history(source), split.name),
    )
    return assignments.apply_validation(source_split, folds)


def override_folds(corpus: Corpus, settings: FoldSettings, folds: Sequence[Fold]) -> None:
    """Assign the items of `folds` to those parts in both forms of `corpus`, under `settings`."""
    source = _load_source(corpus)
    path = _get_folds_path(source, assignments.resolve_fold_settings(source, settings))
    with lock_path(path):
        record = read_record(path, AssignmentRecord) if path.is_file() else AssignmentRecord([])
        write_record(path, record.override(folds))


def _update_assignment(
    path: Path,
    key: str,
    ids: Container[str],
    draw: Callable[[list[Fold]], list[Fold]],
    adopt: Callable[[], list[Fold]],
) -> list[Fold]:
    """The folds at `path`, updated by `draw` if `key` has changed. `adopt` initialises a missing record."""
    with lock_path(path):
        record = read_record(path, AssignmentRecord) if path.is_file() else AssignmentRecord(adopt())
        if record.key != key:
            record = record.reassign(key, ids, draw)
            write_record(path, record)
    return record.folds


def _compute_assignment_key(source: Corpus, group_by: str | None) -> str:
    groups = methods.get_group_labels(source, group_by)
    return compute_digest(
        methods.SPLITS_VERSION,
        staleness.digest_items(source),
        source.writing,
        groups,
        find_recordings(source),
    )


def _get_assignment_directory(source: Corpus) -> Path:
    return get_corpus_directory(source) / "assignments"


def _get_folds_path(source: Corpus, settings: FoldSettings) -> Path:
    """The path must not depend on `SPLITS_VERSION`: a new version updates the existing record."""
    digest = compute_digest(settings.group_by, settings.count, settings.seed)
    return _get_assignment_directory(source) / f"folds-{digest}.json"


def _load_source(corpus: Corpus) -> Corpus:
    """Load the full stored dataset of which `corpus` is a subset or the cleaned form."""
    workspace, source = Workspace.from_corpus(corpus), corpus.raw or corpus
    return read_stored_dataset(workspace, source.name) if workspace.has_dataset(source.name) else source


def _load_fold_history(source: Corpus) -> migration.FoldHistory:
    workspace, runs = Workspace.from_corpus(source), []
    for path in sorted(workspace.runs.glob("*/run.json"), key=lambda path: -path.stat().st_mtime_ns):
        try:
            fields = read_record(path)
            # A run with a `spec` took its folds from an assignment record.
            if "spec" not in fields and source.name in (fields.get("dataset"), fields.get("cleaned_from")):
                header = convert_record(fields, migration.LegacyRunHeader, path)
                runs.append((header, read_record(path.with_name("split.json"))["folds"]))
        except (BenchtoolError, FileNotFoundError) as error:
            log.warning("The folds of run %s are not adopted: %s", path.parent.name, error)
    cleaned_directory = workspace.get_dataset_directory(get_cleaned_name(source.name))
    cleaned_splits = load_all_splits(cleaned_directory)
    if cleaned_splits and get_raw_dataset_name(cleaned_directory) != source.name:
        cleaned_splits = []  # The dataset has the cleaned name, but its `cleaned_from` is not `source`.
    return migration.FoldHistory(source, runs, load_all_splits(get_corpus_directory(source)), cleaned_splits)
