"""Audio and video decoding with PyAV. Times are relative to the start of the file."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.reformatter import VideoReformatter

from benchtool.errors import BenchtoolError

SAMPLE_RATE = 16_000
MAX_SECONDS = 300
"""The longest clip that is read. An utterance is a few seconds long, and its context a minute or two."""

_METADATA_OPTIONS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
"""PyAV 18 needs this option to open a file whose tags are not UTF-8. PyAV 19 has no such option."""
_FORMAT_OPTIONS = {".wav": {"max_probe_packets": "1"}}
"""FFmpeg otherwise searches 32 packets of PCM for a compressed stream, which is slower than decoding."""
_PREROLL_SECONDS = 1.0
"""Decoding starts this long before a span, so that the decoder's state has converged."""
_SEEK_THRESHOLD = 5.0
"""Seconds. Video packets further than this from the requested times are not read."""
_MAX_JITTER = 0.05
"""Seconds. A larger jump in the timestamps is a gap in the audio, and is filled with silence."""
UNFRAMED_FORMATS = ("mpeg", "mpegts")
"""Containers whose packets ignore frame boundaries, so that reading can start inside a frame."""
_RESYNC_SECONDS = 1.0
"""After a seek in such a container, the packets of this interval can be partial or wrongly timed."""
_SECONDARY = Disposition.comment | Disposition.visual_impaired | Disposition.hearing_impaired
_COVER = Disposition.attached_pic | Disposition.timed_thumbnails | Disposition.still_image
_IMAGE_CODECS = ("mjpeg", "png", "bmp", "webp")
"""In Matroska, a cover picture can be an unmarked video track with one of these codecs."""


class Orientation(NamedTuple):
    """The operations, in order, that turn a stored frame into the displayed one."""

    transpose: bool = False
    flip_horizontal: bool = False
    flip_vertical: bool = False


@dataclass(frozen=True)
class MediaFormat:
    """The properties in a file's header. The fields of an absent stream are None."""

    duration: float | None
    sample_rate: int | None = None
    channels: int | None = None
    audio_codec: str | None = None
    width: int | None = None
    height: int | None = None
    frame_rate: float | None = None
    video_codec: str | None = None


@contextmanager
def open_media(path: Path) -> Iterator[InputContainer]:
    """Open a media file. An FFmpeg or OS error anywhere in the block is raised as `BenchtoolError`."""
    try:
        if path.stat().st_size == 0:
            raise BenchtoolError(f"{path.name} is empty")
        # A playlist under a clip's name must not make FFmpeg open URLs.
        options = {"protocol_whitelist": "file"} | _FORMAT_OPTIONS.get(path.suffix.lower(), {})
        with av.open(f"file:{path}", container_options=options, **_METADATA_OPTIONS) as container:
            yield container
    except (av.FFmpegError, OSError) as error:
        raise BenchtoolError(f"{path.name} is unreadable: {error.strerror}") from error


def probe_format(path: Path) -> MediaFormat:
    """Read a file's header, and decode nothing."""
    with open_media(path) as container:
        audio, video = select_audio_stream(container), select_video_stream(container)
        return MediaFormat(
            duration=container.duration / av.time_base if container.duration else None,
            sample_rate=audio.codec_context.rate if audio else None,
            channels=audio.codec_context.channels if audio else None,
            audio_codec=audio.codec_context.codec.canonical_name if audio else None,
            width=video.codec_context.width if video else None,
            height=video.codec_context.height if video else None,
            frame_rate=float(video.average_rate) if video and video.average_rate else None,
            video_codec=video.codec_context.codec.canonical_name if video else None,
        )


def count_audio_streams(path: Path) -> int:
    with open_media(path) as container:
        return len(container.streams.audio)


def read_audio(path: Path, span: tuple[float, float] | None = None) -> np.ndarray:
    """The default audio stream as mono float32 at `SAMPLE_RATE`.

    Sample 0 is the start of the file, or of `span`.

    5.1 is mixed down as it would be to stereo, and then as stereo is, so that both sound alike.
    """
    start, end = span or (0.0, math.inf)
    chunks: list[np.ndarray] = []
    with _open_at(path, _require_audio_stream, start) as (container, stream, packets):
        origin, resampler, frame_format = _get_start_time(container), _MonoResampler(), None
        decode_start = position = 0.0
        for frame in _decode_packets(stream, _check_complete(container, packets, path.name)):
            delay = 0.0 if frame.time is None else frame.time - origin - position
            if not position and start > _PREROLL_SECONDS:
                decode_start = position = min(delay, start)
                delay -= position
            delay = delay if delay > (_MAX_JITTER if position > decode_start else 0) else 0
            position += delay + frame.samples / frame.rate
            if min(position, end) - start > MAX_SECONDS:
                raise BenchtoolError(f"{path.name} is longer than {MAX_SECONDS} s, the limit for a clip")
            if delay or frame_format != (frame.format.name, frame.layout.name, frame.rate):
                chunks += [*resampler.finish(), np.zeros(round(delay * SAMPLE_RATE), np.float32)]
                resampler, frame_format = _MonoResampler(), (frame.format.name, frame.layout.name, frame.rate)
            resampler.add(frame)
            if position > end + _MAX_JITTER:
                break
        chunks += resampler.finish()
    samples = np.concatenate([np.zeros(0, np.float32), *chunks])
    if span:
        samples = samples[
            round((start - decode_start) * SAMPLE_RATE) : round((end - decode_start) * SAMPLE_RATE)
        ]
    if not len(samples):
        raise BenchtoolError(
            f"{path.name} holds no sound" + (f" from {start:g} to {end:g} s" if span else "")
        )
    return np.nan_to_num(samples, copy=False, posinf=0, neginf=0)


def read_audio_start(path: Path) -> float:
    """The time of the first audio sample: the seconds of silence that `read_audio` puts before it."""
    with _open_at(path, _require_audio_stream, 0) as (container, stream, packets):
        frame = next(_decode_packets(stream, packets), None)
        return (
            0.0 if frame is None or frame.time is None else max(0.0, frame.time - _get_start_time(container))
        )


def read_frames(path: Path, times: Sequence[float], side: int) -> np.ndarray:
    """The frame displayed at each of the ascending `times`, centre-cropped: uint8 (times, side, side, 3)."""
    aspect, scaler = get_pixel_aspect(path), VideoReformatter()
    images, orientation = [], None
    for frame in iterate_frames(path, times):
        orientation = orientation or get_orientation(frame)
        images.append(_orient_image(_crop_square(frame, aspect, side, scaler), orientation))
    return np.stack(images) if images else np.zeros((0, side, side, 3), np.uint8)


def iterate_frames(path: Path, times: Sequence[float]) -> Iterator[av.VideoFrame]:
    """The frame displayed at each of the ascending `times`, without orientation or aspect correction.

    Frames are selected by timestamp, so the frame rate may vary. Times outside the video are clamped to its
    first and last frames.
    """
    start = times[0] if len(times) and times[0] > _SEEK_THRESHOLD else 0
    with _open_at(path, _require_video_stream, start) as (container, stream, packets):
        stream.codec_context.thread_count = 1  # Clips are the unit of parallel work.
        origin = _get_start_time(container)
        frames = _decode_video(stream, packets, origin + np.asarray(times) + 1e-6)
        current = next(frames, None)
        if current is None:
            raise BenchtoolError(f"{path.name} has no video frames")
        upcoming = next(frames, None)
        for time in times:
            while upcoming is not None and (upcoming.time or 0) - origin <= time + 1e-6:
                current, upcoming = upcoming, next(frames, None)
            yield current


def get_orientation(frame: av.VideoFrame) -> Orientation:
    """The nearest of the eight rotations and reflections to the frame's display matrix."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return Orientation()
    # The stored point (x, y) is displayed at (a x + c y, b x + d y).
    a, b, _, c, d, *_ = np.frombuffer(bytes(matrix), np.int32).tolist()
    return Orientation(True, c < 0, b < 0) if abs(b) > abs(a) else Orientation(False, a < 0, d < 0)


def get_pixel_aspect(path: Path) -> float:
    """The pixel aspect ratio: the width of a stored pixel over its height. DVD video is anamorphic."""
    with open_media(path) as container:
        stream = select_video_stream(container)
        return float(stream.sample_aspect_ratio or 1) if stream else 1.0


def select_audio_stream(container: InputContainer) -> av.AudioStream | None:
    return max(
        (stream for stream in container.streams.audio if stream.codec_context), key=_rank_stream, default=None
    )


def select_video_stream(container: InputContainer) -> av.VideoStream | None:
    return max(
        (
            stream
            for stream in container.streams.video
            if stream.codec_context and not stream.disposition & _COVER
        ),
        key=lambda stream: (
            stream.codec_context.codec.canonical_name not in _IMAGE_CODECS,
            _rank_stream(stream),
        ),
        default=None,
    )


def _rank_stream(stream: av.stream.Stream) -> tuple[bool, bool]:
    """The default track ranks highest, then any that is no commentary or description. The first wins ties."""
    return bool(stream.disposition & Disposition.default), not stream.disposition & _SECONDARY


def _require_audio_stream(container: InputContainer, name: str) -> av.AudioStream:
    if (stream := select_audio_stream(container)) is None:
        raise BenchtoolError(f"{name} has no audio stream")
    return stream


def _require_video_stream(container: InputContainer, name: str) -> av.VideoStream:
    if (stream := select_video_stream(container)) is None:
        raise BenchtoolError(f"{name} has no video stream")
    return stream


@contextmanager
def _open_at[S: av.stream.Stream](
    path: Path, get_stream: Callable[[InputContainer, str], S], start: float
) -> Iterator[tuple[InputContainer, S, Iterator[av.Packet]]]:
    """Open `path`, with the packets of all streams from a keyframe of the selected one before `start`.

    In a container without an index, a seek finds a timestamp and not a keyframe. So its result is checked,
    and it is retried further back, up to the start of the file.
    """
    margin = _PREROLL_SECONDS
    while margin < start:
        with open_media(path) as container:
            stream, origin = get_stream(container, path.name), _get_start_time(container)
            container.seek(round((origin + start - margin) * av.time_base))
            packets = container.demux()
            keyframe = _find_keyframe(stream, packets, origin + start - _PREROLL_SECONDS / 2)
            if keyframe is not None:
                yield container, stream, chain([keyframe], packets)
                return
        margin *= 4
    with open_media(path) as container:
        yield container, get_stream(container, path.name), container.demux()


def _find_keyframe(stream: av.stream.Stream, packets: Iterator[av.Packet], latest: float) -> av.Packet | None:
    """Consume `packets` up to the first usable keyframe of `stream`. None if it follows time `latest`."""
    resync = _RESYNC_SECONDS if stream.container.format.name in UNFRAMED_FORMATS else 0
    earliest = math.inf
    for packet in _filter_packets(stream, packets):
        if packet.pts is not None and packet.time_base:
            time = float(packet.pts * packet.time_base)
            earliest = min(earliest, time + resync)
            if time > latest:
                break
            if packet.is_keyframe and time >= earliest:
                return packet
    return None


def _filter_packets(stream: av.stream.Stream, packets: Iterable[av.Packet]) -> Iterator[av.Packet]:
    return (packet for packet in packets if packet.stream and packet.stream.index == stream.index)


def _decode_packets(stream: av.AudioStream | av.VideoStream, packets: Iterable[av.Packet]) -> Iterator[Any]:
    """The frames of `stream`. A capture of a broadcast can open with packets that cannot be decoded."""
    synchronized = stream.container.format.name not in UNFRAMED_FORMATS
    for packet in _filter_packets(stream, packets):
        try:
            frames = stream.decode(packet)
        except av.InvalidDataError:
            if synchronized:
                raise
            continue
        synchronized = synchronized or bool(frames)
        yield from frames


def _decode_video(
    stream: av.VideoStream, source: Iterable[av.Packet], times: np.ndarray
) -> Iterator[av.VideoFrame]:
    """The stream's frames, skipping H.264 non-reference frames that are displayed at none of `times`."""
    packets = []
    for packet in _filter_packets(stream, source):
        packets.append(packet)
        if (
            packet.dts is not None
            and len(times)
            and packet.dts * packet.time_base > times[-1] + _SEEK_THRESHOLD
        ):
            break
    timestamps = [packet.pts for packet in packets if packet.size]
    decoder, required = stream.codec_context, None
    if decoder.codec.canonical_name == "h264" and stream.time_base and timestamps and None not in timestamps:
        sorted_timestamps = np.sort(np.array(timestamps))
        displayed_indices = np.searchsorted(sorted_timestamps * float(stream.time_base), times, "right") - 1
        required = set(sorted_timestamps[displayed_indices.clip(0)].tolist())

    def configure_skipping(packet: av.Packet) -> av.Packet:
        decoder.skip_frame = "DEFAULT" if required is None or packet.pts in required else "NONREF"
        return packet

    return _decode_packets(stream, map(configure_skipping, packets))


def _get_start_time(container: InputContainer) -> float:
    return (container.start_time or 0) / av.time_base


def _check_complete(
    container: InputContainer, packets: Iterable[av.Packet], name: str
) -> Iterator[av.Packet]:
    """Pass `packets` through, and refuse a file whose streams all stop well before its header says."""
    origin, end_time = _get_start_time(container), 0.0
    for packet in packets:
        if packet.pts is not None and packet.time_base:
            end_time = max(end_time, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        yield packet
    # Bare MP3 and AAC streams have no duration field, and FFmpeg's estimate can be very inaccurate.
    header_duration = (
        0 if container.format.name in ("mp3", "aac") else (container.duration or 0) / av.time_base
    )
    # Some formats count their length from time zero, and others from their first packet.
    if max(end_time, end_time - origin) < header_duration - 0.25:
        raise BenchtoolError(
            f"{name} is truncated: it holds {end_time - origin:.1f} s of {header_duration:.1f} s"
        )


class _MonoResampler:
    """Converts frames of one format to mono at `SAMPLE_RATE`, in one batch, since each call is costly."""

    def __init__(self) -> None:
        self._buffer = av.AudioFifo()
        # With floats FFmpeg would let the sum of the channels pass full scale.
        self._resampler = av.AudioResampler(
            "flt", "mono", SAMPLE_RATE, options={"rematrix_maxval": "1"}, threads=1
        )

    def add(self, frame: av.AudioFrame) -> None:
        frame.pts = None
        self._buffer.write(frame)

    def finish(self) -> list[np.ndarray]:
        if not (buffered := self._buffer.read()):
            return []
        frames = self._resampler.resample(_correct_polarity(buffered)) + self._resampler.resample(None)
        return [frame.to_ndarray()[0] for frame in frames]


def _correct_polarity(frame: av.AudioFrame) -> av.AudioFrame:
    """Stereo whose channels have opposite signs would cancel in mono, so one of them is inverted."""
    if frame.layout.nb_channels != 2:
        return frame
    (planar,) = av.AudioResampler("fltp", frame.layout, frame.rate, threads=1).resample(frame)
    left, right = channels = planar.to_ndarray()
    if not 4 * (left @ right) < -(left @ left + right @ right):
        return frame
    channels[1] *= -1
    inverted = av.AudioFrame.from_ndarray(channels, "fltp", frame.layout.name)
    inverted.rate = frame.rate
    return inverted


def _crop_square(frame: av.VideoFrame, aspect: float, side: int, scaler: VideoReformatter) -> np.ndarray:
    scale = side / min(frame.width * aspect, frame.height)
    width, height = round(frame.width * aspect * scale), round(frame.height * scale)
    image = scaler.reformat(frame, width, height, "rgb24", interpolation="AREA", threads=1).to_ndarray()
    top, left = (height - side) // 2, (width - side) // 2
    return image[top : top + side, left : left + side]


def _orient_image(image: np.ndarray, orientation: Orientation) -> np.ndarray:
    image = image.swapaxes(0, 1) if orientation.transpose else image
    return image[:: -1 if orientation.flip_vertical else 1, :: -1 if orientation.flip_horizontal else 1]
