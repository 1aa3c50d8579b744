"""Store the predictions of `score` and of predictors as runs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchtool.datasets.corpus import Corpus
from benchtool.datasets.split import Split
from benchtool.datasets.tables import write_table
from benchtool.digests import compute_digest
from benchtool.evaluation.figures import save_result
from benchtool.evaluation.results import Evaluation
from benchtool.runs.fingerprints import compute_data_fingerprints
from benchtool.runs.manifest import RunManifest
from benchtool.runs.run import FIT_SUMMARY_FILE, REPLIES_FILE, write_predictions
from benchtool.runs.service import locate_run, open_run_for_writing, save_fit_summary
from benchtool.runs.spec import RunSpec
from benchtool.scoring.unanswered import PooledAnswers


def save_external_run(
    corpus: Corpus,
    spec: RunSpec,
    split: Split,
    pooled: PooledAnswers,
    workspace_root: Path,
    replies: Sequence[str] = (),
    **manifest_fields: Any,
) -> Evaluation:
    """Store predictions that no fit of ours made, in the layout of a trained run.

    The run's test parts keep the items of `pooled`. `replies` has the text that each item was answered with.
    """
    row_by_id = {item_id: row for row, item_id in enumerate(pooled.items.ids)}
    folds = [
        {
            part: [i for i in ids if i in row_by_id or not part.startswith("test")]
            for part, ids in fold.items()
        }
        for fold in split.folds
    ]
    folds, spec = (
        [fold for fold in folds if fold["test"] or fold.get("test_ood")],
        replace(spec, split=split.name),
    )
    fingerprints = spec.fingerprints | compute_data_fingerprints(spec, corpus, folds)
    fingerprints["predictions"] = compute_digest(
        [pooled.to_rows(seed) for seed in pooled.seeds], manifest_fields.get("features", {})
    )
    manifest = RunManifest.from_corpus(
        corpus,
        replace(spec, fingerprints=fingerprints),
        str(workspace_root),
        is_external=True,
        signs_only=pooled.items.signs_only,
        **manifest_fields,
    )
    with open_run_for_writing(run := locate_run(manifest, folds)):
        for seed_index, seed in enumerate(pooled.seeds):
            for fold, directory in zip(folds, run.list_fit_directories(seed), strict=True):
                if (directory / FIT_SUMMARY_FILE).is_file():
                    continue  # The run's identity covers its predictions.
                ids = list(dict.fromkeys(fold["test"] + fold.get("test_ood", [])))
                rows = [row_by_id[item_id] for item_id in ids]
                predictions, statuses = (
                    pooled.columns["prediction"][seed_index][rows],
                    pooled.statuses[seed_index][rows],
                )
                columns = {"label": pooled.items.labels[rows], "prediction": predictions}
                probabilities = pooled.probabilities[seed_index][rows] if pooled.probabilities else None
                write_predictions(directory, corpus.task, ids, columns, probabilities, statuses.tolist())
                save_fit_summary(directory, {"constant": len(set(predictions[statuses == ""].tolist())) == 1})
        if any(replies):
            reply_rows = zip(pooled.to_rows(pooled.seeds[0]), replies, strict=True)
            write_table(
                run.folder / REPLIES_FILE,
                ["id", "prediction", "reply"],
                ([row["id"], row["prediction"], reply] for row, reply in reply_rows),
            )
        return Evaluation(run, save_result(run))
