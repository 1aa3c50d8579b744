"""Attaching, extracting, listing and removing the feature sets of a dataset in the workspace."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchtool import files
from benchtool.datasets.corpus import Corpus
from benchtool.datasets.layout import get_cleaned_name
from benchtool.datasets.readers import ProvidedFeatures
from benchtool.datasets.readers.feature_files import match_features
from benchtool.datasets.readers.row_numbers import IdKind
from benchtool.datasets.service import DatasetLike, load_dataset
from benchtool.datasets.stream import MODALITIES, ArrayStore, Steps, Stream
from benchtool.digests import compute_digest
from benchtool.errors import BenchtoolError, format_list
from benchtool.executor import Executor
from benchtool.features import decoder_changes
from benchtool.features.encoder_spec import DISK_STREAMS, EncoderSpec, EncoderWorker
from benchtool.features.extraction import Features, FeatureSpec, FeatureStore, plan_extraction, run_extraction
from benchtool.features.results import Attachment, Extraction, FeatureSets, FeatureSetSummary
from benchtool.features.spec import build_frozen_feature_spec
from benchtool.features.versions import is_same_schema
from benchtool.pretrained import get_cached_precision
from benchtool.settings import Settings
from benchtool.storage.feature_sets import (
    SOURCE_SET_NAME,
    FeatureSet,
    import_feature_set,
    list_feature_sets,
    read_feature_set,
)
from benchtool.storage.locks import lock_path
from benchtool.storage.shards import ShardStore
from benchtool.storage.workspace import Workspace, get_corpus_directory

log = logging.getLogger(__name__)


def attach(
    corpus: DatasetLike,
    stream: str,
    path: Any,
    steps: Steps | None = None,
    *,
    name: str | None = None,
    id_kind: IdKind | None = None,
    workdir: str | Path | None = None,
) -> Attachment:
    """Copy your own features into the workspace, as the default for "text", "audio" or "video".

    Args:
        path: A table or an npz file; or a DataFrame, or a dictionary of arrays by id.
        steps: What a row is: "utterance", "words" or "time". By default, inferred from the row count.
        name: The set's name. By default, the file's. It replaces only a set of the same name.
        id_kind: For a table with no id column whose rows have moved: "item" if the file has benchtool's ids,
            or "row" if it has the current row numbers. Needed only if both fit.

    Example:
        benchtool.attach("mosi", "audio", "my_features.csv")
    """
    corpus = load_dataset(corpus, workdir)
    source_path = Path(path).expanduser().resolve() if isinstance(path, str | Path) else None
    name = name or (source_path.stem if source_path else "attached")
    if stream not in MODALITIES:
        raise BenchtoolError(f"There is no stream {stream!r}. Use {format_list(MODALITIES)}.")
    if name in (SOURCE_SET_NAME, "extracted"):
        raise BenchtoolError(
            f"The set name {name!r} is reserved. Give these features another name.", add=["--as", "mine"]
        )
    matched = match_features(source_path or path, corpus, steps, id_kind)
    origin = f"attached from {source_path or 'memory'}"
    features = ProvidedFeatures(matched.arrays.items(), matched.steps, origin)
    with lock_path(directory := get_corpus_directory(corpus)):
        non_finite_count = import_feature_set(directory, stream, name, features, source_path)
    return Attachment(
        corpus,
        stream,
        name,
        source_path,
        matched.steps,
        width=next(iter(matched.arrays.values())).shape[1],
        matched=len(matched.arrays),
        unmatched=matched.unmatched,
        missing=[item_id for item_id in corpus.by_id if item_id not in matched.arrays],
        non_finite=non_finite_count,
        notes=matched.notes,
    )


def extract(
    corpus: DatasetLike = None,
    modalities: Sequence[str] | None = None,
    preset: str = "laptop",
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    syntax: bool = False,
    executor: Executor | None = None,
    workdir: str | Path | None = None,
) -> Extraction:
    """Extract and store word-level features. Stored arrays are reused.

    Args:
        modalities: Some of "text", "audio" and "video". By default, all that the dataset has.
        settings: Changes to the `preset`, such as {"video_encoder": "facebook/dinov2-small"}.
        syntax: Also parse the text, for MMCI's graph.

    Example:
        benchtool.extract("demo", ["text"]).streams["text"]["d000"].shape
    """
    corpus = load_dataset(corpus, workdir)
    store = WorkspaceFeatureStore(corpus)
    spec = build_frozen_feature_spec(corpus, store, preset, modalities, settings or {}, device)
    with (executor or Executor()).session() as executor:
        features = plan_extraction(corpus, replace(spec, syntax=syntax), store, executor)
        features = run_extraction(features, store, device, executor)
    sets = {name: _get_feature_set(stream.arrays) for name, stream in features.streams.items()}
    return Extraction(
        features.corpus,
        features.streams,
        {name: feature_set.name for name, feature_set in sets.items()},
        {name: feature_set.directory for name, feature_set in sets.items()},
    )


def load_waveforms(corpus: Corpus, device: str = "auto", executor: Executor | None = None) -> Features:
    """The stream `waveform` of the items that have a readable clip. Missing clips are decoded and stored."""
    store, spec = WorkspaceFeatureStore(corpus), FeatureSpec((), Settings(), device=device, waveform=True)
    with (executor or Executor()).session() as executor:
        return run_extraction(plan_extraction(corpus, spec, store, executor), store, device, executor)


def feature_sets(
    corpus: DatasetLike = None, remove: Sequence[str] = (), workdir: str | Path | None = None
) -> FeatureSets:
    """List a dataset's feature sets. A setting such as `audio_features` selects one by name.

    Args:
        remove: The names of sets to delete first.

    Example:
        benchtool.feature_sets("demo").to_frame()
    """
    corpus = load_dataset(corpus, workdir)
    store, removed_names = (
        WorkspaceFeatureStore(corpus),
        [remove] if isinstance(remove, str) else list(remove),
    )
    store.remove_sets(removed_names)
    return FeatureSets(
        corpus, [_summarize_set(feature_set) for feature_set in store.list_sets()], removed_names
    )


class TemporaryFeatureStore(FeatureStore):
    """Features in memory, except `DISK_STREAMS`, which are written under the caller's `directory`."""

    def __init__(self, directory: Path, workers: dict[str, EncoderWorker] | None = None) -> None:
        super().__init__(workers)
        self.directory = directory

    def open_arrays(self, stream: str, schema: Mapping[str, Any]) -> ArrayStore:
        if stream not in DISK_STREAMS:
            return super().open_arrays(stream, schema)
        return ShardStore(self.directory / compute_digest(stream, schema), stream, schema)


class EditedFeatureStore(TemporaryFeatureStore):
    """The features of edited items. All runs that use an encoder share them through the workspace's cache."""

    def __init__(self, directory: Path, workspace: Workspace) -> None:
        super().__init__(directory)
        self._cache_directory = workspace.cache.directory / "edited-features"

    def open_arrays(self, stream: str, schema: Mapping[str, Any]) -> ArrayStore:
        if stream in DISK_STREAMS:
            return super().open_arrays(stream, schema)
        return ShardStore(self._cache_directory / compute_digest(stream, schema), stream, schema)

    def load_word_times(self, corpus: Corpus, spec: FeatureSpec, executor: Executor) -> Corpus:
        """Edited clips keep the word times of their originals, so that the aligner adds no noise."""
        return corpus


class WorkspaceFeatureStore(FeatureStore):
    """The features of one dataset in the workspace."""

    def __init__(self, corpus: Corpus) -> None:
        super().__init__()
        self.corpus, self.directory = corpus, get_corpus_directory(corpus)
        self._open_shards: dict[Path, ShardStore] = {}

    def list_sets(self, stream: str = "*") -> list[FeatureSet]:
        """The dataset's sets. A cleaned dataset without clips also has its source's imported sets."""
        sets, raw_corpus = list_feature_sets(self.directory, stream), self.corpus.raw
        if not raw_corpus or any(utterance.clip for utterance in self.corpus.utterances):
            return sets
        raw_sets = list_feature_sets(get_corpus_directory(raw_corpus), stream)
        return sets + [feature_set for feature_set in raw_sets if feature_set.is_imported]

    def get_imported_stream(self, stream: str, name: str = "") -> Stream | None:
        for feature_set in self.list_sets(stream):
            if feature_set.is_imported and (feature_set.name == name if name else feature_set.is_default):
                arrays = self._open_imported_set(feature_set)
                item_ids = (item.id for item in (*self.corpus.utterances, *self.corpus.unlabelled))
                keys = {item_id: item_id for item_id in item_ids if item_id in arrays}
                return Stream(arrays, keys, feature_set.settings["steps"])
        return None

    def get_encoder_spec(self, stream: str, name: str) -> EncoderSpec:
        sets = {feature_set.name: feature_set for feature_set in self.list_sets(stream)}
        if name not in sets:
            raise BenchtoolError(
                f"{self.corpus.name} has no {stream} features named {name!r}. "
                f"It has: {format_list([*sets, 'extracted'], 20)}."
            )
        schema = sets[name].settings
        if "revision" not in schema and "precision" in schema:
            raise BenchtoolError(
                f"{name} was made by your own encoder. Name that with --set {stream}_encoder=FILE.py:Name."
            )
        defaults = {"precision": "float32"} if "revision" in schema else {}
        config = {key: value for key, value in schema.items() if key not in ("revision", "code", "version")}
        return EncoderSpec(stream, defaults | config)

    def remove_sets(self, names: Sequence[str]) -> None:
        with lock_path(self.directory / "features"):
            sets = [stored for stored in list_feature_sets(self.directory) if stored.name != SOURCE_SET_NAME]
            removable_names = [feature_set.name for feature_set in sets]
            if unknown_names := [name for name in names if name not in removable_names]:
                raise BenchtoolError(
                    f"{self.corpus.name} has no attached or extracted features named "
                    f"{format_list(unknown_names)}. It has: {format_list(removable_names, 20) or 'none'}."
                )
            for feature_set in sets:
                if feature_set.name in names:
                    feature_set.remove()

    def open_arrays(self, stream: str, schema: Mapping[str, Any]) -> ArrayStore:
        """The stored set with `schema`. One that predates encoder versions keeps its directory."""
        directory = self.directory / "features" / stream / compute_digest(schema)[:16]
        if not directory.is_dir():
            stored_sets = list_feature_sets(self.directory, stream)
            matches = [stored.directory for stored in stored_sets if is_same_schema(stored.settings, schema)]
            directory = max(matches, key=lambda path: path.stat().st_mtime_ns, default=directory)
        return ShardStore(directory, stream, schema)

    @contextmanager
    def lock_arrays(self, array_stores: Iterable[Any]) -> Iterator[None]:
        with lock_path(self.directory / "features"):
            for shards in array_stores:
                shards.refresh()  # Another command may have extracted the arrays in the meantime.
                files.remove_partial_files(shards.directory)
            yield

    def copy_shared_arrays(self, stream: Stream) -> None:
        target, workspace = _get_feature_set(stream.arrays), Workspace.from_corpus(self.corpus)
        other_name = self.corpus.cleaned_from or get_cleaned_name(self.corpus.name)
        for stored in list_feature_sets(workspace.get_dataset_directory(other_name), target.stream):
            if stored.settings == target.settings and stream.missing:
                arrays = stored.open_shards()
                stream.arrays.extend((key, arrays[key]) for key in stream.missing if key in arrays)

    def find_redecoded_ids(self, corpus: Corpus, stream: str) -> set[str]:
        return decoder_changes.find_redecoded_ids(corpus, stream, Workspace.from_corpus(self.corpus).cache)

    def validate_legacy_arrays(self, arrays: ArrayStore, validate_encoder: Callable[[], None]) -> None:
        stored_set = read_feature_set(_get_feature_set(arrays).directory)
        if "version" in stored_set.settings:
            return
        cache = Workspace.from_corpus(self.corpus).cache
        cache_key = compute_digest("validated encoder", self.corpus.name, stored_set.settings)
        if cache.get(cache_key):
            return
        try:
            validate_encoder()
        except BenchtoolError as error:
            raise BenchtoolError(
                f"An earlier benchtool extracted the {stored_set.stream} features {stored_set.name} without "
                f"validating their model, which fails validation. {error}"
            ) from error
        cache[cache_key] = True

    def get_precision(self, device: str) -> str:
        return get_cached_precision(Workspace.from_corpus(self.corpus).cache, device)

    def load_word_times(self, corpus: Corpus, spec: FeatureSpec, executor: Executor) -> Corpus:
        from benchtool.alignment.service import load_word_times

        return load_word_times(corpus, spec.device, executor, spec.aligner_version)

    def _open_imported_set(self, feature_set: FeatureSet) -> ShardStore:
        if feature_set.directory not in self._open_shards:
            self._open_shards[feature_set.directory] = feature_set.open_shards()
            if path := feature_set.find_modified_file():
                log.warning(
                    "%s has changed. The copy that was attached as %s is used until you attach it again",
                    path,
                    feature_set.name,
                )
        return self._open_shards[feature_set.directory]


def _get_feature_set(arrays: ArrayStore) -> FeatureSet:
    assert isinstance(arrays, ShardStore)
    return FeatureSet(arrays.directory, arrays.stream, arrays.settings)


def _summarize_set(feature_set: FeatureSet) -> FeatureSetSummary:
    settings = feature_set.settings
    return FeatureSetSummary(
        feature_set.stream,
        feature_set.name,
        origin=settings.get("origin") or settings.get("encoder") or settings["parser"],
        is_default=feature_set.is_default,
        array_count=len(feature_set.open_shards()),
        size_bytes=files.get_directory_size(feature_set.directory),
    )
