"""Properties of the integer program, on seeded random inputs."""

import itertools

import numpy as np
import pytest

from benchtool.splits.balancing.solver import count_balanced_items, solve_balance


def compute_excess(strata, classes, mask):
    """(strata, classes): each selected count minus its expectation under the overall class shares."""
    counts = np.zeros((strata.max() + 1, classes.max() + 1))
    np.add.at(counts, (strata[mask], classes[mask]), 1)
    return counts - np.outer(counts.sum(1), np.bincount(classes) / len(classes))


@pytest.mark.parametrize("seed", range(5))
def test_kept_count_matches_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    classes, strata = np.arange(12) % 2, rng.integers(3, size=(2, 12))
    masks = np.array(list(itertools.product([0, 1], repeat=12)))
    signs = np.vstack([np.eye(3)[codes].T * (2 * classes - 1) for codes in strata])
    expected_count = masks[~(masks @ signs.T).any(1)].sum(1).max()
    mask = solve_balance(list(strata), classes)
    assert mask.sum() == expected_count and not (signs @ mask).any()


@pytest.mark.parametrize("shares", [[0.5, 0.5], [0.9, 0.1], [0.6, 0.3, 0.08, 0.02], [0.05] * 20])
def test_no_class_is_overrepresented_in_any_stratum(shares):
    rng = np.random.default_rng(0)
    classes = rng.choice(len(shares), 1500, p=shares)
    strata = [
        np.where(rng.random(1500) < 0.3, classes % size, rng.integers(size, size=1500)) for size in (2, 5)
    ]
    mask = solve_balance(strata, classes)
    assert compute_excess(strata[0], classes, np.ones(1500, bool)).max() > 10
    assert max(compute_excess(codes, classes, mask).max() for codes in strata) < 2
    # Rounding can add an item for each class and each stratum.
    assert 300 < mask.sum() <= min(count_balanced_items(codes, classes) for codes in strata) + len(shares) + 5


def test_selection_depends_on_priority_and_not_on_row_order():
    rng = np.random.default_rng(0)
    classes, priority, order = rng.integers(2, size=300), rng.random(300), rng.permutation(300)
    strata = np.where(rng.random(300) < 0.4, classes, rng.integers(3, size=300))
    mask = solve_balance([strata], classes, priority)
    assert (solve_balance([strata[order]], classes[order], priority[order]) == mask[order]).all()
    assert (solve_balance([strata], classes, -priority) != mask).any()


def test_copy_of_label_leaves_no_items():
    classes = np.arange(100) % 2
    assert count_balanced_items(classes, classes) == solve_balance([classes], classes).sum() == 0
