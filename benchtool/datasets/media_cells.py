"""Table cells that hold media: Hugging Face's `Audio` and `Video` structs, and the bytes of a media file.

In a table, an embedded file is represented by `EMBEDDED_PREFIX` and a name that is a digest of its content.
"""

import hashlib
import io
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from benchtool import files, progress
from benchtool.datasets.corpus import AUDIO_SUFFIXES, VIDEO_SUFFIXES
from benchtool.errors import BenchtoolError

type CellSource = Callable[[], Iterable[object]]
"""Iterates over a column's original cells, each time that it is called."""

EMBEDDED_PREFIX = "embedded:"

_STRUCT_FIELDS = frozenset(("bytes", "path", "array", "sampling_rate"))
_SUFFIX_BY_SIGNATURE = {
    rb"RIFF....WAVE": ".wav",
    rb"fLaC": ".flac",
    rb"OggS": ".ogg",
    rb"ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]": ".mp3",
    rb"....ftypM4A": ".m4a",
    rb"....ftyp(?!avif|hei|mif)": ".mp4",
    rb"\x1aE\xdf\xa3": ".webm",
}


def is_file_cell(cell: object) -> bool:
    """Whether `cell` is bytes, or a struct with a file's bytes, its path or decoded samples."""
    return isinstance(cell, bytes) or (
        isinstance(cell, Mapping) and bool(cell) and cell.keys() <= _STRUCT_FIELDS
    )


def is_media_cell(cell: object) -> bool:
    """Whether `cell` holds audio or video, judged by its file name or its first bytes."""
    return is_file_cell(cell) and bool(_detect_suffix(*_unpack_cell(cell)))


def format_file_cell(cell: object) -> str:
    """The name of the embedded file, or else the cell's path."""
    content, path = _unpack_cell(cell)
    return EMBEDDED_PREFIX + _build_filename(content, path) if content else path


def extract_embedded_files(cells: Iterable[str], sources: Iterable[CellSource], directory: Path) -> None:
    """Write the embedded files that the formatted `cells` name to `directory`, unless they exist."""
    names = {cell.removeprefix(EMBEDDED_PREFIX) for cell in cells if cell.startswith(EMBEDDED_PREFIX)}
    if not (missing_names := {name for name in names if not (directory / name).is_file()}):
        return
    contents = (_unpack_cell(cell) for iterate_cells in sources for cell in iterate_cells())
    named_contents = ((_build_filename(content, path), content) for content, path in contents if content)
    for _ in progress.track(range(len(missing_names)), "Extracting media"):
        if not (entry := next((entry for entry in named_contents if entry[0] in missing_names), None)):
            raise BenchtoolError(f"The table does not contain the embedded file {min(missing_names)}.")
        with files.write_atomically(directory / entry[0]) as partial_path:
            partial_path.write_bytes(entry[1])
        missing_names.remove(entry[0])


def _unpack_cell(cell: Any) -> tuple[bytes, str]:
    """The cell's content and path. Either can be empty. Decoded samples are encoded as WAV."""
    if not isinstance(cell, Mapping):
        return cell if isinstance(cell, bytes) else b"", ""
    if cell.get("array") is not None and cell.get("sampling_rate"):
        return _encode_wav(cell["array"], cell["sampling_rate"]), "samples.wav"
    content = cell.get("bytes")
    return content if isinstance(content, bytes) else b"", str(cell.get("path") or "")


def _encode_wav(array: Any, sample_rate: Any) -> bytes:
    import numpy as np
    from scipy.io import wavfile

    buffer = io.BytesIO()
    try:
        wavfile.write(buffer, int(sample_rate), np.array(list(array), np.float32).T)
    except (TypeError, ValueError) as error:
        raise BenchtoolError(f"An audio cell has an invalid array or sampling_rate: {error}.") from error
    return buffer.getvalue()


def _detect_suffix(content: bytes, path: str) -> str:
    """The suffix of a media file, or an empty string if neither `content` nor `path` indicates one."""
    if (suffix := PurePosixPath(path).suffix.lower()) in (*AUDIO_SUFFIXES, *VIDEO_SUFFIXES):
        return suffix
    matches = (
        suffix for regex, suffix in _SUFFIX_BY_SIGNATURE.items() if re.match(regex, content, re.DOTALL)
    )
    return next(matches, "")


def _build_filename(content: bytes, path: str) -> str:
    """The original name is not used, because it can repeat, or spell the label."""
    return hashlib.sha256(content).hexdigest()[:32] + _detect_suffix(content, path)
