"""Counterfactual tests of trained runs whose informative input is known."""

import json

import numpy as np
import pytest

import benchtool
from benchtool.datasets.corpus import SARCASM, Corpus, Utterance
from tests.laughter import generate_laughter_corpus
from tests.tasks import generate_corpus

pytestmark = pytest.mark.usefixtures("skip_plot_rendering")
LAUGHTER_TESTS = ["append_laughter", "remove_laughter", "swap_sound"]


def index_causes(audit):
    return {cause["name"]: cause for cause in audit.to_json()["causes"]}


def test_only_informative_modality_matters(workdir):
    audit = benchtool.audit_model(benchtool.evaluate(generate_corpus(workdir, 200), "ridge"))
    causes = index_causes(audit)
    assert [name for name in causes if causes[name]["matters"]] == ["swap_audio"]
    assert causes["swap_audio"]["changed"]["share"] > 0.9 > 0.1 > causes["swap_audio"]["control"]["share"]
    assert audit.emap["interval"] == [0, 0]  # Ridge is additive.
    assert (
        "imported" in json.loads(json.dumps(audit.to_json(), allow_nan=False))["skipped_causes"]["mask_words"]
    )


def test_emap_detects_xor_interaction(workdir):
    corpus = generate_corpus(workdir, 400, signal="xor")
    emap = benchtool.audit_model(benchtool.evaluate(corpus, "lmf", modalities=["audio", "video"])).emap
    assert emap["model"] > 0.9 and emap["additive"] < 0.7 and emap["interval"][0] > 0


class ClipLevelEncoder(benchtool.Encoder):
    """It sees the whole clip, so swapping rows of its features could not test it."""

    def encode(self, item):
        return np.array([np.log(item.audio()[-8000:].std() + 1e-3)])


class WordSpectrumEncoder(benchtool.Encoder):
    def encode(self, item):
        word = next(step for step in item.steps if step.is_word)
        audio = item.audio()[round(word.start * 16000) : round(word.end * 16000)]
        return np.array([abs(np.fft.rfft(audio)).argmax() / len(audio)])


@pytest.mark.parametrize(
    ("encoder", "expected"), [(ClipLevelEncoder, "relies"), (WordSpectrumEncoder, "clear")]
)
def test_features_are_extracted_again_from_edited_clips(encoder, expected, tmp_path):
    corpus = generate_laughter_corpus(tmp_path)
    run = benchtool.evaluate(corpus, "ridge", modalities=["audio"], settings={"audio_encoder": encoder})
    audit = benchtool.audit_model(run, only=LAUGHTER_TESTS, items=40)
    assert benchtool.audit_model(run, only=LAUGHTER_TESTS, items=40).to_json() == audit.to_json()
    assert run.metrics["accuracy"] > 0.8
    assert (audit["audio_tail"]["verdict"], audit["audio_tail"]["evidence"]) == (expected, "counterfactual")
    for name in LAUGHTER_TESTS:
        assert index_causes(audit)[name]["verdict"] == expected


def test_second_run_reuses_edited_features_unless_its_encoder_differs(tmp_path, monkeypatch):
    corpus = generate_laughter_corpus(tmp_path, 30)

    def audit_run(run):
        return index_causes(benchtool.audit_model(run, only="append_laughter", items=10, media=False))

    first, second, other = (
        benchtool.evaluate(corpus, "ridge", modalities=["audio"], settings=settings)
        for settings in (
            {"audio_encoder": ClipLevelEncoder},
            {"audio_encoder": ClipLevelEncoder, "batch_size": 7},
            {"audio_encoder": WordSpectrumEncoder},
        )
    )
    expected = audit_run(first)
    monkeypatch.delattr("benchtool.features.extraction._extract_missing_arrays")
    assert second.run.name != first.run.name and audit_run(second) == expected
    with pytest.raises(NameError, match="_extract_missing_arrays"):
        audit_run(other)


class KeywordEncoder(benchtool.Encoder):
    def encode(self, item):
        return np.array([[word == "splendid", len(word) % 2] for word in item.words], float)


def test_mask_words_detects_keyword(workdir):
    rng = np.random.default_rng(0)
    lines = [
        [f"w{number}" for number in rng.integers(0, 3000, 6)] + ["splendid"] * (index % 2)
        for index in range(200)
    ]
    items = [Utterance(f"u{index}", " ".join(line), index % 2) for index, line in enumerate(lines)]
    evaluation = benchtool.evaluate(
        Corpus("words", SARCASM, items), "ridge", settings={"text_encoder": KeywordEncoder}, workdir=workdir
    )
    cause = index_causes(benchtool.audit_model(evaluation))["mask_words"]
    assert cause["changed"]["share"] > 0.9 and cause["control"]["share"] < 0.1
    assert "(splendid" in cause["sentence"] and "depends on" in cause["sentence"]


@pytest.mark.parametrize("fine_tune", [False, True])
def test_graph_model_answers_unedited_items_as_in_its_run(fine_tune, tmp_path, tiny_encoders):
    class KeepText(benchtool.Intervention):
        def edit(self, item):
            return item.with_text(item.text).with_audio(item.audio)

    settings = tiny_encoders | {"epochs": 2, "frozen_layers": 0, "text_layers": 1, "opensmile": False}
    corpus = generate_laughter_corpus(tmp_path, 30)
    run = benchtool.evaluate(corpus, "mmci", settings=settings | {"fine_tune": fine_tune})
    audit = benchtool.audit_model(
        run, interventions=[KeepText], only="keep_text,add_speaker_name", media=False
    )
    causes = index_causes(audit)
    assert causes["keep_text"]["flipped"]["share"] == 0 and causes["add_speaker_name"]["items"] == 30
    assert causes["keep_text"]["responses"]["edit"] == pytest.approx(
        run.pooled.columns["prediction"][0].mean()
    )
