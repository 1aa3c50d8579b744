"""Leave out the clips that contain another row's text, since they have the wrong label too."""

from collections.abc import Mapping
from dataclasses import replace

from benchtool.alignment.aligner import ALIGNER_VERSION
from benchtool.alignment.cuts import Cut
from benchtool.alignment.driver import ClipLine
from benchtool.alignment.mismatch import Mismatch
from benchtool.cleaning.cutter import CutOutcome
from benchtool.cleaning.planner import Planner
from benchtool.errors import BenchtoolError


def reject_mismatched_clips(
    outcomes: Mapping[ClipLine, CutOutcome], planner: Planner
) -> tuple[dict[ClipLine, CutOutcome], Mismatch | None]:
    """Check the clips that this version's aligner cut. Any other clip keeps its recorded verdict."""
    checked_lines = {
        line
        for line, (cut, record, _) in outcomes.items()
        if cut.is_kept
        and record
        and record.plan.aligner_version == ALIGNER_VERSION
        and line.is_on_disk
        and planner.aligner().get_cached(line)
    }
    rows = [line if line in checked_lines else replace(line, clip=None) for line in outcomes]
    mismatch = planner.aligner().find_mismatch(rows) if checked_lines else None
    reasons, updated = mismatch.left_out if mismatch else {}, dict(outcomes)
    for line, (cut, record, fingerprint) in outcomes.items():
        if record and line.part == "utterance":
            if line in checked_lines:
                record = replace(record, mismatch_reason=reasons.get(line.id, ""))
            cut = Cut(*line.key, "failed", record.mismatch_reason) if record.mismatch_reason else cut
            updated[line] = CutOutcome(cut, record, fingerprint)
    if (
        mismatch
        and reasons
        and not any(cut.is_kept and cut.part == "utterance" for cut, *_ in updated.values())
    ):
        raise BenchtoolError(f"{mismatch.message} Correct the table, and run this again.")
    return updated, mismatch
