"""Tokenisation, shared by alignment, features, audits and splits."""

import html
import re
from typing import NamedTuple

import regex

UNSPACED = ("zh", "ja")
"""Languages that put no space between words."""

_MARKUP = re.compile(r"</?(?:i|b|u|em|strong|font|br)\b[^<>]*>", re.IGNORECASE)
_STAGE_DIRECTION = re.compile(r"\([^()]*\):?|\[[^\[\]]*\]:?")
# Õ is a Mac Roman apostrophe read as Latin-1; the €™ forms are a UTF-8 one read as a Windows code page.
_APOSTROPHE = re.compile(r"(?<=[A-Za-z])Õ(?=[a-z])|\w€™|['’‘\x91\x92]+")
_JOINING_PUNCTUATION = re.compile(r"(\.{2,}|…|-{2,}|[—–])(?=\w)")
_HAN = re.compile(r"[\u3400-\u9fff]")
_WORD = r"[\p{L}\p{N}][\p{L}\p{M}\p{N}]*(?:'[\p{L}\p{N}][\p{L}\p{M}\p{N}]*)*"
_SPOKEN_WORD = regex.compile(r"[\p{L}\p{N}]|^&$")
_WRITTEN_WORD = regex.compile(r"[\p{L}\p{N}\p{Emoji_Presentation}\p{Extended_Pictographic}]|^&$")
EMOJI = regex.compile(r"(?![©®™])[\p{Emoji_Presentation}\p{Extended_Pictographic}]")
_TERM = regex.compile(f"{_WORD}|{EMOJI.pattern}")
_ASCII_TERM = re.compile(r"[a-z0-9]+(?:'[a-z0-9]+)*")
_NEEDS_CLEANUP = re.compile(r"[&<(\[]|''")
"""In ASCII text: an entity, markup, a stage direction or repeated apostrophes."""
# Japanese has no spaces. A word mostly starts where kanji, katakana or Latin letters start, or stop.
_JAPANESE = regex.compile(r"\p{Han}+|[\p{Katakana}ー]+|\p{Hiragana}+")


class Writing(NamedTuple):
    """The conventions of a corpus's text that affect tokenisation."""

    language: str = "en"
    transcript: bool = True
    """Whether it transcribes speech: bracketed text is then a stage direction, and an emoji is no word."""


TRANSCRIPT = Writing()


def split_words(text: str, writing: Writing = TRANSCRIPT) -> list[str]:
    """The words of `text`, with their punctuation. Markup is removed, and apostrophes are normalised."""
    words: list[str] = []
    prefix, is_word = "", (_SPOKEN_WORD if writing.transcript else _WRITTEN_WORD).search
    separator = "" if writing.transcript or writing.language in UNSPACED else " "
    for token in _split_tokens(text, writing):
        if is_word(token):
            words.append(prefix + token)
            prefix = ""
        elif words:
            words[-1] += separator + token
        else:
            prefix += token + separator
    return words or ([] if writing.transcript else prefix.split())


def extract_terms(text: str, writing: Writing = TRANSCRIPT) -> list[str]:
    """The words and emoji in lower case and without punctuation, for counting."""
    if text.isascii() and not _NEEDS_CLEANUP.search(text):
        return _ASCII_TERM.findall(text.lower())  # The same result, without six more passes.
    return _TERM.findall(" ".join(_split_tokens(text, writing)).lower())


def _split_tokens(text: str, writing: Writing) -> list[str]:
    text = _APOSTROPHE.sub("'", _MARKUP.sub("", html.unescape(text)))
    # A line that is bracketed from end to end is an aside, not a direction.
    if writing.transcript and _SPOKEN_WORD.search(spoken_text := _STAGE_DIRECTION.sub(" ", text)):
        text = spoken_text
    text = _JOINING_PUNCTUATION.sub(r"\1 ", text)
    if writing.language == "ja":
        text = _JAPANESE.sub(r" \g<0> ", text)
    elif _HAN.search(text):
        import rjieba

        text = " ".join(rjieba.cut(text))
    return text.split()
