"""Significance tests and probes, compared with scipy and scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from sklearn import linear_model, metrics

from benchtool.cues import probes
from benchtool.cues.finding import Finding, assign_verdicts
from benchtool.cues.significance import build_contingency_table, run_association_test, run_prediction_test
from benchtool.cues.target import Target, compute_ranks
from benchtool.cues.views import Categories, Measures, Words
from benchtool.cues.words import score_words
from benchtool.scoring.jackknife import correct_holm

TWO_CLASSES, THREE_CLASSES = ("a", "b"), ("a", "b", "c")


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@given(st.lists(st.integers(0, 5), min_size=1))
def test_ranks_match_scipy(values):
    assert compute_ranks(np.array(values)) == pytest.approx(stats.rankdata(values))


def test_categories_against_classes_is_pearsons_chi_square(rng):
    view, target = (
        Categories.from_values(rng.integers(4, size=600)),
        Target(rng.integers(3, size=600), THREE_CLASSES),
    )
    expected = stats.chi2_contingency(build_contingency_table(view, target), correction=False).pvalue
    assert run_association_test(view, target) == (pytest.approx(expected), "chi-square")


def test_rank_tests_match_scipy(rng):
    codes = rng.integers(3, size=900)
    values = (rng.normal(size=900) + 0.1 * codes).round(1)
    kruskal = stats.kruskal(*(values[codes == code] for code in range(3))).pvalue
    assert run_association_test(Categories.from_values(codes), Target(values)).p == pytest.approx(
        kruskal, rel=0.02
    )
    assert run_association_test(
        Measures.from_columns(values), Target(codes, THREE_CLASSES)
    ).p == pytest.approx(kruskal, rel=0.02)
    spearman = stats.spearmanr(codes, values).pvalue
    assert run_association_test(Measures.from_columns(codes), Target(values)).p == pytest.approx(
        spearman, rel=0.05
    )


def test_sparse_two_by_two_table_uses_fisher_exact():
    view, target = (
        Categories.from_values([1] * 6 + [0] * 34),
        Target(np.array([1] * 20 + [0] * 20), TWO_CLASSES),
    )
    assert run_association_test(view, target).p == pytest.approx(2 * stats.hypergeom.pmf(6, 40, 20, 6))


def test_sparse_tables_give_uniform_p_values(rng):
    view = Categories.from_values(rng.zipf(1.3, size=200) % 80)
    tests = [
        run_association_test(view, Target((rng.random(200) < 0.15).astype(int), TWO_CLASSES))
        for _ in range(300)
    ]
    assert {test.method for test in tests} == {"chi-square, permuted"}
    assert 0.04 < np.mean([test.p <= 0.1 for test in tests]) < 0.15


def test_permutation_p_value_extrapolates_below_draw_resolution(rng):
    codes = rng.integers(100, size=400)
    labels = np.where(rng.random(400) < 0.85, codes % 2, 1 - codes % 2)
    assert run_association_test(Categories.from_values(codes), Target(labels, TWO_CLASSES)).p < 1e-8


@pytest.mark.parametrize("build_view", [Categories.from_values, Measures.from_columns])
def test_grouped_test_controls_false_positives_of_group_level_cue(rng, build_view):
    groups = np.repeat(np.arange(40), 20)
    ungrouped_rejections, grouped_rejections = [], []
    for _ in range(150):
        labels = (rng.normal(size=40)[groups] + rng.normal(size=800) > 0).astype(int)
        view = build_view(rng.integers(4, size=40)[groups])
        ungrouped_rejections.append(run_association_test(view, Target(labels, TWO_CLASSES)).p < 0.05)
        grouped_rejections.append(run_association_test(view, Target(labels, TWO_CLASSES, groups)).p < 0.05)
    assert np.mean(ungrouped_rejections) > 0.35
    assert np.mean(grouped_rejections) < 0.1


def test_within_group_cue_keeps_power_and_significance_level(rng):
    groups = np.repeat(np.arange(12), 80)
    planted_p_values, unrelated_p_values = [], []
    for _ in range(150):
        labels = (0.7 * rng.normal(size=12)[groups] + rng.normal(size=960) > 0).astype(int)
        target = Target(labels, TWO_CLASSES, groups)
        planted_p_values.append(
            run_association_test(Categories.from_values((rng.random(960) < 0.6) == labels), target).p
        )
        unrelated_p_values.append(
            run_association_test(
                Measures.from_columns(0.2 * rng.normal(size=12)[groups] + rng.normal(size=960)), target
            ).p
        )
    assert np.mean(np.array(planted_p_values) < 3e-4) > 0.85
    assert np.mean(np.array(unrelated_p_values) < 0.05) < 0.1


def test_random_words_are_rarely_significant(rng):
    words = Words.from_tokens([[str(word) for word in rng.integers(150, size=8)] for _ in range(2100)])
    targets = [Target(rng.integers(2, size=2100), TWO_CLASSES) for _ in range(60)]
    p_values = [
        run_prediction_test(probes.predict_held_out(words, target)[0], target).p for target in targets
    ]
    assert np.mean(np.array(p_values) < 0.05) <= 0.1


def test_scores_match_scikit_learn(rng):
    labels = (rng.random(300) < 0.3).astype(int)
    values, target = (labels + rng.normal(size=300)).round(1), Target(labels, TWO_CLASSES)
    predictions = np.column_stack([1 - values, values])[None]
    expected = metrics.balanced_accuracy_score(labels, values > 0.5)
    assert probes.compute_score(predictions, target).value == pytest.approx(expected)
    assert probes.compute_auc(values[None], target).value == pytest.approx(
        metrics.roc_auc_score(labels, values)
    )
    correlation = probes.compute_score(values[None, :, None], Target(labels.astype(float)))
    pearson = stats.pearsonr(values, labels)
    assert correlation == pytest.approx([pearson.statistic, *pearson.confidence_interval()], abs=0.02)


def test_intervals_cover_the_true_score(rng):
    is_covered = []
    for _ in range(150):
        labels = (rng.random(400) < 0.3).astype(int)
        view, target = (
            Categories.from_values(np.where(rng.random(400) < 0.7, labels, 1 - labels)),
            Target(labels, TWO_CLASSES),
        )
        score = probes.compute_score(probes.predict_held_out(view, target), target)
        is_covered.append(score.low < 0.7 < score.high)
    assert 0.9 <= np.mean(is_covered) < 1


def test_word_probe_matches_ridge_regression(rng):
    words = Words.from_tokens([[str(word) for word in rng.integers(30, size=6)] for _ in range(200)])
    train, test, target = np.arange(150), np.arange(150, 200), Target(rng.normal(size=200))
    ridge = linear_model.Ridge(1.5**2).fit(
        words._weighted[train].toarray(), target.encode_response(train)[:, 0]
    )
    expected = ridge.predict(words._weighted[test].toarray())
    assert words.predict(train, test, target.encode_response(train))[:, 0] == pytest.approx(
        expected, abs=1e-3
    )


def test_probe_holds_out_predicted_row_and_group(rng):
    groups = np.repeat(np.arange(30), 10)
    labels = rng.integers(2, size=30)[groups]
    assert not probes.predict_held_out(Categories.from_values(range(300)), Target(labels, TWO_CLASSES)).any()
    assert not probes.predict_held_out(
        Categories.from_values(groups), Target(labels, TWO_CLASSES, groups)
    ).any()
    assert probes.predict_held_out(Categories.from_values(groups), Target(labels, TWO_CLASSES)).any()


def test_word_z_score_adjusts_for_prior_and_clusters(rng):
    clusters = np.repeat(np.arange(20), 50)
    labels = np.where(clusters == 0, 0, rng.random(1000) < 0.8)
    uninformative = rng.random(1000) < 0.3
    predictive = rng.random(1000) < np.where(labels, 0.1, 0.4)
    word_presence = sparse.csr_array(
        np.column_stack([uninformative, predictive, clusters == 0]).astype(float)
    )
    z_scores, clustered_z_scores = (
        score_words(word_presence, labels, None),
        score_words(word_presence, labels, clusters),
    )
    chi2 = stats.chi2_contingency(metrics.confusion_matrix(predictive, labels), correction=False).statistic
    assert z_scores[1] == pytest.approx(-np.sqrt(chi2))
    assert abs(z_scores[0]) < 2.5  # Against a uniform prior it would be about 9.
    assert z_scores[2] < -10 and clustered_z_scores[2] > -1.5
    assert clustered_z_scores[1] < -4


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12))
def test_holm_matches_its_definition(values):
    sorted_values = sorted(values)
    expected = [
        min(1, max((len(values) - k) * q for k, q in enumerate(sorted_values) if q <= p)) for p in values
    ]
    assert correct_holm(values) == pytest.approx(expected)


def test_shortcut_requires_corrected_p_value_and_effect_size():
    statistics = [(1e-9, 0.05), (1e-9, 0.049), (0.006, 0.3), (0.5, 0.0)]
    findings = [Finding("x", "metadata", "", p_raw=p, effect=effect) for p, effect in statistics]
    findings_with_verdicts = assign_verdicts([*findings, Finding("y", "media", "", "skipped")])
    assert [finding.verdict for finding in findings_with_verdicts] == [
        "shortcut",
        "weak",
        "inconclusive",
        "clear",
        "skipped",
    ]
    assert findings_with_verdicts[2].p == pytest.approx(0.012)
