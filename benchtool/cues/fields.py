"""The fields of ids, paths and other codes: directories, separated tokens and fixed character positions."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from operator import itemgetter
from typing import Self

import numpy as np
from scipy import sparse

from benchtool.cues.target import SEED
from benchtool.cues.views import Categories, Words
from benchtool.datasets.corpus import Corpus
from benchtool.scoring.arrays import renumber_codes
from benchtool.scoring.uncertainty import sum_by_group

MAX_FIXED_PARTS = 32
"""How many parts are indexed if all values have the same number of parts."""
MAX_VARIABLE_PARTS = 10
"""How many parts are indexed from each end otherwise."""
MAX_OFFSET = 32
MAX_WINDOW_WIDTH = 3
MAX_FIELD_VALUES = 1000
BLOCK_COUNT = 5

_PATH_COMPONENT = re.compile(r"[^/\\]+")
_TOKEN = re.compile(r"[^\W_]+")
_RUN = re.compile(r"\d+|[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+")
"""A run of digits or of letters, split at camel case."""

Field = tuple[str, Categories]
"""A description of the field's position, and each row's value."""


class Fields(Words):
    """A one-hot encoding of every candidate field. The probe uses one field, selected on its training rows.

    One ridge model over all fields would fit the noise in the others, and miss a label that one field holds.
    """

    def __init__(self, fields: Sequence[Field], cell_codes: np.ndarray, blocks: np.ndarray) -> None:
        self.fields = fields
        """Their codes have an entry for each distinct cell, and not for each row."""
        self.cell_codes = cell_codes
        """Each row's cell."""
        self.blocks = blocks
        """Each row's random block. Rows of one group share a block."""

    @classmethod
    def from_cells(cls, cells: Categories, groups: np.ndarray | None = None) -> Self:
        """The distinct fields of `cells` whose values repeat. No label is read."""
        row_count = len(cells.codes)
        max_value_count = min(row_count // 2, len(cells.names) - 1, MAX_FIELD_VALUES)
        unique_fields: dict[bytes, Field] = {}
        for name, values in _extract_fields(Categories(np.arange(len(cells.names)), cells.names)):
            if 1 < len(values.names) <= max_value_count:
                compact = Categories(values.codes.astype(np.int16), values.names)
                unique_fields.setdefault(compact.codes.tobytes(), (name, compact))
        groups = np.arange(row_count) if groups is None else groups
        blocks = np.random.default_rng(SEED).permutation(groups.max() + 1)[groups] % BLOCK_COUNT
        return cls(list(unique_fields.values()), cells.codes, blocks)

    @cached_property
    def vocabulary(self) -> list[str]:
        return [f"{name} = {value}" for name, values in self.fields for value in values.names]

    @cached_property
    def present(self) -> sparse.csr_array:
        matrix, indices = self.get_distinct_rows()
        return matrix[indices]

    @property
    def varies(self) -> bool:
        return bool(self.fields)

    def get_distinct_rows(self) -> tuple[sparse.csr_array, np.ndarray]:
        cell_count = self.cell_codes.max() + 1
        indices, offset = np.empty((len(self.fields), cell_count), np.int32), 0
        for field_indices, (_, values) in zip(indices, self.fields, strict=True):
            np.add(values.codes, np.int32(offset), out=field_indices)
            offset += len(values.names)
        starts = np.arange(cell_count + 1, dtype=np.int32) * len(self.fields)
        data = np.ones(indices.size, np.float32)
        return sparse.csr_array((data, indices.T.ravel(), starts), (cell_count, offset)), self.cell_codes

    def select_field(self, rows: np.ndarray, response: np.ndarray) -> Field:
        """The field with the least leave-one-block-out squared error for `response`, (len(rows), outputs).

        A field therefore gains nothing by identifying a row or a group.
        """
        # Rows with the same cell and block are summed once, for all fields.
        pairs, pair_codes = renumber_codes(self.cell_codes.take(rows) * BLOCK_COUNT + self.blocks.take(rows))
        pair_cells, pair_blocks = np.divmod(pairs, BLOCK_COUNT)
        pair_counts, pair_sums = np.bincount(pair_codes).astype(float), sum_by_group(pair_codes, response)

        def compute_error_reduction(field: Field) -> float:
            values = field[1]
            codes, size = (
                values.codes.take(pair_cells) * BLOCK_COUNT + pair_blocks,
                len(values.names) * BLOCK_COUNT,
            )
            sums = sum_by_group(codes, pair_sums, size).T.reshape(-1, len(values.names), BLOCK_COUNT)
            counts = np.bincount(codes, pair_counts, size).reshape(-1, BLOCK_COUNT)
            means = (sums.sum(-1, keepdims=True) - sums) / (counts.sum(-1, keepdims=True) - counts + 2)
            return float((means * (2 * sums - counts * means)).sum())

        name, values = max(self.fields, key=compute_error_reduction)
        return name, Categories(values.codes.take(self.cell_codes).astype(np.intp), values.names)

    def predict(self, train: np.ndarray, test: np.ndarray, response: np.ndarray) -> np.ndarray:
        _, values = self.select_field(train, response)
        return values.predict(train, test, response)


def get_media_paths(corpus: Corpus) -> list[str]:
    """Each item's media path relative to the directory that all share, or '' if it has no clip."""
    paths = [item.clip.files[-1].as_posix() if item.clip else "" for item in corpus.utterances]
    prefix = os.path.commonprefix([path for path in paths if path])  # noqa: RUF071 (cut at "/" below)
    return [path[prefix.rfind("/") + 1 :] for path in paths]


def _extract_fields(cells: Categories) -> Iterator[Field]:
    """Coarse fields come first, so that the plainest description of equivalent fields is kept."""
    components = [("", cells)]
    if any("/" in cell or "\\" in cell for cell in cells.names):
        components = list(_split_field(("", cells), _PATH_COMPONENT, "path component"))
        yield from components
    tokens = [token for component in components for token in _split_field(component, _TOKEN, "field")]
    yield from tokens
    for token in tokens:
        yield from _split_field(token, _RUN, "part")
    for token in tokens:
        yield from _extract_character_windows(token)


def _split_field(field: Field, pattern: re.Pattern[str], unit: str) -> Iterator[Field]:
    """The matches of `pattern` by their index, counted also from the end if their number varies."""
    name, values = field
    if len(values.names) < 2:
        return
    matches = list(map(pattern.findall, values.names))
    counts = set(map(len, matches))
    suffix = f" of {name}" if name else ""
    part_count = min(max(counts), MAX_FIXED_PARTS if len(counts) == 1 else MAX_VARIABLE_PARTS)
    padding = [""] * part_count
    from_start = [parts + padding for parts in matches] if len(counts) > 1 else matches
    from_end = [padding + parts for parts in matches] if len(counts) > 1 else []
    for index in range(part_count):
        yield f"{unit} {index + 1}{suffix}", values.map_names(map(itemgetter(index), from_start))
        if from_end:
            last_parts = map(itemgetter(-1 - index), from_end)
            yield f"{unit} {index + 1} from the end{suffix}", values.map_names(last_parts)


def _extract_character_windows(field: Field) -> Iterator[Field]:
    """Each short substring at a fixed offset, counted also from the end if the length varies."""
    name, values = field
    if len(values.names) < 3:
        return
    lengths = set(map(len, values.names))
    length = min(max(lengths), MAX_OFFSET)
    forward = _encode_characters(values.names, length)
    backward = (
        _encode_characters([value[::-1] for value in values.names], length) if len(lengths) > 1 else None
    )
    for width in range(1, MAX_WINDOW_WIDTH + 1):
        for start in range(length - width + 1):
            stop = start + width
            position = f"character {stop}" if width == 1 else f"characters {start + 1}-{stop}"
            yield f"{position} of {name}", _map_to_window(values, forward[start:stop], slice(start, stop))
            if backward is not None:
                window = _map_to_window(values, backward[start:stop], slice(-stop, -start or None))
                yield f"{position} from the end of {name}", window


def _encode_characters(texts: Sequence[str], length: int) -> np.ndarray:
    """(length, texts): a small code for each of the first characters. A shorter text is padded."""
    code_points = np.array(texts, f"U{length}").view(np.uint32).reshape(-1, length)
    return np.array([renumber_codes(column)[1] for column in code_points.T], np.int32)


def _map_to_window(values: Categories, characters: np.ndarray, window: slice) -> Categories:
    """`values.map_names` with `window` of each name, whose `_encode_characters` are `characters`."""
    keys = np.ravel_multi_index(tuple(characters), tuple(characters.max(1) + 1))
    used_keys, codes = renumber_codes(keys)
    first_indices = np.full(len(used_keys), len(codes))
    np.minimum.at(first_indices, codes, np.arange(len(codes)))
    order = first_indices.argsort()
    names = [values.names[index][window] for index in first_indices[order].tolist()]
    return Categories(order.argsort().take(codes).take(values.codes), names)
