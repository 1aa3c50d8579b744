"""`Run`: the layout of a run's directory, and its tables of predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from benchtool.datasets.corpus import Corpus, Task
from benchtool.datasets.split import Fold
from benchtool.datasets.tables import read_table, write_table
from benchtool.errors import BenchtoolError
from benchtool.runs.manifest import RunManifest
from benchtool.runs.spec import RunSpec
from benchtool.scoring.pooled import PooledPredictions
from benchtool.scoring.predictions import (
    format_labels,
    get_probability_columns,
    read_column,
    read_probabilities,
)
from benchtool.scoring.unanswered import UNANSWERED_STATUSES, PooledAnswers
from benchtool.scoring.uncertainty import ScoredItems

MANIFEST_FILE, SPLIT_FILE, RESULT_FILE = "run.json", "split.json", "result.json"
WEIGHTS_FILE, HISTORY_FILE, PREDICTIONS_FILE = "weights.safetensors", "history.csv", "predictions.csv"
UNLABELLED_FILE, REPLIES_FILE = "unlabelled.csv", "replies.csv"
CHECKPOINT_DIRECTORY, STAGING_DIRECTORY = "unfinished", ".replacement"
FIT_SUMMARY_FILE = "metrics.json"
"""It is written last, so a fit that has it is complete."""


@dataclass(frozen=True, repr=False)
class Run:
    """A run that is stored in `folder`, or is planned to be."""

    folder: Path
    manifest: RunManifest
    folds: list[Fold]

    def __repr__(self) -> str:
        return f"<Run {self.name}>"

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def spec(self) -> RunSpec:
        return self.manifest.spec

    @property
    def task(self) -> Task:
        return self.manifest.task

    @property
    def workspace_root(self) -> Path:
        return self.folder.parent.parent

    @property
    def seeds(self) -> list[int]:
        """The seeds whose every fold is finished."""
        started_seeds = sorted(int(path.name.removeprefix("seed-")) for path in self.folder.glob("seed-*"))
        return [seed for seed in started_seeds if not self.find_missing_fits([seed], with_weights=False)]

    @property
    def modification_times(self) -> tuple[int, ...]:
        """They change when a fit is added or trained again."""
        return tuple(
            (directory / FIT_SUMMARY_FILE).stat().st_mtime_ns for directory in self.list_fit_directories()
        )

    def get_fit_directory(self, seed: int, fold_index: int) -> Path:
        return self.folder / f"seed-{seed}" / f"fold-{fold_index + 1}"

    def list_fit_directories(self, *seeds: int) -> list[Path]:
        """The directories of the fits of `seeds`, or of every finished seed."""
        return [
            self.get_fit_directory(seed, index)
            for seed in seeds or self.seeds
            for index in range(len(self.folds))
        ]

    def find_missing_fits(self, seeds: Sequence[int], with_weights: bool) -> list[tuple[int, int]]:
        """The seed and fold index of each fit that is not stored."""
        file_names = (FIT_SUMMARY_FILE, WEIGHTS_FILE) if with_weights else (FIT_SUMMARY_FILE,)
        return [
            (seed, index)
            for seed in seeds
            for index in range(len(self.folds))
            if not all((self.get_fit_directory(seed, index) / name).is_file() for name in file_names)
        ]

    def list_generated_paths(self) -> list[Path]:
        """The files and directories that benchtool wrote, starting with the manifest."""
        fit_files = (FIT_SUMMARY_FILE, WEIGHTS_FILE, HISTORY_FILE, PREDICTIONS_FILE, CHECKPOINT_DIRECTORY)
        patterns = (
            *(MANIFEST_FILE, SPLIT_FILE, RESULT_FILE, UNLABELLED_FILE, REPLIES_FILE, STAGING_DIRECTORY),
            f"seed-*/{PREDICTIONS_FILE}",
            *(f"seed-*/fold-*/{name}" for name in fit_files),
        )
        return [path for pattern in patterns for path in self.folder.glob(pattern)]

    def check_finished(self) -> None:
        if not self.seeds:
            raise BenchtoolError(f"The run {self.name} is not finished. Repeat its command to resume it.")

    def to_json(self) -> dict[str, Any]:
        """The keys that describe the run in every JSON result."""
        spec, unlabelled_path = self.spec, self.folder / UNLABELLED_FILE
        return {
            **asdict(self.manifest.summary),
            "model": spec.model.name,
            "preset": spec.preset,
            "overrides": spec.overrides,
            "tuned": list(spec.tuned),
            "modalities": list(spec.modalities),
            "shortcuts": list(self.manifest.shortcuts),
            "split": spec.split,
            "test_on": spec.test_on,
            "features": self.manifest.features,
            "debias": spec.objective and spec.objective.name,
            "debias_on": list(spec.debias_on),
            "run": self.name,
            "folder": self.folder,
            **({"unlabelled": unlabelled_path} if unlabelled_path.is_file() else {}),
        }

    def read_predictions(self, seeds: Sequence[int] | None, corpus: Corpus | None) -> PooledPredictions:
        """The pooled predictions of `seeds`, or of every finished seed. `corpus` supplies the groups."""
        if not seeds:
            self.check_finished()
        seeds, task, probability_columns = (
            list(seeds or self.seeds),
            self.task,
            get_probability_columns(self.task),
        )
        tables_by_seed = [
            [
                read_table(directory / PREDICTIONS_FILE, ["id"], probability_columns)
                for directory in self.list_fit_directories(seed)
            ]
            for seed in seeds
        ]
        first_tables = tables_by_seed[0]
        statuses = [
            np.array([_pop_status(row) for table in tables for row in table.rows])
            for tables in tables_by_seed
        ]
        columns = {
            name: [
                np.concatenate([read_column(task, table, name) for table in tables])
                for tables in tables_by_seed
            ]
            for name in first_tables[0].columns
            if name not in ("id", "confidence")
            and not name.startswith("p_")
            and all(name in table.columns for table in first_tables)
        }
        probabilities = [[read_probabilities(task, table) for table in tables] for tables in tables_by_seed]
        ids_by_fold = [[row["id"] for row in table.rows] for table in first_tables]
        parts: dict[str, np.ndarray] = {
            part: np.concatenate(
                [np.isin(ids, fold[part]) for ids, fold in zip(ids_by_fold, self.folds, strict=True)]
            )
            for part in ("test", "test_ood")
            if part in self.folds[0]
        }
        labels = columns.pop("label")[0]
        if not (task.classes or task.scale):  # Format 1 did not record the range of scores.
            task = replace(task, scale=(float(min(labels)), float(max(labels))))
        all_ids = [item_id for ids in ids_by_fold for item_id in ids]
        pooled = PooledPredictions(
            ScoredItems(task, all_ids, labels, signs_only=self.manifest.signs_only).with_groups_from(corpus),
            columns,
            parts,
            seeds,
            np.repeat(np.arange(1, len(ids_by_fold) + 1), [len(ids) for ids in ids_by_fold]),
            [] if probabilities[0][0] is None else [np.concatenate(arrays) for arrays in probabilities],  # type: ignore[arg-type]
            split_folds=self.folds,
        )
        return PooledAnswers.from_predictions(pooled, statuses) if self.manifest.is_external else pooled


def _pop_status(row: dict[str, str]) -> str:
    """The status in an unanswered row's `prediction`, which becomes a readable placeholder. Else empty."""
    if (status := row["prediction"]) not in UNANSWERED_STATUSES:
        return ""
    row["prediction"] = row["label"]
    return status


def read_history(fit_directory: Path) -> dict[str, list[float]]:
    """Each column of a fit's training history."""
    table = read_table(fit_directory / HISTORY_FILE, ["epoch"])
    return {column: [float(row[column]) for row in table.rows] for column in table.columns}


def write_predictions(
    fit_directory: Path,
    task: Task,
    ids: Sequence[str],
    columns: Mapping[str, np.ndarray],
    probabilities: np.ndarray | None,
    statuses: Sequence[str] = (),
) -> None:
    """A status that is not empty is written instead of its item's prediction."""
    cells: dict[str, Any] = {"id": ids} | {
        name: format_labels(task, column) for name, column in columns.items()
    }
    if any(statuses):
        cells["prediction"] = [
            status or cell for status, cell in zip(statuses, cells["prediction"], strict=True)
        ]
    if probabilities is not None:
        rounded = probabilities.astype(float).round(6)
        cells["confidence"] = rounded.max(1).tolist()
        cells |= dict(zip(get_probability_columns(task), rounded.T.tolist(), strict=True))
    write_table(fit_directory / PREDICTIONS_FILE, list(cells), zip(*cells.values(), strict=True))
