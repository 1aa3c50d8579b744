"""The parts of a data card that exports and releases share, in Markdown, and a directory's checksums."""

import hashlib
import re
from collections import Counter
from pathlib import Path

from benchtool import files
from benchtool.datasets.corpus import Corpus
from benchtool.datasets.readers.dataset_card import CARD_FILE
from benchtool.errors import format_list
from benchtool.publishing import citations
from benchtool.publishing.publication import Publication

CHECKSUMS_FILE = "SHA256SUMS"


def format_code(text: object) -> str:
    """A user's text as inline code, in which no character is markup."""
    text = " ".join(str(text).split())
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def format_facts(corpus: Corpus) -> str:
    """A list that describes the items and their labels."""
    labels = [utterance.label for utterance in corpus.utterances]
    counts, task = Counter(labels), f"scores from {min(labels):g} to {max(labels):g}"
    if corpus.task.classes:
        task = format_list(
            (f"{format_code(name)} ({counts[index]:,})" for index, name in enumerate(corpus.task.classes)), 50
        )
    lines = [f"Items: {corpus.coverage}{', all synthetic' * corpus.synthetic}.", f"Labels: {task}."]
    lines.append(f"Language: {format_code(corpus.language)}.")
    if corpus.cleaned_from:
        dropped_columns = (
            format_list(
                (format_code(column) for column in corpus.known_columns if column not in corpus.columns), 50
            )
            or "none"
        )
        lines.append(f"Cleaned from {format_code(corpus.cleaned_from)}. Columns dropped: {dropped_columns}.")
    if transcribed_count := sum(
        utterance.meta.get("text_source") == "model-transcribed" for utterance in corpus.utterances
    ):
        lines.append(f"The text of {transcribed_count:,} items is model-transcribed.")
    return "".join(f"- {line}\n" for line in lines)


def format_terms_and_citations(corpus: Corpus, publication: Publication | None = None) -> str:
    terms, bibtex = citations.get_terms(corpus), citations.format_bibtex(corpus, publication)
    if publication and publication.license:
        terms = f"The files of this release are licensed under {format_code(publication.license)}. {terms}"
    return f"## Terms\n\n{terms}\n\n## Citing\n\n```bibtex\n{bibtex}```\n"


def _compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_checksums(directory: Path) -> dict[str, str]:
    """The SHA-256 of each file in and under `directory`, by its relative path.

    The card is omitted, so that its owner can edit it.
    """
    return {
        path.relative_to(directory).as_posix(): _compute_sha256(path)
        for path in sorted(directory.rglob("*"))
        if path.is_file() and path != directory / CARD_FILE
    }


def write_checksums(directory: Path) -> None:
    """Write the list that `sha256sum -c SHA256SUMS` checks."""
    files.write_text(
        directory / CHECKSUMS_FILE,
        "".join(f"{checksum}  {name}\n" for name, checksum in compute_checksums(directory).items()),
    )
