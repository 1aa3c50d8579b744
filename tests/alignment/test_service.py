"""The built-in aligner, with its real model, on demo clips whose words lie at known times."""

import json
import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest

import benchtool
from benchtool import BenchtoolError, clean, prepare, with_word_times
from benchtool.alignment import acoustic
from benchtool.alignment.aligner import align
from benchtool.alignment.driver import ClipLine
from benchtool.alignment.service import MIN_GPU_CLIPS_PER_CORE, create_aligner, load_word_times
from benchtool.datasets.readers.bundled import DEMO_DIRECTORY
from benchtool.datasets.words import split_words
from benchtool.media.decode import read_audio
from tests.clips import RATE, tone, write_clip
from tests.sources import demo_table


@pytest.fixture(scope="module")
def model():
    return acoustic.load(acoustic.ENGLISH)


@pytest.fixture(scope="module")
def synthesize(tmp_path_factory):
    """Lines by espeak-ng, in a voice that the edge network was not fitted to, from first sound to last."""
    espeak = shutil.which("espeak-ng") or pytest.skip("no espeak-ng")
    path = tmp_path_factory.mktemp("speech") / "line.wav"

    def synthesize_text(text):
        subprocess.run([espeak, "-v", "en-us+m2", "-s", "150", "-w", path, text], check=True)
        audio = read_audio(path)
        loud = np.flatnonzero(np.abs(audio) > 0.08 * np.abs(audio).max())  # Over the voice's echo.
        return audio[loud[0] : loud[-1]]

    return synthesize_text


def make_faint_noise(seconds):
    return tone(seconds, []) * 5


def make_crowd_noise(seconds):
    """Pulsing noise, as loud as speech."""
    pulse = 1 + 0.5 * np.sin(np.arange(round(seconds * RATE)) / RATE * 30)
    noise = np.convolve(np.random.default_rng(1).normal(size=len(pulse)), np.ones(6) / 6, "same")
    return (0.15 * pulse * noise).astype(np.float32)


@pytest.mark.parametrize(
    ("spoken_text", "written"),
    [
        ("That will be twenty dollars", "(CHUCKLES) That will be <i>$20.</i>"),
        ("Koothrappali has no money", "Koothrappali has no money!"),
        ("Wonderful", "Wonderful."),
    ],
)
def test_span_excludes_adjacent_speech_and_crowd_noise(model, synthesize, spoken_text, written):
    before, line = np.r_[synthesize("pass the salt please"), make_faint_noise(0.3)], synthesize(spoken_text)
    alignment = align(model, np.r_[before, line, make_crowd_noise(1.5)], split_words(written), "en")
    assert alignment.span == pytest.approx((len(before) / RATE, (len(before) + len(line)) / RATE), abs=0.1)


def test_noisy_pause_belongs_to_no_word(model, synthesize):
    first_part, second_part = synthesize("this is the first part"), synthesize("and here is the second")
    tokens = ["this", "is", "the", "first", "part", "and", "here", "is", "the", "second"]
    words = align(model, np.r_[first_part, make_crowd_noise(1), second_part], tokens, "en").words
    assert (words[4].end, words[5].start) == pytest.approx(
        (len(first_part) / RATE, len(first_part) / RATE + 1), abs=0.1
    )


def test_overlong_transcript_needs_review_and_excludes_laughter(model, synthesize):
    line = synthesize("this is the first part")
    tokens = "this is the first part and then somebody else walks into the kitchen".split()  # noqa: SIM905
    alignment = align(model, np.r_[make_faint_noise(0.3), line, make_crowd_noise(1.5)], tokens, "en")
    assert "the clip lacks" in alignment.doubt
    assert alignment.span[1] == pytest.approx(0.3 + len(line) / RATE, abs=0.12)
    assert [word.text for word in alignment.words] == tokens


def test_wrong_transcript_has_low_confidence_and_needs_review(model, synthesize):
    audio = np.r_[make_faint_noise(0.3), synthesize("the weather is very good today"), make_faint_noise(0.3)]
    right = align(model, audio, ["the", "weather", "is", "very", "good", "today"], "en")
    wrong = align(model, audio, ["bring", "my", "black", "jumper"], "en")
    assert (right.doubt, bool(wrong.doubt)) == ("", True)
    assert right.confidence > 2 * wrong.confidence


def test_unsupported_script_and_very_short_clip_report_reasons(model):
    assert "--align-model" in align(model, make_crowd_noise(1), ["привет"], "en").doubt
    assert "too short" in align(model, make_crowd_noise(0.01), ["hello"], "en").doubt


def test_windowed_inference_matches_single_pass(model, synthesize, monkeypatch):
    audio, tokens = (
        np.r_[make_faint_noise(2), synthesize("the weather is good"), make_faint_noise(2)],
        ["the", "weather", "is", "good"],
    )
    single_pass = align(model, audio, tokens, "en")
    monkeypatch.setattr(acoustic, "_WINDOW_FRAMES", 100)
    assert len(model.compute_outputs(audio)[0]) == -(-len(audio) // 320)
    assert align(model, audio, tokens, "en").span == pytest.approx(single_pass.span, abs=0.06)


def test_int8_model_matches_transformers(model):
    audio = read_audio(DEMO_DIRECTORY / "clips" / "d000.mp4")
    (log_probs, states), (exact_log_probs, exact_states) = (
        network.compute_outputs(audio)
        for network in (model, acoustic.load(acoustic.ENGLISH, "float32", "cpu"))
    )
    assert (log_probs.argmax(axis=1) == exact_log_probs.argmax(axis=1)).mean() > 0.93
    assert np.corrcoef(states.ravel(), exact_states.ravel())[0, 1] > 0.97


@pytest.fixture
def corpus(tmp_path, workdir, model, monkeypatch):
    """Two demo lines, a damaged clip and an item with no words. Every load of the model is counted."""
    loads = []
    monkeypatch.setattr(acoustic, "load", lambda *arguments: loads.append(arguments) or model)
    demo = prepare("demo", workdir=workdir).utterances[:2]
    rows = [
        f'{utterance.id},"{utterance.text}",0,{shutil.copy(utterance.clip.audio, tmp_path)}'
        for utterance in demo
    ]
    (tmp_path / "bad.mp4").write_text("nothing")
    write_clip(tmp_path / "hum.wav", tone(1, [(0, 1)]))
    (tmp_path / "mine.csv").write_text(
        "\n".join(["id,text,label,media", *rows, "bad,oh,1,bad.mp4", "hum,...,1,hum.wav"])
    )
    return prepare(tmp_path / "mine.csv", workdir=workdir), loads


def test_alignment_is_cached_until_clip_changes(corpus, tmp_path):
    corpus, loads = corpus
    timed = with_word_times(corpus)
    assert list(timed.by_id) == ["d000", "d001", "hum"]
    assert "unreadable" in timed.left_out["bad"]
    assert [word.text for word in timed.by_id["d000"].words] == corpus.by_id["d000"].tokens
    first = clean(corpus).cuts[0]
    assert first.words == timed.by_id["d000"].words
    assert len(loads) == 1

    write_clip(tmp_path / "d000.mp4", np.r_[make_faint_noise(1), read_audio(tmp_path / "d000.mp4")])
    assert clean(corpus).cuts[0].start == pytest.approx(first.start + 1, abs=0.06)
    assert len(loads) == 2


def test_each_aligner_version_is_cached_separately(corpus):
    corpus, loads = corpus
    for version, expected_load_count in ((1, 1), (2, 2), (1, 2), (2, 2)):
        assert load_word_times(corpus, "cpu", version=version).by_id["d000"].words
        assert len(loads) == expected_load_count
    with pytest.raises(BenchtoolError, match="version must be one of"):
        load_word_times(corpus, "cpu", version=0)


def test_new_clips_are_cut_like_training_clips(tmp_path, workdir, tiny_encoders):
    table = demo_table(tmp_path / "mine.csv", 12)
    cleaned = clean(table, frame_size=(64, 64), mute_pauses=True, workdir=workdir).corpus
    result = benchtool.evaluate(cleaned, "ridge", modalities=["audio", "video"], settings=tiny_encoders)
    assert benchtool.predict(result, table).rows == benchtool.predict(result, cleaned).rows


def test_model_for_another_language_is_used_and_stored(tmp_path, workdir):
    """The model is tiny and untrained, so only its use is checked, and not its times."""
    from transformers import Wav2Vec2Config, Wav2Vec2CTCTokenizer, Wav2Vec2ForCTC

    model_directory = tmp_path / "model"
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    Wav2Vec2ForCTC(Wav2Vec2Config(vocab_size=8, conv_dim=(8,) * 7, **sizes)).save_pretrained(model_directory)
    letters = ["<pad>", "<unk>", "<s>", "</s>", "|", *"два"]
    (model_directory / "vocab.json").write_text(
        json.dumps({letter: index for index, letter in enumerate(letters)})
    )
    Wav2Vec2CTCTokenizer(str(model_directory / "vocab.json")).save_pretrained(model_directory)
    write_clip(tmp_path / "a.wav", make_crowd_noise(1))
    (tmp_path / "ru.csv").write_text("id,text,label,media\na,Да 2,0,a.wav\nb,да,1,a.wav\n", encoding="utf-8")
    corpus = prepare(tmp_path / "ru.csv", workdir=workdir)

    with pytest.raises(BenchtoolError, match="no default alignment model"):
        clean(corpus, language="ru")
    (tmp_path / "empty").mkdir()
    with pytest.raises(BenchtoolError, match="Cannot load the model"):
        clean(corpus, align_model=str(tmp_path / "empty"))
    cuts = clean(corpus, align_model=str(model_directory), language="ru").cuts
    assert [(cut.status, len(cut.words)) for cut in cuts] == [("review", 2), ("review", 1)]
    assert with_word_times(corpus).by_id["a"].words == cuts[0].words


def test_laugh_track_is_cut_from_real_clips(real_data, workdir):
    """The times were read off the spectrograms. The words of 2_8 are not the ones in its clip."""
    expected = {"2_242": (0.03, 1.35), "1_2778": (0.74, 4.15), "2_235": (0.08, 1.3), "2_8": (0.1, 1.4)}
    expected["1_2354"] = (0.1, 3.5)  # The x of "box" lies under the laugh.
    raw = prepare("mustard++", source=real_data / "mustard++", workdir=workdir).filter_ids(
        expected, "not needed"
    )
    for cut in clean(raw).cuts:
        assert (cut.start, cut.end) == pytest.approx(expected[cut.id], abs=0.12), cut.id
        assert cut.status == "review" or cut.id != "2_8"


@pytest.fixture
def fake_gpu(monkeypatch):
    """`auto` finds a CUDA device with bfloat16, and the machine has one core."""
    monkeypatch.setattr("benchtool.pretrained.choose_device", lambda name: SimpleNamespace(type="cuda"))
    monkeypatch.setattr("benchtool.pretrained.get_fast_precision", lambda device: "bfloat16")
    monkeypatch.setattr("benchtool.executor.get_core_count", lambda: 1)


@pytest.mark.parametrize(
    ("device", "options", "clip_count", "expected_precision"),
    [
        ("auto", {}, MIN_GPU_CLIPS_PER_CORE, "bfloat16"),
        ("auto", {}, MIN_GPU_CLIPS_PER_CORE - 1, "int8"),
        ("auto", {"int8": True}, 10_000, "int8"),
        ("cpu", {}, 10_000, "int8"),
    ],
)
def test_auto_aligns_many_clips_on_gpu(fake_gpu, workdir, device, options, clip_count, expected_precision):
    corpus = prepare("demo", workdir=workdir)
    assert create_aligner(corpus, device, options, clip_count).precision == expected_precision


def test_gpu_precision_persists_for_later_commands(fake_gpu, workdir, monkeypatch):
    corpus = prepare("demo", workdir=workdir)
    create_aligner(corpus, clip_count=10_000)
    monkeypatch.setattr("benchtool.pretrained.choose_device", lambda name: SimpleNamespace(type="cpu"))
    assert [create_aligner(corpus, clip_count=count).precision for count in (0, 10_000)] == ["bfloat16"] * 2


def test_auto_keeps_cached_int8_alignments(fake_gpu, workdir):
    corpus = prepare("demo", workdir=workdir)
    line = ClipLine.from_utterance(corpus.utterances[0])
    alignment = create_aligner(corpus, clip_count=1)(line, np.zeros(RATE, np.float32))
    assert create_aligner(corpus, clip_count=10_000).get_cached(line) == alignment
