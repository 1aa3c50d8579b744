"""The output of the splitting algorithms, pinned together with `SPLITS_VERSION`."""

from benchtool.datasets.corpus import SARCASM, Corpus, Utterance
from benchtool.splits.folds import get_test_indices, make_folds
from benchtool.splits.methods import (
    SPLITS_VERSION,
    FoldSettings,
    OodSettings,
    make_folds_split,
    make_ood_split,
)

EXPECTED = {
    1: {
        "items_test": "000110001011011010000111011011111000010011110001",
        "items_valid": "8 29 42 43",
        "groups_test": "111100001111222200001111000022221111222222220000",
        "groups_valid": "12 13 14 15",
        "test_ood": "9 12 15 20 33 36 39 46",
    }
}


def build_corpus():
    """48 items, of which the last 4 duplicate the first 4. The first word correlates with the label."""
    texts = [f"{('sure', 'fine')[(k + (k % 5 < 2)) % 2]} this is line number {k}" for k in range(44)]
    return Corpus("c", SARCASM, [Utterance(str(k), texts[k % 44], k % 2) for k in range(48)])


def compute_output():
    corpus = build_corpus()
    split = make_folds_split(corpus, "folds", FoldSettings(), make_folds(corpus, count=2))
    grouped_folds = make_folds(corpus, [f"g{k // 4}" for k in range(48)], count=3)
    output = {}
    for name, folds in (("items", split.folds), ("groups", grouped_folds)):
        fold_indices = get_test_indices(folds)
        output[f"{name}_test"] = "".join(str(fold_indices[item_id]) for item_id in corpus.by_id)
        output[f"{name}_valid"] = " ".join(folds[0]["valid"])
    output["test_ood"] = " ".join(
        make_ood_split(corpus, "ood", OodSettings(size=8), split).folds[0]["test_ood"]
    )
    return output


def test_splits_match_their_version():
    assert compute_output() == EXPECTED[SPLITS_VERSION]
