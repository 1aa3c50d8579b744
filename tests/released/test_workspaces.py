"""Workspaces of the released formats open whole. scripts/make_released_fixture.py writes the archives."""

import json
import tarfile
from pathlib import Path

import pytest

import benchtool

pytestmark = pytest.mark.usefixtures("use_preset_speech_encoder")


def extract_fixture(format_version, directory, monkeypatch):
    """Unpack a fixture into `directory`, make that the working directory, and return its expected values."""
    with tarfile.open(Path(__file__).with_name(f"format-{format_version}.tar.xz")) as archive:
        archive.extractall(directory, filter="data")
    monkeypatch.chdir(directory)
    monkeypatch.setenv("BENCHTOOL_WORKDIR", "work")
    expected = json.loads((directory / "expected.json").read_text())
    assert json.loads((directory / "work/current.json").read_text())["format"] == format_version
    if format_version == 1:  # That format could not be moved, so its source paths are rewritten.
        for path in (
            *directory.glob("work/datasets/*/corpus.json"),
            *directory.glob("work/datasets/*/*.jsonl"),
        ):
            path.write_text(path.read_text().replace(expected["root"], directory.as_posix()))
    return expected


@pytest.fixture(params=[1, 2])
def expected(request, tmp_path, monkeypatch):
    return extract_fixture(request.param, tmp_path, monkeypatch)


@pytest.fixture
def expected_format_2(tmp_path, monkeypatch):
    return extract_fixture(2, tmp_path, monkeypatch)


def read_media():
    return {path.name: path.read_bytes() for path in Path("work/datasets/mine-r").glob("[av]*/*")}


def test_datasets_splits_and_features_are_unchanged(expected):
    assert benchtool.prepare("mine-r").coverage == "15 of 16"
    assert benchtool.prepare("scores").utterances[1].label == 3.25
    assert benchtool.find_split("mine-r", "own").folds == expected["folds"]
    assert benchtool.find_split("scores", "ood").folds == expected["ood"]
    assert benchtool.extract("scores", ["audio"]).streams["audio"]["7"].tolist() == [[3, 1]]


def test_clean_keeps_every_cut_edit_and_option(expected, monkeypatch):
    from benchtool.alignment import acoustic

    monkeypatch.setattr(acoustic, "load", lambda *_: pytest.fail("A finished cut was aligned again."))
    media_before, result = read_media(), benchtool.clean("mine")
    assert len(media_before) == 30
    assert read_media() == media_before
    assert (result.dropped, result.cuts[0].start) == (["speaker"], 0.05)
    if edit := expected.get("review_edit"):
        assert {cut.id: cut.end for cut in result.cuts}[edit["id"]] == edit["end"]


def test_scores_are_unchanged(expected):
    runs = benchtool.write_report().to_json()["runs"]
    assert {run["run"] for run in runs} == expected["runs"].keys()
    for run in runs:
        metrics = expected["runs"][run["run"]]["metrics"]
        assert {name: run["metrics"][name] for name in metrics} == pytest.approx(metrics)


def test_runs_predict_the_same_answers(expected):
    def assert_same_rows(predictions, expected_rows):
        rows = [{key: row[key] for key in expected_rows[0]} for row in predictions.rows]
        assert rows == [pytest.approx(row, abs=2e-3) for row in expected_rows], predictions.run.name

    for name, run in expected["runs"].items():
        if "rows" in run:
            assert_same_rows(benchtool.predict(name, run["dataset"]), run["rows"])
    name, rows = expected["line"]
    assert_same_rows(benchtool.predict(name, texts=["good (bad) thing"]), rows)


def test_only_runs_whose_behaviour_changed_are_superseded(expected_format_2):
    current = {(run.dataset, run.model) for run in benchtool.list_runs().runs if not run.superseded}
    assert current == {("scores", "ridge"), ("scores", "external")}


def test_unchanged_fit_is_reused_and_equals_a_new_one(expected_format_2):
    name, run = next(
        (name, run) for name, run in expected_format_2["runs"].items() if name.startswith("scores-ridge")
    )
    weights = Path("work/runs", name, "seed-1/fold-1/weights.safetensors")
    modified_before = weights.stat().st_mtime_ns
    assert benchtool.evaluate("scores", "ridge", **run["arguments"]).run.name == name
    assert weights.stat().st_mtime_ns == modified_before
    retrained = benchtool.evaluate("scores", "ridge", force=True, **run["arguments"])
    assert weights.stat().st_mtime_ns != modified_before
    assert retrained.metrics == pytest.approx(run["metrics"], abs=1e-4)


def test_format_1_runs_are_superseded_by_version(tmp_path, monkeypatch):
    extract_fixture(1, tmp_path, monkeypatch)
    runs = benchtool.write_report().to_json()["runs"]
    assert runs and all("earlier version" in run["superseded"] for run in runs)
