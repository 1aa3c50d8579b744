"""The audio table and the optimistic column. The predictions are synthetic."""

import pandas as pd
import pytest
from sklearn.metrics import f1_score

import benchtool
from benchtool.leaderboard.audio_gain import get_audio_verdict
from benchtool.splits.service import save_reference_split
from tests.tasks import generate_corpus


def test_audio_table_uses_only_the_balanced_items(workdir, monkeypatch):
    monkeypatch.setattr("benchtool.leaderboard.plots.plot_board", lambda board: [])
    corpus = generate_corpus(workdir, 400)
    (fold,) = benchtool.find_split(corpus).folds
    balanced_ids = fold["test"][::2]
    save_reference_split(corpus, [fold | {"test_balanced": balanced_ids}], [], "test")
    run = benchtool.evaluate(corpus, "ridge").run
    path = run.get_fit_directory(run.seeds[0], 0) / "predictions.csv"
    table = pd.read_csv(path, dtype={"id": str})
    is_balanced = table.id.isin(balanced_ids)
    rank = is_balanced.cumsum()
    table = table.assign(
        prediction=table.label ^ (is_balanced & (rank % 10 == 0)),
        shuffled_audio=table.label ^ (is_balanced & (rank % 9 > 0)),
        text_probe=table.label ^ (is_balanced & (rank % 7 > 0)),
        best_epoch_on_test=table.label,
    )
    table.to_csv(path, index=False)

    report = benchtool.write_report(workdir=workdir)
    balanced = table[is_balanced]
    score, shuffled_score, probe_score = (
        f1_score(balanced.label, balanced[column], average="weighted")
        for column in ("prediction", "shuffled_audio", "text_probe")
    )
    row = pd.read_csv(report.paths["audio_csv"]).iloc[0]
    assert [row.balanced, row.audio_shuffled, row.over_text_probe] == pytest.approx(
        [score, shuffled_score - score, score - probe_score]
    )
    assert row.audio_shuffled_low < row.audio_shuffled < row.audio_shuffled_high < 0
    assert row.audio_verdict == report.to_json()["runs"][0]["audio_verdict"] == "helps"
    assert pd.read_csv(report.paths["scores_csv"]).optimistic[0] == 1
    for file_format in ("html", "markdown", "latex"):
        text = report.paths[file_format].read_text()
        assert "Change, audio shuffled" in text and "It is biased upwards" in text


@pytest.mark.parametrize(
    ("metric", "shuffled_interval", "probe_interval", "expected_verdict"),
    [
        ("f1", [-0.2, -0.1], [-0.1, 0.1], "used"),
        ("f1", [-0.2, 0.1], [0.1, 0.2], "no effect shown"),
        ("f1", [0.1, 0.2], [0.1, 0.2], "hurts"),
        ("mae", [0.1, 0.2], [-0.2, -0.1], "helps"),
    ],
)
def test_audio_verdict(metric, shuffled_interval, probe_interval, expected_verdict):
    figures = {
        "headline": metric,
        "shuffled_balanced": {"audio": {"interval": shuffled_interval}},
        "over_floors_balanced": {"text_probe": {"interval": probe_interval}},
    }
    assert get_audio_verdict(figures) == expected_verdict


def test_title_omits_the_setting_of_the_optimistic_column(workdir):
    corpus = generate_corpus(workdir)
    benchtool.evaluate(corpus, "ridge")
    benchtool.evaluate(corpus, "linear", settings={"epochs": 2, "best_epoch_on_test": True})
    assert set(benchtool.write_report(workdir=workdir).to_frame().title) == {"ridge", "linear, epochs=2"}
