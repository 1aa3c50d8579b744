"""Restoring the predictor of a stored run."""

from dataclasses import replace

import numpy as np

from benchtool.components import Component
from benchtool.datasets.corpus import Corpus
from benchtool.datasets.service import load_stored_dataset
from benchtool.digests import compute_digest
from benchtool.errors import BenchtoolError
from benchtool.object_hashing import UNHASHABLE_PREFIX
from benchtool.predictors.registry import create_backend
from benchtool.predictors.service import CachedPredictor, get_workspace_cache, select_calibration_items
from benchtool.runs.run import Run
from benchtool.runs.service import check_loadable
from benchtool.splits.folds import collect_ids


def load_predictor(run: Run, device: str = "auto") -> CachedPredictor:
    """The predictor that made `run`, with its options, its calibration and its cache of answers.

    Raises `BenchtoolError` if it cannot be loaded, or would no longer answer as it did.
    """
    spec, record = run.spec, run.manifest.predictor
    if record is None:
        raise BenchtoolError(f"{run.name} is not the run of a predictor.")
    check_loadable(run)
    component = spec.model
    is_unhashable = component.live_object is not None and component.object_digest.startswith(
        UNHASHABLE_PREFIX
    )
    if component.object_digest and not is_unhashable:  # A changed state must not share the earlier replies.
        component = Component.resolve(component.load_object(), "model")
    backend = create_backend(
        component, run.task, record.options, spec.settings, device, get_workspace_cache(run.workspace_root)
    )
    predictor = CachedPredictor(
        backend, run.task, spec.modalities, spec.settings, spec.dataset, run.workspace_root
    )
    if backend.is_calibrated:
        predictor = replace(
            predictor, calibration_items=select_calibration_items(_load_items(run), run.folds)
        )
    if component.is_python_object:
        has_changed = component.object_digest != spec.model.object_digest and not _reproduces_run(
            predictor, run
        )
    else:
        has_changed = compute_digest(backend.get_identity()) != record.identity
    if has_changed:
        raise BenchtoolError(f"{spec.model.name} has changed since {run.name} was made. Evaluate it again.")
    return predictor


def _load_items(run: Run) -> Corpus:
    corpus = load_stored_dataset(run.spec.dataset, run.workspace_root)
    if not collect_ids(run.folds) <= corpus.by_id.keys():
        raise BenchtoolError(f"{corpus.name} has lost items since {run.name} was made. Evaluate it again.")
    return corpus


def _reproduces_run(predictor: CachedPredictor, run: Run) -> bool:
    """Whether `predictor` gives the stored prediction for each test item that it answers."""
    pooled, corpus = run.read_predictions(None, None), _load_items(run)
    outputs = predictor.predict(
        replace(corpus, utterances=[corpus.by_id[item_id] for item_id in pooled.items.ids])
    )
    is_answered = ~np.isnan(outputs).any(1)
    predictions = run.task.decode_outputs(outputs[is_answered])
    return np.allclose(predictions, pooled.columns["prediction"][0][is_answered])
