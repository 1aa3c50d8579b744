"""Mapping a function over the cues of a dataset."""

from collections.abc import Callable, Iterator, Sequence

from benchtool.executor import Executor
from benchtool.progress import LARGE_ROW_COUNT
from benchtool.threads import get_core_count

MAX_THREADS = 4
"""Each thread holds one cue's intermediate arrays."""


def map_cues[T, R](
    function: Callable[[T], R], cues: Sequence[T], row_count: int, description: str
) -> Iterator[R]:
    """The results in order. From `LARGE_ROW_COUNT` rows on, they are computed in threads, with progress.

    On smaller arrays NumPy hardly releases the GIL.
    """
    if row_count < LARGE_ROW_COUNT:
        return map(function, cues)
    return Executor(min(get_core_count(), MAX_THREADS)).map(function, cues, description)
