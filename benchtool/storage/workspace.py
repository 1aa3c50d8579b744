"""The directory that holds datasets, runs and reports."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

import msgspec

from benchtool import files
from benchtool.digests import use_digest_journal
from benchtool.errors import BenchtoolError
from benchtool.storage.cache import ArtifactCache
from benchtool.storage.records import read_record, write_record

_DIRECTORY_NAMES = (
    "answers",
    "datasets",
    "runs",
    "tuning",
    "reports",
    "releases",
    "exports",
    "extracted-media",
    "latest",
    ".cache",
)

_cleaned_up_roots: set[Path] = set()


class StoredDataset(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def folder(self) -> Path | None: ...


class _CurrentDataset(msgspec.Struct):
    dataset: str


class _DatasetName(msgspec.Struct):
    name: str


@dataclass(frozen=True)
class Workspace:
    root: Path

    def __post_init__(self) -> None:
        use_digest_journal(self.root / ".digests")

    @classmethod
    def open(cls, workdir: str | Path | None = None) -> Self:
        """The workspace in `workdir`, or in $BENCHTOOL_WORKDIR, or in ./benchtool-work.

        The first call in a process deletes the temporary files that killed commands left there.
        """
        root = Path(workdir or os.environ.get("BENCHTOOL_WORKDIR") or "benchtool-work").expanduser().resolve()
        if root not in _cleaned_up_roots:
            _cleaned_up_roots.add(root)
            for name in _DIRECTORY_NAMES:
                files.remove_orphaned_partial_files(root / name)
            files.remove_orphaned_partial_files(root, recursive=False)
        return cls(root)

    @classmethod
    def from_corpus(cls, corpus: StoredDataset) -> Self:
        return cls(get_corpus_directory(corpus).parent.parent)

    @property
    def runs(self) -> Path:
        return self.root / "runs"

    @property
    def reports(self) -> Path:
        return self.root / "reports"

    @property
    def cache(self) -> ArtifactCache:
        """Values that can be recomputed, and so may be deleted."""
        return ArtifactCache(self.root / ".cache")

    @property
    def latest(self) -> ArtifactCache:
        """The most recent digest of each input that has no file, such as a class in a notebook."""
        return ArtifactCache(self.root / "latest")

    def get_dataset_directory(self, name: str) -> Path:
        return self.root / "datasets" / files.escape_filename(name)

    def has_dataset(self, name: str) -> bool:
        return (self.get_dataset_directory(name) / "corpus.json").is_file()

    def list_datasets(self) -> list[str]:
        return sorted(
            read_record(path, _DatasetName).name for path in self.root.glob("datasets/*/corpus.json")
        )

    def get_current_dataset(self) -> str | None:
        """The name of the dataset that was last cleaned or prepared."""
        path = self.root / "current.json"
        return read_record(path, _CurrentDataset).dataset if path.is_file() else None

    def set_current_dataset(self, name: str) -> None:
        write_record(self.root / "current.json", _CurrentDataset(name))

    def relocate_path(self, path: Path, recorded_root: str) -> Path:
        """The current location of `path`, which was recorded when the workspace was at `recorded_root`.

        If a directory that holds both was renamed or copied, it is the file that moved with the workspace.
        """
        old_root = Path(recorded_root or self.root)
        if old_root == self.root or old_root.anchor != path.anchor:
            return path
        moved_path = Path(os.path.normpath(self.root / os.path.relpath(path, old_root)))
        was_copied = old_root.exists() and path.is_relative_to(old_root.parent)
        return moved_path if moved_path.exists() and (was_copied or not path.exists()) else path


def get_corpus_directory(corpus: StoredDataset) -> Path:
    if corpus.folder is None:
        raise BenchtoolError(f"{corpus.name} is not in a workspace. Load it with benchtool.prepare().")
    return corpus.folder
