"""A trained run's answers for edited inputs. The features of an edited modality are extracted again."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from benchtool.counterfactuals.model_input import METADATA, ModelInput
from benchtool.datasets.corpus import Corpus, Groups, Utterance
from benchtool.datasets.stream import ArrayStore, Stream
from benchtool.executor import Executor
from benchtool.features import extraction
from benchtool.features.context import build_contexts
from benchtool.features.encoder_spec import STREAM_MODALITIES
from benchtool.features.extraction import FeatureSpec, FeatureStore
from benchtool.training.examples import Examples

if TYPE_CHECKING:
    from benchtool.training.trained import TrainedModel


@dataclass(frozen=True)
class TrainedRun:
    examples: Examples
    feature_spec: FeatureSpec
    editable: Sequence[str]
    load_models: Callable[[], Iterator["TrainedModel"]]
    """Yields the model of each fold in turn."""
    edited_features: FeatureStore

    def predict(self, inputs: Sequence[ModelInput], fold_indices: Sequence[int]) -> np.ndarray:
        """Each input's class probabilities or score, from the model of its fold."""
        from scipy.special import softmax

        examples, classes = self._build_examples(inputs), self.examples.corpus.task.classes
        outputs = np.full((len(inputs), len(classes) or 1), np.nan)
        for fold_index, model in enumerate(self.load_models()):
            if len(rows := np.flatnonzero(np.equal(fold_indices, fold_index))):
                outputs[rows] = model.infer(model.create_batcher(examples), list(map(str, rows)))[
                    "prediction"
                ]
        return softmax(outputs, axis=1) if classes else outputs

    @cached_property
    def _contexts(self) -> dict[str, str]:
        return build_contexts(self.examples.corpus, self.feature_spec.settings.context_segments)

    def _build_examples(self, inputs: Sequence[ModelInput]) -> Examples:
        """An item for each input, whose id is its index."""
        sources = {
            modality: [self._get_source(model_input, modality) for model_input in inputs]
            for modality in ("text", "audio", "video")
        }
        text_items = [
            replace(
                source,
                id=str(index),
                context=(self._contexts[source.id or model_input.item.id],),
                meta=model_input.get_source(METADATA).meta,
            )
            for index, (model_input, source) in enumerate(zip(inputs, sources["text"], strict=True))
        ]
        edited_streams: dict[str, Stream] = {}
        for modality in self.examples.input_modalities:
            edited_items = [
                text_items[index] if modality == "text" else replace(source, id=str(index))
                for index, source in enumerate(sources[modality])
                if source.id not in self.examples.corpus.by_id
            ]
            edited_streams |= self._extract_streams(modality, edited_items) if edited_items else {}
        streams = {
            name: _gather_stream(stream, edited_streams.get(name), sources[STREAM_MODALITIES[name]], inputs)
            for name, stream in self.examples.streams.items()
        }
        return Examples(self._create_corpus(text_items), streams, self.examples.shortcuts)

    def _get_source(self, model_input: ModelInput, modality: str) -> Utterance:
        is_ignored = model_input.is_edited(modality) and modality not in self.editable
        return model_input.item if is_ignored else model_input.get_source(modality)

    def _create_corpus(self, items: list[Utterance]) -> Corpus:
        return replace(self.examples.corpus, utterances=items, unlabelled=[], groups=Groups())

    def _extract_streams(self, modality: str, items: list[Utterance]) -> Mapping[str, Stream]:
        spec, store, executor = self.feature_spec, self.edited_features, Executor()
        spec = replace(
            spec,
            modalities=tuple(name for name in spec.modalities if name == modality),
            settings=replace(spec.settings, require_clips=False),
            waveform=spec.waveform and modality == "audio",
        )
        plan = extraction.plan_extraction(self._create_corpus(items), spec, store, executor)
        if modality == "text" and spec.settings.fine_tune:  # The network reads the words itself.
            plan = plan.without_stream("text")
        return extraction.run_extraction(plan, store, spec.device, executor).streams


class _ChainedArrays:
    """An `ArrayStore` that reads from the first of `stores` that has the key, and writes to the last."""

    def __init__(self, stores: Sequence[ArrayStore]) -> None:
        self.stores, self.settings = stores, stores[0].settings

    def __contains__(self, key: str) -> bool:
        return any(key in store for store in self.stores)

    def __getitem__(self, key: str) -> np.ndarray:
        return self._find_store(key)[key]

    def shape(self, key: str) -> tuple[int, ...]:
        return self._find_store(key).shape(key)

    def extend(self, items: Iterable[tuple[str, np.ndarray]], arrays_per_shard: int | None = None) -> None:
        self.stores[-1].extend(items, arrays_per_shard)

    def _find_store(self, key: str) -> ArrayStore:
        return next(store for store in self.stores if key in store)


def _gather_stream(
    stored: Stream, edited: Stream | None, sources: Sequence[Utterance], inputs: Sequence[ModelInput]
) -> Stream:
    """Each input's array: the one extracted for it, or else that of its source in the dataset."""
    keys, is_word = {}, {}
    for index, (source, model_input) in enumerate(zip(sources, inputs, strict=True)):
        stream, item_id = stored, source.id or model_input.item.id
        if edited and str(index) in edited.keys:
            stream, item_id = edited, str(index)
        keys[str(index)] = stream.keys[item_id]
        if item_id in stream.is_word:
            is_word[str(index)] = stream.is_word[item_id]
    arrays = _ChainedArrays([stored.arrays, edited.arrays]) if edited else stored.arrays
    return Stream(arrays, keys, stored.steps, is_word)
