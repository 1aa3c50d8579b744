"""Persistent ids for the rows of a table that has no id column."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from benchtool.datasets.corpus import Corpus, Utterance
from benchtool.datasets.readers.columns import Roles
from benchtool.datasets.readers.row_matching import ContentColumns, Row, match_rows
from benchtool.datasets.table_formats import INDEX_COLUMN
from benchtool.datasets.tables import InputTable, collapse_whitespace

_ZERO_FRACTION = re.compile(r"(?<=\d)\.0+$")


@dataclass
class IdRegistry:
    """Every id that a table's rows have had, so that an item keeps its id and no other item gets it.

    On the first read, an item's id is its row number. `assign_ids` updates the registry in place.
    """

    rows: dict[str, Row] = field(default_factory=dict)
    """By id, the item's cells when it was last read. Deleted items stay."""
    numberings: list[dict[str, str]] = field(default_factory=list)
    """For each version of the table, oldest first, the id of the item at each row number."""
    previous: Corpus | None = None
    """The stored corpus. Its items keep their ids if it was stored without a registry."""
    is_used: bool = False
    """Whether the latest read took its ids from this registry."""

    def assign_ids(self, table: InputTable, roles: Roles, row_numbers: list[str]) -> list[str]:
        """The id of each row. `row_numbers` has each row's number, such as `7` or `test_7`."""
        if not self.rows and self.previous:
            self._import_corpus(self.previous, roles)
        rows = [normalize_row(row, roles) for row in table.rows]
        self._follow_renamed_columns(rows, roles)
        active_ids = list(self.numberings[-1].values()) if self.numberings else []
        known_ids = list(dict.fromkeys([*active_ids, *self.rows]))
        clip_columns = roles["media"] and [*roles["media"], *roles["start"], *roles["end"]]
        content = ContentColumns(roles["text"], clip_columns, [*roles["label"], *roles["split"]])
        old_rows = [self.rows[item_id] for item_id in known_ids]
        matches = match_rows(old_rows, len(active_ids), rows, content) if old_rows else {}

        suffixes = (item_id.rpartition("_")[2] for item_id in (*known_ids, *row_numbers))
        next_number = 1 + max(int(suffix) for suffix in suffixes if suffix.isdecimal())
        ids = []
        for index, row_number in enumerate(row_numbers):
            if index in matches:
                ids.append(known_ids[matches[index]])
            elif row_number not in self.rows:
                ids.append(row_number)
            else:
                ids.append(f"{row_number.rstrip('0123456789')}{next_number}")
                next_number += 1
        self.rows |= dict(zip(ids, rows, strict=True))
        numbering = dict(zip(row_numbers, ids, strict=True))
        self.numberings = [*(earlier for earlier in self.numberings if earlier != numbering), numbering]
        self.is_used = True
        return ids

    def _follow_renamed_columns(self, rows: list[Row], roles: Roles) -> None:
        """Rename each column that `rows` lack to the new column that has most of its values."""
        old_columns = dict.fromkeys(name for row in self.rows.values() for name in row)
        removed = {
            name: {row.get(name) for row in self.rows.values()} for name in old_columns if name not in rows[0]
        }
        renames = {}
        for name in (name for name in rows[0] if name not in old_columns and removed):
            values = {row[name] for row in rows}
            old_name = max(removed, key=lambda old: len(removed[old] & values))
            # The text is always compared, so that an unrelated table matches nothing.
            if 2 * len(removed[old_name] & values) > len(values) or name in roles["text"]:
                renames[old_name] = name
                del removed[old_name]
        if renames:
            self.rows = {
                item_id: {renames.get(name, name): cell for name, cell in row.items()}
                for item_id, row in self.rows.items()
            }

    def _import_corpus(self, corpus: Corpus, roles: Roles) -> None:
        """Reconstruct the rows that `corpus` was read from, as far as its items hold their cells."""
        source = Path(corpus.source.path)
        is_file = source.suffix and not source.is_dir()
        media_root = Path.cwd() if not source.is_absolute() else source.parent if is_file else source

        def reconstruct_row(item: Utterance) -> Row:
            cells = {"text": item.text, "label": "", "media": ""}
            if item.id in corpus.by_id:
                cells["label"] = str(
                    corpus.task.classes[int(item.label)] if corpus.task.classes else item.label
                )
            if item.clip:
                path = item.clip.audio
                cells["media"] = str(
                    path.relative_to(media_root) if path.is_relative_to(media_root) else path
                )
            row = {column: cell for role, cell in cells.items() for column in roles[role]} | item.meta
            return normalize_row(row, roles)

        self.rows = {item.id: reconstruct_row(item) for item in (*corpus.utterances, *corpus.unlabelled)}
        self.numberings = [{item_id: item_id for item_id in self.rows}]


def normalize_row(row: Row, roles: Roles) -> Row:
    """The cells without the differences that saving the table with another program introduces."""
    cells = {
        name: _ZERO_FRACTION.sub("", collapse_whitespace(cell).casefold())
        for name, cell in row.items()
        if name != INDEX_COLUMN
    }
    return cells | {
        name: os.path.normpath(row[name].replace("\\", "/")) for name in roles["media"] if row[name]
    }
