"""The output of each cue stage, by version. If a test fails, increment the version and add its values."""

import numpy as np
import pytest
from scipy.io import wavfile

from benchtool.cues import signals
from benchtool.cues.cue_model import build_cue_models, make_cross_validation_folds
from benchtool.cues.media import measure_clips
from benchtool.cues.versions import CUES_VERSION, MEASUREMENTS_VERSION, RECORDINGS_VERSION
from benchtool.datasets import recordings
from benchtool.datasets.corpus import SARCASM, Clip, Corpus, Utterance, Word
from benchtool.media.decode import SAMPLE_RATE
from benchtool.scoring.encodings import IndicatorEncoding

EXPECTED_MEASUREMENTS = {
    1: {
        "head": -7.854,
        "tail": -2.0622,
        "pauses": -4.7703,
        "last": 0.7849,
        "middle": 2.149,
        "bandwidth": 8.0,
        "speech": -2.3833,
        "spectrum": 470.6721,
        "envelope": -2.504,
        "picture": 16.2533,
        "fingerprint": -0.001,
    }
}
EXPECTED_CUES = {
    1: {
        "speaker": [1.0, 0.5278, 12.8707, 1.6222],
        "words": [1.0, 0.3559, 7.5105, -0.0616],
        "id_pattern": [0.0, 0.266, 8.0003, 0.2488],
        "row_order": [0.0, 0.0568, 7.7037, 0.5702],
        "text_length": [0.0, 0.1922, 7.4858, 0.0863],
        "punctuation": [0.0, 0.0505, 7.8157, 0.6667],
        "words_derived": [1.0, 0.339, 8.8556, 0.3619],
        "duplicates": [0.0, 0.0162, 210.254, 52.5698],
    }
}
EXPECTED_RECORDINGS = {1: [1.0026, 0, 1, 0]}


def synthesize_audio(seed):
    """Three seconds of a tone in noise, whose level changes every half second."""
    rng, times = np.random.default_rng(seed), np.arange(3 * SAMPLE_RATE) / SAMPLE_RATE
    levels = np.repeat([0.01, 0.2, 0.03, 0.15, 0.1, 0.05], SAMPLE_RATE // 2)
    return (levels * (np.sin(2 * np.pi * 220 * times) + rng.normal(size=len(times)))).astype(np.float32)


def compute_checksum(values):
    """A position-weighted mean, so that reordering the values changes it."""
    return float(np.average(np.ravel(values), weights=np.arange(1, np.size(values) + 1)))


def test_clip_measurements_match_their_version(tmp_path):
    wavfile.write(path := tmp_path / "clip.wav", SAMPLE_RATE, synthesize_audio(0))
    words = (Word("one", 0.505, 1.005), Word("two", 1.505, 2.205))
    corpus = Corpus("golden", SARCASM, [Utterance("0", "one two", 0, clip=Clip.from_path(path), words=words)])
    frames = np.random.default_rng(0).integers(256, size=(1, 40, 40, 3)).cumsum(axis=1) // 40
    measurements = measure_clips(corpus, corpus).signals | signals.measure_picture(frames.astype(np.uint8))
    checksums = {name: compute_checksum(np.nan_to_num(values)) for name, values in measurements.items()}
    assert checksums == pytest.approx(EXPECTED_MEASUREMENTS[MEASUREMENTS_VERSION], abs=0.01)


def test_cue_models_match_their_version():
    rng, items = np.random.default_rng(0), []
    for row, label in enumerate(rng.integers(2, size=80).tolist()):
        noisy_label = label ^ (rng.random() < 0.2)
        text = " ".join(f"w{word + label}" for word in rng.integers(8, size=rng.integers(2, 7)))
        meta = {"speaker": f"s{2 * noisy_label + row % 2}", "words": f"{label + rng.normal():.2f}"}
        items.append(Utterance(f"v{row % 7}_{row}", text + "!."[row % 3 > 0], label, meta=meta))
    corpus = Corpus("golden", SARCASM, items)
    folds, ids = make_cross_validation_folds(corpus), list(corpus.by_id)
    checksums = {}
    for name, model in build_cue_models([corpus]).items():
        cue = model.predict_folds(corpus, folds, ids)
        encoding = cue.encodings[0]
        if isinstance(encoding, IndicatorEncoding):
            encoding = encoding.matrix[encoding.rows].toarray()
        arrays = (abs(cue.outputs), cue.strata, encoding)
        checksums[name] = [float(cue.predicts), *map(compute_checksum, arrays)]
    assert checksums == {
        name: pytest.approx(values, abs=0.002) for name, values in EXPECTED_CUES[CUES_VERSION].items()
    }


def test_recording_groups_match_their_version():
    clips = [synthesize_audio(0), synthesize_audio(1)[::-1], synthesize_audio(0) / 2]
    fingerprints = np.stack(
        [recordings.compute_fingerprint(recordings.compute_power_spectrogram(clip)) for clip in clips]
    )
    groups = recordings.group_recordings(fingerprints, np.arange(3), 3)
    summary = [compute_checksum(abs(fingerprints)), *groups.tolist()]
    assert summary == pytest.approx(EXPECTED_RECORDINGS[RECORDINGS_VERSION], rel=0.002)
