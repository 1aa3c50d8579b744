"""Plan a clip's boundaries: from a fixed cut, a reference, imported word times, or the built-in aligner."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from benchtool import __version__
from benchtool.alignment.aligner import ALIGNER_VERSION
from benchtool.alignment.alignment import Alignment, TimedWord, find_pauses
from benchtool.alignment.cuts import MIN_CUT_DURATION, Cut, CutKey
from benchtool.alignment.driver import Aligner, ClipLine
from benchtool.alignment.imported import match_words, stretch_words
from benchtool.alignment.mismatch import extend_over_other_speech
from benchtool.cleaning.decisions import Decisions
from benchtool.cleaning.manifest import CutPlan
from benchtool.datasets.audio_fingerprint import compute_audio_fingerprint
from benchtool.datasets.corpus import Seconds, Span, Word
from benchtool.digests import compute_digest
from benchtool.media.decode import SAMPLE_RATE, read_audio_start
from benchtool.media.levels import build_span_mask, compute_levels, compute_speech_level
from benchtool.pretrained import get_revision
from benchtool.threads import Lazy

PLANNER_VERSION = 2
"""Increment it when the same word times give another cut. Finished cuts are kept until `--reset`."""

_FRAME_SECONDS = 0.05


@dataclass(frozen=True)
class Planner:
    decisions: Decisions
    language: str
    aligner: Lazy[Aligner]
    """It is created only if a line has no other source of word times."""
    aligner_options: Mapping[str, Any] = field(default_factory=dict)
    """The options of `aligner` that the user set."""

    def describe_method(self) -> str:
        if self.decisions.cut_list:
            return f"cuts from {self.decisions.cut_list}"
        if self.decisions.reference:
            return f"model-made cuts from {self.decisions.reference}"
        if self.decisions.alignments:
            return f"word times from {Path(self.decisions.alignments).name}"
        return f"aligned with {self.aligner().name}"

    def compute_input_digest(self, key: CutKey, tokens: Sequence[str]) -> str:
        """Of the user's inputs to a line's plan, apart from its clip. No version or default is among them."""
        if fixed := self.decisions.fixed_cuts.get(key):
            return compute_digest("fixed", asdict(fixed), self.language, tokens)
        return self.compute_automatic_input_digest(key, tokens)

    def compute_automatic_input_digest(self, key: CutKey, tokens: Sequence[str]) -> str:
        """As `compute_input_digest`, if the line's cut were not fixed."""
        if self.decisions.alignments:
            return compute_digest("imported", self.decisions.imported_words.get(key), self.language, tokens)
        if reference_cut := self.decisions.reference_cuts_by_key.get(key):
            return compute_digest("reference", asdict(reference_cut), self._aligner_choice, tokens)
        return compute_digest("aligned", self._aligner_choice, tokens)

    def plan_cut(self, line: ClipLine, audio: np.ndarray) -> CutPlan:
        duration = len(audio) * 1000 // SAMPLE_RATE / 1000
        fingerprint, fixed = compute_audio_fingerprint(audio), self.decisions.fixed_cuts.get(line.key)
        if listed_cut := fixed or self._find_reference_cut(line, duration, fingerprint):
            cut = self.fit_cut(listed_cut, line, duration, fingerprint)
        else:
            cut = _build_cut(line, audio, self._align_line(line, audio, duration), duration, fingerprint)
        return CutPlan(
            cut,
            self.compute_input_digest(line.key, line.tokens),
            is_fixed=bool(fixed),
            benchtool_version=__version__,
            planner_version=PLANNER_VERSION,
            aligner_version=None if listed_cut or self.decisions.alignments else ALIGNER_VERSION,
            is_reference=bool(listed_cut and not fixed),
        )

    def fit_cut(self, cut: Cut, line: ClipLine, duration: Seconds, fingerprint: str) -> Cut:
        """Check a fixed cut against its source's `duration` and `fingerprint`, and fit its words to it."""
        if not cut.is_kept:
            return Cut(*line.key, cut.status, cut.reason, edited=cut.edited)
        start, end = max(cut.start, line.offset), min(cut.end, round(line.offset + duration, 3))
        if end - start < MIN_CUT_DURATION:
            return Cut(*line.key, "failed", f"the listed cut holds none of the clip's {duration:g} s")
        if not cut.matches_source(duration, fingerprint):
            cut = cut.mark_for_review("the source clip differs from the one that the list was made from")
        if cut.end > end + 0.05:
            cut = cut.mark_for_review("the listed end is past the end of the clip")
        clamped_laughter = ((max(span[0], start), min(span[1], end)) for span in cut.laughter)
        return replace(
            self._fit_words(replace(cut, start=start, end=end), line),
            laughter=tuple(span for span in clamped_laughter if span[1] > span[0]),
            source_duration=duration,
            # The list's fingerprint is kept, so that the rewritten list marks the same clips for review.
            source_fingerprint=cut.source_fingerprint or fingerprint,
        )

    @cached_property
    def _aligner_choice(self) -> tuple[object, ...]:
        """A model in a local directory is the user's input, so its content counts."""
        options, model = self.aligner_options, self.aligner_options.get("model")
        revision = get_revision(model) if model and Path(model).is_dir() else None
        return model, revision, options.get("language", self.language), options.get("int8", True)

    def _find_reference_cut(self, line: ClipLine, duration: Seconds, fingerprint: str) -> Cut | None:
        cut = self.decisions.reference_cuts_by_key.get(line.key)
        return (
            cut if cut and cut.tokens == line.tokens and cut.matches_source(duration, fingerprint) else None
        )

    def _align_line(self, line: ClipLine, audio: np.ndarray, duration: Seconds) -> Alignment:
        if not self.decisions.alignments:
            self.aligner()(line, audio)
            return extend_over_other_speech(self.aligner().build_row(line), self.language, duration)
        words = line.find_alignment_error(audio) or self.decisions.imported_words.get(
            line.key, "no word times were given for it"
        )
        if isinstance(words, str):
            return Alignment(doubt=words)
        return _match_imported_words(line, words, duration, self.language)

    def _fit_words(self, cut: Cut, line: ClipLine) -> Cut:
        """Fit the listed words to the transcript, and to boundaries that a person may have moved."""
        words = list(cut.words)
        if words and cut.tokens != line.tokens:
            listed_words = [word.shift(0) for word in words]
            alignment = (
                match_words(line.tokens, listed_words, words[-1].end, self.language) if line.tokens else None
            )
            words = list(alignment.words) if alignment else []
            if not alignment or alignment.doubt:
                cut = cut.mark_for_review("words.csv differs from the transcript")
        return replace(cut, words=stretch_words(words, cut.start, cut.end))


def is_outdated(plan: CutPlan) -> bool:
    """Whether an older aligner or planner determined the boundaries."""
    has_older_aligner = plan.aligner_version is not None and plan.aligner_version < ALIGNER_VERSION
    is_listed = plan.is_fixed or plan.is_reference
    return not is_listed and (has_older_aligner or plan.planner_version < PLANNER_VERSION)


def find_laughter(audio: np.ndarray, words: tuple[TimedWord, ...]) -> tuple[Span, ...]:
    """The pauses between `words` with 300 ms of sound near the speech level and over the noise floor.

    In a sitcom that is laughter. Music counts too, and so does speech that the transcript omits.
    """
    speech = audio[build_span_mask((word[1:] for word in words), len(audio))]
    if not len(speech):
        return ()
    levels = compute_levels(audio, _FRAME_SECONDS)
    is_loud = levels > max(compute_speech_level(speech) - 14, np.percentile(levels, 5) + 6)
    # The frames next to a word are skipped: they contain its reverberation, or a breath.
    return tuple(
        (start, end)
        for start, end in find_pauses(words)
        if is_loud[round(start / _FRAME_SECONDS) + 1 : round(end / _FRAME_SECONDS) - 1].sum() >= 6
    )


def _build_cut(
    line: ClipLine, audio: np.ndarray, alignment: Alignment, duration: Seconds, fingerprint: str
) -> Cut:
    """The cut from the first word to the last, timed from the start of the source file."""
    if not alignment.words:
        return Cut(*line.key, "failed", alignment.doubt)
    start, end = alignment.span
    if end - start < MIN_CUT_DURATION:
        return Cut(*line.key, "failed", "its words take no time")
    return Cut(
        *line.key,
        status="review" if alignment.doubt else "ok",
        reason=alignment.doubt,
        start=start,
        end=end,
        confidence=alignment.confidence,
        laughter=find_laughter(audio, alignment.words),
        source_duration=duration,
        source_fingerprint=fingerprint,
        words=alignment.words,
    ).shift_times(line.offset)


def _match_imported_words(line: ClipLine, words: list[Word], duration: Seconds, language: str) -> Alignment:
    """Time the line by another aligner's `words`, from the start of the line's audio.

    Their times count from the first audio sample, which can follow the start of the file. For a line in a
    longer recording, that is the first sample of the recording or of the span, whichever fits.
    """
    recording_shift = read_audio_start(line.path) - line.offset
    span_shift = max(0.0, recording_shift)
    times = [time for word in words for time in word[1:] if time is not None]
    if not (line.clip and line.clip.span and times):
        return match_words(line.tokens, _shift_words(words, span_shift), duration, language)
    fits_span = max(times) + span_shift <= duration + 0.1
    if fits_span and (min(times) + recording_shift < 0 or span_shift - recording_shift < 0.05):
        return match_words(line.tokens, _shift_words(words, span_shift), duration, language)
    span_words = [
        word
        for word in _shift_words(words, recording_shift)
        if word.start is not None and word.end is not None and 0 <= (word.start + word.end) / 2 <= duration
    ]
    alignment = match_words(line.tokens, span_words, duration, language)
    if not fits_span:
        return alignment
    reason = "the given times were counted from the start of the recording, but also fit that of the span"
    return replace(alignment, doubt="; ".join(filter(None, (alignment.doubt, reason))))


def _shift_words(words: list[Word], shift: Seconds) -> list[Word]:
    return [Word(text, *(None if time is None else time + shift for time in times)) for text, *times in words]
