"""The data files of a release: write them, rebuild a dataset from them, and compare the result."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple, Self

from benchtool import __version__
from benchtool.alignment.cuts import Cut, CutKey, format_cut_name, read_cuts, write_cuts
from benchtool.alignment.driver import ClipLine
from benchtool.cleaning.corpus import list_dropped_columns
from benchtool.cleaning.decisions import Decisions
from benchtool.cleaning.editor import CutSnapshot
from benchtool.cleaning.edits import apply_cut_list
from benchtool.cleaning.manifest import COLUMNS_ONLY
from benchtool.datasets.corpus import Corpus
from benchtool.datasets.fingerprints import get_clip_key
from benchtool.datasets.layout import CUTS_FILE
from benchtool.datasets.readers import READERS
from benchtool.datasets.service import has_generated_ids, rename_items
from benchtool.datasets.service.split_store import find_stored_split, load_split
from benchtool.datasets.split import Split
from benchtool.datasets.tables import read_table, write_table
from benchtool.digests import compute_digest
from benchtool.errors import BenchtoolError, format_list
from benchtool.splits.service import STANDARD_SPLITS, load_split_by_name, save_external_split

RELEASE_FILE, CHECKSUMS_FILE = "release.json", "checksums.csv"
_CHECKSUM_COLUMNS = ("id", "part", "audio_sha256", "source_digest")


@dataclass(frozen=True)
class ReleaseOptions:
    """The options of `clean` that a release fixes."""

    video: bool
    frame_size: tuple[int, int]
    mute_pauses: bool
    drop: tuple[str, ...]
    transcribe: str | None
    transcripts: dict[str, str]


@dataclass(frozen=True)
class ReleaseManifest:
    """release.json."""

    dataset: str
    benchtool: str
    source: str
    """The name of a built-in reader, or the file name of the table."""
    read_with: dict[str, Any]
    rows: str
    """A digest of the source's ids, texts and labels."""
    method: str
    options: ReleaseOptions
    splits: list[str]
    item_digests: dict[str, str] = field(default_factory=dict)
    """For a table with no id column, a digest of each item's text, context and clip name."""


class Checksum(NamedTuple):
    audio_sha256: str
    source_digest: str


@dataclass(frozen=True)
class RebuildComparison:
    """How a dataset compares with the release that it was rebuilt from."""

    clips: int
    differs: dict[str, str]
    """The release's clips that were not rebuilt to the same audio, with the cause."""
    splits: dict[str, str]
    """For each of the release's splits, 'same' or how it differs."""
    same_rows: bool
    """Whether the source has the ids, texts and labels that the release was made from."""

    @property
    def is_same(self) -> bool:
        return self.same_rows and not self.differs and set(self.splits.values()) <= {"same"}


@dataclass(frozen=True)
class ReleaseData:
    """The contents of a release, read completely before the workspace is changed."""

    name: str
    manifest: ReleaseManifest
    cuts: dict[CutKey, Cut]
    checksums: dict[CutKey, Checksum]
    splits: list[Split]

    @classmethod
    def read(cls, directory: Path, manifest: ReleaseManifest) -> Self:
        has_clips = manifest.method != COLUMNS_ONLY
        rows = read_table(directory / CHECKSUMS_FILE, _CHECKSUM_COLUMNS).rows if has_clips else []
        checksums = {
            (row["id"], row["part"]): Checksum(row["audio_sha256"], row["source_digest"]) for row in rows
        }
        splits = [load_split(directory, name) for name in manifest.splits]
        return cls(
            directory.name, manifest, read_cuts(directory / CUTS_FILE) if has_clips else {}, checksums, splits
        )

    def adopt_item_ids(self, raw: Corpus) -> Corpus:
        """Apply the release's ids to a table with no id column. They may not be row numbers."""
        if not has_generated_ids(raw) or raw.lines_digest == self.manifest.rows:
            return raw
        if not self.manifest.item_digests:
            self._check_same_ids(raw)
            return raw
        new_ids = _match_item_ids(_compute_item_digests(raw), self.manifest.item_digests)
        if not (changed_ids := [old_id for old_id, new_id in new_ids.items() if old_id != new_id]):
            return raw
        if renamed_corpus := rename_items(raw, new_ids):
            return renamed_corpus
        raise BenchtoolError(
            f"{raw.name} has no id column, and the release {self.name} has other ids for its items "
            f"{format_list(changed_ids, 3)}. Ids can be changed only for a table file that has no "
            "cuts, splits or features yet. Read the file as a new dataset, with --name or another --workdir.",
            add=["--name", f"{raw.name}-2"],
        )

    def build_decisions(self, raw: Corpus) -> Decisions:
        """The release's options and cuts, which replace all earlier ones."""
        options = self.manifest.options
        options = replace(options, drop=tuple(name for name in options.drop if name in raw.columns))
        decisions = Decisions(**vars(options))
        if self.manifest.method == COLUMNS_ONLY:
            return decisions
        return apply_cut_list(decisions, self.cuts, {}, ClipLine.list_from_corpus(raw), self.name)

    def finish_rebuild(self, snapshot: CutSnapshot) -> RebuildComparison:
        """Store the release's splits in the rebuilt dataset, and compare it with the release."""
        corpus, cuts, checksums = snapshot.corpus, snapshot.manifest.cuts_by_key, _compute_checksums(snapshot)
        assert corpus.raw
        differences = {}
        for key, expected in self.checksums.items():
            if key not in checksums:
                differences[format_cut_name(key)] = cuts[key].reason if key in cuts else "not in your table"
            elif checksums[key].audio_sha256 != expected.audio_sha256:
                is_same_source = checksums[key].source_digest == expected.source_digest
                reason = (
                    "other audio from the same source file" if is_same_source else "your source file differs"
                )
                differences[format_cut_name(key)] = reason
        splits = {split.name: self._adopt_split(corpus, split) for split in self.splits}
        return RebuildComparison(
            len(self.checksums), differences, splits, corpus.raw.lines_digest == self.manifest.rows
        )

    def _check_same_ids(self, raw: Corpus) -> None:
        """Without item digests, the row numbers can be the release's ids only if both sets are equal."""
        split_ids = {
            item_id
            for split in self.splits
            for fold in split.folds
            for ids in fold.values()
            for item_id in ids
        }
        release_ids = {item_id for item_id, _ in self.cuts} or split_ids
        ids = (raw.with_unlabelled() if self.cuts else raw).by_id.keys()
        if release_ids and (unshared_ids := sorted(release_ids ^ ids)):
            raise BenchtoolError(
                f"{raw.name} has no id column, so its ids are row numbers, and those of the release "
                f"{self.name} differ ({format_list(unshared_ids, 3)}). Its cuts and splits would apply to "
                "other items. Add an id column with the release's ids, or ask its author to run "
                "benchtool release again."
            )

    def _adopt_split(self, corpus: Corpus, split: Split) -> str:
        """Store `split`, unless an equal standard split or a user-created split has its name.

        Returns its entry in `RebuildComparison.splits`.
        """
        assert corpus.folder
        stored_split = find_stored_split(corpus.folder, split.name)
        metadata = stored_split.about if stored_split else {"standard": True}
        try:
            if not (metadata.get("standard") or metadata.get("release")):
                return (
                    "same"
                    if load_split_by_name(corpus, split.name).folds == split.folds
                    else "your own is kept"
                )
            is_standard = stored_split and metadata.get("standard") and split.name in STANDARD_SPLITS
            if not (is_standard and load_split_by_name(corpus, split.name).folds == split.folds):
                metadata = {"method": "imported", "origin": [self.name], "release": self.manifest.dataset}
                metadata |= {key: value for key, value in split.about.items() if key == "balanced_on"}
                save_external_split(corpus, replace(split, about=metadata))
        except BenchtoolError:
            return "your own is kept"
        return (
            "same"
            if split.restrict_to(corpus.by_id).folds == split.folds
            else "lacks the items that you lack"
        )


def build_release_manifest(snapshot: CutSnapshot, split_names: Sequence[str]) -> ReleaseManifest:
    """The manifest of a release of `snapshot`, with local paths reduced to file names."""
    raw, decisions = snapshot.corpus.raw, snapshot.manifest.decisions
    assert raw
    method, separator, model = snapshot.manifest.method.partition(" with ")
    return ReleaseManifest(
        dataset=snapshot.corpus.name,
        benchtool=__version__,
        source=raw.source.reader if raw.source.reader in READERS else _strip_directory(raw.source.path),
        read_with=raw.source.options,
        rows=raw.lines_digest,
        method=method + separator + _strip_directory(model),
        options=ReleaseOptions(
            video=decisions.video,
            frame_size=decisions.frame_size,
            mute_pauses=decisions.mute_pauses,
            drop=tuple(list_dropped_columns(raw, snapshot.corpus)),
            transcribe=decisions.transcribe and _strip_directory(decisions.transcribe),
            transcripts=decisions.transcripts,
        ),
        splits=list(split_names),
        item_digests=_compute_item_digests(raw) if has_generated_ids(raw) else {},
    )


def write_release_cuts(directory: Path, snapshot: CutSnapshot) -> list[Cut]:
    """Write the cut list and the checksums, if the dataset has clips. Returns the cuts as written."""
    cuts = snapshot.manifest.cuts
    if path := snapshot.manifest.decisions.alignments:  # `Cut.reason` may contain this path.
        cuts = [replace(cut, reason=cut.reason.replace(path, _strip_directory(path))) for cut in cuts]
    if cuts:
        write_cuts(directory, cuts)
        rows = ((*key, *checksum) for key, checksum in _compute_checksums(snapshot).items())
        write_table(directory / CHECKSUMS_FILE, _CHECKSUM_COLUMNS, rows)
    return cuts


def _strip_directory(value: str) -> str:
    return PureWindowsPath(value).name if PureWindowsPath(value).root else value


def _compute_checksums(snapshot: CutSnapshot) -> dict[CutKey, Checksum]:
    assert snapshot.corpus.raw
    return {
        line.key: Checksum(
            hashlib.sha256(snapshot.get_clip(line).audio.read_bytes()).hexdigest(),
            snapshot.manifest.source_digests.get(get_clip_key(snapshot.corpus.raw, line.clip)) or "",
        )
        for line, cut in snapshot.cuts.items()
        if line.clip and cut.is_kept
    }


def _compute_item_digests(raw: Corpus) -> dict[str, str]:
    return {
        item.id: compute_digest(item.text, item.context, item.clip and (item.clip.audio.name, item.clip.span))
        for item in raw.with_unlabelled().utterances
    }


def _match_item_ids(digests: Mapping[str, str], release_digests: Mapping[str, str]) -> dict[str, str]:
    """The new id of each item. Items with equal digests are matched in table order."""
    groups = defaultdict[str, tuple[list[str], list[str]]](lambda: ([], []))
    for index, digests_by_id in enumerate((digests, release_digests)):
        for item_id, digest in digests_by_id.items():
            groups[digest][index].append(item_id)
    new_ids: dict[str, str] = {}
    for ids, release_ids in groups.values():
        new_ids.update(zip(ids, ids if set(ids) <= set(release_ids) else release_ids, strict=False))
    if all(old_id == new_id for old_id, new_id in new_ids.items()):
        # No row has moved, so an unmatched row was edited in place and keeps its id.
        return {item_id: item_id for item_id in digests}
    unused_ids = (str(number) for number in count() if str(number) not in release_digests)
    return {item_id: new_ids.get(item_id) or next(unused_ids) for item_id in digests}
