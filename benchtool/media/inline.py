"""Compress audio for a player in a self-contained page."""

import base64
import io

import av
import numpy as np

from benchtool.media.decode import SAMPLE_RATE


def encode_inline_audio(audio: np.ndarray) -> str:
    """`audio` as the `data:` URL of an MP3 file."""
    frame = av.AudioFrame.from_ndarray(audio.astype(np.float32)[None], format="fltp", layout="mono")
    frame.rate, frame.pts = SAMPLE_RATE, 0
    with av.open(buffer := io.BytesIO(), "w", "mp3") as container:
        stream = container.add_stream("mp3", SAMPLE_RATE, layout="mono")
        stream.codec_context.bit_rate = 32_000
        container.mux([*stream.encode(frame), *stream.encode()])
    return "data:audio/mpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
