"""`fine_tune_speech`, and the rules that select a run's speech encoder. All networks are tiny and random."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

import benchtool
from benchtool import settings as settings_module
from benchtool.diagnostics.synthetic import TINY_CONFIGS, save_random_encoder
from benchtool.errors import BenchtoolError
from benchtool.evaluation.planning import load_inputs
from benchtool.evaluation.service import create_run_spec
from benchtool.executor import Executor
from benchtool.features.encoder import Item
from benchtool.features.speech import SpeechEncoder
from benchtool.features.speech_tuning import ClipFrames, LowerSpeechEncoder, UpperSpeechLayers
from benchtool.features.timeline import Step
from benchtool.runs.service import get_superseded_reason, read_run
from benchtool.training.learning import build_trainer
from tests.laughter import generate_laughter_corpus

CPU = torch.device("cpu"), torch.float32
# With the default initialization, the states would hardly depend on the input or on unmasked padding.
WAV2VEC2 = TINY_CONFIGS["speech"]["Wav2Vec2"] | {"num_hidden_layers": 4, "initializer_range": 0.3}
WHISPER = TINY_CONFIGS["speech"]["Whisper"] | {"encoder_layers": 4, "init_std": 0.3}


class NoiseItem(Item):
    """A clip of noise that ends with its last step."""

    def audio(self):
        return np.random.default_rng(0).normal(0, 0.1, int(16_000 * self.steps[-1].end)).astype(np.float32)


class Level(benchtool.Encoder):
    def encode(self, item):
        return np.array([item.audio().std(), item.audio().max()])


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    return save_random_encoder(tmp_path_factory.mktemp("speech"), "speech", "Whisper", WHISPER)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return generate_laughter_corpus(tmp_path_factory.mktemp("tones"), 30)


@pytest.fixture
def tuning(whisper):
    return {
        "audio_encoder": Level,
        "speech_encoder": whisper,
        "fine_tune_speech": True,
        "precision": "float32",
    }


@pytest.mark.parametrize(
    ("architecture", "config", "layer", "frozen_layers", "durations"),
    [
        ("Whisper", WHISPER, 0, 3, (0.6, 31, 0.55)),  # Two windows, and a frozen layer in the average.
        ("Whisper", WHISPER, 0, "auto", (0.6, 0.55)),
        ("Whisper", WHISPER, 2, 0, (0.6, 0.55)),
        ("Wav2Vec2", WAV2VEC2, 3, 1, (0.6, 1, 0.55)),
        ("Wav2Vec2", WAV2VEC2 | {"do_stable_layer_norm": True}, 4, 2, (0.6, 0.55)),
        ("Hubert", WAV2VEC2, 0, 0, (0.6, 0.55)),
        ("WavLM", WAV2VEC2, 4, 2, (0.6, 0.55)),
        ("Wav2Vec2Conformer", WAV2VEC2, 3, 2, (0.6, 0.55)),
    ],
)
def test_padded_upper_layers_reproduce_frozen_states(
    tmp_path, architecture, config, layer, frozen_layers, durations
):
    name = save_random_encoder(tmp_path, "speech", architecture, config)
    items = [NoiseItem(["a", "b"], steps=[Step(0, 0.2, True), Step(0.3, end, True)]) for end in durations]
    frozen, lower = SpeechEncoder(name, layer), LowerSpeechEncoder(name, layer, frozen_layers)
    frozen.load(*CPU), lower.load(*CPU)
    clips = [ClipFrames.from_array(lower.encode(item)) for item in items]
    states = UpperSpeechLayers(name, layer, frozen_layers).train()(
        torch.from_numpy(np.concatenate([clip.states for clip in clips])),
        [end - start for clip in clips for start, end in clip.window_ranges],
    )
    item_states = states.detach().split([len(clip.states) for clip in clips])
    for item, clip, frames in zip(items, clips, item_states, strict=True):
        expected = frozen.encode(item)
        actual = clip.build_pooling() @ frames.numpy()
        np.testing.assert_allclose(actual, expected, atol=2e-3 * float(abs(expected).max()))


@given(*[st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 10**6)), min_size=1, max_size=3)] * 2)
def test_clip_frames_round_trip(step_ranges, window_ranges):
    clip = ClipFrames(np.full((3, 4), 0.5, np.float16), np.array(step_ranges), np.array(window_ranges))
    for actual, expected in zip(ClipFrames.from_array(clip.to_array()), clip, strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("overrides", [{}, {"utterance_level": True}, {"input_width": 0}])
def test_initial_network_equals_frozen_network(corpus, tuning, overrides):
    outputs = []
    for is_tuned in (False, True):
        settings = tuning | overrides | {"fine_tune_speech": is_tuned}
        spec = create_run_spec(corpus, "tbje", "laptop", ["audio"], settings, "cpu")
        job = load_inputs(spec, corpus, None, "cpu", Executor()).load_into_memory().create_job(0, 1)
        trainer = build_trainer(job, job.fold["train"])
        outputs.append(trainer.trained.infer(trainer.batcher, job.test_ids)["prediction"])
    assert not isinstance(job.examples.streams["speech_frames"].arrays, dict)
    trainer.trained.cache_encoder_states(trainer.batcher, job.test_ids)
    assert trainer.batcher(job.test_ids).speech is None
    # Both streams are rounded to float16, and standardization amplifies that.
    np.testing.assert_allclose(outputs[1], outputs[0], atol=0.05 * outputs[0].std(0).min())
    cached_outputs = trainer.trained.infer(trainer.batcher, job.test_ids)["prediction"]
    np.testing.assert_allclose(cached_outputs, outputs[1], atol=1e-4)


def test_run_trains_and_stores_only_upper_layers(corpus, tuning, tiny_encoders, whisper):
    settings = (
        tuning | tiny_encoders | {"fine_tune": True, "frozen_speech_layers": 3, "epochs": 1, "retries": 0}
    )
    result = benchtool.evaluate(corpus, "late-fusion", modalities=["text", "audio"], settings=settings)
    weights = load_file(result.run.list_fit_directories()[0] / "weights.safetensors")
    initial = UpperSpeechLayers(whisper, 0, 3).state_dict()
    assert {name for name in weights if "speech" in name} == {f"speech_encoder.{name}" for name in initial}
    assert {name.split(".")[1] for name in initial} == {"layers", "layer_norm"}
    name = "encoder.layers.0.fc1.weight"
    assert not torch.equal(weights[f"speech_encoder.{name}"], initial[name])
    assert get_superseded_reason(read_run(result.run.folder)) is None

    items = corpus.utterances[:2]
    stored = benchtool.predict(result, corpus).to_frame().confidence[:2]
    unstored = benchtool.predict(result, replace(corpus, utterances=items, folder=None)).to_frame().confidence
    np.testing.assert_allclose(unstored, stored, atol=1e-4)
    (cause,) = benchtool.audit_model(result, only="change_loudness", items=4).to_json()["causes"]
    assert cause["difference"] != 0


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"speech_encoder": "none"}, "needs a speech_encoder"),
        ({"speech_encoder": Level}, "needs a Hugging Face model"),
        ({"speech_layer": 2, "frozen_speech_layers": 2}, "frozen_speech_layers must be below 2"),
    ],
)
def test_invalid_tuning_settings_are_refused(corpus, tuning, overrides, message):
    with pytest.raises(BenchtoolError, match=message):
        benchtool.evaluate(corpus, "linear", modalities=["audio"], settings=tuning | overrides)


def test_speech_only_model_trains_wav2vec2_layers_in_bfloat16(corpus, tuning, tmp_path):
    name = save_random_encoder(tmp_path, "speech", "Wav2Vec2", WAV2VEC2)
    settings = tuning | {"speech_encoder": name, "precision": "bfloat16"}
    spec = create_run_spec(corpus, "speech-only", "laptop", None, settings, "cpu")
    job = load_inputs(spec, corpus, None, "cpu", Executor()).create_job(0, 1)
    trainer = build_trainer(job, job.fold["train"])
    initial = trainer.network.copy_trained_weights()
    assert np.isfinite(trainer.train_epoch()["loss_prediction"])
    weights = trainer.network.copy_trained_weights()
    assert [key for key in weights if "bias" not in key and torch.equal(weights[key], initial[key])] == []


def test_ridge_reads_frozen_states(corpus, tuning):
    tuned, frozen = (
        benchtool.evaluate(
            corpus, "ridge", modalities=["audio"], settings=tuning | {"fine_tune_speech": value}
        )
        for value in (True, False)
    )
    assert tuned.run.name == frozen.run.name
    assert tuned.run.manifest.features.keys() == {"audio", "speech"}


@pytest.fixture
def set_preset_speech(tmp_path, monkeypatch):
    """A function that sets the `speech_encoder` and `speech_layer` of the `laptop` preset."""
    path = shutil.copytree(settings_module.RECIPE_DIRECTORY, tmp_path / "recipes") / "presets" / "laptop.toml"
    lines = [line for line in path.read_text().splitlines() if not line.startswith("speech_")]
    monkeypatch.setattr(settings_module, "RECIPE_DIRECTORY", tmp_path / "recipes")
    return lambda name, layer: path.write_text(
        "\n".join([f"speech_encoder = {name!r}", f"speech_layer = {layer}", *lines])
    )


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, ("preset", 3)),
        ({"speech_encoder": "other"}, ("other", 0)),
        ({"speech_encoder": "none"}, ("", 0)),
        ({"speech_encoder": None}, ("", 0)),
        ({"speech_encoder": ""}, ("", 0)),
        ({"audio_encoder": Level}, ("", 0)),
        ({"audio_encoder": Level, "fine_tune_speech": True}, ("preset", 3)),
    ],
)
def test_preset_speech_encoder_extends_only_built_in_descriptors(
    corpus, set_preset_speech, overrides, expected
):
    set_preset_speech("preset", 3)
    settings = create_run_spec(corpus, "linear", "laptop", ["audio"], overrides, "cpu").settings
    assert (settings.speech_encoder, settings.speech_layer) == expected


def test_imported_audio_gets_speech_only_on_request(tmp_path, set_preset_speech, tiny_encoders, whisper):
    corpus, rng = generate_laughter_corpus(tmp_path, 30), np.random.default_rng(0)
    benchtool.attach(corpus, "audio", {name: rng.normal(size=(7, 2)) for name in corpus.by_id}, "time")

    def evaluate_model(model, modality, **overrides):
        return benchtool.evaluate(
            corpus, model, modalities=[modality], settings=tiny_encoders | overrides
        ).run

    set_preset_speech("", 0)
    runs = [evaluate_model("ridge", modality) for modality in ("text", "audio")]
    set_preset_speech(whisper, 2)
    assert [get_superseded_reason(run) for run in runs] == [None, None]
    assert evaluate_model("ridge", "audio").name == runs[1].name
    tuned_run = evaluate_model("linear", "audio", fine_tune_speech=True, epochs=1, retries=0)
    assert tuned_run.manifest.features.keys() == {"audio", "speech", "speech_frames"}
    assert get_superseded_reason(tuned_run) is None
