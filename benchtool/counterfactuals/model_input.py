"""`ModelInput`: a test item's input, with any edits to its text, audio, video or metadata."""

import functools
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from benchtool.datasets.corpus import Clip, Utterance, Word
from benchtool.datasets.words import UNSPACED
from benchtool.digests import compute_digest
from benchtool.errors import BenchtoolError

METADATA = "metadata"
"""Besides the modalities, the part of an input that the setting `shortcuts` passes to a model."""
_EDITED_ID = ""


@dataclass(frozen=True, eq=False)
class ModelInput:
    """What an intervention edits. It is immutable: each `with_` method returns an edited copy."""

    item: Utterance
    """The unedited item."""
    replacements: Mapping[str, Utterance] = field(default_factory=dict)
    """By modality, the edited item or the other item of the dataset that supplies it."""
    unsaved_audio: np.ndarray | None = None

    @property
    def text(self) -> str:
        return self.get_source("text").text

    @property
    def audio(self) -> np.ndarray:
        """float32, mono, at 16 kHz."""
        if self.unsaved_audio is not None:
            return self.unsaved_audio.copy()
        if not (clip := self.get_source("audio").clip):
            raise BenchtoolError(f"{self.item.id} has no clip, so its audio cannot be edited.")
        return _read_audio(clip, clip.audio.stat().st_mtime_ns).copy()

    @property
    def words(self) -> tuple[Word, ...]:
        """The words in `audio`, with `start` and `end` in seconds. Empty if they have no times."""
        words = self.get_source("audio").words
        return words if words and words[0].start is not None else ()

    def with_text(self, text: str) -> Self:
        return self._edit("text", text=text, words=())

    def with_tokens(self, tokens: Sequence[str]) -> Self:
        """Replace the text by `tokens`, which word-level features then follow one to one."""
        separator = "" if self.item.writing.language in UNSPACED else " "
        return self._edit("text", text=separator.join(tokens), words=tuple(map(Word, tokens)))

    def with_audio(self, audio: np.ndarray, offset: float = 0.0) -> Self:
        """Replace the waveform. `offset` is the number of seconds by which the words have been delayed."""
        audio = np.asarray(audio, np.float32)
        if audio.ndim != 1 or not len(audio) or not np.isfinite(audio).all():
            raise BenchtoolError(
                f"audio must be a non-empty one-dimensional array of finite samples, got shape {audio.shape}."
            )
        words = tuple(
            Word(word.text, max((word.start or 0) + offset, 0), max((word.end or 0) + offset, 0))
            for word in self.words
        )
        return replace(self._edit("audio", words=words), unsaved_audio=audio)

    def with_metadata(self, values: Mapping[str, str]) -> Self:
        return self._edit(METADATA, meta=self.get_source(METADATA).meta | dict(values))

    def with_modality(self, modality: str, donor: Utterance) -> Self:
        """Take one whole modality from another item of the dataset."""
        return replace(self, replacements={**self.replacements, modality: donor})

    def get_source(self, modality: str) -> Utterance:
        return self.replacements.get(modality, self.item)

    def is_edited(self, modality: str) -> bool:
        """Whether `modality` differs from that of every item in the dataset."""
        return self.get_source(modality).id == _EDITED_ID

    def save_audio(self, directory: Path) -> Self:
        """Move an edited waveform from memory to a file in `directory`."""
        if self.unsaved_audio is None:
            return self
        saved = self._edit("audio", clip=Clip(self.write_audio(directory)))
        return replace(saved, unsaved_audio=None)

    def write_audio(self, directory: Path) -> Path:
        """Write `audio` as a WAV file, named by its content."""
        from benchtool.media.encode import encode_wav

        content = encode_wav(self.audio)
        if not (path := directory / f"{hashlib.sha256(content).hexdigest()[:32]}.wav").is_file():
            path.write_bytes(content)
        return path

    def write_video(self, directory: Path, audio_path: Path | None) -> Path | None:
        """Write the video with the file `audio_path` as its only sound, named by its content."""
        from benchtool.media.decode import read_audio
        from benchtool.predictors.media import write_video

        if not ((clip := self.get_source("video").clip) and clip.video):
            return None
        path = directory / f"{compute_digest(audio_path and audio_path.name, clip.compute_digest())}.mp4"
        if not path.is_file():
            write_video(path, clip.video, clip.span, read_audio(audio_path) if audio_path else None)
        return path

    def build_utterance(self, item_id: str, directory: Path) -> Utterance:
        """One item that has each modality from its source. Spans of longer recordings go to `directory`."""
        clip, video_clip = (self.get_source(modality).clip for modality in ("audio", "video"))
        if clip and video_clip and clip != video_clip:
            clip = Clip(
                self.write_audio(directory) if clip.span else clip.audio,
                self.write_video(directory, None) if video_clip.span else video_clip.video,
            )
        return replace(self.get_source("text"), id=item_id, meta=self.get_source(METADATA).meta, clip=clip)

    def _edit(self, modality: str, **changes: object) -> Self:
        return self.with_modality(modality, replace(self.get_source(modality), id=_EDITED_ID, **changes))  # type: ignore[arg-type]


@functools.lru_cache(8)
def _read_audio(clip: Clip, _modification_time: int) -> np.ndarray:
    from benchtool.media.decode import read_audio

    return read_audio(clip.audio, clip.span)
