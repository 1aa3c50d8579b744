"""Evaluate each debiasing method on planted and on real shortcuts.

    python -m benchmarks.debiasing DATA WORKDIR PART... [--methods A,B] [--seeds 1,2,3] [--trial]

DATA holds the directories mosi, mustard++-raw and laughter. The parts are:

    phrase, laughter   see planted.py. With --trial they test on validation items, to choose a method
    flip               the flipping task of generated_tasks.py
    speaker            the cleaned MUStARD++, against the speaker
    mosi               MOSI's OOD split, against the words
"""

import argparse
from pathlib import Path

import benchtool
from benchmarks import generated_tasks, planted
from benchtool.reliance.debiasing_page import build_debiasing_tables
from benchtool.report.formatting import format_change, format_score
from benchtool.report.tables import format_markdown_table
from benchtool.training.objectives import CUELESS_OBJECTIVES, DEFAULT_OBJECTIVE, resolve_objectives

PLANTED_CORPORA = {"phrase": planted.build_phrase_corpus, "laughter": planted.build_laughter_corpus}


def report_planted_recovery(corpus: benchtool.Corpus, options: argparse.Namespace) -> None:
    """Print the share of lost accuracy that each method recovers, and the cost on an uninformative cue."""

    def evaluate_method(split: str, method: str | None = None):
        cue = "plant" if method and method not in CUELESS_OBJECTIVES else None
        split = "trial-" * options.trial + split
        return benchtool.evaluate(
            corpus, "mmci", split=split, seeds=options.seeds, debias=method, debias_on=cue
        )

    reference_accuracy = evaluate_method("none").metrics["accuracy"]
    plain_figures = evaluate_method("planted").figures
    reference_cell = format_score("accuracy", reference_accuracy)
    rows = [["without the plant", reference_cell, "", reference_cell, ""]]
    for method in (None, *options.methods):
        figures, row = evaluate_method("planted", method).figures, [method or "plain"]
        for part in ("metrics", "metrics_ood"):
            score, plain_score = figures[part]["accuracy"], plain_figures[part]["accuracy"]
            row += [
                format_score("accuracy", score),
                f"{(score - plain_score) / (reference_accuracy - plain_score):.0%}" if method else "",
            ]
        rows.append(row)
    header = [corpus.name, "uninformative", "recovered", "reversed", "recovered"]
    print(format_markdown_table(header, rows), flush=True)
    evaluations = [evaluate_method("random"), evaluate_method("random", DEFAULT_OBJECTIVE)]
    cost = benchtool.compare(evaluations, options.workdir).pairs[0]["differences"]["accuracy"]
    change = format_change("accuracy", cost)
    print(f"With an uninformative cue, {DEFAULT_OBJECTIVE} changes accuracy by {change}.\n", flush=True)


def report_debiasing(
    corpus: benchtool.Corpus, model: str, cue: str, options: argparse.Namespace, **evaluation_options
) -> None:
    comparison = benchtool.compare_debiasing(
        corpus, model, cue, options.methods, seeds=options.seeds, **evaluation_options
    )
    for table in build_debiasing_tables(comparison.figures):
        print(table.to_markdown())
    print(f"The plain model's gap: {comparison['plain']['gap']}\n", flush=True)


def main(options: argparse.Namespace) -> None:
    data_directory, workdir = options.data, options.workdir
    for part in options.parts:
        if part in PLANTED_CORPORA:
            report_planted_recovery(PLANTED_CORPORA[part](data_directory, workdir), options)
        elif part == "flip":
            report_debiasing(
                generated_tasks.generate_corpus(workdir, "flip"), "mmci", "video_features", options
            )
        elif part == "speaker":
            corpus = planted.prepare_cleaned_mustard(data_directory, workdir)
            for model in ("ridge", "mmci", "mcib"):
                report_debiasing(corpus, model, "speaker", options)
        else:
            corpus = benchtool.prepare("mosi", source=data_directory / "mosi", workdir=workdir)
            benchtool.attach(corpus, "audio", data_directory / "mosi" / "audio_pooled.csv")
            for model in ("ridge", "mmci"):
                report_debiasing(corpus, model, "words", options, split="ood")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("workdir", type=Path)
    parser.add_argument("parts", nargs="+", choices=["phrase", "laughter", "flip", "speaker", "mosi"])
    parser.add_argument(
        "--methods",
        default="all",
        type=lambda text: [objective.name for objective in resolve_objectives(text.split(","))],
    )
    parser.add_argument("--seeds", default="1,2,3", type=lambda text: list(map(int, text.split(","))))
    parser.add_argument("--trial", action="store_true")
    main(parser.parse_args())
