"""The paired test's error rates, by simulation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchtool.counterfactuals.paired import estimate_difference
from benchtool.scoring.jackknife import compute_wilson_interval


@pytest.mark.parametrize("item_count", [12, 100])
@pytest.mark.parametrize("positive_share", [0.05, 0.5])
def test_random_answers_are_rejected_at_most_at_nominal_rate(item_count, positive_share):
    answers = np.random.default_rng(0).random((1000, 2, item_count)) < positive_share
    p_values = [estimate_difference(1.0 * edited - control).p for edited, control in answers]
    assert np.mean(np.less(p_values, 0.05)) <= 0.05


@pytest.mark.parametrize("probabilities", [(0.0, 0.8, 0.2), (0.2, 0.4, 0.4), (0.02, 0.96, 0.02)])
def test_interval_covers_true_difference(probabilities):
    samples = np.random.default_rng(0).choice([-1.0, 0.0, 1.0], (1000, 100), p=probabilities)
    intervals, expected = (
        np.array([estimate_difference(row).interval for row in samples]),
        np.dot([-1, 0, 1], probabilities),
    )
    assert np.mean((intervals[:, 0] <= expected) & (expected <= intervals[:, 1])) > 0.93


@given(st.lists(st.sampled_from([-1.0, -0.5, 0.0, 0.25, 1.0]), min_size=1, max_size=50))
def test_swapping_arms_negates_estimate(values):
    forward, backward = (estimate_difference(sign * np.array(values)) for sign in (1, -1))
    assert forward.interval[0] <= forward.difference <= forward.interval[1]
    assert forward.interval[0] < forward.interval[1]
    assert backward.interval == pytest.approx([-end for end in reversed(forward.interval)])
    assert backward.p == pytest.approx(forward.p)


def test_wilson_interval_matches_reference_values():
    assert compute_wilson_interval(0.0, 100) == pytest.approx([0, 0.037], abs=1e-3)
    assert compute_wilson_interval(0.5, 100) == pytest.approx([0.404, 0.596], abs=1e-3)
