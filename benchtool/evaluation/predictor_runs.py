"""`evaluate` for a predictor: a model that is called, and not trained."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from benchtool.components import Component
from benchtool.datasets.corpus import Corpus
from benchtool.datasets.split import Split
from benchtool.datasets.tables import normalize_column_name
from benchtool.digests import Cache, compute_digest
from benchtool.errors import BenchtoolError, format_list
from benchtool.evaluation.external_runs import save_external_run
from benchtool.evaluation.results import Evaluation
from benchtool.features.extraction import FeatureStore, choose_modalities
from benchtool.predictors.backend import Backend
from benchtool.predictors.media import select_readable_items
from benchtool.predictors.registry import EXECUTION_OPTIONS, create_backend
from benchtool.predictors.service import CachedPredictor, select_calibration_items, stack_outputs
from benchtool.runs.fingerprints import compute_predictor_fingerprints
from benchtool.runs.manifest import PredictorRecord
from benchtool.runs.spec import RunSpec
from benchtool.scoring.pooled import PooledPredictions
from benchtool.scoring.unanswered import PooledAnswers
from benchtool.scoring.uncertainty import ScoredItems
from benchtool.settings import Settings, resolve_settings
from benchtool.splits.service import load_split_by_name

_USED_SETTINGS = ("context", "shortcuts", "require_clips", "precision")


@dataclass(frozen=True)
class PredictorSetup:
    spec: RunSpec
    backend: Backend
    option_values: dict[str, Any]

    @classmethod
    def resolve(
        cls,
        corpus: Corpus,
        component: Component,
        preset: str,
        modalities: Sequence[str] | None,
        overrides: Mapping[str, Any],
        device: str,
        cache: Cache,
    ) -> Self:
        """Validate the modalities, the settings and the predictor's options."""
        settings, option_values = resolve_settings(
            preset, "", corpus.source.reader, corpus.language, overrides
        )
        backend = create_backend(component, corpus.task, option_values, settings, device, cache)
        selected_modalities = _choose_modalities(corpus, component.name, backend, modalities)
        columns = _resolve_columns(corpus, settings.shortcuts, selected_modalities)
        if columns and not backend.reads_metadata:
            raise BenchtoolError(f"{component.name} cannot read metadata. Leave out --set shortcuts.")
        if backend.question:
            backend.question.check_template("text" in selected_modalities, columns)
        if settings.require_clips and not corpus.with_clips().utterances:
            raise BenchtoolError(f"require_clips is set, and {corpus.name} has no clips.")
        settings = replace(settings, shortcuts=columns, context=settings.context and backend.reads_context)
        options = {
            name: value for name, value in asdict(backend.options).items() if name not in EXECUTION_OPTIONS
        }
        spec = RunSpec(
            dataset=corpus.name,
            model=component,
            preset=preset,
            modalities=selected_modalities,
            settings=Settings(**{name: getattr(settings, name) for name in _USED_SETTINGS}),
            options=options,
            overrides={
                name: value for name, value in overrides.items() if name in (*_USED_SETTINGS, *options)
            },
            shortcut_columns=tuple((name,) for name in columns),
        )
        return cls(spec, backend, option_values)

    def evaluate(
        self, corpus: Corpus, split_name: str | None, workspace_root: Path, force: bool
    ) -> Evaluation:
        """Ask about each test item, and store the answers as a run."""
        spec, backend = self.spec, self.backend
        corpus = select_readable_items(
            corpus.with_clips() if spec.settings.require_clips else corpus, spec.modalities
        )
        split = load_split_by_name(corpus, split_name)
        calibration_items = select_calibration_items(corpus, split.folds) if backend.is_calibrated else ()
        predictor = CachedPredictor(
            backend,
            corpus.task,
            spec.modalities,
            spec.settings,
            corpus.name,
            workspace_root,
            calibration_items,
        )
        spec = replace(spec, fingerprints=compute_predictor_fingerprints(spec, corpus))
        record = PredictorRecord(self.option_values, compute_digest(backend.get_identity()))
        if force:
            predictor.invalidate_replies()
        pooled, replies = _predict_test_items(predictor, corpus, split)
        reads_clips = spec.modalities != ("text",)
        return save_external_run(
            corpus,
            spec,
            split,
            pooled,
            workspace_root,
            replies=replies,
            features=dict.fromkeys(spec.modalities, backend.get_schema()),
            shortcuts=spec.settings.shortcuts + ("laughter",) * (reads_clips and not corpus.cleaned_from),
            predictor=record,
        )


def _predict_test_items(
    predictor: CachedPredictor, corpus: Corpus, split: Split
) -> tuple[PooledAnswers, list[str]]:
    """The test items' predictions, and the text of their replies."""
    parts = [part for part in ("test", "test_ood") if part in split.folds[0]]
    fold_by_id = {i: index for index, fold in enumerate(split.folds) for part in parts for i in fold[part]}
    ids = [item_id for item_id in corpus.by_id if item_id in fold_by_id]
    fold_indices = np.array([fold_by_id[item_id] for item_id in ids])
    answers = predictor.request_answers([corpus.by_id[item_id] for item_id in ids], fold_indices)
    outputs = np.nan_to_num(stack_outputs(corpus.task, answers))
    has_probabilities = corpus.task.classes and not np.isin(outputs, (0, 1)).all()
    pooled = PooledPredictions(
        ScoredItems.from_corpus(corpus, ids),
        {"prediction": [corpus.task.decode_outputs(outputs)]},
        {part: np.isin(ids, [i for fold in split.folds for i in fold[part]]) for part in parts},
        [1],
        fold_indices + 1,
        [outputs] if has_probabilities else [],
    )
    statuses = np.array([answer.status for answer in answers])
    return PooledAnswers.from_predictions(pooled, [statuses]), [answer.text for answer in answers]


def _choose_modalities(
    corpus: Corpus, name: str, backend: Backend, requested: Sequence[str] | None
) -> tuple[str, ...]:
    """The `requested` modalities, or else all that both the model and the dataset have as raw input."""
    if requested is None and len(backend.modalities) > 1:
        return tuple(m for m in choose_modalities(corpus, None, FeatureStore()) if m in backend.modalities)
    selected = choose_modalities(
        corpus, backend.modalities if requested is None else requested, FeatureStore()
    )
    if not set(selected) <= set(backend.modalities):
        raise BenchtoolError(f"{name} reads {format_list(backend.modalities)}. Leave out --modalities.")
    return selected


def _resolve_columns(corpus: Corpus, shortcuts: Sequence[str], modalities: Sequence[str]) -> tuple[str, ...]:
    """The metadata columns in `shortcuts`. `laughter` is none: it is in every uncut clip."""
    columns = tuple(dict.fromkeys(map(normalize_column_name, shortcuts)))
    if set(modalities) != {"text"} and not corpus.cleaned_from and "laughter" not in corpus.columns:
        columns = tuple(name for name in columns if name != "laughter")
    for name in set(columns) - set(corpus.columns):
        advice = f"It has: {format_list(corpus.columns, 20) or 'none'}."
        if corpus.cleaned_from:
            advice = f"It is cleaned. Evaluate on {corpus.cleaned_from} to use that column."
        raise BenchtoolError(f"{corpus.name} has no column {name!r}. {advice}")
    return columns
