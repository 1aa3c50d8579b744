"""The split files in a dataset's directory."""

from pathlib import Path

from benchtool.datasets.layout import get_split_path, list_stored_splits
from benchtool.datasets.records import SplitRecord
from benchtool.datasets.split import Split
from benchtool.errors import BenchtoolError
from benchtool.storage.records import convert_record, read_versioned_fields, write_record


def save_split(directory: Path, split: Split) -> Path:
    write_record(path := get_split_path(directory, split.name), split)
    return path


def load_split(directory: Path, name: str) -> Split:
    path = get_split_path(directory, name)
    _, fields = read_versioned_fields(path)
    try:
        record = convert_record(fields, SplitRecord, path)
    except BenchtoolError as error:
        raise BenchtoolError(f"{path} is not a split that benchtool wrote.") from error
    folds = [{part: list(map(str, ids)) for part, ids in fold.items()} for fold in record.folds]
    return Split(name, folds, record.about)


def find_stored_split(directory: Path, name: str) -> Split | None:
    return load_split(directory, name) if get_split_path(directory, name).is_file() else None


def load_all_splits(directory: Path) -> list[Split]:
    return [load_split(directory, name) for name in list_stored_splits(directory)]
