"""Formatting scores: accuracies as percentages, and errors and correlations unscaled."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from benchtool.report.tables import ReportTable

MAX_MATRIX_CLASSES = 8

_BASELINE_NAMES = {
    "majority": "the majority class",
    "shortcut_only": "a model of the shortcuts alone",
    "text_probe": "a ridge probe on the text",
    "ridge": "ridge on all streams",
}

_PART_TITLES = {"": "test", "_ood": "OOD", "_balanced": "balanced"}

_METRIC_NAMES = {
    "f1": "weighted F1",
    "precision": "weighted precision",
    "recall": "weighted recall",
    "macro_f1": "macro F1",
    "balanced_accuracy": "balanced accuracy",
    "f1_has0": "weighted f1_has0",
    "f1_non0": "weighted f1_non0",
    "mae": "MAE",
}


def format_metric_name(metric: str) -> str:
    return _METRIC_NAMES.get(metric, metric)


def get_display_scale(metric: str) -> int:
    return 1 if metric in ("mae", "corr") else 100


def format_score(metric: str, value: float | None) -> str:
    if value is None or not math.isfinite(value):
        return "-"
    return f"{value:.3f}" if get_display_scale(metric) == 1 else f"{100 * value:.1f}"


def format_difference(metric: str, value: float) -> str:
    return ("+" if value > 0 else "") + format_score(metric, value)


def format_interval(metric: str, interval: Sequence[float]) -> str:
    return f"[{format_score(metric, interval[0])}, {format_score(metric, interval[1])}]"


def format_p_value(p_value: float) -> str:
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def format_score_with_interval(metric: str, value: float, interval: Sequence[float]) -> str:
    return f"{format_score(metric, value)} {format_interval(metric, interval)}"


def format_change(metric: str, change: Mapping[str, Any]) -> str:
    """The result of `Estimate.as_difference`, as in '+1.2 [-0.3, 2.7]'."""
    return f"{format_difference(metric, change['difference'])} {format_interval(metric, change['interval'])}"


def get_improvement_sign(metric: str, interval: Sequence[float]) -> int:
    """1 if the `interval` of a difference shows an improvement, -1 for a deterioration, and otherwise 0."""
    sign = int(interval[0] > 0) - int(interval[1] < 0)
    return -sign if metric == "mae" else sign


def format_score_with_std(metric: str, figures: Mapping[str, Any], suffix: str = "") -> str:
    """The mean over seeds, and their standard deviation if there are several."""
    deviation = figures[f"std{suffix}"][metric]
    mean = format_score(metric, figures[f"metrics{suffix}"][metric])
    return mean if deviation is None else f"{mean} ± {format_score(metric, deviation)}"


def build_metric_table(figures: Mapping[str, Any]) -> ReportTable:
    """Each metric on each test part, and for each baseline."""
    part_titles = {suffix: title for suffix, title in _PART_TITLES.items() if f"metrics{suffix}" in figures}
    baselines = _omit_own_baseline(figures, "floors")
    header = ["metric", *(column for title in part_titles.values() for column in (title, "interval"))]
    rows = []
    for metric in figures["metrics"]:
        row = [format_metric_name(metric)]
        for suffix in part_titles:
            row.append(format_score_with_std(metric, figures, suffix))
            row.append(format_interval(metric, figures[f"intervals{suffix}"][metric]))
        rows.append(row + [format_score(metric, scores[metric]) for scores in baselines.values()])
    return ReportTable(header + [name.replace("_", " ") for name in baselines], rows)


def build_class_table(figures: Mapping[str, Any]) -> ReportTable:
    """Each class's scores, and its row of the confusion matrix if there are few classes."""
    class_names = list(figures["by_class"])
    has_matrix = len(class_names) <= MAX_MATRIX_CLASSES
    rows = [
        [
            name,
            f"{scores['n']:,}",
            *(format_score(metric, scores[metric]) for metric in ("precision", "recall", "f1")),
            *(f"{count:,.0f}" for count in counts if has_matrix),
        ]
        for (name, scores), counts in zip(figures["by_class"].items(), figures["confusion"], strict=True)
    ]
    matrix_columns = [f"predicted {name}" for name in class_names if has_matrix]
    return ReportTable(["class", "items", "precision", "recall", "F1", *matrix_columns], rows)


def describe_best_baseline(figures: Mapping[str, Any]) -> str:
    """Whether the model beats its best baseline. Empty if it has none."""
    metric, changes = figures["headline"], _omit_own_baseline(figures, "over_floors")
    if not changes:
        return ""
    name = (max if metric == "mae" else min)(changes, key=lambda name: changes[name]["difference"])
    relations = {1: "beats", -1: "loses to", 0: "is not significantly different from"}
    relation = relations[get_improvement_sign(metric, changes[name]["interval"])]
    return (
        f"The model {relation} its best baseline, {_BASELINE_NAMES[name]}: "
        f"a difference of {format_change(metric, changes[name])} in {format_metric_name(metric)}."
    )


def _omit_own_baseline(figures: Mapping[str, Any], key: str) -> dict[str, Any]:
    """`figures[key]`, a mapping by baseline name, without the baseline that the run itself is."""
    return {
        name: value for name, value in figures.get(key, {}).items() if name != figures.get("own_baseline")
    }


def describe_shuffled_modalities(figures: Mapping[str, Any]) -> list[str]:
    """For each modality, whether the model benefits from it."""
    metric = figures["headline"]
    conclusions = {1: "does better without it", -1: "benefits from it", 0: "is not shown to benefit from it"}
    return [
        f"Shuffling {modality} changes {format_metric_name(metric)} by {format_change(metric, change)}: "
        f"the model {conclusions[get_improvement_sign(metric, change['interval'])]}."
        for modality, change in figures["shuffled"].items()
    ]


def describe_interval_method(figures: Mapping[str, Any]) -> str:
    unit = "items" if figures["resampled"] == "item" else f"the groups of {figures['resampled']}"
    return f"a jackknife over {unit}"


def abbreviate_modalities(modalities: Sequence[str]) -> str:
    return "".join(name[0].upper() for name in modalities)


def format_baseline_inputs(baseline: str, modalities: Sequence[str]) -> str:
    """The inputs of `baseline`, for a run that reads `modalities`."""
    inputs = {"majority": "none", "text_probe": "T", "shortcut_only": "cues"}
    return inputs.get(baseline) or abbreviate_modalities(modalities)


def describe_inputs(run: Mapping[str, Any]) -> str:
    """The inputs in a run's JSON result, as in 'TAV + speaker'. A table of predictions has no preset."""
    inputs = " + ".join(filter(None, [abbreviate_modalities(run["modalities"]), *run["shortcuts"]]))
    return inputs or ("external" if run["preset"] is None else "none")
