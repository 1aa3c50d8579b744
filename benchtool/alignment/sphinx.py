"""Forced alignment with PocketSphinx, which cross-checks low-confidence English alignments.

It is independent of the CTC model, so agreement between the two is evidence. Alone it is less accurate: it
extends edge words over laughter, and fails on words that are not in its dictionary.
"""

import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from benchtool.alignment.alignment import TimedWord
from benchtool.alignment.spelling import Reading
from benchtool.media.decode import SAMPLE_RATE

_FRAME_SECONDS = 0.01
_WIDE_BEAM_OPTIONS = {"beam": 1e-120, "pbeam": 1e-120, "wbeam": 1e-100, "bestpath": False}
_DECODER_LOCK = threading.Lock()


def align_with_sphinx(
    audio: np.ndarray, tokens: Sequence[str], readings: Sequence[Reading], wide_beam: bool = False
) -> list[TimedWord] | None:
    """Align `tokens`, each spoken as its entry in `readings`. None if that fails.

    The default beam finds a complete path only if the audio fits well. `wide_beam` finds one in noise too.
    """
    if not (audio.any() and all(map(is_in_dictionary, readings))):
        return None
    terms = [term for word in readings for term in word]
    with _DECODER_LOCK:
        decoder = _load_decoder(wide_beam)
        decoder.reinit_feat()  # Reset the feature normalisation of the previous clip.
        decoder.set_align_text(" ".join(terms))
        decoder.start_utt()
        decoder.process_raw((audio * 20_000 / np.abs(audio).max()).astype("<i2").tobytes(), full_utt=True)
        decoder.end_utt()
        segments = [segment for segment in decoder.seg() or () if segment.word[0] not in "<[("]
    if len(segments) != len(terms):
        return None
    ends = np.cumsum([len(word) for word in readings])
    return [
        TimedWord(
            token,
            segments[end - len(word)].start_frame * _FRAME_SECONDS,
            (segments[end - 1].end_frame + 1) * _FRAME_SECONDS,
        )
        for token, word, end in zip(tokens, readings, ends, strict=True)
    ]


def is_in_dictionary(reading: Reading) -> bool:
    with _DECODER_LOCK:
        return bool(reading) and all(map(_load_decoder(True).lookup_word, reading))


@cache
def _load_decoder(wide_beam: bool) -> Any:
    from pocketsphinx import Decoder

    return Decoder(
        samprate=SAMPLE_RATE, lm=None, loglevel="FATAL", **(_WIDE_BEAM_OPTIONS if wide_beam else {})
    )
