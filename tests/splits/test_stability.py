"""An item's fold is stable under edits, in subsets, and across the raw and the cleaned dataset."""

import shlex
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import soundfile

import benchtool
from benchtool import BenchtoolError, find_split, split_folds
from benchtool.datasets.corpus import SARCASM, Corpus, Utterance
from benchtool.datasets.service import save_dataset
from benchtool.datasets.service.split_store import load_split, save_split
from benchtool.datasets.split import Split
from benchtool.scoring.pooled import PooledPredictions, compare_paired
from benchtool.scoring.uncertainty import ScoredItems
from benchtool.splits import folds as fold_algorithms
from benchtool.splits import methods
from benchtool.splits.folds import get_test_indices, make_folds
from benchtool.splits.partition import UNASSIGNED, assign_partitions
from benchtool.splits.service import load_split_by_name
from benchtool.storage.workspace import Workspace
from tests.clips import RATE, tone
from tests.sources import write_csv


def build_corpus(indices):
    return Corpus("c", SARCASM, [Utterance(f"i{k}", f"line {k}", int(k % 3 == 0)) for k in indices])


def prepare_table(workdir, indices, flipped_indices=(), **columns):
    rows = [
        [
            f"i{k}",
            f"line {k}",
            (k + (k in flipped_indices)) % 2,
            *(get_cell(k) for get_cell in columns.values()),
        ]
        for k in indices
    ]
    table = write_csv(workdir.parent / "t.csv", ",".join(["id", "text", "label", *columns]), rows)
    return benchtool.prepare(table, workdir=workdir)


def save_cleaned(raw, ids):
    cleaned = replace(raw.filter_ids(ids, "excluded"), name=f"{raw.name}-r", cleaned_from=raw.name)
    return save_dataset(Workspace.from_corpus(raw), cleaned)


def get_memberships(folds, ids):
    return [{part: set(fold[part]).intersection(ids) for part in fold} for fold in folds]


def count_moved(first, second):
    before, after = get_test_indices(first), get_test_indices(second)
    return sum(before[name] != after[name] for name in before.keys() & after.keys())


@pytest.mark.parametrize("seed", range(20))
def test_partitions_preserve_units_and_assignments_and_are_order_invariant(seed):
    rng, shares = np.random.default_rng(seed), [0.2] * 5
    units, strata = rng.integers(rng.choice([15, 100, 5000]), size=300), rng.integers(3, size=300)
    hashes, order = rng.integers(2**64, size=300, dtype=np.uint64), rng.permutation(300)
    partitions = assign_partitions(units, strata, shares, hashes)
    assert len(set(zip(units, partitions, strict=True))) == len(set(units))
    assert np.ptp(np.bincount(partitions)) <= 24
    assert (assign_partitions(units[order], strata[order], shares, hashes[order]) == partitions[order]).all()
    previous = np.where(rng.random(300) < 0.7, partitions, UNASSIGNED)
    relabelled = assign_partitions(units, strata[order], shares, hashes, previous=previous)
    assert (relabelled == previous)[previous != UNASSIGNED].all()


@pytest.mark.parametrize("seed", range(10))
def test_partitions_stratify_full_set_and_subset(seed):
    rng = np.random.default_rng(seed)
    strata, subset = rng.integers(2, size=403), rng.random(403) < 0.12
    hashes = rng.integers(2**64, size=403, dtype=np.uint64)
    partitions = assign_partitions(np.arange(403), strata, [0.2] * 5, hashes, subset=subset)
    for mask in (strata == 0, strata == 1, subset, subset & (strata == 0), subset & (strata == 1)):
        assert np.ptp(np.bincount(partitions[mask], minlength=5)) <= 1


def test_one_removal_moves_at_most_four_items_without_a_record():
    folds = make_folds(build_corpus(range(200)))
    for removed in range(0, 200, 17):
        assert count_moved(folds, make_folds(build_corpus(k for k in range(200) if k != removed))) <= 4


@pytest.mark.parametrize(
    "columns",
    [{}, {"video_id": lambda k: f"v{k % 37}"}, {"split": lambda k: "test" if k % 7 < 2 else "train"}],
    ids=["items", "groups", "official"],
)
def test_assignments_are_stable_under_edits_and_subsets(workdir, columns):
    original = prepare_table(workdir, range(200), **columns)
    expected = find_split(original).folds
    for indices, flipped_indices in (
        (range(1, 200), ()),
        (range(259, 49, -1), range(60, 80)),
        (range(200), ()),
    ):
        corpus = prepare_table(workdir, indices, flipped_indices, **columns)
        ids = list(corpus.by_id)[::3]
        for variant in (corpus, corpus.filter_ids(ids, "no features"), save_cleaned(corpus, ids)):
            common_ids = variant.by_id.keys() & original.by_id.keys()
            assert get_memberships(find_split(variant).folds, common_ids) == get_memberships(
                expected, common_ids
            )


def test_new_settings_redraw_and_update_the_cleaned_files(workdir):
    corpus = prepare_table(workdir, range(100))
    default, cleaned = find_split(corpus).folds, save_cleaned(corpus, list(corpus.by_id)[:60])
    redrawn = split_folds(corpus, seed=1).split
    assert count_moved(default, redrawn.folds) > 60
    assert load_split(cleaned.folder, "folds").folds == redrawn.restrict_to(cleaned.by_id).folds
    assert len(split_folds(corpus, folds=3).split.folds) == 3
    assert split_folds(corpus).split.folds == default


def test_folds_that_predate_the_record_are_adopted(workdir):
    corpus = prepare_table(workdir, range(100))
    cleaned = save_cleaned(corpus, list(corpus.by_id)[:60])
    legacy_folds = make_folds(cleaned, seed=7)
    metadata = {"method": "folds", "settings": {"group_by": None, "count": 5, "seed": 0}, "standard": True}
    save_split(cleaned.folder, Split("folds", legacy_folds, metadata))
    assert find_split(cleaned).folds == legacy_folds
    assert get_memberships(find_split(corpus).folds, cleaned.by_id) == get_memberships(
        legacy_folds, cleaned.by_id
    )
    assert find_split(corpus).sizes[0]["test"] == 20


@pytest.mark.parametrize("cleaned_from", ["t", "other", None])
def test_adoption_requires_matching_cleaned_from(workdir, cleaned_from):
    corpus = prepare_table(workdir, range(100))
    candidate = replace(corpus, name="t-r", cleaned_from=cleaned_from)
    candidate = save_dataset(Workspace.from_corpus(corpus), candidate)
    legacy_folds = make_folds(candidate, seed=7)
    metadata = {"method": "folds", "settings": {"group_by": None, "count": 5, "seed": 0}}
    save_split(candidate.folder, Split("folds", legacy_folds, metadata))
    assert find_split(corpus).folds == (legacy_folds if cleaned_from == "t" else make_folds(corpus))


def test_reencoded_duplicates_share_a_part_and_are_decoded_once(workdir, monkeypatch):
    rng = np.random.default_rng(0)
    for k in range(20):
        samples = rng.normal(size=RATE + 1600) * np.repeat(rng.random(22), 800) / 10
        soundfile.write(workdir.parent / f"{k}.wav", samples, RATE)
        soundfile.write(workdir.parent / f"{k + 20}.ogg", samples / 2, RATE)
    media = {"media": lambda k: f"{k}.{'wav' if k < 20 else 'ogg'}"}
    corpus = prepare_table(workdir, range(40), **media)
    for fold in find_split(corpus).folds:
        assert all(set(Counter(int(i[1:]) % 20 for i in ids).values()) == {2} for ids in fold.values())
    monkeypatch.setattr("benchtool.media.decode.read_audio", None)
    corpus = prepare_table(workdir, range(39), **media, split=lambda k: "test" if k < 6 else "train")
    (fold,) = find_split(corpus).folds
    recordings = [{int(i[1:]) % 20 for i in ids} for ids in fold.values()]
    assert sum(map(len, recordings)) == 20


def test_tones_of_different_pitch_are_different_recordings():
    from benchtool.datasets.recordings import compute_fingerprint, compute_power_spectrogram, group_recordings

    waveforms = [
        tone(1.5, [(0.2, 1.4)], pitch, level=level) for pitch, level in ((200, 0.3), (209, 0.3), (200, 0.1))
    ]
    fingerprints = np.stack(
        [compute_fingerprint(compute_power_spectrogram(waveform)) for waveform in waveforms]
    )
    assert group_recordings(fingerprints, np.arange(3), 3).tolist() == [0, 1, 0]


def test_balanced_split_is_rejected_on_subset_and_suggested_command_recreates_it(workdir):
    raw = prepare_table(workdir, range(200), mood=lambda k: "ab"[(k + (k % 5 == 0)) % 2])
    name = benchtool.audit_shortcuts(raw, media=False, balance_on="mood").balanced_split
    cleaned = save_cleaned(raw, list(raw.by_id)[:150])
    with pytest.raises(BenchtoolError, match=r"no longer balanced.*delete their rows"):
        find_split(raw.filter_ids(cleaned.by_id, "no features"), name)
    with pytest.raises(BenchtoolError, match="no longer balanced") as exc_info:
        find_split(cleaned, name)
    assert shlex.split(str(exc_info.value))[-4:] == ["audit-shortcuts", "t-r", "--balance-on", "mood"]
    benchtool.audit_shortcuts(cleaned, media=False, balance_on="mood")
    test_items = [cleaned.by_id[i] for i in get_test_indices(load_split_by_name(cleaned, name).folds)]
    assert set(Counter((u.meta["mood"], u.label) for u in test_items).values()) == {15}


def build_pooled(folds):
    indices = get_test_indices(folds)
    items = ScoredItems.from_corpus(build_corpus(range(200)), list(indices))
    parts, fold_numbers = {"test": np.ones(len(indices), bool)}, np.array(list(indices.values())) + 1
    return PooledPredictions(items, {"prediction": [items.labels]}, parts, [0], fold_numbers, [], folds)


def test_compare_paired_rejects_different_folds_and_excludes_moved_items():
    corpus, names = build_corpus(range(200)), ("a", "b")
    folds, reseeded_folds = make_folds(corpus), make_folds(corpus, seed=1)
    for first, second in (
        (folds, reseeded_folds),
        (folds[:1], reseeded_folds[:1]),
        (folds, reseeded_folds[:1]),
    ):
        with pytest.raises(BenchtoolError, match=r"different folds.*same --split"):
            compare_paired(build_pooled(first), build_pooled(second), names)
    subset = Split("", folds[::-1]).restrict_to(list(corpus.by_id)[:100]).folds
    subset[0]["test"].append(subset[1]["test"].pop())
    result = compare_paired(build_pooled(folds), build_pooled(subset), names)
    assert (result["items"], result["moved_count"]) == (99, 1)


@pytest.mark.parametrize(
    "columns",
    [{}, {"video_id": lambda k: f"v{k % 37}"}, {"split": lambda k: "test" if k % 7 < 2 else "train"}],
    ids=["items", "groups", "official"],
)
def test_new_splits_version_keeps_assigned_items(workdir, monkeypatch, columns):
    corpus = prepare_table(workdir, range(200), **columns)
    expected = find_split(corpus).folds
    (record_path,) = (corpus.folder / "assignments").glob("*.json")
    previous_record = record_path.read_text()
    hash_keys = fold_algorithms.hash_keys
    monkeypatch.setattr(fold_algorithms, "hash_keys", lambda keys: hash_keys(f"v2 {key}" for key in keys))
    monkeypatch.setattr(methods, "SPLITS_VERSION", methods.SPLITS_VERSION + 1)
    assert find_split(corpus).folds == expected
    assert record_path.read_text() != previous_record
    record_path.unlink()
    assert find_split(corpus).folds != expected


def test_corrupt_run_record_does_not_block_splitting(workdir, caplog):
    corpus = prepare_table(workdir, range(100))
    run_directory = Workspace.from_corpus(corpus).runs / "damaged"
    run_directory.mkdir(parents=True)
    (run_directory / "run.json").write_text("{")
    assert len(find_split(corpus).folds) == 5
    assert "run damaged are not adopted" in caplog.text
