"""The code paths for large tables, with their thresholds lowered."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import rankdata

from benchtool import progress
from benchtool.cues.cue_model import build_cue_models, make_cross_validation_folds, predict_cues
from benchtool.cues.fields import _extract_character_windows
from benchtool.cues.prediction_file import read_prediction_set, write_prediction_set
from benchtool.cues.target import compute_ranks
from benchtool.cues.verdicts import compute_findings
from benchtool.cues.views import Categories
from benchtool.datasets.corpus import SARCASM, Corpus, Utterance
from benchtool.datasets.words import Writing, extract_terms
from benchtool.scoring.uncertainty import ScoredItems

ROW_COUNT = 3000


def test_threads_fewer_folds_and_the_cache_file_keep_the_verdicts(monkeypatch, tmp_path):
    rng = np.random.default_rng(0)
    labels, is_rare = rng.integers(2, size=ROW_COUNT), rng.random(ROW_COUNT) < 0.02
    columns = {
        "source": labels ^ (rng.random(ROW_COUNT) < 0.3),
        "rare": is_rare,
        "number": rng.normal(size=ROW_COUNT).round(2),
        "code": [f"a{code}-{code % 7}" for code in rng.integers(200, size=ROW_COUNT)],
    }
    items = [
        Utterance(
            str(row), f"w{row % 11} w{row % 13}", label, meta={k: str(columns[k][row]) for k in columns}
        )
        for row, label in enumerate(labels.tolist())
    ]
    corpus = Corpus("large", SARCASM, items)
    predictions = np.where(rng.random(ROW_COUNT) < 0.2, columns["source"], labels) | is_rare
    ids, folds = list(corpus.by_id), make_cross_validation_folds(corpus)

    def fit_cues():
        return predict_cues(list(build_cue_models([corpus]).values()), corpus, folds, ids)

    def compute_findings_by_name(cues):
        mask = np.ones(ROW_COUNT, bool)
        findings = compute_findings(ScoredItems.from_corpus(corpus, ids), [predictions], mask, cues)
        return {finding["name"]: finding for finding in findings}

    expected = compute_findings_by_name(list(fit_cues()))
    descriptions = []
    monkeypatch.setattr(progress, "_display", lambda items, text, total: descriptions.append(text) or items)
    monkeypatch.setattr("benchtool.cues.parallel.LARGE_ROW_COUNT", 1)
    monkeypatch.setattr("benchtool.cues.parallel.get_core_count", lambda: 2)
    monkeypatch.setattr("benchtool.cues.cue_model.SUFFICIENT_VALIDATION_ITEMS", 900)
    monkeypatch.setattr("benchtool.cues.cue_model.MIN_VALIDATION_CLASS_ITEMS", 100)
    write_prediction_set(tmp_path / "cues.npz", fit_cues(), {})
    actual = compute_findings_by_name(read_prediction_set(tmp_path / "cues.npz").predictions)

    assert {name for name in actual if actual[name]["verdict"] == "relies"} == {"source", "rare"}
    assert {name: actual[name]["verdict"] for name in actual} == {n: expected[n]["verdict"] for n in expected}
    for name in ("source", "rare", "code", "words"):
        assert actual[name]["gap"] == pytest.approx(expected[name]["gap"])
        assert actual[name]["misled"] == expected[name]["misled"]
    assert {"Fitting cue models", "Testing cues"} <= set(descriptions)


@given(st.lists(st.text("ab1é", max_size=5), min_size=3, max_size=8, unique=True))
def test_character_windows_equal_string_slices(cells):
    windows = dict(_extract_character_windows(("x", Categories.from_values(cells))))
    slices = {
        "character 1": slice(1),
        "characters 2-4": slice(1, 4),
        "characters 2-3 from the end": slice(-3, -1),
    }
    assert "character 1 of x" in windows
    for position, window in slices.items():
        if actual := windows.get(f"{position} of x"):
            expected = Categories.from_values(cell[window] for cell in cells)
            assert (actual.codes.tolist(), actual.names) == (expected.codes.tolist(), expected.names)


@given(st.text("aB1 '.-_#&;<>()[]\t\x1c", max_size=14), st.booleans())
def test_ascii_text_has_the_terms_of_the_general_tokeniser(text, is_transcript):
    writing = Writing("en", is_transcript)
    # A trailing no-break space changes no term, and selects the general path.
    assert extract_terms(text, writing) == extract_terms(f"{text}\u00a0", writing)


@given(st.lists(st.sampled_from([-1.5, 0.0, 2.0, 7.0]), max_size=10))
def test_ranks_match_scipy(values):
    assert compute_ranks(np.array(values)).tolist() == rankdata(values).tolist()
