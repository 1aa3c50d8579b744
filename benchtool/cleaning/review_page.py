"""The review page's data. From disk the page is read-only, and `review_server` makes it editable."""

import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

from benchtool.alignment.cuts import format_cut_name
from benchtool.alignment.driver import ClipLine
from benchtool.cleaning.corpus import TEXT_SOURCE_COLUMN, TRANSCRIBED
from benchtool.cleaning.editor import CutSnapshot
from benchtool.datasets.corpus import Corpus
from benchtool.digests import compute_digest

UrlBuilder = Callable[[ClipLine, str, Path], str]
"""Returns the URL of a line's file, given its kind ('picture', 'before' or 'after') and its path."""


def write_review_page(snapshot: CutSnapshot) -> Path:
    """Write the read-only page, beside the directory of its spectrograms."""
    from benchtool.report.page import write_page

    directory = snapshot.layout.spectrogram_directory
    path, workspace_root = directory.with_name(f"{directory.name}.html"), directory.parent.parent
    prefix = f"{workspace_root}{os.sep}"

    def build_url(_line: ClipLine, _kind: str, file_path: Path) -> str:
        """A URL inside the workspace is relative, so that the workspace can be moved."""
        if not str(file_path).startswith(prefix):
            return file_path.as_uri()
        return "../" + quote(str(file_path).removeprefix(prefix).replace(os.sep, "/"))

    command = shlex.join(["benchtool", "review", snapshot.corpus.name, "--workdir", str(workspace_root)])
    return write_page(
        path, "review.html", live=False, command=command, **build_page_context(snapshot, build_url)
    )


def build_page_context(snapshot: CutSnapshot, build_url: UrlBuilder) -> dict[str, Any]:
    """The template's variables. Clips to review come first, then those of low confidence."""
    corpus = snapshot.corpus.with_unlabelled()
    cards = {line: build_clip_card(snapshot, corpus, line, build_url) for line in snapshot.cuts}
    clips = sorted(
        filter(None, cards.values()), key=lambda card: (card["status"] == "ok", card["confidence"] or 0)
    )
    left_out = [
        (format_cut_name(line.key), line.path.name if line.clip else "", cut.status, cut.reason)
        for line, cut in snapshot.cuts.items()
        if not cards[line]
    ]
    return {
        "corpus": corpus,
        "method": snapshot.manifest.method,
        "data": {
            "clips": clips,
            "leftOut": left_out,
            "mutesAllPauses": snapshot.manifest.decisions.mute_pauses,
        },
    }


def build_clip_card(
    snapshot: CutSnapshot, corpus: Corpus, line: ClipLine, build_url: UrlBuilder
) -> dict[str, Any] | None:
    """The data from which review.js draws one clip. None if the line has no boundaries."""
    if not (line.clip and (editable := snapshot.get_editable_cut(line.key))):
        return None
    cut, clip, item = (
        snapshot.manifest.cuts_by_key[line.key],
        snapshot.get_clip(line),
        corpus.by_id.get(line.id),
    )
    revision = compute_digest(
        cut.status, cut.edited, editable.start, editable.end, editable.muted, editable.source_fingerprint
    )
    return {
        **{name: getattr(cut, name) for name in ("id", "part", "status", "reason", "edited")},
        **{
            name: getattr(editable, name)
            for name in ("start", "end", "confidence", "laughter", "muted", "words")
        },
        "original": snapshot.get_original_boundaries(line.key),
        "revision": revision[:12],
        "name": format_cut_name(line.key),
        "file": line.path.name,
        "text": item.text if item and line.part == "utterance" else " ".join(line.tokens),
        "transcribed": bool(item and item.meta.get(TEXT_SOURCE_COLUMN) == TRANSCRIBED),
        "offset": line.offset,
        "seconds": editable.source_duration,
        "picture": build_url(line, "picture", snapshot.layout.get_spectrogram_path(line)),
        "before": [build_url(line, "before", line.clip.files[-1]), bool(line.clip.video)],
        "after": [build_url(line, "after", clip.files[-1]), bool(clip.video)] if cut.is_kept else None,
    }
