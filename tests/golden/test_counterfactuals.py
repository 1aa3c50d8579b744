"""The counterfactual tests' output is pinned to `COUNTERFACTUALS_VERSION`."""

import numpy as np
import pytest

import benchtool
from benchtool.counterfactuals.service import COUNTERFACTUALS_VERSION
from tests.laughter import generate_laughter_corpus
from tests.tasks import SENTIMENT

EXPECTED = {
    2: {
        "append_laughter": [10, 0.998, 0.061, 0.022],
        "remove_laughter": [10, 0.461, -0.406, 0.077],
        "swap_sound": [10, 1.0, 0.534, 0.025],
        "extend_duration": [10, 0.093, -0.656, 0.261],
        "change_loudness": [10, -0.264, -0.958, 0.261],
        "change_punctuation": [10, 0.09, -0.682, 1.0],
        "add_speaker_name": [10, -0.02, -0.777, 1.0],
        "swap_text": [10, 0.0, -0.183, 1.0],
        "swap_audio": [10, 1.0, 0.534, 0.025],
    }
}
"""By version and test: the item count, the difference, its interval's lower bound and the p-value."""


def predict_score(sample):
    """It varies continuously with every edit."""
    level = np.log(np.abs(sample.audio[-8000:]).mean() + 1e-3) + np.log(sample.audio.std())
    return (level + 6) / 4 + len(sample.audio) / 2e5 + sum(sample.text.encode()) % 7 / 10


def test_output_matches_version(tmp_path):
    corpus = generate_laughter_corpus(tmp_path, 30, task=SENTIMENT)
    audit = benchtool.audit_model(benchtool.evaluate(corpus, predict_score), media=False, items=10)
    actual = {
        cause["name"]: [cause["items"], cause["difference"], cause["interval"][0], cause["p"]]
        for cause in audit.causes
    }
    expected = EXPECTED[COUNTERFACTUALS_VERSION]
    assert actual == {name: pytest.approx(values, abs=2e-3) for name, values in expected.items()}
