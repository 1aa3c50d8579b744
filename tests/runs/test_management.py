"""Reusing, replacing, listing, deleting and pruning runs."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import benchtool
from benchtool import BenchtoolError
from benchtool.models import MODEL_VERSIONS
from tests.tasks import generate_corpus


class TextLength(benchtool.Encoder):
    def __init__(self, scale):
        self.scale = scale

    def encode(self, item):
        return [self.scale * len("".join(item.words))]


def evaluate_with_encoder(corpus, encoder):
    settings = {"text_encoder": encoder, "text_features": "extracted"}
    return benchtool.evaluate(corpus, "ridge", modalities=["text"], settings=settings)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def corpus(workdir):
    return generate_corpus(workdir, 40)


@pytest.mark.usefixtures("use_preset_speech_encoder")  # As in the subprocess.
def test_unused_constant_in_every_module_reuses_stored_run(corpus, workdir, tmp_path):
    run = benchtool.evaluate(corpus, "linear", settings={"epochs": 1}).run
    package = tmp_path / "edited" / "benchtool"
    shutil.copytree(
        Path(benchtool.__file__).parent, package, ignore=shutil.ignore_patterns("clips", "__pycache__")
    )
    for path in package.rglob("*.py"):
        path.write_text(f"{path.read_text()}\nUNUSED_CONSTANT = 1\n")
    script = (
        "import sys, benchtool\n"
        "run = benchtool.evaluate('toy', 'linear', settings={'epochs': 1}, workdir=sys.argv[1]).run\n"
        "print(benchtool.UNUSED_CONSTANT, run.name, 'torch' in sys.modules)"
    )
    environment = os.environ | {"PYTHONPATH": str(package.parent)}
    output = subprocess.check_output(
        [sys.executable, "-c", script, workdir], cwd=tmp_path, env=environment, text=True
    )
    assert output.split() == ["1", run.name, "False"]


def test_raised_version_supersedes_only_dependent_runs(corpus, workdir, monkeypatch):
    for model in ("ridge", "majority", "linear"):
        benchtool.evaluate(corpus, model, settings={"epochs": 1})
    monkeypatch.setitem(MODEL_VERSIONS, "ridge", 99)
    monkeypatch.setattr("benchtool.runs.fingerprints.LOOP_VERSION", 99)
    assert {run.model: run.superseded for run in benchtool.list_runs(workdir).runs} == {
        "linear": "its training code changed",
        "majority": None,
        "ridge": "its model's code changed",
    }


def test_failed_force_keeps_old_fits(corpus, monkeypatch):
    run = benchtool.evaluate(corpus, "ridge", seeds=[1, 2]).run
    files_before = read_files(run.folder)
    from benchtool.training import fit

    def fail_second_seed(job, run_fit=fit.run_fit):
        if job.seed[0] == 2:
            raise BenchtoolError("Simulated failure.")
        return run_fit(job)

    monkeypatch.setattr(fit, "run_fit", fail_second_seed)
    with pytest.raises(BenchtoolError, match="Simulated"):
        benchtool.evaluate(corpus, "ridge", seeds=[1, 2], force=True, executor=benchtool.Executor(1))
    assert read_files(run.folder) == files_before


def test_run_on_edited_copy_of_corpus_is_separate(corpus):
    grouped = replace(corpus, groups=corpus.groups._replace(whole="speaker"))
    assert benchtool.evaluate(grouped, "ridge").run.name != benchtool.evaluate(corpus, "ridge").run.name


def test_list_shows_sizes_and_distinguishing_settings(corpus, run, run_json):
    audio = benchtool.evaluate(corpus, "ridge", modalities=["audio"]).run
    video = benchtool.evaluate(corpus, "ridge", modalities=["video"], settings={"input_width": 2}).run
    entries = {entry["name"]: entry for entry in run_json("runs", "list")["runs"]}
    assert entries[audio.name]["settings"]["modalities"] == "audio"
    assert entries[video.name]["settings"]["input_width"] == 2
    assert "preset" not in entries[video.name]["settings"]
    assert entries[audio.name]["size_bytes"] == sum(map(len, read_files(audio.folder).values()))
    assert "modalities=video" in run("runs", "list").stdout


def test_delete_needs_exact_names_and_keeps_user_files(corpus, run, run_json):
    first, second = (benchtool.evaluate(corpus, model).run for model in ("ridge", "majority"))
    for invalid_name in ("ridge", "..", "../datasets/toy", ""):
        assert "There is no run" in run("runs", "delete", second.name, invalid_name, status=1).stderr
    assert len(run_json("runs", "list")["runs"]) == 2
    (notes := first.folder / "seed-1" / "notes.txt").write_text("mine")
    run("runs", "delete", first.name, second.name)
    assert (read_files(first.folder), second.folder.exists()) == ({notes: b"mine"}, False)
    assert run_json("runs", "list")["runs"] == []


def test_prune_deletes_superseded_runs_and_unused_extracted_features(corpus, workdir, run_json):
    old = evaluate_with_encoder(corpus, TextLength(1)).run
    relabelled = [replace(corpus.utterances[0], label=1 - corpus.utterances[0].label), *corpus.utterances[1:]]
    corpus = benchtool.prepare(replace(corpus, utterances=relabelled, folder=None), workdir=workdir)
    current = [evaluate_with_encoder(corpus, TextLength(scale)).run for scale in (2, 3)]

    planned = run_json("runs", "prune", "--dry-run")
    assert old.folder.is_dir()
    assert run_json("runs", "prune") | {"dry_run": True} == planned
    assert ([entry["name"] for entry in planned["runs"]], len(planned["features"])) == ([old.name], 1)
    assert {entry["name"] for entry in run_json("runs", "list")["runs"]} == {run.name for run in current}
    assert len(run_json("features")["sets"]) == 3 + 2
    assert run_json("runs", "prune")["size_bytes"] == 0


def test_prune_keeps_run_whose_model_file_is_missing(corpus, workdir, tmp_path):
    (file := tmp_path / "mine.py").write_text(
        "from benchtool.models.baselines import Ridge\nclass Mine(Ridge): pass"
    )
    run = benchtool.evaluate(corpus, f"{file}:Mine").run
    file.unlink()
    result = benchtool.prune_runs(workdir=workdir)
    assert (result.runs, [entry.name for entry in result.unverifiable]) == ([], [run.name])


def test_predict_rejects_encoder_that_changed_after_training(corpus):
    result = evaluate_with_encoder(corpus, encoder := TextLength(1))
    expected_rows = benchtool.predict(result, texts=["the good"]).rows
    encoder.scale = -1
    with pytest.raises(BenchtoolError, match="has changed since training"):
        benchtool.predict(result, texts=["the good"])
    assert evaluate_with_encoder(corpus, TextLength(1)).run.name == result.run.name
    assert benchtool.predict(result, texts=["the good"]).rows == expected_rows
