"""Resolve the media cells of a table to clips."""

import os
from dataclasses import replace
from pathlib import Path

from benchtool.datasets.corpus import Clip
from benchtool.datasets.media_cells import EMBEDDED_PREFIX, extract_embedded_files
from benchtool.datasets.readers.columns import Roles, is_metadata_table
from benchtool.datasets.tables import InputTable
from benchtool.errors import BenchtoolError

EXPORT_MEDIA_DIRECTORY = "media"
"""The directory of an export that its media paths are relative to."""


def rebase_media_paths(table: InputTable, roles: Roles, directory: Path) -> InputTable:
    """Make the paths in `table` relative to the dataset's `directory`.

    The paths of an audiofolder's metadata table are relative to that table. Other paths are relative to the
    first of these that has any of the files: `directory`, the table's directory, and an export's media.
    """
    columns = [name for name in (*roles["media"], *roles.get("video", ())) if name in table.columns]
    cells = [row[name] for row in table.rows for name in columns if _is_path(row[name])]
    bases = [directory, table.path.parent, directory / EXPORT_MEDIA_DIRECTORY]
    bases = [table.path.parent] if is_metadata_table(table.path) else bases
    matching_bases = (base for base in bases if any(os.path.isfile(base / _parse_path(c)) for c in cells))  # noqa: PTH113
    if (base := next(matching_bases, bases[0])) == directory:
        return table
    prefix = Path(os.path.relpath(base, directory))
    rows = [
        row | {name: (prefix / _parse_path(row[name])).as_posix() for name in columns if _is_path(row[name])}
        for row in table.rows
    ]
    return replace(table, rows=rows)


def resolve_clips(table: InputTable, roles: Roles, media_directory: Path | None) -> list[Clip | None]:
    """The clip of each row. Embedded files are extracted to `media_directory`."""
    media_column, video_column = "".join(roles["media"]), "".join(roles.get("video", ()))
    cells = [row.get(media_column, "") for row in table.rows]
    directory = table.path.absolute() if table.path.is_dir() else table.path.absolute().parent
    if media_directory:
        extract_embedded_files(cells, table.media_columns.get(media_column, ()), media_directory)

    def resolve_clip(cell: str, video_cell: str) -> Clip:
        if not cell.startswith(EMBEDDED_PREFIX):
            path = directory / _parse_path(cell)
            return Clip(path, directory / _parse_path(video_cell)) if video_cell else Clip.from_path(path)
        if not media_directory:
            raise BenchtoolError(f"{table.path} has embedded media. Read it with prepare first.")
        path = media_directory / cell.removeprefix(EMBEDDED_PREFIX)
        return Clip.from_path(path) if path.suffix else Clip(path)

    return [
        resolve_clip(cell, row.get(video_column, "")) if cell else None
        for cell, row in zip(cells, table.rows, strict=True)
    ]


def _is_path(cell: str) -> bool:
    return bool(cell) and not cell.startswith(EMBEDDED_PREFIX)


def _parse_path(cell: str) -> Path:
    path = Path(cell.replace("\\", "/"))
    return path.expanduser() if path.parts[:1] == ("~",) else path
