"""Single edits to cuts, as the review page makes them."""

import random

import numpy as np
import pytest
import soundfile

from benchtool import BenchtoolError, clean, prepare
from benchtool.cleaning import render
from benchtool.cleaning.service import open_editor, review
from tests.clips import write_gentle
from tests.small_dataset import SmallDataset, edit_cuts


@pytest.fixture
def dataset(tmp_path):
    dataset = SmallDataset.create(tmp_path, 6)
    clean(dataset.table, alignments=tmp_path / "times", workdir=dataset.workdir)
    return dataset


def apply_edit(dataset, action, item_id, *boundaries):
    with open_editor("mine-r", dataset.workdir) as editor:
        return getattr(editor, action)(item_id and (item_id, "utterance"), *boundaries)


def read_dataset(dataset):
    paths = (
        *dataset.cleaned_directory.glob("audio/*"),
        *dataset.cleaned_directory.glob("*.csv"),
        dataset.cleaned_directory / "utterances.jsonl",
    )
    return {path.name: path.read_bytes() for path in paths}


@pytest.mark.parametrize("is_from_list", [False, True])
def test_random_edits_match_clean_and_undo_reverts_each(dataset, is_from_list):
    if is_from_list:
        clean("mine", cuts=dataset.cleaned_directory / "cuts.csv", workdir=dataset.workdir)
    rng, states = random.Random(is_from_list), [read_dataset(dataset)]
    for _ in range(14):
        action, item_id = rng.choice(["move", "move", "accept", "exclude"]), f"r{rng.randrange(3)}"
        apply_edit(
            dataset, action, item_id, *[(rng.uniform(0, 0.6), rng.uniform(0.7, 1.5))] * (action == "move")
        )
        if (state := read_dataset(dataset)) != states[-1]:
            states.append(state)
    clean("mine", workdir=dataset.workdir)
    assert len(states) > 8 and read_dataset(dataset) == states.pop()
    for state in reversed(states):
        while read_dataset(dataset) != state:
            apply_edit(dataset, "undo", None)
    with pytest.raises(BenchtoolError, match="nothing to undo"):
        apply_edit(dataset, "undo", None)


def test_omitted_word_needs_review_and_can_be_restored(dataset):
    assert apply_edit(dataset, "move", "r0", (0.2, 0.6)).reason.endswith("1 of the transcript's words: great")
    cut = apply_edit(dataset, "accept", "r0")
    assert (cut.status, cut.edited) == ("ok", "moved")
    assert apply_edit(dataset, "move", "r0", (0.2, 1.3)).words[-1] == ("great", 0.9, 1.3)


@pytest.mark.parametrize("is_from_list", [False, True])
def test_return_to_original_boundaries_restores_the_status(is_from_list, tmp_path):
    dataset = SmallDataset.create(tmp_path, 2)
    write_gentle(tmp_path / "times" / "r0.json", [("other", 0.2, 0.5), ("words", 0.9, 1.2)])
    original = clean(dataset.table, alignments=tmp_path / "times", workdir=dataset.workdir).cuts[0]
    if is_from_list:
        clean("mine", cuts=dataset.cleaned_directory / "cuts.csv", workdir=dataset.workdir)
    initial_state = read_dataset(dataset)
    assert original.status == "review"
    for end in (1.3, 1.4):
        assert apply_edit(dataset, "move", "r0", (0.2, end)).status == "ok"
    assert apply_edit(dataset, "move", "r0", (0.2, 1.2)) == original
    assert read_dataset(dataset) == initial_state
    with open_editor("mine-r", dataset.workdir) as editor:
        assert (original.key in editor.snapshot.manifest.decisions.fixed_cuts) == is_from_list
    assert apply_edit(dataset, "undo", None).end == 1.4

    apply_edit(dataset, "move", "r0", (0.2, 1.2))
    accepted = apply_edit(dataset, "accept", "r0")
    apply_edit(dataset, "move", "r0", (0.1, 1.2))
    assert apply_edit(dataset, "move", "r0", (0.2, 1.2)) == accepted


def test_muting_silences_one_clip_and_is_rebuilt_from_the_cut_list(dataset, tmp_path):
    def get_pause_peak(item_id, directory=dataset.cleaned_directory):
        audio, sample_rate = soundfile.read(directory / "audio" / f"{item_id}.wav")
        return np.abs(audio[int(0.35 * sample_rate) : int(0.65 * sample_rate)]).max()

    initial_state = read_dataset(dataset)
    assert apply_edit(dataset, "mute", "r0", True).edited == "muted"
    apply_edit(dataset, "move", "r0", (0.2, 1.3))
    cut = apply_edit(dataset, "move", "r0", (0.2, 1.2))
    assert (cut.edited, cut.muted) == ("muted", True)
    assert get_pause_peak("r0") == 0 and get_pause_peak("r1") > 0.05
    rebuilt = clean(dataset.table, cuts=dataset.cleaned_directory / "cuts.csv", workdir=tmp_path / "other")
    assert get_pause_peak("r0", rebuilt.corpus.folder) == 0
    apply_edit(dataset, "mute", "r0", False)
    assert read_dataset(dataset) == initial_state

    edit_cuts(*[dataset.cleaned_directory / "cuts.csv"] * 2, r1={"muted": "yes"})
    clean("mine", workdir=dataset.workdir)
    assert get_pause_peak("r1") == 0


def test_cut_list_edit_can_be_undone(dataset):
    edit_cuts(
        dataset.cleaned_directory / "cuts.csv", dataset.cleaned_directory / "cuts.csv", r1={"end": "1.4"}
    )
    review("mine", workdir=dataset.workdir).close()
    cut = apply_edit(dataset, "undo", "r1")
    assert (cut.end, cut.edited) == (1.2, "")


def test_move_without_source_is_refused_and_changes_nothing(dataset):
    before = read_dataset(dataset)
    (dataset.directory / "r0.wav").unlink()
    with pytest.raises(BenchtoolError, match="source clips are gone"):
        apply_edit(dataset, "move", "r0", (0.1, 1))
    apply_edit(dataset, "exclude", "r0")
    apply_edit(dataset, "undo", "r0")
    assert read_dataset(dataset) == before


def test_interrupted_edit_is_finished_at_next_start(dataset, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(render, "render_clip", lambda *_: 1 / 0)
        apply_edit(dataset, "move", "r0", (0.2, 1.4))
    review("mine-r", workdir=dataset.workdir).close()
    assert prepare("mine-r", workdir=dataset.workdir).by_id["r0"].words[-1].end == 1.2


def test_review_requires_a_cleaned_dataset(tmp_path, workdir):
    with pytest.raises(BenchtoolError, match="First run: benchtool clean mine"):
        review(SmallDataset.create(tmp_path, 2).table, workdir=workdir)
