"""Which of the MCIB paper's figures are quoted for a run, and their footnotes."""

import numpy as np
import pytest

from benchtool import prepare, score, write_report
from benchtool.components import Component
from benchtool.leaderboard.quoted import find_nearest_quotes, find_quotes
from benchtool.runs.spec import RunSpec
from tests.sources import write_csv, write_pickle


def test_authors_features_get_cleaned_figures_with_the_footnote_in_every_format(
    tmp_path, workdir, monkeypatch
):
    monkeypatch.setattr("benchtool.leaderboard.plots.plot_board", lambda entries: [])
    arrays = np.ones((1, 2)), np.ones((1, 2))
    rows = [(([f"word{index}"], *arrays), index % 2, f"1_{index}_u") for index in range(30)]
    source = write_pickle(tmp_path / "mustard_plus_plus.pkl", {"train": rows})
    corpus = prepare("mustard++", source=source, workdir=workdir)
    predictions = write_csv(tmp_path / "p.csv", "id,prediction", [(u.id, u.label) for u in corpus.utterances])
    score(corpus, predictions, name="zero-shot", workdir=workdir)
    report = write_report(quoted=True, workdir=workdir)
    assert [quote["figures"]["f1"] for quote in report.to_json()["quoted"]] == [75.19, 73.73]
    for file_format in ("html", "markdown", "latex", "scores_csv"):
        assert "The paper calls its scores weighted" in report.paths[file_format].read_text()
    assert report.to_json()["runs"][0]["quoted_score"] is None


@pytest.mark.parametrize(
    ("modalities", "overrides", "shortcuts", "is_cleaned", "expected_f1"),
    [
        (("text", "audio"), {}, ["laughter"], False, 0.7685),
        (("text", "audio"), {}, ["laughter", "speaker"], False, 0.7575),
        (("text", "audio"), {}, [], True, 0.7564),
        (("text", "audio"), {"transformer": False}, [], True, 0.7432),
        (("text", "audio"), {"directed": True}, [], True, 0.7369),
        (("audio",), {}, [], True, 0.6897),
    ],
)
def test_nearest_quote_matches_settings_modalities_and_shortcuts(
    modalities, overrides, shortcuts, is_cleaned, expected_f1
):
    spec = RunSpec(dataset="mustard++", model=Component("mcib"), modalities=modalities, overrides=overrides)
    quotes = find_nearest_quotes("mustard++", (spec, is_cleaned), shortcuts, False)
    assert quotes["test"].get_value("f1") == expected_f1


def test_transfer_figures_need_training_on_uncleaned_clips_and_testing_on_cleaned_ones():
    def get_f1_scores(test_on, is_cleaned=False):
        spec = RunSpec(dataset="mustard++", model=Component("mcib"), test_on=test_on)
        return [quote.figures["f1"] for quote in find_quotes("mustard++", [(spec, is_cleaned)], False)]

    assert get_f1_scores("mustard++-r") == ["75.58"]
    assert get_f1_scores("mustard++", is_cleaned=True) == get_f1_scores("meld") == []
