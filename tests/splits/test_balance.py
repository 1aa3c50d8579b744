"""`split balance`, its certificate, and the balanced scores of stored predictions. All data is synthetic."""

import shlex
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import benchtool
from benchtool import BenchtoolError
from benchtool.cues.check import CheckInputs
from benchtool.datasets.corpus import SARCASM, Corpus, Task, Utterance
from benchtool.datasets.service import save_dataset
from benchtool.datasets.split import Split
from benchtool.digests import compute_digest
from benchtool.leaderboard.tables import build_score_tables
from benchtool.splits.balancing import probes
from benchtool.splits.balancing.split import BalanceSettings, make_balanced_split
from benchtool.splits.service import save_reference_split
from benchtool.splits.service.balanced_store import BALANCE_VERSION, split_balance
from benchtool.splits.staleness import get_balanced_ids
from benchtool.storage.workspace import Workspace

ROW_COUNT = 800
EXPECTED_DIGESTS = {1: "858d0ea565d790d79cce194cdc21673b"}


@pytest.fixture(autouse=True)
def use_few_trees(monkeypatch, skip_plot_rendering):
    monkeypatch.setattr(probes, "BOOSTED_TREE_COUNT", 20)
    monkeypatch.setattr(probes, "FOREST_TREE_COUNT", 8)


def build_table(row_count=ROW_COUNT):
    """`studio` agrees with the label on 75% of the rows. The second half are test items."""
    rng = np.random.default_rng(0)
    labels = rng.permutation(row_count) % 2
    return pd.DataFrame(
        {
            "id": [f"{value:x}" for value in rng.choice(16**6, row_count, replace=False)],
            "text": [f"line {row}" for row in range(row_count)],
            "label": labels,
            "studio": np.where(labels ^ (rng.random(row_count) < 0.25), "east", "west"),
            "split": ["train"] * (row_count // 2) + ["test"] * (row_count // 2),
        }
    )


def balance_columns(labels, task=SARCASM, settings=None, **columns):
    """Balance the second half of an in-memory corpus."""
    items = [
        Utterance(str(row), "", label, meta={name: str(cells[row]) for name, cells in columns.items()})
        for row, label in enumerate(labels.tolist())
    ]
    ids, middle = [item.id for item in items], len(items) // 2
    base = Split("official", [{"train": ids[:middle], "valid": [], "test": ids[middle:]}])
    split = make_balanced_split(
        Corpus("c", task, items), CheckInputs(), base, "balanced", settings or BalanceSettings()
    )
    return split, np.array(split.folds[0]["test_balanced"], int)


def store_cleaned(raw, ids):
    items = [replace(raw.by_id[item_id], meta={}) for item_id in ids]
    cleaned = replace(raw, name=f"{raw.name}-r", utterances=items, cleaned_from=raw.name, official=None)
    return save_dataset(Workspace.from_corpus(raw), cleaned)


def test_stored_runs_get_balanced_scores_and_ranks(workdir, run, run_json):
    table = build_table()
    corpus, test = benchtool.prepare(table, workdir=workdir), table[table.split == "test"]
    is_wrong = np.random.default_rng(1).random(len(test)) < 0.35
    answers = {"signal": test.label ^ is_wrong, "cue": 1 * (test.studio == "east")}
    for name, predictions in answers.items():
        figures = benchtool.score(corpus, test[["id"]].assign(prediction=predictions), name=name).figures
        assert "metrics_balanced" not in figures
        assert figures["floors"]["shortcut_only"]["accuracy"] == (answers["cue"] == test.label).mean()

    result = run_json("split", "balance", corpus.name)
    assert (result["cues"], result["total_count"], result["certificate"]["holds"]) == (["studio"], 400, True)
    assert [probe["held_out"] for probe in result["certificate"]["probes"]] == [False, False, True]
    kept = test[test.id.isin(get_balanced_ids(benchtool.find_split(corpus, "balanced")))]
    assert len(kept) == result["kept_count"] >= 2 * pd.crosstab(test.studio, test.label).min(axis=1).sum() - 8
    assert "Certificate: holds" in run("split", "balance", corpus.name).stdout

    report = benchtool.write_report(workdir=workdir)
    runs = {entry["title"]: entry for entry in report.to_json()["runs"]}
    for name, predictions in answers.items():
        expected_accuracy = (predictions[kept.index] == kept.label).mean()
        assert runs[name]["metrics_balanced"]["accuracy"] == pytest.approx(expected_accuracy)
    assert runs["cue"]["metrics_balanced"]["accuracy"] == pytest.approx(0.5, abs=0.01)
    assert runs["cue"]["floors_balanced"]["shortcut_only"]["accuracy"] == pytest.approx(0.5, abs=0.01)
    (score_table,) = build_score_tables(report.boards[0]).values()
    rows = [dict(zip(score_table.header, row, strict=True)) for row in score_table.rows]
    assert [(row["Model"].split()[0], row["Balanced rank"]) for row in rows] == [
        ("cue", "2 (down 1)"),
        ("signal", "1 (up 1)"),
        ("baseline:", ""),
    ]


def test_balanced_score_is_withheld_for_subset_and_after_edit(workdir):
    table = build_table()
    corpus, test = benchtool.prepare(table, name="t", workdir=workdir), table[table.split == "test"]
    predictions = test[["id"]].assign(prediction=test.label)
    split_balance(corpus, on="studio")
    assert benchtool.score(corpus, predictions).figures["metrics_balanced"]["accuracy"] == 1
    figures = benchtool.score(corpus, predictions[:300], allow_partial=True).figures
    assert "metrics_balanced" not in figures and "is not balanced" in figures["balanced_reason"]

    table.loc[400:450, "studio"] = "east"
    figures = benchtool.score(benchtool.prepare(table, name="t", workdir=workdir), predictions).figures
    assert "metrics_balanced" not in figures
    assert shlex.split(figures["balanced_reason"])[-5:] == ["split", "balance", "t", "--on", "studio"]


def test_run_on_other_folds_has_no_balanced_score(workdir):
    table = build_table(400).drop(columns="split")
    corpus, predictions = benchtool.prepare(table, workdir=workdir), table[["id"]].assign(prediction=1)
    benchtool.split_folds(corpus, folds=2)
    benchtool.split_folds(corpus, folds=2, seed=1, name="other")
    split_balance(corpus)
    assert "metrics_balanced" in benchtool.score(corpus, predictions).figures
    assert "--split other" in benchtool.score(corpus, predictions, "other").figures["balanced_reason"]
    assert split_balance(corpus, split="other").split.name == "other-balanced"
    assert benchtool.score(corpus, predictions, "other").figures["balanced"]["split"] == "other-balanced"


def test_reference_items_are_certified_and_not_replaced(workdir):
    table = build_table(400).drop(columns="split").rename(columns={"studio": "speaker"})
    raw = benchtool.prepare(table, workdir=workdir)
    folds = benchtool.split_folds(raw, seed=3, name="reference").split.folds
    aligned_ids = set(table.id[(table.speaker == "east") == table.label])
    folds = [fold | {"test_balanced": [i for i in fold["test"] if i in aligned_ids]} for fold in folds]
    assert not save_reference_split(store_cleaned(raw, table.id[:300]), folds, ["speaker"], "test")
    cleaned = store_cleaned(raw, table.id)
    assert save_reference_split(cleaned, folds, ["speaker"], "test")
    assert [set(fold["test"]) for fold in benchtool.find_split(raw).folds] == [set(f["test"]) for f in folds]
    result = split_balance(cleaned)
    assert get_balanced_ids(result.split) == aligned_ids and result.certificate["verdict"] == "fails"


def test_ids_of_cleaned_dataset_are_reported_and_balanced_on_request(workdir):
    table = build_table()
    table["id"] = table.id.radd("x_") + "_" + table.studio
    cleaned = store_cleaned(benchtool.prepare(table.drop(columns="studio"), workdir=workdir), table.id)
    result = split_balance(cleaned)
    assert "id_pattern" not in result.cues and result.certificate["hidden_probe"]["after"] > 0.65
    assert "--ids balances them too" in result.page.read_text()
    result = split_balance(cleaned, ids=True)
    assert "id_pattern" in result.cues and result.certificate["hidden_probe"] is None


def test_table_without_cue_keeps_every_item():
    rng = np.random.default_rng(0)
    split, rows = balance_columns(rng.integers(2, size=400), noise=rng.integers(5, size=400))
    assert (len(rows), split.about["balanced_on"], split.about["certificate"]["holds"]) == (200, [], True)


def test_alias_of_label_is_named_and_prevents_certificate():
    table = build_table()
    labels, alias = table.label.to_numpy(), np.where(table.label, "yes", "no")
    split, _ = balance_columns(labels, studio=table.studio, alias=alias)
    certificate = split.about["certificate"]
    assert (certificate["verdict"], certificate["unbalanced_cues"]) == ("partial", ["alias"])
    with pytest.raises(BenchtoolError, match="alias cannot be balanced"):
        balance_columns(labels, alias=alias)
    with pytest.raises(BenchtoolError, match=r"alias costs the most.*--on studio$"):
        balance_columns(
            labels, settings=BalanceSettings(("studio", "alias")), studio=table.studio, alias=alias
        )


def test_interaction_of_two_columns_is_balanced():
    rng = np.random.default_rng(0)
    first, second = rng.integers(2, size=(2, 1200))
    labels = first ^ second ^ (rng.random(1200) < 0.25)
    split, rows = balance_columns(labels, a=first, b=second + 5)
    assert split.about["balanced_on"] == ["a+b"]
    assert np.mean((first ^ second)[rows] == labels[rows]) == pytest.approx(0.5, abs=0.01)


def test_rare_groups_are_balanced_by_their_training_labels():
    rng = np.random.default_rng(0)
    authors = rng.integers(400, size=2400)
    labels = (authors % 2) ^ (rng.random(2400) < 0.2)
    _, rows = balance_columns(labels, author=[f"{author * 7919 % 1009}x" for author in authors])
    signs = 2 * labels - 1
    training_votes = np.bincount(authors[:1200], signs[:1200], 400)[authors]
    assert np.mean(np.sign(training_votes[1200:]) * signs[1200:]) > 0.3
    assert len(rows) > 500 and abs(np.mean(np.sign(training_votes[rows]) * signs[rows])) < 0.05


def test_scores_keep_their_distribution_and_lose_their_correlation():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=2000)
    levels = (0.5 * scores + rng.normal(size=2000)).round(2)
    split, rows = balance_columns(scores, Task(), level=levels)
    assert split.about["certificate"]["holds"] and abs(np.corrcoef(scores[rows], levels[rows])[0, 1]) < 0.08
    assert scores[rows].std() == pytest.approx(1, abs=0.1)


def test_training_part_is_balanced_on_request():
    table = build_table()
    split, rows = balance_columns(
        table.label.to_numpy(), settings=BalanceSettings(train=True), studio=table.studio
    )
    train = table.iloc[np.array(split.folds[0]["train"], int)]
    assert len(train) > 150 and abs(train.label.corr(train.studio == "east")) < 0.02
    assert compute_digest(rows.tolist(), train.index.tolist()) == EXPECTED_DIGESTS[BALANCE_VERSION]


def test_signal_model_keeps_its_score_and_cue_model_falls_to_chance():
    from benchmarks.balance_simulation import simulate_table

    kept_count, scores, coverage = simulate_table(np.random.default_rng(0), 200)
    before, after = scores.pop("signal only")
    assert kept_count > 600 and abs(after - before) < 0.02 and 0.92 <= coverage <= 0.98
    assert all(before > 0.6 and 0.44 < after < 0.53 for before, after in scores.values())


def test_selection_uses_one_thread_whatever_the_caller_allows(workdir, monkeypatch):
    thread_counts, predict_boosted = [], probes._predict_boosted

    def record_thread_counts(*arguments):
        thread_counts.extend(pool["num_threads"] for pool in threadpool_info())
        return predict_boosted(*arguments)

    monkeypatch.setattr(probes, "_predict_boosted", record_thread_counts)
    with threadpool_limits(2):
        assert 2 in [pool["num_threads"] for pool in threadpool_info()]
        split_balance(build_table(), workdir=workdir)
    assert set(thread_counts) == {1}
