"""Progress of long work. The library reports it; whoever calls `set_progress_display` displays it."""

from collections.abc import Callable, Iterable, Sequence, Sized
from itertools import chain
from typing import Any

Display = Callable[[Iterable[Any], str, int | None], Iterable[Any]]

LARGE_ROW_COUNT = 10_000
"""From this many rows on, a pass over a table reports its progress."""

_display: Display | None = None


def set_progress_display(display: Display | None) -> None:
    """Pass every tracked loop through `display(items, description, total)`."""
    global _display
    _display = display


def track[T](items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """Yield `items`, reporting each as one step of `description`."""
    if total is None and isinstance(items, Sized):
        total = len(items)
    return items if _display is None or total == 0 else _display(items, description, total)


def track_rows[T](rows: Sequence[T], description: str) -> Iterable[T]:
    """Yield `rows`, reporting each `LARGE_ROW_COUNT` of them as one step if there are over five steps."""
    starts = range(0, len(rows), LARGE_ROW_COUNT)
    if len(starts) <= 5:
        return rows
    steps = track(starts, f"{description}, in batches of {LARGE_ROW_COUNT:,} rows")
    return chain.from_iterable(rows[start : start + LARGE_ROW_COUNT] for start in steps)
