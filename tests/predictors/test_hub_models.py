"""`hf:REPO`, on small, randomly initialised networks."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

import benchtool
from benchtool.datasets.corpus import Task
from benchtool.errors import BenchtoolError
from benchtool.media.decode import read_audio
from benchtool.prediction.restore import load_predictor
from benchtool.predictors.sample import Sample
from tests.language_models import language_model
from tests.predictors.corpora import prepare_clip_corpus, prepare_text_corpus

SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
CHAT_TEMPLATE = (
    "{% for part in messages[0].content %}{% if part.type == 'text' %}{{ part.text }}"
    "{% elif part.type == 'image' %}<image>{% else %}<|audio_bos|><|AUDIO|><|audio_eos|>"
    "{% endif %}{% endfor %} bot"
)


def save_model(directory, network_class, config, preprocessor):
    torch.manual_seed(0)
    network = network_class(config).eval()
    network.save_pretrained(directory)
    preprocessor.save_pretrained(directory)
    return network


@pytest.fixture
def tokenizer(tiny_encoders):
    return transformers.AutoTokenizer.from_pretrained(tiny_encoders["text_encoder"])


def test_text_classifier_outputs_follow_label_names(workdir, tmp_path, tokenizer):
    labels = {0: "POSITIVE", 1: "NEGATIVE"}
    config = transformers.BertConfig(
        vocab_size=len(tokenizer), id2label=labels, initializer_range=1.0, **SIZES
    )
    network = save_model(tmp_path / "model", transformers.BertForSequenceClassification, config, tokenizer)
    corpus, model = prepare_text_corpus(workdir, Task(limit=3), count=12), f"hf:{tmp_path / 'model'}"
    logits = torch.cat(
        [network(**tokenizer(item.text, return_tensors="pt")).logits for item in corpus.utterances]
    )
    positive = logits.softmax(1)[:, 0].detach().numpy()
    result = benchtool.evaluate(corpus, model)
    np.testing.assert_allclose(
        load_predictor(result.run).predict(corpus)[:, 0], 3 * positive - 1.5, atol=1e-4
    )

    corpus = prepare_text_corpus(tmp_path / "other", Task(("bad", "good")), count=12)
    with pytest.raises(BenchtoolError, match=r"POSITIVE, NEGATIVE.*--set labels="):
        benchtool.evaluate(corpus, model)
    result = benchtool.evaluate(corpus, model, settings={"labels": "good,bad"})
    np.testing.assert_allclose(load_predictor(result.run).predict(corpus)[:, 1], positive, atol=1e-4)
    (tmp_path / "model" / "README.md").write_text("Another checkpoint")
    with pytest.raises(BenchtoolError, match="has changed"):
        load_predictor(result.run)


def test_audio_classifier_receives_the_waveform(workdir, tmp_path):
    layers = {"conv_dim": [4], "conv_stride": [320], "conv_kernel": [320], "num_conv_pos_embedding_groups": 2}
    config = transformers.Wav2Vec2Config(initializer_range=0.5, classifier_proj_size=4, **layers, **SIZES)
    extractor = transformers.Wav2Vec2FeatureExtractor()
    network = save_model(
        tmp_path / "model", transformers.Wav2Vec2ForSequenceClassification, config, extractor
    )
    corpus, model = prepare_clip_corpus(workdir), f"hf:{tmp_path / 'model'}"
    result = benchtool.evaluate(corpus, model)
    inputs = extractor(
        [read_audio(item.clip.audio) for item in corpus.utterances], sampling_rate=16_000, return_tensors="pt"
    )
    expected = network(**inputs).logits.softmax(1).detach().numpy()
    np.testing.assert_allclose(load_predictor(result.run).predict(corpus), expected, atol=1e-5)
    assert result.run.spec.modalities == ("audio",)
    with pytest.raises(BenchtoolError, match="reads audio"):
        benchtool.evaluate(corpus, model, modalities=["text"])


def test_language_model_matches_zero_shot_in_every_fold(workdir, tiny_encoders):
    corpus, name = prepare_text_corpus(workdir, official=False), language_model(tiny_encoders, "chat")
    result = benchtool.evaluate(corpus, f"hf:{name}")
    stored = benchtool.evaluate(corpus, "zero-shot", settings={"language_model": name}).predictions()
    renamed = replace(corpus, utterances=[replace(corpus.by_id[i], id=f"new-{i}") for i in stored.id])
    outputs = load_predictor(result.run).predict(renamed, stored.fold - 1)
    np.testing.assert_allclose(outputs[:, 1], stored.p_1, atol=1e-6)


@pytest.mark.parametrize("modality", ["audio", "video"])
def test_chat_model_likelihoods_match_network_loss(modality, workdir, tmp_path, tokenizer):
    tokenizer.add_tokens(["<image>", "<|AUDIO|>", "<|audio_bos|>", "<|audio_eos|>"], special_tokens=True)
    text_config = {"model_type": "qwen2", "vocab_size": len(tokenizer), "num_key_value_heads": 2, **SIZES}
    if modality == "audio":
        audio_config = {
            "d_model": 8,
            "encoder_layers": 1,
            "encoder_attention_heads": 2,
            "encoder_ffn_dim": 8,
            "num_mel_bins": 8,
            "max_source_positions": 100,
        }
        config = transformers.Qwen2AudioConfig(
            audio_config=audio_config,
            text_config=text_config,
            audio_token_index=tokenizer.convert_tokens_to_ids("<|AUDIO|>"),
        )
        extractor = transformers.WhisperFeatureExtractor(feature_size=8, chunk_length=2)
        processor = transformers.Qwen2AudioProcessor(extractor, tokenizer, CHAT_TEMPLATE)
        network_class = transformers.Qwen2AudioForConditionalGeneration
    else:
        vision_config = {"model_type": "clip_vision_model", "image_size": 32, "patch_size": 16, **SIZES}
        config = transformers.LlavaConfig(
            vision_config=vision_config,
            text_config=text_config,
            image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
            vision_feature_layer=-1,
        )
        image_processor = transformers.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=32)
        processor = transformers.LlavaProcessor(
            image_processor, tokenizer, 16, "default", CHAT_TEMPLATE, num_additional_image_tokens=1
        )
        network_class = transformers.LlavaForConditionalGeneration
    network = save_model(tmp_path / "model", network_class, config, processor)
    corpus, settings = (
        prepare_clip_corpus(workdir, ".mp4"),
        {"answers": "xyz,good", "calibrate": False, "context": False},
    )
    result = benchtool.evaluate(corpus, f"hf:{tmp_path / 'model'}", settings=settings | {"question": "thing"})
    assert result.run.spec.modalities == ("text", modality)

    sample = Sample.from_utterance(corpus.by_id["u7"], [modality], False, [])
    marker, media = (
        ("<|audio_bos|><|AUDIO|><|audio_eos|>", {"audio": sample.audio, "sampling_rate": 16_000})
        if modality == "audio"
        else ("<image>" * 4, {"images": sample.read_frames()})
    )

    def compute_probability(answer):
        inputs = processor(text=f"{marker}Line: the good thing 7\n\nthing bot", return_tensors="pt", **media)
        answer_ids = torch.tensor([tokenizer.encode(answer, add_special_tokens=False)])
        labels = torch.cat([torch.full_like(inputs["input_ids"], -100), answer_ids], 1)
        ids = torch.cat([inputs["input_ids"], answer_ids], 1)
        output = network(
            **{**inputs, "input_ids": ids, "attention_mask": torch.ones_like(ids)}, labels=labels
        )
        return np.exp(-answer_ids.numel() * output.loss.item())

    expected = [np.log(compute_probability(a) + compute_probability(a.capitalize())) for a in ("xyz", "good")]
    sample = Sample.from_utterance(corpus.by_id["u7"], ["text", modality], False, [])
    assert load_predictor(result.run).backend.compute_likelihoods(sample) == pytest.approx(expected, abs=1e-4)


def test_encoder_without_a_head_is_refused(workdir, tiny_encoders):
    with pytest.raises(BenchtoolError, match="hf: takes a text classifier"):
        benchtool.evaluate(prepare_text_corpus(workdir), f"hf:{tiny_encoders['text_encoder']}")
