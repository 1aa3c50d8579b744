"""The result of `write_report`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchtool.leaderboard.audio_gain import get_audio_verdict
from benchtool.leaderboard.board import Board
from benchtool.leaderboard.cleaning_effect import CleaningEffect
from benchtool.report.index import INDEX_FILE, is_indexed
from benchtool.result import Result
from benchtool.splits.staleness import BALANCED_PART

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class Report(Result):
    boards: list[Board]
    paths: dict[str, Path]
    """Under 'html', 'markdown' and 'latex'; 'KIND_csv' for a kind of table; 'csv' for `cleaning_effects`."""
    cleaning_effects: list[CleaningEffect] = field(default_factory=list)

    @property
    def index(self) -> Path | None:
        """The page that links every report of the workspace."""
        directory = self.paths["html"].parent
        return directory / INDEX_FILE if is_indexed(directory) else None

    def describe(self) -> str:
        run_count = sum(len(board.entries) for board in self.boards)
        return f"{run_count} run(s), in {self.paths['html']}. {self.boards[0].conclusion}"

    def plots(self) -> "dict[str, Figure]":
        """The page's plots by name. Those of later tables end in the table's number."""
        from benchtool.leaderboard.plots import plot_boards

        return {plot.name: plot.figure for _, plot in plot_boards(self.boards)}

    def plot(self) -> "Figure":
        """The first table's scores with their intervals."""
        from benchtool.leaderboard.plots import plot_board_scores

        return plot_board_scores(self.boards[0]).figure

    def to_rows(self) -> list[dict[str, Any]]:
        return [
            {key: run[key] for key in ("title", "dataset", "split")}
            | run["metrics"]
            | dict(zip(("low", "high"), run["intervals"][run["headline"]], strict=True))
            | {key: run[key] for key in ("rank", "p_holm", "tied_with_best")}
            | ({"balanced": run["metrics_balanced"][run["headline"]]} if "metrics_balanced" in run else {})
            | {"seeds": len(run["seeds"]), "run": run["run"], "superseded": run["superseded"]}
            for run in self.to_dict()["runs"]
        ]

    def to_dict(self) -> dict[str, Any]:
        runs = [
            {"title": title, "table": number, **evaluation.to_dict()}
            | {
                "rank": ranking.rank,
                "p_holm": ranking.p,
                "tied_with_best": ranking.is_tied or ranking.rank == 1,
                "rank_balanced": board.rankings[BALANCED_PART][index].rank
                if BALANCED_PART in board.rankings
                else None,
                "audio_verdict": get_audio_verdict(evaluation.figures),
                "quoted_score": (nearest := board.get_nearest_quote(evaluation))
                and nearest.get_value(board.metric),
            }
            for number, board in enumerate(self.boards, 1)
            for index, ((title, evaluation), ranking) in enumerate(
                zip(board.entries, board.rankings["test"], strict=False)
            )
        ]
        quoted = [
            {
                "table": number,
                **vars(quote),
                "figures": {name: float(value) for name, value in quote.figures.items()},
            }
            for number, board in enumerate(self.boards, 1)
            for quote in board.quotes
        ]
        conclusions = [board.conclusion for board in self.boards]
        return {
            "runs": runs,
            "answers": conclusions,
            "quoted": quoted,
            "cleaning": [row for effect in self.cleaning_effects for row in effect.rows],
            "reports": self.paths,
            "index": self.index,
        }
