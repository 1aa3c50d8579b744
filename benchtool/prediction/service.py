"""`load_run` and `predict`."""

import functools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchtool.datasets.service import DatasetLike
from benchtool.errors import BenchtoolError
from benchtool.prediction.predictor import Predictor
from benchtool.prediction.results import Predictions
from benchtool.runs.service import find_run, get_superseded_reason, read_run

log = logging.getLogger(__name__)


def load_run(run: Any, device: str = "auto", workdir: str | Path | None = None) -> Predictor:
    """Load a run's encoders and fits once, to serve many requests with its method `predict`.

    Args:
        run: A result of `evaluate`, or a run's name or directory.

    Example:
        predictor = benchtool.load_run(benchtool.evaluate("demo", "ridge", modalities=["text"]))
        predictor.predict(texts=["Oh great, it broke again."]).rows
    """
    stored_run = find_run(run, workdir)
    if stored_run.manifest.is_predictor and stored_run.spec.model.is_python_object:
        return Predictor(stored_run, device)  # A function's code and state are checked on every load.
    for stream, encoder in stored_run.spec.encoders.items():
        if encoder.is_mutated():
            raise BenchtoolError(
                f"The {stream} encoder of {stored_run.name}, {encoder.name}, has changed since training. "
                "Call evaluate with an encoder in its original state, which trains nothing. If the change "
                "does not affect its output, give it a method cache_key()."
            )
    return _create_predictor(stored_run.folder, stored_run.modification_times, device)


def predict(
    run: Any,
    items: DatasetLike = None,
    *,
    texts: Sequence[str] = (),
    media: Sequence[str | Path] = (),
    device: str = "auto",
    workdir: str | Path | None = None,
) -> Predictions:
    """The mean prediction of all of a run's fits.

    New clips are cut first if the run's were. The last run stays loaded.

    Args:
        items: A dataset; or a table or DataFrame of `text`, and optionally `id`, `media` and `context`.
        texts, media: Lines instead of `items`, with a clip for each if the model needs them.

    Example:
        benchtool.predict(benchtool.evaluate("demo", "ridge", modalities=["text"]), texts=["What joy."])
    """
    return load_run(run, device, workdir).predict(items, texts=texts, media=media)


@functools.lru_cache(1)
def _create_predictor(directory: Path, _modification_times: object, device: str) -> Predictor:
    predictor = Predictor(run := read_run(directory), device)
    if reason := get_superseded_reason(run):
        log.warning("%s is superseded: %s. It predicts as it was trained", run.name, reason)
    return predictor
