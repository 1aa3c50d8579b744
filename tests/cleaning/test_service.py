"""`clean` on generated clips with imported word times. tests/alignment tests the acoustic model."""

import csv
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile

import benchtool
from benchtool import prepare, with_word_times
from benchtool.alignment.cuts import read_cuts
from benchtool.cleaning import render
from benchtool.datasets.service.split_store import load_split
from benchtool.media.decode import probe_format
from tests.clips import RATE, loud_span, tone, write_clip, write_gentle
from tests.sources import write_csv

WORDS = [("Oh", 0.5, 0.9), ("great", 1.5, 2.0)]
SPEECH = tone(3, [word[1:] for word in WORDS])
LAUGHING = SPEECH + tone(3, [(1.0, 1.4), (2.1, 3)], pitch=900)
HEADER = "SCENE,KEY,SENTENCE,END_TIME,SPEAKER,SHOW,Sarcasm,Sarcasm_Type,Implicit_Emotion,Explicit_Emotion"


@pytest.fixture(scope="module")
def download(tmp_path_factory):
    """A small MUStARD++: s0 to s3 are intact, s4 is damaged, s5 is absent, and s0 has a context clip."""
    source = tmp_path_factory.mktemp("download")
    rows = [HEADER]
    for n in range(6):
        rows += [f"s{n},s{n}_c,Oh great,0:01,LEONARD,BBT,,,,"]
        rows += [f's{n},s{n}_u,"Oh, great!",0:02.903000,SHELDON,BBT,{n % 2},PROPOSITIONAL,Ridicule,Surprise']
    (source / "mustard++_text.csv").write_text("\n".join(rows))
    names = [*(f"final_utterance_videos/s{n}_u" for n in range(5)), "final_context_videos/s0_c"]
    for n, name in enumerate(names):
        write_clip(source / f"{name}.mp4", LAUGHING if n == 1 else SPEECH, times=np.arange(30) / 10)
        write_gentle(source / "gentle" / f"{name[-4:]}.json", WORDS)
    (source / f"{names[4]}.mp4").write_text("<html>Quota exceeded</html>")
    return source


@pytest.fixture
def source(download, tmp_path):
    return shutil.copytree(download, tmp_path / "source")


@pytest.fixture
def clean(run_json, source):
    def clean(*options):
        time_options = () if "--cuts" in options else ("--alignments", source / "gentle")
        return run_json("clean", "mustard++", "--source", source, *time_options, *options)

    return clean


@pytest.fixture
def directory(workdir):
    return workdir / "datasets" / "mustard++-r"


def read_files(directory):
    paths = (
        path
        for path in directory.rglob("[!.]*")
        if path.is_file() and not any(part[0] == "." for part in path.parts)
    )
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


def edit_cut_list(path, **changes):
    """Change the rows of utterances, by id."""
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file))
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(
            row | changes.get(row["id"], {}) if row["part"] == "utterance" else row for row in rows
        )


def test_clips_are_cut_and_failures_are_listed(clean, run, workdir, directory):
    result = clean()
    assert result["coverage"] == "4 of 6"
    assert result["status"] == {"ok": 4, "review": 0, "missing": 1, "failed": 1}
    assert result["removed"] == pytest.approx(0.5, abs=0.01)
    assert "s4_u.mp4 is unreadable" in result["left_out"]["s4"]
    assert result["left_out"]["s5"] == "no clip"
    assert result["by_label"]["not sarcastic"]["failed_rate"] == pytest.approx(1 / 3)
    assert result["by_label"]["sarcastic"]["laughter_rate"] == 0.5

    cleaned = prepare(workdir=workdir)
    first = cleaned.by_id["s0"]
    assert (cleaned.name, first.text, first.context) == ("mustard++-r", "Oh, great!", ("Oh great",))
    assert first.words == (("Oh,", 0, 0.4), ("great!", 1.0, 1.5))
    assert with_word_times(cleaned) == cleaned
    assert {cut.id: cut.laughter for cut in read_cuts(directory / "cuts.csv").values() if cut.laughter} == {
        "s1": ((0.9, 1.5),)
    }
    for clip in (first.clip, first.context_clip):
        assert loud_span(soundfile.read(clip.audio)[0]) == pytest.approx((0, 1.5), abs=0.01)
        assert probe_format(clip.video).duration == pytest.approx(1.5, abs=0.02)
    assert sorted(path.name for path in (directory / "video").iterdir()) == [f"s{n}.mp4" for n in range(4)]


def test_terminal_output_lists_left_out_clips(run, source):
    text = run(
        "clean", "mustard++", "--source", source, "--alignments", source / "gentle", "--no-video"
    ).stdout
    assert text.startswith("mustard++-r: 4 of 6 items")
    assert "1 missing (no clip): s5" in text
    assert "1 failed (s4_u.mp4 is unreadable" in text


def test_dropped_metadata_is_in_no_file(clean, directory):
    clean()
    all_bytes = b"".join(path.read_bytes() for path in directory.rglob("*") if path.is_file()).lower()
    for trace in (
        "sheldon",
        "leonard",
        "propositional",
        "ridicule",
        "2.903000",
        "emotion",
        "end_time",
        "speaker",
    ):
        assert trace.encode() not in all_bytes


def test_interrupted_run_resumes_to_the_same_files(clean, source, directory, monkeypatch):
    clean()
    expected = read_files(directory)
    shutil.rmtree(directory)
    written, write_wav = [], render.write_wav

    def fail_once_on_disk_full(path, *arguments):
        written.append(path.stem)
        if path.stem == "s2" and written.count("s2") == 1:
            raise OSError(28, "No space left on device")
        return write_wav(path, *arguments)

    monkeypatch.setattr(render, "write_wav", fail_once_on_disk_full)
    with pytest.raises(OSError, match="No space"):
        benchtool.clean("mustard++", alignments=source / "gentle", workdir=directory.parents[1])
    assert not (directory / "corpus.json").exists()
    clean()
    assert read_files(directory) == expected
    assert (written.count("s1"), written.count("s2")) == (1, 2)


def test_only_changed_clips_are_cut_again(clean, source, directory):
    clean()
    before = {path.stem: path.stat().st_mtime_ns for path in directory.glob("audio/*")}
    write_gentle(source / "gentle" / "s0_u.json", [("Oh", 0.6, 0.9), WORDS[1]])
    write_clip(source / "final_utterance_videos" / "s1_u.mp4", SPEECH)
    assert clean()["by_label"]["sarcastic"]["laughter"] == 0
    after = {path.stem: path.stat().st_mtime_ns for path in directory.glob("audio/*")}
    assert {name: after[name] == before[name] for name in after} == {
        "s0": False,
        "s1": False,
        "s2": True,
        "s3": True,
    }
    assert sorted(path.stem for path in directory.glob("video/*")) == ["s0", "s2", "s3"]

    (directory / "audio" / "s3.wav").write_bytes(b"")
    clean()
    assert len(soundfile.read(directory / "audio" / "s3.wav")[0]) == 1.5 * RATE
    clean("--no-video")
    assert not list(directory.rglob("*.mp4"))


@pytest.mark.parametrize("shared", [["cuts.csv", "words.csv"], ["cuts.csv"]])
def test_cut_list_rebuilds_the_same_dataset(clean, workdir, directory, tmp_path, shared):
    clean()
    original = read_files(directory)
    for name in shared:
        shutil.copy(directory / name, tmp_path)
    shutil.rmtree(workdir)
    clean("--cuts", tmp_path / "cuts.csv")
    rebuilt = read_files(directory)
    compared_names = [name for name in original if name.endswith((".wav", ".mp4", *shared[1:]))]
    compared_names += ["utterances.jsonl"] * (len(shared) == 2)
    assert len(compared_names) >= 10
    assert [name for name in compared_names if rebuilt[name] != original[name]] == []


def test_cut_list_imports_no_model_library(clean, workdir, directory):
    clean("--no-video")
    script = (
        "import sys, benchtool as b; c = b.prepare(workdir=sys.argv[1]);"
        "b.clean(c, cuts=sys.argv[2], mute_pauses=True);"
        "assert not {'torch', 'onnxruntime', 'huggingface_hub'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, workdir, directory / "cuts.csv"], check=True)


def test_cut_list_edits_are_applied_and_backed_up(clean, workdir, directory):
    clean("--no-video")
    changes = {"s0": {"start": "1.2", "end": "2.4"}, "s1": {"status": "failed"}, "s2": {"end": "9"}}
    edit_cut_list(directory / "cuts.csv", **changes, s3={"start": "5", "end": "6"})
    result = clean("--no-video", "--cuts", directory / "cuts.csv")
    edited = prepare(workdir=workdir)
    assert list(edited.by_id) == ["s0", "s2"]
    assert edited.by_id["s0"].words == (("Oh,", 0, 0), ("great!", 0, 1.2))
    assert loud_span(soundfile.read(directory / "audio" / "s0.wav")[0]) == pytest.approx((0.3, 0.8), abs=0.01)
    assert result["review"] == {
        "s0": "the cut leaves out 1 of the transcript's words: Oh,",
        "s2": "the listed end is past the end of the clip",
    }
    assert "holds none of the clip" in result["left_out"]["s3"]

    assert clean()["review"] == result["review"] and prepare(workdir=workdir).utterances == edited.utterances
    assert clean("--reset")["n"] == 4
    (backup,) = workdir.glob("reports/*/cuts.csv")
    assert "s0,utterance,1.200,2.400" in backup.read_text()


def test_source_that_differs_from_the_list_needs_review(clean, source, directory):
    clean("--no-video")
    clips = source / "final_utterance_videos"
    write_clip(clips / "s0_u.mp4", np.roll(SPEECH, RATE // 4))
    write_clip(clips / "s2_u.wav", SPEECH / 2)
    (clips / "s2_u.mp4").unlink()
    for _ in range(2):
        result = clean("--no-video", "--cuts", directory / "cuts.csv")
        assert result["review"] == {"s0": "the source clip differs from the one that the list was made from"}
        assert result["n"] == 4


def test_mute_pauses_removes_laughter_and_keeps_words(clean, directory):
    clean("--no-video")
    before = soundfile.read(directory / "audio" / "s1.wav")[0]
    clean("--no-video", "--mute-pauses")
    after = soundfile.read(directory / "audio" / "s1.wav")[0]
    pause = slice(round(0.42 * RATE), round(0.98 * RATE))
    assert before[pause].std() > 0.03
    assert not after[pause].any()
    assert (after[RATE:] == before[RATE:]).all()


def test_exported_textgrids_give_the_same_cuts(clean, run_json, directory, tmp_path):
    clean("--no-video", "--textgrids", tmp_path / "grids")
    words = (directory / "words.csv").read_text()
    run_json("clean", "--no-video", "--alignments", tmp_path / "grids")
    assert (directory / "words.csv").read_text() == words


def test_missing_videos_error_names_the_download(run, source):
    for videos in source.glob("final_*"):
        shutil.rmtree(videos)
    message = run("clean", "mustard++", "--source", source, status=1).stderr
    assert "github.com/cfiltnlp" in message
    assert str(source) in message


def test_failed_run_keeps_the_finished_dataset(clean, run, directory, tmp_path):
    clean("--no-video")
    before = read_files(directory)
    (tmp_path / "other.ctm").write_text("stranger 1 0 1 hello\n")
    assert "none of the clips" in run("clean", "--alignments", tmp_path / "other.ctm", status=1).stderr
    (tmp_path / "cuts.csv").write_text("id,start,end\ns0,50,60\n")
    assert "No clip could be cut" in run("clean", "--cuts", tmp_path / "cuts.csv", status=1).stderr
    assert read_files(directory) == before


def test_each_failed_row_has_a_reason(run_json, workdir, tmp_path):
    write_clip(tmp_path / "my 片段.wav", SPEECH)
    write_clip(tmp_path / "silent.wav", np.zeros(RATE))
    rows = ["../x,Oh great,0,my 片段.wav", "a,Oh great,1,silent.wav", "b,...,0,my 片段.wav"]
    rows += [f"c,{'word ' * 1001},1,my 片段.wav", "d,Oh great,1,my 片段.wav", "e,Oh great,1,gone.wav"]
    (tmp_path / "mine.csv").write_text("\n".join(["id,text,label,media", *rows]), encoding="utf-8")
    ctm = "".join(
        f"{name} 1 {start} {end - start} {word}\n" for name in ("../x", "a") for word, start, end in WORDS
    )
    (tmp_path / "times.ctm").write_text(ctm)
    result = run_json("clean", tmp_path / "mine.csv", "--alignments", tmp_path / "times.ctm")
    assert result["left_out"] == {
        "a": "silent.wav is silent",
        "b": "the transcript has no spoken words",
        "c": "the transcript is over the limit of 1,000 words or 8,000 characters",
        "d": "no word times were given for it",
        "e": "no clip",
    }
    clip = prepare(workdir=workdir).by_id["../x"].clip
    assert (clip.audio.resolve().parent, clip.video) == (workdir / "datasets" / "mine-r" / "audio", None)


@pytest.fixture
def table(tmp_path):
    """No media. `Studio` gives the label away, and `weekday` says nothing."""
    rows = [
        f"r{n},line {n},{n % 2},{'train' if n < 60 else 'test'},lot{n % 2},day{n // 2 % 3}" for n in range(80)
    ]
    (tmp_path / "mine.csv").write_text("\n".join(["id,text,label,split,Studio,weekday", *rows]))
    return tmp_path / "mine.csv"


def test_flagged_columns_are_dropped(run_json, table, workdir):
    assert run_json("clean", table)["dropped"] == ["studio"]
    cleaned = prepare(workdir=workdir)
    assert (len(cleaned), cleaned.columns) == (80, ["weekday"])
    assert load_split(cleaned.folder, "official").folds[0]["test"] == [f"r{n}" for n in range(60, 80)]
    assert len(load_split(cleaned.folder, "folds").folds) == 5


def test_named_columns_are_dropped(run, run_json, table):
    assert run_json("clean", table, "--drop", "Weekday")["kept_columns"] == ["studio"]
    assert "no metadata column 'colour'" in run("clean", table, "--drop", "colour", status=1).stderr


@pytest.mark.parametrize("change", ["label", "clip"])
def test_changed_source_makes_the_dataset_out_of_date(clean, run, source, change):
    clean()
    table, clip = source / "mustard++_text.csv", source / "final_utterance_videos" / "s2_u.mp4"
    for path in (table, clip):
        path.touch()
    run("prepare", "mustard++-r")
    if change == "label":
        table.write_text(table.read_text().replace("BBT,1,", "BBT,0,", 1).replace("BBT,0,", "BBT,1,", 1))
    else:
        write_clip(clip, LAUGHING, times=np.arange(30) / 10)
    assert "benchtool clean mustard++" in run("prepare", "mustard++-r", status=1).stderr
    clean()
    run("prepare", "mustard++-r")


def test_unfinished_dataset_is_not_replaced_by_the_demo(clean, run, directory):
    clean()
    (directory / "corpus.json").unlink()
    for dataset in ([], ["mustard++-r"]):
        assert "did not finish" in run("audit-shortcuts", *dataset, status=1).stderr


def test_unusual_media_is_cut_or_listed(run_json, tmp_path, tiny_encoders):
    frame_times, directory = np.arange(30) / 10, tmp_path / "我的 clips"
    usable = {
        "plain": {},
        "surround": {"audio": np.outer([0, 0, 1, 0, 0, 0], SPEECH).astype(np.float32), "layout": "5.1"},
        "variable": {"times": np.arange(30) ** 2 / 290},
        "late": {"offset": 4},
        "rotated": {"turn": 90},
        "讽刺 了": {},
        "../up": {},
        "no pictures": {"times": ()},
    }
    broken = {"silent": {"audio": 0 * SPEECH}, "no sound": {"audio": None}, "truncated": {}, "empty": {}}
    rows = []
    for k, (name, options) in enumerate((usable | broken).items()):
        path = write_clip(directory / f"片 {k}.mp4", **{"audio": SPEECH, "times": frame_times} | options)
        path.write_bytes(path.read_bytes()[: {"truncated": path.stat().st_size // 2, "empty": 0}.get(name)])
        write_gentle(directory / "times" / f"片 {k}.json", WORDS)
        rows.append((name, "Oh, great!", k % 2, path.name))
    table = write_csv(directory / "表.csv", "id,text,label,media", rows)

    assert run_json("clean", table, "--alignments", directory / "times")["left_out"].keys() == broken.keys()
    settings = [f"--set={key}={value}" for key, value in tiny_encoders.items()]
    assert run_json("extract", *settings)["left_out"].keys() == {*broken, "no pictures"}
    assert run_json("audit-shortcuts")["n"] == len(usable)
    assert {path.name for path in tmp_path.iterdir()} == {"work", directory.name}
