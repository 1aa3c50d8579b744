"""`Sample`: what a predictor receives for one item."""

import shutil
import tempfile
import weakref
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from benchtool.datasets.corpus import Clip, Utterance
from benchtool.digests import compute_digest
from benchtool.errors import BenchtoolError
from benchtool.media.decode import read_audio
from benchtool.media.encode import encode_wav
from benchtool.predictors import media

if TYPE_CHECKING:
    from PIL.Image import Image


@dataclass(frozen=True)
class Sample:
    """One item, as a predictor receives it. It has no label, id or source path, which can spell the label.

    A modality that was not selected is empty or None. Media are decoded on first access. The files at
    `audio_path` and `video_path` are temporary copies, which are deleted with the sample.

    Example:
        def predict(sample: benchtool.Sample) -> str:
            return "sarcastic" if sample.text.endswith("!") else "not sarcastic"
    """

    text: str = ""
    context: tuple[str, ...] = ()
    """The lines before `text`, in order."""
    meta: dict[str, str] = field(default_factory=dict)
    """The columns that the setting `shortcuts` names."""
    _audio_clip: Clip | None = field(default=None, repr=False)
    _video_clip: Clip | None = field(default=None, repr=False)

    @classmethod
    def from_utterance(
        cls, item: Utterance, modalities: Collection[str], with_context: bool, columns: Sequence[str]
    ) -> Self:
        """The `modalities` of `item`, and its metadata `columns`."""
        clip, has_text = item.clip, "text" in modalities
        for modality, path in (("audio", clip and clip.audio), ("video", clip and clip.video)):
            if modality in modalities and not (path and path.is_file()):
                raise BenchtoolError(f"The predictor reads {modality}, and the item {item.id} has none.")
        return cls(
            item.text if has_text else "",
            item.context if has_text and with_context else (),
            {name: item.meta.get(name, "") for name in columns},
            Clip(clip.audio, None, clip.span) if clip and "audio" in modalities else None,
            Clip(clip.video, clip.video, clip.span)
            if clip and clip.video and "video" in modalities
            else None,
        )

    @cached_property
    def audio(self) -> np.ndarray | None:
        """The waveform: float32, mono, at 16 kHz."""
        return read_audio(self._audio_clip.audio, self._audio_clip.span) if self._audio_clip else None

    @cached_property
    def audio_path(self) -> Path | None:
        """`audio` as a 16-bit WAV file."""
        if self.audio is None:
            return None
        (path := self._directory / "audio.wav").write_bytes(encode_wav(self.audio))
        return path

    @cached_property
    def video_path(self) -> Path | None:
        """An MP4 file whose only sound is `audio`, since the source's may be unedited or withheld."""
        if not (self._video_clip and self._video_clip.video):
            return None
        path = self._directory / "video.mp4"
        media.write_video(path, self._video_clip.video, self._video_clip.span, self.audio)
        return path

    def read_frames(self, count: int = 4, max_side: int = 512) -> "list[Image]":
        """`count` evenly spaced frames as Pillow images of at most `max_side` pixels. Empty without video."""
        clip = self._video_clip
        return media.read_images(clip.video, clip.span, count, max_side) if clip and clip.video else []

    def compute_media_digest(self) -> str:
        """A digest of the content of its audio and video."""
        return compute_digest(
            [clip and clip.compute_digest() for clip in (self._audio_clip, self._video_clip)]
        )

    @cached_property
    def _directory(self) -> Path:
        directory = tempfile.mkdtemp(prefix="benchtool-sample-")
        weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
        return Path(directory)
