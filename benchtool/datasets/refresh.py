"""Decide whether a stored dataset's source is read again, and reconcile the result with the stored items."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchtool.datasets.corpus import Clip, Corpus, Source
from benchtool.datasets.layout import MEDIA_DIRECTORY
from benchtool.datasets.migration import is_unchanged_format_1_dataset
from benchtool.datasets.readers import READERS, ReadResult, reading
from benchtool.datasets.readers.clips import get_source_directory
from benchtool.datasets.readers.id_registry import IdRegistry
from benchtool.datasets.resolution import DatasetReference, build_name_conflict_error
from benchtool.digests import Fingerprints, find_changed_parts
from benchtool.errors import BenchtoolError, format_list

IN_MEMORY = "memory"
"""The reader of a dataset that came from no file."""

log = logging.getLogger(__name__)


def find_changed_source(
    stored: Corpus, reference: DatasetReference, options: dict[str, Any], source_path: Path, root: Path
) -> Source | None:
    """The source to read, with its current key. None if `stored` is current or cannot be read again.

    `source_path` is the current location of the stored source, and `root` that of the workspace.
    """
    old = stored.source
    is_other_path = reference.source_path not in (None, source_path) and old.reader != "demo"
    if reference.reader not in ("", old.reader) or (is_other_path and source_path.exists()):
        raise build_name_conflict_error(stored.name, old.path)
    source = replace(old, path=str(reference.source_path or source_path), options=old.options | options)
    if old.reader in ("", IN_MEMORY) or (key := reading.compute_source_key(source)) is None:
        if source.options != old.options:
            raise BenchtoolError(
                f"{stored.name} cannot be read with other options, since {old.path} is not there."
            )
        if reading.has_recorded_files(old):
            log.warning("%s is not there, so %s is used as it was last read", old.path, stored.name)
        return None
    is_current = old.workspace == str(root) and not find_changed_parts(old.key, key)
    return None if is_current and not _lacks_extracted_files(stored, root) else replace(source, key=key)


def read_changed_source(
    stored: Corpus, source: Source, registry: IdRegistry, media_directory: Path
) -> ReadResult | None:
    """None if this version's reader rejects the unchanged files that an earlier version read as `stored`."""
    old = stored.source
    try:
        result = reading.read(old.reader, Path(source.path), source.options, registry, media_directory)
    except BenchtoolError as error:
        if source.options != old.options or not _has_same_files(stored, source.key):
            raise
        log.warning("%s is used as an earlier benchtool read it, which may be wrong. %s", stored.name, error)
        return None
    if source.path != old.path and not reading.is_same_dataset(stored, result.corpus):
        raise build_name_conflict_error(stored.name, old.path)
    if {"files", "directory"} & {*find_changed_parts(source.key, old.key)}:
        log.info("The source of %s has changed, so it is read again", stored.name)
    elif "options" in find_changed_parts(old.key, source.key):
        log.info("%s is read again, with the new options", stored.name)
    return replace(result, corpus=_restore_deleted_clips(result.corpus, stored, Path(source.path)))


def check_ids_not_reassigned(stored: Corpus, new: Corpus) -> None:
    """Refuse a table's new id column if it gives a stored id to another item."""
    reassigned_ids = [
        item.id
        for item in new.utterances
        if (old := stored.by_id.get(item.id)) and (old.text, old.clip) != (item.text, item.clip)
    ]
    if reassigned_ids:
        raise BenchtoolError(
            f"{stored.name} had no id column. Its new one gives the ids {format_list(reassigned_ids, 3)} to "
            "other items, which would move attached features and cleaning decisions. Keep the old ids with "
            "--id-column none, or read the table as a new dataset with --name.",
            add=["--id-column", "none"],
        )


def _lacks_extracted_files(stored: Corpus, root: Path) -> bool:
    directory = root / MEDIA_DIRECTORY
    if stored.source.reader in READERS:
        return False
    clips = (item.clip for item in (*stored.utterances, *stored.unlabelled) if item.clip)
    return any(clip.audio.parent == directory and not clip.audio.is_file() for clip in clips)


def _has_same_files(stored: Corpus, key: Fingerprints) -> bool:
    if "files" in stored.source.key:
        return set(find_changed_parts(key, stored.source.key)) <= {"reader", "place"}
    return is_unchanged_format_1_dataset(stored)


def _restore_deleted_clips(new: Corpus, stored: Corpus, source_path: Path) -> Corpus:
    """A known dataset's reader lists only existing clips, but a deleted clip still identifies its cut."""
    if stored.source.reader not in READERS:
        return new
    old_path, directory = Path(stored.source.path), get_source_directory(source_path)
    old_directory = old_path.parent if source_path.is_file() else old_path

    def find_deleted(clip: Clip | None) -> Clip | None:
        if clip and clip.audio.is_relative_to(old_directory):
            clip = Clip.from_path(directory / clip.audio.relative_to(old_directory), clip.span)
        return clip if clip and not clip.audio.exists() else None

    items = [
        replace(
            item,
            clip=item.clip or find_deleted(old.clip),
            context_clip=item.context_clip or find_deleted(old.context_clip),
        )
        if (old := stored.by_id.get(item.id)) and (old.clip or old.context_clip)
        else item
        for item in new.utterances
    ]
    return replace(new, utterances=items)
