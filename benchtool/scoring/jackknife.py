"""Intervals and p-values that hold with few and uneven groups: the leave-one-group-out jackknife.

A bootstrap over a dozen speakers underestimates the variance, especially if one has a third of the items.
Here the variance is the jackknife's (CV3 in the literature on clustered errors). Its bias, and the degrees
of freedom of its t distribution, follow from the groups' sizes (after Bell and McCaffrey 2002).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

_CHI_SQUARE_95 = 3.84
"""The 95th percentile of chi-square with one degree of freedom, which is z squared."""


@dataclass(frozen=True)
class Estimate:
    value: float
    leave_one_out: np.ndarray
    """The value with each group excluded in turn."""
    sizes: np.ndarray
    """The item count of each group."""

    def __sub__(self, other: Self) -> Self:
        """The paired difference. Both must be over the same groups."""
        return type(self)(
            self.value - other.value,
            self.leave_one_out - other.leave_one_out,
            np.maximum(self.sizes, other.sizes),
        )

    @cached_property
    def _error(self) -> tuple[float, float]:
        """The standard error, and its degrees of freedom."""
        sizes = self.sizes[self.sizes > 0]
        if len(sizes) < 2 or not np.isfinite(self.value):
            return np.nan, 1.0
        share, variance = sizes / sizes.sum(), 1 / sizes
        true_variance, q = share**2 @ variance, (share / (1 - share)) ** 2
        # The centred groups i and j then have the covariance v[i] + v[j].
        v = true_variance / 2 - share * variance
        expected = q @ (variance + 2 * v)
        squared_variance = (
            q**2 @ (variance**2 + 4 * variance * v) + 2 * q.sum() * (q @ v**2) + 2 * (q @ v) ** 2
        )
        squared_deviations = np.nansum((self.leave_one_out - self.value) ** 2)
        return float(np.sqrt(squared_deviations * true_variance / expected)), float(
            expected**2 / squared_variance
        )

    @property
    def p(self) -> float:
        """Two-sided, against a true value of zero."""
        from scipy.special import stdtr

        error, degrees_of_freedom = self._error
        if not error > 1e-12:
            return 0.0 if abs(self.value) > 1e-12 and error < 1 else 1.0
        return float(2 * stdtr(degrees_of_freedom, -abs(self.value) / error))

    def interval(self, low: float = -np.inf, high: float = np.inf) -> list[float]:
        """The 95% interval.

        Between two bounds it is made on the logit scale, so that it stays inside them.
        """
        from scipy.special import expit, logit, stdtrit

        error, degrees_of_freedom = self._error
        margin = (
            np.array([-1, 1])
            * stdtrit(degrees_of_freedom, 0.975)
            * (error if error > 1e-12 or np.isnan(error) else 0)
        )
        if np.isinf(high - low):
            return (self.value + margin).clip(low, high).tolist()
        share = (self.value - low) / (high - low)
        if not 1e-9 < share < 1 - 1e-9:  # No item varies, so this is Wilson's bound for that many items.
            wilson_margin = compute_wilson_interval(0.0, self.sizes.sum())[1] * (high - low)
            return (self.value + np.array([-wilson_margin, wilson_margin])).clip(low, high).tolist()
        return (
            low + (high - low) * expit(logit(share) + margin / (high - low) / (share * (1 - share)))
        ).tolist()

    def as_difference(self) -> dict[str, Any]:
        return {"difference": self.value, "interval": self.interval(), "p": self.p}


def compute_wilson_interval(share: float, item_count: float) -> list[float]:
    """The 95% interval of a proportion."""
    if not item_count:
        return [0.0, 1.0]
    weight = _CHI_SQUARE_95 / item_count
    margin = np.sqrt(weight * share * (1 - share) + weight**2 / 4)
    return ((share + weight / 2 + np.array([-margin, margin])) / (1 + weight)).clip(0, 1).tolist()


def correct_holm(p_values: Any) -> np.ndarray:
    """Holm's step-down correction, in the order given."""
    order = np.argsort(p_values)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(corrected, 1.0)
