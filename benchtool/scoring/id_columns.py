"""Finding the item ids in a table of predictions."""

import re
from collections.abc import Iterable
from dataclasses import replace

from benchtool.datasets.corpus import Corpus
from benchtool.datasets.readers.ids import ID_SEPARATOR, build_id_matcher
from benchtool.datasets.tables import InputTable, parse_number
from benchtool.errors import BenchtoolError, format_list

_ID_NAME = re.compile(r"(?:\w+_)?(?:id|key)|uid|idx|index")


def normalize_id_column(table: InputTable, corpus: Corpus) -> InputTable:
    """`table` with a column `id` that spells the ids as `corpus` does, where they match its items.

    Without `id`, the column is the one in which most cells are the corpus's ids. Numbers count only under a
    name such as `sample_id`, since labels and folds are numbers too.
    """
    # Items that were left out can have predictions too.
    placeholders = [replace(corpus.utterances[0], id=item_id) for item_id in corpus.left_out]
    match_id = build_id_matcher(
        replace(corpus, utterances=[*corpus.utterances, *corpus.unlabelled, *placeholders])
    )
    candidates = {
        name: [row[name] for row in table.rows]
        for name in (["id"] if "id" in table.columns else table.columns)
    }
    if "id" not in candidates and {"video_id", "clip_id"} <= candidates.keys():
        candidates["video_id and clip_id"] = [
            f"{row['video_id']}{ID_SEPARATOR}{row['clip_id']}" for row in table.rows
        ]
    id_columns = {}
    for name, cells in candidates.items():
        matches = [
            match_id(cell) if _ID_NAME.fullmatch(name) or parse_number(cell) is None else None
            for cell in cells
        ]
        if name == "id" or sum(map(bool, matches)) > len(cells) / 2:
            id_columns[name] = tuple(match or cell for match, cell in zip(matches, cells, strict=True))
    if len(set(id_columns.values())) != 1:
        problem = (
            f"the columns {format_list(id_columns)} all hold ids of"
            if id_columns
            else "no other column holds the ids of"
        )
        raise BenchtoolError(
            f"{table.path} has no column 'id', and {problem} {corpus.name}, such as "
            f"{corpus.utterances[0].id}. Name the right column id. It has: {format_list(table.columns, 20)}."
        )
    return set_ids(table, id_columns.popitem()[1])


def set_ids(table: InputTable, ids: Iterable[str]) -> InputTable:
    """`table` with `ids` in its first column, `id`. Only the rows that change are copied."""
    rows = [
        row if row.get("id") == item_id else row | {"id": item_id}
        for row, item_id in zip(table.rows, ids, strict=True)
    ]
    return replace(table, columns=list(dict.fromkeys(["id", *table.columns])), rows=rows)
