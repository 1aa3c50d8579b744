"""Spectrogram images for the review page."""

from pathlib import Path

import numpy as np

from benchtool import files

_MAX_WIDTH, _HEIGHT, _RANGE_DECIBELS = 1000, 128, 65
"""The image's size in pixels, and its dynamic range from black to white."""


def draw_spectrogram(path: Path, power: np.ndarray) -> None:
    """Write `power` (frames, bins) to `path`, on a frequency axis that expands the speech band."""
    from PIL import Image

    frames = np.linspace(0, len(power) - 1, min(len(power), _MAX_WIDTH)).round().astype(int)
    bins = np.rint(np.linspace(1, 0.03, _HEIGHT) ** 1.5 * (power.shape[1] - 1)).astype(int)
    emphasized = 10 * np.log10((power[frames].T[bins] + 1e-8) * (bins[:, None] + 4).astype(np.float32))
    grey = np.clip((emphasized.max() - emphasized) / _RANGE_DECIBELS, 0, 1) * 255
    with files.write_atomically(path) as partial_path:
        Image.fromarray(grey.astype(np.uint8)).save(partial_path, quality=70)
