"""Waveform operations for interventions: finding laughs, and generating their controls."""

from collections.abc import Iterable, Sequence
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from benchtool.counterfactuals.model_input import ModelInput
from benchtool.datasets.corpus import AUDIO_SUFFIXES, VIDEO_SUFFIXES, Seconds, Span, Utterance
from benchtool.errors import BenchtoolError
from benchtool.media.decode import SAMPLE_RATE, read_audio
from benchtool.media.levels import (
    build_span_mask,
    compute_levels,
    compute_spectrogram,
    compute_speech_level,
)

QUIET_LEVEL = -40.0
"""The level of quiet noise, in dB relative to the speech."""
WORD_MARGIN: Seconds = 0.1
"""Audio within this distance of a word belongs to the word."""
MIN_GAP: Seconds = 0.1
FADE: Seconds = 0.01
MIN_LAUGH_DURATION, MAX_LAUGH_DURATION = 0.7, 1.5
MAX_LAUGH_COUNT, MAX_SEARCHED_CLIPS = 24, 1000
MIN_LAUGH_LEVEL, MAX_LEVEL_DEVIATION, MIN_FLATNESS = -10.0, 4.0, -8.5
"""In dB. A crowd is about as loud as the speech. It is steadier than one voice, and its spectrum flatter."""

_LEVEL_STEP: Seconds = 0.02


def find_laughs(items: Iterable[Utterance]) -> list[np.ndarray]:
    """The steadiest crowd sounds that follow the last word in the clips of `items`."""
    candidates = []
    timed_inputs = (item for item in map(ModelInput, items) if item.item.clip and item.words)
    for item in islice(timed_inputs, MAX_SEARCHED_CLIPS):
        tail = split_at_words(item)[2]
        if len(tail) >= MIN_LAUGH_DURATION * SAMPLE_RATE:
            levels = compute_levels(segment := _select_loudest_segment(tail), _LEVEL_STEP)
            if (
                len(segment) >= MIN_LAUGH_DURATION * SAMPLE_RATE
                and levels.mean() - measure_speech_level(item) >= MIN_LAUGH_LEVEL
                and levels.std() <= MAX_LEVEL_DEVIATION
                and _measure_flatness(segment) >= MIN_FLATNESS
            ):
                candidates.append((levels.std(), segment))
        if len(candidates) == 3 * MAX_LAUGH_COUNT:
            break
    return [segment for _, segment in sorted(candidates, key=lambda pair: pair[0])[:MAX_LAUGH_COUNT]]


def list_laugh_files(paths: Sequence[str | Path]) -> list[Path]:
    """The files in `paths`. A directory stands for the media files in it."""
    laugh_files = []
    for path in (Path(path).expanduser() for path in paths):
        members = [
            member
            for member in sorted(path.glob("[!.]*"))
            if member.suffix.lower() in (*AUDIO_SUFFIXES, *VIDEO_SUFFIXES)
        ]
        if not (members or path.is_file()):
            raise BenchtoolError(f"laughter must name audio files or directories of them, got {path}.")
        laugh_files += members or [path]
    return laugh_files


def read_laugh(path: Path) -> np.ndarray:
    """The loudest segment of a user's recording, without the silence around it."""
    if compute_levels(audio := read_audio(path), _LEVEL_STEP).max() < -70:
        raise BenchtoolError(f"The laughter file {path} is silent.")
    return _select_loudest_segment(audio)


def split_at_words(item: ModelInput) -> list[np.ndarray]:
    """The audio before the first word, from there to the last word's end, and after it."""
    spans = _list_word_spans(item)
    return np.split(item.audio, [max(0, round(time * SAMPLE_RATE)) for time in (spans[0][0], spans[-1][1])])


def list_gaps(item: ModelInput) -> list[Span]:
    """The spans before, between and after the words. Empty if the words have no times."""
    if not item.words:
        return []
    spans = [(0.0, 0.0), *_list_word_spans(item), (len(item.audio) / SAMPLE_RATE, 0.0)]
    return [(end, start) for (_, end), (start, _) in pairwise(spans) if start - end >= MIN_GAP]


def measure_speech_level(item: ModelInput) -> float:
    """In dB below full scale. Without word times, it is the level of the whole clip."""
    speech = split_at_words(item)[1] if item.words else ()
    return compute_speech_level(speech if len(speech) else item.audio)  # type: ignore[arg-type]


def set_level(audio: np.ndarray, level: float) -> np.ndarray:
    """Scale `audio` to `level`, as far as its peak allows, and fade its ends."""
    gain = min(10 ** ((level - compute_speech_level(audio)) / 20), 0.99 / (abs(audio).max() + 1e-9))
    return gain * audio * build_envelope([(0, len(audio) / SAMPLE_RATE)], len(audio))


def generate_quiet_noise(sample_count: int, speech_level: float, rng: np.random.Generator) -> np.ndarray:
    return rng.normal(0, 10 ** ((speech_level + QUIET_LEVEL) / 20), sample_count)


def randomize_phase(audio: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Stationary noise with the spectrum of `audio`."""
    magnitudes = abs(np.fft.rfft(audio))
    return np.fft.irfft(magnitudes * np.exp(2j * np.pi * rng.random(len(magnitudes))), len(audio))


def build_envelope(spans: Sequence[Span], sample_count: int) -> np.ndarray:
    """1 within `spans` and 0 elsewhere, with linear fades just inside each span."""
    from scipy.ndimage import uniform_filter1d

    mask = build_span_mask([(start + FADE / 2, end - FADE / 2) for start, end in spans], sample_count)
    return uniform_filter1d(mask.astype(np.float32), round(FADE * SAMPLE_RATE), mode="constant")


def _list_word_spans(item: ModelInput) -> list[Span]:
    return [((word.start or 0) - WORD_MARGIN, (word.end or 0) + WORD_MARGIN) for word in item.words]


def _select_loudest_segment(audio: np.ndarray) -> np.ndarray:
    """Up to `MAX_LAUGH_DURATION` of `audio`, without ends that are 15 dB under its loudest step."""
    levels, step = compute_levels(audio, _LEVEL_STEP), round(_LEVEL_STEP * SAMPLE_RATE)
    step_count = min(len(levels), round(MAX_LAUGH_DURATION / _LEVEL_STEP))
    start = np.convolve(levels, np.ones(step_count), "valid").argmax()
    levels = levels[start : start + step_count]
    first, last = start + np.flatnonzero(levels > levels.max() - 15)[[0, -1]]
    return audio[first * step : (last + 1) * step]


def _measure_flatness(audio: np.ndarray) -> float:
    """The frames' mean spectral flatness from 200 Hz to 4 kHz, in dB."""
    decibels = compute_spectrogram(audio, _LEVEL_STEP, 512)[:, 6:128]
    return float(np.mean(decibels.mean(1) - 10 * np.log10((10 ** (decibels / 10)).mean(1))))
