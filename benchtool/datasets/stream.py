"""One modality's feature arrays for a corpus, and the time span of each step."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol, Self

import numpy as np

from benchtool.digests import compute_digest

Steps = Literal["words", "time", "utterance"]
"""The unit of a row: one of `Utterance.tokens`, an equal interval of the clip, or the whole item."""

CLIP_STREAMS = ("audio", "speech", "video", "waveform")
MODALITIES = ("text", "audio", "video")


class ArrayStore(Protocol):
    """Arrays of shape (steps, width) by key, in memory or on disk. `settings` describe their encoder."""

    settings: dict[str, Any]

    def __contains__(self, key: str, /) -> bool: ...

    def __getitem__(self, key: str, /) -> np.ndarray: ...

    def shape(self, key: str) -> tuple[int, ...]: ...

    def extend(
        self, items: Iterable[tuple[str, np.ndarray]], arrays_per_shard: int | None = None
    ) -> None: ...


class InMemoryArrayStore(dict[str, np.ndarray]):
    """An `ArrayStore` backed by a dictionary."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.settings = dict(settings)

    def shape(self, key: str) -> tuple[int, ...]:
        return self[key].shape

    def extend(self, items: Iterable[tuple[str, np.ndarray]], arrays_per_shard: int | None = None) -> None:
        self.update(items)


@dataclass(frozen=True)
class Stream:
    """Arrays of shape (steps, width) by item id."""

    arrays: ArrayStore
    keys: Mapping[str, str]
    """Each item's key in `arrays`."""
    steps: Steps = "words"
    is_word: Mapping[str, tuple[bool, ...]] = field(default_factory=dict)
    """For a stream with steps between and around the words, which steps are words."""

    @classmethod
    def from_arrays(cls, arrays_by_id: Mapping[str, np.ndarray], steps: Steps = "time") -> Self:
        """A stream in memory, from arrays by item id."""
        arrays = InMemoryArrayStore({"steps": steps, "origin": "memory"})
        arrays.extend(
            (item_id, np.atleast_2d(np.asarray(array, np.float32))) for item_id, array in arrays_by_id.items()
        )
        return cls(arrays, {item_id: item_id for item_id in arrays_by_id}, steps)

    def __getitem__(self, item_id: str) -> np.ndarray:
        return self.arrays[self.keys[item_id]]

    def __contains__(self, item_id: str) -> bool:
        """Whether the item has features. An unreadable clip is stored with no steps."""
        return item_id in self.keys and self.keys[item_id] in self.arrays and self.get_length(item_id) > 0

    def get_length(self, item_id: str) -> int:
        return self.arrays.shape(self.keys[item_id])[0]

    @property
    def missing(self) -> dict[str, str]:
        """The keys that have no array yet, each with the id of one item that has it."""
        return {key: item_id for item_id, key in self.keys.items() if key not in self.arrays}

    @property
    def width(self) -> int:
        # An unreadable clip has no width. The tree of a one-word line has no edges, but has one.
        return next(
            filter(None, (self.arrays.shape(key)[1] for key in self.keys.values() if key in self.arrays))
        )

    @property
    def values(self) -> int:
        """The total number of elements in its arrays."""
        return self.width * sum(self.arrays.shape(key)[0] for key in self.keys.values() if key in self.arrays)

    @property
    def schema(self) -> dict[str, Any]:
        """The encoder settings and the width. A trained model accepts only features with its schema."""
        return {key: value for key, value in self.arrays.settings.items() if key != "import"} | {
            "width": self.width
        }

    @property
    def digest(self) -> str:
        """Changes with the values, and not with the name or path of the file that they were imported from."""
        settings = self.arrays.settings
        return compute_digest(settings.get("import") or settings, self.steps, self.keys)

    def load_into_memory(self) -> Self:
        store = InMemoryArrayStore(self.arrays.settings)
        store.extend((key, self.arrays[key]) for key in self.keys.values() if key in self.arrays)
        return replace(self, arrays=store)


@functools.lru_cache(4096)
def compute_spans(steps: int, is_word: tuple[bool, ...] | None = None) -> np.ndarray:
    """float32 (steps, 2). Steps of two streams are simultaneous when their spans overlap.

    Words, or the frames of an unaligned stream, divide 0 to 1 equally. The nth gap lies at n to n + 1,
    where it overlaps the same gap of another stream and no word. A single step overlaps every step of the
    other streams.
    """
    if steps == 1:
        return np.array([[0, 1e6]], np.float32)
    word_mask = np.ones(steps, bool) if is_word is None else np.array(is_word)
    ends = np.where(word_mask, word_mask.cumsum() / word_mask.sum(), (~word_mask).cumsum() + 1)
    return np.stack([ends - np.where(word_mask, 1 / word_mask.sum(), 1), ends], 1).astype(np.float32)
