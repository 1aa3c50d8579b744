"""The test and interval of a mean paired difference."""

from typing import NamedTuple

import numpy as np


class PairedEstimate(NamedTuple):
    difference: float
    interval: list[float]
    p: float


def estimate_difference(differences: np.ndarray, unit: float = 1.0) -> PairedEstimate:
    """The mean of one difference for each item, with its 95% interval and two-sided p-value.

    A model that ignores an edit answers both arms alike, or with independent noise. Each difference is then
    symmetric about zero whatever the item's group, so items are the unit. The test is McNemar's with a
    continuity correction, generalised to real values. The interval adds half an observation at each of
    -`unit` and `unit` (after Agresti and Min 2005), so that it has a width when all differences are equal.
    """
    from scipy.special import ndtr, stdtrit

    item_count, total, squares = len(differences), differences.sum(), np.square(differences).sum()
    magnitudes = abs(differences[differences != 0])
    z = max(abs(total) - magnitudes.min(), 0) / np.sqrt(squares) if len(magnitudes) else 0.0
    adjusted_count = item_count + 2
    centre = total / adjusted_count
    error = np.sqrt(((squares + unit**2) / adjusted_count - centre**2) / adjusted_count)
    margin, mean = stdtrit(adjusted_count - 1, 0.975) * error, float(total / item_count)
    interval = [min(float(centre - margin), mean), max(float(centre + margin), mean)]
    return PairedEstimate(mean, interval, float(2 * ndtr(-z)))
