"""The base class of encoders, and their input."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from benchtool.datasets.corpus import Clip
from benchtool.features.timeline import MIN_PAUSE, Step, compute_frame_times

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Item:
    """An encoder's input for one item. It has no label and no metadata."""

    words: list[str]
    context: str = ""
    """The lines before it, if the setting `context` is on."""
    language: str = "en"
    clip: Clip | None = None
    steps: Sequence[Step] = ()
    """The intervals of the clip that get a row each: the words, and on an uncut clip the gaps too."""
    cleaned: bool = False

    def audio(self) -> np.ndarray:
        """The clip's audio: float32 (samples,), at 16 kHz, and at least 200 ms long."""
        from benchtool.media.decode import SAMPLE_RATE, read_audio

        assert self.clip
        waveform = read_audio(self.clip.audio, self.clip.span)
        # Every pause is silenced, so that a laugh in one reaches no window or network that spans it.
        for previous_step, next_step in itertools.pairwise(self.steps if self.cleaned else ()):
            if next_step.start - previous_step.end >= MIN_PAUSE / 2:
                waveform[round(previous_step.end * SAMPLE_RATE) : round(next_step.start * SAMPLE_RATE)] = 0
        return np.pad(waveform, (0, max(0, SAMPLE_RATE // 5 - len(waveform))))

    def frames(self, side: int = 224, per_step: int = 1) -> np.ndarray:
        """The centre square of frames within each step: uint8 (steps * per_step, side, side, 3)."""
        from benchtool.media.decode import read_frames

        assert self.clip and self.clip.video
        times = compute_frame_times(self.steps, per_step).ravel() + self.clip.start
        if self.clip.span:
            times = np.minimum(times, self.clip.span[1] - 1e-3)
        sorted_times, frame_indices = np.unique(times, return_inverse=True)
        return read_frames(self.clip.video, sorted_times.tolist(), side)[frame_indices]

    def pool(self, values: np.ndarray, times: np.ndarray) -> np.ndarray:
        """From `values` (frames, width) at `times` to (steps, width): the mean of each step's frames."""
        return np.stack([values[start:end].mean(0) for start, end in self.find_step_ranges(times)])

    def find_step_ranges(self, times: np.ndarray) -> np.ndarray:
        """(steps, 2): the index range of the `times` within each step, or else of the next one."""
        start_indices = np.minimum(
            np.searchsorted(times, [step.start for step in self.steps]), len(times) - 1
        )
        end_indices = np.maximum(np.searchsorted(times, [step.end for step in self.steps]), start_indices + 1)
        return np.column_stack([start_indices, end_indices])


class Encoder:
    """Maps an item's text, audio or video to an array. The results are stored until its code changes.

    Implement `encode`. Store only settings in `__init__`, and load any network in `load`. Threads may call
    `encode` concurrently, except on MPS.

    Example:
        class Loudness(benchtool.Encoder):
            def encode(self, item):
                return np.array([item.audio().std()])

        benchtool.evaluate("demo", "linear", settings={"audio_encoder": Loudness})
    """

    batch_size: ClassVar[int] = 1
    """The maximum number of items in a call of `encode_many`."""

    def load(self, device: "torch.device", dtype: "torch.dtype") -> None:
        """Called once in each process, before anything is encoded."""

    def encode(self, item: Item) -> np.ndarray:
        """(width,) for the whole item, or (steps, width): a row for each word, or each step of a clip."""
        raise NotImplementedError(f"{type(self).__name__} needs a method encode(self, item).")

    def encode_many(self, items: Sequence[Item]) -> Sequence[np.ndarray]:
        """Override this to work on batches."""
        return [self.encode(item) for item in items]
