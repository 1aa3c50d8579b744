"""Cues in a line's markup: final punctuation, hashtags, emoji, mentions, links, case and brackets."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import regex

from benchtool.cues.cue import Cue
from benchtool.cues.finding import Finding
from benchtool.cues.views import Categories, View, Words
from benchtool.datasets.words import EMOJI

MAX_MARK_COUNT = 5

# Tweet corpora are often published with a space after the #, and with placeholders for the rest.
_MARKS = {
    "links": regex.compile(r"(?:https?://|www\.)\S+|<url>|\bhttpurl\b", regex.IGNORECASE),
    "hashtags": regex.compile(r"(?<![\w&])# ?\p{L}\w*|<hashtag>"),
    "emoji": regex.compile(rf"{EMOJI.pattern}|\bemoji_\d+"),
    "mentions": regex.compile(r"(?<!\w)@\w+|<user>", regex.IGNORECASE),
}
_MARK_SUBSTRINGS = re.compile(r"[#@<_]|://|www|httpurl")
"""ASCII text in lower case has a mark only if it has one of these."""
_BRACKETS = re.compile(r"[<\[(*]")
_FINAL_PUNCTUATION = re.compile(r"[.!?…—–-]*$")
_TO_ASCII_PUNCTUATION = str.maketrans("。！？।؟", ".!?.?")
_TRAILING_CHARACTERS = " \"'”’)]」』\ufe0f\u200d"


def build_markup_cues(texts: Sequence[str]) -> Iterator[Cue]:
    """Each kind of mark is removed before the next is matched, so that no two cues count the same text."""
    texts = list(texts)
    rows = [
        row for row, text in enumerate(texts) if not text.isascii() or _MARK_SUBSTRINGS.search(text.lower())
    ]
    for name, pattern in _MARKS.items():
        matches: list[Sequence[str]] = [()] * len(texts)
        for row in rows:
            if marks := pattern.findall(texts[row]):
                matches[row] = [mark.lower().replace(" ", "") for mark in marks]
                texts[row] = pattern.sub("", texts[row])
        views: list[View] = [_categorize_counts(matches)]
        if len((mark_view := Words.from_tokens(matches)).vocabulary) > 1:
            views.append(mark_view)
        description = f"How many {name} the line has, and which."
        details = {"items_with": sum(map(bool, matches)), "per_item": sum(map(len, matches)) / len(matches)}
        yield Cue(Finding(name, "inherent", description, details=details), views)
    description = "The mark that the line ends in, such as ! or ?."
    yield Cue(
        Finding("punctuation", "inherent", description),
        [Categories.from_values(map(_classify_final_punctuation, texts))],
    )
    description = "How the line is typed: its case, and any brackets or markup."
    yield Cue(
        Finding("text_spelling", "inherent", description),
        [Categories.from_values(map(_classify_style, texts))],
    )


def _categorize_counts(matches: Sequence[Sequence[str]]) -> Categories:
    counts, codes = np.unique([min(len(marks), MAX_MARK_COUNT) for marks in matches], return_inverse=True)
    return Categories(
        codes,
        [f"{count} or more" if count == MAX_MARK_COUNT else str(count) for count in counts],
        ordered=True,
    )


def _classify_final_punctuation(text: str) -> str:
    match = _FINAL_PUNCTUATION.search(text.rstrip(_TRAILING_CHARACTERS)[-8:].translate(_TO_ASCII_PUNCTUATION))
    mark = match[0] if match else ""
    if "?" in mark or "!" in mark:
        return "?" * ("?" in mark) + "!" * ("!" in mark)
    if mark in ("", "."):
        return mark or "no mark"
    return "..." if mark[-1] in ".…" else "a dash"


def _classify_style(text: str) -> str:
    properties = {
        "upper case": text.isupper(),
        "lower-case start": text.lstrip()[:1].islower(),
        "brackets or markup": _BRACKETS.search(text),
    }
    return ", ".join(name for name, present in properties.items() if present) or "plain"
