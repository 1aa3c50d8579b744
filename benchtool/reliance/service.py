"""`audit_model` and `compare_debiasing`: a model's reliance on cues, before and after debiasing."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from benchtool import files
from benchtool.components import Component
from benchtool.counterfactuals.results import CausalResults
from benchtool.counterfactuals.service import (
    CounterfactualOptions,
    analyze_variant_table,
    load_causal_results,
)
from benchtool.cues.service import DatasetCues, normalize_cue_names
from benchtool.datasets.corpus import Corpus
from benchtool.datasets.service import DatasetLike, load_dataset
from benchtool.datasets.tables import Tabular, is_dataframe
from benchtool.digests import compute_digest
from benchtool.errors import BenchtoolError
from benchtool.evaluation.association import PredictionsWithCues
from benchtool.evaluation.results import Evaluation
from benchtool.evaluation.service import evaluate
from benchtool.evaluation.table_parts import read_prediction_part
from benchtool.executor import Executor
from benchtool.reliance.audit_page import write_audit_report
from benchtool.reliance.debiasing_effects import compare_with_plain
from benchtool.reliance.debiasing_page import write_debiasing_report
from benchtool.reliance.results import Debiasing, ModelAudit
from benchtool.reliance.verdicts import combine_verdicts
from benchtool.runs.service import (
    find_run,
    get_superseded_reason,
    load_predictions,
)
from benchtool.scoring.external import read_prediction_table
from benchtool.scoring.pooled import PooledPredictions
from benchtool.scoring.unanswered import PooledAnswers, describe_unanswered
from benchtool.storage.workspace import Workspace
from benchtool.training.objectives import CUELESS_OBJECTIVES, resolve_objectives
from benchtool.training.objectives.objective import UnsupportedObjectiveError

log = logging.getLogger(__name__)


def audit_model(
    run: Any,
    corpus: DatasetLike = None,
    *,
    media: bool | None = None,
    causes: bool = True,
    checks: Sequence[Any] = (),
    interventions: Sequence[Any] = (),
    only: str | Sequence[str] | None = None,
    laughter: str | Path | Sequence[str | Path] = (),
    items: int | None = None,
    device: str = "auto",
    workdir: str | Path | None = None,
    **reading: Any,
) -> ModelAudit:
    """Test whether a model relies on each cue of its dataset, and write the page.

    Args:
        run: A result of `evaluate` or a run's name. With `corpus`, a table or DataFrame of predictions.
        media: Test for association with the cues in the clips too. By default, if the run reads clips.
        causes: Run the counterfactual tests, which edit the inputs and query the model again.
        checks: Your own audit checks, whose cues are tested too.
        interventions: Your own counterfactual tests: `Intervention` classes, or "FILE.py:Name".
        only: The names of the counterfactual tests to run. By default, all that apply.
        laughter: Audio files of laughs, or directories of them. By default, laughs in the dataset's clips.
        items: The number of test items for each counterfactual test. By default 100, and 300 for some.
        reading: For a table, as in `score`: `split`, `part`, `classes`, `kind`, `id_kind`, `allow_partial`.

    Example:
        benchtool.audit_model(benchtool.evaluate("demo", "ridge", modalities=["text"]))["speaker"]["gap"]
    """
    options = CounterfactualOptions.resolve(interventions, only, laughter, items)
    if not causes and options != CounterfactualOptions():
        raise BenchtoolError(
            "--no-causes skips the tests that --intervention, --only, --laughter and --items set."
        )
    stored_run, causal = None, CausalResults()
    if is_dataframe(run) or (isinstance(run, str | Path) and Path(run).expanduser().is_file()):
        predictions, notes, causal = _read_table(
            run, load_dataset(corpus, workdir), reading, options if causes else None
        )
        subject = "predictions" if is_dataframe(run) else Path(run).stem
        page_name = files.escape_filename(
            f"{predictions.cues.corpus.name}-{subject}-{_compute_table_digest(predictions)[:8]}"
        )
    else:
        if corpus is not None:
            raise BenchtoolError(f"There is no file {run}. If it is a run, leave out the dataset.")
        if table_options := [f"--{name.replace('_', '-')}" for name, value in reading.items() if value]:
            raise BenchtoolError(
                f"{table_options[0]} applies only to a table of predictions, and not to a run."
            )
        stored_run = find_run(run, workdir)
        superseded_reason = get_superseded_reason(stored_run)  # This reads an edited source again.
        predictions = PredictionsWithCues.from_run(stored_run, load_predictions(stored_run))
        subject, page_name = stored_run.spec.model.name, stored_run.name
        causal = load_causal_results(stored_run, options, device) if causes else causal
        notes = _describe_unanswered_items(predictions.pooled)
        notes += [f"The run is superseded: {superseded_reason}."] * bool(superseded_reason)
    predictions = predictions.with_cue_options(
        checks=[Component.resolve(check, "check") for check in checks],
        device=device,
        features=media is not False,
        media=predictions.cues.media if media is None else media,
    )
    associations, summary = predictions.compute_findings()
    audited_corpus = predictions.cues.corpus
    page_path = Workspace.from_corpus(audited_corpus).reports / f"model-audit-{page_name}.html"
    audit = ModelAudit(
        audited_corpus,
        predictions.pooled,
        *combine_verdicts(associations, summary["untested_reasons"], causal),
        causal=replace(causal, notes=[*notes, *causal.notes]),
        subject=subject,
        report=page_path,
        run=stored_run,
    )
    write_audit_report(audit.to_dict(), causal.flips, page_path)
    return audit


def _read_table(
    source: Tabular, corpus: Corpus, reading: dict[str, Any], options: CounterfactualOptions | None
) -> tuple[PredictionsWithCues, list[str], CausalResults]:
    """The table's predictions, notes on the items that lack one, and with `options` its variants' tests."""
    table = read_prediction_table(source, corpus)
    external, split = read_prediction_part(corpus, table, **reading)
    notes = [f"{external.missing_count:,} items have no prediction, and are left out."] * bool(
        external.missing_count
    )
    folds = split.folds if split and reading.get("part", "test") == "test" else None
    predictions = PredictionsWithCues(DatasetCues(corpus, True), external.pooled, folds)
    classes, kind = reading.get("classes") or (), reading.get("kind")
    causal = (
        analyze_variant_table(table, corpus, folds, options, classes, kind) if options else CausalResults()
    )
    return predictions, [*notes, *_describe_unanswered_items(external.pooled)], causal


def _describe_unanswered_items(pooled: PooledPredictions) -> list[str]:
    return describe_unanswered(pooled.compute_answer_figures()) if isinstance(pooled, PooledAnswers) else []


def _compute_table_digest(predictions: PredictionsWithCues) -> str:
    """It tells apart the pages of two tables that have one file name."""
    pooled = predictions.pooled
    return compute_digest(
        list(pooled.items.ids), [values.tolist() for values in pooled.columns["prediction"]]
    )


def compare_debiasing(
    corpus: DatasetLike,
    model: Any,
    debias_on: str | Sequence[str],
    methods: Sequence[Any] | None = None,
    *,
    device: str = "auto",
    executor: Executor | None = None,
    workdir: str | Path | None = None,
    **training: Any,
) -> Debiasing:
    """Train a model plainly and with each method, and write the before-and-after table and plot.

    Args:
        debias_on: The cues to train against. The table divides the items by the first.
        methods: Names or objectives, or ["all"]. By default, "select" and the default method.
        training: Further arguments of `evaluate`, such as `seeds` and `modalities`.

    Example:
        benchtool.compare_debiasing("demo", "ridge", "speaker", modalities=["text"]).to_frame()
    """
    corpus, cue_names = load_dataset(corpus, workdir), normalize_cue_names(debias_on)
    if not cue_names:
        raise BenchtoolError("debias_on must name a cue to train against. audit-shortcuts lists the cues.")
    objectives = resolve_objectives(methods)
    with (executor or Executor()).session() as session:
        train = partial(evaluate, corpus, model, device=device, executor=session, **training)
        # The plain model comes last, so that a mistyped cue does not wait for it.
        evaluations = {}
        for objective in objectives:
            try:
                evaluations[objective.name] = train(
                    debias=objective, debias_on=() if objective.name in CUELESS_OBJECTIVES else cue_names
                )
            except UnsupportedObjectiveError as error:
                log.warning("%s is skipped. %s", objective.name, error)
        return _compare_evaluations({"plain": train(), **evaluations}, cue_names, device)


def _compare_evaluations(
    evaluations: dict[str, Evaluation], cue_names: tuple[str, ...], device: str
) -> Debiasing:
    """Compare each method with 'plain', on the items as the first cue divides them, and write the report."""
    plain, run = evaluations["plain"], evaluations["plain"].run
    predictions = PredictionsWithCues.from_run(run, plain.pooled).with_cue_options(device=device)
    rows = compare_with_plain(
        {method: evaluation.pooled for method, evaluation in evaluations.items()},
        predictions.predict_cue(cue_names[0]),
    )
    figures = {
        **asdict(run.manifest.summary),
        "model": run.spec.model.name,
        "preset": run.spec.preset,
        "split": run.spec.split,
        **{key: plain.figures[key] for key in ("seeds", "tested", "headline", "resampled")},
        "debias_on": list(cue_names),
        "cue": cue_names[0],
        "of_scores": not run.task.classes,
        "methods": [row | {"run": evaluations[row["method"]].run.name} for row in rows],
    }
    return Debiasing(
        evaluations, figures, write_debiasing_report(figures, Workspace(run.workspace_root).reports)
    )
