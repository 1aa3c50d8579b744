"""The model audit's verdicts on simulated predictors that follow a laugh, and on ones that ignore it.

    python benchmarks/counterfactual_calibration.py DATASET [AUDITS]

DATASET has uncut clips with laughter and two classes. Its variants are made once. Each audit draws a new
predictor, and runs both the counterfactual and the association tests on its answers.
"""

import functools
import sys
import tempfile
from pathlib import Path

import numpy as np

import benchtool
from benchtool.counterfactuals.analysis import analyze_answers
from benchtool.counterfactuals.fold_statistics import FoldStatistics
from benchtool.counterfactuals.results import CausalResults
from benchtool.counterfactuals.selection import list_interventions
from benchtool.counterfactuals.sounds import find_laughs
from benchtool.counterfactuals.variants import InputAccess, VariantKey, create_variants
from benchtool.cues.service import DatasetCues
from benchtool.cues.verdicts import compute_findings
from benchtool.reliance.verdicts import combine_verdicts
from benchtool.report.tables import format_markdown_table
from benchtool.scoring.uncertainty import ScoredItems
from benchtool.splits.service import load_split_by_name

MODALITIES = ("text", "audio")
PREDICTORS = {
    "Follows the laugh on one item in five; otherwise 70% right": (0.2, 0.0),
    "Follows it on one item in five; otherwise random": (0.2, 1.0),
    "Ignores it; 70% right": (0.0, 0.0),
    "Ignores it; 70% right, with a third of its answers random": (0.0, 1 / 3),
    "Random": (0.0, 1.0),
}
"""The share of items on which each follows the laugh, and the share of its other answers that are random."""


def main(dataset: str, audit_count: int) -> None:
    cues = DatasetCues(benchtool.prepare(dataset), media=True)
    corpus = cues.timed_versions[0].with_clips()
    split_folds, item_ids = load_split_by_name(corpus, None).folds, list(corpus.by_id)
    folds = [FoldStatistics(corpus, corpus, fold, index) for index, fold in enumerate(split_folds)]
    interventions = list_interventions(corpus, MODALITIES, ())
    with tempfile.TemporaryDirectory() as directory:
        load_laughs = functools.cache(lambda: find_laughs(corpus.utterances))
        access = InputAccess(MODALITIES, MODALITIES, is_deterministic=False)
        variants = create_variants(interventions, folds, access, load_laughs, None, Path(directory))
        levels = (abs(variant.audio) for variant in variants.values())
        ends_loudly = np.array([level[-8000:].mean() > 0.5 * level.mean() for level in levels])
    # Answers are cached by content, so equal inputs share a random answer.
    contents = [repr((variant.text, variant.get_source("audio").clip)) for variant in variants.values()]
    input_codes = np.unique(contents, return_inverse=True)[1]
    item_rows = np.array([item_ids.index(key.item_id) for key in variants])
    items = ScoredItems.from_corpus(corpus, item_ids)
    cue_predictions, skipped_cues = cues.load_predictions(split_folds, item_ids)

    rows = []
    for predictor_index, (name, (following_share, random_share)) in enumerate(PREDICTORS.items()):
        outcomes = []
        for seed in range(audit_count):
            rng = np.random.default_rng([predictor_index, seed])
            fixed_answers = np.where(rng.random(len(corpus)) < 0.7, items.labels, 1 - items.labels)
            follows = rng.permutation(len(corpus)) < following_share * len(corpus)
            is_random, random_answers = (
                rng.random(len(variants))[input_codes] < p for p in (random_share, 0.5)
            )
            values = np.where(is_random, random_answers, fixed_answers[item_rows])
            answers = dict(
                zip(variants, np.eye(2)[np.where(follows[item_rows], ends_loudly, values)], strict=True)
            )
            predictions = np.array([answers[VariantKey(item_id)].argmax() for item_id in item_ids], int)
            findings = compute_findings(items, [predictions], np.ones(len(corpus), bool), cue_predictions)
            causes = [dict(cause) for cause in analyze_answers(interventions, folds, answers)]
            relies = combine_verdicts(findings, skipped_cues, CausalResults(causes))[1]["relies"]
            outcomes.append(("audio_tail" in relies, bool(relies)))
        rows.append([name, *(f"{share:.1%}" for share in np.mean(outcomes, 0))])
    caption = f"{audit_count} audits each, on {len(corpus)} clips of {corpus.name}"
    print(format_markdown_table(["Predictor", "Relies on laughter", "Relies on any cue"], rows, caption))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 200)
