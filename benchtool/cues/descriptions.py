"""Short plain descriptions of cues, which the terminal and the pages print beside their names."""

import re

_BUILT_IN_DESCRIPTIONS = {
    "audio_tail": "laughter after the line",
    "audio_head": "sound before the line",
    "audio_pauses": "pauses between words",
    "bandwidth": "audio bandwidth",
    "duration": "clip length",
    "media_format": "file format",
    "speech": "timbre and loudness of the voice",
    "transcript_mismatch": "clips that do not match their text",
    "words": "the words of the line",
    "context": "the words of the preceding lines",
    "text_length": "word count",
    "context_length": "number of preceding lines",
    "text_spelling": "letter case and markup",
    "punctuation": "final punctuation mark",
    "mentions": "@user names",
    "links": "URLs",
    "id_pattern": "form of the item id",
    "id_family": "format of the item id",
    "id_prefix": "first part of the item id",
    "media_path": "file path",
    "row_order": "position in the table",
    "duplicates": "repeated items",
    "split_overlap": "overlap of training and test items",
}
_COLUMN_CUE_TEMPLATES = {
    r"column_pairs": "two columns together",
    r"(.+)_spelling": "formatting of {}",
    r"(.+)_missing": "whether {} is empty",
    r"(.+)_mismatch": "whether the {} columns differ",
}


def describe_cue(name: str, kind: str | None = None) -> str:
    """Return a short noun phrase for the cue `name`, or "" if the name needs none or is the user's.

    Pass the cue's `kind` if it is known: a "metadata" column may have the name of a built-in cue.
    """
    name = name.removesuffix("_derived")
    if kind != "metadata" and name in _BUILT_IN_DESCRIPTIONS:
        return _BUILT_IN_DESCRIPTIONS[name]
    for pattern, template in _COLUMN_CUE_TEMPLATES.items():
        if kind in (None, "metadata") and (match := re.fullmatch(pattern, name)):
            return template.format(*match.groups())
    return ""


def format_described_cue(name: str, kind: str | None = None) -> str:
    """Return `name` with its description, if it has one: 'audio_tail (laughter after the line)'."""
    description = describe_cue(name, kind)
    return f"{name} ({description})" if description else name
