"""The integer program that selects the largest subset with the same class shares in every stratum.

    maximize    the number of selected items
    subject to  count(stratum, class) <= share(class) * count(stratum) + tolerance(class)

Each cue partitions the items into strata. The constraints are marginal: they hold for each cue separately,
and for the whole subset. `share` is that of all items, so the subset keeps their label distribution.

Items with the same class and strata are interchangeable, and form one integer variable. HiGHS solves the
linear relaxation, in which at most one variable per constraint is fractional. Those are rounded in batches,
with the relaxation solved again after each, and the last few by branch and bound. The only limit is a node
count, so the result does not depend on the machine's speed.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from benchtool.errors import BenchtoolError

MAX_INTEGER_VARIABLES, NODE_LIMIT = 20, 50
MIN_FREE_VARIABLES = 400
"""At least this many variables, integral ones included, may change to compensate for rounding."""
MIN_INTEGER_TOLERANCE = 0.25
VIOLATION_PENALTY = 4.0
"""The cost, in items, of exceeding a constraint by one item. It keeps the rounding feasible."""


def solve_balance(
    strata: Sequence[np.ndarray],
    classes: np.ndarray,
    priority: np.ndarray | None = None,
    tolerance_scale: float = 1.0,
) -> np.ndarray:
    """Return a mask of the selected items.

    Args:
        strata: For each cue, a stratum code for each item.
        classes: A class code for each item.
        priority: Of interchangeable items, those with the lowest values are selected. Default: seeded noise.
        tolerance_scale: A factor of `compute_tolerances`.
    """
    classes = np.unique(classes, return_inverse=True)[1]
    codes = [np.unique(values, return_inverse=True)[1] for values in strata]
    cells, cell_indices, cell_sizes = np.unique(
        np.column_stack([classes, np.zeros_like(classes), *codes]),
        axis=0,
        return_inverse=True,
        return_counts=True,
    )
    shares = np.bincount(classes) / len(classes)
    quotas = _solve_quotas(cells, cell_sizes, shares, tolerance_scale * compute_tolerances(shares))
    priority = np.random.default_rng(0).random(len(classes)) if priority is None else priority
    order = np.lexsort((priority, cell_indices))
    rank_in_cell = np.empty(len(order), int)
    rank_in_cell[order] = np.arange(len(order)) - np.repeat(np.cumsum(cell_sizes) - cell_sizes, cell_sizes)
    return rank_in_cell < quotas[cell_indices]


def compute_tolerances(shares: np.ndarray) -> np.ndarray:
    """The excess, in items, that each class may have in a stratum: 0 at a share of 0.5, and always under 0.5.

    With no tolerance, a stratum that lacks one rare class would lose all its items.
    """
    return np.abs(shares - 0.5)


def count_balanced_items(strata: np.ndarray, classes: np.ndarray) -> int:
    """The size of the largest subset that is balanced on one cue, in the linear relaxation."""
    strata, classes = (np.unique(values, return_inverse=True)[1] for values in (strata, classes))
    counts = np.zeros((strata.max() + 1, classes.max() + 1))
    np.add.at(counts, (strata, classes), 1)
    shares = counts.sum(0) / len(classes)
    # The strata are independent, and a stratum's feasible sizes are an interval that starts at 0.
    low, high = np.zeros(len(counts)), counts.sum(1)
    for _ in range(30):
        size = (low + high) / 2
        capacity = np.minimum(counts, np.outer(size, shares) + compute_tolerances(shares)).sum(1)
        low, high = np.where(capacity >= size - 1e-9, (size, high), (low, size))
    return int(np.floor(high + 1e-3).sum())


def _solve_quotas(
    cells: np.ndarray, cell_sizes: np.ndarray, shares: np.ndarray, tolerances: np.ndarray
) -> np.ndarray:
    """The item count to select from each of `cells`, whose columns are the class and each cue's stratum."""
    cell_count, class_count = len(cells), len(shares)
    offsets = np.cumsum([0, *(cells[:, 1:].max(0) + 1)])
    stratum_indices, stratum_count = (cells[:, 1:] + offsets[:-1]).ravel(), int(offsets[-1])
    cell_indices = np.repeat(np.arange(cell_count), cells.shape[1] - 1)
    pairs, pair_indices = np.unique(
        stratum_indices * class_count + cells[cell_indices, 0], return_inverse=True
    )
    pair_strata, pair_classes = np.divmod(pairs, class_count)
    ones = np.ones(len(cell_indices))
    stratum_sums = sparse.csc_array((ones, (stratum_indices, cell_indices)))
    pair_sums = sparse.csc_array((ones, (pair_indices, cell_indices)))
    expected_counts = sparse.csc_array((shares[pair_classes], (np.arange(len(pairs)), pair_strata)))

    # Each stratum's size is an auxiliary variable, so that the matrix does not grow with `class_count`.
    relaxed = _run_highs(
        cost=np.r_[-np.ones(cell_count), np.zeros(stratum_count)],
        matrix=sparse.block_array(
            [[pair_sums, -expected_counts], [stratum_sums, -sparse.eye_array(stratum_count)]]
        ),
        row_bounds=(
            np.r_[np.full(len(pairs), -np.inf), np.zeros(stratum_count)],
            np.r_[tolerances[pair_classes], np.zeros(stratum_count)],
        ),
        bounds=(0, np.r_[cell_sizes, np.full(stratum_count, np.inf)]),
    )[:cell_count]

    quotas = relaxed.round()
    if not (fractional_count := np.count_nonzero(np.abs(relaxed - quotas) > 1e-6)):
        return quotas
    free = _sort_by_fraction(relaxed)[: max(2 * fractional_count, MIN_FREE_VARIABLES)]
    lower, upper = np.maximum(quotas - 1, 0), np.minimum(quotas + 1, cell_sizes)
    row_limits = np.maximum(tolerances[pair_classes], MIN_INTEGER_TOLERANCE)
    # One item too many of a class exceeds its limit by 1 - share.
    penalties = VIOLATION_PENALTY / np.maximum(1 - shares[pair_classes], 1 / cell_sizes.sum())
    while len(free):
        is_last = len(free) <= MAX_INTEGER_VARIABLES
        quotas[free] = 0
        fixed_excess = pair_sums @ quotas - expected_counts @ (stratum_sums @ quotas)
        free_excess = pair_sums[:, free] - expected_counts @ stratum_sums[:, free]
        values = _run_highs(
            cost=np.r_[-np.ones(len(free)), penalties],
            matrix=sparse.hstack([free_excess, -sparse.eye_array(len(pairs))]),
            row_bounds=(-np.inf, row_limits - fixed_excess),
            bounds=(
                np.r_[lower[free], np.zeros(len(pairs))],
                np.r_[upper[free], np.full(len(pairs), np.inf)],
            ),
            integer_count=is_last * len(free),
        )[: len(free)]
        quotas[free] = values.round()
        free = free[_sort_by_fraction(values)[: 0 if is_last else 2 * len(free) // 3]]
    return quotas


def _sort_by_fraction(values: np.ndarray) -> np.ndarray:
    """The indices of `values`, by descending distance from an integer."""
    return np.argsort(-np.abs(values - values.round()).round(6), kind="stable")


def _run_highs(
    cost: np.ndarray,
    matrix: sparse.sparray,
    row_bounds: tuple[np.ndarray | float, np.ndarray],
    bounds: tuple[np.ndarray | float, np.ndarray],
    integer_count: int = 0,
) -> np.ndarray:
    """Minimize `cost`. The first `integer_count` variables are integers."""
    from scipy.optimize import Bounds, LinearConstraint, milp

    result = milp(
        cost,
        constraints=LinearConstraint(matrix, *row_bounds),
        bounds=Bounds(*bounds),
        integrality=np.arange(len(cost)) < integer_count,
        options={"node_limit": NODE_LIMIT, "mip_rel_gap": 0.01},
    )
    if result.x is None:
        raise BenchtoolError(f"HiGHS found no balanced subset: {result.message}")
    return result.x
