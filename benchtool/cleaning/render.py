"""Render a cut: audio at one loudness and bandwidth, and video at one size."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from benchtool.alignment.alignment import find_pauses
from benchtool.alignment.cuts import Cut
from benchtool.alignment.driver import ClipLine
from benchtool.cleaning.decisions import Decisions
from benchtool.datasets.corpus import Span
from benchtool.digests import compute_digest
from benchtool.media.decode import SAMPLE_RATE, probe_format
from benchtool.media.encode import write_video, write_wav
from benchtool.media.levels import build_span_mask, compute_speech_level

RENDERER_VERSION = 2
"""Increment it when a cut is rendered to other samples. Finished clips are kept until `--reset`."""

SPEECH_LEVEL = -23.0
"""In dB relative to full scale."""
BAND_EDGES = (50, 80, 7000, 7400)
"""In Hz. The passband is between the inner two, and the stopbands are outside the outer two."""


def compute_render_digests(cut: Cut, decisions: Decisions) -> dict[str, str]:
    """For each kind of file that is rendered, a digest of the boundaries and options that determine it."""
    spans = float(cut.start), float(cut.end), cut.laughter, _list_muted_spans(cut, decisions.mute_pauses)
    video_digest = {"video": compute_digest(spans, decisions.frame_size)} if decisions.video else {}
    return {"audio": compute_digest(spans), **video_digest}


def render_clip(
    line: ClipLine, audio: np.ndarray, cut: Cut, decisions: Decisions, audio_path: Path, video_path: Path
) -> None:
    """Write the span `cut` of the line's `audio`, and of its video if it has one."""
    relative = cut.shift_times(-line.offset)
    muted_spans = _list_muted_spans(relative, decisions.mute_pauses)
    normalized = normalize_audio(audio, (relative.start, relative.end), relative.laughter, muted_spans)
    samples = write_wav(audio_path, normalized, relative.start, relative.end)
    if decisions.video and line.clip and line.clip.video and probe_format(line.clip.video).video_codec:
        write_video(video_path, line.clip.video, cut.start, samples, decisions.frame_size)


def normalize_audio(
    audio: np.ndarray, cut_span: Span, laughter_spans: Sequence[Span], muted_spans: Sequence[Span]
) -> np.ndarray:
    """Band-limit `audio`, scale the speech in `cut_span` to `SPEECH_LEVEL`, and silence `muted_spans`."""
    fft_size = 1 << (len(audio) + SAMPLE_RATE // 4).bit_length()
    audio = np.fft.irfft(np.fft.rfft(audio, fft_size) * _compute_band_response(fft_size), fft_size)[
        : len(audio)
    ]
    cut_mask = build_span_mask([cut_span], len(audio))
    speech_mask = cut_mask & ~build_span_mask(laughter_spans, len(audio))
    speech = audio[speech_mask if speech_mask.any() else cut_mask]
    gain = 10 ** ((SPEECH_LEVEL - compute_speech_level(speech)) / 20)
    audio *= min(gain, 0.99 / (np.abs(speech).max() + 1e-9))  # A peak limits the gain, and is not clipped.
    for start, end in muted_spans:
        indices = np.flatnonzero(build_span_mask([(start, end)], len(audio)))
        audio[indices] *= np.interp(
            indices / SAMPLE_RATE, (start, start + 0.01, end - 0.01, end), (1, 0, 0, 1)
        )
    return audio


@cache
def _compute_band_response(fft_size: int) -> np.ndarray:
    return np.interp(np.fft.rfftfreq(fft_size, 1 / SAMPLE_RATE), BAND_EDGES, (0, 1, 1, 0))


def _list_muted_spans(cut: Cut, mute_pauses: bool) -> list[Span]:
    if mute_pauses:
        return sorted({*find_pauses(cut.words), *cut.laughter})
    return list(cut.laughter) if cut.muted else []
