"""A dataset's raw and cleaned forms share their text features."""

import numpy as np
import pytest

import benchtool
from benchtool.datasets.corpus import SARCASM, Corpus, Utterance
from benchtool.features.text import FrozenTextEncoder


def test_raw_dataset_copies_text_features_of_cleaned_dataset(workdir, tiny_encoders, monkeypatch):
    items = [Utterance(str(index), "the good " * (index + 1), index % 2) for index in range(4)]

    def extract_text(name, **fields):
        corpus = benchtool.prepare(Corpus(name, SARCASM, items, **fields), workdir=workdir)
        return benchtool.extract(corpus, ["text"], settings=tiny_encoders).streams["text"]

    cleaned = extract_text("toy-r", cleaned_from="toy")
    monkeypatch.setattr(FrozenTextEncoder, "load", lambda *_: pytest.fail("The text is encoded again."))
    raw = extract_text("toy")
    assert raw.arrays.directory != cleaned.arrays.directory
    for item in items:
        np.testing.assert_array_equal(raw[item.id], cleaned[item.id])
