"""PCA with regularizing noise, which limits a network's inputs to what its training items can support.

Ridge regression equals least squares on inputs with added noise (Bishop 1995). Each stream therefore gets the
noise of its tuned ridge penalty, and keeps the principal components whose variance is not negligible under
that noise. The network never receives the regression's weights or predictions.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from benchtool.ridge import Spectrum

MIN_SIGNAL_FRACTION = 0.02
"""A component is kept if this fraction of its variance is signal. It is low since weak components add up."""
MIN_COMPONENTS = 8
MIN_NOISE_VARIANCE = 0.01
CHANCE_EXPLAINED_VARIANCE = 0.02
"""The approximate explained fraction of the label's variance that is not significantly different from 0."""


class Projection(NamedTuple):
    basis: np.ndarray  # (input width, components); it maps centered inputs to components
    noise: np.ndarray  # (components,), the standard deviation of the noise that training adds
    gain: float
    """The standard deviation of each component with its noise. It is 1 for the most predictive stream."""


def fit_projections(
    spectra: Mapping[str, Spectrum], item_count: int, max_components: int
) -> dict[str, Projection]:
    """Fit each stream's projection onto at most `max_components` components."""
    chance = CHANCE_EXPLAINED_VARIANCE
    max_explained = max(0, *(spectrum.explained_variance for spectrum in spectra.values()))
    # A stream that is not predictive alone may interact with another, so its noise is capped to leave these
    # effective degrees of freedom. They increase if no stream is predictive alone.
    degrees_of_freedom = item_count * (0.003 + 0.05 * math.exp(-max_explained / (1.5 * chance)))
    evidence = {
        stream: _discount_explained_variance(spectrum, item_count, is_text=stream == "text")
        for stream, spectrum in spectra.items()
    }
    projections = {}
    for stream, spectrum in spectra.items():
        gain = (evidence[stream] + chance) / (max(evidence.values()) + chance)
        # With more features than items, leave-one-out can select a small penalty by chance.
        noise_to_signal = (1 - evidence[stream]) / (evidence[stream] + 0.1 * chance)
        penalty = max(spectrum.penalty, 0.1 * noise_to_signal * len(spectrum.mean) / item_count)
        max_noise_variance = _find_noise_variance(degrees_of_freedom, spectrum.variances)
        noise_variance = max(MIN_NOISE_VARIANCE, min(penalty / gain**2, max_noise_variance))
        has_signal = spectrum.variances / (spectrum.variances + noise_variance) > MIN_SIGNAL_FRACTION
        component_count = min(max(has_signal.sum(), MIN_COMPONENTS), max_components, len(has_signal))
        factors = gain / np.sqrt(spectrum.variances[:component_count] + noise_variance)
        basis = spectrum.scale[:, None] * spectrum.directions[:, :component_count] * factors
        if not component_count:  # The stream is constant, and a network needs at least one input.
            basis, factors = np.zeros((len(basis), 1)), np.zeros(1)
        noise = noise_variance**0.5 * factors
        projections[stream] = Projection(basis.astype(np.float32), noise.astype(np.float32), gain)
    return projections


def _discount_explained_variance(spectrum: Spectrum, item_count: int, is_text: bool) -> float:
    """The stream's explained variance. Unless `is_text`, it is shrunk by the non-negative garrote.

    That is zero within two standard errors of zero, and leaves a clearly predictive stream nearly its value.
    """
    explained = max(spectrum.explained_variance, 0)
    return max(explained - (0 if is_text else 16 * (1 - explained) ** 2 / item_count), 0)


def _find_noise_variance(degrees_of_freedom: float, variances: np.ndarray) -> float:
    """The lowest noise variance at which the components' signal fractions sum to <= `degrees_of_freedom`."""
    candidates = np.geomspace(0.1 * variances.max(initial=1), 1e6, 90)[:, None]
    is_sufficient = (variances / (variances + candidates)).sum(1) <= degrees_of_freedom
    return float(candidates[np.argmax(is_sufficient), 0])
