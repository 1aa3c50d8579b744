"""The table of raw, cleaned and balanced scores. All data is synthetic."""

import numpy as np
import pandas as pd
import pytest

import benchtool
from benchtool.splits.service import save_reference_split
from tests.splits.test_balance import build_table


def test_table_pairs_raw_and_cleaned_runs_in_every_format(workdir, monkeypatch):
    monkeypatch.setattr("benchtool.leaderboard.plots.plot_board", lambda board: [])
    table = build_table(300).drop(columns="split").rename(columns={"studio": "speaker"})
    raw = benchtool.prepare(table, name="t", workdir=workdir)
    cleaned = benchtool.clean(raw, drop=["speaker"]).corpus
    folds = [fold | {"test_balanced": fold["test"][::2]} for fold in benchtool.find_split(cleaned).folds]
    save_reference_split(cleaned, folds, ["speaker"], "test")
    is_wrong = np.arange(300) % 4 == 0
    runs = [
        benchtool.score(corpus, table[["id"]].assign(prediction=predictions), name=name).run
        for corpus, name, predictions in (
            (raw, "mine", table.label),
            (cleaned, "mine", table.label ^ is_wrong),
            (cleaned, "unpaired", table.label),
        )
    ]
    report = benchtool.write_report(workdir=workdir)
    rows = pd.read_csv(report.paths["csv"]).set_index("model")
    assert list(rows.index) == ["mine, folds not checked", "baseline: shortcut only"]
    (pair,) = benchtool.compare(runs[:2]).pairs
    mine = rows.iloc[0]
    assert [mine.raw, mine.cleaned] == pytest.approx([1, 0.75], abs=0.001)
    assert [mine.difference, mine.difference_low, mine.difference_high] == pytest.approx(
        [pair["difference"], *pair["interval"]]
    )
    figures = next(entry for entry in report.to_json()["runs"] if entry["run"] == runs[1].name)
    assert mine.balanced == pytest.approx(figures["metrics_balanced"]["f1"]) != mine.cleaned
    for file_format in ("html", "latex", "markdown"):
        assert f"{100 * mine.balanced:.1f}" in report.paths[file_format].read_text()
    assert "tab:leaderboard-cleaning" in report.paths["latex"].read_text()
    assert report.paths["csv"].name in report.index.read_text()

    assert "csv" not in benchtool.write_report(runs[1:], workdir=workdir).paths
    assert not report.paths["csv"].exists()
