"""An upgrade keeps every finished cut, and the state of formats 1 and 2 is migrated to one manifest."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import benchtool
from benchtool import BenchtoolError, clean, prepare
from benchtool.alignment import acoustic
from benchtool.alignment.alignment import Alignment, TimedWord
from benchtool.alignment.mismatch import Mismatch
from benchtool.cleaning import mismatch, planner, render
from benchtool.cleaning.service import cut_store, open_editor, write_rebuild_files
from tests.released.test_workspaces import extract_fixture
from tests.small_dataset import WORDS, SmallDataset


class FakeAligner:
    """Returns the same word times for every clip, and reports the clips in `mismatched_ids`."""

    name = "fake"

    def __init__(self):
        self.end, self.aligned_ids, self.mismatched_ids = 1.2, [], {}

    def __call__(self, line, audio):
        self.aligned_ids.append(line.id)

    def build_row(self, line):
        return Alignment(tuple(TimedWord(*word) for word in (*WORDS[:2], ("great", 0.9, self.end))), 0.9)

    def get_cached(self, line):
        return line.id in self.aligned_ids

    def find_mismatch(self, lines):
        return Mismatch(len(lines), self.mismatched_ids)


@pytest.fixture
def aligner(monkeypatch):
    aligner = FakeAligner()
    monkeypatch.setattr(cut_store, "create_aligner", lambda *_: aligner)
    monkeypatch.setattr(planner, "extend_over_other_speech", lambda alignment, *_: alignment)
    return aligner


@pytest.fixture
def upgrade(aligner, monkeypatch):
    """A function that increments every version, and makes the aligner and the renderer give other output."""

    def upgrade():
        for module in (planner, mismatch):
            monkeypatch.setattr(module, "ALIGNER_VERSION", module.ALIGNER_VERSION + 1)
        monkeypatch.setattr(planner, "PLANNER_VERSION", planner.PLANNER_VERSION + 1)
        monkeypatch.setattr(render, "RENDERER_VERSION", render.RENDERER_VERSION + 1)
        monkeypatch.setattr(render, "SPEECH_LEVEL", -30)
        aligner.end, aligner.aligned_ids, aligner.mismatched_ids = 1.3, [], {}

    return upgrade


def read_audio_files(directory):
    return {path.stem: path.read_bytes() for path in directory.glob("audio/*")}


def test_upgrade_keeps_cuts_and_files_until_reset(tmp_path, aligner, upgrade, run):
    dataset, aligner.mismatched_ids = SmallDataset.create(tmp_path, 4), {"r3": "r0"}
    before, audio_before = (
        clean(dataset.table, drop=[], workdir=dataset.workdir),
        read_audio_files(dataset.cleaned_directory),
    )
    assert (list(before.corpus.left_out), before.outdated) == (["r3"], [])
    upgrade()
    shutil.rmtree(dataset.workdir / "reports")
    after = clean("mine", workdir=dataset.workdir)
    assert (after.cuts, read_audio_files(dataset.cleaned_directory), aligner.aligned_ids) == (
        before.cuts,
        audio_before,
        [],
    )
    assert after.to_json()["outdated"] == ["r0", "r1", "r2"]
    assert "3 cuts come from an older aligner" in run("clean").stdout
    result = clean("mine", reset=True, drop=[], workdir=dataset.workdir)
    assert ({cut.end for cut in result.cuts}, result.outdated) == ({1.3}, [])


def test_only_changed_inputs_are_aligned_after_an_upgrade(tmp_path, aligner, upgrade):
    dataset = SmallDataset.create(tmp_path, 4)
    clean(dataset.table, drop=[], workdir=dataset.workdir)
    with open_editor("mine-r", dataset.workdir) as editor:
        editor.move(("r0", "utterance"), (0.1, 1.4))
        upgrade()
        assert editor.undo(None).end == 1.2
    dataset.replace_clip("r1")
    dataset.update_row("r2", text="Oh so grand")
    result = clean("mine", mute_pauses=True, workdir=dataset.workdir)
    assert ([cut.end for cut in result.cuts], result.outdated) == ([1.2, 1.3, 1.3, 1.2], ["r0", "r3"])
    assert {cut.end for cut in clean("mine", int8=False, workdir=dataset.workdir).cuts} == {1.3}


def test_release_of_an_earlier_version_keeps_its_boundaries(tmp_path, aligner, upgrade):
    dataset, directory = SmallDataset.create(tmp_path, 2), tmp_path / "release"
    before, audio_before = (
        clean(dataset.table, drop=[], workdir=dataset.workdir),
        read_audio_files(dataset.cleaned_directory),
    )
    write_rebuild_files(directory, before.corpus, [])
    fields = json.loads((directory / "release.json").read_text()) | {"format": 2}
    del fields["item_digests"]
    (directory / "release.json").write_text(json.dumps(fields))
    rebuilt = clean(dataset.table, cuts=directory, workdir=tmp_path / "other")
    upgrade()
    assert clean(rebuilt.corpus, cuts=directory).rebuilt.is_same
    assert read_audio_files(rebuilt.corpus.folder) == audio_before
    result = clean(dataset.table, cuts=directory, workdir=tmp_path / "new")
    assert (result.cuts, result.outdated, aligner.aligned_ids) == (before.cuts, [], [])


@pytest.fixture
def extract_released(tmp_path, monkeypatch):
    monkeypatch.setattr(acoustic, "load", lambda *_: pytest.fail("A finished cut was aligned again."))
    return lambda format_version: extract_fixture(format_version, tmp_path, monkeypatch)


@pytest.mark.parametrize("format_version", [1, 2])
def test_migration_leaves_one_manifest_and_a_current_dataset(extract_released, format_version, monkeypatch):
    extract_released(format_version)
    monkeypatch.setattr(render, "render_clip", lambda *_: pytest.fail("A finished cut was rendered again."))
    before, directory = prepare("mine-r"), Path("work/datasets/mine-r")
    reasons = {run.name: run.superseded for run in benchtool.list_runs().runs}
    with open_editor("mine-r", None):
        pass
    names = {path.name for path in directory.iterdir()} - {
        "audio",
        "video",
        "splits",
        "features",
        ".set-aside",
    }
    assert names == {"manifest.json", "cuts.csv", "words.csv", "corpus.json", "utterances.jsonl"}
    assert replace(prepare("mine-r"), source=before.source) == before
    result = clean("mine")
    assert replace(result.corpus, source=before.source) == before
    assert len(result.outdated) == {1: 0, 2: 13}[format_version]  # A list fixed the cuts of format 1.
    assert {run.name: run.superseded for run in benchtool.list_runs().runs} == reasons


def test_format_2_review_edit_can_be_undone(extract_released):
    edit = extract_released(2)["review_edit"]
    with open_editor("mine-r", None) as editor:
        cut = editor.undo(None)
    assert (cut.id, cut.end, cut.edited) == (edit["id"], edit["original_end"], "")
    assert cut in clean("mine").cuts


@pytest.mark.parametrize("format_version", [1, 2])
def test_replaced_source_clip_is_noticed_before_migration(extract_released, format_version):
    extract_released(format_version)
    shutil.copy("clips/d002.mp4", "clips/d003.mp4")
    with pytest.raises(BenchtoolError, match="source's clips changed"):
        prepare("mine-r")
