"""Whether audio improves each run's score on the balanced items."""

from collections.abc import Mapping
from typing import Any

from benchtool.evaluation.balanced_scores import describe_balanced_items
from benchtool.leaderboard.board import Board
from benchtool.report.formatting import (
    describe_inputs,
    describe_interval_method,
    format_change,
    format_metric_name,
    format_score,
    get_improvement_sign,
)
from benchtool.report.tables import ReportTable, assemble_table, flatten_change
from benchtool.splits.staleness import BALANCED_PART


def get_audio_verdict(figures: Mapping[str, Any]) -> str | None:
    """None unless the run has balanced predictions with shuffled audio, and a text probe.

    A loss under shuffling shows only that the model reads the audio, so 'helps' also requires a gain over
    the text probe.
    """
    shuffled, over_text_probe = _get_changes(figures)
    if not shuffled or not over_text_probe:
        return None
    shuffled_sign, probe_sign = (
        get_improvement_sign(figures["headline"], change["interval"])
        for change in (shuffled, over_text_probe)
    )
    if shuffled_sign < 0:
        return "helps" if probe_sign > 0 else "used"
    return "hurts" if shuffled_sign > 0 else "no effect shown"


def build_audio_table(board: Board) -> ReportTable:
    """A row for each run that has an audio verdict. The table has no rows without balanced items."""
    metric, rows, records = board.metric, [], []
    for index in board.get_ranked_indices() if BALANCED_PART in board.rankings else ():
        title, evaluation = board.entries[index]
        figures, inputs = evaluation.figures, describe_inputs(evaluation.to_dict())
        if not (verdict := get_audio_verdict(figures)):
            continue
        shuffled, over_text_probe = _get_changes(figures)
        score = figures["metrics_balanced"][metric]
        probe_score = figures["floors_balanced"]["text_probe"][metric]
        rows.append(
            {
                "Model": title,
                "Inputs": inputs,
                "Balanced": format_score(metric, score),
                "Change, audio shuffled": format_change(metric, shuffled),
                "Text probe": format_score(metric, probe_score),
                "Model − text probe": format_change(metric, over_text_probe),
                "Audio": verdict,
            }
        )
        records.append(
            {"model": title, "inputs": inputs, "metric": metric, "balanced": score}
            | flatten_change("audio_shuffled", shuffled)
            | {"text_probe": probe_score}
            | flatten_change("over_text_probe", over_text_probe)
            | {"audio_verdict": verdict, "run": evaluation.run.name}
        )
    if not rows:
        return ReportTable([], [])
    return assemble_table(list(rows[0]), [rows], _build_caption(board), records)


def _get_changes(figures: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The balanced score's change with shuffled audio, and its gain over the text probe. Empty if unknown."""
    return (
        figures.get("shuffled_balanced", {}).get("audio", {}),
        figures.get("over_floors_balanced", {}).get("text_probe", {}),
    )


def _build_caption(board: Board) -> str:
    figures = board.reference.figures
    caption = (
        f"{board.heading}: {format_metric_name(board.metric)} on "
        f"{describe_balanced_items(figures['balanced'])}. Shuffled audio is that of another test item. The "
        "text probe is a ridge regression on the text features. Differences are paired, with 95% intervals "
        f"from {describe_interval_method(figures)}, not corrected for the number of runs. Audio "
        '"helps" if shuffling it makes the score significantly worse and the model significantly beats the '
        'text probe, is "used" if only the first holds, and "hurts" if shuffling significantly improves the '
        "score."
    )
    if any("laughter" in evaluation.run.manifest.shortcuts for evaluation in board.evaluations):
        caption += " These clips are uncleaned, so a gain from audio may come from the laugh track."
    return caption
