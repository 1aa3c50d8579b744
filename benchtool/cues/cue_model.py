"""Cue models: probes that predict the label from one cue, and never train on an item that they predict."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from typing import NamedTuple

import numpy as np

from benchtool.cues import probes
from benchtool.cues.association import CuePredictions, CueValues
from benchtool.cues.built_in import collect_cues
from benchtool.cues.check import CheckInputs, CheckSubject
from benchtool.cues.columns import get_unique_cue_name
from benchtool.cues.cue import MIN_ROWS, Cue
from benchtool.cues.finding import MIN_EFFECT, Finding
from benchtool.cues.pairs import select_pair_cues
from benchtool.cues.parallel import map_cues
from benchtool.cues.target import FOLD_COUNT, Target, compute_ranks
from benchtool.cues.views import Categories, Measures, View, Words
from benchtool.datasets.corpus import Corpus
from benchtool.datasets.split import Fold
from benchtool.scoring.arrays import renumber_codes, take_rows
from benchtool.scoring.encodings import Encoding, IndicatorEncoding

CLEANED_SUFFIX = "_cleaned"
"""The suffix of a cue of the cleaned clips, whose plain name belongs to the source's cue."""
MAX_WORDS = 256
"""An encoding of words has only the most frequent ones."""
STRATUM_ITEMS = 10
"""Numeric cues are stratified into quantile bins of about this many items."""
SUFFICIENT_VALIDATION_ITEMS = 10_000
"""Selecting a view takes no further fold once this many items are held out. The standard error of a balanced
accuracy is then about 0.005, a tenth of MIN_EFFECT."""
MIN_VALIDATION_CLASS_ITEMS = 2000
"""That also requires this many held-out items of every class."""


class CueFit(NamedTuple):
    """A fitted cue model. Its outputs have the form of `CuePredictions.outputs`."""

    view: View
    held_out: np.ndarray
    """Out-of-fold outputs for the training items."""
    test_outputs: np.ndarray
    predicts: bool


class _TrainingRows:
    """The training items that have a cue. Cues that cover the same items share an instance."""

    def __init__(self, corpus: Corpus, ids: Sequence[str], rows: np.ndarray) -> None:
        """`rows` has the row of each of `ids` in the views, or -1."""
        self.has_cue, classes = rows >= 0, corpus.task.classes
        self.rows = rows[self.has_cue]
        labels = np.array([corpus.by_id[item_id].label for item_id in ids])[self.has_cue]
        self.is_usable = len(self.rows) >= MIN_ROWS and bool(np.ptp(labels))
        self.output_count = len(classes) or 1
        self.class_indices = np.unique(labels) if classes else np.arange(1)
        self._labels, self._classes = labels, classes

    @cached_property
    def target(self) -> Target:
        return Target(self._labels, self._classes).select_rows(slice(None))

    @cached_property
    def selection_folds(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The first folds of the cross-validation that suffice to select a view. On small data, all."""
        folds, class_counts = [], np.zeros(len(self.class_indices), int)
        for train, test in self.target.iter_folds(self.target.partitions[0]):
            folds.append((train, test))
            class_counts += (
                np.bincount(self.target.values[test], minlength=len(class_counts))
                if self._classes
                else len(test)
            )
            if (
                class_counts.sum() >= SUFFICIENT_VALIDATION_ITEMS
                and class_counts.min() >= MIN_VALIDATION_CLASS_ITEMS
            ):
                break
        return folds

    def expand_outputs(self, outputs: np.ndarray, has_cue: np.ndarray) -> np.ndarray:
        """`outputs`, with zeros for the items without the cue and for the classes that training lacks."""
        expanded = np.zeros((len(has_cue), self.output_count))
        expanded[np.ix_(has_cue, self.class_indices)] = outputs
        return expanded


class _FoldRows(NamedTuple):
    training: _TrainingRows
    test_rows: np.ndarray
    """The row of each test item in the views, or -1."""
    test_indices: np.ndarray
    """The index of each test item among the predicted ids."""


@dataclass(frozen=True, eq=False)
class CueModel:
    finding: Finding
    views: Sequence[View]
    row_by_id: Mapping[str, int]
    """The row in the views of each item that has the cue."""

    def get_rows(self, ids: Sequence[str]) -> np.ndarray:
        """The row of each of `ids` in the views, or -1 for an item without the cue."""
        return _look_up_rows(self.row_by_id, ids)

    def fit(self, corpus: Corpus, train_ids: Sequence[str], test_ids: Sequence[str] = ()) -> CueFit:
        """Fit the view with the lowest cross-validated error on `train_ids`. No other label is read."""
        training = _TrainingRows(corpus, train_ids, self.get_rows(train_ids))
        if training.is_usable:
            folds = list(training.target.iter_folds(training.target.partitions[0]))
            view, outputs, predicts = self._select_view(training, folds)
            held_out = training.expand_outputs(outputs, training.has_cue)
        else:
            view, held_out, predicts = self.views[0], np.zeros((len(train_ids), training.output_count)), False
        return CueFit(view, held_out, _predict_rows(view, training, self.get_rows(test_ids)), predicts)

    def predict_folds(self, corpus: Corpus, folds: Sequence[Fold], ids: Sequence[str]) -> CuePredictions:
        """Predict each of `ids` with a model fitted on the training and validation items of its fold."""
        return next(predict_cues([self], corpus, folds, ids))

    def _predict_fold_rows(self, folds: Sequence[_FoldRows], rows: np.ndarray) -> CuePredictions:
        """`rows` has the row in the views of each predicted item."""
        outputs = np.zeros((len(rows), folds[0].training.output_count), order="F")
        strata, predictive_count = np.full(len(rows), -1), 0
        for training, test_rows, indices in folds:
            view, predicts = self._select_view_quickly(training)
            outputs[indices] = test_outputs = _predict_rows(view, training, test_rows)
            strata[indices] = strata.max() + 2 + self._compute_strata(view, test_outputs, test_rows)
            predictive_count += predicts
        finding, predicts = self.finding, 2 * predictive_count > len(folds)
        encodings = [_encode_view(view, rows) for view in self.views]
        return CuePredictions(
            finding.name, finding.kind, finding.about, predicts, outputs, self._get_values(rows),
            encodings, strata, finding.from_source,
        )  # fmt: skip

    def _select_view_quickly(self, training: _TrainingRows) -> tuple[View, bool]:
        """The best view on `training.selection_folds`, and whether it predicts the label."""
        if not training.is_usable:
            return self.views[0], False
        view, _, predicts = self._select_view(training, training.selection_folds)
        return view, predicts

    def _select_view(
        self, training: _TrainingRows, folds: Sequence[tuple[np.ndarray, np.ndarray]]
    ) -> tuple[View, np.ndarray, bool]:
        """The view with the least error, its held-out outputs, and whether they predict the label."""
        target, rows = training.target, training.rows
        response = target.encode_response(slice(None))
        outputs = [np.zeros_like(response) for _ in self.views]
        is_held_out = np.zeros(len(rows), bool)
        for train, test in folds:
            train_rows, test_rows, train_response = (
                rows.take(train),
                rows.take(test),
                target.encode_response(train),
            )
            for view, view_outputs in zip(self.views, outputs, strict=True):
                view_outputs[test] = view.predict(train_rows, test_rows, train_response)
            is_held_out[test] = True
        held_out = np.flatnonzero(is_held_out)
        response, outputs = take_rows(response, held_out), [take_rows(values, held_out) for values in outputs]
        index = int(np.argmin([np.square(values - response).sum() for values in outputs]))
        effect = probes.estimate_effect(outputs[index][None], target.select_rows(held_out))
        return self.views[index], outputs[index], effect.low > 0 and effect.value >= MIN_EFFECT

    def _compute_strata(self, view: View, outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Codes of the cue's categories, or of bins of its value or else of its `outputs`. -1 is missing."""
        if isinstance(view, Categories) and not view.ordered:
            return _get_codes(view, rows)
        scalars = [
            other for other in self.views if isinstance(other, Measures) and other.values.shape[1] == 1
        ]
        if scalars and isinstance(view, Categories | Measures):
            values, classes = scalars[0].ranked[rows, 0], np.zeros(len(rows), int)
        else:
            values, classes = outputs.max(1), outputs.argmax(1)
        strata = np.full(len(rows), -1)
        for class_index in np.unique(classes):
            selected = (classes == class_index) & (rows >= 0)
            strata[selected] = strata.max() + 1 + (compute_ranks(values[selected]) - 1) // STRATUM_ITEMS
        return strata

    def _get_values(self, rows: np.ndarray) -> CueValues | None:
        view = self.views[0]
        if isinstance(view, Categories):
            return CueValues(_get_codes(view, rows), [name[:60] for name in view.names])
        if isinstance(view, Measures) and view.values.shape[1] == 1:
            return CueValues(np.where(rows >= 0, view.values[rows, 0], np.nan))
        return None


def predict_cues(
    models: Sequence[CueModel], corpus: Corpus, folds: Sequence[Fold], ids: Sequence[str]
) -> Iterator[CuePredictions]:
    """`CueModel.predict_folds` for each of `models`. Ids are looked up once for each set of items."""
    index_by_id = {item_id: index for index, item_id in enumerate(ids)}
    fold_ids = [
        (
            [item_id for item_id in fold["train"] + fold["valid"] if item_id in corpus.by_id],
            [item_id for item_id in fold["test"] if item_id in index_by_id],
        )
        for fold in folds
    ]

    def locate_items(model: CueModel) -> tuple[list[_FoldRows], np.ndarray]:
        fold_rows = [
            _FoldRows(
                _TrainingRows(corpus, train_ids, model.get_rows(train_ids)),
                model.get_rows(test_ids),
                _look_up_rows(index_by_id, test_ids),
            )
            for train_ids, test_ids in fold_ids
        ]
        return fold_rows, model.get_rows(ids)

    locations: dict[int, tuple[list[_FoldRows], np.ndarray]] = {}
    for model in models:
        if id(model.row_by_id) not in locations:
            locations[id(model.row_by_id)] = locate_items(model)

    def predict_cue(model: CueModel) -> CuePredictions:
        return model._predict_fold_rows(*locations[id(model.row_by_id)])

    return map_cues(predict_cue, models, len(corpus), "Fitting cue models")


def build_cue_models(versions: Sequence[Corpus], inputs: Sequence[CheckInputs] = ()) -> dict[str, CueModel]:
    """The model of every cue that varies, by name. `versions` are a corpus and any source of it.

    Cues that cleaning removes, such as a column or laughter, are taken from the source and marked
    `from_source`.
    """
    inputs = inputs or [CheckInputs()] * len(versions)
    cues = _build_corpus_models(CheckSubject(versions[0], inputs[0]))
    if len(versions) == 1:
        return cues
    retained_columns = find_retained_columns(versions[0])
    for name, cue in _build_corpus_models(CheckSubject(versions[1], inputs[1])).items():
        kind, columns = cue.finding.kind, set(cue.finding.columns)
        if name in cues and kind not in ("metadata", "bookkeeping", "media"):
            continue
        is_retained = name in versions[0].groups or (kind == "metadata" and columns <= retained_columns)
        from_source = not is_retained or (name in cues and cues[name].finding.from_source)
        if kind == "media" and name in cues:
            renamed = replace(cues[name].finding, name=name + CLEANED_SUFFIX)
            cues[renamed.name] = replace(cues[name], finding=renamed)
        cues[name] = replace(cue, finding=replace(cue.finding, from_source=from_source))
    return cues


def make_cross_validation_folds(corpus: Corpus) -> list[Fold]:
    """Folds for cue models, for predictions whose training items are unknown."""
    ids, partition = np.array(list(corpus.by_id), object), Target.from_corpus(corpus).partitions[0]
    return [
        {
            "train": ids[partition != fold_index].tolist(),
            "valid": [],
            "test": ids[partition == fold_index].tolist(),
        }
        for fold_index in range(FOLD_COUNT)
    ]


def find_retained_columns(corpus: Corpus) -> set[str]:
    """The columns that a cleaned corpus still carries: its own, its groups, and attributes of the speaker.

    A column is an attribute, such as the show, if knowing the speaker halves the errors of predicting it.
    """
    retained = {*corpus.columns, *filter(None, corpus.groups)}
    if not corpus.groups.speaker:
        return retained
    speakers = corpus.get_groups(corpus.groups.speaker)
    for name in set(corpus.known_columns) - retained:
        cells = corpus.get_column(name)
        pair_counts = Counter(zip(speakers, cells, strict=True)).most_common()
        # A speaker's first item is discounted, since it would be predicted from itself.
        modal_counts = {speaker: count - 1 for (speaker, _), count in reversed(pair_counts)}
        error_rate = 1 - sum(modal_counts.values()) / max(len(cells) - len(modal_counts), 1)
        if error_rate < (1 - max(Counter(cells).values()) / len(cells)) / 2:
            retained.add(name)
    return retained


def _look_up_rows(row_by_id: Mapping[str, int], ids: Sequence[str]) -> np.ndarray:
    return np.fromiter(map(row_by_id.get, ids, repeat(-1)), np.intp, len(ids))


def _predict_rows(view: View, training: _TrainingRows, rows: np.ndarray) -> np.ndarray:
    """The outputs for `rows` of `view`, fitted on all of `training`. A row of -1 gets zeros."""
    if not (training.is_usable and (has_cue := rows >= 0).any()):
        return np.zeros((len(rows), training.output_count))
    outputs = view.predict(training.rows, rows[has_cue], training.target.encode_response(slice(None)))
    return training.expand_outputs(outputs, has_cue)


def _get_codes(view: Categories, rows: np.ndarray) -> np.ndarray:
    return np.where(rows >= 0, view.codes[rows], -1)


def _encode_view(view: View, rows: np.ndarray) -> Encoding:
    """The values at `rows`, as `scoring.dependence` takes them. A row of -1 is missing."""
    if isinstance(view, Categories):
        return _get_codes(view, rows)
    if isinstance(view, Words):
        matrix, indices = view.get_distinct_rows()
        used_indices, codes = renumber_codes(indices[rows])
        matrix = matrix[used_indices]
        frequent_words = np.argsort(-(np.bincount(codes) @ matrix), kind="stable")[:MAX_WORDS]
        return IndicatorEncoding(matrix[:, frequent_words], np.where(rows >= 0, codes, -1))
    values = (view.ranked if isinstance(view, Measures) else view.components)[rows]
    return np.where(rows[:, None] >= 0, values.astype(float), np.nan)


def _build_corpus_models(subject: CheckSubject) -> dict[str, CueModel]:
    """The models of the cues that vary, and of the column pairs that predict the label."""
    corpus, ids = subject.corpus, list(subject.corpus.by_id)
    all_rows = {item_id: row for row, item_id in enumerate(ids)}
    all_training_rows = _TrainingRows(corpus, ids, np.arange(len(ids)))

    def build_model(name: str, cue: Cue) -> CueModel:
        views = [view for view in cue.views if view.varies]
        is_complete = cue.rows is None or not views
        row_by_id = all_rows if is_complete else {ids[row]: index for index, row in enumerate(cue.rows)}  # type: ignore[arg-type]
        return CueModel(replace(cue.finding, name=name), views, row_by_id)

    def is_predictive(model: CueModel) -> bool:
        is_complete = model.row_by_id is all_rows
        training = all_training_rows if is_complete else _TrainingRows(corpus, ids, model.get_rows(ids))
        return model._select_view_quickly(training)[1]

    cues = collect_cues(subject)
    models = {name: model for name, cue in cues.items() if (model := build_model(name, cue)).views}
    columns = [column for column in subject.columns if column.name.lower() in models]
    column_models = [models[column.name.lower()] for column in columns]
    predictive = map_cues(is_predictive, column_models, len(ids), "Screening columns")
    unpredictive_columns = [
        column for column, predicts in zip(columns, predictive, strict=True) if not predicts
    ]
    for cue in select_pair_cues(subject.columns, unpredictive_columns, subject.target):
        model = build_model(get_unique_cue_name(cue.finding, {*cues, *models}, subject.columns), cue)
        if model.views and is_predictive(model):
            models[model.finding.name] = model
    return models
