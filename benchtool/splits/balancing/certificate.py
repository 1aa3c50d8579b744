"""The evidence that no probe on the balanced cues beats chance on the balanced items."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from benchtool.cues.probes import get_chance_score
from benchtool.cues.views import Categories
from benchtool.errors import format_list
from benchtool.splits.balancing.probes import predict_folds, score_outputs
from benchtool.splits.balancing.selection import EFFECT_TOLERANCE, BalanceProblem, StratifiedCue
from benchtool.splits.balancing.shortcuts import Shortcut

HELD_OUT_PROBE = "forest"
"""It is fitted after the last solve, so it cannot influence the selection."""
MAX_CLASS_EFFECT, MAX_CORRELATION = 0.1, 0.2
"""A certificate holds only if every probe's interval excludes an effect of this size."""
MAX_LISTED_GROUPS = 30


def build_certificate(
    problem: BalanceProblem,
    kept_rows: np.ndarray,
    cues: Sequence[StratifiedCue],
    joint_outputs: Mapping[str, np.ndarray],
    unbalanced_names: Sequence[str],
    hidden: Sequence[Shortcut],
) -> dict[str, Any]:
    """The certificate as JSON. docs/splits.md lists its keys."""
    target, is_kept = problem.target, np.isin(problem.rows, kept_rows)
    class_names = _get_class_names(problem)

    def count_classes(mask: np.ndarray) -> dict[str, list[int]]:
        return {
            key: np.bincount(problem.classes[selected], minlength=len(class_names)).tolist()
            for key, selected in (("total", mask), ("kept", mask & is_kept))
        }

    def measure_probe(name: str, outputs: np.ndarray) -> dict[str, Any]:
        before, _ = score_outputs(outputs, target, problem.rows)
        after, effect = score_outputs(outputs, target, kept_rows)
        return {
            "name": name,
            "before": before.value,
            "after": after.value,
            "interval": after.interval,
            "effect": effect.value,
            "effect_interval": effect.interval,
            "wins": effect.low > 0 and effect.value > EFFECT_TOLERANCE,
        }

    def count_groups(categories: Categories) -> list[dict[str, Any]]:
        codes = categories.codes[problem.rows]
        sizes = np.bincount(codes)
        largest = np.argsort(-sizes, kind="stable")[: min(MAX_LISTED_GROUPS, np.count_nonzero(sizes))]
        return [
            {"value": categories.names[code], **count_classes(codes == code)}
            for code in (np.sort(largest) if categories.ordered else largest)
        ]

    cue_entries = [
        measure_probe(cue.name, cue.outputs)
        | {
            "kept_alone_count": cue.kept_alone_count,
            "groups": count_groups(cue.shortcut.categories) if cue.shortcut.categories else [],
        }
        for cue in cues
    ]
    probe_entries = [
        measure_probe(name, outputs) | {"held_out": name == HELD_OUT_PROBE}
        for name, outputs in joint_outputs.items()
    ]
    max_effect = MAX_CLASS_EFFECT if target.classes else MAX_CORRELATION
    verdict, reason = _decide_verdict(cue_entries, probe_entries, unbalanced_names, max_effect)
    hidden_entry = None
    if hidden:
        outputs = predict_folds("linear", [*(cue.shortcut for cue in cues), *hidden], target, problem.folds)
        hidden_entry = measure_probe("linear", outputs) | {"cues": [shortcut.name for shortcut in hidden]}
    return {
        "holds": verdict == "holds",
        "verdict": verdict,
        "reason": reason,
        "metric": "balanced_accuracy" if target.classes else "corr",
        "chance": get_chance_score(target.select_rows(kept_rows)),
        "classes": class_names,
        "class_counts": count_classes(np.ones(len(is_kept), bool)),
        "cues": cue_entries,
        "probes": probe_entries,
        "hidden_probe": hidden_entry,
        "unbalanced_cues": list(unbalanced_names),
        "costliest_cue": min(cues, key=lambda cue: cue.kept_alone_count).name if cues else None,
    }


def _get_class_names(problem: BalanceProblem) -> list[str]:
    """The classes, or the range of scores in each bin."""
    if problem.target.classes:
        return list(problem.target.classes)
    scores = problem.target.values[problem.rows]
    bins = (scores[problem.classes == code] for code in range(problem.classes.max() + 1))
    return [" to ".join(dict.fromkeys(f"{end:.3g}" for end in (bin.min(), bin.max()))) for bin in bins]


def _decide_verdict(
    cue_entries: Sequence[Mapping[str, Any]],
    probe_entries: Sequence[Mapping[str, Any]],
    unbalanced_names: Sequence[str],
    max_effect: float,
) -> tuple[str, str]:
    entries = {f"the probe on {entry['name']}": entry for entry in cue_entries}
    entries |= {f"the {entry['name']} probe": entry for entry in probe_entries}
    if winners := [name for name, entry in entries.items() if entry["wins"]]:
        verdict, reason = "fails", f"Chance is still beaten by {format_list(winners)}."
    elif any(entry["effect_interval"][1] >= max_effect for entry in entries.values()):
        verdict = "inconclusive"
        reason = "No probe beats chance, but the balanced items are too few to rule out a large effect."
    elif entries:
        verdict, reason = "holds", "No probe on the balanced cues beats chance."
    else:
        verdict, reason = (
            "holds",
            "The items carry no cue that predicts the label, so every test item is kept.",
        )
    if unbalanced_names:
        verdict = "partial" if verdict == "holds" else verdict
        names = format_list(unbalanced_names, 20)
        reason += f" A column that nearly determines the label cannot be balanced: keep {names} from models."
    return verdict, reason
