"""Predictors that are Python functions, and the samples that they receive."""

import gc
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import benchtool
from benchtool.datasets.corpus import SARCASM, Clip, Task, Utterance
from benchtool.errors import BenchtoolError
from benchtool.media.decode import probe_format, read_audio
from benchtool.prediction.restore import load_predictor
from benchtool.predictors.sample import Sample
from benchtool.runs.service import find_run
from tests.clips import loud_span, time_shown, tone, write_clip
from tests.predictors.corpora import prepare_clip_corpus, prepare_text_corpus

TAIL_PREDICTOR = """import numpy as np


def predict(sample):
    tail_level = np.abs(sample.audio[-8000:]).mean()
    return "sarcastic" if tail_level > 0.5 * np.abs(sample.audio).mean() else "not sarcastic"
"""


def test_file_function_is_evaluated_reloaded_and_superseded(workdir, tmp_path, run, run_json):
    corpus = prepare_clip_corpus(workdir)
    (path := tmp_path / "tail.py").write_text(TAIL_PREDICTOR)
    command = "evaluate", "toy", "--model", f"{path}:predict"
    assert "6 requests to tail.py:predict; 0 answers are cached" in run(*command).stderr
    assert "0 requests to tail.py:predict; 6 answers are cached" in run(*command).stderr
    result = run_json(*command)
    assert (result["metrics"]["accuracy"], result["modalities"]) == (1, ["text", "audio"])
    new_clip = write_clip(tmp_path / "new.wav", tone(1, [(0.6, 1)]))
    assert (
        run_json("predict", result["run"], "--text", "a", "--media", new_clip)["predictions"][0]["prediction"]
        == 1
    )

    stored_run = benchtool.load_run(result["run"], workdir=workdir).run
    edited = replace(
        corpus, utterances=[replace(item, clip=Clip(new_clip)) for item in corpus.utterances[:2]]
    )
    assert load_predictor(stored_run).predict(edited, [0, 0]).tolist() == [[0, 1], [0, 1]]

    write_clip(corpus.by_id["u10"].clip.audio, tone(1, [(0.5, 1)]))
    assert "clips" in run_json("runs", "list")["runs"][0]["superseded"]
    assert "1 requests" in run(*command).stderr
    path.write_text(TAIL_PREDICTOR.replace(">", "<"))
    with pytest.raises(BenchtoolError, match="has changed"):
        load_predictor(find_run(result["run"], workdir))
    assert run_json(*command)["metrics"]["accuracy"] == pytest.approx(1 / 6)


def test_sample_holds_only_the_selected_inputs(workdir):
    corpus, samples = prepare_clip_corpus(workdir, ".mp4"), []

    def get_sample(**options):
        benchtool.evaluate(corpus, lambda sample: samples.append(sample), force=True, **options)
        return samples[-1]

    sample = get_sample()
    assert (sample.context, sample.meta, sample.audio.dtype) == (("before",), {}, np.float32)
    assert (sample.audio_path.name, sample.video_path.name) == ("audio.wav", "video.mp4")
    assert "sarcastic" not in f"{sample} {sample.audio_path.resolve()} {sample.video_path.resolve()}"
    assert b"SHELDON" not in sample.video_path.read_bytes()
    np.testing.assert_allclose(read_audio(sample.audio_path), sample.audio, atol=1e-4)

    sample = get_sample(modalities=["video"], settings={"shortcuts": "speaker"})
    assert (sample.text, sample.context, sample.audio, sample.audio_path) == ("", (), None, None)
    assert (list(sample.meta), probe_format(sample.video_path).audio_codec) == (["speaker"], None)
    directory = sample.video_path.parent
    sample = get_sample(modalities=["text"], settings={"context": False})
    assert (sample.context, sample.audio, sample.video_path, sample.read_frames()) == ((), None, None, [])
    samples.clear()
    gc.collect()
    assert not directory.exists()


@pytest.mark.parametrize(("suffix", "span"), [(".mp4", None), (".mp4", (1, 2)), (".mkv", None)])
def test_video_has_the_edited_audio_and_the_span(suffix, span, tmp_path):
    video = write_clip(tmp_path / f"a{suffix}", tone(2, [(0, 2)]), times=np.arange(20) / 10, turn=90)
    clip = Clip(write_clip(tmp_path / "edited.wav", tone(2, [(1.2, 1.5)])), video, span)
    sample = Sample.from_utterance(Utterance("u", "", 0, clip=clip), ["audio", "video"], False, [])
    start = span[0] if span else 0
    assert loud_span(read_audio(sample.video_path)) == pytest.approx((1.2 - start, 1.5 - start), abs=0.02)
    copy = Sample.from_utterance(
        Utterance("u", "", 0, clip=Clip.from_path(sample.video_path)), ["video"], False, []
    )
    for (frame,) in (sample.read_frames(1), copy.read_frames(1)):
        assert frame.size == (64, 96)
        assert time_shown(np.array(frame)) == pytest.approx((start + 2) / 2, abs=0.15)


def test_unreadable_clip_is_left_out(workdir):
    corpus = prepare_clip_corpus(workdir)
    corpus.by_id["u11"].clip.audio.write_text("damaged")
    result = benchtool.evaluate(corpus, lambda sample: bool(len(sample.audio))).to_json()
    assert (result["tested"], result["coverage"]) == (5, "11 of 12")


@pytest.mark.parametrize(
    ("task", "values", "expected"),
    [
        (SARCASM, (False, np.int64(1)), [[1, 0], [0, 1]]),
        (SARCASM, (np.float32(0.25), {"sarcastic": 0.75}), [[0.75, 0.25], [0.25, 0.75]]),
        (Task(("bad", "good")), ("It is bad.", {"GOOD": 3, "bad": 1}), [[1, 0], [0.25, 0.75]]),
        (Task(limit=3), (np.array([-2.0]), {"negative": 0.25, "positive": 0.75}), [[-2], [0.75]]),
    ],
)
def test_return_values(task, values, expected, workdir):
    corpus = prepare_text_corpus(workdir, task)
    result = benchtool.evaluate(corpus, lambda sample: values["good" in sample.text])
    assert result.metrics[result.figures["headline"]] == 1
    assert load_predictor(result.run).predict(corpus)[:2].tolist() == expected


@pytest.mark.parametrize("value", [1, 0.7, [0.2, 0.8], {"other": 1.0}, {"good": -1, "bad": 2}])
def test_ambiguous_return_value_is_refused(value, workdir):
    with pytest.raises(BenchtoolError, match=r"must return a class name \(bad, good\)"):
        benchtool.evaluate(prepare_text_corpus(workdir, Task(("bad", "good"))), lambda sample: value)


def test_unanswered_score_is_the_farther_end_of_the_scale(workdir):
    corpus = prepare_text_corpus(workdir, Task(limit=3))
    result = benchtool.evaluate(corpus, lambda sample: float("nan") if "good" in sample.text else -1.5)
    assert (result.metrics["acc2_non0"], result.metrics["mae"]) == (0.5, 4.5 / 2)
    assert (result.figures["unparsable_count"], result.figures["metrics_answered"]["mae"]) == (10, 0)
    assert set(result.predictions().prediction) == {-1.5, "(unparsable)"}


def test_live_function_is_identified_by_its_state(workdir):
    corpus, calls, config = prepare_text_corpus(workdir), [], {"word": "good"}

    def predict(sample):
        calls.append(sample.text)
        return config["word"] in sample.text

    first = benchtool.evaluate(corpus, predict)
    assert (benchtool.evaluate(corpus, predict).run.name, len(calls)) == (first.run.name, 20)
    calls.pop()  # A change of state that changes no answer.
    assert benchtool.predict(first, texts=["good"]).rows[0]["prediction"] == 1
    config["word"] = "bad"
    with pytest.raises(BenchtoolError, match="has changed"):
        load_predictor(first.run)
    assert benchtool.evaluate(corpus, predict).metrics["accuracy"] == 0


def test_unhashable_random_function_keeps_its_answers(workdir):
    corpus, values = prepare_text_corpus(workdir), (value for value in np.random.default_rng(0).random(99))
    result = benchtool.evaluate(corpus, lambda sample: next(values))
    outputs = load_predictor(result.run).predict(corpus)
    np.testing.assert_allclose(outputs[20:, 1], result.predictions().p_1, atol=1e-6)


def test_runs_of_other_functions_and_modalities_stay_current(workdir):
    corpus = prepare_clip_corpus(workdir)

    def contains_word(word, sample):
        return word in sample.text

    for word, modalities in (("good", ["text"]), ("good", ["audio"]), ("bad", ["text"])):
        benchtool.evaluate(corpus, partial(contains_word, word), modalities=modalities)
    assert [entry.superseded for entry in benchtool.list_runs(workdir).runs] == [None] * 3


@pytest.mark.parametrize("concurrency", [1, 4])
def test_exception_loses_no_finished_answer(concurrency, workdir):
    corpus, answered = prepare_text_corpus(workdir), []

    def predict(sample):
        if sample.text.endswith("33") and "failed" not in answered:
            answered.append("failed")
            raise ZeroDivisionError
        answered.append(sample.text)
        return "good" in sample.text

    with pytest.raises(ZeroDivisionError):
        benchtool.evaluate(corpus, predict, settings={"concurrency": concurrency})
    assert benchtool.evaluate(corpus, predict).metrics["accuracy"] == 1
    assert len(answered) == len(set(answered)) == 21
