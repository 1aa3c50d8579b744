"""The specification of each stream's encoder, and the worker that runs it on batches.

Work is divided into batches that depend only on what is missing, and a shard holds whole batches. A network
therefore rounds the same way after an interruption, or on another executor.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np

from benchtool import pretrained
from benchtool.components import Component
from benchtool.datasets.stream import CLIP_STREAMS
from benchtool.devices import disable_tf32, lock_mps
from benchtool.errors import BenchtoolError, explain_memory_errors
from benchtool.features.encoder import Encoder, Item
from benchtool.features.syntax import get_pipeline_name
from benchtool.features.versions import LATEST_VERSIONS, find_current_version
from benchtool.settings import Settings
from benchtool.threads import Lazy, limit_torch_in_current_thread

STREAM_MODALITIES = {
    "text": "text",
    "audio": "audio",
    "video": "video",
    "speech": "audio",  # It extends the audio steps.
    "syntax": "text",
    "floor_text": "text",  # The baselines' text, if the model's uses other layers.
    "speech_frames": "audio",  # The input of fine-tuned speech layers.
    "waveform": "audio",
}
STREAMS = tuple(STREAM_MODALITIES)
DISK_STREAMS = ("speech_frames", "waveform")
"""These have a row for each frame or sample. They are read by batch, and never kept in memory."""

_BUILT_IN_ENCODERS = {
    "text": ("text", "FrozenTextEncoder"),
    "syntax": ("syntax", "Parser"),
    "audio": ("audio", "DescriptorEncoder"),
    "speech": ("speech", "SpeechEncoder"),
    "speech_frames": ("speech_tuning", "LowerSpeechEncoder"),
    "video": ("video", "FrameEncoder"),
    "waveform": ("waveform", "WaveformEncoder"),
}
SHARD_ITEM_COUNTS = {"text": 512, "syntax": 4096, **dict.fromkeys((*CLIP_STREAMS, *DISK_STREAMS), 64)}
"""The number of items in a shard. An interruption loses at most one shard."""


@dataclass(frozen=True)
class EncoderSpec:
    """The encoder of one stream, described by `config` without being loaded."""

    stream: str
    config: dict[str, Any]
    user_encoder: Component | None = None
    """The user's encoder, which replaces the built-in one."""
    pinned_version: int | None = None
    """The built-in encoder's version that a trained run recorded. None selects the current version."""

    @classmethod
    def from_settings(
        cls, stream: str, settings: Settings, language: str, precision: str, user_encoder: Component | None
    ) -> "EncoderSpec":
        if user_encoder:
            context = {"context": settings.context} if stream == "text" else {}
            return cls(
                stream, {"encoder": user_encoder.name, "precision": precision, **context}, user_encoder
            )
        if stream == "syntax":
            return cls(stream, {"parser": settings.parser or get_pipeline_name(language)})
        if stream == "waveform":
            return cls(stream, {"encoder": "decoded samples"})
        if stream == "audio":
            return cls(stream, {"encoder": "librosa and openSMILE" if settings.opensmile else "librosa"})
        configs: dict[str, dict[str, Any]] = {
            "text": {
                "encoder": settings.text_encoder,
                "layers": settings.text_layers,
                "context": settings.context,
            },
            "speech": {"encoder": settings.speech_encoder, "layer": settings.speech_layer},
            "speech_frames": {
                "encoder": settings.speech_encoder,
                "layer": settings.speech_layer,
                "frozen_layers": settings.frozen_speech_layers,
            },
            "video": {
                "encoder": settings.video_encoder,
                "side": settings.frame_side,
                "frames": settings.frames_per_word,
            },
        }
        return cls(stream, configs[stream] | {"precision": precision})

    @property
    def uses_device(self) -> bool:
        return "precision" in self.config

    @cached_property
    def schema(self) -> dict[str, Any]:
        """Everything that determines an item's array, except the item."""
        if self.user_encoder:
            return self.config | {"code": self.user_encoder.source_digest + self.user_encoder.object_digest}
        revision = {"revision": pretrained.get_revision(self.config["encoder"])} if self.uses_device else {}
        version = self.pinned_version or find_current_version(self.stream, self.config)
        if version > LATEST_VERSIONS[self.stream]:
            raise BenchtoolError(
                f"The run needs version {version} of the {self.stream} encoder, and this benchtool has "
                f"versions up to {LATEST_VERSIONS[self.stream]}. Upgrade benchtool."
            )
        return self.config | {"version": version} | revision

    def create_encoder(self) -> Encoder:
        if self.user_encoder:
            return self.user_encoder.instantiate(Encoder)
        module, name = _BUILT_IN_ENCODERS[self.stream]
        arguments = {key: value for key, value in self.config.items() if key != "precision"}
        if self.schema["version"] < LATEST_VERSIONS[self.stream]:
            arguments["version"] = self.schema["version"]
        return getattr(import_module(f"benchtool.features.{module}"), name)(**arguments)


class EncoderWorker:
    """Calls a stream's encoder on batches, in any thread or process, and checks what it returns."""

    def __init__(self, spec: EncoderSpec, device: str) -> None:
        self.spec, self.device, self.load = spec, device, Lazy(_load_encoder, spec, device)

    def __call__(self, items: Sequence[Item]) -> list[np.ndarray | BenchtoolError]:
        """Each item's array, or the error that reading its clip raised."""
        encoder = self.load()
        with self._guard_resources():
            try:
                arrays = encoder.encode_many(items)
            except BenchtoolError as error:
                if not items[0].clip:
                    raise
                return [error] if len(items) == 1 else [self([item])[0] for item in items]
            return [self._validate_output(array, item) for array, item in zip(arrays, items, strict=True)]

    @contextmanager
    def _guard_resources(self) -> Iterator[None]:
        with explain_memory_errors(
            "Extraction ran out of memory. Work on fewer clips at once with --jobs, or lower "
            "frame_side or frames_per_word with --set. Finished work is kept."
        ):
            if not self.spec.uses_device:
                yield
                return
            limit_torch_in_current_thread()
            # The lock serialises a Dask worker's threads. Local extraction on MPS starts none.
            with lock_mps(pretrained.choose_device(self.device)), disable_tf32():
                yield

    def _validate_output(self, output: Any, item: Item) -> np.ndarray:
        if self.spec.stream == "syntax":
            return output
        array = np.atleast_2d(
            np.asarray(output.detach().float().cpu() if hasattr(output, "detach") else output)
        )
        step_count, name = len(item.steps or item.words), self.spec.config["encoder"]
        has_valid_length = len(array) in (1, step_count) or self.spec.stream in DISK_STREAMS
        if array.ndim != 2 or not has_valid_length or not array.size:
            raise BenchtoolError(
                f"{name} returned the shape {array.shape} for a line of {step_count} steps. "
                f"It must be (width,) or ({step_count}, width)."
            )
        if not np.isfinite(array).all():
            raise BenchtoolError(
                f"{name} returned values that are not finite for: {' '.join(item.words)[:60]}"
            )
        return array if array.dtype == np.float16 else array.astype(np.float32)


def _load_encoder(spec: EncoderSpec, device: str) -> Encoder:
    encoder = spec.create_encoder()
    if spec.uses_device:
        with lock_mps(torch_device := pretrained.choose_device(device)):
            encoder.load(torch_device, pretrained.get_dtype(spec.config["precision"]))
    return encoder
