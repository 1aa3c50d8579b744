"""Selecting the groups that the audit's tests and folds never split."""

from dataclasses import dataclass

from benchtool.cues.columns import Column
from benchtool.cues.views import Categories
from benchtool.datasets.corpus import ID_PREFIX, Corpus
from benchtool.datasets.duplicates import compute_effective_count
from benchtool.datasets.tables import normalize_column_name
from benchtool.errors import BenchtoolError, format_list

MIN_SPEAKER_COUNT = 15
"""With a lower effective count, a test between speakers has no power, so rows are tested instead."""


@dataclass(frozen=True)
class Grouping:
    """`unit` is the column that tests and folds are grouped by. `identities` are all grouping columns."""

    unit: Column | None
    identities: list[Column]

    def identifies_groups(self, column: Column) -> bool:
        """Whether `column` is an identity whose values never occur in two groups of `unit`."""
        is_identity = column.name in (identity.name for identity in self.identities)
        return self.unit is not None and is_identity and column.cells.determines(self.unit.cells)


def resolve_grouping(corpus: Corpus, group_by: str | None = None) -> Grouping:
    """Group by the column `group_by`, by nothing if it is 'none', or else by the corpus's declared groups."""
    names = [*corpus.known_columns, ID_PREFIX, "none"]
    if group_by is not None and (group_by := normalize_column_name(group_by)) not in names:
        raise BenchtoolError(
            f"There is no column {group_by!r} to group by. Choose from: {format_list(names, 20)}."
        )
    group_names = [name for name in (group_by, *corpus.groups) if name and name != "none"]
    group_columns = {
        name: Column(name, Categories.from_values(corpus.get_groups(name))) for name in group_names
    }
    counts = {name: compute_effective_count(column.cells.codes) for name, column in group_columns.items()}
    if group_by in group_columns and counts[group_by] < 2:
        raise BenchtoolError(f"Most rows have the same {group_by}, so it cannot divide them into groups.")
    recording_column, speaker_column = corpus.groups
    if group_by is None and recording_column and counts[recording_column] >= 2:
        group_by = recording_column
    elif group_by is None and speaker_column and round(counts[speaker_column]) >= MIN_SPEAKER_COUNT:
        group_by = speaker_column
    identities = [column for name, column in group_columns.items() if column.cells.varies or name == group_by]
    return Grouping(group_columns.get(group_by or ""), identities)
