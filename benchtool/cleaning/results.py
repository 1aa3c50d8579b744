"""The result of `clean`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from benchtool.alignment.cuts import STATUSES, Cut, format_cut_name
from benchtool.alignment.mismatch import Mismatch
from benchtool.cleaning.corpus import list_dropped_columns
from benchtool.cleaning.editor import CutSnapshot
from benchtool.cleaning.manifest import COLUMNS_ONLY
from benchtool.cleaning.planner import is_outdated
from benchtool.cleaning.rebuild import RebuildComparison
from benchtool.cleaning.reference import ReferenceComparison
from benchtool.datasets.corpus import Corpus
from benchtool.result import Result


@dataclass(frozen=True, repr=False)
class CleanResult(Result):
    corpus: Corpus
    raw: Corpus
    cuts: list[Cut]
    """One for each utterance and each context clip. Empty if the dataset has no media."""
    method: str = COLUMNS_ONLY
    page: Path | None = None
    mismatch: Mismatch | None = None
    """The clips that do not hold their line. None unless the built-in aligner cut them."""
    transcriber: str | None = None
    rebuilt: RebuildComparison | None = None
    """How it compares with the release that it was made from."""
    outdated: list[str] = field(default_factory=list)
    """The clips whose boundaries an older aligner or planner determined. `reset` cuts them again."""
    reference: ReferenceComparison | None = None
    """How it compares with the reference that it follows."""

    @classmethod
    def from_snapshot(
        cls,
        snapshot: CutSnapshot,
        page: Path | None,
        mismatch: Mismatch | None,
        rebuilt: RebuildComparison | None,
        reference: ReferenceComparison | None,
    ) -> Self:
        corpus, manifest = snapshot.corpus, snapshot.manifest
        assert corpus.raw
        outdated = [
            format_cut_name(cut.key)
            for cut in manifest.cuts
            if cut.is_kept and is_outdated(manifest.clips_by_key[cut.key].plan)
        ]
        transcriber = manifest.decisions.transcribe
        return cls(
            corpus,
            corpus.raw,
            manifest.cuts,
            manifest.method,
            page,
            mismatch,
            transcriber,
            rebuilt,
            outdated,
            reference,
        )

    @property
    def transcribed(self) -> list[str]:
        """The ids of the items whose text a model wrote."""
        ids_with_text = {item.id for item in self.raw.with_unlabelled().utterances if item.text}
        items = self.corpus.with_unlabelled().utterances
        return [item.id for item in items if self.transcriber and item.text and item.id not in ids_with_text]

    @property
    def incomplete(self) -> list[str]:
        """The ids of the items whose clip lacks words of the transcript."""
        return [cut.id for cut in self.list_cuts("utterance") if cut.lacks_words]

    @property
    def dropped(self) -> list[str]:
        return list_dropped_columns(self.raw, self.corpus)

    def describe(self) -> str:
        counts = count_statuses(self.list_cuts("utterance"))
        summary = ", ".join(f"{count:,} {status}" for status, count in counts.items() if count)
        dropped = ", ".join(self.dropped) or "none"
        outdated = (
            f". {len(self.outdated):,} cuts are from an older aligner; reset=True redoes them"
            if self.outdated
            else ""
        )
        return f"{self.corpus.name}. Cuts: {summary or 'none'}. Columns dropped: {dropped}{outdated}"

    def to_rows(self) -> list[dict[str, Any]]:
        """A row for each cut; or with no media, for each column."""
        names = ("id", "part", "status", "reason", "start", "end", "confidence", "edited")
        column_rows = [{"column": name, "dropped": name in self.dropped} for name in self.raw.columns]
        return [{name: getattr(cut, name) for name in names} for cut in self.cuts] or column_rows

    def list_cuts(self, part: str) -> list[Cut]:
        return [cut for cut in self.cuts if cut.part == part]

    @property
    def seconds(self) -> tuple[float, float]:
        """The total duration of the kept utterances, before and after the cut."""
        cuts = [cut for cut in self.list_cuts("utterance") if cut.is_kept]
        return sum(cut.source_duration for cut in cuts), sum(cut.end - cut.start for cut in cuts)

    def count_by_label(self) -> dict[str, dict[str, float]]:
        """For each class, or half of the score range: the clips to review, failed, and with laughter."""
        task, items = self.raw.task, self.raw.by_id
        cuts_by_label: dict[str, list[Cut]] = {}
        present_cuts = [
            cut for cut in self.list_cuts("utterance") if cut.status != "missing" and cut.id in items
        ]
        for cut in sorted(present_cuts, key=lambda cut: items[cut.id].label):
            label, half_names = (
                items[cut.id].label,
                ("negative", "non-negative") if task.limit else ("low", "high"),
            )
            name = task.classes[int(label)] if task.classes else half_names[label >= task.middle]
            cuts_by_label.setdefault(name, []).append(cut)
        rows = {}
        for name, cuts in cuts_by_label.items():
            counts = {status: sum(cut.status == status for cut in cuts) for status in ("review", "failed")}
            counts["laughter"] = sum(bool(cut.laughter) for cut in cuts)
            rates = {f"{key}_rate": count / len(cuts) for key, count in counts.items()}
            rows[name] = {"clips": len(cuts), **counts, **rates}
        return rows

    def to_dict(self) -> dict[str, Any]:
        before, after = self.seconds
        return {
            **self.corpus.summary(),
            "cleaned_from": self.raw.name,
            "method": self.method,
            "status": count_statuses(self.list_cuts("utterance")),
            "context": count_statuses(self.list_cuts("context")),
            "by_label": self.count_by_label(),
            "seconds_before": round(before, 3),
            "seconds_after": round(after, 3),
            "removed": 1 - after / before if before else 0.0,
            "review": {cut.id: cut.reason for cut in self.list_cuts("utterance") if cut.status == "review"},
            "edited": {cut.id: cut.edited for cut in self.list_cuts("utterance") if cut.edited},
            "incomplete": self.incomplete,
            "mismatch": self.mismatch and self.mismatch.to_json(),
            "outdated": self.outdated,
            "transcribed": self.transcribed,
            "transcriber": self.transcriber,
            "release": self.rebuilt and vars(self.rebuilt) | {"same": self.rebuilt.is_same},
            "reference": self.reference and vars(self.reference),
            "left_out": self.corpus.left_out,
            "dropped": self.dropped,
            "kept_columns": self.corpus.columns,
            "folder": self.corpus.folder,
            "page": self.page,
        }


def count_statuses(cuts: Sequence[Cut]) -> dict[str, int]:
    counts = Counter(cut.status for cut in cuts)
    return {status: counts[status] for status in STATUSES if counts[status] or status != "excluded"}
