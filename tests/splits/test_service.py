import json
import subprocess
import sys
from dataclasses import replace
from itertools import product

import pytest

from benchtool import find_split, import_split, prepare, split_folds, split_ood
from benchtool.datasets.layout import list_stored_splits
from benchtool.datasets.service import save_dataset
from benchtool.datasets.service.split_store import load_split, save_split
from benchtool.datasets.split import Split
from benchtool.errors import BenchtoolError
from benchtool.splits.service import write_standard_splits
from benchtool.storage.workspace import Workspace
from tests.sources import IDS, label_csv, mag_content, reviews, word_items, write_csv, write_pickle


@pytest.fixture
def grouped_corpus(tmp_path, workdir):
    rows = [[f"i{n}", "x", n % 2, f"Speaker{n // 10}", f"Show{n // 40}"] for n in range(120)]
    return prepare(write_csv(tmp_path / "talk.csv", "id,text,label,speaker,show", rows), workdir=workdir)


@pytest.fixture
def mosi(tmp_path, workdir):
    return prepare("mosi", source=label_csv(tmp_path / "source"), workdir=workdir)


def save_cleaned(raw, ids):
    subset = raw.filter_ids(ids, "no clip")
    stripped_items = [replace(u, meta={}) for u in subset.utterances]
    return save_dataset(
        Workspace.from_corpus(raw),
        replace(subset, name=f"{raw.name}-r", cleaned_from=raw.name, utterances=stripped_items),
    )


def assert_usable(corpus, split):
    for fold in split.folds:
        assigned_ids = fold["train"] + fold["valid"] + fold["test"]
        # Duplicates may be excluded from training.
        assert len(set(assigned_ids)) == len(assigned_ids) >= 0.99 * len(corpus)
        assert all(len({corpus.by_id[i].label for i in ids}) > 1 for ids in fold.values())


def test_missing_validation_part_is_split_from_training(tmp_path, workdir):
    rows = [[f"i{n}", "x", n % 2, "train" if n < 48 else "test"] for n in range(60)]
    corpus = prepare(write_csv(tmp_path / "t.csv", "id,text,label,split", rows), workdir=workdir)
    split = find_split(corpus)
    assert_usable(corpus, split)
    assert (split.name, split.sizes) == ("official", [{"train": 40, "valid": 8, "test": 12}])
    with pytest.raises(BenchtoolError, match="48 of 60 items of t: its test part is empty"):
        find_split(corpus.filter_ids(list(corpus.by_id)[:48], "no clip"))


def test_stored_folds_are_restricted_or_redrawn_for_subset(grouped_corpus):
    stored = split_folds(grouped_corpus, group_by="Speaker", seed=3).split
    large_subset, small_subset = (
        grouped_corpus.filter_ids(list(grouped_corpus.by_id)[:count], "no clip") for count in (118, 30)
    )
    assert find_split(large_subset, "speaker").folds == stored.restrict_to(large_subset.by_id).folds
    assert_usable(small_subset, find_split(small_subset, "speaker"))
    assert load_split(grouped_corpus.folder, "speaker") == stored


def test_cleaned_dataset_stores_source_folds_without_group_labels(grouped_corpus):
    cleaned = save_cleaned(grouped_corpus, list(grouped_corpus.by_id)[:100])
    write_standard_splits(cleaned)
    assert list_stored_splits(cleaned.folder) == ["folds", "show", "speaker"]
    text = "".join(path.read_text() for path in (cleaned.folder / "splits").iterdir())
    assert "Speaker" not in text and "Show" not in text
    expected = find_split(grouped_corpus.filter_ids(cleaned.by_id, "no clip"), "speaker").folds
    (grouped_corpus.folder / "corpus.json").unlink()
    assert find_split(cleaned, "speaker").folds == expected
    with pytest.raises(BenchtoolError, match="its source talk is not in this workspace"):
        split_folds(cleaned, group_by="speaker", seed=1)


def test_cleaned_dataset_inherits_source_splits_and_preserves_user_splits(grouped_corpus):
    cleaned = save_cleaned(grouped_corpus, grouped_corpus.by_id)
    source_split, user_split = (
        split_folds(grouped_corpus, folds=3, name="three").split,
        split_folds(cleaned, seed=9).split,
    )
    write_standard_splits(cleaned)
    assert (
        find_split(cleaned, "three").folds == source_split.folds
        and find_split(cleaned).folds == user_split.folds
    )


def test_splits_are_recreated_when_source_changes(tmp_path, workdir, caplog):
    corpus = prepare(reviews(tmp_path / "t.csv", 200), workdir=workdir)
    split_folds(corpus, folds=3)
    split_ood(corpus, size=30)
    corpus = prepare(reviews(tmp_path / "t.csv", 250), workdir=workdir)
    folds, ood = find_split(corpus, "folds"), find_split(corpus, "ood")
    assert_usable(corpus, folds)
    assert len(folds.folds) == 3 and ood.sizes == [{"train": 125, "valid": 25, "test": 100, "test_ood": 30}]
    assert caplog.text.count("recreating its split") == 2


def test_ood_split_is_created_on_demand_and_stored_only_for_full_dataset(tmp_path, workdir):
    corpus = prepare(reviews(tmp_path / "t.csv", 200), workdir=workdir)
    subset_corpus = corpus.filter_ids(list(corpus.by_id)[:180], "no clip")
    assert find_split(subset_corpus, "ood").sizes[0]["test_ood"] == 35
    assert "ood" not in list_stored_splits(corpus.folder)
    assert find_split(corpus, "ood").folds == load_split(corpus.folder, "ood").folds


def test_unknown_name_error_lists_valid_names(grouped_corpus, run):
    with pytest.raises(BenchtoolError, match="no split 'speakers'. Use folds, ood"):  # noqa: RUF043
        find_split(grouped_corpus, "speakers")
    assert "It has: speaker, show" in run("split", "folds", "--group-by", "actor", status=1).stderr
    assert "cannot name a split" in run("split", "folds", "--as", "../x", status=1).stderr


def test_edited_split_with_leak_is_rejected(grouped_corpus):
    split = split_folds(grouped_corpus).split
    split.folds[0]["train"].append(split.folds[0]["test"][0])
    save_split(grouped_corpus.folder, Split("mine", split.folds))
    with pytest.raises(BenchtoolError, match="test items overlap with train or valid"):
        find_split(grouped_corpus, "mine")


def test_every_supported_format_imports_same_split(tmp_path, mosi):
    expected = [{"train": IDS[:2], "valid": IDS[2:4], "test": IDS[4:]}]
    for name, part in (("mosi_train", "train"), ("dev", "valid"), ("test_IID", "test")):
        write_pickle(tmp_path / "clue" / f"{name}.pkl", word_items(part, misa=True))
    (tmp_path / "videos.json").write_text(json.dumps({"train": ["-vid_A"], "dev": ["0012"], "test": ["zed"]}))
    paths_by_part = {part: tmp_path / f"{number}.txt" for number, part in enumerate(expected[0])}
    for part, path in paths_by_part.items():
        path.write_text("\r\n".join(name.replace("$_$", "_") for name in expected[0][part]) + "\r\n\r\n")
    split_paths = [
        tmp_path / "clue",
        tmp_path / "videos.json",
        label_csv(tmp_path),
        mosi.folder / "splits" / "official.json",
    ]
    for paths in (
        paths_by_part,
        [write_pickle(tmp_path / "mosi.pkl", mag_content())],
        *([path] for path in split_paths),
    ):
        split = import_split(mosi, paths).split
        assert (split.folds, split.about["notes"]) == (expected, [])


def test_import_reports_overlap_and_unknown_ids(tmp_path, mosi, run_json):
    parts = {
        "train": [*IDS[:2], IDS[4], "ghost_1"],
        "dev": IDS[2:4],
        "test_iid": IDS[4:],
        "test_OOD": IDS[4:],
    }
    (tmp_path / "s.json").write_text(json.dumps(parts))
    result = run_json("split", "import", "--from", tmp_path / "s.json", "--as", "clue")
    assert result["sizes"] == [{"train": 2, "valid": 2, "test": 2}]
    for expected_note in (
        "exactly the items of test",
        "train and test overlap in 1 items",
        "1 ids are not in mosi: ghost_1",
    ):
        assert expected_note in " ".join(result["notes"])
    assert find_split(mosi, "clue").folds[0]["train"] == IDS[:2]
    with pytest.raises(BenchtoolError, match="has its source's official split"):
        import_split(mosi, [tmp_path / "s.json"], name="official")


def test_real_folds_hold_out_groups_and_do_not_separate_duplicates(real_data, workdir):
    full_corpus = prepare("mustard++", source=real_data / "mustard++", workdir=workdir)
    for name, corpus in product(("folds", "speaker", "show"), (full_corpus, full_corpus.with_clips())):
        split = find_split(corpus, name)
        assert_usable(corpus, split)
        for fold in split.folds:
            assert corpus is not full_corpus or all(
                ("2_161" in ids) == ("2_558" in ids) for ids in fold.values()
            )
            test_groups, train_groups = (
                {corpus.by_id[i].meta.get(name, i) for i in ids}
                for ids in (fold["test"], fold["train"] + fold["valid"])
            )
            assert not test_groups & train_groups


def test_split_ood_does_not_import_torch_sklearn_or_pandas(tmp_path, workdir):
    script = (
        "import sys, benchtool; benchtool.split_ood(benchtool.prepare(sys.argv[1], workdir=sys.argv[2]));"
        "print({'torch', 'sklearn', 'pandas'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, reviews(tmp_path / "t.csv", 100), workdir]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip() == "set()"
