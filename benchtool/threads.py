"""Thread limits for torch and BLAS, and thread-safe lazy initialisation."""

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Self

from benchtool.errors import BenchtoolError

_thread_count_lock = threading.Lock()
_saved_thread_counts: list[int] = []
"""torch's thread count before each open `limit_to_one_core` block."""


def get_core_count() -> int:
    """The number of cores in this process's affinity mask, limited by OMP_NUM_THREADS."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(core_count, int(limit) or core_count) if limit.isdecimal() else core_count


def limit_blas_to_one_thread() -> AbstractContextManager[object]:
    """A context in which each loaded BLAS library uses one thread."""
    return _create_thread_pool_controller(len(sys.modules)).limit(limits=1, user_api="blas")


@functools.lru_cache(maxsize=1)
def _create_thread_pool_controller(module_count: int) -> Any:
    """A scan of the loaded shared libraries. It is slow, so it is repeated only if `module_count` changes."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def limit_to_one_core() -> Iterator[None]:
    """Keep torch and NumPy to one thread. Small networks lose nothing, and round alike on any machine."""
    import torch

    _saved_thread_counts.append(torch.get_num_threads())
    torch.set_num_threads(1)
    try:
        with limit_blas_to_one_thread():
            yield
    finally:
        torch.set_num_threads(_saved_thread_counts.pop())


@contextmanager
def restore_all_cores() -> Iterator[None]:
    """Restore torch's thread count within a `limit_to_one_core` block."""
    import torch

    thread_count = torch.get_num_threads()
    torch.set_num_threads(_saved_thread_counts[0] if _saved_thread_counts else thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


def limit_torch_in_current_thread() -> None:
    """Keep torch to one core in this thread of a pool, and leave the other threads as they are."""
    import torch

    with _thread_count_lock:
        if (thread_count := torch.get_num_threads()) > 1:
            torch.set_num_threads(1)
            # That also became the default of new threads, so another thread puts the default back.
            reset_thread = threading.Thread(target=torch.set_num_threads, args=(thread_count,))
            reset_thread.start()
            reset_thread.join()


class Lazy[T]:
    """`factory(*arguments)`, called once when first needed.

    Pickling stores the factory, not the loaded object.
    """

    def __init__(self, factory: Callable[..., T], *arguments: Any) -> None:
        self._factory, self._arguments = factory, arguments
        self._lock = threading.Lock()
        self._value: T | BenchtoolError | None = None

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        return type(self), (self._factory, *self._arguments)

    def __call__(self) -> T:
        with self._lock:
            if self._value is None:
                try:
                    self._value = self._factory(*self._arguments)
                except BenchtoolError as error:
                    self._value = error
        if isinstance(self._value, BenchtoolError):
            raise self._value
        return self._value
