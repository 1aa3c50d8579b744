"""Builds padded tensors from item ids. Each batch is padded to its longest item; padding is never stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from benchtool.datasets.stream import compute_spans
from benchtool.features.context import build_contexts
from benchtool.features.encoder import Item
from benchtool.features.text import EncodedLine, Tokenizer, Tokens
from benchtool.features.timeline import get_words
from benchtool.models.batch import Batch, Steps, Waveform, build_item_edges, merge_item_edges
from benchtool.settings import Settings
from benchtool.training.examples import MAX_IN_MEMORY_VALUES, Examples
from benchtool.training.scaling import Scaling
from benchtool.training.speech_inputs import SpeechInputs

LENGTH_JITTER = 0.1
"""The relative noise that is applied to lengths before sorting, so that batches differ between epochs."""
MAX_PADDING_FRACTION = 0.25
BATCH_OVERHEAD_STEPS = 400
"""The number of padded steps that cost about as much as one more batch."""


@dataclass(frozen=True)
class NetworkInputs:
    """A batch for a `Network`. If the text encoder is fine-tuned, `tokens` replaces the text's values."""

    batch: Batch
    tokens: Tokens | None
    shortcuts: Tensor  # (B, categories), one-hot
    speech: SpeechInputs | None = None
    """The input of fine-tuned speech layers. With it, the audio's values are not scaled yet."""

    def to(self, device: torch.device) -> "NetworkInputs":
        if device.type == "cpu":
            return self

        def move_tensor(tensor: Tensor) -> Tensor:
            if device.type == "cuda":  # Only a copy from pinned memory can overlap with GPU computation.
                return tensor.pin_memory().to(device, non_blocking=True)
            return tensor.to(device)

        streams = {name: Steps(*map(move_tensor, steps)) for name, steps in self.batch.streams.items()}
        edges = None if self.batch.edges is None else move_tensor(self.batch.edges)
        tokens = self.tokens and Tokens(*map(move_tensor, self.tokens))
        speech = self.speech and self.speech.map_tensors(move_tensor)
        waveform = self.batch.waveform and Waveform(*map(move_tensor, self.batch.waveform))
        batch = Batch(streams, edges, waveform, self.batch.texts)
        return NetworkInputs(batch, tokens, move_tensor(self.shortcuts), speech)


class Batcher:
    """Scales, tokenizes and pads the items of `examples`, and caches the per-item results."""

    def __init__(
        self,
        examples: Examples,
        settings: Settings,
        scaling: Scaling,
        needs_edges: bool,
        categories: Sequence[str],
        tokenizer: Tokenizer | None,
    ) -> None:
        self.examples, self.settings, self.scaling = examples, settings, scaling
        self.needs_edges, self.tokenizer = needs_edges, tokenizer
        self.category_indices = {category: index for index, category in enumerate(categories)}
        self.encoder_states: dict[str, dict[str, np.ndarray]] = {}
        """By modality and item id, a fine-tuned encoder's output. A batch of such items skips the encoder."""
        scaled_value_count = sum(
            examples.streams[name].values // examples.streams[name].width * scaler.width
            for name, scaler in scaling.streams.items()
        )
        self._scaled_cache = self._get_shared_cache() if scaled_value_count <= MAX_IN_MEMORY_VALUES else None
        self._token_cache: dict[str, EncodedLine] = {}
        reads_context = tokenizer and settings.context
        self._contexts = build_contexts(examples.corpus, settings.context_segments) if reads_context else {}

    def __call__(
        self, ids: Sequence[str], substitute_ids: Mapping[str, Sequence[str]] | None = None
    ) -> NetworkInputs:
        """Build the batch of `ids`. A modality in `substitute_ids` is read from those items instead."""
        streams, tokens, speech, substitute_ids = {}, None, None, substitute_ids or {}
        spans: dict[str, list[np.ndarray]] = {}
        for modality in self.examples.modalities:
            source_ids = substitute_ids.get(modality, ids)
            if (states := self.encoder_states.get(modality)) and states.keys() >= set(source_ids):
                values = [states[item_id] for item_id in source_ids]
            elif modality == "audio" and self.settings.fine_tune_speech:
                scaler, is_pooled = self.scaling.streams[modality], self.settings.utterance_level
                speech = SpeechInputs.from_examples(self.examples, source_ids, scaler, is_pooled)
                values = [self.examples.get_values(modality, i).astype(np.float32) for i in source_ids]
            elif modality == "text" and self.tokenizer:
                encodings = [self._tokenize_item(self.tokenizer, item_id) for item_id in source_ids]
                tokens = self.tokenizer.pad(encodings)
                values = [np.empty((encoding.word_count, 0), np.float32) for encoding in encodings]
            else:
                values = self._get_scaled_values(modality, source_ids)
            if self.settings.utterance_level:
                values = [steps.mean(0, keepdims=True) for steps in values]
            spans[modality] = [
                compute_spans(len(steps), self.examples.get_word_flags(modality, item_id))
                for item_id, steps in zip(source_ids, values, strict=True)
            ]
            streams[modality] = pad_steps(values, spans[modality])
        waveform, texts = None, []
        if clips := self.examples.streams.get("waveform"):
            waveform = pad_waveforms([clips[item_id][:, 0] for item_id in substitute_ids.get("audio", ids)])
            texts = [self.examples.corpus.by_id[item_id].text for item_id in substitute_ids.get("text", ids)]
        if not streams and (self.category_indices or not waveform):
            spans["shortcuts"] = [compute_spans(1)] * len(ids)
            streams["shortcuts"] = pad_steps([np.zeros((1, 1), np.float32)] * len(ids), spans["shortcuts"])
        if tokens and self.settings.utterance_level:
            word_counts = tokens.pooling.any(2).sum(1).view(-1, 1, 1)
            tokens = tokens._replace(pooling=tokens.pooling.sum(1, keepdim=True) / word_counts)
        edges = None
        if self.needs_edges and streams:
            edges = merge_item_edges(streams, self._get_item_edges(ids, substitute_ids, spans))
        return NetworkInputs(
            Batch(streams, edges, waveform, texts), tokens, self._encode_shortcuts(ids), speech
        )

    def get_lengths(self, ids: Sequence[str]) -> np.ndarray:
        """Each item's size in the input that dominates the cost: samples, fine-tuned tokens, or steps."""
        if clips := self.examples.streams.get("waveform"):
            return np.array([clips.get_length(item_id) for item_id in ids])
        if tokenizer := self.tokenizer:
            return np.array([len(self._tokenize_item(tokenizer, item_id).ids) for item_id in ids])
        return self.examples.get_lengths(ids)

    def _get_shared_cache(self) -> dict[str, dict[str, np.ndarray]]:
        """Scaled values by modality and id. Consecutive batchers with the same scaling share them."""
        scaling, is_pooled, cache = self.examples.memo.get("scaled", (None, None, {}))
        if scaling is not self.scaling or is_pooled != self.settings.utterance_level:
            cache = {}
            self.examples.memo["scaled"] = self.scaling, self.settings.utterance_level, cache
        return cache

    def _get_scaled_values(self, modality: str, ids: Sequence[str]) -> list[np.ndarray]:
        cache = {} if self._scaled_cache is None else self._scaled_cache.setdefault(modality, {})
        for chunk_ids in batched([item_id for item_id in ids if item_id not in cache], 64):
            values = [self.examples.get_values(modality, item_id) for item_id in chunk_ids]
            if self.settings.utterance_level:
                values = [steps.mean(0, keepdims=True, dtype=np.float32) for steps in values]
            cache.update(zip(chunk_ids, self.scaling.streams[modality].transform_items(values), strict=True))
        return [cache[item_id] for item_id in ids]

    def _tokenize_item(self, tokenizer: Tokenizer, item_id: str) -> EncodedLine:
        if item_id not in self._token_cache:
            utterance, context = self.examples.corpus.by_id[item_id], self._contexts.get(item_id, "")
            item = Item(get_words(utterance), context, utterance.writing.language)
            self._token_cache[item_id] = tokenizer.encode(item)
        return self._token_cache[item_id]

    def _get_item_edges(
        self,
        ids: Sequence[str],
        substitute_ids: Mapping[str, Sequence[str]],
        spans: dict[str, list[np.ndarray]],
    ) -> list[np.ndarray]:
        """Each item's graph. For examples that fit in memory, it is built once for all folds and seeds."""
        is_pooled, edges = self.settings.utterance_level, []
        trees = None if is_pooled or "text" not in spans else self.examples.streams.get("syntax")
        cache = self.examples.memo if self.examples.fits_in_memory and not substitute_ids else {}
        for index, item_id in enumerate(substitute_ids.get("text", ids)):
            if (key := ("edges", item_id, is_pooled)) not in cache or substitute_ids:
                tree = None if trees is None else trees[item_id]
                cache[key] = build_item_edges([item_spans[index] for item_spans in spans.values()], tree)
            edges.append(cache[key])
        return edges

    def _encode_shortcuts(self, ids: Sequence[str]) -> Tensor:
        one_hot = np.zeros((len(ids), len(self.category_indices)), np.float32)
        for row, item_id in enumerate(ids if self.category_indices else ()):
            for category in self.examples.get_categories(item_id):
                if category in self.category_indices:
                    one_hot[row, self.category_indices[category]] = 1
        return torch.from_numpy(one_hot)


def bucket_by_length(
    lengths: np.ndarray, batch_size: int, rng: np.random.Generator | None = None
) -> list[np.ndarray]:
    """Group item indices into batches of similar length: sorted, or with `rng` jittered and shuffled."""
    jitter = 1 if rng is None else rng.uniform(1 - LENGTH_JITTER, 1 + LENGTH_JITTER, len(lengths))
    batches = np.array_split(np.argsort(lengths * jitter, kind="stable"), -(-len(lengths) // batch_size))
    return batches if rng is None else [batches[index] for index in rng.permutation(len(batches))]


def split_by_padding(lengths: np.ndarray, max_batch_size: int) -> list[np.ndarray]:
    """Group item indices in order of length. A batch ends where its padding costs more than a new one."""
    batches: list[list[int]] = [[]]
    step_count = 0
    for index in np.argsort(lengths, kind="stable"):
        padding = lengths[index] * len(batches[-1]) - step_count
        max_padding = BATCH_OVERHEAD_STEPS + MAX_PADDING_FRACTION * step_count
        if len(batches[-1]) == max_batch_size or padding > max_padding:
            batches.append([])
            step_count = 0
        batches[-1].append(index)
        step_count += lengths[index]
    return list(map(np.array, batches))


def pad_waveforms(clips: Sequence[np.ndarray]) -> Waveform:
    """Build the waveform of a batch from each item's (samples,) array."""
    values = pad_sequence([torch.from_numpy(clip) for clip in clips], batch_first=True)
    return Waveform(values, torch.arange(values.shape[1]) < torch.tensor(list(map(len, clips)))[:, None])


def pad_steps(values: Sequence[np.ndarray], spans: Sequence[np.ndarray]) -> Steps:
    """Build one modality of a batch from each item's (steps, width) `values` and (steps, 2) `spans`."""
    lengths = np.array([len(steps) for steps in values])
    mask = np.arange(lengths.max()) < lengths[:, None]

    def pad_arrays(arrays: Sequence[np.ndarray]) -> Tensor:
        padded = np.zeros((*mask.shape, arrays[0].shape[1]), np.float32)
        for row, array in zip(padded, arrays, strict=True):
            row[: len(array)] = array
        return torch.from_numpy(padded)

    return Steps(pad_arrays(values), torch.from_numpy(mask), pad_arrays(spans))
