from collections import Counter

import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline

from benchtool import attach, find_split, prepare, split_ood
from benchtool.datasets.split import Split
from benchtool.errors import BenchtoolError
from benchtool.splits.page import describe_leaks
from tests.sources import reviews, write_csv


@pytest.fixture
def corpus(tmp_path, workdir):
    return prepare(reviews(tmp_path / "reviews.csv"), workdir=workdir)


def get_texts_and_labels(corpus, ids):
    """Return the texts and classes of `ids`. The class of a sentiment score is its sign."""
    labels = np.array([corpus.by_id[i].label for i in ids])
    return [corpus.by_id[i].text for i in ids], labels if corpus.task.is_classification else labels >= 0


def compute_accuracy_drop(corpus, fold):
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(
        *get_texts_and_labels(corpus, fold["train"])
    )
    return model.score(*get_texts_and_labels(corpus, fold["test"])) - model.score(
        *get_texts_and_labels(corpus, fold["test_ood"])
    )


def assert_constraints_satisfied(corpus, fold, share_tolerance=0.01):
    (iid_texts, iid_labels), (ood_texts, ood_labels) = (
        get_texts_and_labels(corpus, fold[part]) for part in ("test", "test_ood")
    )
    assert all(
        abs(np.mean(iid_labels == c) - np.mean(ood_labels == c)) <= share_tolerance for c in set(iid_labels)
    )
    iid_length, ood_length = (
        np.mean([len(text.split()) for text in texts]) for texts in (iid_texts, ood_texts)
    )
    assert ood_length == pytest.approx(iid_length, rel=0.05)


@pytest.mark.usefixtures("skip_plot_rendering")
def test_default_preserves_official_parts_and_selects_subset_of_test(corpus):
    [fold] = split_ood(corpus).split.folds
    assert {**find_split(corpus).folds[0], "test_ood": fold["test_ood"]} == fold
    assert len(set(fold["test_ood"])) == 140 and set(fold["test_ood"]) < set(fold["test"])
    assert_constraints_satisfied(corpus, fold)


@pytest.mark.usefixtures("skip_plot_rendering")
def test_seed_determines_ids(corpus):
    first, repeated, reseeded = (
        split_ood(corpus, seed=seed, name=name).split.folds for seed, name in ((1, "a"), (1, "b"), (2, "c"))
    )
    assert first == repeated != reseeded


@pytest.mark.parametrize("group_by", [None, "video_id"])
@pytest.mark.usefixtures("skip_plot_rendering")
def test_repartition_returns_four_disjoint_parts(corpus, group_by):
    [fold] = split_ood(corpus, repartition=True, group_by=group_by, strength=1).split.folds
    assert sorted(i for ids in fold.values() for i in ids) == sorted(corpus.by_id)
    assert_constraints_satisfied(corpus, fold, 0.03 if group_by else 0.01)
    assert compute_accuracy_drop(corpus, fold) > 0.05
    if group_by:
        assert sum(len({corpus.by_id[i].meta[group_by] for i in ids}) for ids in fold.values()) == 60


@pytest.mark.usefixtures("skip_plot_rendering")
def test_every_fold_is_shifted_with_three_classes_and_no_official_split(tmp_path, workdir):
    path = reviews(tmp_path / "t.csv", count=1200, classes=3)
    path.write_text(path.read_text().replace("split", "ignored"))
    corpus = prepare(path, workdir=workdir)
    folds = split_ood(corpus, size=0.5, strength=1).split.folds
    drops = [compute_accuracy_drop(corpus, fold) for fold in folds]
    assert len(drops) == 5 and min(drops) > 0.1


@pytest.mark.usefixtures("skip_plot_rendering")
def test_evidence_matches_recomputation_from_ids(corpus):
    split = split_ood(corpus).split
    [fold], [evidence] = split.folds, split.about["evidence"]
    texts, labels = get_texts_and_labels(corpus, fold["train"])
    ridge = make_pipeline(CountVectorizer(binary=True), Ridge(10, fit_intercept=False))
    ridge.fit(texts, labels - labels.mean())
    word = evidence["words"][0]
    for part in ("test", "test_ood"):
        texts, test_labels = get_texts_and_labels(corpus, fold[part])
        is_correct = (ridge.predict(texts) + labels.mean() > 0.5) == test_labels
        assert evidence["probe"][part] == pytest.approx(is_correct.mean(), abs=0.01)
        word_labels = test_labels[[word["word"] in text.split() for text in texts]]
        assert word[part] == {
            "share": pytest.approx(np.mean(word_labels == int(word["class"]))),
            "items": len(word_labels),
        }
    assert word["word"].startswith(f"cue{word['class']}")
    assert evidence["shift"]["test_ood"] > max(evidence["shift"]["random"]) and not split.about["notes"]
    overlap_counts = {tuple(pair["parts"]): pair["shared"] for pair in evidence["overlap"]}
    assert (
        overlap_counts["train", "test_ood"]["video_id"] == 0
        and overlap_counts["test", "test_ood"]["id"] == 140
    )


@pytest.mark.usefixtures("skip_plot_rendering")
def test_insignificant_shift_is_reported_in_notes(tmp_path, workdir):
    rows = [[n, "the same words", n % 2, "train" if n < 60 else "test"] for n in range(100)]
    corpus = prepare(write_csv(tmp_path / "t.csv", "id,text,label,split", rows), workdir=workdir)
    notes = split_ood(corpus, size=20).split.about["notes"]
    assert "The shift is not significantly larger than that of random samples." in notes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 240}, "4 to 239"),
        ({"classes": 7}, "classes must be 2 for reviews, got 7"),
        ({"strength": 0}, "above 0"),
    ],
)
def test_invalid_settings_raise_error(corpus, options, message):
    with pytest.raises(BenchtoolError, match=message):
        split_ood(corpus, **options)


def test_evidence_output_escapes_terminal_and_html_markup(tmp_path, workdir, run):
    path = reviews(tmp_path / "t.csv")
    path.write_text(path.read_text().replace(",0,", ",<b>no,").replace(",1,", ",[red]yes,"))
    stdout = run("split", "ood", path).stdout
    page = (workdir / "reports" / "t-split-ood.html").read_text()
    for heading in ("Annealing", "Shift and probe", "Most shifted words", "Overlap"):
        assert heading in stdout and heading in page
    assert "[red]yes" in stdout and "&lt;b&gt;no" in page and "<b>" not in page


@pytest.mark.usefixtures("skip_plot_rendering")
def test_real_mosi_accuracy_drop_reaches_ten_points_and_increases_with_strength(real_data, workdir):
    corpus = prepare("mosi", source=real_data / "mosi", workdir=workdir)
    folds = [split_ood(corpus, strength=strength).split.folds[0] for strength in (0.1, 0.2, 0.4, 0.8)]
    drops = [compute_accuracy_drop(corpus, fold) for fold in folds]
    assert drops == sorted(drops) and drops[2] >= 0.1
    for fold in folds:
        assert len(fold["test_ood"]) == 400
        assert_constraints_satisfied(corpus, fold)


@pytest.mark.parametrize(("name", "classes"), [("mosi", 7), ("sims", 2), ("sims", 5)])
@pytest.mark.usefixtures("skip_plot_rendering")
def test_real_datasets_shift_with_other_class_counts(real_data, workdir, name, classes):
    metadata = split_ood(prepare(name, source=real_data / name, workdir=workdir), classes=classes).split.about
    probe = metadata["evidence"][0]["probe"]
    assert (
        len(metadata["classes"]) == classes
        and probe["test"] - probe["test_ood"] > 0.03
        and not metadata["notes"]
    )


def compute_imbalance(corpus, ids, words):
    """A reference implementation of the published objective."""
    texts, labels = get_texts_and_labels(corpus, ids)
    term_counts = CountVectorizer(vocabulary=words).transform(texts).toarray()
    positive_counts, negative_counts = (
        term_counts[labels == 1].sum(axis=0),
        term_counts[labels == 0].sum(axis=0),
    )
    return (abs(positive_counts - negative_counts) / (positive_counts + negative_counts + 1e-6)).sum()


@pytest.mark.parametrize("options", [{}, {"repartition": True}, {"group_by": "video_id"}])
@pytest.mark.usefixtures("skip_plot_rendering")
def test_balance_reduces_and_reports_published_objective(corpus, options):
    split = split_ood(corpus, method="balance", **options).split
    [fold], curve = split.folds, split.about["evidence"][0]["curve"]
    pool = list(corpus.by_id) if "repartition" in options else fold["test"]
    term_counts = Counter(word for text in get_texts_and_labels(corpus, pool)[0] for word in text.split())
    words = [word for word, count in term_counts.items() if count > max(4, 50 * len(pool) / 4659)]
    assert curve[-1] < curve[0] and len(fold["test_ood"]) == pytest.approx(113, abs=10 * bool(options))
    if "group_by" not in options:
        assert compute_imbalance(corpus, fold["test_ood"], words) == pytest.approx(curve[-1], abs=0.01)
        assert curve[-1] < curve[0] / 2


@pytest.mark.parametrize(
    ("method", "min_agreement", "max_agreement"), [("reverse", 0, 0.4), ("balance", 0.45, 0.55)]
)
@pytest.mark.usefixtures("skip_plot_rendering")
def test_column_cue_is_shifted_in_table_without_text(tmp_path, workdir, method, min_agreement, max_agreement):
    def prepare_table(seed):
        rng = np.random.default_rng(seed)
        labels = rng.integers(2, size=1100)
        cue_values = np.where(rng.random(1100) < 0.7, labels, 1 - labels)
        rows = zip(labels, cue_values, ["train"] * 500 + ["test"] * 600, strict=True)
        return prepare(write_csv(tmp_path / "birds.csv", "label,place,split", list(rows)), workdir=workdir)

    def compute_agreement(corpus):
        items = [corpus.by_id[i] for i in find_split(corpus, "ood").folds[0]["test_ood"]]
        return np.mean([u.meta["place"] == str(u.label) for u in items])

    split_ood(corpus := prepare_table(0), method=method, on="Place", size=150, strength=1)
    assert (
        min_agreement <= compute_agreement(corpus) <= max_agreement
        and min_agreement <= compute_agreement(prepare_table(1)) <= max_agreement
    )
    with pytest.raises(BenchtoolError, match=r"no cue 'colour'.*place"):
        split_ood("birds", on="colour", workdir=workdir)


@pytest.mark.usefixtures("skip_plot_rendering")
def test_stream_clusters_are_shifted_and_recomputed_when_features_change(corpus):
    def attach_features(seed):
        rng = np.random.default_rng(seed)
        clusters = {u.id: u.label if rng.random() < 0.75 else 1 - u.label for u in corpus.utterances}
        attach(corpus, "audio", {i: 3 * cluster + rng.normal(size=(1, 4)) for i, cluster in clusters.items()})
        return clusters

    def compute_agreement(clusters):
        return np.mean(
            [clusters[i] == corpus.by_id[i].label for i in find_split(corpus, "ood").folds[0]["test_ood"]]
        )

    clusters = attach_features(0)
    split_ood(corpus, on="audio", size=80, strength=1)
    assert compute_agreement(clusters) < 0.5 and compute_agreement(attach_features(1)) < 0.5


@pytest.mark.parametrize(
    ("parts", "shared", "expected_start"),
    [
        (["test", "test_ood"], {"id": 9, "line": 9, "speaker": 9}, "Nothing leaks"),
        (["train", "test"], {"id": 0, "line": 0, "speaker": 7}, "No item leaks"),
        (["valid", "test"], {"id": 0, "line": 2, "speaker": 7}, "Items leak: up to 2"),
    ],
)
def test_leak_sentence_counts_only_overlap_with_training(parts, shared, expected_start):
    split = Split("ood", [], {"evidence": [{"overlap": [{"parts": parts, "shared": shared}]}]})
    assert describe_leaks(split).startswith(expected_start)
