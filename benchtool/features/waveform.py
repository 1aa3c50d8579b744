"""Decoded clips, stored like features so that training reads them by batch and decodes each only once."""

import numpy as np

from benchtool.features.encoder import Encoder, Item


class WaveformEncoder(Encoder):
    def __init__(self, encoder: str) -> None:
        self.name = encoder

    def encode(self, item: Item) -> np.ndarray:
        """float32 (samples, 1)."""
        return item.audio()[:, None]
