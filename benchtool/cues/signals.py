"""Signal measurements of one clip: levels around and between its words, its spectrum and its frames."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy import fft

from benchtool.datasets.corpus import Seconds, Word
from benchtool.datasets.recordings import (
    FINGERPRINT_SIZE,
    FRAME_STEP,
    FREQUENCIES,
    MEL_FILTERS,
    MELS,
    compute_fingerprint,
    compute_power_spectrogram,
    to_decibels,
)
from benchtool.media.decode import SAMPLE_RATE

WINDOW: Seconds = 0.5
"""The duration of the final window, and of the mid-speech window that it is compared with."""
DECAY: Seconds = 0.1
"""Audio within this distance of a word belongs to the word."""
SILENCE_LEVEL = -60.0
"""The level of an empty segment, in dB relative to the speech."""
ENVELOPE = np.arange(-1.0, 2.0, 0.1)
"""Where each tenth of a second of the loudness curve starts, from the end of the last word."""
PICTURE_SIDE = 224

WIDTHS = {
    "head": 2,
    "tail": 2,
    "pauses": 2,
    "last": 4,
    "middle": 4,
    "bandwidth": 1,
    "speech": 14,
    "spectrum": 33,
    "envelope": len(ENVELOPE),
    "picture": 8,
    "fingerprint": FINGERPRINT_SIZE,
}
"""The width of each measurement, in storage order. A missing measurement is NaN."""


def pack_measurements(measurements: dict[str, np.ndarray]) -> np.ndarray:
    parts = [measurements.get(name, np.full(width, np.nan)) for name, width in WIDTHS.items()]
    return np.concatenate(parts).astype(np.float32)


def unpack_measurements(packed: np.ndarray) -> dict[str, np.ndarray]:
    """From (clips, all numbers) to (clips, width) by name."""
    return dict(zip(WIDTHS, np.hsplit(packed.astype(float), np.cumsum([*WIDTHS.values()])[:-1]), strict=True))


def measure_sound(samples: np.ndarray, words: Sequence[Word]) -> dict[str, np.ndarray]:
    """Measure mono `samples`. If no timed word overlaps them, the whole clip is treated as speech."""
    power = compute_power_spectrogram(samples)  # (frames, bins)
    times, duration = np.arange(len(power)) * FRAME_STEP, len(samples) / SAMPLE_RATE
    spans = [
        (word.start, word.end)
        for word in words
        if word.start is not None and word.end is not None and word.end > word.start
    ]

    def select_frames(*segments: tuple[Seconds, Seconds]) -> np.ndarray:
        inside = np.zeros(len(times), dtype=bool)
        for first, last in times.searchsorted(segments).tolist():
            inside[first:last] = True
        return power[inside]

    if not (has_word_times := len(select_frames(*spans)) > 0):
        spans = [(0, duration + FRAME_STEP)]
    speech = select_frames(*spans)
    loudness = to_decibels(speech.sum(axis=1).mean())

    def measure_segment(frames: np.ndarray) -> np.ndarray:
        level = to_decibels(frames.sum(axis=1).mean()) - loudness if len(frames) else SILENCE_LEVEL
        return np.array([max(level, SILENCE_LEVEL), len(frames) * FRAME_STEP])

    start, end = spans[0][0], max(end for _, end in spans)
    middle = (start + end - WINDOW) / 2
    measurements = {
        "last": _measure_texture(select_frames((duration - WINDOW, duration))),
        "middle": _measure_texture(select_frames((middle, middle + WINDOW))),
        "fingerprint": compute_fingerprint(power),
        **_measure_timbre(speech),
    }
    if has_word_times:
        curve = [select_frames((end + offset, end + offset + 0.1)) for offset in ENVELOPE]
        measurements["envelope"] = np.array(
            [measure_segment(frames)[0] if len(frames) else np.nan for frames in curve]
        )
        measurements["head"] = measure_segment(select_frames((0, start - DECAY)))
        measurements["tail"] = measure_segment(select_frames((end + DECAY, duration)))
        measurements["pauses"] = measure_segment(
            select_frames(
                *((previous[1] + DECAY, following[0] - DECAY) for previous, following in pairwise(spans))
            )
        )
    return measurements


def measure_picture(frames: np.ndarray) -> dict[str, np.ndarray]:
    """Sharpness at four scales, dark borders, brightness and colour, of uint8 (frames, side, side, 3)."""
    grey = frames.mean(axis=3)
    detail = [np.abs(grey[:, gap:, gap:] - grey[:, :-gap, :-gap]).mean() + 1e-3 for gap in (1, 2, 4, 8, 16)]
    edge = len(grey[0]) // 20
    bars = [(grey[:, :edge] < 20).mean(), (grey[:, :, :edge] < 20).mean()]
    return {
        "picture": np.array([*np.diff(np.log(detail)), *bars, grey.mean(), np.ptp(frames, axis=3).mean()])
    }


def _measure_texture(frames: np.ndarray) -> np.ndarray:
    """The level, its standard deviation, the spectral centroid and the spectral flatness.

    A crowd has a lower deviation and a flatter spectrum than one voice.
    """
    if not len(frames):
        return np.full(4, np.nan)
    spectrum, voiced = frames.mean(axis=0) + 1e-8, frames[:, (FREQUENCIES > 200) & (FREQUENCIES < 4000)]
    flatness = np.mean(to_decibels(voiced).mean(axis=1) - to_decibels(voiced.mean(axis=1)))
    level_deviation = to_decibels(frames.sum(axis=1)).std()
    return np.array(
        [to_decibels(spectrum.sum()), level_deviation, spectrum @ MELS / spectrum.sum(), flatness]
    )


def _measure_timbre(frames: np.ndarray) -> dict[str, np.ndarray]:
    bands, levels = to_decibels(frames @ MEL_FILTERS), to_decibels(frames.sum(axis=1))
    spectrum, cepstrum = to_decibels(frames.mean(axis=0)), fft.dct(bands.mean(axis=0), norm="ortho")
    max_frequency = FREQUENCIES[spectrum >= spectrum.max() - 65].max()
    return {
        "bandwidth": np.array([round(max_frequency / 1000)]),
        "speech": np.append(cepstrum[:13], levels.std()),
        "spectrum": np.append(cepstrum, max_frequency),
    }
