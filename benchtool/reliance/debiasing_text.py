"""The prose of a debiasing comparison: its headline, and the definitions of its methods and terms."""

from collections.abc import Mapping
from typing import Any

from benchtool.cues.descriptions import format_described_cue
from benchtool.errors import format_list
from benchtool.report.formatting import format_change, format_metric_name, format_score

JsonObject = Mapping[str, Any]

_METHOD_DESCRIPTIONS = {
    "plain": "ordinary training, with which every method is compared",
    "select": "ordinary training, with the epoch chosen on a validation loss that is balanced on the cue",
    "poe": "product of experts: in training, the cue's own prediction is added to the model's, so the model "
    "gains nothing by repeating it",
    "erase": "product of experts, after the direction that varies with the cue is removed from each input",
    "reweight": "conflicting items get more weight, until the cue is independent of the label",
    "dro": "group distributionally robust optimisation: each pair of a class and a cue value is a group, and "
    "groups with a high loss get more weight",
    "last-layer": "ordinary training, then the last layer is refitted with more weight on conflicting items",
    "clue": "after CLUE: a bag of words absorbs the effect of single words, and is omitted in testing",
    "gear": "after GEAR: an item gets less weight if a model of one modality already predicts it",
}
_RIDGE_NOTE = "; ridge takes no gradient steps, so it gives conflicting items more weight instead"
_VERDICT_DESCRIPTIONS = {
    "helps": "a significant gain on conflicting items",
    "helps, at a cost": "a significant gain on conflicting items, and a significant loss overall",
    "no clear gain": "not shown to be better or worse than plain training",
    "worse": "a significant loss that ignoring the cue does not explain",
}


def build_debiasing_headline(comparison: JsonObject) -> str:
    """Return whether a method helps, with the best method's changes and their 95% intervals."""
    plain, *debiased_rows = comparison["methods"]
    cue, metric = format_described_cue(comparison["cue"]), comparison["headline"]
    if not debiased_rows:
        return f"None of the methods can train {comparison['model']}."
    if "gap" not in plain:
        return f"Too few test items conflict with {cue} to judge the methods."
    helpful_rows = [row for row in debiased_rows if row["verdict"].startswith("helps")]
    best = max(helpful_rows or debiased_rows, key=lambda row: row["balanced"]["score"])
    before, after = (format_score("accuracy", row["conflicting"]["score"]) for row in (plain, best))
    verdict = f"{best['method']} helps" if helpful_rows else "No method is shown to help"
    cost_clause = ", at a cost overall" * (best["verdict"] == "helps, at a cost")
    subject = "It" if helpful_rows else "The best, {}," if debiased_rows[1:] else "{}"
    worse_methods = [row["method"] for row in debiased_rows if row["verdict"] == "worse"]
    return (
        f"{verdict} on the items where {cue} points to the wrong label{cost_clause}. "
        f"{subject.format(best['method'])} changes their accuracy by "
        f"{format_change('accuracy', best['conflicting']['change'])} points ({before} to {after}), "
        f"and overall {format_metric_name(metric)} by {format_change(metric, best['overall']['change'])}."
    ) + f" Worse than plain training: {format_list(worse_methods, 8)}." * bool(worse_methods)


def get_method_descriptions(comparison: JsonObject) -> dict[str, str]:
    """Return the description of each compared method, by its name."""
    return {
        (name := row["method"]): _METHOD_DESCRIPTIONS.get(name, "a user-defined training objective")
        + _RIDGE_NOTE * (comparison["model"] == "ridge" and name in ("poe", "erase"))
        for row in comparison["methods"]
    }


def get_term_definitions(comparison: JsonObject) -> dict[str, str]:
    """Return the definition of each column and verdict that occurs in the comparison."""
    cue, plain = comparison["cue"], comparison["methods"][0]
    accuracy = "accuracy on the label's two halves, low and high," if comparison["of_scores"] else "accuracy"
    column_definitions = {
        "ood": ("OOD", "the score on the out-of-distribution test items"),
        "aligned": ("aligned", f"{accuracy} on the items where {cue} alone predicts the true label"),
        "conflicting": ("conflicting", "accuracy on the items where it predicts a wrong label"),
        "worst_group": ("worst group", "the lowest of those accuracies within one class"),
        "gap": ("partial r", f"the correlation of the predictions with {cue}, given the label")
        if comparison["of_scores"]
        else ("gap", "aligned minus conflicting, near 0 for a model that ignores the cue"),
    }
    verdicts = {row["verdict"] for row in comparison["methods"]}
    return {
        **dict(definition for name, definition in column_definitions.items() if name in plain),
        **{verdict: text for verdict, text in _VERDICT_DESCRIPTIONS.items() if verdict in verdicts},
    }
