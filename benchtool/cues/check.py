"""The `Check` base class, and the inputs that a check receives."""

import inspect
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from benchtool.cues.clips import ClipMeasurements, group_same_recordings
from benchtool.cues.columns import Column, build_numeric_views, read_columns
from benchtool.cues.cue import Cue
from benchtool.cues.finding import Finding, Kind, build_skipped_finding
from benchtool.cues.groups import Grouping, resolve_grouping
from benchtool.cues.target import Target
from benchtool.cues.views import Categories, Measures, View
from benchtool.datasets import duplicates
from benchtool.datasets.corpus import Corpus, Utterance
from benchtool.datasets.split import Split
from benchtool.datasets.stream import Stream


@dataclass(frozen=True)
class CheckInputs:
    """What the checks read besides the corpus."""

    clips: ClipMeasurements | str = "the media were not read"
    """The clips' measurements, or the reason why there are none."""
    split: Split | None = None
    other_datasets: Sequence[Corpus] = ()
    """Datasets that may contain the same items."""
    group_by: str | None = None
    checks: Sequence["Check"] = ()
    """User-defined checks, which run after the built-in ones."""
    features: Mapping[str, Stream] = field(default_factory=dict)
    """Attached and imported features, by the name of their cue."""
    transcripts: Mapping[str, Any] | None = None
    """The aligner's `Mismatch` as JSON, with `is_fault`. None if no aligner has run."""


@dataclass(frozen=True)
class CheckSubject:
    """The corpus under audit, with cached values that several checks share."""

    corpus: Corpus
    inputs: CheckInputs

    @cached_property
    def columns(self) -> list[Column]:
        return read_columns(self.corpus, self.corpus.columns)

    @cached_property
    def has_cut_clips(self) -> bool:
        return bool(self.corpus.cleaned_from) and any(item.clip for item in self.corpus.utterances)

    @cached_property
    def grouping(self) -> Grouping:
        return resolve_grouping(self.corpus, self.inputs.group_by)

    @cached_property
    def target(self) -> Target:
        unit = self.grouping.unit
        target = replace(Target.from_corpus(self.corpus), groups=unit.cells.codes if unit else None)
        if not (split := self.inputs.split) or len(split.folds) != 1:
            return target
        part_by_id = {item_id: part for part in ("train", "test") for item_id in split.folds[0].get(part, ())}
        return replace(target, parts=np.array([part_by_id.get(item_id, "") for item_id in self.corpus.by_id]))

    @cached_property
    def lines(self) -> list[duplicates.Line]:
        return duplicates.normalize_lines(self.corpus.utterances)

    @cached_property
    def duplicate_groups(self) -> Categories:
        same_lines = duplicates.group_duplicates(self.corpus, self.lines)
        return Categories.from_values(duplicates.merge_groupings(same_lines, self.recordings.codes).tolist())

    @cached_property
    def recordings(self) -> Categories:
        """Items share a code if their clips have the same bytes, or the same sound in another encoding."""
        recording_codes = group_same_recordings(self.inputs.clips, len(self.corpus))
        return Categories.from_values(
            duplicates.merge_groupings(
                duplicates.group_identical_clips(self.corpus), recording_codes
            ).tolist()
        )


class Check:
    """Measures something about each item, and so makes a cue that the audit tests like any other.

    Write `value`. The class's name becomes the cue's, and its docstring describes it in the report.

    Example:
        class Shouting(benchtool.Check):
            '''The share of capital letters.'''

            def value(self, item):
                return sum(map(str.isupper, item.text)) / max(len(item.text), 1)

        benchtool.audit_shortcuts("demo", media=False, checks=[Shouting])
    """

    kind: ClassVar[Kind] = "inherent"
    """What can be done about the cue. 'content' may be the task itself, and so never fails an audit."""

    def value(self, item: Utterance) -> Any:
        """A category (text or a bool), a number, a list of numbers, or None if the item does not have it."""
        raise NotImplementedError(f"{type(self).__name__} needs a method value(self, item).")

    def cues(self, subject: CheckSubject) -> Iterable[Cue]:
        """Override this to make several cues, or one that needs the whole corpus."""
        check_type = type(self)
        name = (
            getattr(self, "name", None) or re.sub(r"(?<=[a-z\d])(?=[A-Z])", "_", check_type.__name__).lower()
        )
        description = inspect.cleandoc(vars(check_type).get("__doc__") or f"The check {check_type.__name__}.")
        values = [self.value(replace(item, label=0)) for item in subject.corpus.utterances]
        rows = np.flatnonzero([value is not None for value in values])
        if not len(rows):
            return [Cue(build_skipped_finding(name, self.kind, description, "no item has it"))]
        finding = Finding(name, self.kind, description)
        return [
            Cue(
                finding,
                _build_views([values[row] for row in rows]),
                rows if len(rows) < len(values) else None,
            )
        ]


def _build_views(values: list[Any]) -> list[View]:
    if any(isinstance(value, str | bool | np.bool_) for value in values):
        return [Categories.from_values(map(str, values))]
    numbers = np.array(values, float).reshape(len(values), -1)
    return build_numeric_views(numbers[:, 0]) if numbers.shape[1] == 1 else [Measures(numbers)]
