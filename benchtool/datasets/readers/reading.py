"""Select the reader for a source, apply the options that all readers share, and compute the cache key."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchtool.datasets.corpus import Corpus, Source
from benchtool.datasets.readers import READERS, ReadResult, get_reader, meld, mustard, mustardpp, table
from benchtool.datasets.readers.clips import is_media
from benchtool.datasets.readers.columns import BUILT_IN_DATASET_OPTIONS, Columns
from benchtool.datasets.readers.groups import find_groups, set_group_column
from benchtool.datasets.readers.id_registry import IdRegistry
from benchtool.datasets.readers.part_files import list_watched_files
from benchtool.digests import Fingerprints, compute_digest, compute_file_digest
from benchtool.errors import BenchtoolError, format_list

MAX_TEXT_LENGTH = 20_000
_DATASET_BY_FILENAME = {
    mustardpp.CSV_NAME: "mustard++",
    mustardpp.FEATURES_NAME: "mustard++",
    mustardpp.BALANCED_CSV_NAME: mustardpp.BALANCED,
    mustard.JSON_NAME: "mustard",
}

READERS_VERSION = 3
"""Increment it when a reader returns a different corpus for the same files."""


def read(
    reader: str,
    source: Any,
    options: dict[str, Any],
    registry: IdRegistry | None = None,
    media_directory: Path | None = None,
) -> ReadResult:
    """Read a built-in dataset with `reader`, or else a corpus or any source of `table.read`."""
    columns = Columns(**options)
    if isinstance(source, Corpus):
        result = ReadResult(source if any(source.groups) else replace(source, groups=find_groups(source)))
    elif reader not in READERS:
        result = table.read(source, columns, registry, media_directory)
    elif reader == "meld":
        result = meld.read(source, reader, columns)
    elif options.keys() <= set(BUILT_IN_DATASET_OPTIONS):
        result = get_reader(reader).read(source, reader)
    else:
        raise BenchtoolError(f"Column options apply only to tables, and {reader} is a built-in dataset.")
    corpus = replace(result.corpus, language=(columns.language or result.corpus.language).lower())
    corpus = set_group_column(corpus, columns.group)
    return replace(result, corpus=replace(corpus, notes=(*corpus.notes, *_check_texts(corpus))))


def detect_reader(path: Path, has_options: bool) -> str:
    """Detect the reader for `path`: the name of a built-in dataset, or "table".

    A built-in dataset is detected by the directory's name or, unless `has_options`, by its file names.
    """
    if path.suffix.lower() in (".pkl", ".pickle", ".csd") and path.name.lower() not in _DATASET_BY_FILENAME:
        raise BenchtoolError(f"{path} is not a table. Specify its dataset, as in: mosi --source {path}")
    if path.is_dir() and path.name.lower() in READERS:
        return path.name.lower()
    filenames = [file.name.lower() for file in path.iterdir()] if path.is_dir() else [path.name.lower()]
    datasets = {_DATASET_BY_FILENAME[name] for name in filenames if name in _DATASET_BY_FILENAME}
    if path.is_dir() and "test_sent_emo.csv" in filenames:
        datasets.add("meld")
    return datasets.pop() if len(datasets) == 1 and not has_options else "table"


def has_recorded_files(source: Source) -> bool:
    """Whether `source.key` covers at least one file."""
    return "directory" in source.key or source.key.get("files", compute_digest([])) != compute_digest([])


def compute_source_key(source: Source) -> Fingerprints | None:
    """Compute the cache key for reading `source`, or None if its files no longer exist."""
    path, is_built_in = Path(source.path), source.reader in READERS
    if not source.path or not path.exists():
        return None
    input_paths = (
        get_reader(source.reader).inputs(path, source.reader) if is_built_in else table.list_input_files(path)
    )
    file_digests = [compute_file_digest(file) for file in input_paths if not is_media(file)]
    watched_paths = (
        list_watched_files(path, source.options.get("part_files"))
        if path.is_dir() and not is_built_in
        else []
    )
    if not file_digests and not watched_paths and has_recorded_files(source):
        return None
    directory_entries = [
        (os.path.relpath(file, path), None if is_media(file) else compute_file_digest(file))
        for file in watched_paths
    ]
    return {
        "files": compute_digest(file_digests),
        "place": compute_digest(source.path, [str(file) for file in input_paths if is_media(file)]),
        "options": compute_digest(source.options),
        "reader": str(READERS_VERSION),
    } | ({"directory": compute_digest(directory_entries)} if directory_entries else {})


def is_same_dataset(old: Corpus, new: Corpus) -> bool:
    """Whether most items of the smaller corpus have the same id and text in the other."""
    item_keys = [{(item.id, item.text) for item in corpus.utterances} for corpus in (old, new)]
    return 2 * len(item_keys[0] & item_keys[1]) > min(map(len, item_keys))


def _check_texts(corpus: Corpus) -> list[str]:
    """Reject texts longer than `MAX_TEXT_LENGTH`, and return a note on empty texts."""
    if oversized_ids := [item.id for item in corpus.utterances if len(item.text) > MAX_TEXT_LENGTH]:
        raise BenchtoolError(
            f"The text of {format_list(oversized_ids)} has over {MAX_TEXT_LENGTH:,} characters, "
            "the limit for an utterance."
        )
    empty_ids = [item.id for item in corpus.utterances if not item.text]
    return (
        [f"{len(empty_ids):,} items have no text: {format_list(empty_ids, 3)}."]
        if 0 < len(empty_ids) < len(corpus)
        else []
    )
