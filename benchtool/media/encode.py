"""Encoding of cut clips, in one uniform format and without their source's metadata."""

import io
import warnings
from collections import deque
from collections.abc import Iterator
from fractions import Fraction
from itertools import compress, islice
from pathlib import Path
from typing import cast

import av
import av.filter
import numpy as np

from benchtool import files
from benchtool.media.decode import SAMPLE_RATE, get_orientation, get_pixel_aspect, iterate_frames

FrameSize = tuple[int, int]
FRAME_SIZE = (320, 240)
"""No MUStARD++ clip is smaller, so none is upscaled, which would blur it more than the others."""
FRAME_RATE = 24
FADE_MS = 5
"""Enough to stop a click, and too short to lose a consonant."""

_MAX_BAR_LUMA = 26
"""The highest luma, of 255, of a row or column in a black bar. Coded black is 16."""
_ORIENTATION_FILTERS = (("transpose", "cclock_flip"), ("hflip", None), ("vflip", None))
"""The FFmpeg filter and its arguments for each field of `Orientation`."""


def quantize_audio(audio: np.ndarray) -> np.ndarray:
    """Float samples as 16-bit PCM, clipped to full scale."""
    return np.rint(np.clip(audio, -1, 1) * 32767).astype("<i2")


def write_wav(path: Path, audio: np.ndarray, start: float, end: float) -> np.ndarray:
    """Write `audio` from `start` to `end`, faded, as 16-bit mono. Returns the samples written."""
    # pydub looks for the ffmpeg program, which it does not need for a WAV file.
    warnings.filterwarnings("ignore", "Couldn't find ffmpeg", RuntimeWarning, "pydub")
    from pydub import AudioSegment

    segment = AudioSegment(
        quantize_audio(audio).tobytes(), sample_width=2, frame_rate=SAMPLE_RATE, channels=1
    )
    segment = segment[round(start * 1000) : round(end * 1000)].fade_in(FADE_MS).fade_out(FADE_MS)
    with files.write_atomically(path) as partial_path, partial_path.open("wb") as file:
        segment.export(file, format="wav")
    return np.frombuffer(segment.raw_data, "<i2")


def encode_wav(audio: np.ndarray) -> bytes:
    """All of `audio`, with no fade, as the content of a 16-bit mono WAV file."""
    from scipy.io import wavfile

    wavfile.write(buffer := io.BytesIO(), SAMPLE_RATE, quantize_audio(audio))
    return buffer.getvalue()


def write_video(path: Path, source: Path, start: float, pcm: np.ndarray, size: FrameSize) -> None:
    """Write the video of `source` from `start`, with the audio `pcm` and its duration, as H.264 and AAC."""
    frame_count = max(1, round(len(pcm) / SAMPLE_RATE * FRAME_RATE))
    frames = iterate_frames(source, [start + (index + 0.5) / FRAME_RATE for index in range(frame_count)])
    with (
        files.write_atomically(path) as partial_path,
        av.open(f"file:{partial_path}", "w", format="mp4") as container,
    ):
        options = {"preset": "superfast", "crf": "23", "a53cc": "0"}  # Captions can name the speaker.
        video = container.add_stream("libx264", FRAME_RATE, options)
        encoder = video.codec_context
        encoder.width, encoder.height, encoder.pix_fmt, encoder.thread_count = *size, "yuv420p", 1
        audio = container.add_stream("aac", SAMPLE_RATE, {"aac_coder": "fast"}, layout="mono")
        audio.codec_context.bit_rate = 48_000
        container.start_encoding()
        for index, frame in enumerate(_fit_frames(frames, get_pixel_aspect(source), size)):
            frame.pts, frame.time_base = index, Fraction(1, FRAME_RATE)
            frame.duration, frame.pict_type = 1, av.video.frame.PictureType.NONE
            container.mux(video.encode(frame))
        audio_frame = av.AudioFrame.from_ndarray(pcm[None], format="s16", layout="mono")
        audio_frame.rate, audio_frame.pts = SAMPLE_RATE, 0
        container.mux([*video.encode(), *audio.encode(audio_frame), *audio.encode()])


def _fit_frames(frames: Iterator[av.VideoFrame], aspect: float, size: FrameSize) -> Iterator[av.VideoFrame]:
    """Each frame upright, without its black bars, and centre-cropped to fill `size`."""
    # Bars are found in the first second, so that frames can stream through whatever the clip's length.
    initial_frames = deque(islice(frames, FRAME_RATE))
    reference, orientation = initial_frames[0], get_orientation(initial_frames[0])
    peak_luma = np.maximum.reduce([_extract_luma(frame) for frame in islice(initial_frames, 0, None, 4)])
    width, height = (
        reference.width - 2 * _measure_bar_height(peak_luma.T),
        reference.height - 2 * _measure_bar_height(peak_luma),
    )
    output_width, output_height = size[::-1] if orientation.transpose else size
    scale = min(width * aspect / output_width, height / output_height)
    crop_width, crop_height = max(2, int(output_width * scale / aspect)), max(2, int(output_height * scale))

    graph = av.filter.Graph()
    graph.threads = 1
    graph.link_nodes(
        graph.add_buffer(
            width=reference.width, height=reference.height, format=reference.format, time_base=Fraction(1)
        ),
        graph.add(
            "crop",
            f"min(iw,{crop_width}):min(ih,{crop_height})",
        ),
        graph.add("scale", f"{output_width}:{output_height}:flags=area:out_color_matrix=bt601:out_range=tv"),
        graph.add("format", "yuv420p"),
        *(graph.add(name, arguments) for name, arguments in compress(_ORIENTATION_FILTERS, orientation)),
        graph.add("setsar", "1"),
        graph.add("sidedata", "delete"),
        graph.add("buffersink"),
    ).configure()
    while frame := initial_frames.popleft() if initial_frames else next(frames, None):
        graph.push(frame.reformat(reference.width, reference.height, reference.format.name))
        yield cast(av.VideoFrame, graph.pull())


def _extract_luma(frame: av.VideoFrame) -> np.ndarray:
    plane = frame.reformat(format="yuv420p").planes[0]
    return np.frombuffer(cast(bytes, plane), np.uint8).reshape(-1, plane.line_size)[
        : frame.height, : frame.width
    ]


def _measure_bar_height(luma: np.ndarray) -> int:
    """The height of the black bars above and below. Bars come in pairs; a dark side alone is scenery."""
    # A channel's logo may lie in a bar, so a tenth of a row may be bright.
    bright_rows = np.flatnonzero((luma > _MAX_BAR_LUMA).mean(axis=1) > 0.1)
    if not len(bright_rows):
        return 0
    smaller_margin, larger_margin = sorted((int(bright_rows[0]), len(luma) - 1 - int(bright_rows[-1])))
    if (
        smaller_margin == 0
        or larger_margin - smaller_margin > 0.03 * len(luma)
        or larger_margin > 0.36 * len(luma)
    ):
        return 0
    return larger_margin + 2  # The rows next to a bar are blurred into it.
