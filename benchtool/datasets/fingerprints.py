"""The fingerprints of a cleaned dataset's inputs, which show whether it is out of date."""

from collections.abc import Callable, Mapping
from pathlib import Path

from benchtool.datasets.corpus import Clip, Corpus
from benchtool.datasets.layout import (
    CUTS_FILE,
    LEGACY_DECISIONS_FILE,
    MANIFEST_FILE,
    WORDS_FILE,
    get_media_directory,
)
from benchtool.digests import Fingerprints, compute_digest, compute_file_digest

SourceDigests = Mapping[str, str | None]
"""The digest of each source clip, by `get_clip_key`. None for a clip that was never on disk."""


def compute_source_fingerprints(raw: Corpus, source_digests: SourceDigests) -> Fingerprints:
    """What a cleaned dataset takes from `raw`."""
    items, official = [*raw.utterances, *raw.unlabelled], raw.official
    clip_digests = [
        [clip and source_digests[get_clip_key(raw, clip)] for clip in (item.clip, item.context_clip)]
        for item in items
    ]
    return {
        "source's rows": compute_digest(raw.lines_digest, raw.left_out, [item.words for item in items]),
        "source's metadata": compute_digest([item.meta for item in items], raw.groups),
        "source's split": compute_digest(official and not official.is_imported and official.folds),
        "source's clips": compute_digest(clip_digests),
    }


def compute_edit_fingerprints(directory: Path) -> Fingerprints:
    """The options and the cut list of the cleaned dataset in `directory`."""
    return {"options": compute_options_digest(directory), "cut list": compute_cut_list_digest(directory)}


def compute_options_digest(directory: Path) -> str:
    has_manifest = (directory / MANIFEST_FILE).is_file()
    return _compute_files_digest(directory / (MANIFEST_FILE if has_manifest else LEGACY_DECISIONS_FILE))


def compute_cut_list_digest(directory: Path) -> str:
    return _compute_files_digest(directory / CUTS_FILE, directory / WORDS_FILE)


def compute_source_digests(raw: Corpus, load_recorded: Callable[[], SourceDigests]) -> dict[str, str | None]:
    """A deleted clip keeps its recorded digest. `load_recorded` is called only if a clip is not on disk."""
    items = (*raw.utterances, *raw.unlabelled)
    clips = (clip for item in items for clip in (item.clip, item.context_clip) if clip)
    digests = {get_clip_key(raw, clip): clip.compute_digest() for clip in clips}
    recorded = {} if all(digests.values()) else load_recorded()
    return {key: digest or recorded.get(key) for key, digest in digests.items()}


def get_clip_key(raw: Corpus, clip: Clip) -> str:
    """Identify a clip by its path relative to the source, which survives a move and the clip's deletion."""
    if raw.folder and clip.audio.parent == get_media_directory(raw.folder):
        return compute_digest(clip.audio.name, clip.span)
    path = str(clip.audio)
    for prefix in (raw.source.path, str(Path(raw.source.path).parent)):
        if path.startswith(prefix):
            return compute_digest(path.removeprefix(prefix), clip.span)
    return compute_digest(path, clip.span)


def _compute_files_digest(*paths: Path) -> str:
    return compute_digest([compute_file_digest(path) for path in paths if path.is_file()])
