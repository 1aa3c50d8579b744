"""Reading a table of predictions for one part of a stored split."""

from collections.abc import Sequence

from benchtool.datasets.corpus import Corpus
from benchtool.datasets.readers.row_numbers import IdKind
from benchtool.datasets.split import Split
from benchtool.datasets.tables import InputTable, Tabular
from benchtool.scoring.answer_columns import Kind
from benchtool.scoring.external import ExternalPredictions, read_predictions
from benchtool.splits.service import load_split_by_name


def read_prediction_part(
    corpus: Corpus,
    table: Tabular | InputTable,
    split: str | None = None,
    part: str = "test",
    classes: Sequence[str] | None = (),
    kind: Kind | None = None,
    id_kind: IdKind | None = None,
    allow_partial: bool = False,
    requires_split: bool = False,
) -> tuple[ExternalPredictions, Split | None]:
    """The predictions, and their split, which is None if all items are scored. See `score` for the arguments.

    Without `split`, an official split or `requires_split`, the part "test" means all items.
    """
    scores_all_items = part == "all" or (part == "test" and not (split or requires_split or corpus.official))
    selected_split = None if scores_all_items else load_split_by_name(corpus, split)
    external = read_predictions(
        table, corpus, selected_split, part, classes or (), kind, id_kind, allow_partial
    )
    return external, selected_split
