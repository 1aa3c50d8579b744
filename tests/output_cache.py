"""Disk caches of deterministic computations that many tests repeat on the same clips.

Every entry is computed by the real code during the same pytest session. Processes share `directory`.
"""

import functools
import hashlib

from filelock import FileLock


def load_or_compute_arrays(directory, key, compute_arrays):
    """The arrays that `compute_arrays()` returns. It is called once for each `key`, a bytes value."""
    import numpy as np  # conftest.py imports this module before it sets OMP_NUM_THREADS.

    path = directory / f"outputs-{hashlib.sha1(key).hexdigest()}.npz"
    with FileLock(path.with_suffix(".lock")):
        if not path.is_file():
            # The rename keeps a killed process from leaving a truncated entry.
            np.savez(partial_path := path.with_suffix(".partial.npz"), *compute_arrays())
            partial_path.rename(path)
    with np.load(path) as arrays:
        return tuple(arrays.values())


def cache_acoustic_network(monkeypatch, directory):
    """Cache the outputs of the int8 acoustic network, which is built on the first cache miss."""
    from benchtool.alignment import int8

    build_network = functools.cache(int8.Int8Wav2Vec2)

    def create_cached_network(*arguments):
        return lambda audio: load_or_compute_arrays(
            directory, repr(arguments).encode() + audio.tobytes(), lambda: build_network(*arguments)(audio)
        )

    monkeypatch.setattr(int8, "Int8Wav2Vec2", create_cached_network)


def cache_opensmile(monkeypatch, directory):
    """Cache openSMILE's descriptors by waveform."""
    from benchtool.features.smile import SmileExtractor

    extract_descriptors = SmileExtractor.__call__

    def load_descriptors(extractor, waveform):
        return load_or_compute_arrays(
            directory, b"opensmile" + waveform.tobytes(), lambda: extract_descriptors(extractor, waveform)
        )

    monkeypatch.setattr(SmileExtractor, "__call__", load_descriptors)
