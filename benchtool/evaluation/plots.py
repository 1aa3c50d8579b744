"""Plots of runs: scores with intervals, learning curves and confusion matrices."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from benchtool.report.formatting import (
    format_baseline_inputs,
    format_metric_name,
    get_display_scale,
    get_improvement_sign,
)
from benchtool.report.plots import ACCENT, FAINT, INK, create_figure, truncate_label
from benchtool.runs.run import Run, read_history

PLOT_WIDTH = 5.2
"""In inches: legible on a phone, and in one column of a paper."""
MAX_ANNOTATED_CLASSES = 20
CURVES_CAPTION = (
    "The validation loss of each fit, with a line for each fold and seed. The dot is the selected epoch. "
    "With epochs=auto it is the latest whose loss is within three standard errors of the lowest, since a "
    "smaller difference is noise. With a fixed epoch count it is the lowest."
)


class CaptionedPlot(NamedTuple):
    name: str
    caption: str
    figure: Figure


@dataclass(frozen=True)
class ScoreRow:
    """One row of `plot_scores`."""

    title: str
    score: float
    interval: Sequence[float]
    seed_scores: Sequence[float] = ()
    is_baseline: bool = False
    is_significantly_worse: bool = False


def plot_run(run: Run, figures: Mapping[str, Any]) -> list[CaptionedPlot]:
    """Every plot of one run. `figures` is the result of `compute_run_figures`."""
    metric, title = figures["headline"], run.spec.model.name
    baseline_rows = [
        ScoreRow(
            f"baseline: {name.replace('_', ' ')} ({format_baseline_inputs(name, run.spec.modalities)})",
            scores[metric],
            figures["floor_intervals"][name][metric],
            is_baseline=True,
            is_significantly_worse=get_improvement_sign(metric, figures["over_floors"][name]["interval"]) > 0,
        )
        for name, scores in figures["floors"].items()
        if name != figures["own_baseline"]
    ]
    run_row = ScoreRow(
        title, figures["metrics"][metric], figures["intervals"][metric], figures["by_seed"][metric]
    )
    return [
        plot_scores([run_row, *baseline_rows], metric),
        *plot_learning_curves([(title, run, figures)]),
        *([plot_confusion_matrix(figures)] if "confusion" in figures else []),
    ]


def plot_scores(rows: Sequence[ScoreRow], metric: str) -> CaptionedPlot:
    scale = get_display_scale(metric)
    with create_figure(PLOT_WIDTH, 0.7 + 0.34 * len(rows)) as figure:
        axes = figure.subplots()
        for index, row in enumerate(rows):
            color = FAINT if row.is_baseline else ACCENT
            axes.plot(
                scale * np.array(row.interval),
                [index, index],
                color=color,
                alpha=0.4,
                lw=4,
                solid_capstyle="butt",
            )
            axes.plot(scale * np.array(row.seed_scores), [index] * len(row.seed_scores), "|", color=INK)
            fill_color = "white" if row.is_significantly_worse else color
            axes.plot(scale * row.score, index, "o", color=color, mfc=fill_color)
        axes.set_yticks(range(len(rows)), [truncate_label(row.title, 26, 2) for row in rows])
        axes.set(xlabel=format_metric_name(metric), ylim=(len(rows) - 0.5, -0.5))
        axes.grid(axis="x")
    caption = (
        "The mean over seeds, each seed, and the 95% interval. "
        "A hollow dot is significantly worse than the best run."
    )
    return CaptionedPlot("scores", caption, figure)


def plot_learning_curves(runs: Sequence[tuple[str, Run, Mapping[str, Any]]]) -> list[CaptionedPlot]:
    """One panel for each (title, run, figures). Empty if no run was trained for more than one epoch."""
    panels = []
    for title, run, figures in runs:
        if figures["parameters"]:
            histories = [read_history(directory) for directory in run.list_fit_directories(*figures["seeds"])]
            if any(len(history["epoch"]) > 1 for history in histories):
                panels.append((title, histories, figures["chosen_epochs"]))
    if not panels:
        return []
    column_count = min(3, len(panels))
    row_count = math.ceil(len(panels) / column_count)
    with create_figure(PLOT_WIDTH, 0.6 + 1.45 * row_count) as figure:
        for number, (title, histories, selected_epochs) in enumerate(panels, 1):
            axes = figure.add_subplot(row_count, column_count, number)
            for history, epoch in zip(histories, selected_epochs, strict=True):
                epochs, losses = history["epoch"], history["valid_loss"]
                axes.plot(epochs, losses, ".-", color=ACCENT, alpha=0.5, lw=1, markevery=[int(epoch) - 1])
            axes.set_title(truncate_label(title, 56 // column_count, 2), fontsize=9)
            axes.locator_params("x", integer=True, nbins=4)
        figure.supxlabel("epoch", fontsize="medium")
        figure.supylabel("validation loss", fontsize="medium")
    return [CaptionedPlot("curves", CURVES_CAPTION, figure)]


def plot_confusion_matrix(figures: Mapping[str, Any]) -> CaptionedPlot:
    counts = np.array(figures["confusion"])
    class_names = [truncate_label(name, 20) for name in figures["by_class"]]
    rates = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    with create_figure(2.5 + 0.45 * len(class_names), 2 + 0.45 * len(class_names)) as figure:
        axes = figure.subplots()
        axes.imshow(rates, cmap="Blues", vmin=0, vmax=1)
        if len(class_names) <= MAX_ANNOTATED_CLASSES:
            for (row, column), count in np.ndenumerate(counts):
                text_color = "white" if rates[row, column] > 0.5 else "black"
                axes.text(column, row, f"{count:.0f}", ha="center", va="center", color=text_color)
        axes.set_xticks(range(len(class_names)), class_names, rotation=30, ha="right")
        axes.set_yticks(range(len(class_names)), class_names)
        axes.set(xlabel="predicted", ylabel="true")
    return CaptionedPlot("confusion", "The test items of each class, by their prediction.", figure)
