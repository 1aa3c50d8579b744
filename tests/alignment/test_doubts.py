"""Which alignments need review, with a scripted acoustic model and a scripted second aligner."""

import numpy as np
import pytest

from benchtool.alignment import acoustic, doubts
from benchtool.alignment.aligner import align
from benchtool.media.decode import SAMPLE_RATE
from tests.alignment.test_aligner import make_scripted_model

SPOKEN_FRAMES = "_".join("you should get a new doctor")
SILENCE_FRAMES = "_" * 80


def align_frames(frames, text, version=3, weak_start=""):
    """`weak_start` is spelled from frame 10 on, with a probability too low for it to be recognised."""
    model, sample_count = (
        make_scripted_model(frames),
        round(len(frames) * acoustic.FRAME_SECONDS * SAMPLE_RATE),
    )
    log_probs, _ = model.network(None)
    for index, letter in enumerate(weak_start):
        log_probs[10 + index, model.letters[letter]] = -3
    audio = np.random.default_rng(0).normal(0, 0.1, sample_count).astype(np.float32)
    return align(model, audio, text.split(), "en", version)


@pytest.fixture(autouse=True)
def disable_second_aligner(monkeypatch):
    monkeypatch.setattr(doubts, "_locate_edge_with_sphinx", lambda *_: None)


def test_clip_that_is_truncated_inside_its_line_needs_no_review():
    alignment = align_frames(SPOKEN_FRAMES, "I really think you should get a new doctor before next winter")
    assert (alignment.absent_count, alignment.doubt) == (6, "")
    assert alignment.span == pytest.approx((0, len(SPOKEN_FRAMES) * acoustic.FRAME_SECONDS))


def test_truncated_match_that_leaves_most_speech_out_needs_review():
    frames = SPOKEN_FRAMES + "_".join(" " * 9 + "because nobody listens to what old people say")
    assert "lacks 3 of" in align_frames(frames, "I really think you should get a new doctor").doubt


def test_short_match_in_a_long_transcript_needs_review():
    assert "lacks 6 of" in align_frames("g_e_t", "I really think you should get doctors").doubt


@pytest.mark.parametrize(
    ("difference", "needs_review"), [(None, True), (-0.3, True), (0.3, True), (0.1, False)]
)
def test_absent_words_with_room_need_review_unless_the_second_aligner_agrees(
    monkeypatch, difference, needs_review
):
    monkeypatch.setattr(
        doubts,
        "_locate_edge_with_sphinx",
        lambda evidence, side: difference and evidence.get_edge(side) + difference,
    )
    alignment = align_frames(
        SILENCE_FRAMES + SPOKEN_FRAMES, "Unfortunately you should get a new doctor today"
    )
    assert alignment.span[0] > 1
    assert bool(alignment.doubt) == needs_review


@pytest.mark.parametrize(
    ("first_word", "version", "is_detached"), [("Maybe", 2, True), ("Maybe", 3, False), ("Maybe.", 3, True)]
)
def test_unrecognized_word_is_attached_to_its_phrase_unless_punctuation_follows(
    first_word, version, is_detached
):
    frames = SILENCE_FRAMES + " _" + SPOKEN_FRAMES + SILENCE_FRAMES
    alignment = align_frames(frames, f"{first_word} you should get a new doctor", version, weak_start="maybe")
    assert (alignment.span[0] < 0.7) == is_detached
    assert (alignment.doubt == "the first word is not heard") == is_detached
