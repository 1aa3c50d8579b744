"""Create, store and look up balanced test items, and load the shortcut-only baseline."""

import logging
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from benchtool import files
from benchtool.cues.service import DatasetCues, normalize_cue_names
from benchtool.datasets.corpus import Corpus
from benchtool.datasets.layout import get_cleaned_name
from benchtool.datasets.service import DatasetLike, load_dataset, read_stored_dataset, reload_dataset
from benchtool.datasets.split import Fold, Split
from benchtool.digests import compute_digest
from benchtool.errors import BenchtoolError, format_list
from benchtool.splits.assignments import have_same_test_folds
from benchtool.splits.results import BalanceResult
from benchtool.splits.service import (
    get_corpus_split_path,
    load_split_by_name,
    load_stored_split,
    save_external_split,
)
from benchtool.splits.staleness import (
    BALANCED_PART,
    BALANCED_SPLIT,
    get_balanced_cue_names,
    get_balanced_ids,
    has_clip_cue,
)
from benchtool.storage.workspace import Workspace

BALANCE_VERSION = 1
"""Increment it when the balanced items, the certificate or the shortcut-only baseline change."""

log = logging.getLogger(__name__)


class BalancedItems(NamedTuple):
    """The balanced items of a set of predictions, or the reason why the stored ones do not apply."""

    ids: Collection[str] = ()
    summary: dict[str, Any] | None = None
    reason: str | None = None


def split_balance(
    corpus: DatasetLike = None,
    *,
    on: str | Sequence[str] | None = None,
    split: str | None = None,
    train: bool = False,
    ids: bool = False,
    media: bool = True,
    device: str = "auto",
    workdir: str | Path | None = None,
) -> BalanceResult:
    """Store the test items among which no known cue predicts the label, and write their certificate.

    Every run on the same folds then has `metrics_balanced`, with no retraining.

    Args:
        on: The cues to balance. By default, all that the audit finds and that the items still carry.
        split: The split whose test parts are balanced. The result is named "balanced" for the default
            split, and otherwise "<split>-balanced".
        train: Also balance the training and validation parts, for `evaluate(split="balanced")`.
        ids: Also balance a cleaned dataset's ids and row order, which no model is given.
        media: Whether to measure the clips' cues. Raw clips are aligned first.

    Example:
        benchtool.split_balance("demo", on="speaker").certificate["verdict"]
    """
    from benchtool.splits.balancing.page import write_certificate_page

    corpus, cue_names = reload_dataset(load_dataset(corpus, workdir)), normalize_cue_names(on)
    base = load_split_by_name(corpus, split)
    if "balanced_on" in base.about:
        raise BenchtoolError(f"The split {base.name} is already balanced. Pass its base as --split.")
    is_default = split is None or base.name == load_split_by_name(corpus).name
    name = BALANCED_SPLIT if is_default else f"{base.name}-{BALANCED_SPLIT}"
    cues = DatasetCues(corpus, media, features=True, device=device)
    if cue_names:
        cues = replace(cues, media=media and has_clip_cue(cue_names))
    published = None if cue_names or ids else _load_published_split(corpus, name, base)
    given_ids = get_balanced_ids(published) if published else None
    balanced = _build_split(cues, base, name, {"on": cue_names, "train": train, "ids": ids}, given_ids)
    if published:
        balanced = replace(balanced, about=balanced.about | {"origin": published.about["origin"]})
    balanced = save_external_split(corpus, balanced)
    page_name = files.escape_filename(f"{corpus.name}-split-{name}")
    page_path = Workspace.from_corpus(corpus).reports / f"{page_name}.html"
    return BalanceResult(
        corpus,
        balanced,
        get_corpus_split_path(corpus, name),
        write_certificate_page(page_path, corpus, balanced),
    )


def save_balanced_test_split(cues: DatasetCues, names: str | Sequence[str], split_name: str | None) -> Split:
    """Store `balanced-CUE` for `--balance-on`: a split whose `test` parts hold only the balanced items."""
    from benchtool.splits.balancing.page import describe_balanced_split, list_caveats

    cue_names = normalize_cue_names(names)
    name = "-".join([BALANCED_SPLIT, *(re.sub(r"\W", "_", cue_name) for cue_name in cue_names)])
    balanced = _build_split(cues, load_split_by_name(cues.corpus, split_name), name, {"on": cue_names})
    folds = [
        {"train": fold["train"], "valid": fold["valid"], "test": fold[BALANCED_PART]}
        for fold in balanced.folds
        if fold[BALANCED_PART]
    ]
    log.info("%s", " ".join([describe_balanced_split(balanced), *list_caveats(balanced)]))
    return save_external_split(cues.corpus, replace(balanced, folds=folds))


def find_balanced_items(
    corpus: Corpus, split_name: str | None, folds: Sequence[Fold] | None, tested_ids: Collection[str]
) -> BalancedItems:
    """The balanced items for predictions of `tested_ids` that were made on `folds`, if those are known.

    They may be stored with `corpus`, with its source, or with its cleaned form.
    """
    names = [*([split_name, f"{split_name}-{BALANCED_SPLIT}"] if split_name else []), BALANCED_SPLIT]
    reasons = []
    for owner in (corpus, *_list_cleaned_forms(corpus)):
        for name in dict.fromkeys(names):
            if name == split_name and not (folds and BALANCED_PART in folds[0]):
                continue
            try:
                split = load_stored_split(owner, name)
            except BenchtoolError as error:
                reasons.append(str(error))
                continue
            if not (split and BALANCED_PART in split.folds[0]):
                continue
            if reason := _find_mismatch(split, owner, split_name, folds, tested_ids):
                reasons.append(reason)
                continue
            ids = get_balanced_ids(split)
            summary = {
                "split": name,
                "dataset": owner.name,
                "kept_count": len(ids),
                "cues": get_balanced_cue_names(split),
                "verdict": split.about.get("certificate", {}).get("verdict"),
            }
            return BalancedItems(ids, summary)
    return BalancedItems(reason=next(iter(reasons), None))


def load_shortcut_baseline(cues: DatasetCues, folds: Sequence[Fold]) -> dict[str, Any]:
    """The result of `predict_shortcut_baseline`, through the cache."""

    def predict_baseline() -> dict[str, Any]:
        from benchtool.splits.balancing.split import predict_shortcut_baseline

        return predict_shortcut_baseline(cues.corpus, cues.load_check_inputs()[0], folds)

    parts = [{part: ids for part, ids in fold.items() if part != BALANCED_PART} for fold in folds]
    key = compute_digest("shortcut baseline", BALANCE_VERSION, cues.compute_fingerprint(), parts)
    return Workspace.from_corpus(cues.corpus).cache.get_or_compute(key, predict_baseline)


def _build_split(
    cues: DatasetCues,
    base: Split,
    name: str,
    options: dict[str, Any],
    given_ids: Collection[str] | None = None,
) -> Split:
    """`options` are the fields of `BalanceSettings`."""

    def make_split() -> dict[str, Any]:
        from benchtool.splits.balancing.probes import limit_to_one_thread
        from benchtool.splits.balancing.split import BalanceSettings, make_balanced_split

        inputs = cues.load_check_inputs()[0]
        with limit_to_one_thread():
            split = make_balanced_split(
                cues.corpus, inputs, base, name, BalanceSettings(**options), given_ids
            )
        return files.to_json_value(vars(split))

    arguments = base.name, base.folds, name, options, sorted(given_ids or ())
    key = compute_digest("balanced split", BALANCE_VERSION, cues.compute_aligned_fingerprint(), arguments)
    return Split(**Workspace.from_corpus(cues.corpus).cache.get_or_compute(key, make_split))


def _load_published_split(corpus: Corpus, name: str, base: Split) -> Split | None:
    """The split `name`, if a reference or a release supplied it, and it still applies to `base`."""
    with suppress(BenchtoolError):
        split = load_stored_split(corpus, name)
        if split and "origin" in split.about and BALANCED_PART in split.folds[0]:
            return split if have_same_test_folds(split.folds, base.folds) else None
    return None


def _list_cleaned_forms(corpus: Corpus) -> list[Corpus]:
    workspace, name = Workspace.from_corpus(corpus), get_cleaned_name(corpus.name)
    if corpus.cleaned_from or not workspace.has_dataset(name):
        return []
    cleaned = read_stored_dataset(workspace, name)
    return [cleaned] if cleaned.cleaned_from == corpus.name else []


def _find_mismatch(
    split: Split,
    owner: Corpus,
    split_name: str | None,
    folds: Sequence[Fold] | None,
    tested_ids: Collection[str],
) -> str | None:
    """The reason why `split` does not apply to predictions of `tested_ids` on `folds`, or None."""
    balanced_ids = get_balanced_ids(split)
    if missing_ids := sorted(balanced_ids - set(tested_ids)):
        return (
            f"{len(missing_ids):,} of the {len(balanced_ids):,} balanced items of {owner.name} were not "
            f"tested ({format_list(missing_ids, 3)}), and a subset of a balanced set is not balanced."
        )
    balanced_folds = [{"test": fold[BALANCED_PART]} for fold in split.folds]
    if folds and not have_same_test_folds(balanced_folds, folds):
        return (
            f"The split {split.name} has other folds than these predictions. "
            f"Run: benchtool split balance {owner.name} --split {split_name}"
        )
    return None
