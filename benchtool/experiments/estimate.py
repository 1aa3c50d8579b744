"""The estimated time and disk space of a recipe's remaining fits."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from benchtool.errors import BenchtoolError
from benchtool.result import Result


class CostEstimate(NamedTuple):
    """The cost of one run's remaining fits."""

    fits: int = 0
    seconds: float | None = 0.0
    """On this machine. None if the fits run elsewhere."""
    bytes: int = 0


@dataclass(frozen=True, repr=False)
class RecipeEstimate(Result):
    rows: list[tuple[str, CostEstimate]]
    """Each trained row's title, and the cost of its remaining fits."""
    free_bytes: int

    @property
    def total(self) -> CostEstimate:
        costs = [cost for _, cost in self.rows]
        durations = [cost.seconds for cost in costs if cost.seconds is not None]
        seconds = sum(durations) if len(durations) == len(costs) else None
        return CostEstimate(sum(cost.fits for cost in costs), seconds, sum(cost.bytes for cost in costs))

    def describe(self) -> str:
        fits, seconds, byte_count = self.total
        if not fits:
            return "There is no fit left to train."
        if seconds is None:
            return f"{fits:,} fit(s) are left to train. Their time and disk are not estimated for a cluster."
        return (
            f"Estimate: {fits:,} fit(s) are left to train, in about {format_duration(seconds)}. "
            f"They need about {format_size(byte_count)} of disk, and {format_size(self.free_bytes)} are free."
        )

    def check_disk_space(self) -> None:
        """Raise if the estimate exceeds `free_bytes`."""
        if self.total.bytes > self.free_bytes:
            raise BenchtoolError(
                f"{self.describe()} Free disk space, or store only the scores with --no-keep-weights."
            )

    def to_rows(self) -> list[dict[str, Any]]:
        return [{"title": title, **cost._asdict()} for title, cost in self.rows]

    def to_dict(self) -> dict[str, Any]:
        return {"estimate": self.total._asdict(), "free_bytes": self.free_bytes, "rows": self.to_rows()}


def format_duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for unit, unit_seconds in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:,.0f} {unit}"
    return f"{seconds:,.0f} seconds"


def format_size(byte_count: int) -> str:
    return f"{byte_count / 1e9:,.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:,.1f} MB"
