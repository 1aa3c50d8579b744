import pytest

from benchtool.cues.clips import CLIP_CUES
from benchtool.cues.descriptions import describe_cue, format_described_cue


@pytest.mark.parametrize(
    ("name", "kind", "expected"),
    [
        ("audio_tail", None, "audio_tail (laughter after the line)"),
        ("speaker", None, "speaker"),
        ("end_time_spelling", "metadata", "end_time_spelling (formatting of end_time)"),
        ("text_spelling", None, "text_spelling (letter case and markup)"),
        ("duration", "metadata", "duration"),
        ("duration_derived", "inherent", "duration_derived (clip length)"),
        ("british_spelling", "inherent", "british_spelling"),
    ],
)
def test_only_built_in_and_derived_cues_are_described(name, kind, expected):
    assert format_described_cue(name, kind) == expected


def test_every_clip_cue_has_a_description():
    assert [name for name, (kind, _) in CLIP_CUES.items() if not describe_cue(name, kind)] == []
