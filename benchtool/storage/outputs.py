"""Writing an export, a release or TextGrids where the user may have added or edited files."""

import logging
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from benchtool import files
from benchtool.errors import BenchtoolError, format_list
from benchtool.storage.locks import lock_path
from benchtool.storage.records import read_record, write_record
from benchtool.storage.staging import ModifiedFilesError, StagingArea, compute_path_digest

Digests = dict[Path, str | None]

_LEGACY_CHECKSUM_LINE = re.compile(
    r"([0-9a-f]{32})[0-9a-f]{32}  ("
    r"README\.md|CITATION\.bib|(?:cuts|words|checksums)\.csv|(?:release|audit|scores|croissant)\.json"
    r"|splits/[^/]+\.json|media(?:/(?!\.\./)[^/]+)+"
    r"|(?:fold\d+/)?(?:train|valid|test|test_ood|features)\.(?:csv|jsonl|parquet))"
)
"""The checksum of a file that an earlier benchtool wrote. A file digest is half of a SHA-256."""

log = logging.getLogger(__name__)


class _OutputManifest(msgspec.Struct):
    """The digest of each file that benchtool wrote, by its relative path."""

    files: dict[str, str | None]


def resolve_output_path(to: str | Path | None, is_file: bool = False) -> Path | None:
    """`to` as an absolute path. It must be unused, or an empty directory if the output is a directory."""
    path = Path(to).expanduser().resolve() if to else None
    if path and path.exists() and (is_file or path.is_file() or any(path.iterdir())):
        raise BenchtoolError(
            f"{path} exists, and benchtool replaces nothing outside the workspace. Name a new path."
        )
    return path


@contextmanager
def stage_output(path: Path, is_in_workspace: bool) -> Iterator[Path]:
    """Yield a temporary path for a file or a directory, which goes to `path` if the block succeeds.

    Outside the workspace, `path` must be unused or an empty directory.
    """
    if is_in_workspace:
        with update_files(path.parent, path.name, "--to") as staging_directory:
            yield staging_directory / path.name
        return
    temporary_directory = files.get_partial_path(path)
    files.remove_orphaned_partial_files(path.parent, recursive=False)
    try:
        yield temporary_directory / path.name
        (temporary_directory / path.name).rename(path)
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


@contextmanager
def update_files(output_directory: Path, name: str, path_option: str) -> Iterator[Path]:
    """Yield a directory whose files replace those last written to `output_directory` under `name`.

    A hidden manifest lists those files. `path_option` is the command's option for another output path.
    """
    staging = StagingArea(output_directory, output_directory / f".{name}.staging")
    with lock_path(output_directory / name):
        staging.recover()
        staging.clear()
        try:
            yield staging.directory
            replaced_paths, deleted_paths = _plan_update(staging, name, path_option)
        except BaseException:
            staging.clear()
            raise
        staging.commit(replaced_paths, deleted_paths)
        parents = {parent for path in deleted_paths for parent in path.parents}
        for directory in sorted(parents - {output_directory, *output_directory.parents}, reverse=True):
            with suppress(OSError):  # It is not empty.
                directory.rmdir()


def list_files(directory: Path) -> list[Path]:
    """The files under `directory`, as relative paths."""
    return sorted(path.relative_to(directory) for path in directory.rglob("*") if path.is_file())


def _plan_update(staging: StagingArea, name: str, path_option: str) -> tuple[list[Path], list[Path]]:
    """Stage the new manifest, and return the paths to replace and the paths to delete."""
    root = staging.output_directory
    manifest_path = root / f".{name}.manifest.json"
    if manifest_path.is_file():
        previous_digests = {
            root / path: digest for path, digest in read_record(manifest_path, _OutputManifest).files.items()
        }
    else:
        previous_digests = _read_legacy_checksums(root / name)
    new_digests = {
        root / path: compute_path_digest(staging.directory / path) for path in list_files(staging.directory)
    }
    current_digests = {path: compute_path_digest(path) for path in previous_digests | new_digests}
    modified_paths = {
        path
        for path in current_digests
        if current_digests[path] not in (None, previous_digests.get(path), new_digests.get(path))
    }
    # An edit stays valid for as long as the generated content that it was made to stays the same.
    conflicts = {
        path
        for path in modified_paths & new_digests.keys()
        if new_digests[path] != previous_digests.get(path)
    }
    conflicts |= set(filter(Path.is_file, {parent for path in new_digests for parent in path.parents}))
    if conflicts:
        raise ModifiedFilesError(sorted(conflicts), f", or name a new path with {path_option}")
    if modified_paths:
        log.warning("Files that you modified are kept as they are: %s", format_list(sorted(modified_paths)))
    manifest = {path.relative_to(root).as_posix(): digest for path, digest in new_digests.items()}
    write_record(staging.get_staged_path(manifest_path), _OutputManifest(manifest))
    replaced_paths = [
        path
        for path in new_digests
        if path not in modified_paths and current_digests[path] != new_digests[path]
    ]
    return [*replaced_paths, manifest_path], sorted(
        previous_digests.keys() - new_digests.keys() - modified_paths
    )


def _read_legacy_checksums(directory: Path) -> Digests:
    """What a benchtool without manifests wrote in `directory`. Empty if the user rewrote the checksums."""
    checksums_path = directory / "SHA256SUMS"
    if not checksums_path.is_file():
        return {}
    digests: Digests = {checksums_path: compute_path_digest(checksums_path)}
    for line in checksums_path.read_text("utf-8", "replace").splitlines():
        if not (match := _LEGACY_CHECKSUM_LINE.fullmatch(line)):
            return {}
        digests[directory / match[2]] = match[1]
    # A release repeats its checksums in croissant.json. They disagree if either file was rewritten.
    if (croissant_path := directory / "croissant.json") in digests:
        with suppress(BenchtoolError, KeyError, TypeError):
            for entry in files.read_json(croissant_path)["distribution"]:
                if digests.get(file := directory / entry["contentUrl"]) != entry["sha256"][:32]:
                    digests.pop(file, None)
    return digests
