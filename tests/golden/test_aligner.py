"""The word times of each aligner version. If a change fails this test, increment `ALIGNER_VERSION`."""

import numpy as np
import pytest

from benchtool.alignment import acoustic
from benchtool.alignment.aligner import ALIGNER_VERSION, SUPPORTED_VERSIONS, align
from benchtool.alignment.spelling import list_line_readings, list_version_1_readings
from benchtool.datasets.readers.bundled import DEMO_DIRECTORY
from benchtool.media.decode import read_audio

TOLERANCE = 0.045
"""Seconds: two frames, since int8 rounding differs between CPUs."""

COMPLETE = ("d000", "Wonderful, my phone is ready.")
TRUNCATED = ("d000", "my phone is")
COMPLETE_TIMES = [(0.24, 0.85), (0.86, 1.08), (1.08, 1.38), (1.38, 1.54), (1.54, 1.85)]
EXPECTED_TIMES = {
    # Version 1 is the aligner of format 2.
    1: {COMPLETE: COMPLETE_TIMES, TRUNCATED: [(0.86, 1.08), (1.08, 1.38), (1.38, 1.84)]},
    2: {COMPLETE: COMPLETE_TIMES, TRUNCATED: [(0.86, 1.08), (1.08, 1.38), (1.38, 1.54)]},
    3: {COMPLETE: COMPLETE_TIMES, TRUNCATED: [(0.86, 1.08), (1.08, 1.38), (1.38, 1.54)]},
}
EXPECTED_READINGS = {
    1: {"911": ["nine hundred and eleven"], "$2.5": ["two dollars five"], "Dr.": ["doctor"]},
    3: {
        "911": [
            "nine hundred and eleven",
            "nine one one",
            "nine double one",
            "nine eleven",
            "nine hundred eleven",
        ],
        "Dr.": ["doctor"],
    },
}


@pytest.mark.parametrize("version", SUPPORTED_VERSIONS)
def test_word_times_match_version(version):
    model = acoustic.load(acoustic.ENGLISH)
    for (clip_id, text), expected_times in EXPECTED_TIMES[version].items():
        audio = read_audio(DEMO_DIRECTORY / "clips" / f"{clip_id}.mp4")
        alignment = align(model, audio, text.split(), "en", version)
        np.testing.assert_allclose([word[1:] for word in alignment.words], expected_times, atol=TOLERANCE)
        assert not alignment.doubt


@pytest.mark.parametrize(
    ("version", "list_readings"), [(1, list_version_1_readings), (ALIGNER_VERSION, list_line_readings)]
)
def test_readings_match_version(version, list_readings):
    expected = EXPECTED_READINGS[version]
    readings = [[" ".join(reading) for reading in word] for word in list_readings(list(expected))]
    assert readings == list(expected.values())
