"""Detect a stale imported or balanced split, which has no settings to recreate it from."""

import shlex
from collections.abc import Callable, Iterable

from benchtool.datasets.corpus import Corpus
from benchtool.datasets.layout import get_cleaned_name
from benchtool.datasets.split import Split
from benchtool.digests import Fingerprints, compute_digest
from benchtool.errors import BenchtoolError, format_list

BALANCED_SPLIT, BALANCED_PART = "balanced", "test_balanced"


def get_balanced_ids(split: Split) -> set[str]:
    """The balanced items. A split of `--balance-on` has no `BALANCED_PART`, and tests only those."""
    return {item_id for fold in split.folds for item_id in fold.get(BALANCED_PART, fold["test"])}


def get_balanced_cue_names(split: Split) -> list[str]:
    """An earlier `--balance-on` stored the names as one string of command-line options."""
    names = split.about.get("balanced_on", [])
    return names.split(" --balance-on ") if isinstance(names, str) else names


def digest_items(corpus: Corpus) -> str:
    return compute_digest([(u.id, u.text, u.label, u.context) for u in corpus.utterances])


def compute_external_fingerprints(corpus: Corpus, split: Split) -> Fingerprints:
    """Return the fingerprints of the inputs of an imported or balanced split."""
    fingerprints = {
        "items": digest_items(corpus),
        "metadata": compute_digest([u.meta for u in corpus.utterances]),
    }
    if "balanced_on" in split.about and corpus.raw:
        fingerprints["source's metadata"] = compute_digest(
            [corpus.get_column(name) for name in corpus.known_columns]
        )
    if is_balanced_on_clips(split):
        fingerprints["clips"] = compute_digest(
            [u.clip and u.clip.compute_digest() for u in corpus.utterances]
        )
    return fingerprints


def check_balanced_items(corpus: Corpus, split: Split, load_stored: Callable[[Corpus], Corpus]) -> None:
    balanced_ids = get_balanced_ids(split)
    if missing_ids := sorted(balanced_ids - corpus.by_id.keys()):
        cause = (
            f"{len(missing_ids):,} of its {len(balanced_ids):,} balanced items are not in use "
            f"({format_list(missing_ids, 3)})"
        )
        raise build_unbalanced_error(corpus, load_stored(corpus), split, cause)


def check_balanced_inputs(
    corpus: Corpus, owner: Corpus, split: Split, is_current: bool, load_stored: Callable[[Corpus], Corpus]
) -> None:
    """Raise if the inputs that `split` was balanced on in the dataset `owner` differ in `corpus`."""
    if not is_current:
        raise build_unbalanced_error(corpus, load_stored(corpus), split, f"{owner.name} has changed")
    if owner.name != corpus.name and is_balanced_on_clips(split):
        cause = f"it was created from the uncut clips of {owner.name}"
        raise build_unbalanced_error(corpus, load_stored(corpus), split, cause)


def build_unbalanced_error(corpus: Corpus, full_corpus: Corpus, split: Split, cause: str) -> BenchtoolError:
    """The error for a balanced `split` that is not balanced on `corpus`, with the command that recreates it.

    `full_corpus` is the stored dataset, of which `corpus` may be a subset.
    """
    hint = f"Recreate it with: {_format_balance_command(corpus, corpus.name, split)}"
    if unused_ids := full_corpus.by_id.keys() - corpus.by_id.keys():
        # Every stored item is balanced, so the unused items must be removed from the dataset.
        hint = (
            f"Only {len(corpus):,} of the {len(full_corpus):,} items have the required inputs. "
            "Supply the others' clips or features, or delete their rows from the table "
            f"({format_list(sorted(unused_ids), 3)}) and run: "
            f"{_format_balance_command(corpus, corpus.name, split)}"
        )
        if not corpus.cleaned_from and corpus.by_id.keys() == full_corpus.with_clips().by_id.keys():
            cleaned_name = get_cleaned_name(corpus.name)
            hint = (
                f"Use {cleaned_name}, which contains only the items that have clips: benchtool clean "
                f"{shlex.quote(corpus.name)}, and then {_format_balance_command(corpus, cleaned_name, split)}"
            )
    return BenchtoolError(f"The split {split.name} is no longer balanced on {corpus.name}: {cause}. {hint}")


def is_balanced_on_clips(split: Split) -> bool:
    """Whether `split` is balanced on a cue that is measured in the clips."""
    return "balanced_on" in split.about and has_clip_cue(get_balanced_cue_names(split))


def has_clip_cue(cue_names: Iterable[str]) -> bool:
    from benchtool.cues.clips import CLIP_CUES

    return not CLIP_CUES.keys().isdisjoint(part for name in cue_names for part in name.split("+"))


def _format_balance_command(corpus: Corpus, dataset_name: str, split: Split) -> str:
    """The command that stores `split` again for the dataset `dataset_name`."""
    if BALANCED_PART in split.folds[0]:
        settings = split.about.get("settings", {})
        arguments = [
            "split",
            "balance",
            dataset_name,
            *(f"--{flag}" for flag in ("train", "ids") if settings.get(flag)),
        ]
        option, cue_names = "--on", settings.get("on", [])
    else:
        arguments = ["audit-shortcuts", dataset_name]
        option, cue_names = "--balance-on", get_balanced_cue_names(split)
    arguments += [argument for name in cue_names for argument in (option, name)]
    # An earlier `--balance-on` stored the base's name in `method`.
    legacy_base, separator, _ = split.about.get("method", "").partition(", with")
    base_name = legacy_base if separator else split.about.get("base")
    if base_name not in (None, "official" if corpus.official else "folds"):
        arguments += ["--split", base_name]
    return shlex.join(["benchtool", *arguments])
