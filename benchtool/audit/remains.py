"""Test whether a dropped column is recoverable from the model inputs of a cleaned corpus."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from benchtool.audit.recovery import ModelInput, Recovery, get_stream_inputs, recover_values
from benchtool.cues import probes
from benchtool.cues.clips import ClipMeasurements
from benchtool.cues.cue import CueMeasurement
from benchtool.cues.finding import ALPHA, MIN_EFFECT, Finding
from benchtool.cues.significance import run_prediction_test
from benchtool.cues.target import Target
from benchtool.cues.views import Categories, Measures

MIN_CELL_ROWS = 5
"""The minimum row count of a (label stratum, value) cell that is included in the conditional test."""
MAX_SCORE_STRATA = 10
LABEL_ALIAS_SCORE = 0.99
"""A column with this held-out score determines the label, apart from a few annotation errors."""


class _ConditionalTestResult(NamedTuple):
    p_value: float
    effect: float


def get_media_inputs(clips: ClipMeasurements | str) -> dict[str, ModelInput]:
    if isinstance(clips, str):
        return {}
    durations = Measures.from_columns([media_format.duration or np.nan for media_format in clips.formats])
    return {**get_stream_inputs(clips), "clip's length": ModelInput(durations, clips.rows)}


def is_label_alias(cue: CueMeasurement, labels: Target) -> bool:
    """Return whether `cue` determines the label, as a copy or a finer annotation of the label does.

    Predicting such a column is the task itself, and its variation within a label is not a shortcut.
    """
    if (cue.finding.score or 0) >= LABEL_ALIAS_SCORE:
        return True
    return cue.strata is not None and cue.strata.determines(
        Categories.from_values(labels.values[cue.rows].tolist())
    )


def find_remaining_columns(
    dropped_cues: Sequence[CueMeasurement], inputs: Mapping[str, ModelInput], labels: Target
) -> dict[str, Finding]:
    """Return a `remains` finding for each of `dropped_cues` that an input predicts, given the label.

    The p-values are Bonferroni-corrected for the number of (column, input) pairs.
    """
    findings, test_count = {}, len(dropped_cues) * len(inputs)
    for cue in dropped_cues:
        significant_results = []
        for name, model_input in inputs.items():
            if not (cue.strata and model_input.view.varies):
                continue
            if recovery := recover_values(cue.strata, cue.rows, model_input):
                test_result = _run_conditional_test(recovery, labels)
                if test_result.p_value * test_count < ALPHA and test_result.effect >= MIN_EFFECT:
                    significant_results.append((test_result.effect, name, recovery))
        if significant_results:
            findings[cue.finding.name] = _build_finding(
                cue.finding, *max(significant_results, key=lambda result: result[0])
            )
    return findings


def _build_finding(source_finding: Finding, effect: float, input_name: str, recovery: Recovery) -> Finding:
    score, chance = recovery.score, probes.get_chance_score(recovery.target)
    note = f"Predictable from the {input_name}: balanced accuracy {score.value:.2f} (chance {chance:.2f})."
    details = {
        "revealed_by": input_name,
        "guessed": list(score),
        "chance": chance,
        "effect_given_label": effect,
    }
    return Finding(
        source_finding.name,
        source_finding.kind,
        source_finding.about,
        "remains",
        notes=[note],
        details=details,
        from_source=True,
    )


def _run_conditional_test(recovery: Recovery, labels: Target) -> _ConditionalTestResult:
    """Test whether `recovery.predictions` separate the values among items with the same label.

    An input that predicts the label also predicts every column that is correlated with the label.
    Conditioning on the label removes that effect.
    """
    label_values = labels.values[recovery.rows]
    strata = (
        label_values if labels.classes else Categories.from_quantiles(label_values, MAX_SCORE_STRATA).codes
    )
    codes, value_count = recovery.target.values, len(recovery.target.classes)
    residuals = np.zeros_like(recovery.predictions)
    compared_rows, effects = [], []
    for stratum in np.unique(strata):
        compared_values = np.flatnonzero(
            np.bincount(codes[strata == stratum], minlength=value_count) >= MIN_CELL_ROWS
        )
        if len(compared_values) < 2:
            continue
        rows = np.flatnonzero((strata == stratum) & np.isin(codes, compared_values))
        # Scores still vary within a stratum, so they are regressed out along with the stratum's mean.
        design_matrix = np.column_stack([np.ones(len(rows)), label_values[rows] - label_values[rows].mean()])
        predictions = recovery.predictions[:, rows][:, :, compared_values]
        predictions = predictions - design_matrix @ (np.linalg.pinv(design_matrix) @ predictions)
        residuals[np.ix_(np.arange(len(residuals)), rows, compared_values)] = predictions
        compared_rows.append(rows)
        effects.append(probes.estimate_effect(predictions, recovery.target.select_rows(rows)).value)
    if not effects:
        return _ConditionalTestResult(1.0, 0.0)
    p_value = run_prediction_test(residuals.mean(axis=0), recovery.target).p
    return _ConditionalTestResult(p_value, float(np.average(effects, weights=list(map(len, compared_rows)))))
