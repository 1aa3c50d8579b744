"""`write_report`: load runs, group them into boards, and write the leaderboard."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchtool.datasets.service import read_stored_dataset
from benchtool.errors import BenchtoolError
from benchtool.evaluation.figures import compute_run_figures
from benchtool.evaluation.results import Evaluation
from benchtool.leaderboard.board import Board
from benchtool.leaderboard.cleaning_effect import find_cleaning_effects
from benchtool.leaderboard.grouping import build_boards
from benchtool.leaderboard.page import write_leaderboard
from benchtool.leaderboard.quoted import find_nearest_quotes, find_quotes, has_cleaned_features
from benchtool.leaderboard.results import Report
from benchtool.runs.service import find_run, get_superseded_reason, list_finished_runs
from benchtool.splits.service import list_imported_ood_splits
from benchtool.storage.workspace import Workspace

log = logging.getLogger(__name__)


def write_report(
    runs: Sequence[Any] = (),
    *,
    name: str = "leaderboard",
    title: str = "Leaderboard",
    titles: Mapping[str, str] | None = None,
    quoted: bool = False,
    workdir: str | Path | None = None,
) -> Report:
    """Write a leaderboard. Runs share a table only if they are current, and were tested on the same items.

    Args:
        runs: Results or names of runs. By default, all in the workspace. Every finished seed is counted.
        name, title, titles: The stem of the files, the page's heading, and other titles for rows, by run.
        quoted: Add the figures that the papers print for the same models, marked as quoted.

    Example:
        benchtool.write_report([benchtool.evaluate("demo", "ridge")]).to_frame()
    """
    workspace = Workspace.open(workdir)
    selected_runs = [find_run(run, workdir) for run in runs] or list_finished_runs(workdir)
    if not selected_runs:
        raise BenchtoolError(
            f"{workspace.root} has no finished run. Create one with: benchtool evaluate --model mmci"
        )
    evaluations = [
        Evaluation(run, compute_run_figures(run), get_superseded_reason(run))
        for run in {run.folder: run for run in selected_runs}.values()
    ]
    boards = [_add_quotes(board) if quoted else board for board in build_boards(evaluations, titles or {})]
    if quoted and not any(board.quotes for board in boards):
        log.warning("Neither paper has a figure for these models on these datasets, so none is quoted")
    output_directory = (workspace if workdir else Workspace(selected_runs[0].workspace_root)).reports
    effects = find_cleaning_effects(boards)
    return Report(boards, write_leaderboard(boards, effects, title, output_directory, name), effects)


def _add_quotes(board: Board) -> Board:
    workspace, spec = Workspace(board.reference.run.workspace_root), board.reference.run.spec
    if not workspace.has_dataset(spec.dataset):
        return board
    corpus = read_stored_dataset(workspace, spec.dataset)
    is_source_cleaned = has_cleaned_features(corpus)
    runs = [
        (evaluation.run.spec, is_source_cleaned or bool(evaluation.run.manifest.summary.cleaned_from))
        for evaluation in board.evaluations
    ]
    is_imported_split = spec.split in list_imported_ood_splits(corpus)
    reader = corpus.source.reader
    nearest_quotes = {
        evaluation.run.name: find_nearest_quotes(
            reader, run, evaluation.run.manifest.shortcuts, is_imported_split
        )
        for evaluation, run in zip(board.evaluations, runs, strict=True)
    }
    return replace(board, quotes=find_quotes(reader, runs, is_imported_split), nearest_quotes=nearest_quotes)
