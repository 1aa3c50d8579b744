"""Reader for an audiofolder without a table: a directory of clips for each class."""

import os
from pathlib import Path

from benchtool.datasets.readers.clips import is_media, walk_files
from benchtool.datasets.readers.columns import NONE, ROLES, Columns, Roles
from benchtool.datasets.readers.table_discovery import build_no_parts_error, infer_parts, is_part_name
from benchtool.datasets.tables import InputTable, parse_number
from benchtool.digests import compute_digest
from benchtool.errors import BenchtoolError, format_list


def list_clips(directory: Path) -> list[Path]:
    return [path for path in walk_files(directory) if is_media(path)]


def read_class_directories(directory: Path, columns: Columns) -> tuple[InputTable, Roles]:
    """Build a table from paths of the form [PART/]CLASS/FILE. A test clip outside any class is unlabelled.

    An id is a digest of the clip's relative path, and the rows are sorted by id, so that neither an id nor a
    row number reveals the label.
    """
    if not (paths := [path.relative_to(directory) for path in list_clips(directory)]):
        raise build_no_parts_error(directory)
    if named_roles := [role for role in ROLES if getattr(columns, role) not in (None, NONE, role)]:
        raise BenchtoolError(f"{directory} has no table, so --{named_roles[0]}-column does not apply.")
    shared_depth = len(Path(os.path.commonpath([path.parent for path in paths])).parts)
    levels = {path: list(path.parent.parts[shared_depth:]) for path in paths}
    parts = _pop_parts(levels, directory)
    for path, names in levels.items():
        if len(names) > 1 or not (names or parts.get(path) == "test"):
            raise BenchtoolError(
                f"{directory} has no table, and the class of {path} is not clear. Use the layout CLASS/FILE "
                "or PART/CLASS/FILE, or add a metadata.csv with the columns file_name and label."
            )
    rows = [
        {
            "id": f"clip-{compute_digest(path.as_posix())[:12]}",
            "label": "".join(names).lower(),
            "media": path.as_posix(),
        }
        | ({"split": parts[path]} if parts and columns.split != NONE else {})
        for path, names in levels.items()
    ]
    rows.sort(key=lambda row: row["id"])
    classes = sorted({row["label"] for row in rows} - {""}, key=lambda name: (parse_number(name) or 0, name))
    table = InputTable(
        directory, list(rows[0]), rows, list(range(1, len(rows) + 1)), class_names={"label": classes}
    )
    return table, {role: [role] if role in table.columns else [] for role in ROLES}


def _pop_parts(levels: dict[Path, list[str]], directory: Path) -> dict[Path, str]:
    """Remove from `levels` the first level whose directories are all parts, and return each clip's part."""
    for depth in range(min(map(len, levels.values()))):
        names = sorted({directory_names[depth] for directory_names in levels.values()})
        if len(names) > 1 and all(map(is_part_name, names)):
            part_by_name = infer_parts(names)
            if len(set(part_by_name.values())) < len(names):
                raise BenchtoolError(
                    f"{directory} has several directories for one part: {format_list(names)}."
                )
            return {
                path: part_by_name[directory_names.pop(depth)] for path, directory_names in levels.items()
            }
    return {}
