"""Extend predictions with their dataset's balanced items and with the shortcut-only baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from benchtool.cues.service import DatasetCues
from benchtool.datasets.corpus import Corpus
from benchtool.datasets.split import Fold
from benchtool.errors import format_list
from benchtool.report.formatting import format_metric_name, format_score, format_score_with_interval
from benchtool.scoring.pooled import SHORTCUT_BASELINE, PooledPredictions
from benchtool.splits.service.balanced_store import find_balanced_items, load_shortcut_baseline
from benchtool.splits.staleness import BALANCED_PART


def add_shortcut_baseline(
    pooled: PooledPredictions, cues: DatasetCues, folds: Sequence[Fold]
) -> tuple[PooledPredictions, dict[str, Any]]:
    """Return `pooled` with the baseline's column if any cue is found, and the figure `shortcut_cues`."""
    baseline = load_shortcut_baseline(cues, folds)
    if baseline["cues"]:
        column = np.array([baseline["predictions"][item_id] for item_id in pooled.items.ids])
        pooled = replace(pooled, columns=pooled.columns | {SHORTCUT_BASELINE: [column]})
    return pooled, {"shortcut_cues": baseline["cues"]}


def add_balanced_part(
    pooled: PooledPredictions, corpus: Corpus, split_name: str | None, folds: Sequence[Fold] | None
) -> tuple[PooledPredictions, dict[str, Any]]:
    """Return `pooled` with the part `test_balanced` if it applies, and the figures that describe that."""
    ids = pooled.items.ids
    tested_ids = {ids[row] for row in np.flatnonzero(pooled.parts["test"]).tolist()}
    balanced = find_balanced_items(corpus, split_name, folds, tested_ids)
    if balanced.ids:
        mask = np.array([item_id in balanced.ids for item_id in ids])
        pooled = replace(pooled, parts=pooled.parts | {BALANCED_PART: mask})
    return pooled, {"balanced": balanced.summary, "balanced_reason": balanced.reason}


def describe_balanced_items(balanced: Mapping[str, Any]) -> str:
    """A noun phrase for the figure `balanced`. It names any verdict other than `holds`."""
    cues = format_list(balanced["cues"], 10) or "no cue, since none was found"
    verdict = f" (certificate: {balanced['verdict']})" if balanced["verdict"] not in (None, "holds") else ""
    return f"the {balanced['kept_count']:,} test items of {balanced['dataset']} balanced on {cues}{verdict}"


def describe_balanced_scores(figures: Mapping[str, Any]) -> list[str]:
    """Sentences on the shortcut-only baseline, and on the balanced score or the reason why there is none."""
    metric, sentences = figures["headline"], []
    name = format_metric_name(metric)
    if baseline := figures["floors"].get(SHORTCUT_BASELINE):
        sentences.append(
            f"The shortcut-only baseline sees only {format_list(figures['shortcut_cues'], 10)}: "
            f"{name} {format_score(metric, baseline[metric])}."
        )
    if balanced := figures.get("balanced"):
        score = figures["metrics_balanced"][metric]
        text = format_score_with_interval(metric, score, figures["intervals_balanced"][metric])
        if baseline:
            baseline_score = figures["floors_balanced"][SHORTCUT_BASELINE][metric]
            text += f"; shortcut-only {format_score(metric, baseline_score)}"
        sentences.append(f"On {describe_balanced_items(balanced)}: {name} {text}.")
    elif reason := figures.get("balanced_reason"):
        sentences.append(f"No balanced score. {reason}")
    elif baseline:
        sentences.append("For a score on items where those cues do not help, run: benchtool split balance")
    return sentences
