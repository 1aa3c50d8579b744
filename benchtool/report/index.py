"""The entries of the index page: each page of a reports directory, with its summary and attachments."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from benchtool import files

INDEX_FILE = "index.html"
GENERATOR_TAG = '<meta name="generator" content="benchtool">'

FORMAT_NAMES = {".tex": "LaTeX", ".md": "Markdown", ".json": "JSON", ".csv": "CSV", ".pdf": "PDF plot"}
_PREFIX_LENGTH = 30_000


class IndexSection(NamedTuple):
    heading: str
    description: str


_AUDITS = IndexSection(
    "Dataset audits",
    "The shortcuts: properties of the items that predict the label but are not the task.",
)
_REVIEWS = IndexSection("Cuts", "Each clip before and after it was cut to its words.")
_SPLITS = IndexSection("Splits", "Test items on which a shortcut does not help, with the evidence.")
_LEADERBOARDS = IndexSection("Leaderboards", "The models' scores, beside simple baselines.")
_MODEL_AUDITS = IndexSection("Model audits", "Whether one model relies on a shortcut.")
_DEBIASING = IndexSection("Debiasing", "Whether training against a shortcut helps.")
_OTHER_PAGES = IndexSection("Other pages", "")
_SECTION_ORDER = (_AUDITS, _REVIEWS, _SPLITS, _LEADERBOARDS, _MODEL_AUDITS, _DEBIASING, _OTHER_PAGES)
_SECTIONS_BY_STEM_PATTERN = {
    r".+-r-review": _REVIEWS,
    r"audit-.+": _AUDITS,
    r"model-audit-.+": _MODEL_AUDITS,
    r"debias-.+": _DEBIASING,
    r".+-split-.+": _SPLITS,
    r".+": _LEADERBOARDS,  # The user chooses a leaderboard's name.
}


@dataclass(frozen=True)
class IndexEntry:
    file_name: str
    title: str
    summary: str
    section: IndexSection
    modification_time: float
    attachments: dict[str, str] = field(default_factory=dict)
    """The link text of each related file, by its path relative to the reports directory."""


def is_indexed(directory: Path) -> bool:
    """Whether `directory` is a workspace's reports directory, and has no index.html of the user's."""
    index_path = directory / INDEX_FILE
    return (
        (directory.parent / "datasets").is_dir()
        and directory.name == "reports"
        and (not index_path.exists() or GENERATOR_TAG in _read_prefix(index_path))
    )


def list_index_entries(directory: Path) -> tuple[list[IndexEntry], list[str]]:
    """The pages, and the unattached files. A file belongs to the page whose stem is its longest prefix."""
    entries = {}
    for path in files.list_finished_files(directory, ".html"):
        if path.name != INDEX_FILE:
            markup = _read_prefix(path)
            title = _extract_text(r"<title>(.*?)(?: · benchtool)?</title>", markup) or path.stem
            summary = _extract_text(r'<p class="lead[^>]*>(.*?)</p>', markup)
            section = _get_section(path.stem) if GENERATOR_TAG in markup else _OTHER_PAGES
            entries[path.stem] = IndexEntry(path.name, title, summary, section, path.stat().st_mtime)
    unattached_paths = []
    for path in (*files.list_finished_files(directory, ""), *sorted(directory.glob("*/[!.]*.pdf"))):
        relative_path = path.relative_to(directory).as_posix()
        if path.is_file() and path.suffix != ".html":
            stems = [
                stem for stem in entries if relative_path.startswith((f"{stem}.", f"{stem}-", f"{stem}/"))
            ]
            if page_stem := max(stems, key=len, default=None):
                format_name = FORMAT_NAMES.get(path.suffix) if path.stem == page_stem else None
                link_text = format_name or path.name.removeprefix(f"{page_stem}-")
                entries[page_stem].attachments[relative_path] = link_text
            else:
                unattached_paths.append(relative_path)
    return list(entries.values()), unattached_paths


def group_by_section(entries: Sequence[IndexEntry]) -> dict[IndexSection, list[IndexEntry]]:
    """The non-empty sections in reading order, each with its newest page first."""
    newest_first = sorted(entries, key=lambda entry: -entry.modification_time)
    sections = {
        section: [entry for entry in newest_first if entry.section == section] for section in _SECTION_ORDER
    }
    return {section: section_entries for section, section_entries in sections.items() if section_entries}


def _get_section(stem: str) -> IndexSection:
    return next(
        section
        for pattern, section in _SECTIONS_BY_STEM_PATTERN.items()
        if re.fullmatch(pattern, stem, re.DOTALL)
    )


def _read_prefix(path: Path) -> str:
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.read(_PREFIX_LENGTH)


def _extract_text(pattern: str, markup: str) -> str:
    """The first group of `pattern` in `markup`, without tags or entities."""
    match = re.search(pattern, markup, re.DOTALL)
    return html.unescape(re.sub(r"<[^>]*>", "", match[1])).strip() if match else ""
