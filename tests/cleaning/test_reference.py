"""`clean --cuts reference`: a reference of generated clips, and the one that the package ships."""

import json
import re
import shutil

import numpy as np
import pytest

import benchtool
from benchtool import BenchtoolError, clean, find_split, prepare
from benchtool.alignment.aligner import ALIGNER_VERSION
from benchtool.alignment.alignment import Alignment, TimedWord
from benchtool.alignment.driver import ClipLine
from benchtool.alignment.mismatch import AlignedRow
from benchtool.cleaning import reference
from benchtool.cleaning.decisions import Decisions
from benchtool.cleaning.reference import Reference
from benchtool.cleaning.service import cut_store, open_editor, write_reference
from benchtool.datasets.audio_fingerprint import compute_audio_fingerprint
from benchtool.datasets.split import Split
from benchtool.media.decode import SAMPLE_RATE, read_audio
from benchtool.storage.records import read_record
from tests.clips import tone, write_clip
from tests.sources import write_csv

SHIPPED_PATH = reference.REFERENCE_DIRECTORY / "mustard++.json"
IDS = [f"s{index}" for index in range(10, 30)]
SPEECH_SPANS = [(0.3, 0.6), (0.9, 1.2)]
REFERENCE_END, ALIGNED_END = 1.2, 1.3


class FakeAligner:
    """Ends every line at `end`, and records the ids that it aligns."""

    name = "fake"

    def __init__(self, end):
        self.end, self.aligned_ids = end, set()

    def __call__(self, line, audio):
        self.aligned_ids.add(line.id)

    def build_row(self, line):
        words = TimedWord(line.tokens[0], 0.3, 0.6), TimedWord(line.tokens[1], 0.9, self.end)
        return AlignedRow(line.id, line.tokens, Alignment(words, 0.9))

    def get_cached(self, line):
        return None


def write_table(source, ids=IDS, texts=None, flipped_ids=()):
    texts = {item_id: f"Marvellous {item_id}" for item_id in ids} | (texts or {})
    rows = [
        (item_id, f"{item_id}_u", texts[item_id], "AMY", "BBT", int(index % 2 != (item_id in flipped_ids)))
        for index, item_id in enumerate(ids)
    ]
    write_csv(source / "mustard++_text.csv", "SCENE,KEY,SENTENCE,SPEAKER,SHOW,Sarcasm", rows)


def write_audio(source, item_id, delay=0.0, suffix=".wav"):
    audio = tone(
        1.6, [(start + delay, end + delay) for start, end in SPEECH_SPANS], pitch=20 * int(item_id[1:])
    )
    (source / "clips" / f"{item_id}_u.wav").unlink(missing_ok=True)
    write_clip(source / "clips" / f"{item_id}_u{suffix}", audio)


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """A directory with the source, its author's workspace, and a reference with non-default folds."""
    directory = tmp_path_factory.mktemp("published")
    for item_id in IDS:
        write_audio(directory / "source", item_id)
    write_table(directory / "source")
    blocks = [IDS[start : start + 4] for start in range(0, len(IDS), 4)]
    folds = [
        {
            "train": sorted(set(IDS) - {*test_ids, *blocks[index - 1]}),
            "valid": blocks[index - 1],
            "test": test_ids,
            "test_balanced": test_ids[:2],
        }
        for index, test_ids in enumerate(blocks)
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cut_store, "create_aligner", lambda *_: FakeAligner(REFERENCE_END))
        cleaned = clean(prepare("mustard++", source=directory / "source", workdir=directory / "work")).corpus
    write_reference(
        directory / "mustard++.json", cleaned, Split("balanced", folds, {"balanced_on": ["speaker"]}), 7
    )
    return directory


@pytest.fixture
def aligner(published, monkeypatch):
    aligner = FakeAligner(ALIGNED_END)
    monkeypatch.setattr(reference, "REFERENCE_DIRECTORY", published)
    monkeypatch.setattr(cut_store, "create_aligner", lambda *_: aligner)
    return aligner


@pytest.fixture
def source(published, tmp_path):
    return shutil.copytree(published / "source", tmp_path / "source")


def clean_with_reference(source, workdir):
    return clean(prepare("mustard++", source=source, workdir=workdir), cuts="reference")


@pytest.mark.usefixtures("skip_plot_rendering")
def test_audit_and_extraction_of_reference_cuts_need_no_aligner(
    published, aligner, source, workdir, monkeypatch
):
    monkeypatch.setattr("benchtool.alignment.service.create_aligner", lambda *_, **__: pytest.fail("aligner"))
    corpus = clean_with_reference(source, workdir).corpus
    benchtool.audit_shortcuts(corpus)
    assert len(benchtool.extract(corpus, ["audio"], settings={"opensmile": False}).corpus) == len(IDS)


def test_reference_rebuilds_clips_words_and_splits_without_an_aligner(
    published, aligner, source, workdir, monkeypatch
):
    monkeypatch.setattr(cut_store, "create_aligner", lambda *_: pytest.fail("an aligner was created"))
    result = clean_with_reference(source, workdir)
    expected = prepare("mustard++-r", workdir=published / "work")
    assert [(item.words, item.clip.audio.read_bytes()) for item in result.corpus.utterances] == [
        (item.words, item.clip.audio.read_bytes()) for item in expected.utterances
    ]
    assert (result.reference.accepted_count, result.reference.differs) == (len(IDS), {})
    assert result.method == "model-made cuts from mustard++ reference 7"
    folds = read_record(published / "mustard++.json", Reference).folds
    assert find_split(result.corpus, "balanced").folds == folds
    assert [fold["test"] for fold in find_split(result.raw).folds] == [fold["test"] for fold in folds]
    assert "Marvellous" not in (published / "mustard++.json").read_text()


def test_clips_that_differ_or_are_unlisted_are_aligned_and_named(aligner, source, run, run_json):
    write_audio(source, "s10", delay=0.15)
    write_audio(source, "s11", suffix=".mp4")
    write_audio(source, "s30")
    write_table(source, [*IDS, "s30"], texts={"s12": "Other words"})
    output = run("clean", "mustard++", "--source", source, "--cuts", "reference").output
    assert aligner.aligned_ids == {"s10", "s12", "s30"}
    assert "its audio differs: s10" in output
    assert "Splits from the reference: none" in output
    assert run_json("clean", "mustard++")["reference"]["differs"] == {
        "s10": "aligned, since its audio differs",
        "s12": "aligned, since its transcript differs",
        "s30": "aligned, since the reference does not list it",
    }


def test_clip_that_is_replaced_later_is_aligned(aligner, source, workdir):
    clean_with_reference(source, workdir)
    write_audio(source, "s10", delay=0.15)
    result = clean("mustard++", workdir=workdir)
    assert [cut.end for cut in result.cuts[:2]] == [ALIGNED_END, REFERENCE_END]
    assert list(result.reference.differs) == ["s10"]


@pytest.mark.parametrize("change", ["label", "clip"])
def test_balanced_ids_are_not_stored_for_other_items(aligner, source, workdir, change):
    if change == "label":
        write_table(source, flipped_ids=["s10"])
    else:
        (source / "clips" / "s10_u.wav").unlink()
    result = clean_with_reference(source, workdir)
    assert not result.reference.differs
    assert not (result.corpus.folder / "splits" / "balanced.json").exists()


def test_reference_replaces_aligned_cuts_and_reset_restores_them(aligner, source, workdir):
    raw = prepare("mustard++", source=source, workdir=workdir)
    for options, expected_end in (
        ({}, ALIGNED_END),
        ({"cuts": "reference"}, REFERENCE_END),
        ({"reset": True}, ALIGNED_END),
    ):
        result = clean(raw, **options)
        assert {cut.end for cut in result.cuts} == {expected_end}
        assert bool(result.reference) == ("cuts" in options)


def test_edit_is_named_and_undo_restores_the_reference_cut(aligner, source, workdir, tmp_path):
    clean_with_reference(source, workdir)
    with open_editor("mustard++-r", workdir) as editor:
        editor.move(("s10", "utterance"), (0.2, 1.5))
    result = clean("mustard++", workdir=workdir)
    assert result.reference.differs == {"s10": "moved by a person"}
    with pytest.raises(BenchtoolError, match="unedited cuts"):
        write_reference(tmp_path / "new.json", result.corpus, Split("balanced", []), 8)
    with open_editor("mustard++-r", workdir) as editor:
        assert editor.undo(("s10", "utterance")).end == REFERENCE_END
    assert not aligner.aligned_ids


def test_dataset_without_a_reference_is_refused(run):
    assert "only for mustard++" in run("clean", "demo", "--cuts", "reference", status=1).output


def test_shipped_reference_is_consistent_and_has_no_text_or_labels():
    shipped = read_record(SHIPPED_PATH, Reference)
    assert shipped.aligner_version <= ALIGNER_VERSION
    assert len(shipped.cuts) == 1201
    assert all(cut.is_kept and set(cut.tokens) == {""} for cut in shipped.cuts)
    assert sorted(item_id for fold in shipped.folds for item_id in fold["test"]) == sorted(
        shipped.transcript_digests
    )
    for fold in shipped.folds:
        assert set(fold["test_balanced"]) <= set(fold["test"])
        assert all(ids == sorted(ids) for ids in fold.values())
    assert not re.search(
        "sarcas|label", json.dumps(read_record(SHIPPED_PATH) | {"balanced_on": []}), re.IGNORECASE
    )


def test_shipped_reference_accepts_the_original_videos_and_no_shifted_clip(real_data, workdir):
    raw, shipped = (
        prepare("mustard++", source=real_data / "mustard++", workdir=workdir),
        read_record(SHIPPED_PATH, Reference),
    )
    assert raw.lines_digest == shipped.rows
    lines = [line for line in ClipLine.list_from_corpus(raw) if line.is_on_disk][::10]
    cuts = shipped.build_decisions(Decisions(), lines).reference_cuts_by_key
    for line in lines:
        audio, cut = read_audio(line.path), cuts[line.key]
        shifted = np.roll(audio, SAMPLE_RATE // 10)
        assert cut.tokens == line.tokens
        assert cut.matches_source(len(audio) / SAMPLE_RATE, compute_audio_fingerprint(audio))
        assert not cut.matches_source(len(audio) / SAMPLE_RATE, compute_audio_fingerprint(shifted))
