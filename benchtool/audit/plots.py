"""The audit's plots: each cue's gain over chance, and the loudness after the last word."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from benchtool.audit.ranking import VERDICT_DESCRIPTIONS, VERDICT_STYLES, FindingPair, is_source_cue
from benchtool.cues.clips import ClipMeasurements
from benchtool.cues.descriptions import format_described_cue
from benchtool.cues.finding import MIN_EFFECT, Finding, format_cue_name
from benchtool.cues.target import Target
from benchtool.datasets.corpus import Corpus
from benchtool.report import plots

MAX_PLOTTED_CUES = 40

_COLORS = {"bad": plots.BAD, "signal": plots.ACCENT, "doubt": plots.DOUBT, "good": plots.GOOD}
_MARKERS = {"fault": "X", "content": "D", "weak": "s", "inconclusive": "^", "clear": "v"}


def plot_cue_gains(ranked_pairs: Sequence[FindingPair], has_source: bool) -> Figure:
    """Plot each cue's gain over chance with its interval. Source findings have hollow markers."""
    pairs = select_plotted_pairs(ranked_pairs)
    legend_handles: dict[str, Line2D] = {}
    with plots.create_figure(5.6, 1.4 + (0.28 if has_source else 0.21) * len(pairs)) as figure:
        axes = figure.subplots()
        for row, pair in enumerate(pairs):
            for finding, offset in zip(pair, (-0.18, 0.18 * has_source), strict=True):
                if finding and finding.effect is not None and finding.effect_interval:
                    style: dict[str, Any] = {
                        "color": _COLORS[VERDICT_STYLES[finding.verdict]],
                        "linewidth": 1.4,
                        "markersize": 5,
                    }
                    marker = _MARKERS.get(finding.verdict, "o")
                    legend_handles[finding.verdict] = Line2D([], [], marker=marker, **style)
                    axes.plot(finding.effect_interval, [row + offset] * 2, **style)
                    face_color = "white" if offset < 0 else style["color"]
                    axes.plot(finding.effect, row + offset, marker, markerfacecolor=face_color, **style)
        legend_handles = {
            verdict: legend_handles[verdict] for verdict in VERDICT_DESCRIPTIONS if verdict in legend_handles
        }
        if has_source:
            legend_handles["before cleaning"] = Line2D(
                [], [], color=plots.FAINT, marker="o", markerfacecolor="white"
            )
        axes.axvline(0, color=plots.FAINT, linewidth=0.8)
        legend_handles["shortcut threshold"] = axes.axvline(
            MIN_EFFECT, color=plots.FAINT, linewidth=1, linestyle=":"
        )
        axes.set_yticks(range(len(pairs)), [_format_tick_label(*pair) for pair in pairs])
        axes.set_ylim(len(pairs) - 0.4, -0.6)
        axes.grid(axis="y", linewidth=0.5)
        axes.set_xlabel("Gain over chance (95% interval)")
        figure.legend(
            legend_handles.values(), legend_handles, loc="outside upper center", ncols=4, columnspacing=1.2
        )
        return figure


def _format_tick_label(before: Finding | None, after: Finding) -> str:
    """A dropped column has no marker after cleaning, so its label has its verdict."""
    if after.score is None:
        return f"{plots.truncate_label(after.name, 26)}: {after.verdict}"
    if after.kind == "media":
        return plots.truncate_label(format_described_cue(after.name, after.kind), 40)
    return format_cue_name(plots.truncate_label(after.name, 30), is_source_cue(before, after))


def select_plotted_pairs(pairs: Sequence[FindingPair]) -> list[FindingPair]:
    scored_pairs = [pair for pair in pairs if any(finding and finding.score is not None for finding in pair)]
    return scored_pairs[:MAX_PLOTTED_CUES]


def plot_loudness(versions: Sequence[tuple[Corpus, ClipMeasurements]]) -> Figure:
    """Plot the mean level around the end of the last word, per label. Samples past the end are silence."""
    from benchtool.cues.signals import ENVELOPE, SILENCE_LEVEL

    with plots.create_figure(5.6, 2.8) as figure:
        panels = figure.subplots(1, len(versions), sharey=True, squeeze=False)[0]
        for axes, (corpus, clips) in zip(panels, versions, strict=True):
            target, levels = Target.from_corpus(corpus).select_rows(clips.rows), clips.signals["envelope"]
            levels = np.where(np.isnan(levels) & (ENVELOPE > -0.05), SILENCE_LEVEL, levels)
            stratum_names = target.classes or ("lowest third", "middle third", "highest third")
            for stratum in np.unique(target.strata)[:5]:
                mean_levels = np.ma.masked_invalid(levels[target.strata == stratum]).mean(axis=0)
                axes.plot(ENVELOPE + 0.05, mean_levels, label=f" {stratum_names[stratum]}")
            axes.axvline(0, color=plots.FAINT, linewidth=0.8)
            axes.set(title=corpus.name, xlabel="Seconds after the last word")
        panels[0].set_ylabel("Level relative to the speech (dB)")
        panels[-1].legend()
        return figure
