"""P-values for the association of a cue with the label.

One statistic serves throughout: the row count times the sum of squared correlations between the cue's
whitened columns and the label's. By the types on each side it is Pearson's chi-square, Kruskal and
Wallis's H, or Spearman's rank correlation squared.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from benchtool.cues.target import SEED, Target, standardize_columns
from benchtool.cues.views import Categories, Measures
from benchtool.datasets.duplicates import compute_effective_count
from benchtool.scoring.uncertainty import sum_by_group

MIN_EXPECTED = 5
"""The minimum expected cell count for the chi-square approximation."""
MAX_CLUSTERS = 200
"""More groups are pooled into this many, which are still independent of one another."""
MAX_EXCEEDANCES = 10
MAX_BATCH_VALUES = 20_000
"""A batch of permutations holds at most this many values, unless one permutation has more."""


class SignificanceResult(NamedTuple):
    p: float
    method: str


def run_association_test(view: Categories | Measures, target: Target) -> SignificanceResult:
    """Test `view` against the label. With groups, the association must also be significant between groups."""
    test = _test_independent_rows(view, target)
    if target.groups is None:
        return test
    inflation = _compute_variance_inflation(view, target, target.groups)
    if inflation < 2:
        # Few groups would leave the F test needlessly unsure of a cue that hardly varies by group.
        p = float(
            special.chdtrc(target.degrees_of_freedom, compute_statistic(view, target.contrasts) / inflation)
        )
    else:
        p = _test_between_groups(view, target, target.groups)
    return SignificanceResult(max(test.p, p), f"{test.method}, by group")


def compute_statistic(view: Categories | Measures, contrasts: np.ndarray) -> float:
    if isinstance(view, Measures):
        return float(np.square(view.whitened.T @ contrasts).sum() / len(contrasts))
    return compute_category_statistic(view.codes, view.counts, contrasts)


def compute_category_statistic(codes: np.ndarray, counts: np.ndarray, contrasts: np.ndarray) -> float:
    """`counts` has the number of rows with each code. Unused codes are ignored."""
    is_used = counts > 0
    return float((np.square(sum_by_group(codes, contrasts)[is_used]) / counts[is_used, None]).sum())


def run_prediction_test(predictions: np.ndarray, target: Target, crossed: bool = True) -> SignificanceResult:
    """A one-sided test that held-out `predictions` (rows, outputs) correlate with the label.

    With `crossed` folds each pair of rows counts twice, once in each direction, which doubles the variance.
    """
    products = (
        target.encode_response(np.arange(len(target))) * (predictions - predictions.mean(axis=0))
    ).sum(1)
    clusters = np.arange(len(target)) if target.groups is None else target.groups
    error, degrees_of_freedom = (
        compute_standard_error(products - products.mean(), clusters),
        compute_effective_count(clusters) - 1,
    )
    if degrees_of_freedom < 1:
        return SignificanceResult(1.0, "held-out predictions")
    if not error:  # Constant predictions, or perfect ones of balanced classes.
        return SignificanceResult(0.0 if products.mean() > 1e-9 else 1.0, "held-out predictions")
    t = products.mean() / (error * np.sqrt(2 if crossed else 1))
    return SignificanceResult(float(special.stdtr(degrees_of_freedom, -t)), "held-out predictions")


def compute_standard_error(influence: np.ndarray, groups: np.ndarray | None) -> float:
    """The cluster-robust standard error of an estimate with the influence function `influence`."""
    totals = influence if groups is None else np.bincount(groups, influence)
    return float(np.sqrt(np.square(totals).sum() * len(totals) / max(len(totals) - 1, 1)) / len(influence))


def _test_independent_rows(view: Categories | Measures, target: Target) -> SignificanceResult:
    min_class_fraction, degrees_of_freedom = (
        target.class_fractions.min() if target.classes else 0.5,
        _get_dimension(view) * target.degrees_of_freedom,
    )
    if isinstance(view, Categories):
        is_sparse = view.counts.min() * min_class_fraction < MIN_EXPECTED
        method = "chi-square" if target.classes else "Kruskal-Wallis"
        if is_sparse and degrees_of_freedom == 1 and len(target.classes) == 2:
            from scipy.stats import fisher_exact

            return SignificanceResult(
                float(fisher_exact(build_contingency_table(view, target)).pvalue), "Fisher's exact"
            )
    else:
        # A measure that is nearly always the same has few informative rows.
        is_sparse = min_class_fraction / np.square(view.whitened).max() * len(target) < MIN_EXPECTED
        method = "rank test" if target.classes else "Spearman"
    if is_sparse:
        p = _compute_permutation_p(view, target.contrasts, degrees_of_freedom)
        return SignificanceResult(p, f"{method}, permuted")
    return SignificanceResult(
        float(special.chdtrc(degrees_of_freedom, compute_statistic(view, target.contrasts))), method
    )


def build_contingency_table(view: Categories, target: Target) -> np.ndarray:
    """Row counts, (categories, classes)."""
    width = len(target.classes)
    return np.bincount(view.codes * width + target.values, minlength=len(view.names) * width).reshape(
        -1, width
    )


def _draw_null_statistics(view: Categories | Measures, contrasts: np.ndarray) -> Iterator[float]:
    """`compute_statistic` for an endless sequence of permutations of `contrasts`, computed in batches."""
    rng, row_count = np.random.default_rng(SEED), len(contrasts)
    if isinstance(view, Measures):
        projection = view.whitened.T / np.sqrt(row_count)
    else:
        projection = sparse.csr_array((view.counts[view.codes] ** -0.5, (view.codes, np.arange(row_count))))
    batch_size = int(np.clip(MAX_BATCH_VALUES // contrasts.size, 1, 50))
    while True:
        orders = np.array([rng.permutation(row_count) for _ in range(batch_size)])
        sums = projection @ contrasts.take(orders.T, axis=0).reshape(row_count, -1)
        yield from np.square(sums).sum(0).reshape(batch_size, -1).sum(1).tolist()


def _compute_permutation_p(
    view: Categories | Measures, contrasts: np.ndarray, degrees_of_freedom: int
) -> float:
    """A permutation p-value, which stops early when it is large (Besag and Clifford 1991).

    Below the resolution of the draws, it comes from a gamma distribution with their first three moments
    (Winkler et al. 2016).
    """
    observed, max_draw_count = (
        compute_statistic(view, contrasts),
        np.clip(5_000_000 // contrasts.size, 50, 2000),
    )
    draws: list[float] = []
    exceedance_count = 0
    for draw in islice(_draw_null_statistics(view, contrasts), max_draw_count):
        draws.append(draw)
        exceedance_count += draws[-1] >= observed * (1 - 1e-9)
        if exceedance_count == MAX_EXCEEDANCES:
            return exceedance_count / len(draws)
        if len(draws) == 200 and observed > np.mean(draws) + 10 * np.std(draws):
            break
    null = np.array(draws)
    # With very few possible tables the draws can all be equal; chi-square's deviation is then used.
    deviation = null.std(ddof=1) if np.ptp(null) > 1e-9 * observed else np.sqrt(2 * degrees_of_freedom)
    skew = max(np.mean(((null - null.mean()) / deviation) ** 3), np.sqrt(8 / degrees_of_freedom))
    shape = 4 / skew**2
    tail = special.gammaincc(shape, max(shape + np.sqrt(shape) * (observed - null.mean()) / deviation, 0))
    return float(max(tail, exceedance_count / len(draws)))


def _compute_variance_inflation(view: Categories | Measures, target: Target, groups: np.ndarray) -> float:
    """Moulton's variance inflation factor for a one-dimensional cue, and infinity for any other."""
    if _get_dimension(view) > 1:
        return np.inf
    cue = (
        view.whitened
        if isinstance(view, Measures)
        else standardize_columns(view.codes[:, None].astype(float))
    )
    cue_pairs, label_pairs, all_pairs = (
        np.square(sum_by_group(groups, values)).sum(axis=0).mean() / len(target) - 1
        for values in (cue, target.contrasts, np.ones((len(target), 1)))
    )
    return float(max(1 + cue_pairs * max(label_pairs, 0) / all_pairs, 1)) if all_pairs else 1.0


def _get_dimension(view: Categories | Measures) -> int:
    return view.whitened.shape[1] if isinstance(view, Measures) else len(view.names) - 1


def _test_between_groups(view: Categories | Measures, target: Target, groups: np.ndarray) -> float:
    """An F test that the groups' contributions to the statistic share a direction (after Rao and Scott)."""
    clusters = groups % MAX_CLUSTERS
    cluster_count, contrasts = clusters.max() + 1, target.contrasts
    if isinstance(view, Measures):
        contributions = np.hstack(
            [sum_by_group(clusters, view.whitened * column[:, None]) for column in contrasts.T]
        )
        gram = contributions @ contributions.T
    else:
        scale = np.sqrt(len(target) / view.counts)[view.codes]
        contributions = sparse.hstack(
            [sparse.csr_array((column * scale, (clusters, view.codes))) for column in contrasts.T]
        )
        # Subtracting the totals centres the indicators, and keeps them sparse.
        totals = sum_by_group(clusters, contrasts)
        gram = (contributions @ contributions.T).toarray() - totals @ totals.T
    residual_sum, residual_freedom = (
        np.trace(gram) - gram.sum() / cluster_count,
        compute_effective_count(clusters) - 1,
    )
    if residual_freedom < 1 or gram.sum() < 1e-9:
        return 1.0
    if residual_sum < 1e-9 * np.trace(gram):
        return 0.0  # Every group contributes exactly the same.
    degrees_of_freedom = np.clip(
        _estimate_effective_dimension(gram), 1, _get_dimension(view) * target.degrees_of_freedom
    )
    return float(
        special.fdtrc(
            degrees_of_freedom,
            degrees_of_freedom * residual_freedom,
            gram.sum() / cluster_count / (residual_sum / (cluster_count - 1)),
        )
    )


def _estimate_effective_dimension(gram: np.ndarray) -> float:
    """The effective dimension of vectors about their mean, from their Gram matrix (Satterthwaite).

    Only off-diagonal products are used, U-centred, since the vectors' norms would bias it.
    """
    count = len(gram)
    if count < 4:
        return 1.0
    squared_norms = np.diag(gram) - 2 * gram.mean(axis=0) + gram.mean()
    off_diagonal = gram - np.diag(np.diag(gram))
    sums = off_diagonal.sum(axis=0) / (count - 2)
    off_diagonal += sums.sum() / (count - 1) - sums - sums[:, None]
    np.fill_diagonal(off_diagonal, 0)
    squared_products = np.square(off_diagonal).sum() * (count - 1) / (count - 3)
    return float((squared_norms.sum() ** 2 - np.square(squared_norms).sum()) / max(squared_products, 1e-12))
