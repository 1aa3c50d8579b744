"""EMAP (Hessel and Lee 2020): whether a trained model gains from interactions between its modalities."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from benchtool.datasets.split import Fold
from benchtool.scoring.metrics import get_headline_metric
from benchtool.scoring.uncertainty import ScoredItems
from benchtool.training.examples import Examples

if TYPE_CHECKING:
    from benchtool.training.trained import TrainedModel

MAX_ITEMS = 2000
SAMPLE_COUNT = 16
"""Each modality's term is averaged over this many samples of the other modalities."""


def compare_with_additive(
    models: Iterable["TrainedModel"], folds: Sequence[Fold], examples: Examples
) -> dict[str, Any]:
    """The score of one of `models` in each of `folds`, and that of its additive projection."""
    rng, all_ids, outputs = np.random.default_rng(0), list[str](), []
    for model, fold in zip(models, folds, strict=True):
        ids = [fold["test"][index] for index in rng.permutation(len(fold["test"]))[: MAX_ITEMS // len(folds)]]
        all_ids += ids
        outputs.append(_predict_with_projection(model, examples, ids, rng))
    items = ScoredItems.from_corpus(examples.corpus, all_ids)
    metric, all_items = get_headline_metric(items.task), np.ones(len(all_ids), bool)
    original, additive = (
        items.estimate_metrics([items.task.decode_outputs(np.concatenate(arrays))], all_items)[metric]
        for arrays in zip(*outputs, strict=True)
    )
    scores = {"metric": metric, "items": len(all_ids), "model": original.value, "additive": additive.value}
    return scores | (original - additive).as_difference()


def _predict_with_projection(
    model: "TrainedModel", examples: Examples, ids: list[str], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The model's outputs, and those of the nearest model that is additive in its modalities.

    Every term is averaged over the same samples, so an additive model is reproduced exactly.
    """
    modalities, batcher = examples.input_modalities, model.create_batcher(examples)
    model.cache_encoder_states(batcher, ids)
    samples = {name: [ids[index] for index in rng.choice(len(ids), SAMPLE_COUNT)] for name in modalities}
    mean_output = model.infer(batcher, samples[modalities[0]], samples)["prediction"].mean(0)
    outputs = (1 - len(modalities)) * mean_output
    for index in range(SAMPLE_COUNT):
        for modality in modalities:
            donors = {name: [samples[name][index]] * len(ids) for name in modalities if name != modality}
            outputs = outputs + model.infer(batcher, ids, donors)["prediction"] / SAMPLE_COUNT
    return model.infer(batcher, ids)["prediction"], outputs
