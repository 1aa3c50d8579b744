"""The cuts, folds and balanced ids that benchtool ships for a known dataset: `clean --cuts reference`.

A reference is a release without text. scripts/make_reference.py writes it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from benchtool.alignment.cuts import Cut, format_cut_name
from benchtool.alignment.driver import ClipLine
from benchtool.cleaning.decisions import Decisions
from benchtool.cleaning.editor import CutSnapshot
from benchtool.datasets.corpus import Corpus
from benchtool.datasets.split import Fold, Split
from benchtool.digests import compute_digest
from benchtool.errors import BenchtoolError, format_list

REFERENCE_KEYWORD = "reference"
"""The value of `cuts` that selects the reference."""
REFERENCE_DIRECTORY = Path(__file__).with_name("references")


@dataclass(frozen=True)
class Reference:
    """The record in `REFERENCE_DIRECTORY`, named after the dataset's reader."""

    dataset: str
    version: int
    """Increment it when a cut, a fold or a balanced id changes."""
    method: str
    aligner_version: int
    rows: str
    """One digest of all ids, texts and labels. A digest for each row would disclose its label."""
    transcript_digests: dict[str, str]
    """By item id."""
    cuts: list[Cut]
    """The utterances' cuts. The text of each word is empty."""
    folds: list[Fold]
    """Sorted ids under 'train', 'valid', 'test' and 'test_balanced'."""
    balanced_on: list[str]

    @classmethod
    def from_snapshot(cls, snapshot: CutSnapshot, balanced_split: Split, version: int) -> Self:
        """The reference of a dataset that one version of the built-in aligner cut, with no edits."""
        raw, manifest = snapshot.corpus.raw, snapshot.manifest
        assert raw
        cuts = {line: cut for line, cut in snapshot.cuts.items() if cut.is_kept and cut.part == "utterance"}
        aligner_versions = {manifest.clips_by_key[line.key].plan.aligner_version for line in cuts}
        if len(aligner_versions) > 1 or not (aligner_version := aligner_versions.pop()):
            raise BenchtoolError(
                f"A reference needs unedited cuts from one version of the built-in aligner. "
                f"Clean {raw.name} again with --reset."
            )
        return cls(
            dataset=raw.source.reader,
            version=version,
            method=f"model-made, {manifest.method}",
            aligner_version=aligner_version,
            rows=raw.lines_digest,
            transcript_digests={line.id: _compute_transcript_digest(line) for line in cuts},
            cuts=[_replace_word_texts(cut, [""] * len(cut.words)) for cut in cuts.values()],
            folds=[{part: sorted(ids) for part, ids in fold.items()} for fold in balanced_split.folds],
            balanced_on=balanced_split.about["balanced_on"],
        )

    @property
    def name(self) -> str:
        return f"{self.dataset} reference {self.version}"

    def build_decisions(self, decisions: Decisions, lines: Sequence[ClipLine]) -> Decisions:
        """Replace all cuts of `decisions`. A cut gets its words' text if its line has the same transcript."""
        tokens_by_key = {
            line.key: line.tokens
            for line in lines
            if self.transcript_digests.get(line.id) == _compute_transcript_digest(line)
        }
        cuts = [
            _replace_word_texts(cut, tokens_by_key[cut.key]) if cut.key in tokens_by_key else cut
            for cut in self.cuts
        ]
        return replace(decisions.with_built_in_aligner(), cuts=[], reference=self.name, reference_cuts=cuts)


@dataclass(frozen=True)
class ReferenceComparison:
    """How a cleaned dataset compares with the reference that it follows."""

    name: str
    listed_count: int
    accepted_count: int
    """The clips that have the reference's cut."""
    differs: dict[str, str]
    """The cause for each clip that is on disk, or in the dataset, and does not have the reference's cut."""
    splits: str | None = None
    """What was stored of the reference's folds and balanced ids. None without `cuts="reference"`."""

    @classmethod
    def from_snapshot(cls, snapshot: CutSnapshot, splits: str | None) -> Self | None:
        decisions, accepted_count, differs = snapshot.manifest.decisions, 0, {}
        if not decisions.reference:
            return None
        for line, cut in snapshot.cuts.items():
            if cut.status == "missing":
                continue
            if cause := _find_difference(snapshot, line, cut):
                differs[format_cut_name(line.key)] = cause
            else:
                accepted_count += 1
        return cls(decisions.reference, len(decisions.reference_cuts), accepted_count, differs, splits)


def get_reference_path(raw: Corpus) -> Path:
    paths = {path.stem: path for path in REFERENCE_DIRECTORY.glob("*.json")}
    if raw.source.reader not in paths:
        raise BenchtoolError(
            f"There are no reference cuts for {raw.name}, only for {format_list(sorted(paths))}. Omit --cuts "
            f"to align its clips. For a file or directory of that name, write --cuts ./{REFERENCE_KEYWORD}."
        )
    return paths[raw.source.reader]


def _find_difference(snapshot: CutSnapshot, line: ClipLine, cut: Cut) -> str:
    """Why `cut` is not the reference's cut of `line`, or an empty string."""
    if cut.edited not in ("", "checked"):
        return f"{cut.edited} by a person"
    if not cut.is_kept:
        return cut.status
    record = snapshot.manifest.clips_by_key[line.key]
    if (record.overridden_plan or record.plan).is_reference:
        return ""
    if not (listed_cut := snapshot.manifest.decisions.reference_cuts_by_key.get(line.key)):
        return "aligned, since the reference does not list it"
    if listed_cut.tokens != line.tokens:
        return "aligned, since its transcript differs"
    return "aligned, since its audio differs" if line.is_on_disk else "kept, since its source clip is deleted"


def _compute_transcript_digest(line: ClipLine) -> str:
    return compute_digest(line.part, line.tokens)[:12]


def _replace_word_texts(cut: Cut, texts: Sequence[str]) -> Cut:
    words = tuple(word._replace(text=text) for word, text in zip(cut.words, texts, strict=True))
    return replace(cut, words=words)
