"""A leaderboard's plots: scores, parameter sweeps, the effect of an added modality, and learning curves."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from benchtool.digests import compute_digest
from benchtool.evaluation.plots import PLOT_WIDTH, CaptionedPlot, ScoreRow, plot_learning_curves, plot_scores
from benchtool.evaluation.results import Evaluation
from benchtool.leaderboard.board import Board
from benchtool.report.formatting import abbreviate_modalities, format_metric_name, get_display_scale
from benchtool.report.plots import ACCENT, BAD, FAINT, GOOD, LINE, create_figure
from benchtool.runs.spec import RunSpec
from benchtool.scoring.pooled import compare_paired

MIN_SWEEP_VALUES = 3


def plot_board(board: Board) -> list[CaptionedPlot]:
    """Every plot of one board."""
    indices = board.get_ranked_indices()
    evaluations = [board.evaluations[index] for index in indices]
    titled_runs = [
        (board.display_names[index], evaluation.run, evaluation.figures)
        for index, evaluation in zip(indices, evaluations, strict=True)
    ]
    return [
        plot_board_scores(board),
        *_plot_sweeps(evaluations),
        *_plot_fusion(evaluations),
        *plot_learning_curves(titled_runs),
    ]


def plot_board_scores(board: Board) -> CaptionedPlot:
    return plot_scores(_build_score_rows(board), board.metric)


def plot_boards(boards: Sequence[Board]) -> Iterator[tuple[int, CaptionedPlot]]:
    """Each plot under a unique name, with its board's index. Later boards' names end in their number."""
    name_counts: Counter[str] = Counter()
    for index, board in enumerate(boards):
        for plot in plot_board(board):
            name = f"{plot.name}-{index + 1}" if index else plot.name
            name_counts[name] += 1
            yield (
                index,
                plot._replace(name=name if name_counts[name] == 1 else f"{name}-no{name_counts[name]}"),
            )


def _build_score_rows(board: Board) -> list[ScoreRow]:
    metric, rankings, indices = board.metric, board.rankings["test"], board.get_ranked_indices()
    best_score = rankings[indices[0]].signed_score
    titled_rankings = [
        (board.display_names[index], rankings[index], board.evaluations[index].figures["by_seed"][metric])
        for index in indices
    ] + [
        (f"baseline: {baseline.title} ({baseline.inputs})", rankings[index], [])
        for baseline, index in board.get_ranked_baselines("test")
    ]
    return [
        ScoreRow(
            title,
            ranking.metrics[metric],
            ranking.interval,
            seed_scores,
            is_baseline=ranking.rank is None,
            is_significantly_worse=not ranking.is_tied and ranking.signed_score < best_score,
        )
        for title, ranking, seed_scores in titled_rankings
    ]


def _plot_sweeps(evaluations: Sequence[Evaluation]) -> Iterator[CaptionedPlot]:
    """A plot for each numeric setting in which otherwise identical runs differ."""
    sweeps: dict[tuple[str, str, str], dict[float, dict[str, Any]]] = defaultdict(dict)
    for evaluation in evaluations:
        spec = evaluation.run.spec
        for setting, value in spec.overrides.items():
            if type(value) in (int, float):
                digest = compute_digest(_compute_configuration_digest(spec, setting), spec.modalities)
                sweeps[spec.model.name, setting, digest][value] = evaluation.figures
    for (model, setting, _), figures_by_value in sweeps.items():
        if len(figures_by_value) < MIN_SWEEP_VALUES:
            continue
        values = sorted(figures_by_value)
        points = [figures_by_value[value] for value in values]
        metrics = list(dict.fromkeys([points[0]["headline"], *{"mae"} & points[0]["metrics"].keys()]))
        with create_figure(PLOT_WIDTH, 0.5 + 1.6 * (1 + len(metrics))) as figure:
            validation_axes, *test_axes = figure.subplots(1 + len(metrics), sharex=True)
            validation_axes.plot(values, [point["valid_loss"] for point in points], "o-", color=FAINT)
            validation_axes.set(ylabel="validation loss")
            for axes, metric in zip(test_axes, metrics, strict=True):
                _draw_sweep_panel(axes, metric, values, points)
            test_axes[-1].set(xlabel=setting)
            figure.legend(*test_axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=4)
        caption = f"Sensitivity of {model} to {setting}. Choose its value by validation loss alone."
        yield CaptionedPlot(f"sweep-{setting}", caption, figure)


def _draw_sweep_panel(
    axes: Axes, metric: str, values: Sequence[float], points: Sequence[dict[str, Any]]
) -> None:
    """Draw `metric` on each test part. acc2_non0 is accompanied by acc2_has0, as a dashed line."""
    line_styles = {metric: "o-"} | ({"acc2_has0": ".--"} if metric == "acc2_non0" else {})
    for suffix, part, color in (("", "test", ACCENT), ("_ood", "OOD", BAD)):
        for name, style in line_styles.items() if f"metrics{suffix}" in points[0] else ():
            scale = get_display_scale(name)
            means = [scale * point[f"metrics{suffix}"][name] for point in points]
            deviations = [scale * (point[f"std{suffix}"][name] or 0) for point in points]
            label = part if name == metric else f"{part}, has0"
            axes.errorbar(values, means, deviations, fmt=style, color=color, label=label)
    axes.set(ylabel=format_metric_name(metric))


def _plot_fusion(evaluations: Sequence[Evaluation]) -> list[CaptionedPlot]:
    """MCIB's redundancy and complementarity diagram, for pairs of runs that differ by one added modality."""
    bars = []
    for base, extended in itertools.permutations(evaluations, 2):
        base_spec, extended_spec = base.run.spec, extended.run.spec
        added_modalities = [name for name in extended_spec.modalities if name not in base_spec.modalities]
        if (
            len(added_modalities) == 1
            and len(extended_spec.modalities) == len(base_spec.modalities) + 1
            and _compute_configuration_digest(base_spec) == _compute_configuration_digest(extended_spec)
        ):
            inputs = " + ".join(map(abbreviate_modalities, (base_spec.modalities, added_modalities)))
            comparison = compare_paired(base.pooled, extended.pooled, (base.run.name, extended.run.name))
            bars.append((base_spec.model.name, inputs, comparison))
    if not bars:
        return []
    bars.sort(key=lambda bar: (bar[0], len(bar[1]), bar[1]))
    segments = (("redundancy", BAD, "white"), ("shared", LINE, "black"), ("complementarity", GOOD, "white"))
    with create_figure(PLOT_WIDTH, 1.1 + 0.27 * len(bars)) as figure:
        axes, offsets = figure.subplots(), np.zeros(len(bars))
        for name, color, text_color in segments:
            percentages = 100 * np.array([comparison[name] for *_, comparison in bars])
            container = axes.barh(range(len(bars)), percentages, left=offsets, color=color, label=name)
            labels = [f"{percentage:.0f}" if percentage >= 2 else "" for percentage in percentages]
            axes.bar_label(container, labels, label_type="center", color=text_color)
            offsets += percentages
        axes.set_yticks(range(len(bars)), [f"{model}: {inputs}" for model, inputs, _ in bars])
        axes.set(xlabel="% of test items", xlim=(0, 100), ylim=(len(bars) - 0.5, -0.5))
        figure.legend(loc="outside upper right", ncols=3)
    caption = "Items correct only before a modality is added (redundancy), both times, and only after."
    return [CaptionedPlot("fusion", caption, figure)]


def _compute_configuration_digest(spec: RunSpec, excluded_setting: str | None = None) -> str:
    """Equal for runs that differ only in their modalities and in `excluded_setting`."""
    overrides = {name: value for name, value in spec.overrides.items() if name != excluded_setting}
    components = {
        role: (component.name, component.object_digest) for role, component in spec.components.items()
    }
    return compute_digest(spec.dataset, components, spec.preset, spec.debias_on, overrides, bool(spec.tuned))
