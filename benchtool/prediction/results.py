"""The result of `predict`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchtool.datasets.tables import write_table
from benchtool.result import Result
from benchtool.runs.run import Run


@dataclass(frozen=True, repr=False)
class Predictions(Result):
    run: Run
    rows: list[dict[str, Any]]
    """`id`, `text` and `prediction`; for classes also `confidence`, and each class's probability."""
    left_out: dict[str, str]

    def describe(self) -> str:
        return f"{len(self.rows):,} prediction(s) by {self.run.name}"

    def to_rows(self) -> list[dict[str, Any]]:
        return self.rows

    def to_dict(self) -> dict[str, Any]:
        run_json = self.run.to_json()
        description = {key: run_json[key] for key in ("dataset", "source", "model", "preset")}
        return description | {"run": self.run.name, "predictions": self.rows, "left_out": self.left_out}

    def write(self, path: Path) -> None:
        write_table(path, list(self.rows[0]), (list(row.values()) for row in self.rows))
