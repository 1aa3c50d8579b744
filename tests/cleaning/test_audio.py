import numpy as np
import pytest

from benchtool.alignment.alignment import TimedWord
from benchtool.cleaning.planner import find_laughter
from benchtool.cleaning.render import SPEECH_LEVEL, normalize_audio
from benchtool.datasets.audio_fingerprint import compute_audio_fingerprint, is_same_recording
from benchtool.media.decode import read_audio
from tests.clips import RATE, tone, write_clip

WORDS = (TimedWord("a", 0.5, 1), TimedWord("b", 1.6, 2), TimedWord("c", 2.6, 3))
SPEECH = tone(4, [word[1:] for word in WORDS])
LAUGH = tone(4, [(2.1, 2.5), (3.1, 4)], pitch=900)


def compute_decibels(audio, start, end):
    return 10 * np.log10(np.mean(audio[round(start * RATE) : round(end * RATE)] ** 2) + 1e-20)


def test_only_a_loud_pause_is_laughter():
    assert find_laughter(SPEECH + LAUGH, WORDS) == ((2, 2.6),)
    assert find_laughter(SPEECH + LAUGH / 30, WORDS) == ()
    assert find_laughter(SPEECH + tone(4, [(0, 4)], pitch=100, level=0.15), WORDS) == ()


@pytest.mark.parametrize(("gain", "laugh"), [(1, 0), (0.02, 0), (1, 2)])
def test_speech_level_is_independent_of_gain_and_laughter(gain, laugh):
    audio = normalize_audio(gain * (SPEECH + laugh * LAUGH), (0.5, 3), [(2, 2.6)], [])
    assert compute_decibels(audio, 0.55, 0.95) == pytest.approx(SPEECH_LEVEL, abs=0.2)


@pytest.mark.parametrize("pitch", [30, 7800])
def test_audio_outside_the_band_is_removed(pitch):
    audio = normalize_audio(SPEECH + tone(4, [(0, 4)], pitch), (0.5, 3), [], [])
    assert compute_decibels(audio, 1.2, 1.4) < SPEECH_LEVEL - 40


def test_fingerprint_survives_encoding_but_not_a_shift(tmp_path):
    rng = np.random.default_rng(0)
    audio, other_audio = (
        (np.interp(np.arange(64_000), np.arange(33) * 2000, rng.random(33) ** 3) * tone(4, [(0, 4)])).astype(
            "f4"
        )
        for _ in range(2)
    )
    original = compute_audio_fingerprint(audio)
    assert is_same_recording(
        original, compute_audio_fingerprint(read_audio(write_clip(tmp_path / "a.mp4", audio / 3)))
    )
    for changed in (np.roll(audio, 1600), other_audio, audio[:-8000]):
        assert not is_same_recording(original, compute_audio_fingerprint(changed))


def test_fingerprint_of_nearly_constant_level_rejects_shifted_and_unrelated_clips():
    original, unrelated = ("".join(np.random.default_rng(seed).choice(list("abbc"), 80)) for seed in (0, 1))
    assert is_same_recording(original, "d" + original[1:])
    assert not is_same_recording(original, original[2:] + original[:2])
    assert not is_same_recording(original, unrelated)
