"""The encodings in which a predictor receives a clip. None carries the source's path or metadata."""

import logging
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import av
import numpy as np

from benchtool.datasets.corpus import Clip, Corpus, Span
from benchtool.errors import BenchtoolError
from benchtool.media import decode, encode
from benchtool.media.decode import SAMPLE_RATE

if TYPE_CHECKING:
    from PIL.Image import Image

_REMUXABLE_CODECS = ("h264", "hevc", "av1", "mpeg4")
_REMUXABLE_SUFFIXES = (".mp4", ".mov")

log = logging.getLogger(__name__)


def select_readable_items(corpus: Corpus, modalities: Collection[str]) -> Corpus:
    """The items whose clip has a stream for each of `modalities`, according to its header."""
    if not (clip_modalities := [name for name in modalities if name != "text"]):
        return corpus
    corpus = corpus.with_clips()
    defects = {
        item.id: defect
        for item in corpus.utterances
        if item.clip and (defect := _find_defect(item.clip, clip_modalities))
    }
    items = [item for item in corpus.utterances if item.id not in defects]
    if defects:
        message = (
            f"{len(defects):,} of {len(corpus):,} clips are left out, such as: {next(iter(defects.values()))}"
        )
        if not items:
            raise BenchtoolError(f"{message}. Select other inputs with --modalities.")
        log.warning("%s", message)
    return replace(corpus, utterances=items, left_out=corpus.left_out | defects)


def read_images(path: Path, span: Span | None, count: int, max_side: int) -> "list[Image]":
    """The middle frames of `count` equal intervals: upright, uncropped, and at most `max_side` pixels."""
    from PIL.Image import Transpose

    start, end = _get_span(path, span)
    times = [start + (end - start) * (index + 0.5) / count for index in range(count)]
    aspect, images = decode.get_pixel_aspect(path), []
    operations = Transpose.TRANSPOSE, Transpose.FLIP_LEFT_RIGHT, Transpose.FLIP_TOP_BOTTOM
    for frame in decode.iterate_frames(path, times):
        scale = min(1, max_side / max(frame.width * aspect, frame.height))
        image = frame.to_image(width=round(frame.width * aspect * scale), height=round(frame.height * scale))
        for operation, is_applied in zip(operations, decode.get_orientation(frame), strict=True):
            image = image.transpose(operation) if is_applied else image
        images.append(image)
    return images


def write_video(path: Path, source: Path, span: Span | None, audio: np.ndarray | None) -> None:
    """Write the frames of `source` as an MP4 file whose only sound is `audio`.

    A whole MP4 or MOV file keeps its video packets. Any other source is encoded again.
    """
    media_format = decode.probe_format(source)
    if (
        span
        or source.suffix.lower() not in _REMUXABLE_SUFFIXES
        or media_format.video_codec not in _REMUXABLE_CODECS
    ):
        start, end = _get_span(source, span)
        width, height = read_images(source, span, 1, 1280)[0].size
        samples = np.zeros(round((end - start) * SAMPLE_RATE)) if audio is None else audio
        encode.write_video(
            path, source, start, encode.quantize_audio(samples), (width // 2 * 2, height // 2 * 2)
        )
        return
    with decode.open_media(source) as container, av.open(f"file:{path}", "w", format="mp4") as output:
        source_stream = decode.select_video_stream(container)
        assert source_stream
        video_stream = output.add_stream_from_template(source_stream, opaque=True)
        if audio is not None:
            audio_stream = output.add_stream("aac", SAMPLE_RATE, {"aac_coder": "fast"}, layout="mono")
            frame = av.AudioFrame.from_ndarray(
                encode.quantize_audio(audio)[None], format="s16", layout="mono"
            )
            frame.rate, frame.pts = SAMPLE_RATE, 0
            output.mux([*audio_stream.encode(frame), *audio_stream.encode()])
        for packet in container.demux(source_stream):
            if packet.size:
                packet.stream = video_stream
                output.mux(packet)


def _find_defect(clip: Clip, modalities: Collection[str]) -> str | None:
    for modality in modalities:
        path = clip.audio if modality == "audio" else clip.video or clip.audio
        try:
            media_format = decode.probe_format(path)
        except BenchtoolError as error:
            return str(error)
        if not (media_format.audio_codec if modality == "audio" else clip.video and media_format.video_codec):
            return f"{path.name} has no {modality} stream"
        if not clip.span and (media_format.duration or 0) > decode.MAX_SECONDS:
            return f"{path.name} is longer than {decode.MAX_SECONDS} s, the limit for a clip"
    return None


def _get_span(path: Path, span: Span | None) -> Span:
    if span:
        return span
    if not (duration := decode.probe_format(path).duration):
        raise BenchtoolError(f"{path.name} has no duration in its header")
    return 0.0, duration
