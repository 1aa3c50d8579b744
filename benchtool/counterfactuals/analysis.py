"""From a model's answers on the variants to each intervention's result, corrected across tests."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NotRequired, TypedDict

import numpy as np

from benchtool.counterfactuals.contrasts import Answers, Contrast, Pairs, Share, collect_pairs
from benchtool.counterfactuals.fold_statistics import FoldStatistics
from benchtool.counterfactuals.intervention import CONTROL, NOISE, Intervention, Measure
from benchtool.cues.verdicts import ALPHA, CLEAR_GAP, MIN_GAP, RelianceVerdict
from benchtool.scoring.jackknife import correct_holm

PRIMARY_TEST = "append_laughter"
PRIMARY_WEIGHT, CUE_WEIGHT, DESCRIPTIVE_WEIGHT = 0.2, 0.1, 0.7
"""Multiples of ALPHA for `PRIMARY_TEST`, for the other tests of cues, and for tests that can flag no new cue.

The association tests flag a cue at 0.7 * ALPHA, so the error rate of `relies` is at most ALPHA.
"""


class NoiseResult(TypedDict):
    """The response to loud noise, and the edit's paired difference from it."""

    response: float
    difference: float
    interval: list[float]


class Cause(TypedDict):
    """One intervention's result. It is serialized unchanged."""

    name: str
    cue: str | None
    modality: str | None
    measure: Measure
    arm: str
    changes: str
    control_description: str
    items: int
    unparsable: int
    changed: Share
    control: Share
    flipped: Share
    """The pairs whose two answers differ."""
    target: str | None
    """The class whose frequency a shift measures, if it is the same for all items."""
    uses_probabilities: bool
    responses: dict[str, float]
    """For the edit and the control, the mean of the quantity that `difference` compares."""
    is_score: bool
    """The quantity is in the units of a score, and is not a proportion."""
    difference: float
    interval: list[float]
    p: float
    p_raw: float
    matters: bool
    verdict: RelianceVerdict
    rules_out_cue: bool
    is_small: bool
    """Every interval of the test lies within `CLEAR_GAP` of zero."""
    noise: NotRequired[NoiseResult]


def analyze_answers(
    interventions: Sequence[Intervention], folds: Sequence[FoldStatistics], answers: Answers
) -> list[Cause]:
    """The result of each intervention that has a pair of answers."""
    results = [result for item in interventions if (result := _analyze_intervention(item, folds, answers))]
    is_large = {cause["name"]: is_large_effect for cause, is_large_effect in results}
    causes = [cause for cause, _ in results]

    def correct_family(family: Sequence[Cause], weight: float) -> None:
        for cause, p in zip(family, correct_holm([cause["p_raw"] for cause in family]), strict=True):
            cause["p"] = min(cause["p"], float(p) / weight)
            if cause["p"] < ALPHA and is_large[cause["name"]]:
                cause["matters"], cause["verdict"] = True, "relies"

    correct_family([cause for cause in causes if cause["name"] == PRIMARY_TEST], PRIMARY_WEIGHT)
    secondary = [cause for cause in causes if cause["name"] != PRIMARY_TEST]
    correct_family([cause for cause in secondary if cause["cue"]], CUE_WEIGHT)
    flagged_cues = {cause["cue"] for cause in causes if cause["matters"]}
    correct_family(
        [cause for cause in secondary if cause["cue"] in {None, *flagged_cues}], DESCRIPTIVE_WEIGHT
    )
    return causes


def _analyze_intervention(
    intervention: Intervention, folds: Sequence[FoldStatistics], answers: Answers
) -> tuple[Cause, bool] | None:
    """The intervention's most significant contrast, and whether its effect is large enough to matter."""
    corpus, name = folds[0].corpus, intervention.name
    if not (pairs_by_arm := collect_pairs(corpus, answers, name)):
        return None
    fold_by_id = {item.id: fold for fold in folds for item in fold.test_items}
    contrasts = [
        contrast
        for pairs in pairs_by_arm.values()
        for contrast in _list_contrasts(intervention, pairs, fold_by_id)
    ]
    min_effect = MIN_GAP if intervention.cue else 1e-9

    def get_p_value(contrast: Contrast) -> float:
        """A shift of the answers is also established by a shift of the probabilities in its direction."""
        p_values = (other.estimate.p for other in contrasts if other is contrast or other.supports(contrast))
        return min(min(p_values) * len(contrasts), 1.0)

    def get_sort_key(contrast: Contrast) -> tuple[float, ...]:
        """Probabilities are reported only if they show what the answers do not."""
        p = get_p_value(contrast)
        is_weak = contrast.effect_size < min_effect or p >= ALPHA
        return (
            is_weak,
            is_weak and contrast.uses_probabilities,
            p,
            contrast.uses_probabilities,
            -contrast.estimate.difference,
        )

    contrast = min(contrasts, key=get_sort_key)
    pairs, estimate, arm = contrast.pairs, contrast.estimate, contrast.pairs.keys[0].arm
    flip_bound = max(other.estimate_share(other.is_flipped)["interval"][1] for other in pairs_by_arm.values())
    is_small = all(max(map(abs, other.estimate.interval)) < CLEAR_GAP * other.unit for other in contrasts)
    cause: Cause = {
        "name": name,
        "cue": intervention.cue,
        "modality": intervention.modality,
        "measure": intervention.measure,
        "arm": arm,
        "changes": intervention.describe_edit(arm, folds),
        "control_description": intervention.control_description,
        "items": len(contrast.responses[CONTROL]),
        "unparsable": sum(bool(np.isnan(answers[key]).any()) for key in answers if key.intervention == name),
        "changed": pairs.estimate_share(pairs.mark_changes(pairs.edited)),
        "control": pairs.estimate_share(pairs.mark_changes(pairs.control)),
        "flipped": pairs.estimate_share(pairs.is_flipped),
        "target": contrast.target_name,
        "uses_probabilities": contrast.uses_probabilities,
        "responses": {key: float(values.mean()) for key, values in contrast.responses.items()},
        "is_score": contrast.is_score,
        "difference": estimate.difference,
        "interval": estimate.interval,
        "p": 1.0,
        "p_raw": get_p_value(contrast),
        "matters": False,
        "verdict": "clear" if flip_bound < CLEAR_GAP and is_small else "inconclusive",
        "rules_out_cue": intervention.rules_out_cue,
        "is_small": is_small,
    }
    if noise_pairs := collect_pairs(corpus, answers, name, NOISE).get(arm):
        noise = replace(
            contrast, pairs=noise_pairs, targets=np.full(len(noise_pairs.keys), contrast.targets[0])
        )
        cause["noise"] = {
            "response": float(noise.responses[CONTROL].mean()),
            "difference": noise.estimate.difference,
            "interval": noise.estimate.interval,
        }
    return cause, contrast.effect_size >= min_effect


def _list_contrasts(
    intervention: Intervention, pairs: Pairs, fold_by_id: Mapping[str, FoldStatistics]
) -> list[Contrast]:
    """A contrast for each direction that is tested. With probabilities, a shift has a second one."""
    targets = [intervention.get_target_class(key.item_id, fold_by_id[key.item_id]) for key in pairs.keys]
    classes, measure = pairs.corpus.task.classes or ("low", "high"), intervention.measure
    if measure != "shift" or any(target is not None for target in targets):
        contrasts = [
            Contrast(pairs, measure, np.array([1 if target is None else target for target in targets]))
        ]
    else:
        indices = range(len(classes)) if len(classes) > 2 else [1]
        contrasts = [
            Contrast(pairs, measure, np.full(len(targets), index), classes[index]) for index in indices
        ]
    if measure == "shift" and pairs.has_probabilities:
        contrasts += [replace(contrast, uses_probabilities=True) for contrast in contrasts]
    return contrasts
