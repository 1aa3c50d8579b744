"""Sentences that state the results of counterfactual tests."""

from collections.abc import Mapping, Sequence
from typing import Any

from benchtool.report.formatting import (
    format_change,
    format_metric_name,
    format_score,
    get_improvement_sign,
)

JsonObject = Mapping[str, Any]

MAX_IGNORED_SHARE = 0.01
MIN_SWAPPED_ITEMS = 20
AUDIO_IGNORED_SENTENCE = (
    "The model's answers do not depend on the audio at all, so it passes every test of laughter without "
    "hearing anything. If it should use the audio, check that the audio reaches it."
)

_CONCLUSIONS = {
    "append_laughter": (
        "The model reacts to a laugh",
        "The model does not react to a laugh",
        "a reaction to a laugh",
    ),
    "remove_laughter": (
        "Its score depends on laughs",
        "Its score does not depend on laughs",
        "that its score depends on laughs",
    ),
    "mask_words": (
        "The model depends on those words",
        "The model does not depend on those words",
        "dependence on them",
    ),
}
"""By test: the conclusion if it matters, that if it is clear, and what an inconclusive test does not show."""
_DEFAULT_CONCLUSIONS = {
    "shift": ("The model reacts to it", "The model does not react to it", "a reaction"),
    "changes": (
        "The model reads the label from it",
        "The model does not read it",
        "that the model reads the label from it",
    ),
    "error": ("Its score depends on it", "Its score does not depend on it", "that its score depends on it"),
}


def format_response(cause: JsonObject, value: float) -> str:
    return format_score("mae", value) if cause["is_score"] else f"{format_score('accuracy', value)}%"


def format_effect(cause: JsonObject, change: JsonObject | None = None) -> str:
    """A paired difference with its interval, in points or in the units of a score."""
    return format_change("mae" if cause["is_score"] else "accuracy", change or cause)


def describe_measure(cause: JsonObject) -> str:
    """The quantity that is compared between the edit and its control."""
    if cause["measure"] == "changes":
        return "answers that change"
    if cause["measure"] == "error":
        return "mean absolute error" if cause["is_score"] else "balanced error rate"
    if cause["is_score"]:
        return "mean score" if cause["target"] else "mean score, signed by the direction of the edit"
    quantity = "mean probability" if cause["uses_probabilities"] else "answers"
    return f'{quantity} of "{cause["target"]}"' if cause["target"] else f"{quantity} of the favoured class"


def describe_responses(cause: JsonObject) -> str:
    edited, control = (format_response(cause, cause["responses"][arm]) for arm in ("edit", "control"))
    measure = describe_measure(cause)
    return f"{measure[0].upper()}{measure[1:]}: {edited} after the edit, and {control} for the control"


def describe_conclusion(cause: JsonObject) -> str:
    positive, negative, hypothesis = _CONCLUSIONS.get(cause["name"], _DEFAULT_CONCLUSIONS[cause["measure"]])
    inconclusive = f"{cause['items']:,} items neither show nor rule out {hypothesis}"
    return {"relies": positive, "clear": negative}.get(cause["verdict"], inconclusive) + "."


def describe_cause(cause: JsonObject) -> str:
    """The edit, the two responses, their paired difference and the conclusion."""
    sentences = [
        f"{cause['changes'][:1].upper()}{cause['changes'][1:]} (control: {cause['control_description']}).",
        f"{describe_responses(cause)}, a difference of {format_effect(cause)}.",
        describe_conclusion(cause),
    ]
    if (noise := cause.get("noise")) and cause["matters"]:
        is_specific = min(bound * cause["difference"] for bound in noise["interval"]) > 0
        conclusion = "it tells" if is_specific else "it is not shown to tell"
        sentences.append(
            f"Noise of the laugh's spectrum and level gives {format_response(cause, noise['response'])}, so "
            f"{conclusion} laughter from other loud sound."
        )
    if cause["unparsable"]:
        sentences.append(f"{cause['unparsable']:,} answers were unparsable or refusals.")
    return " ".join(sentences)


def is_audio_ignored(causes: Sequence[JsonObject]) -> bool:
    """Whether another item's audio changes next to no answer, and no edit of the audio matters."""
    swap = next((cause for cause in causes if cause["name"] == "swap_audio"), None)
    return bool(
        swap
        and swap["items"] >= MIN_SWAPPED_ITEMS
        and max(swap[key]["share"] for key in ("changed", "control", "flipped")) <= MAX_IGNORED_SHARE
        and not any(cause["matters"] for cause in causes if cause["modality"] == "audio")
    )


def describe_emap(emap: JsonObject) -> str:
    metric = emap["metric"]
    conclusions = {1: "gains", -1: "loses", 0: "is not shown to gain"}
    conclusion = conclusions[get_improvement_sign(metric, emap["interval"])]
    return (
        f"For the model's additive projection (EMAP), {format_metric_name(metric)} is "
        f"{format_score(metric, emap['additive'])}; the model itself differs by "
        f"{format_change(metric, emap)}: it {conclusion} from interactions between modalities."
    )
