"""What a person's edit does to a cut, on the review page or in a cut list."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

from benchtool.alignment.cuts import MIN_CUT_DURATION, Cut, CutKey
from benchtool.alignment.driver import ClipLine
from benchtool.cleaning.decisions import Decisions
from benchtool.datasets.corpus import Span
from benchtool.datasets.layout import CUTS_FILE
from benchtool.errors import BenchtoolError, format_list

log = logging.getLogger(__name__)


def exclude_cut(cut: Cut, reason: str = "") -> Cut:
    """The boundaries and words are kept, so that the cut can be restored."""
    return replace(cut, status="excluded", reason=reason or "excluded by a person", edited="excluded")


def accept_cut(cut: Cut) -> Cut:
    return replace(cut, status="ok", reason="", edited="moved" if cut.edited == "moved" else "checked")


def mute_cut(cut: Cut, muted: bool) -> Cut:
    """Set whether the cut's laughter is silenced. `edited` is 'muted' only if there is no other edit."""
    return replace(cut, muted=muted, edited=_get_other_edit(cut.edited) or "muted" * muted)


def move_cut(cut: Cut, boundaries: Span, source_span: Span) -> Cut:
    """The result is marked for review only if `boundaries` omit words."""
    start, end = (round(float(time), 3) for time in boundaries)
    if not (source_span[0] - 0.001 <= start <= end - MIN_CUT_DURATION and end <= source_span[1] + 0.001):
        raise BenchtoolError(
            f"{start:g} to {end:g} s is no span of {cut.id}, which ends at {source_span[1]:g} s."
        )
    moved = replace(cut, start=start, end=end, status="ok", reason="", edited="moved")
    omitted = moved.list_omitted_words()
    needs_review = len(omitted) > len(cut.list_omitted_words()) or (omitted and cut.status == "review")
    return moved.mark_for_review(_describe_omission(omitted)) if needs_review else moved


def apply_cut_list(
    decisions: Decisions,
    listed_cuts: Mapping[CutKey, Cut],
    current_cuts: Mapping[CutKey, Cut],
    lines: Sequence[ClipLine],
    list_name: str | None,
) -> Decisions:
    """Fix the cuts of a list. A difference from `current_cuts` is a person's edit.

    A list with a `list_name` fixes every cut. Without one it is the dataset's cuts.csv, and only edits count.
    """
    ids, listed_ids = {line.id for line in lines}, dict.fromkeys(item_id for item_id, _ in listed_cuts)
    if unknown_ids := [item_id for item_id in listed_ids if item_id not in ids]:
        if list_name and ids.isdisjoint(listed_ids):
            raise BenchtoolError(
                f"{list_name} lists none of this dataset's ids. It has {format_list(unknown_ids)}."
            )
        log.warning(
            "%s lists ids that this dataset lacks: %s", list_name or CUTS_FILE, format_list(unknown_ids)
        )
    fixed_cuts = dict(decisions.fixed_cuts)
    for line in lines:
        new, old, fixed = listed_cuts.get(line.key), current_cuts.get(line.key), fixed_cuts.get(line.key)
        if new and new.is_kept:
            cut = _classify_edit(new, old, fixed)
            if list_name or cut.edited:
                fixed_cuts[line.key] = cut
        elif old and old.is_kept:
            fixed_cuts[line.key] = exclude_cut(
                fixed or old, new.reason if new and new.reason != old.reason else ""
            )
        elif list_name and line.is_on_disk and not (old and new and new.status == old.status):
            has_reason = new and new.reason and new.status != "missing"
            fixed_cuts[line.key] = (
                new if new and has_reason else Cut(*line.key, "missing", "not in the cut list")
            )
    return replace(decisions, cut_list=list_name or decisions.cut_list).with_fixed_cuts(fixed_cuts)


def _get_other_edit(edited: str) -> str:
    """`edited`, unless it is 'muted'."""
    return "" if edited == "muted" else edited


def _describe_omission(words: Sequence[str]) -> str:
    return f"the cut leaves out {len(words)} of the transcript's words: {' '.join(words)}"


def _classify_edit(new: Cut, old: Cut | None, fixed: Cut | None) -> Cut:
    """The listed cut `new`, with its original word times, and with `edited` set by its change from `old`."""
    original = fixed if fixed and fixed.words else old
    if original and (not new.words or (old and new.words == old.words)):
        new = replace(new, words=original.words)
    is_moved = old is not None and (new.start, new.end) != (old.start, old.end)
    omitted = new.list_omitted_words()
    if omitted and (
        old is None or (is_moved and len(omitted) > len(replace(old, words=new.words).list_omitted_words()))
    ):
        new = new.mark_for_review(_describe_omission(omitted))
    if old is None:
        return new
    if not old.is_kept:
        return replace(new, edited="moved" if old.status == "excluded" else new.edited)
    if is_moved:
        return replace(new, edited="moved")
    is_same = (new.status, new.laughter, new.words) == (old.status, old.laughter, original and original.words)
    edited = old.edited or new.edited or ("" if is_same else "checked")
    if new.muted != old.muted:
        edited = _get_other_edit(edited) or ("muted" if new.muted else "checked")
    return replace(new, edited=edited)
