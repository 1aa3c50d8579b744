"""Scores and interval coverage on the balanced items of synthetic tables.

    python benchmarks/balance_simulation.py [TABLE_COUNT] [MODEL_COUNT]

Each table has 2,400 items, half of them test items, and three cues that predict the label: the speaker, a
category and a number. A signal model is right with a probability that depends on the speaker and on no
other cue. A cue model is a scikit-learn classifier that shares no code with the solver's probes.
"""

import sys

import numpy as np
from scipy.special import expit

from benchtool.cues.check import CheckInputs
from benchtool.datasets.corpus import SARCASM, Corpus, Groups, Utterance
from benchtool.datasets.split import Split
from benchtool.report.tables import format_markdown_table
from benchtool.scoring.uncertainty import ScoredItems, compute_intervals
from benchtool.splits.balancing.split import BalanceSettings, make_balanced_split

ITEM_COUNT, SPEAKER_COUNT = 2400, 30
SIGNAL_LOGIT, SPEAKER_DEVIATION = 1.0, 0.3


def sample_table(rng):
    """Return the corpus, its split, each item's speaker, and the cues as a matrix."""
    speakers, studios = rng.integers(SPEAKER_COUNT, size=ITEM_COUNT), rng.integers(4, size=ITEM_COUNT)
    levels = rng.normal(size=ITEM_COUNT)
    logits = rng.normal(0, 0.7, SPEAKER_COUNT)[speakers] + 0.4 * (studios - 1.5) + 0.5 * levels
    labels = (rng.random(ITEM_COUNT) < expit(logits - logits.mean())).astype(int)
    metadata = (
        {"speaker": f"s{speaker}", "studio": "abcd"[studio], "level": f"{level:.3f}"}
        for speaker, studio, level in zip(speakers, studios, levels, strict=True)
    )
    items = [Utterance(str(row), "", int(labels[row]), meta=meta) for row, meta in enumerate(metadata)]
    ids, middle = [item.id for item in items], ITEM_COUNT // 2
    split = Split("official", [{"train": ids[:middle], "valid": [], "test": ids[middle:]}])
    cue_matrix = np.column_stack([np.eye(SPEAKER_COUNT)[speakers], np.eye(4)[studios], levels])
    return Corpus("table", SARCASM, items, groups=Groups(speaker="speaker")), split, speakers, cue_matrix


def simulate_table(rng, model_count):
    """Return the kept count, each model's F1 on all and on the balanced test items, and the coverage."""
    from sklearn.ensemble import GradientBoostingClassifier
    from sklearn.linear_model import LogisticRegression

    corpus, split, speakers, cue_matrix = sample_table(rng)
    (fold,) = make_balanced_split(corpus, CheckInputs(), split, "balanced", BalanceSettings()).folds
    items = ScoredItems.from_corpus(corpus, list(corpus.by_id))
    train, test, balanced = (np.isin(items.ids, fold[part]) for part in ("train", "test", "test_balanced"))

    def compute_scores(predictions):
        return [items.compute_scores(predictions, mask)["f1"] for mask in (test, balanced)]

    true_accuracy = expit(SIGNAL_LOGIT + SPEAKER_DEVIATION * rng.normal(size=100_000)).mean()
    signal_scores, is_covered = [], []
    for _ in range(model_count):
        accuracies = expit(SIGNAL_LOGIT + SPEAKER_DEVIATION * rng.normal(size=SPEAKER_COUNT))[speakers]
        predictions = np.where(rng.random(ITEM_COUNT) < accuracies, items.labels, 1 - items.labels)
        signal_scores.append(compute_scores(predictions))
        low, high = compute_intervals(items.estimate_metrics([predictions], balanced))["accuracy"]
        is_covered.append(low <= true_accuracy <= high)
    scores = {"signal only": np.mean(signal_scores, 0)}
    for name, model in (("logistic", LogisticRegression()), ("boosted", GradientBoostingClassifier())):
        predictions = model.fit(cue_matrix[train], items.labels[train]).predict(cue_matrix)
        scores[f"cues only, {name}"] = compute_scores(predictions)
    return int(balanced.sum()), scores, float(np.mean(is_covered))


def main(table_count=10, model_count=100):
    rng = np.random.default_rng(0)
    kept_counts, scores, coverages = zip(
        *(simulate_table(rng, model_count) for _ in range(table_count)), strict=True
    )
    rows = []
    for name in scores[0]:
        before, after = 100 * np.array([table_scores[name] for table_scores in scores]).T
        rows.append(
            [name, f"{before.mean():.1f}", f"{after.mean():.1f}", f"{after.min():.1f} to {after.max():.1f}"]
        )
    print(format_markdown_table(["Weighted F1", "All test items", "Balanced", "Range over tables"], rows))
    print(f"Kept {min(kept_counts)} to {max(kept_counts)} of {ITEM_COUNT // 2} items.")
    print(f"{np.mean(coverages):.1%} of {table_count * model_count} intervals cover the true accuracy.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
