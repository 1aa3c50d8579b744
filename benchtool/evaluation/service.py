"""`evaluate`, `tune`, `score` and `compare`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchtool import __version__, files
from benchtool.components import Component
from benchtool.cues.service import load_cue_models, normalize_cue_names
from benchtool.datasets.corpus import Corpus
from benchtool.datasets.readers.row_numbers import IdKind
from benchtool.datasets.service import DatasetLike, load_dataset, load_secondary_dataset
from benchtool.datasets.tables import Tabular
from benchtool.digests import compute_digest
from benchtool.errors import BenchtoolError, format_list
from benchtool.evaluation.event_files import require_tensorboard, write_event_files
from benchtool.evaluation.external_runs import save_external_run
from benchtool.evaluation.figures import compute_run_figures, compute_table_figures, save_result
from benchtool.evaluation.planning import build_manifest, load_inputs
from benchtool.evaluation.predictor_runs import PredictorSetup
from benchtool.evaluation.results import Comparison, Evaluation, Score, Tuning
from benchtool.evaluation.runner import train_missing_fits
from benchtool.evaluation.search import (
    DEFAULT_SEARCH_SPACE,
    SearchSpace,
    TuningRecord,
    run_search,
    select_best_trial,
)
from benchtool.evaluation.table_parts import read_prediction_part
from benchtool.executor import Executor
from benchtool.features.service import WorkspaceFeatureStore
from benchtool.models import MODEL_VERSIONS, MODELS, ModelCapabilities
from benchtool.predictors.registry import merge_endpoint_options, resolve_predictor
from benchtool.runs.inputs import RunInputs
from benchtool.runs.run import MANIFEST_FILE, UNLABELLED_FILE, Run
from benchtool.runs.service import (
    find_run,
    get_superseded_reason,
    load_predictions,
    locate_run,
    open_run_for_writing,
    stage_replacement,
)
from benchtool.runs.spec import RunSpec, build_run_spec
from benchtool.scoring.answer_columns import Kind
from benchtool.scoring.jackknife import correct_holm
from benchtool.scoring.pooled import compare_paired
from benchtool.storage.locks import lock_path
from benchtool.storage.records import read_record, write_record
from benchtool.storage.workspace import Workspace


def evaluate(
    corpus: DatasetLike,
    model: Any,
    *,
    split: str | None = None,
    seeds: Sequence[int] = (1,),
    preset: str = "laptop",
    modalities: Sequence[str] | None = None,
    test_on: DatasetLike = None,
    settings: Mapping[str, Any] | None = None,
    tuned: str | None = None,
    debias: Any = None,
    debias_on: str | Sequence[str] | None = None,
    force: bool = False,
    keep_weights: bool = True,
    base_url: str | None = None,
    tensorboard: str | Path | None = None,
    device: str = "auto",
    executor: Executor | None = None,
    workdir: str | Path | None = None,
) -> Evaluation:
    """Train a model, or call a predictor, and score the test parts.

    Finished fits and answers are reused while their inputs are unchanged.

    Args:
        model: A built-in name such as "mmci", a `Model` class, or "FILE.py:Class". Or a predictor: a
            function of a `Sample`, "FILE.py:function", "hf:REPO", "openai:NAME" or "zero-shot".
        split: The split's name. By default the official one, or else stratified folds.
        settings: Overrides of the `preset`, and the model's options.
        modalities: Some of "text", "audio" and "video". By default, all that the dataset has.
        test_on: Another form of the same dataset, from which the test items are taken.
        tuned: The name of a finished `tune`, whose best settings each fold then uses.
        debias: A training objective: a built-in name, an `Objective`, or "FILE.py:Name".
        debias_on: One cue or several, named as in the audit, to train against. Testing does not need them.
        force: Train again even if the fits are stored. They are replaced once the new ones are finished.
            A predictor is asked again, even if its answers are cached.
        keep_weights: False saves disk space. The run can then be scored, and cannot predict.
        base_url: The server of an "openai:NAME" model. There is no default.
        tensorboard: A directory for the loss and validation curves, as TensorBoard event files. Stored fits
            are not trained again for it.

    Example:
        benchtool.evaluate("demo", "mmci", seeds=[1, 2, 3]).metrics["f1"]
    """
    if not (seeds := list(dict.fromkeys(seeds))) or min(seeds) < 0:
        raise BenchtoolError(f"seeds must be a non-empty list of non-negative integers, got {seeds}.")
    corpus = load_dataset(corpus, workdir)
    settings = merge_endpoint_options(model, settings, base_url, executor.jobs if executor else None)
    if setup := plan_predictor(corpus, model, preset, modalities, settings, device):
        training_options = {
            "--test-on": test_on,
            "--tuned": tuned,
            "--debias": debias,
            "--debias-on": debias_on,
            "--tensorboard": tensorboard,
        }
        if given_options := [name for name, value in training_options.items() if value]:
            raise BenchtoolError(
                f"{setup.spec.model.name} is not trained. Leave out {format_list(given_options)}."
            )
        return setup.evaluate(corpus, split, Workspace.from_corpus(corpus).root, force)
    if tensorboard:
        require_tensorboard()
    test_corpus = None if test_on is None else load_secondary_dataset(Workspace.from_corpus(corpus), test_on)
    with (executor or Executor()).session() as executor:
        inputs, run = plan_run(
            corpus,
            model,
            executor,
            split=split,
            preset=preset,
            modalities=modalities,
            test_on=test_corpus,
            settings=settings,
            tuned=tuned,
            debias=debias,
            debias_on=debias_on,
            device=device,
        )
        if force or not (run.folder / MANIFEST_FILE).is_file():
            run.spec.validate_options()
        if run.spec.debias_on and (force or run.find_missing_fits(seeds, keep_weights)):
            inputs = replace(inputs, cue_models=load_cue_models(corpus, run.spec.debias_on, device))
        with open_run_for_writing(run):
            if force:
                with stage_replacement(run) as staged_run:
                    has_new_fits = train_missing_fits(staged_run, inputs, seeds, executor, keep_weights)
            else:
                has_new_fits = train_missing_fits(run, inputs, seeds, executor, keep_weights)
            figures = save_result(run, device)
            if (
                corpus.unlabelled
                and keep_weights
                and (has_new_fits or not (run.folder / UNLABELLED_FILE).is_file())
            ):
                from benchtool.prediction.predictor import Predictor

                Predictor(run, device).predict_unlabelled(corpus).write(run.folder / UNLABELLED_FILE)
    if tensorboard:
        write_event_files(run, seeds, Path(tensorboard))
    return Evaluation(run, figures if sorted(seeds) == run.seeds else compute_run_figures(run, seeds))


def plan_run(
    corpus: Corpus,
    model: Any,
    executor: Executor,
    *,
    split: str | None = None,
    preset: str = "laptop",
    modalities: Sequence[str] | None = None,
    test_on: Corpus | None = None,
    settings: Mapping[str, Any] | None = None,
    tuned: str | None = None,
    debias: Any = None,
    debias_on: str | Sequence[str] | None = None,
    device: str = "auto",
) -> tuple[RunInputs, Run]:
    """The inputs that `evaluate` would train on, and the run that would hold the fits."""
    plain_spec = create_run_spec(corpus, model, preset, modalities, settings, device)
    spec = plain_spec.with_objective(debias, normalize_cue_names(debias_on))
    inputs, workspace = load_inputs(spec, corpus, split, device, executor), Workspace.from_corpus(corpus)
    if tuned:
        tuned_inputs = replace(inputs, spec=replace(plain_spec, split=inputs.spec.split))
        inputs = replace(
            inputs, spec=replace(inputs.spec, tuned=_load_tuned_values(tuned_inputs, corpus, tuned))
        )
    if test_on:
        inputs = inputs.with_test_corpus(test_on, WorkspaceFeatureStore(test_on), executor)
    return inputs, locate_run(build_manifest(inputs, corpus, test_on, str(workspace.root)), inputs.folds)


def create_run_spec(
    corpus: Corpus,
    model: Any,
    preset: str,
    modalities: Sequence[str] | None,
    settings: Mapping[str, Any] | None,
    device: str,
) -> RunSpec:
    if predictor := resolve_predictor(model, Workspace.from_corpus(corpus).cache):
        raise BenchtoolError(f"{predictor.name} is a predictor, which is not trained. Use evaluate.")
    component = Component.resolve(model, "model", MODELS)
    capabilities = _load_capabilities(corpus, component)
    feature_store = WorkspaceFeatureStore(corpus)
    return build_run_spec(
        corpus, feature_store, component, capabilities, preset, modalities, settings or {}, device
    )


def tune(
    corpus: DatasetLike,
    model: Any,
    *,
    trials: int = 20,
    search: SearchSpace | None = None,
    split: str | None = None,
    seeds: Sequence[int] = (1,),
    preset: str = "laptop",
    modalities: Sequence[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    executor: Executor | None = None,
    workdir: str | Path | None = None,
) -> Tuning:
    """Search settings on validation loss, separately in each fold.

    `evaluate` takes the result's `name` as `tuned`.

    Args:
        trials: The number of trials in each fold, including those that are stored.
        search: For each setting, a list of choices or a range such as "1e-4..1e-2". The other arguments are
            those of `evaluate`.

    Example:
        benchtool.tune("demo", "linear", trials=4, search={"learning_rate": "1e-4..1e-2"}).best
    """
    corpus = load_dataset(corpus, workdir)
    spec = create_run_spec(corpus, model, preset, modalities, settings, device)
    default_space = DEFAULT_SEARCH_SPACE | _load_capabilities(corpus, spec.model).search_space
    space = dict(
        search or {name: values for name, values in default_space.items() if name not in spec.overrides}
    )
    with (executor or Executor()).session() as executor:
        inputs = load_inputs(spec, corpus, split, device, executor)
        spec_digest = _compute_spec_digest(inputs, corpus)
        path = _get_tuning_path(corpus, f"{spec.label}-{compute_digest(spec_digest, space, list(seeds))[:8]}")
        with lock_path(path):
            record = TuningRecord(spec_digest, space, list(seeds), [[] for _ in inputs.folds])
            record.trials = read_record(path, TuningRecord).trials if path.is_file() else record.trials
            for _ in run_search(inputs, record, trials, executor):
                write_record(path, record)
    return Tuning(inputs.examples.corpus, path, preset, record.trials)


def score(
    corpus: DatasetLike,
    predictions: Tabular,
    split: str | None = None,
    part: str = "test",
    *,
    name: str | None = None,
    classes: Sequence[str] = (),
    kind: Kind | None = None,
    id_kind: IdKind | None = None,
    allow_partial: bool = False,
    workdir: str | Path | None = None,
) -> Score:
    """Score a table or a DataFrame that has `id` and `prediction` for each item of a part, exactly once.

    Args:
        predictions: It may also have `seed`, `fold`, and a column `p_<class>` for each class.
            docs/predictors.md lists other layouts, such as logits and free text.
            A `label` column must agree with the dataset.
        split, part: By default the official test part, or every item if there is none. `part` may be "all".
        name: Store the predictions as a run of this name, for `compare` and `report`.
        classes: The classes that the numbers 0, 1, ... stand for, if they have names.
        kind: "probabilities" if `prediction` is that of the second class, or of a positive score. "text" if
            it holds a language model's replies, of which the unparsable ones are counted as errors.
        id_kind: For a table with no id column whose rows have moved: "item" if `id` holds benchtool's ids, or
            "row" if it holds the current row numbers. Needed only if both fit.
        allow_partial: Score the items that have a prediction. `missing_count` says how many lack one.

    Example:
        benchtool.score("mosi", "predictions.csv", name="mine").metrics
    """
    corpus = load_dataset(corpus, workdir)
    if name and part != "test":
        raise BenchtoolError(
            f"A run holds predictions for the test part, and part is {part!r}. Leave out --part, or --as."
        )
    if name and (not name.strip() or ":" in name):
        raise BenchtoolError(f"{name!r} cannot name a run. Use letters, digits, - and _.")
    external, selected_split = read_prediction_part(
        corpus, predictions, split, part, classes, kind, id_kind, allow_partial, requires_split=bool(name)
    )
    run = None
    if name and selected_split:
        spec = RunSpec(dataset=corpus.name, model=Component(name))
        workspace_root = Workspace.from_corpus(corpus).root
        run = save_external_run(
            corpus,
            spec,
            selected_split,
            external.pooled,
            workspace_root,
            folds_checked=external.folds_checked,
        ).run
    details = {"split": selected_split and selected_split.name, "part": part if selected_split else "all"}
    figures = compute_table_figures(corpus, external.pooled, selected_split)
    return Score(corpus, figures | details | external.remarks, external.pooled, run)


def compare(runs: Sequence[Any], workdir: str | Path | None = None) -> Comparison:
    """Test each later run against the first, on the test items that they share. P-values are Holm-corrected.

    Args:
        runs: Results of `evaluate` or `score`, or the names of runs.

    Example:
        benchtool.compare([benchtool.evaluate("demo", "ridge"), benchtool.evaluate("demo", "mmci")])
    """
    if len(runs) < 2:
        raise BenchtoolError(
            f"runs must name at least two runs, got {len(runs)}. The first is the reference."
        )
    reference, *others = all_runs = [find_run(run, workdir) for run in runs]
    reference_predictions = load_predictions(reference)
    pairs = [
        {"run": run.name, "preset": run.spec.preset}
        | compare_paired(reference_predictions, load_predictions(run), (reference.name, run.name))
        for run in others
    ]
    for pair, corrected_p in zip(pairs, correct_holm([pair["p"] for pair in pairs]), strict=True):
        pair["p_holm"] = float(corrected_p)
    return Comparison(
        reference, pairs, {run.name: reason for run in all_runs if (reason := get_superseded_reason(run))}
    )


def plan_predictor(
    corpus: Corpus,
    model: Any,
    preset: str = "laptop",
    modalities: Sequence[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
) -> PredictorSetup | None:
    """The validated setup of `model`, if it is a predictor. None for a model that is trained."""
    cache = Workspace.from_corpus(corpus).cache
    if (component := resolve_predictor(model, cache)) is None:
        return None
    return PredictorSetup.resolve(corpus, component, preset, modalities, settings or {}, device, cache)


def _load_capabilities(corpus: Corpus, model: Component) -> ModelCapabilities:
    """They are cached, so that repeating a finished run does not import torch."""
    key = compute_digest(
        "capabilities", __version__, MODEL_VERSIONS, model.name, model.source_digest, model.object_digest
    )
    cache = Workspace.from_corpus(corpus).cache
    return cache.get_or_compute(key, lambda: ModelCapabilities.from_component(model), ModelCapabilities)


def _compute_spec_digest(inputs: RunInputs, corpus: Corpus) -> str:
    return build_manifest(inputs, corpus, None, "").spec.compute_digest()


def _load_tuned_values(inputs: RunInputs, corpus: Corpus, name: str) -> tuple[dict[str, Any], ...]:
    """Each fold's best values. A tuning on other folds is refused, since it may have seen the test items."""
    if not (path := _get_tuning_path(corpus, name)).is_file():
        raise BenchtoolError(f"There is no tuning {name!r} in {path.parent}.")
    if (record := read_record(path, TuningRecord)).experiment != _compute_spec_digest(inputs, corpus):
        raise BenchtoolError(
            f"{name} was tuned for another experiment. Give evaluate the dataset, model, split, preset, "
            "modalities and settings that tune had. If the data or the model have changed since, tune again."
        )
    return tuple(select_best_trial(fold_trials)["settings"] for fold_trials in record.trials)


def _get_tuning_path(corpus: Corpus, name: str) -> Path:
    return Workspace.from_corpus(corpus).root / "tuning" / f"{files.escape_filename(name)}.json"
