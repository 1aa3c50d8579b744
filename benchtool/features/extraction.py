"""Resolving a corpus's feature streams: imported where it has them, and otherwise extracted.

Planning loads no network, so a finished command is repeated quickly.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched, chain
from typing import Any

import numpy as np

from benchtool import pretrained
from benchtool.alignment.aligner import ALIGNER_VERSION
from benchtool.components import Component
from benchtool.datasets.corpus import Corpus
from benchtool.datasets.stream import CLIP_STREAMS, MODALITIES, ArrayStore, InMemoryArrayStore, Stream
from benchtool.digests import compute_digest
from benchtool.errors import BenchtoolError, format_list
from benchtool.executor import Executor
from benchtool.features.context import build_contexts
from benchtool.features.decoder_changes import DECODER_VERSION
from benchtool.features.encoder import Item
from benchtool.features.encoder_spec import (
    DISK_STREAMS,
    SHARD_ITEM_COUNTS,
    STREAMS,
    EncoderSpec,
    EncoderWorker,
)
from benchtool.features.timeline import build_timeline, get_words
from benchtool.progress import track
from benchtool.settings import Settings

_MODALITY_ALIASES = {"t": "text", "a": "audio", "v": "video", "vision": "video", "visual": "video"}

log = logging.getLogger(__name__)


class FeatureStore:
    """Keeps extracted features in memory. `service.WorkspaceFeatureStore` keeps them on disk."""

    def __init__(self, workers: dict[str, EncoderWorker] | None = None) -> None:
        """`workers` is a cache of loaded encoders, which several stores can share."""
        self._workers = workers
        self._array_stores: dict[str, InMemoryArrayStore] = {}
        self._alignments: dict[str, Any] = {}

    def get_imported_stream(self, stream: str, name: str = "") -> Stream | None:
        """The imported set called `name`, or the default one of `stream`."""
        return None

    def get_encoder_spec(self, stream: str, name: str) -> EncoderSpec:
        """The encoder of the extracted set called `name`."""
        raise BenchtoolError(f"There are no {stream} features named {name!r}.")

    def open_arrays(self, stream: str, schema: Mapping[str, Any]) -> ArrayStore:
        """The arrays that were extracted with `schema`."""
        return self._array_stores.setdefault(compute_digest(stream, schema), InMemoryArrayStore(schema))

    def lock_arrays(self, array_stores: Iterable[ArrayStore]) -> AbstractContextManager[None]:
        """A context in which no other command extends `array_stores`."""
        return nullcontext()

    def copy_shared_arrays(self, stream: Stream) -> None:
        """Add the missing arrays of `stream` that the dataset's raw or cleaned form has."""

    def find_redecoded_ids(self, corpus: Corpus, stream: str) -> set[str]:
        """The items whose arrays an earlier media decoder may have computed from other input."""
        return set()

    def validate_legacy_arrays(self, arrays: ArrayStore, validate_encoder: Callable[[], None]) -> None:
        """Call `validate_encoder` once if `arrays` were stored before checkpoints were validated."""

    def get_worker(self, encoder: EncoderSpec, device: str) -> EncoderWorker:
        worker = EncoderWorker(encoder, device)
        if self._workers is None:
            return worker
        return self._workers.setdefault(compute_digest(encoder.schema, device), worker)

    def get_precision(self, device: str) -> str:
        return pretrained.get_fast_precision(pretrained.choose_device(device))

    def load_word_times(self, corpus: Corpus, spec: "FeatureSpec", executor: Executor) -> Corpus:
        """The items that have clips, with their word times."""
        from benchtool.alignment.driver import Aligner, align_corpus

        return align_corpus(
            corpus, Aligner(corpus.language, cache=self._alignments, version=spec.aligner_version), executor
        )


@dataclass(frozen=True)
class FeatureSpec:
    """The requested features. `encoders` holds the user's encoders, by stream."""

    modalities: tuple[str, ...]
    settings: Settings
    syntax: bool = False
    baseline_text: bool = False
    """Whether the baselines need text features too."""
    encoders: Mapping[str, Component] = field(default_factory=dict)
    device: str = "auto"
    encoder_versions: Mapping[str, int] = field(default_factory=dict)
    """By stream, the versions that a trained run recorded. Other streams use the current version."""
    aligner_version: int = ALIGNER_VERSION
    """The aligner that times the words of uncut clips."""
    waveform: bool = False
    """Whether the decoded clips are a stream too."""


@dataclass(frozen=True)
class Features:
    """Streams by name. After extraction, `corpus` holds the items that have every stream."""

    corpus: Corpus
    streams: dict[str, Stream]
    encoders: dict[str, EncoderSpec]
    """The encoder of each stream that is not imported."""
    items: dict[str, dict[str, Item]] = field(repr=False)
    """Each encoder's inputs, by item id."""

    @property
    def is_finished(self) -> bool:
        return not any(stream.missing for stream in self.streams.values())

    def without_stream(self, name: str) -> "Features":
        return replace(
            self,
            streams={key: stream for key, stream in self.streams.items() if key != name},
            encoders={key: encoder for key, encoder in self.encoders.items() if key != name},
        )


def normalize_modality(name: str) -> str:
    return _MODALITY_ALIASES.get(name.lower(), name.lower())


def choose_modalities(
    corpus: Corpus, requested: Sequence[str] | None, store: FeatureStore
) -> tuple[str, ...]:
    """The `requested` modalities in the standard order. None selects all that `corpus` has."""
    clips = [utterance.clip for utterance in corpus.utterances if utterance.clip]
    existing_clips = [clip for clip in clips if clip.audio.is_file()]
    has_input = {
        "text": any(utterance.text for utterance in corpus.utterances),
        "audio": bool(existing_clips),
        "video": any(clip.video for clip in existing_clips),
    }
    available = [name for name in MODALITIES if has_input[name] or store.get_imported_stream(name)]
    names = list(map(normalize_modality, available if requested is None else requested))
    if clips and "audio" not in available and (requested is None or "audio" in names):
        raise BenchtoolError(
            f"The clips of {corpus.name} are gone, such as {clips[0].audio}. Restore them, pass their "
            "new path with --source, or select only the text modality.",
            add=["--modalities", "text"],
        )
    if not available:
        raise BenchtoolError(f"{corpus.name} has no text, clips or features. Add some with: benchtool attach")
    if not names or not set(names) <= set(MODALITIES):
        raise BenchtoolError(f"Modalities are {format_list(MODALITIES)}; got {format_list(names) or 'none'}.")
    if unavailable := [name for name in names if name not in available]:
        raise BenchtoolError(
            f"{corpus.name} has no {' or '.join(unavailable)}: neither clips nor features. Add them to its "
            f"source ({corpus.source.path}), or use --modalities {','.join(available)}."
        )
    return tuple(name for name in MODALITIES if name in names)


def resolve_feature_sources(
    corpus: Corpus, spec: FeatureSpec, store: FeatureStore
) -> tuple[dict[str, Stream], dict[str, EncoderSpec]]:
    """The imported streams that `spec` uses, and the encoder of each other stream."""
    settings, imported, encoders = spec.settings, dict[str, Stream](), dict[str, EncoderSpec]()

    def create_encoder_spec(stream: str, settings: Settings = settings) -> EncoderSpec:
        uses_device = stream in spec.encoders or stream not in ("audio", "syntax", "waveform")
        is_automatic = uses_device and settings.precision == "auto"
        precision = store.get_precision(spec.device) if is_automatic else settings.precision
        return EncoderSpec.from_settings(
            stream, settings, corpus.language, precision, spec.encoders.get(stream)
        )

    for name in spec.modalities:
        set_name = getattr(settings, f"{name}_features")
        if name == "text" and settings.fine_tune:
            # The fine-tuned encoder reads the words. These frozen features are for the baselines.
            encoders[name] = create_encoder_spec(name, replace(settings, text_layers=0))
        elif set_name != "extracted" and (stream := store.get_imported_stream(name, set_name)):
            imported[name] = stream
        elif set_name in ("", "extracted"):
            encoders[name] = create_encoder_spec(name)
        else:
            encoders[name] = store.get_encoder_spec(name, set_name)
    if "audio" in spec.modalities and settings.speech_features:
        encoders["speech"] = store.get_encoder_spec("speech", settings.speech_features)
    elif "audio" in spec.modalities and settings.speech_encoder:
        encoders["speech"] = create_encoder_spec("speech")
        if settings.fine_tune_speech:
            encoders["speech_frames"] = create_encoder_spec("speech_frames")
    if spec.waveform:
        encoders["waveform"] = create_encoder_spec("waveform")
    text_encoder = encoders.get("text")
    if spec.syntax and (text_encoder or ("text" in imported and imported["text"].steps == "words")):
        encoders["syntax"] = create_encoder_spec("syntax")
    if spec.baseline_text and text_encoder and text_encoder.config.get("layers"):
        encoders["floor_text"] = replace(text_encoder, config=text_encoder.config | {"layers": 0})
    return imported, {
        name: replace(encoder, pinned_version=spec.encoder_versions.get(name))
        for name, encoder in encoders.items()
    }


def has_readable_clips(corpus: Corpus) -> bool:
    return any(utterance.clip and utterance.clip.audio.is_file() for utterance in corpus.utterances)


def needs_word_times(corpus: Corpus, streams: Iterable[str]) -> bool:
    """A waveform needs them only on cleaned clips, whose pauses are silenced."""
    return any(name in CLIP_STREAMS and (name != "waveform" or corpus.cleaned_from) for name in streams)


def plan_extraction(corpus: Corpus, spec: FeatureSpec, store: FeatureStore, executor: Executor) -> Features:
    """Compute the key of every required array, and extract none. Raw clips are aligned if necessary."""
    imported, encoders = resolve_feature_sources(corpus, spec, store)
    if spec.settings.require_clips and not corpus.with_clips().utterances:
        raise BenchtoolError(f"require_clips is set, and {corpus.name} has no clips.")
    if spec.waveform and not has_readable_clips(corpus):
        raise BenchtoolError(f"The waveform input needs audio or video clips, and {corpus.name} has none.")
    if needs_word_times(corpus, encoders) or spec.settings.require_clips:
        corpus = store.load_word_times(corpus, spec, executor)
    elif spec.waveform:
        corpus = corpus.with_clips()
    for name, stream in imported.items():
        _check_word_counts(corpus, name, stream)
    streams, items = dict(imported), dict[str, dict[str, Item]]()
    for name, encoder in encoders.items():
        items[name] = _build_items(corpus, encoder, spec.settings.context_segments)
        redecoded_ids = store.find_redecoded_ids(corpus, encoder.stream)
        keys, is_word = {}, {}
        for item_id, item in items[name].items():
            keys[item_id] = _compute_item_key(item, item_id in redecoded_ids)
            if item.clip and name not in DISK_STREAMS:
                is_word[item_id] = tuple(step.is_word for step in item.steps)
        streams[name] = Stream(store.open_arrays(encoder.stream, encoder.schema), keys, "words", is_word)
    return Features(corpus, {name: streams[name] for name in STREAMS if name in streams}, encoders, items)


def run_extraction(features: Features, store: FeatureStore, device: str, executor: Executor) -> Features:
    """Extract the missing arrays, then exclude the items whose clips are unreadable."""
    corpus, streams = features.corpus, dict(features.streams)
    for name, encoder in features.encoders.items():
        # An incomplete stream is validated when its encoder is loaded for extraction.
        if (
            encoder.uses_device
            and not encoder.user_encoder
            and streams[name].keys
            and not streams[name].missing
        ):
            validate_encoder = partial(_validate_encoder, encoder, features.items[name].values())
            store.validate_legacy_arrays(streams[name].arrays, validate_encoder)
    if not features.is_finished:
        with store.lock_arrays(streams[name].arrays for name in features.encoders):
            _extract_missing_arrays(features, store, device, executor)
    for name, stream in features.streams.items():
        if name != "syntax":
            corpus = corpus.filter_ids(filter(stream.__contains__, corpus.by_id), f"no {name} features")
        if not corpus.utterances:
            raise BenchtoolError(
                f"No item of {corpus.name} has {name} features. Leave {name} out of --modalities."
            )
        if name in features.encoders and features.encoders[name].user_encoder and _is_pooled(stream, corpus):
            streams[name] = replace(stream, steps="utterance", is_word=dict.fromkeys(stream.is_word, (True,)))
    if {"syntax", "text"} <= streams.keys() and streams["text"].steps != "words":
        del streams["syntax"]
    return replace(features, corpus=corpus, streams=streams)


def _is_pooled(stream: Stream, corpus: Corpus) -> bool:
    return all(stream.get_length(item_id) == 1 for item_id in corpus.by_id)


def _check_word_counts(corpus: Corpus, name: str, stream: Stream) -> None:
    utterances = corpus.utterances if stream.steps == "words" else ()
    mismatched_ids = [
        item.id for item in utterances if item.id in stream and stream.get_length(item.id) != len(item.tokens)
    ]
    if mismatched_ids:
        raise BenchtoolError(
            f"The {name} features have a row for each word, and the words of {format_list(mismatched_ids)} "
            f"have changed. Attach new ones with: benchtool attach {corpus.name} --{name} FILE"
        )


def _build_items(corpus: Corpus, encoder: EncoderSpec, context_segments: int) -> dict[str, Item]:
    """The inputs of `encoder`, by item id. An item without the required media file has none."""
    if encoder.stream in ("text", "syntax"):
        contexts = build_contexts(corpus, context_segments) if encoder.config.get("context") else {}
        return {
            utterance.id: Item(get_words(utterance), contexts.get(utterance.id, ""), corpus.language)
            for utterance in corpus.utterances
        }
    is_cleaned, is_video, items = corpus.cleaned_from is not None, encoder.stream == "video", {}
    for utterance in corpus.utterances:
        if (clip := utterance.clip) and (path := clip.video if is_video else clip.audio) and path.is_file():
            clip = clip._replace(audio=path, video=path if is_video else None)
            if encoder.stream == "waveform" and not is_cleaned:
                items[utterance.id] = Item([], clip=clip)
                continue
            steps = build_timeline(utterance, gaps=not is_cleaned)
            items[utterance.id] = Item(get_words(utterance), "", corpus.language, clip, steps, is_cleaned)
    return items


def _compute_item_key(item: Item, is_redecoded: bool) -> str:
    clip_digest = item.clip and item.clip.compute_digest()
    key = compute_digest(item.words, item.context, item.language, clip_digest, item.steps, item.cleaned)
    return compute_digest(key, DECODER_VERSION) if is_redecoded else key


def _extract_missing_arrays(features: Features, store: FeatureStore, device: str, executor: Executor) -> None:
    """Extend each stream's arrays. One stream is extracted while the next one's network loads."""
    pending_streams = []
    with executor.open_thread_map() as parallel_map:
        for name in sorted(features.encoders, key=lambda name: (name != "audio", name == "video")):
            encoder, stream, items = features.encoders[name], features.streams[name], features.items[name]
            if encoder.stream in ("text", "syntax"):
                store.copy_shared_arrays(stream)
            # Lines of similar length share a batch. The longest go first, since they may be refused.
            missing = sorted(stream.missing.items(), key=lambda pair: -_count_characters(items[pair[1]]))
            if not missing:
                continue
            worker = store.get_worker(encoder, device)
            batch_size = (encoder.create_encoder() if executor.scheduler else worker.load()).batch_size
            if name == "text" and not encoder.user_encoder:
                _check_vocabulary(encoder.config["encoder"], items.values())
            # torch aborts when threads share MPS, so those batches run lazily in this thread.
            is_local_network = encoder.uses_device and not executor.scheduler
            is_serial = is_local_network and pretrained.choose_device(device).type == "mps"
            batches = list(batched((items[item_id] for _, item_id in missing), batch_size))
            outputs = chain.from_iterable(
                map(worker, batches) if is_serial else parallel_map(worker, batches)
            )
            pending_streams.append((stream, zip(missing, outputs, strict=True), len(missing), encoder))
        for stream, results, item_count, encoder in pending_streams:
            tracked_results = track(results, f"Extracting {encoder.stream} features", item_count)
            stream.arrays.extend(_iterate_arrays(tracked_results, encoder), SHARD_ITEM_COUNTS[encoder.stream])


def _count_characters(item: Item) -> int:
    return len(" ".join(item.words)) + len(item.context)


def _validate_encoder(encoder: EncoderSpec, items: Iterable[Item]) -> None:
    """Raise the error that extraction would raise for the checkpoint or the tokenizer of `encoder`."""
    EncoderWorker(encoder, "cpu").load()
    if encoder.stream == "text":
        _check_vocabulary(encoder.config["encoder"], items)


def _check_vocabulary(encoder_name: str, items: Iterable[Item]) -> None:
    tokenizer = pretrained.load_pretrained("AutoTokenizer", encoder_name)
    lines = [" ".join(item.words) for item in items]
    pretrained.check_vocabulary(tokenizer, lines, encoder_name, "text_encoder")


def _iterate_arrays(
    results: Iterable[tuple[tuple[str, str], Any]], encoder: EncoderSpec
) -> Iterator[tuple[str, np.ndarray]]:
    """Arrays by key. An unreadable clip gets an empty one, so that it is not read again until it changes."""
    widths = set()
    for (key, item_id), array in results:
        if isinstance(array, BenchtoolError):
            log.warning("%s is left out: %s", item_id, array)
            array = np.zeros((0, 0), np.float32)
        widths |= {array.shape[1]} - {0}
        if len(widths) > 1:
            raise BenchtoolError(
                f"{encoder.config['encoder']} must return one width, got {format_list(widths)}."
            )
        yield key, array
