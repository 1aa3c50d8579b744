"""Add balanced test items to a split, and predict the shortcut-only baseline. Neither accesses storage."""

import shlex
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from benchtool.cues.check import CheckInputs
from benchtool.cues.clips import ClipMeasurements
from benchtool.cues.target import Target
from benchtool.datasets.corpus import Corpus
from benchtool.datasets.split import Fold, Split
from benchtool.errors import BenchtoolError, format_list
from benchtool.progress import track
from benchtool.splits.balancing.certificate import HELD_OUT_PROBE, build_certificate
from benchtool.splits.balancing.probes import ProbeModel, RowFold, decode_outputs, predict_folds
from benchtool.splits.balancing.selection import (
    BalanceProblem,
    StratifiedCue,
    select_balanced_rows,
    stratify_cue,
)
from benchtool.splits.balancing.shortcuts import Shortcut, find_shortcuts
from benchtool.splits.partition import hash_keys
from benchtool.splits.staleness import BALANCED_PART, has_clip_cue

TIGHTENING_PROBES: tuple[ProbeModel, ...] = ("linear", "boosted")


@dataclass(frozen=True)
class BalanceSettings:
    on: tuple[str, ...] = ()
    """The cue names. By default, every shortcut that the items carry, and that is no alias of the label."""
    train: bool = False
    """Also balance the training and validation parts of each fold."""
    ids: bool = False
    """Also balance the shortcuts that are hidden from models."""


def make_balanced_split(
    corpus: Corpus,
    inputs: CheckInputs,
    base: Split,
    name: str,
    settings: BalanceSettings,
    given_ids: Collection[str] | None = None,
) -> Split:
    """Return `base` with a `test_balanced` part in each fold, and its certificate.

    With `given_ids`, those items are certified, and nothing is solved for the test parts.
    """
    shortcuts, target = find_shortcuts(corpus, inputs, settings.on)
    hidden = [shortcut for shortcut in shortcuts if shortcut.is_hidden and not settings.ids]
    shortcuts = [shortcut for shortcut in shortcuts if shortcut not in hidden]
    ids, row_by_id = np.array(list(corpus.by_id), object), _index_rows(corpus)
    folds = _convert_folds(base.folds, row_by_id, ["test"])
    total_count = len(BalanceProblem(target, folds).rows)
    if isinstance(inputs.clips, ClipMeasurements) and has_clip_cue(s.name for s in shortcuts):
        # An item without a clip has no value to balance, and no run that reads clips would test it.
        folds = [fold._replace(test=np.intersect1d(fold.test, inputs.clips.rows)) for fold in folds]
    problem = BalanceProblem(target, [fold for fold in folds if len(fold.test)])
    if not problem.folds or not target.select_rows(problem.rows).varies:
        raise BenchtoolError(f"The test items of the split {base.name} that have the cues have one label.")
    cues = [stratify_cue(shortcut, problem) for shortcut in shortcuts]
    aliases = [] if settings.on else [cue for cue in cues if cue.is_label_alias]
    cues = [cue for cue in cues if cue not in aliases]
    if aliases and not cues:
        raise BenchtoolError(
            f"{format_list(cue.name for cue in aliases)} cannot be balanced: the label is nearly determined "
            f"by it. No other cue was found. Drop the column with: benchtool clean {shlex.quote(corpus.name)}"
        )

    shortcuts, priority = [cue.shortcut for cue in cues], hash_keys(ids)
    joint_outputs: dict[str, np.ndarray] = {
        model: predict_folds(model, shortcuts, target, problem.folds)
        for model in track(TIGHTENING_PROBES if cues else (), "Fitting probes")
    }
    if given_ids is None:
        kept_rows, round_count = select_balanced_rows(problem, cues, joint_outputs, priority)
    else:
        kept_rows, round_count = np.flatnonzero([item_id in given_ids for item_id in ids]), 0
    if cues and (len(kept_rows) < problem.min_kept_count or not target.select_rows(kept_rows).varies):
        raise _build_too_few_error("test", len(kept_rows), problem, cues)
    if cues:
        joint_outputs[HELD_OUT_PROBE] = predict_folds("forest", shortcuts, target, problem.folds)

    kept_ids = set(ids[kept_rows])
    balanced_folds = [
        {part: fold[part] for part in ("train", "valid", "test")}
        | {BALANCED_PART: [item_id for item_id in fold["test"] if item_id in kept_ids]}
        for fold in base.folds
    ]
    for fold in track(balanced_folds if settings.train and cues else [], "Balancing the training parts"):
        train, valid = (np.array([row_by_id[i] for i in fold[part]]) for part in ("train", "valid"))
        for part, rows in _balance_training_rows(shortcuts, target, train, valid, priority).items():
            fold[part] = ids[rows].tolist()
    about = {
        "method": "balanced",
        "settings": asdict(settings),
        "base": base.name,
        "balanced_on": [cue.name for cue in cues],
        "kept_count": len(kept_ids),
        "total_count": total_count,
        "certificate": build_certificate(
            problem, kept_rows, cues, joint_outputs, [a.name for a in aliases], hidden
        )
        | {"round_count": round_count},
    }
    return Split(name, balanced_folds, about)


def predict_shortcut_baseline(corpus: Corpus, inputs: CheckInputs, folds: Sequence[Fold]) -> dict[str, Any]:
    """Return the `cues` that `make_balanced_split` balances by default, and a linear model's `predictions`.

    The predictions are by id, for every item of a test part. There are none if no cue is found.
    """
    shortcuts, target = find_shortcuts(corpus, inputs)
    problem = BalanceProblem(target, _convert_folds(folds, _index_rows(corpus), ["test", "test_ood"]))
    shortcuts = [s for s in shortcuts if not (s.is_hidden or stratify_cue(s, problem).is_label_alias)]
    ids, labels = list(corpus.by_id), np.array([item.label for item in corpus.utterances])
    predictions: dict[str, float] = {}
    if shortcuts:
        outputs = predict_folds("linear", shortcuts, target, problem.folds)
        for train, test in problem.folds:
            values = decode_outputs(outputs[test], labels, target, train)
            predictions |= zip((ids[row] for row in test), values.tolist(), strict=True)
    return {"cues": [shortcut.name for shortcut in shortcuts], "predictions": predictions}


def _balance_training_rows(
    shortcuts: Sequence[Shortcut], target: Target, train: np.ndarray, valid: np.ndarray, priority: np.ndarray
) -> dict[str, np.ndarray]:
    """The balanced rows of each part. A validation part that would be too small is omitted."""
    subset = target.select_rows(train)
    inner_folds = [RowFold(train[a], train[b]) for a, b in subset.iter_folds(subset.partitions[0])]
    problems = {"train": BalanceProblem(target, inner_folds)}
    if len(valid):
        problems["valid"] = BalanceProblem(target, [RowFold(train, valid)])
    rows_by_part = {}
    for part, problem in problems.items():
        cues = [stratify_cue(shortcut, problem) for shortcut in shortcuts]
        rows, _ = select_balanced_rows(problem, cues, {}, priority)
        if len(rows) >= problem.min_kept_count and target.select_rows(rows).varies:
            rows_by_part[part] = rows
        elif part == "train":
            raise _build_too_few_error("training", len(rows), problem, cues)
    return rows_by_part


def _build_too_few_error(
    part: str, kept_count: int, problem: BalanceProblem, cues: Sequence[StratifiedCue]
) -> BenchtoolError:
    costliest = min(cues, key=lambda cue: cue.kept_alone_count)
    message = (
        f"Only {kept_count:,} of the {len(problem.rows):,} {part} items can be balanced on "
        f"{format_list((cue.name for cue in cues), 20)}, and {problem.min_kept_count:,} are required. "
        f"{costliest.name} costs the most: alone it leaves {costliest.kept_alone_count:,}."
    )
    if other_names := [cue.name for cue in cues if cue is not costliest]:
        message += f" To balance the other cues, use: --on {shlex.quote(','.join(other_names))}"
    return BenchtoolError(message)


def _index_rows(corpus: Corpus) -> dict[str, int]:
    return {item_id: row for row, item_id in enumerate(corpus.by_id)}


def _convert_folds(
    folds: Sequence[Fold], row_by_id: dict[str, int], test_parts: Sequence[str]
) -> list[RowFold]:
    """Probes select no setting, so they are fitted on the validation part too."""

    def get_rows(fold: Fold, *parts: str) -> np.ndarray:
        ids = {item_id for part in parts for item_id in fold.get(part, ())}
        return np.array(sorted(row_by_id[item_id] for item_id in ids if item_id in row_by_id), int)

    return [RowFold(get_rows(fold, "train", "valid"), get_rows(fold, *test_parts)) for fold in folds]
