"""`Predictor`: a finished run, loaded to predict new items."""

import logging
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from benchtool.alignment.driver import Aligner, align_corpus, find_untimed
from benchtool.alignment.service import create_aligner
from benchtool.datasets.corpus import Clip, Corpus, Utterance
from benchtool.datasets.layout import MEDIA_DIRECTORY
from benchtool.datasets.readers.columns import Columns
from benchtool.datasets.readers.table import read_unlabelled_items
from benchtool.datasets.service import DatasetLike, has_dataset, load_stored_dataset, prepare
from benchtool.errors import BenchtoolError, format_list
from benchtool.executor import Executor
from benchtool.features.encoder_spec import EncoderWorker
from benchtool.features.extraction import FeatureSpec
from benchtool.features.service import TemporaryFeatureStore, WorkspaceFeatureStore
from benchtool.prediction.restore import load_predictor
from benchtool.prediction.results import Predictions
from benchtool.predictors.media import select_readable_items
from benchtool.predictors.service import stack_outputs
from benchtool.runs.inputs import load_matching_examples
from benchtool.runs.run import WEIGHTS_FILE, Run
from benchtool.runs.service import check_loadable, load_trained_model
from benchtool.scoring.predictions import format_labels, get_probability_columns
from benchtool.training.examples import Examples

if TYPE_CHECKING:
    from benchtool.training.trained import TrainedModel

MAX_CACHED_WEIGHT_BYTES = 2**29
"""The fits of a run stay loaded if their weights total no more than this."""

log = logging.getLogger(__name__)


class Predictor:
    """Keeps a run's encoders and fits loaded."""

    def __init__(self, run: Run, device: str = "auto") -> None:
        check_loadable(run)
        self.run, self.device = run, device
        self.encoder_workers: dict[str, EncoderWorker] = {}
        self._fit_directories = run.list_fit_directories()
        self._models: dict[Path, TrainedModel] = {}
        self._cached_predictor = load_predictor(run, device) if run.manifest.is_predictor else None

    def __repr__(self) -> str:
        return f"<Predictor of {self.run.name}>"

    def predict(
        self, items: DatasetLike = None, *, texts: Sequence[str] = (), media: Sequence[str | Path] = ()
    ) -> Predictions:
        """The mean prediction of the run's fits. The arguments are those of `benchtool.predict`."""
        texts, workdir = [texts] if isinstance(texts, str) else texts, self.run.workspace_root
        if (items is None) == (not texts):
            raise BenchtoolError("Give either a table or dataset, or --text.")
        if isinstance(items, str) and (items == "demo" or has_dataset(items, workdir)):
            items = prepare(items, workdir=workdir)
        if isinstance(items, Corpus):
            if (
                items.cleaned_from or items.name
            ) == self.run.manifest.raw_dataset and not self._cached_predictor:
                log.warning("The run was trained on these items, so these predictions are no test of it")
            return self._predict_corpus(items.with_unlabelled(), items if items.folder else None)
        if media and len(media) != len(texts):
            raise BenchtoolError(
                f"Give one --media for each --text; there are {len(media)} and {len(texts)}."
            )
        utterances = [
            Utterance(
                str(index + 1), text, 0, clip=Clip.from_path(Path(media[index]).absolute()) if media else None
            )
            for index, text in enumerate(texts)
        ]
        if isinstance(items, Mapping):
            raise BenchtoolError("predict takes one Dataset. Select a split of the DatasetDict.")
        if items is not None:
            utterances = read_unlabelled_items(items, Columns(), workdir / MEDIA_DIRECTORY)
        return self._predict_corpus(Corpus("the input", self.run.task, utterances))

    def predict_unlabelled(self, corpus: Corpus) -> Predictions:
        """Predict the items of a stored corpus that have no label."""
        return self._predict_corpus(
            replace(corpus, utterances=corpus.unlabelled, unlabelled=[], left_out={}), corpus
        )

    @cached_property
    def aligner(self) -> Aligner:
        """The aligner of the training dataset."""
        return create_aligner(
            self._load_training_corpus(), self.device, stored=False, version=self.run.manifest.aligner_version
        )

    def _predict_corpus(self, corpus: Corpus, stored_corpus: Corpus | None = None) -> Predictions:
        manifest, task = self.run.manifest, self.run.task
        corpus = replace(corpus, task=task, language=manifest.language, transcript=manifest.transcript)
        with (
            self._prepare_clips(corpus, is_stored=bool(stored_corpus)) as prepared_corpus,
            tempfile.TemporaryDirectory() as directory,
        ):
            if self._cached_predictor:
                corpus = select_readable_items(prepared_corpus, self.run.spec.modalities)
                answers = self._cached_predictor.request_answers(corpus.utterances)
                outputs, statuses = stack_outputs(task, answers), [answer.status for answer in answers]
            else:
                examples = self._load_examples(
                    prepared_corpus, stored_corpus, prepared_corpus is not corpus, Path(directory)
                )
                outputs = np.mean([self._infer(path, examples) for path in self._fit_directories], axis=0)
                corpus, statuses = examples.corpus, [""] * len(outputs)
        labels = format_labels(task, task.decode_outputs(outputs))
        rows = [
            {"id": item.id, "text": item.text, "prediction": status or label}
            for item, label, status in zip(corpus.utterances, labels, statuses, strict=True)
        ]
        if task.classes:
            for row, probabilities in zip(rows, outputs.astype(float).round(6).tolist(), strict=True):
                row["confidence"] = max(probabilities)
                row |= zip(get_probability_columns(task), probabilities, strict=True)
        return Predictions(self.run, rows, corpus.left_out)

    def _infer(self, fit_directory: Path, examples: Examples) -> np.ndarray:
        """One fit's class probabilities or scores: (items, outputs)."""
        from scipy.special import softmax

        model = self._models.get(fit_directory) or load_trained_model(self.run, fit_directory, self.device)
        fit_count = len(self._fit_directories)
        if (
            fit_count == 1
            or fit_count * (fit_directory / WEIGHTS_FILE).stat().st_size <= MAX_CACHED_WEIGHT_BYTES
        ):
            self._models[fit_directory] = model
        outputs = model.infer(model.create_batcher(examples), list(examples.corpus.by_id))["prediction"]
        return softmax(outputs, axis=1) if self.run.task.is_classification else outputs

    @contextmanager
    def _prepare_clips(self, corpus: Corpus, is_stored: bool) -> Iterator[Corpus]:
        """Yield `corpus`, or a copy with temporary clips that are cut as those of a cleaned run were."""
        manifest, spec = self.run.manifest, self.run.spec
        clip_modalities = [name for name in spec.modalities if name != "text"]
        has_clips = bool(corpus.with_clips().utterances)
        if clip_modalities and not has_clips and (manifest.is_predictor or not is_stored):
            raise BenchtoolError(
                f"{self.run.name} reads {format_list(clip_modalities)}, and no clip was found. Give a column "
                "`media`, or --media."
            )
        if not (clip_modalities and has_clips and manifest.summary.cleaned_from and not corpus.cleaned_from):
            yield corpus
            return
        from benchtool.cleaning.service import cut_like_dataset

        template, with_video = self._load_training_corpus(), "video" in spec.modalities
        with tempfile.TemporaryDirectory() as directory:
            yield cut_like_dataset(corpus, template, lambda: self.aligner, with_video, Path(directory))

    def _load_examples(
        self, corpus: Corpus, stored_corpus: Corpus | None, is_cut: bool, temporary_directory: Path
    ) -> Examples:
        """The features of `corpus`, made as in training. Those of a `stored_corpus` are cached with it."""
        manifest, spec = self.run.manifest, self.run.spec
        is_training_dataset = bool(stored_corpus and stored_corpus.name == spec.dataset)
        feature_spec = manifest.get_recorded_feature_spec(self.device, select_imports=is_training_dataset)
        feature_store = (
            WorkspaceFeatureStore(stored_corpus)
            if stored_corpus and not is_cut
            else _TransientFeatureStore(self, temporary_directory)
        )
        return load_matching_examples(
            spec, feature_spec, manifest.features, corpus, feature_store, Executor()
        )

    def _load_training_corpus(self) -> Corpus:
        name, workdir = self.run.spec.dataset, self.run.workspace_root
        if not has_dataset(name, workdir):
            raise BenchtoolError(
                f"New clips are aligned and cut as those of {name} were, and that is no longer here."
            )
        return load_stored_dataset(name, workdir)


class _TransientFeatureStore(TemporaryFeatureStore):
    """Features that are not stored, made by a predictor's loaded encoders."""

    def __init__(self, predictor: Predictor, directory: Path) -> None:
        super().__init__(directory, predictor.encoder_workers)
        self._predictor = predictor

    def load_word_times(self, corpus: Corpus, spec: FeatureSpec, executor: Executor) -> Corpus:
        return align_corpus(corpus, self._predictor.aligner, executor) if find_untimed(corpus) else corpus
