"""Resolve a DATASET argument to a name in the workspace, a reader and a source path."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from benchtool.datasets.corpus import Source
from benchtool.datasets.layout import has_cleaning_state
from benchtool.datasets.readers import READERS, bundled, reading
from benchtool.datasets.readers.columns import BUILT_IN_DATASET_OPTIONS
from benchtool.errors import BenchtoolError, format_list


class Catalog(Protocol):
    """The datasets of a workspace."""

    def has_dataset(self, name: str) -> bool: ...
    def list_datasets(self) -> list[str]: ...
    def get_current_dataset(self) -> str | None: ...
    def get_dataset_directory(self, name: str) -> Path: ...


class DatasetReference(NamedTuple):
    name: str
    reader: str = ""
    """Empty for the reader of the stored dataset."""
    source_path: Path | None = None
    """None for the path of the stored dataset, or the reader's default."""


def resolve_reference(
    catalog: Catalog,
    read_raw_source: Callable[[str], Source | None],
    dataset: str | None,
    source: str | Path | None,
    name: str | None,
    options: dict[str, Any],
) -> DatasetReference:
    """`read_raw_source` returns the source of a stored raw dataset by name, and None for any other name."""
    if dataset is None:
        if source or name:
            raise BenchtoolError("--source and --name need a dataset, as in: mustard++ --source DIRECTORY.")
        current_name = catalog.get_current_dataset()
        if current_name and catalog.get_dataset_directory(current_name).is_dir():
            return DatasetReference(current_name)
    dataset, source_path = dataset or "demo", Path(source).expanduser().resolve() if source else None
    if source_path and not source_path.exists():
        raise BenchtoolError(f"The source {source_path} does not exist.")
    reader, path = dataset.lower(), Path(dataset).expanduser()
    if reader == "demo":  # Its directory moves with the installed package.
        return DatasetReference(name or reader, reader, source_path or bundled.DEMO_DIRECTORY)
    if reader in READERS and (source_path or name or not catalog.has_dataset(dataset)):
        source_path = source_path or (path.resolve() if path.is_dir() else None)
        return DatasetReference(name or reader, reader, source_path)
    if catalog.has_dataset(dataset) or has_cleaning_state(catalog.get_dataset_directory(dataset)):
        if name not in (None, dataset):
            raise BenchtoolError("--name is for a dataset's first reading, from its source.")
        return DatasetReference(dataset, "", source_path)
    if not path.exists():
        raise BenchtoolError(
            f"There is no dataset or table {dataset!r}. Give the path of a table, or one of: "
            f"{format_list(dict.fromkeys([*READERS, *catalog.list_datasets()]), 20)}."
        )
    if source_path:
        raise BenchtoolError(f"--source is for a known dataset; the table {dataset} is its own source.")
    name, path = name or (path.resolve().name if path.is_dir() else path.stem), path.resolve()
    if (stored_source := read_raw_source(name)) and stored_source.path == str(path):
        return DatasetReference(name, stored_source.reader, path)
    return DatasetReference(
        name, reading.detect_reader(path, bool(options.keys() - BUILT_IN_DATASET_OPTIONS)), path
    )


def build_name_conflict_error(name: str, source: str) -> BenchtoolError:
    return BenchtoolError(
        f"The workspace already has a dataset named {name}, from {source}. "
        "Give this one another name with --name, or use another --workdir.",
        add=["--name", f"{name}-2"],
    )


def build_unfinished_error(name: str) -> BenchtoolError:
    return BenchtoolError(f"The command that was making {name} did not finish. Run it again.")
