"""The names of the files in a dataset's directory."""

from pathlib import Path

from benchtool import files
from benchtool.errors import BenchtoolError

CORPUS_FILE, UTTERANCES_FILE, ID_REGISTRY_FILE = "corpus.json", "utterances.jsonl", "ids.json"

MANIFEST_FILE, CUTS_FILE, WORDS_FILE = "manifest.json", "cuts.csv", "words.csv"
"""Only a cleaned dataset has these."""

LEGACY_DECISIONS_FILE, LEGACY_CUT_FILE, LEGACY_RECEIPTS_DIRECTORY = "decisions.json", "cut.json", ".receipts"
"""Formats 1 and 2 have these in place of `MANIFEST_FILE`, until `cleaning` migrates them."""

CLEANED_SUFFIX = "-r"

MEDIA_DIRECTORY = "extracted-media"
"""The directory of the workspace that holds the files extracted from tables, each named by its digest."""


def get_media_directory(dataset_directory: Path) -> Path:
    return dataset_directory.parent.parent / MEDIA_DIRECTORY


def get_cleaned_name(raw_name: str) -> str:
    return raw_name + CLEANED_SUFFIX


def has_cleaning_state(directory: Path) -> bool:
    """Whether `clean` has started in `directory`. It may not have finished."""
    names = (MANIFEST_FILE, LEGACY_DECISIONS_FILE, LEGACY_RECEIPTS_DIRECTORY)
    return any((directory / name).exists() for name in names)


def get_split_path(directory: Path, name: str) -> Path:
    if not name or files.escape_filename(name) != name:
        raise BenchtoolError(f"{name!r} cannot name a split: use letters, digits, - and _.")
    return directory / "splits" / f"{name}.json"


def list_stored_splits(directory: Path) -> list[str]:
    return [path.stem for path in files.list_finished_files(directory / "splits", ".json")]
