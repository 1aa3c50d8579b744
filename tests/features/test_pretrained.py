"""Pretrained networks are loaded whole and run deterministically, or are refused."""

import json
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import benchtool
from benchtool import BenchtoolError, pretrained
from benchtool.datasets.corpus import SARCASM, Corpus, Utterance
from benchtool.diagnostics.synthetic import TINY_CONFIGS, save_random_encoder
from benchtool.features.speech import SpeechEncoder
from benchtool.features.text import FrozenTextEncoder
from benchtool.features.video import FrameEncoder
from benchtool.predictors.language_model import LanguageModel, Options
from benchtool.predictors.prompt import Question
from tests.features.networks import ITEM, save_network
from tests.language_models import language_model

CPU = torch.device("cpu"), torch.float32
COMMIT = "a" * 40


def rewrite_checkpoint(directory, transform):
    path = Path(directory, "model.safetensors")
    save_file(transform({key: value.clone() for key, value in load_file(path).items()}), path)


def add_key_prefix(weights):
    return {f"wrapper.{key}": value for key, value in weights.items()}


@pytest.mark.parametrize(
    ("name", "encoder_type"),
    [
        ("Bert", FrozenTextEncoder),
        ("Wav2Vec2", SpeechEncoder),
        ("Whisper", SpeechEncoder),
        ("ResNet", FrameEncoder),
    ],
)
def test_encoder_refuses_renamed_checkpoint_keys(tmp_path, name, encoder_type):
    rewrite_checkpoint(directory := save_network(tmp_path, name), add_key_prefix)
    with pytest.raises(BenchtoolError, match=r"would be random.*wrapper\."):
        encoder_type(directory).load(*CPU)


def test_language_model_refuses_renamed_checkpoint_keys(tmp_path, tiny_encoders):
    directory = shutil.copytree(language_model(tiny_encoders, "causal"), tmp_path / "model")
    rewrite_checkpoint(directory, add_key_prefix)
    with pytest.raises(BenchtoolError, match="would be random"):
        LanguageModel(Options(str(directory)), "cpu").compute_likelihoods(["the"], ["good", "bad"])


def test_only_unused_weights_may_be_missing(tmp_path):
    directory = save_network(tmp_path, "Bert")
    rewrite_checkpoint(
        directory, lambda weights: {key: value for key, value in weights.items() if "pooler" not in key}
    )
    FrozenTextEncoder(directory).load(*CPU)
    rewrite_checkpoint(directory, lambda weights: weights | {"embeddings.LayerNorm.bias": torch.zeros(3)})
    with pytest.raises(BenchtoolError, match=r"1 weights .*embeddings\.LayerNorm\.bias"):
        FrozenTextEncoder(directory).load(*CPU)


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("Wav2Vec2", {"do_stable_layer_norm": True}),
        ("Wav2Vec2", {"add_adapter": True}),
        ("WavLM", {"do_stable_layer_norm": True}),
        ("Hubert", {}),
        ("Wav2Vec2Conformer", {}),
    ],
)
def test_middle_speech_layer_matches_hidden_states(tmp_path, architecture, options):
    directory = save_random_encoder(
        tmp_path, "speech", architecture, TINY_CONFIGS["speech"]["Wav2Vec2"] | options
    )
    encoder, samples = SpeechEncoder(directory, layer=1), torch.randn(1, 4000)
    encoder.load(*CPU)
    expected = transformers.AutoModel.from_pretrained(directory)(samples, output_hidden_states=True)
    torch.testing.assert_close(encoder.network.model(samples).last_hidden_state, expected.hidden_states[1])


def test_vit_mae_is_deterministic_and_version_1_is_refused(tmp_path):
    encoder = FrameEncoder(directory := save_network(tmp_path, "ViTMAE"), side=48)
    encoder.load(*CPU)
    np.testing.assert_array_equal(
        encoder.encode_frames(ITEM.frames(48)), encoder.encode_frames(ITEM.frames(48))
    )
    with pytest.raises(BenchtoolError, match="masked patches at random"):
        FrameEncoder(directory, version=1).load(*CPU)


@pytest.fixture
def english_model(tmp_path, tiny_encoders):
    """A T5 whose tokenizer has lower-case Latin letters and an unknown token."""
    directory = str(shutil.copytree(language_model(tiny_encoders), tmp_path / "english"))
    transformers.AutoTokenizer.from_pretrained(directory, unk_token="[UNK]").save_pretrained(directory)
    return directory


def test_unreadable_dataset_is_refused(english_model, workdir):
    utterances = [
        Utterance(str(index), "这部电影" + "真好看"[index % 3] * index, index % 2) for index in range(1, 21)
    ]
    corpus = benchtool.prepare(Corpus("chinese", SARCASM, utterances, language="zh"), workdir=workdir)
    with pytest.raises(BenchtoolError, match=r"20 of 20 lines to \[UNK\].*--set language_model="):
        benchtool.evaluate(corpus, "zero-shot", settings={"language_model": english_model})
    with pytest.raises(BenchtoolError, match=r"20 of 20 lines to \[UNK\].*--set text_encoder="):
        benchtool.extract(corpus, ["text"], settings={"text_encoder": english_model})


def test_rare_unknown_tokens_are_accepted_except_in_answers(english_model):
    model, lines = LanguageModel(Options(english_model)), ["good 😂😂😂", "the café"] * 20 + ["好"]
    model.check_vocabulary(lines, Question("is it good", ("no", "yes"), SARCASM))
    with pytest.raises(BenchtoolError, match="the answer '是'"):
        model.check_vocabulary(lines, Question("is it good", ("no", "是"), SARCASM))


@pytest.fixture
def partial_snapshot(tmp_path, monkeypatch):
    """A cached Whisper as a speech encoder left it, with its repository's files in a local directory."""
    remote, repository = (
        Path(save_random_encoder(tmp_path, "speech", "Whisper")),
        tmp_path / "cache" / "models--org--tiny",
    )
    snapshot = shutil.copytree(remote, repository / "snapshots" / COMMIT)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(COMMIT)
    vocabulary = {token: index for index, token in enumerate([*"abcdef", "<|endoftext|>"])}
    transformers.WhisperTokenizer(vocab=vocabulary, merges=[]).save_pretrained(remote)
    (remote / "generation_config.json").write_text(json.dumps({"lang_to_id": {"<|de|>": 1}}))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    return remote, snapshot


def test_partial_snapshot_is_completed_at_its_commit(partial_snapshot, monkeypatch):
    remote, snapshot = partial_snapshot
    entries = [huggingface_hub.RepoFile(path=path.name, size=1, oid="0") for path in remote.iterdir()]

    def download_file(repository, filename, revision, **options):
        assert revision == COMMIT
        return shutil.copy(remote / filename, snapshot)

    monkeypatch.setattr(huggingface_hub.HfApi, "list_repo_tree", lambda *_, **__: entries)
    monkeypatch.setattr("huggingface_hub._snapshot_download.hf_hub_download", download_file)
    assert not pretrained.is_cached("org/tiny")
    assert pretrained.load_pretrained("WhisperProcessor", "org/tiny").tokenizer.decode([0, 1, 2]) == "abc"
    assert not pretrained.is_cached("org/tiny")
    network = pretrained.load_pretrained("WhisperForConditionalGeneration", "org/tiny")
    assert network.generation_config.lang_to_id == {"<|de|>": 1}
    assert pretrained.is_cached("org/tiny")


def test_offline_partial_snapshot_serves_only_the_loaders_it_has_files_for(partial_snapshot):
    SpeechEncoder("org/tiny").load(*CPU)
    with pytest.raises(BenchtoolError, match="tokenizer's files are missing"):
        pretrained.load_pretrained("WhisperProcessor", "org/tiny")
