"""Models and datasets that read the waveform."""

import re
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import benchtool
from benchtool.datasets.corpus import SARCASM, Clip, Corpus, Utterance
from benchtool.errors import BenchtoolError
from benchtool.media.decode import read_audio
from benchtool.runs.service import get_superseded_reason
from tests.clips import RATE, tone, write_clip
from tests.laughter import generate_laughter_corpus

MANUAL = Path(__file__).parents[2] / "docs" / "extending.md"
QUICK = {"epochs": 8, "batch_size": 8, "learning_rate": 0.02, "retries": 0}


class KeywordModel(benchtool.Model):
    """Answers from `batch.texts` alone."""

    reads = ("waveform", "text")

    def forward(self, batch):
        assert batch.streams.keys() == set(self.reads) - {"waveform"}
        assert len(batch) == len(batch.waveform.values) == len(batch.texts)
        return {"prediction": torch.tensor([[0.5, float("great" in text)] for text in batch.texts])}


class UndeclaredKeywordModel(KeywordModel):
    reads = ("waveform",)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return generate_laughter_corpus(tmp_path_factory.mktemp("tones"), 60, (0, 1))


@pytest.fixture
def manual_model(tmp_path):
    source = re.search(r"```python\n(# envelope\.py\n.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    assert len(source.splitlines()) < 25
    (tmp_path / "envelope.py").write_text(source)
    return f"{tmp_path / 'envelope.py'}:Envelope"


@pytest.fixture
def untimed_corpus(tmp_path, workdir, monkeypatch):
    """Clips of different lengths without word times. No aligner or other network is available."""
    monkeypatch.setattr(
        "benchtool.alignment.driver.align_corpus", Mock(side_effect=BenchtoolError("No aligner."))
    )
    monkeypatch.setattr("benchtool.pretrained.load_pretrained", lambda *_, **__: pytest.fail("loaded"))
    paths = [
        write_clip(tmp_path / f"{k}.wav", tone(0.3 + k / 50, [(0, 0.2)], pitch=300 + k)) for k in range(20)
    ]
    items = [Utterance(str(k), f"Line {k}.", k % 2, clip=Clip(path)) for k, path in enumerate(paths)]
    return benchtool.prepare(Corpus("untimed", SARCASM, items), workdir=workdir)


def test_manual_model_learns_the_laugh_and_the_audit_detects_it(corpus, manual_model):
    result = benchtool.evaluate(corpus, manual_model, settings=QUICK)
    summary = result.to_json()
    assert summary["metrics"]["f1"] > 0.9
    assert (list(summary["modalities"]), list(summary["shortcuts"])) == (["audio"], ["laughter"])
    audit = benchtool.audit_model(result, only="remove_laughter").to_json()
    assert audit["causes"][0]["matters"]
    assert "audio_tail" in audit["relies"]
    items = corpus.utterances[:2]
    predictions = benchtool.predict(result, texts=["a", "b"], media=[item.clip.audio for item in items])
    assert list(predictions.to_frame().prediction) == [0, 1]


def test_cleaned_clips_have_silent_pauses_and_no_laughter_shortcut(corpus, manual_model, workdir):
    items = [replace(item, words=item.words[::2]) for item in corpus.utterances]
    cleaned = benchtool.prepare(Corpus("tones-r", SARCASM, items, cleaned_from="tones"), workdir=workdir)
    samples = benchtool.torch_dataset(cleaned, modalities=["waveform"])[0]["waveform"]
    assert samples[round(0.2 * RATE) : round(0.4 * RATE)].any()
    assert not samples[round(0.4 * RATE) : round(0.6 * RATE)].any()
    settings = QUICK | {"epochs": 1}
    assert benchtool.evaluate(cleaned, manual_model, settings=settings).run.manifest.shortcuts == ()


def test_texts_follow_the_shuffle_check(corpus, tiny_encoders):
    result = benchtool.evaluate(corpus, KeywordModel, settings=tiny_encoders)
    columns = result.run.read_predictions(None, None).columns
    assert result.to_json()["metrics"]["f1"] == 1
    np.testing.assert_array_equal(columns["shuffled_audio"], columns["prediction"])
    assert np.mean(columns["shuffled_text"][0] != columns["prediction"][0]) > 0.25


def test_audit_edits_texts_that_reads_does_not_list(corpus):
    audit = benchtool.audit_model(benchtool.evaluate(corpus, UndeclaredKeywordModel), only="swap_text")
    assert audit.to_json()["causes"][0]["matters"]


def test_run_needs_no_alignment_and_covers_clip_content(untimed_corpus, manual_model):
    run = benchtool.evaluate(untimed_corpus, manual_model, settings=QUICK | {"epochs": 1}).run
    assert run.manifest.features.keys() == {"waveform"}
    assert get_superseded_reason(run) is None
    write_clip(untimed_corpus.utterances[0].clip.audio, tone(0.3, [(0, 0.1)]))
    assert "clips" in get_superseded_reason(run)


def test_torch_dataset_gives_clips_and_lines(untimed_corpus):
    dataset = benchtool.torch_dataset(untimed_corpus, "train", modalities=["waveform", "text"])
    assert not isinstance(dataset.examples.streams["waveform"].arrays, dict)
    batch, _, ids = benchtool.collate(list(dataset))
    items = [untimed_corpus.by_id[item_id] for item_id in ids]
    assert batch.texts == [item.text for item in items]
    for item, values, mask in zip(items, *batch.waveform, strict=True):
        np.testing.assert_array_equal(values[mask], read_audio(item.clip.audio))
        assert not values[~mask].any()


def test_dataset_without_clips_is_refused(workdir, manual_model):
    items = [Utterance(str(k), f"Line {k}.", k % 2) for k in range(20)]
    with pytest.raises(BenchtoolError, match="needs audio or video clips"):
        benchtool.evaluate(benchtool.prepare(Corpus("lines", SARCASM, items), workdir=workdir), manual_model)
