"""The inputs of a fit: a corpus, its feature streams, and the metadata columns in `shortcuts`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from benchtool.datasets.corpus import Corpus
from benchtool.datasets.stream import MODALITIES, Stream
from benchtool.digests import compute_digest
from benchtool.features.encoder_spec import DISK_STREAMS

MAX_IN_MEMORY_VALUES = 2**26
"""Features with at most this many values are loaded into memory once, for all folds and seeds."""


@dataclass(frozen=True)
class Examples:
    corpus: Corpus
    streams: dict[str, Stream]
    shortcuts: tuple[tuple[str, ...], ...] = ()
    """Each entry is one categorical input: a column, or the combination of several columns."""
    memo: dict[Any, Any] = field(default_factory=dict, repr=False, compare=False)
    """Seed-independent intermediate results, which all fits share."""

    @cached_property
    def modalities(self) -> tuple[str, ...]:
        """The modalities that have feature streams."""
        return tuple(name for name in MODALITIES if name in self.streams)

    @cached_property
    def input_modalities(self) -> tuple[str, ...]:
        """The modalities that the model reads, as features or as a waveform."""
        names = {*self.modalities, *["audio"] * ("waveform" in self.streams)}
        return tuple(name for name in MODALITIES if name in names)

    @cached_property
    def fits_in_memory(self) -> bool:
        value_count = sum(stream.values for name, stream in self.streams.items() if name not in DISK_STREAMS)
        return value_count <= MAX_IN_MEMORY_VALUES

    @property
    def digest(self) -> str:
        """A digest of everything that a fit reads."""
        items = [(item.id, item.label, self.get_categories(item.id)) for item in self.corpus.utterances]
        clusters = self.get_clusters(list(self.corpus.by_id))
        return compute_digest(
            items,
            None if clusters is None else clusters.tolist(),
            {name: stream.digest for name, stream in self.streams.items()},
        )

    def load_into_memory(self) -> Self:
        """A copy whose streams are in memory, if `fits_in_memory`, except `DISK_STREAMS`."""
        streams = {
            name: stream.load_into_memory() if self.fits_in_memory and name not in DISK_STREAMS else stream
            for name, stream in self.streams.items()
        }
        return replace(self, streams=streams)

    def get_labels(self, ids: Sequence[str]) -> np.ndarray:
        dtype = np.int64 if self.corpus.task.is_classification else np.float64
        return np.array([self.corpus.by_id[item_id].label for item_id in ids], dtype)

    def get_clusters(self, ids: Sequence[str]) -> np.ndarray | None:
        """The index of each item's video or dialogue, or None if the corpus has no such groups."""
        if not self._groups_by_id:
            return None
        return np.unique([self._groups_by_id[item_id] for item_id in ids], return_inverse=True)[1]

    @cached_property
    def _groups_by_id(self) -> dict[str, str]:
        column = self.corpus.groups.whole
        return dict(zip(self.corpus.by_id, self.corpus.get_groups(column), strict=True)) if column else {}

    def get_values(self, stream: str, item_id: str) -> np.ndarray:
        """The item's (steps, width) features. The speech encoder's states are appended to each audio step."""
        values = self.streams[stream][item_id]
        if stream == "audio" and "speech" in self.streams:
            states = self.align_speech_rows(item_id, self.streams["speech"][item_id])
            return np.hstack([np.broadcast_to(values, (len(states), values.shape[1])), states])
        return values

    def align_speech_rows(self, item_id: str, rows: np.ndarray) -> np.ndarray:
        """`rows`, one for each speech step of the item, as a row for each step of the audio modality.

        Imported sequences have their own steps, each of which gets the mean row.
        """
        audio = self.streams["audio"]
        if audio.steps != "utterance" and not audio.is_word:
            rows = rows.mean(0, keepdims=True, dtype=np.float32)
        return np.broadcast_to(rows, (max(len(rows), audio.get_length(item_id)), rows.shape[1]))

    def get_word_flags(self, modality: str, item_id: str) -> tuple[bool, ...] | None:
        """Which rows of `get_values` are words. None if the rows divide the item equally."""
        stream = self.streams[modality]
        if modality == "audio" and stream.steps == "utterance":
            stream = self.streams.get("speech", stream)
        return stream.is_word.get(item_id)

    def get_mean(self, stream: str, item_id: str) -> np.ndarray:
        if (mean := self.memo.get((stream, item_id))) is None:
            mean = self.get_values(stream, item_id).mean(0, dtype=np.float32)
            if self.fits_in_memory:
                self.memo[stream, item_id] = mean
        return mean

    def get_lengths(self, ids: Sequence[str]) -> np.ndarray:
        """Each item's step count, summed over the modalities, plus 1."""
        streams = [self.streams[modality] for modality in self.modalities]
        return np.array([1 + sum(stream.get_length(item_id) for stream in streams) for item_id in ids])

    def get_categories(self, item_id: str) -> list[str]:
        """The item's category for each entry of `shortcuts`. A missing column gives an unseen category."""
        metadata = self.corpus.by_id[item_id].meta
        return [repr([(column, metadata.get(column)) for column in columns]) for columns in self.shortcuts]


@dataclass(frozen=True)
class MeanFeatures:
    """A lazy (items, width) matrix of the mean step of each of `ids`. Rows are read when it is sliced."""

    examples: Examples
    stream: str
    ids: Sequence[str]
    transform: Callable[[np.ndarray], np.ndarray] = np.asarray

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: slice) -> np.ndarray:
        means = [self.examples.get_mean(self.stream, item_id) for item_id in self.ids[rows]]
        return self.transform(np.stack(means))
