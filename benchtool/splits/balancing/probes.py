"""Probes that see only shortcuts. Each is fitted on a fold's training rows, and predicts its test rows.

An output is that of `Target.encode_response`: for a class, its probability divided by its share, minus 1.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import sparse

from benchtool import ridge
from benchtool.cues import probes
from benchtool.cues.target import SEED, Target
from benchtool.splits.balancing.shortcuts import Shortcut

RIDGE_PENALTY, RIDGE_STEPS = 5.0, 40
MAX_TREE_ROWS = 10_000
"""Trees are fitted on a random sample of at most this many training rows."""
MAX_TREE_COLUMNS = 40
"""Trees read this many columns of each cue's matrix: the numbers, and the most frequent categories."""
BOOSTED_TREE_COUNT, FOREST_TREE_COUNT = 100, 50

ProbeModel = Literal["linear", "boosted", "forest"]


class RowFold(NamedTuple):
    """Row indices of the corpus."""

    train: np.ndarray
    test: np.ndarray


def limit_to_one_thread() -> AbstractContextManager[object]:
    """Sums round differently on each thread count, which would change the strata and so the selection."""
    from threadpoolctl import threadpool_limits

    import_module("sklearn.ensemble")  # Only a library that is loaded can be limited.
    return threadpool_limits(1)


def predict_folds(
    model: ProbeModel, shortcuts: Sequence[Shortcut], target: Target, folds: Sequence[RowFold]
) -> np.ndarray:
    """Return (rows, outputs). Rows that no fold tests are 0."""
    outputs = np.zeros((len(target), len(target.classes) or 1))
    if model == "linear":
        matrix = sparse.hstack([shortcut.matrix for shortcut in shortcuts], format="csr")
        for train, test in folds:
            response = target.encode_response(train)
            outputs[test] = ridge.fit_ridge(matrix[train], response, RIDGE_PENALTY, RIDGE_STEPS)(matrix[test])
        return outputs
    matrix = sparse.hstack([_select_tree_columns(s.matrix) for s in shortcuts], "csr", np.float32)
    predict = _predict_boosted if model == "boosted" else _predict_forest
    for train, test in folds:
        sample = np.sort(np.random.default_rng(SEED).permutation(train)[:MAX_TREE_ROWS])
        outputs[test] = predict(matrix[sample].toarray(), matrix[test].toarray(), target, sample)
    return outputs


def decode_outputs(outputs: np.ndarray, labels: np.ndarray, target: Target, train: np.ndarray) -> np.ndarray:
    """The most probable class, as a code of `labels`, or the score. `train` are the rows that were fitted."""
    if not target.classes:
        return outputs[:, 0] + target.values[train].mean()
    class_counts = np.bincount(target.values[train], minlength=len(target.classes))
    return np.unique(labels)[((1 + outputs) * class_counts).argmax(1)]


def score_outputs(
    outputs: np.ndarray, target: Target, rows: np.ndarray
) -> tuple[probes.ProbeScore, probes.ProbeScore]:
    """The audit's score and effect size on `rows`, over the classes that those rows have."""
    columns = np.unique(target.values[rows]) if target.classes else [0]
    predictions, subset = outputs[np.ix_(rows, columns)][None], target.select_rows(rows)
    return probes.compute_score(predictions, subset), probes.estimate_effect(predictions, subset)


def _select_tree_columns(matrix: sparse.csr_array) -> sparse.csr_array:
    entry_counts = np.bincount(matrix.indices, minlength=matrix.shape[1])
    return matrix[:, np.argsort(-entry_counts, kind="stable")[:MAX_TREE_COLUMNS]]


def _predict_boosted(
    train_x: np.ndarray, test_x: np.ndarray, target: Target, train: np.ndarray
) -> np.ndarray:
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    options: dict[str, Any] = {"max_depth": 4, "early_stopping": False, "random_state": SEED}
    if not target.classes:
        regressor = HistGradientBoostingRegressor(max_iter=BOOSTED_TREE_COUNT // 2, **options)
        return regressor.fit(train_x, target.encode_response(train)[:, 0]).predict(test_x)[:, None]
    # Each iteration adds a tree for each class.
    iteration_count = max(BOOSTED_TREE_COUNT // len(target.classes), 3)
    classifier = HistGradientBoostingClassifier(
        max_iter=iteration_count, learning_rate=min(5 / iteration_count, 0.3), l2_regularization=1, **options
    )
    classes, counts = np.unique(target.values[train], return_counts=True)
    outputs = np.full((len(test_x), len(target.classes)), -1.0)
    if len(classes) > 1:
        probabilities = classifier.fit(train_x, target.values[train]).predict_proba(test_x)
        outputs[:, classes] += probabilities * len(train) / counts
    return outputs


def _predict_forest(train_x: np.ndarray, test_x: np.ndarray, target: Target, train: np.ndarray) -> np.ndarray:
    from sklearn.ensemble import RandomForestRegressor

    forest = RandomForestRegressor(
        FOREST_TREE_COUNT, min_samples_leaf=5, max_features="sqrt", random_state=SEED
    )
    response = target.encode_response(train)
    forest.fit(train_x, response if target.classes else response[:, 0])
    return forest.predict(test_x).reshape(len(test_x), -1)
