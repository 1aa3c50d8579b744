"""Format the evidence for an OOD split as terminal tables, report tables and an HTML page."""

import shlex
from collections import Counter
from pathlib import Path
from typing import Any

from benchtool.datasets.corpus import Corpus
from benchtool.datasets.split import Split
from benchtool.report.tables import ReportTable

_TEST_PARTS = ("test", "test_ood")


def describe_split(split: Split) -> str:
    """Return a one-sentence description of the settings of an OOD split."""
    settings = split.about["settings"]
    origin = (
        "all items repartitioned" if settings["repartition"] else f"drawn from the {split.about['base']} test"
    )
    grouping = f", grouped by {settings['group_by']}" if settings["group_by"] else ""
    objective = (
        "balanced"
        if settings.get("method") == "balance"
        else f"reversed at strength {settings['strength']:g}"
    )
    return (
        f"CLUE-style split {split.name}: {_get_cue_name(split)} {objective}, {origin}{grouping}, "
        f"{len(split.about['classes'])} classes, seed {settings['seed']}."
    )


def format_probe_summary(split: Split) -> str:
    """Format the accuracy of the cue-only probe on both test parts, averaged over the folds."""
    folds = split.about["evidence"]
    iid_accuracy, ood_accuracy = (
        100 * sum(fold["probe"][part] for fold in folds) / len(folds) for part in _TEST_PARTS
    )
    return (
        f"A probe on the cue alone ({_get_cue_name(split)}) "
        f"has {iid_accuracy:.1f}% accuracy on test and {ood_accuracy:.1f}% on test_ood."
    )


def describe_leaks(split: Split) -> str:
    """Return one sentence on whether the test parts of any fold share items or groups with training."""
    counts: Counter[str] = Counter()
    for fold in split.about["evidence"]:
        for pair in fold["overlap"]:
            if pair["parts"][0] in ("train", "valid") and pair["parts"][1] in _TEST_PARTS:
                counts |= Counter(pair["shared"])
    if duplicate_count := max(counts["id"], counts["line"]):
        return f"Items leak: up to {duplicate_count:,} test items duplicate a training or validation item."
    if counts:
        return (
            f"No item leaks from training into a test part, but up to {max(counts.values()):,} test items "
            f"share their {' or '.join(counts)} with training."
        )
    return "Nothing leaks: no test item shares an id, a line or a group with training."


def build_evidence_tables(split: Split) -> dict[str, ReportTable]:
    """The tables by title. The first has a row for each fold, and the others describe the first fold."""
    folds = split.about["evidence"]
    first_fold, fold_suffix = folds[0], " (fold 1)" if len(folds) > 1 else ""
    noun = "word" if _get_cue_name(split) == "words" else "value"
    is_balance_method = split.about["settings"].get("method") == "balance"
    return {
        "Shift and probe": ReportTable(
            [
                "Fold",
                "Shift: test",
                "Shift: random",
                "Shift: OOD",
                "p",
                "Probe: test",
                "Probe: OOD",
                "Test minus OOD",
            ],
            [[str(number), *_format_shift_and_probe(fold)] for number, fold in enumerate(folds, 1)],
            f"Shift is the share of a {noun}'s items that would have to change class to match its skew in "
            f"training, in points; p is against {len(first_fold['shift']['random'])} random samples of "
            "test_ood's size. "
            "The probe is the accuracy of a ridge model whose only input is the cue. OOD is test_ood.",
        ),
        f"{'Part statistics' if is_balance_method else 'Constrained statistics'}{fold_suffix}": ReportTable(
            ["Part", "Items", "Mean words", *split.about["classes"]],
            [
                [part, f"{statistics['items']:,}", f"{statistics['mean_words']:.1f}"]
                + [f"{share:.1%}" for share in statistics["shares"].values()]
                for part, statistics in first_fold["balance"].items()
            ],
            "This method constrains neither length nor class shares."
            if is_balance_method
            else "The test parts should match in class shares, and in length unless that is the cue.",
        ),
        f"Most shifted {noun}s{fold_suffix}": ReportTable(
            [noun.capitalize(), "Associated class", "train", *_TEST_PARTS],
            [
                [word["word"], word["class"]]
                + [
                    f"{word[part]['share']:.0%} of {word[part]['items']:,}"
                    for part in ("train", *_TEST_PARTS)
                ]
                for word in first_fold["words"]
            ],
            f"The share of the items with the {noun} that are in the class associated with it in training.",
        ),
        f"Overlap{fold_suffix}": ReportTable(
            ["Part", "Compared with", *first_fold["overlap"][0]["shared"]],
            [
                [*reversed(pair["parts"]), *(f"{count:,}" for count in pair["shared"].values())]
                for pair in first_fold["overlap"]
            ],
            "The items of a part that share an id, a line (a duplicate) or a group with the other part. "
            "Only overlap with train or valid can leak.",
        ),
    }


def write_evidence_page(path: Path, corpus: Corpus, split: Split) -> Path:
    from benchtool.report import plots
    from benchtool.report.page import write_page
    from benchtool.splits.plots import plot_annealing, plot_shift

    figures = {"shift": plot_shift(split), "annealing": plot_annealing(split)}
    return write_page(
        path,
        "split.html",
        corpus=corpus,
        heading=f"Out-of-distribution test of {corpus.name} (--split {split.name})",
        headline=f"{format_probe_summary(split)} {describe_leaks(split)}",
        description="test_ood is an out-of-distribution (OOD) test part: the cue does not predict the label "
        "there as it does in training. A probe is a model that sees only the cue. "
        f"{describe_split(split)} These are not the items of the CLUE authors' split, so scores on the "
        "two splits are not comparable.",
        command=shlex.join(["benchtool", "evaluate", corpus.name, "--split", split.name, "--model", "ridge"]),
        notes=split.about["notes"],
        tables=build_evidence_tables(split),
        collapsed_tables={},
        plots=plots.publish_plots(figures, path),
    )


def _get_cue_name(split: Split) -> str:
    return str(split.about["settings"].get("on", "words"))


def _format_shift_and_probe(fold: dict[str, Any]) -> list[str]:
    shift, (iid_accuracy, ood_accuracy) = fold["shift"], (100 * fold["probe"][part] for part in _TEST_PARTS)
    return [
        f"{100 * shift['test']:.1f}",
        f"{100 * shift['random_mean']:.1f} ± {100 * shift['random_sd']:.1f}",
        f"{100 * shift['test_ood']:.1f}",
        f"{shift['p']:.3f}",
        f"{iid_accuracy:.1f}",
        f"{ood_accuracy:.1f}",
        f"{iid_accuracy - ood_accuracy:.1f}",
    ]
