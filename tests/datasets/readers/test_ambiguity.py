"""Ambiguous input gives the correct result, or an error whose suggested command succeeds."""

import shlex
from pathlib import Path

import numpy as np
import pytest
import soundfile

import benchtool
from benchtool.alignment.imported import match_words
from benchtool.datasets.corpus import Word
from benchtool.media.decode import read_audio, read_frames
from tests.clips import RATE, loud_span, time_shown, tone, write_clip, write_gentle
from tests.sources import SEGMENTS, label_csv, mag_content, word_items, write_csd, write_csv, write_pickle
from tests.tasks import SENTIMENT, generate_corpus


def write_table(path, labels, texts=None, **columns):
    texts = texts or [f"line number {k} of this table" for k in range(len(labels))]
    rows = zip(range(len(labels)), texts, labels, *columns.values(), strict=True)
    return write_csv(path, ",".join(["id,text,label", *columns]), rows)


@pytest.fixture
def run_suggested_command(run, run_json):
    """Run a command that fails with `expected_error`, and then the command that its error suggests."""

    def run_commands(expected_error, *arguments):
        message = run(*arguments, status=1).stderr
        assert expected_error in message
        return run_json(*shlex.split(message.partition("For example: benchtool ")[2]))

    return run_commands


def test_written_text_keeps_brackets_and_emoji(tmp_path, workdir):
    texts = ["great (not really, I hated it) :)", "💔😡", "um 😊 fine"]
    first, second, third = benchtool.prepare(
        write_table(tmp_path / "t.csv", [0, 1, 0], texts), workdir=workdir
    ).utterances
    assert " ".join(first.tokens) == texts[0]
    assert (second.tokens, second.terms, third.terms) == (["💔😡"], ["💔", "😡"], ["um", "😊", "fine"])
    transcript_corpus = benchtool.prepare("t", columns=benchtool.Columns(transcript=True), workdir=workdir)
    assert transcript_corpus.utterances[0].tokens == ["great:)"]


def test_audit_detects_emoji_that_leaks_label(tmp_path, workdir):
    texts = [f"w{k % 7} {'😊🙄'[k % 2]} w{k % 11} w{k}" for k in range(120)]
    audit = benchtool.audit_shortcuts(
        write_table(tmp_path / "t.csv", [k % 2 for k in range(120)], texts), workdir=workdir
    )
    assert audit["words"].score > 0.95


@pytest.mark.parametrize(
    ("text", "language", "terms"),
    [
        ("कहानी मुझे अच्छी लगी", "hi", ["कहानी", "मुझे", "अच्छी", "लगी"]),
        ("映画の監督はつまらなかった", "ja", ["映画", "の", "監督", "はつまらなかった"]),
        ("这部电影很好看", "zh", ["这部", "电影", "很", "好看"]),
        ("Das ist nicht der Film", "de", ["das", "ist", "nicht", "der", "film"]),
        ("This is not the film", "en", ["this", "is", "not", "the", "film"]),
    ],
)
def test_language_is_detected_and_tokenized(text, language, terms, tmp_path, workdir):
    corpus = benchtool.prepare(write_table(tmp_path / "t.csv", [0, 1], [text] * 2), workdir=workdir)
    assert (corpus.language, corpus.utterances[0].terms) == (language, terms)


@pytest.mark.parametrize("marker", ["-1", ""])
def test_hidden_test_part_is_predicted_and_not_scored(marker, tmp_path, workdir, tiny_encoders):
    texts = [f"the {'bad good'.split()[k % 2]} thing number {k}" for k in range(80)]  # noqa: SIM905
    path = write_table(
        tmp_path / "t.csv",
        [0, 1] * 35 + [marker] * 10,
        texts,
        split=["train"] * 50 + ["dev"] * 20 + ["test"] * 10,
    )
    corpus = benchtool.prepare(path, workdir=workdir)
    assert (corpus.task.classes, len(corpus), len(corpus.unlabelled)) == (("0", "1"), 70, 10)
    output = benchtool.evaluate(corpus, "ridge", settings=tiny_encoders).to_json()
    assert output["tested"] == 20
    assert [line.split(",")[2] for line in Path(output["unlabelled"]).read_text().splitlines()[1:]] == [
        "0",
        "1",
    ] * 5


def test_minus_one_among_class_indices_requires_option(tmp_path, run_suggested_command, run_json):
    assert run_json("prepare", write_table(tmp_path / "a.csv", [-1, 0, 1] * 4))["classes"] == ["-1", "0", "1"]
    output = run_suggested_command(
        "label is -1", "prepare", write_table(tmp_path / "b.csv", [-1, 0, 1, 2] * 4)
    )
    assert (output["classes"], output["unlabelled"]) == (["0", "1", "2"], 4)


def test_numbered_parts_are_distinguished_from_numbered_folds(tmp_path, workdir, run_suggested_command):
    def write_split_table(name, *sizes):
        return write_table(
            tmp_path / f"{name}.csv", np.arange(sum(sizes)) % 2, split=np.repeat(range(3), sizes)
        )

    assert benchtool.prepare(write_split_table("a", 70, 10, 20), workdir=workdir).official.sizes == [
        {"train": 70, "valid": 10, "test": 20}
    ]
    assert len(benchtool.prepare(write_split_table("b", 34, 33, 33), workdir=workdir).official.folds) == 3
    assert run_suggested_command("--split-kind folds", "prepare", write_split_table("c", 44, 30, 26))[
        "splits"
    ] == ["official"]


def test_many_integer_labels_require_task_option(tmp_path, run_suggested_command):
    output = run_suggested_command(
        "--task regression", "prepare", write_table(tmp_path / "t.csv", [*range(30)] * 2)
    )
    assert len(output["classes"]) == 30


def test_column_options_persist_until_overridden(tmp_path, run_json):
    path = write_table(
        tmp_path / "t.csv", [0, 1] * 10, stars=[1, 2, 3, 4, 5] * 4, mode=["train"] * 14 + ["test"] * 6
    )
    run_json("prepare", path, "--label-column", "stars", "--split-column", "mode")
    output = run_json("prepare", path, "--task", "regression")
    assert (output["task"], output["splits"], output["columns"]) == ("regression", ["official"], ["label"])
    assert run_json("prepare", "--split-column", "none")["splits"] == []


def test_metrics_are_invariant_to_score_scale(workdir):
    corpus, results = generate_corpus(workdir, task=SENTIMENT), {}
    streams = benchtool.extract(corpus).streams
    for name, (low, high) in {"five": (1, 5), "hundred": (0, 100)}.items():
        frame = corpus.to_frame().assign(label=lambda f: low + (f.label + 3) / 6 * (high - low))  # noqa: B023
        scaled = benchtool.prepare(frame, name=name, workdir=workdir)
        benchtool.attach(scaled, "audio", {i: streams["audio"][i] for i in corpus.by_id})
        results[name] = [
            benchtool.evaluate(scaled, model, modalities=modalities)
            for model, modalities in (("linear", ["audio"]), ("majority", None))
        ]
    (five, majority), (hundred, _) = results.values()
    assert five.metrics["corr"] == pytest.approx(hundred.metrics["corr"], abs=1e-3)
    assert five.metrics["mae"] * 25 == pytest.approx(hundred.metrics["mae"], rel=1e-2)
    assert five.metrics["mae"] < majority.metrics["mae"]
    assert benchtool.compare([majority, five]).pairs[0]["complementarity"] > 0.25  # 5 is not correct for 1.


def test_numeric_predictions_for_named_classes_require_class_order(tmp_path, run, run_json):
    path = write_table(tmp_path / "t.csv", ["sarcastic", "sincere"] * 5)
    predictions = write_csv(tmp_path / "p.csv", "id,prediction", [(k, 1 - k % 2) for k in range(10)])
    assert "--classes" in run("score", predictions, path, status=1).stderr
    assert run_json("score", predictions, path, "--classes", "sincere,sarcastic")["metrics"]["f1"] == 1


def test_probabilities_are_not_scored_as_sentiment(tmp_path, workdir, run_suggested_command):
    rows = [(u.id, 0.9 if u.label > 0 else 0.1) for u in generate_corpus(workdir, task=SENTIMENT).utterances]
    output = run_suggested_command(
        "between 0 and 1", "score", write_csv(tmp_path / "p.csv", "id,prediction", rows), "toy"
    )
    assert output["metrics"] == dict.fromkeys(["acc2_has0", "acc2_non0", "f1_has0", "f1_non0"], 1)


def test_never_predicted_class_has_zero_recall(tmp_path, run, run_json):
    path = write_table(tmp_path / "t.csv", [1] + [0] * 19)
    arguments = ("score", write_csv(tmp_path / "p.csv", "id,prediction", [(k, 0) for k in range(20)]), path)
    output = run_json(*arguments)
    assert (output["metrics"]["balanced_accuracy"], output["by_class"]["1"]["recall"]) == (0.5, 0)
    assert (output["confusion"], output["metrics"]["macro_f1"]) == ([[19, 0], [1, 0]], pytest.approx(19 / 39))
    assert "weighted F1" in run(*arguments).stdout


def test_multi_dataset_download_reads_only_requested_dataset(tmp_path, workdir, run):
    mosei_segments = [("other", k, "words", k - 1, "train") for k in range(3)]
    label_csv(tmp_path / "mmsa" / "MOSEI", mosei_segments)
    label_csv(tmp_path / "mmsa" / "MOSI")
    write_pickle(tmp_path / "ithp" / "mosei.pkl", {"train": word_items("train")})
    write_pickle(tmp_path / "ithp" / "mosi.pkl", mag_content())
    for root in ("mmsa", "ithp"):
        assert len(benchtool.prepare("mosi", source=tmp_path / root, name=root, workdir=workdir)) == len(
            SEGMENTS
        )
    label_csv(tmp_path / "big", [(f"v{k}", 1, "words", k % 3 - 1, "train") for k in range(2281)])
    assert "it is sims and not mosi" in run("prepare", "mosi", "--source", tmp_path / "big", status=1).stderr


def test_emotion_labels_are_not_read_as_sentiment(tmp_path, workdir, run):
    def write_labels(name, values):
        return write_csd(tmp_path / "sdk" / f"CMU_MOSEI_{name}.csd", name, {"v": (values, [[0, 1], [1, 2]])})

    write_labels("LabelsEmotions", [[3, 0], [0, 1]])
    assert "no sentiment labels" in run("prepare", "mosei", "--source", tmp_path / "sdk", status=1).stderr
    write_labels("LabelsSentiment", [[-2], [1]])
    assert [
        u.label for u in benchtool.prepare("mosei", source=tmp_path / "sdk", workdir=workdir).utterances
    ] == [-2, 1]


def test_clue_directory_must_be_specified_and_defines_ood_test(tmp_path, workdir, run):
    def build_items(video, count):
        rows = np.ones((1, 2))
        return [
            (([0], rows, rows, ["word"]), np.array([[k % 2 * 2 - 1]]), f"{video}[{k}]") for k in range(count)
        ]

    for directory in ("2-class", "7-class"):
        for part in ("train", "dev", "test_IID", "test_OOD"):
            write_pickle(tmp_path / "clue" / directory / f"{part}.pkl", build_items(part, 8))
    assert "2-class" in run("prepare", "mosi", "--source", tmp_path / "clue", status=1).stderr
    corpus = benchtool.prepare("mosi", source=tmp_path / "clue" / "7-class", workdir=workdir)
    assert benchtool.find_split(corpus, "ood").folds[0]["test_ood"] == [
        f"test_OOD$_${k}" for k in range(1, 9)
    ]


def test_augmented_copies_are_ignored(tmp_path, workdir):
    write_csv(tmp_path / "mustard++_text.csv", "SCENE,SENTENCE,Sarcasm", [("a", "One", 0), ("b", "Two", 1)])
    for name in ("augmented_utterance/a_u", "augmented_utterance/b_u", "final_utterance_videos/a_u"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.mp4").touch()
    a, b = benchtool.prepare("mustard++", source=tmp_path, workdir=workdir).utterances
    assert (a.clip.audio.parent.name, b.clip) == ("final_utterance_videos", None)


@pytest.mark.parametrize("direction", [1, -1])
def test_mismatched_edge_word_does_not_extend_into_other_speech(direction):
    recognized_words = [
        ("oh", 5.0, 5.3),
        ("that", 5.3, 5.6),
        ("grate", 5.6, 6.0),
        ("well", 7.5, 7.9),
        ("thanks", 7.9, 8.4),
    ]
    tokens = ["oh", "that", "great"][::direction]
    timed_words = [
        Word(text, *sorted(10 + direction * (t - 5) for t in times)) for text, *times in recognized_words
    ][::direction]
    alignment = match_words(tokens, timed_words, 20, "en")
    assert alignment.span == pytest.approx(sorted([10, 10 + direction]))
    assert "is not among the given ones" in alignment.doubt


def test_spans_select_audio_and_frames_from_long_recording(tmp_path, workdir):
    spans = [(1.0, 1.5), (8.2, 9.0)]
    write_clip(
        tmp_path / "long.mp4",
        tone(10, spans),
        times=np.arange(100) / 10,
        picture=lambda t: np.full((64, 96, 3), int(40 + 12.5 * t), "u1"),
    )
    write_gentle(tmp_path / "long.json", [("oh", *span) for span in spans])
    path = write_table(
        tmp_path / "t.csv", [0, 1], ["oh"] * 2, media=["long.mp4"] * 2, start=["0", "0:07.5"], end=[3, 9.8]
    )
    result = benchtool.clean(path, alignments=tmp_path / "long.json", workdir=workdir)
    assert [(cut.start, cut.end) for cut in result.cuts] == spans
    second = result.corpus.utterances[1].clip
    assert loud_span(read_audio(second.audio)) == pytest.approx((0, 0.8), abs=0.02)
    assert 4 * time_shown(read_frames(second.video, [0], 32)) == pytest.approx(8.2, abs=0.25)
    full_audio = read_audio(tmp_path / "long.mp4")
    np.testing.assert_allclose(
        read_audio(tmp_path / "long.mp4", (7.5, 9.8)),
        full_audio[round(7.5 * RATE) : round(9.8 * RATE)],
        atol=0.01,
    )


def test_spans_are_not_applied_to_already_cut_clips(tmp_path, workdir):
    media = [write_clip(tmp_path / f"{k}.wav", tone(1, [])).name for k in range(2)]
    corpus = benchtool.prepare(
        write_table(tmp_path / "t.csv", [0, 1], media=media, start=[60, 70], end=[61, 71]), workdir=workdir
    )
    assert [u.clip.span for u in corpus.utterances] == [None, None]


def test_opposite_phase_channels_do_not_cancel(tmp_path):
    samples = tone(1, [(0.2, 0.8)])
    for name, sign in (("in", 1), ("out", -1)):
        soundfile.write(tmp_path / f"{name}.flac", np.column_stack([samples, sign * samples]), RATE)
    np.testing.assert_allclose(read_audio(tmp_path / "out.flac"), read_audio(tmp_path / "in.flac"), atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"split_kind": "fold"}, "split_kind must be"), ({"label": "none"}, "needs a label column")],
)
def test_invalid_column_option_is_refused(tmp_path, workdir, options, message):
    path = write_table(tmp_path / "a.csv", np.arange(90) % 2, split=np.repeat(range(3), 30))
    with pytest.raises(benchtool.BenchtoolError, match=message):
        benchtool.prepare(path, columns=benchtool.Columns(**options), workdir=workdir)
