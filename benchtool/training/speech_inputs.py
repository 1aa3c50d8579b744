"""The inputs of fine-tuned speech layers, and the differentiable scaling of their output."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from benchtool.features.speech_tuning import ClipFrames, UpperSpeechLayers
from benchtool.models.batch import Steps
from benchtool.training.examples import Examples
from benchtool.training.scaling import MAX_Z_SCORE, Scaler


@dataclass(frozen=True)
class SpeechInputs:
    frames: Tensor  # float16 (frames of all items, width)
    window_lengths: list[int]
    pooling: list[Tensor]  # for each item, (steps, its frames)
    scaler: dict[str, Tensor]
    """The fields of the audio `Scaler`. It is fitted on the frozen states, from which training starts."""

    @classmethod
    def from_examples(cls, examples: Examples, ids: Sequence[str], scaler: Scaler, is_pooled: bool) -> Self:
        """With `is_pooled`, each item has one step."""
        clips = [ClipFrames.from_array(examples.streams["speech_frames"][item_id]) for item_id in ids]
        pooling = [
            examples.align_speech_rows(item_id, clip.build_pooling())
            for item_id, clip in zip(ids, clips, strict=True)
        ]
        return cls(
            torch.from_numpy(np.concatenate([clip.states for clip in clips])),
            [end - start for clip in clips for start, end in clip.window_ranges.tolist()],
            [torch.tensor(rows.mean(0, keepdims=True) if is_pooled else rows) for rows in pooling],
            {name: torch.from_numpy(array) for name, array in vars(scaler).items() if array is not None},
        )

    def map_tensors(self, function: Callable[[Tensor], Tensor]) -> Self:
        return replace(
            self,
            frames=function(self.frames),
            pooling=list(map(function, self.pooling)),
            scaler={name: function(tensor) for name, tensor in self.scaler.items()},
        )

    def encode_steps(self, layers: UpperSpeechLayers, audio: Steps) -> Steps:
        """Replace the frozen speech states in the unscaled `audio` by those of `layers`, and scale it."""
        states = layers(self.frames, self.window_lengths).split([rows.shape[1] for rows in self.pooling])
        with torch.autocast(self.frames.device.type, enabled=False):
            pooled = [rows @ item_states for rows, item_states in zip(self.pooling, states, strict=True)]
            values = torch.cat(
                [audio.values[..., : -layers.width], pad_sequence(pooled, batch_first=True)], 2
            )
            return audio._replace(values=self._scale_values(audio._replace(values=values)))

    def _scale_values(self, steps: Steps) -> Tensor:
        """`Scaler.transform_items`, on a padded batch."""
        scaler = self.scaler
        values = ((steps.values - scaler["mean"]) * scaler["scale"]).clamp(-MAX_Z_SCORE, MAX_Z_SCORE)
        if "basis" in scaler:
            values = values @ scaler["basis"] - scaler["offset"]
        if "damping" in scaler:
            values = scaler["damping"] * values + (1 - scaler["damping"]) * steps.mean(values).unsqueeze(1)
        return values * steps.mask.unsqueeze(2)
