"""The user's options for a cleaned dataset, and the cuts that a list or a person fixed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

from benchtool.alignment.cuts import Cut, CutKey, get_export_name
from benchtool.alignment.driver import ClipLine
from benchtool.alignment.imported import AlignmentFiles
from benchtool.datasets.corpus import Word
from benchtool.errors import BenchtoolError
from benchtool.media.encode import FRAME_SIZE


class ImportedWords(NamedTuple):
    """Another aligner's output for one line."""

    id: str
    part: str
    words: list[Word] | str
    """A string is the reason why they cannot be read."""


@dataclass(frozen=True)
class Decisions:
    """They apply to every later `clean`, until the user changes them."""

    video: bool = True
    frame_size: tuple[int, int] = FRAME_SIZE
    mute_pauses: bool = False
    drop: tuple[str, ...] | None = None
    """None drops the columns that the audit flags."""
    alignments: str | None = None
    """The path that `word_times` were read from. None selects the built-in aligner."""
    word_times: list[ImportedWords] = field(default_factory=list)
    cut_list: str | None = None
    """The name of the list that `cuts` came from."""
    cuts: list[Cut] = field(default_factory=list)
    """The fixed cuts. Their words have the times from before any boundary was moved."""
    transcribe: str | None = None
    """The Whisper model that transcribes the clips that have no text."""
    transcripts: dict[str, str] = field(default_factory=dict)
    """Its output, by item id."""
    reference: str | None = None
    """The name and version of the reference that `reference_cuts` came from."""
    reference_cuts: list[Cut] = field(default_factory=list)
    """Each replaces the aligner for a line that has its transcript and its audio. `cuts` override them."""

    def __post_init__(self) -> None:
        if any(side % 2 or not 16 <= side <= 4096 for side in self.frame_size):
            raise BenchtoolError(
                f"frame_size must have an even width and height from 16 to 4096, got {self.frame_size}."
            )

    @cached_property
    def fixed_cuts(self) -> dict[CutKey, Cut]:
        return {cut.key: cut for cut in self.cuts}

    @cached_property
    def reference_cuts_by_key(self) -> dict[CutKey, Cut]:
        return {cut.key: cut for cut in self.reference_cuts}

    @cached_property
    def imported_words(self) -> dict[CutKey, list[Word] | str]:
        return {(entry.id, entry.part): entry.words for entry in self.word_times}

    @property
    def edited_cuts(self) -> dict[CutKey, Cut]:
        return {cut.key: cut for cut in self.cuts if cut.edited}

    def with_options(
        self,
        video: bool | None,
        frame_size: Sequence[int] | None,
        mute_pauses: bool | None,
        drop: Sequence[str] | None,
    ) -> Self:
        """Set each option that is not None. `drop=["auto"]` restores the default."""
        options = {"video": video, "frame_size": frame_size and tuple(frame_size), "mute_pauses": mute_pauses}
        changes: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        if drop is not None:
            columns = tuple(drop.split(",") if isinstance(drop, str) else drop)
            changes["drop"] = None if columns == ("auto",) else columns
        return replace(self, **changes)

    def with_fixed_cuts(self, cuts: Mapping[CutKey, Cut]) -> Self:
        return replace(self, cuts=list(cuts.values()))

    def with_built_in_aligner(self) -> Self:
        """Discard imported word times, and the cuts of a list or a reference. A person's edits are kept."""
        decisions = replace(self.without_reference(), alignments=None, word_times=[], cut_list=None)
        return decisions.with_fixed_cuts(self.edited_cuts)

    def without_reference(self) -> Self:
        return replace(self, reference=None, reference_cuts=[])

    def with_word_times(self, path: Path, lines: Sequence[ClipLine]) -> Self:
        """Import the word times of `lines` from the file or directory at `path`."""
        lines = [line for line in lines if line.clip]
        alignment_files, entries = AlignmentFiles(path), []
        stem_counts = Counter(clip_path.stem for clip_path in {line.path for line in lines})
        for line in lines:
            names = [get_export_name(*line.key), f"{line.path.parent.name}/{line.path.stem}"]
            names += [line.id] if line.part == "utterance" else []
            names += [line.path.stem] if stem_counts[line.path.stem] == 1 else []
            try:
                if (words := alignment_files.find_words(names)) is not None:
                    entries.append(ImportedWords(*line.key, [_with_float_times(word) for word in words]))
            except BenchtoolError as error:
                entries.append(ImportedWords(*line.key, str(error).rstrip(".")))
        if not entries:
            raise BenchtoolError(
                f"{path} has word times for none of the clips. Name each .json or .TextGrid file, or each id "
                f"in a .ctm file, after the item or its clip: {lines[0].id} or {lines[0].path.stem}."
            )
        return replace(self, alignments=str(path), word_times=entries)


def _with_float_times(word: Word) -> Word:
    """A stored time is read back as a float, and must have the same digest then."""
    return Word(word.text, *(None if time is None else float(time) for time in word[1:]))
