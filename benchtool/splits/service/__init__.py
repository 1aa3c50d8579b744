"""Load, create and store splits."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from benchtool import files
from benchtool.cues.service import find_recordings
from benchtool.datasets.corpus import Corpus
from benchtool.datasets.layout import get_cleaned_name, get_split_path, list_stored_splits
from benchtool.datasets.service import DatasetLike, load_dataset, read_stored_dataset, reload_dataset
from benchtool.datasets.service.split_store import find_stored_split, load_all_splits, save_split
from benchtool.datasets.split import Fold, Split
from benchtool.datasets.tables import normalize_column_name
from benchtool.digests import Fingerprints, compute_digest, find_changed_parts
from benchtool.errors import BenchtoolError, format_list
from benchtool.splits import assignments, methods, migration, staleness
from benchtool.splits.methods import FoldSettings, OodSettings, SplitSettings, read_imported_split
from benchtool.splits.results import SplitResult
from benchtool.splits.service.assignment_store import assign_folds, assign_validation, override_folds
from benchtool.storage.locks import lock_path
from benchtool.storage.workspace import Workspace, get_corpus_directory

STANDARD_SPLITS = ("official", "folds", "speaker", "show")
log = logging.getLogger(__name__)


def load_split_by_name(corpus: Corpus, name: str | None = None) -> Split:
    """Return the split `name`, restricted to `corpus`, with train, valid and test in every fold."""
    name = name or ("official" if corpus.official else "folds")
    if (full_split := load_stored_split(corpus, name)) is None:
        return _build_implicit_split(corpus, name)
    if "balanced_on" in full_split.about:
        staleness.check_balanced_items(corpus, full_split, reload_dataset)
    if isinstance(settings := methods.parse_settings(full_split), FoldSettings):
        return assignments.restrict_folds(corpus, full_split, settings, find_recordings(corpus))
    split = full_split.restrict_to(corpus.by_id)
    if defect := methods.find_fold_defect(corpus, split.folds):
        raise BenchtoolError(
            f"The split {name} cannot be used on these {corpus.coverage} items of {corpus.name}: "
            f"{defect}. Use --split folds."
        )
    if isinstance(settings, OodSettings) and split.sizes != full_split.sizes:
        log.warning(
            "Split %s was annealed on a superset of these items; its evidence describes the superset", name
        )
    split = assign_validation(corpus, full_split).restrict_to(corpus.by_id)
    return methods.remove_leaks(corpus, split, find_recordings(corpus))


def create_split(corpus: Corpus, name: str, settings: SplitSettings) -> Split:
    """Build and store a split. Folds that are stored with the same `settings` keep their items."""
    if name == "official" or (isinstance(settings, OodSettings) and name in STANDARD_SPLITS):
        raise BenchtoolError(f"The name {name!r} is reserved for a standard split. Use another name.")
    split = _build_split(corpus, name, settings)
    split = replace(
        split, about=split.about | {"made_from": _compute_fingerprints(reload_dataset(corpus), settings)}
    )
    save_split(get_corpus_directory(corpus), split)
    if name in STANDARD_SPLITS:
        _update_cleaned_splits(corpus)
    return split


def save_external_split(corpus: Corpus, split: Split) -> Split:
    """Store an imported or balanced split, which has no settings to recreate it from."""
    if split.name == "official" and corpus.official and not corpus.official.is_imported:
        raise BenchtoolError(f"{corpus.name} has its source's official split. Use another name.")
    split = replace(
        split,
        about=split.about
        | {"made_from": staleness.compute_external_fingerprints(reload_dataset(corpus), split)},
    )
    save_split(get_corpus_directory(corpus), split)
    if "release" in split.about and split.name in STANDARD_SPLITS and split.name != "official":
        override_folds(corpus, methods.get_default_settings(corpus, split.name), split.folds)
    return split


def save_reference_split(
    cleaned: Corpus, folds: Sequence[Fold], cue_names: Sequence[str], origin: str
) -> bool:
    """Make `folds` the default folds of both forms of `cleaned`, and store their `test_balanced` parts.

    Returns whether the split `balanced` holds them. It does not if a balanced item is absent, or if the user
    has stored other default folds or another balanced split.
    """
    reference = Split(staleness.BALANCED_SPLIT, list(folds))
    override_folds(cleaned, methods.get_default_settings(cleaned, "folds"), reference.folds)
    write_standard_splits(cleaned)
    balanced_ids, base = staleness.get_balanced_ids(reference), load_split_by_name(cleaned)
    stored_split = find_stored_split(get_corpus_directory(cleaned), reference.name)
    if (stored_split and "origin" not in stored_split.about) or not assignments.have_same_test_folds(
        [{"test": fold[staleness.BALANCED_PART]} for fold in folds], base.folds
    ):
        return False
    balanced_folds = [
        fold | {staleness.BALANCED_PART: [item_id for item_id in fold["test"] if item_id in balanced_ids]}
        for fold in base.folds
    ]
    metadata = {"method": "balanced", "base": base.name, "balanced_on": list(cue_names), "origin": [origin]}
    save_external_split(cleaned, Split(reference.name, balanced_folds, metadata))
    return True


def write_standard_splits(cleaned: Corpus) -> None:
    """Write the `STANDARD_SPLITS` that apply to `cleaned` into its directory, for other tools."""
    directory = get_corpus_directory(cleaned)
    for name in STANDARD_SPLITS:
        if (stored_split := find_stored_split(directory, name)) and not stored_split.about.get("standard"):
            continue  # A user-defined split.
        try:
            split = load_split_by_name(cleaned, name)
        except BenchtoolError as error:
            if name == "folds" or name in cleaned.known_columns:
                log.info("Skipping the %s split. %s", name, error)
            get_split_path(directory, name).unlink(missing_ok=True)
            continue
        metadata = {key: value for key, value in split.about.items() if key in ("method", "settings")}
        save_split(directory, Split(name, split.folds, metadata | {"standard": True}))


def load_stored_split(corpus: Corpus, name: str) -> Split | None:
    """Load the split `name` of `corpus` or its source, and recreate it if that dataset has changed."""
    if name == "official":
        return corpus.official
    for owner in filter(None, (corpus, corpus.raw)):
        if (split := find_stored_split(get_corpus_directory(owner), name)) is None:
            continue
        if split.about.get("standard") and owner.raw:
            continue  # A copy of the source's split.
        if "made_from" not in split.about or split.about.get("standard"):
            return split
        owner, settings, stored_fingerprints = (
            reload_dataset(owner),
            methods.parse_settings(split),
            split.about["made_from"],
        )
        if isinstance(stored_fingerprints, str):
            is_current = migration.is_format_1_split_current(owner, split, load_split_by_name)
            if not is_current and isinstance(settings, OodSettings) and settings.repartition:
                # Format 1 digested the items together with base folds that it did not store.
                is_current = methods.matches_evidence(owner, split, settings)
        else:
            fingerprints = (
                _compute_fingerprints(owner, settings)
                if settings
                else staleness.compute_external_fingerprints(owner, split)
            )
            # A split that an earlier version stored has fewer fingerprints.
            is_current = not stored_fingerprints.keys() & find_changed_parts(
                stored_fingerprints, fingerprints
            )
        if "balanced_on" in split.about:
            staleness.check_balanced_inputs(corpus, owner, split, is_current, reload_dataset)
        return split if is_current else _recreate_split(owner, split, settings)
    return None


def _recreate_split(owner: Corpus, split: Split, settings: SplitSettings | None) -> Split:
    if settings is None:
        log.warning(
            "%s has changed since its split %s was stored. New items are unassigned", owner.name, split.name
        )
        return split
    log.warning("%s has changed; recreating its split %s with the same settings", owner.name, split.name)
    return create_split(owner, split.name, settings)


def _build_implicit_split(corpus: Corpus, name: str) -> Split:
    if name == "ood":
        if corpus.official and "test_ood" in corpus.official.folds[0]:
            return load_split_by_name(corpus, "official")
        full_corpus = reload_dataset(corpus)
        return (
            create_split(full_corpus, name, OodSettings())
            if len(full_corpus) == len(corpus)
            else _build_split(corpus, name, OodSettings())
        )
    settings = methods.get_default_settings(corpus, name)
    if name == staleness.BALANCED_SPLIT and settings.group_by not in corpus.known_columns:
        raise BenchtoolError(f"{corpus.name} has no split {name!r}. Create it with: benchtool split balance")
    if name in STANDARD_SPLITS[1:] or settings.group_by in corpus.known_columns:
        return _build_split(corpus, name, settings)
    stored_names = [
        name
        for owner in filter(None, (corpus, corpus.raw))
        for name in list_stored_splits(get_corpus_directory(owner))
    ]
    raise BenchtoolError(
        f"{corpus.name} has no split {name!r}. "
        f"Use {format_list(dict.fromkeys([*stored_names, 'folds', 'ood']), 20)}, "
        "or the name of a metadata column to group the folds by."
    )


def _build_split(corpus: Corpus, name: str, settings: SplitSettings) -> Split:
    if isinstance(settings, FoldSettings):
        folds, has_adopted = assign_folds(corpus, name, settings)
        if has_adopted:
            _update_cleaned_splits(corpus.raw or corpus)
        split = assignments.restrict_folds(corpus, Split(name, folds), settings, find_recordings(corpus))
        return methods.make_folds_split(corpus, name, settings, split.folds)

    def anneal_split() -> dict[str, Any]:
        cue_values, recordings = _load_shift_values(corpus, settings), find_recordings(corpus)
        return vars(
            methods.make_ood_split(corpus, name, settings, load_split_by_name(corpus), cue_values, recordings)
        )

    key = compute_digest(
        name,
        asdict(settings),
        _compute_fingerprints(corpus, settings),
        corpus.writing,
        methods.SPLITS_VERSION,
    )
    return Split(**Workspace.from_corpus(corpus).cache.get_or_compute(key, anneal_split))


def _update_cleaned_splits(raw: Corpus) -> None:
    """Rewrite the `STANDARD_SPLITS` in the directory of the set that was cleaned from `raw`, if any."""
    workspace, name = Workspace.from_corpus(raw), get_cleaned_name(raw.name)
    if workspace.has_dataset(name):
        with lock_path(workspace.get_dataset_directory(name)):
            if (cleaned := read_stored_dataset(workspace, name)).cleaned_from == raw.name:
                write_standard_splits(cleaned)


def _compute_fingerprints(corpus: Corpus, settings: SplitSettings) -> Fingerprints:
    fingerprints = {
        "items": staleness.digest_items(corpus),
        "groups": compute_digest(methods.get_group_labels(corpus, settings.group_by or corpus.groups.whole)),
        "clips": compute_digest(find_recordings(corpus), [u.clip is None for u in corpus.utterances]),
    }
    if isinstance(settings, OodSettings):
        base = load_split_by_name(corpus)
        fingerprints |= (
            {"base sizes": compute_digest(base.sizes[0])}
            if settings.repartition
            else {"base": compute_digest(base.folds)}
        )
        fingerprints |= (
            {"cue": compute_digest(cue_values)}
            if (cue_values := _load_shift_values(corpus, settings))
            else {}
        )
    return fingerprints


def _load_shift_values(corpus: Corpus, settings: OodSettings) -> list[list[str]] | None:
    """Return each item's values of the cue `settings.on`, or None if the cue is the words."""
    if settings.on == methods.WORDS:
        return None
    from benchtool.cues.service import load_cue_values

    values_by_id = load_cue_values(corpus, settings.on)
    return [values_by_id.get(u.id, []) for u in corpus.utterances]


def get_corpus_split_path(corpus: Corpus, name: str) -> Path:
    return get_split_path(get_corpus_directory(corpus), name)


def split_folds(
    corpus: DatasetLike = None,
    *,
    group_by: str | None = None,
    folds: int = 5,
    seed: int = 0,
    name: str | None = None,
    workdir: str | Path | None = None,
) -> SplitResult:
    """Store stratified folds in which no group or duplicate is in both the training and the test part.

    Args:
        group_by: The column whose groups are held out, or "id" to disable grouping. Defaults to the
            dataset's group column.
        name: The split's name. Defaults to the `group_by` column's name, or to "folds".

    Example:
        benchtool.split_folds("demo", group_by="speaker").to_frame()
    """
    corpus, column = load_dataset(corpus, workdir), normalize_column_name(group_by) if group_by else None
    name = name or (column if column and column not in ("id", "none") else "folds")
    return SplitResult(
        corpus,
        create_split(corpus, name, FoldSettings(column, folds, seed)),
        get_corpus_split_path(corpus, name),
    )


def split_ood(
    corpus: DatasetLike = None,
    *,
    method: str = "reverse",
    on: str = "words",
    seed: int = 0,
    classes: int | None = None,
    size: float | None = None,
    strength: float = 0.4,
    repartition: bool = False,
    group_by: str | None = None,
    name: str = "ood",
    workdir: str | Path | None = None,
) -> SplitResult:
    """Store a split whose `test_ood` shifts a cue's association with the label, and write its evidence page.

    Args:
        method: "reverse" inverts the association in training. "balance" is CLUE's published objective.
        on: Any cue of the audit; or "audio" or "video", for clusters of that stream.
        classes: The number of classes that scores are binned into.
        size: The item count of `test_ood` or, if below 1, its fraction of the test part.
        strength: The magnitude of the "reverse" shift, in (0, 1].
        repartition: Pool and repartition all items. By default `test_ood` is a subset of the test part.
        group_by: The column whose groups must not span parts.

    Example:
        benchtool.split_ood("mosi", strength=0.2).split.folds[0]["test_ood"]
    """
    from benchtool.splits.page import write_evidence_page

    corpus, column = load_dataset(corpus, workdir), normalize_column_name(group_by) if group_by else None
    settings = OodSettings(
        seed, classes, size, strength, repartition, column, method, normalize_column_name(on)
    )
    split = create_split(corpus, name, settings)
    page_path = (
        Workspace.from_corpus(corpus).reports / f"{files.escape_filename(f'{corpus.name}-split-{name}')}.html"
    )
    return SplitResult(
        corpus, split, get_corpus_split_path(corpus, name), write_evidence_page(page_path, corpus, split)
    )


def import_split(
    corpus: DatasetLike,
    paths: Sequence[str | Path] | Mapping[str, str | Path],
    *,
    name: str = "imported",
    workdir: str | Path | None = None,
) -> SplitResult:
    """Store a published split. An item in both a training and a test part is removed from training.

    Args:
        paths: Files named after their parts or directories of such files, a table with id and split columns,
            or a mapping from part to file.

    Example:
        benchtool.import_split("mosi", ["clue/"], name="clue")
    """
    corpus = load_dataset(corpus, workdir)
    return SplitResult(
        corpus,
        save_external_split(corpus, read_imported_split(corpus, paths, name)),
        get_corpus_split_path(corpus, name),
    )


def find_split(
    corpus: DatasetLike = None, name: str | None = None, workdir: str | Path | None = None
) -> Split:
    """Return the split that `--split NAME` selects, with train, valid and test in every fold.

    Args:
        name: A stored split, "folds", "ood", or a column to hold out. By default the official split, or else
            "folds".

    Example:
        benchtool.find_split("demo", "speaker").folds[0]["test"]
    """
    return load_split_by_name(load_dataset(corpus, workdir), name)


def list_imported_ood_splits(corpus: Corpus) -> list[str]:
    """Return the names of the imported or official splits that have a test_ood part, such as CLUE's."""
    splits = [
        split
        for owner in filter(None, (corpus, corpus.raw))
        for split in load_all_splits(get_corpus_directory(owner))
    ]
    external_splits = (s for s in splits if s.is_imported or s.name == "official")
    return list(dict.fromkeys(split.name for split in external_splits if "test_ood" in split.folds[0]))
