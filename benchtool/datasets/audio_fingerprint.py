"""A fingerprint that recognises a recording after it has been re-encoded."""

import numpy as np

from benchtool.media.levels import compute_levels

_FRAME_SECONDS, _DECIBELS_PER_LETTER, _LETTER_COUNT = 0.05, 3, 16
_MIN_CORRELATION = 0.6
_SHIFT_FRAMES = (-4, -3, -2, 2, 3, 4)


def compute_audio_fingerprint(audio: np.ndarray) -> str:
    """A letter for each 50 ms: `a` at the peak level, and the next letter for each 3 dB below it."""
    levels = compute_levels(audio, _FRAME_SECONDS)
    indices = np.minimum(np.rint((levels.max() - levels) / _DECIBELS_PER_LETTER), _LETTER_COUNT - 1)
    return "".join(chr(ord("a") + int(index)) for index in indices)


def is_same_recording(first: str, second: str) -> bool:
    """Whether two fingerprints are of one recording with one start time."""
    frame_count = min(len(first), len(second)) - 1
    if abs(len(first) - len(second)) > 2 or frame_count < 1:
        return first == second
    left, right = (np.array(list(map(ord, text[:frame_count].lower()))) for text in (first, second))
    deviations = np.abs(left - right - np.median(left - right))
    # The thresholds accept a codec delay of 25 ms.
    if deviations.mean() >= 1.1 or (deviations > 2).mean() >= 0.1:
        return False
    if not (deviations.any() and left.std() and right.std()):
        return not deviations.any()
    # Two clips of nearly constant level have small deviations, even if they are shifted or unrelated.
    correlation, *shifted = (np.corrcoef(left, np.roll(right, shift))[0, 1] for shift in (0, *_SHIFT_FRAMES))
    return bool(correlation >= max(_MIN_CORRELATION, *shifted))
