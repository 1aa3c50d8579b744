"""Loading a stored dataset's cues: their inputs, models, predictions and values, through the cache."""

import hashlib
import logging
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import msgspec
import numpy as np

from benchtool.components import Component
from benchtool.cues.prediction_file import (
    PREDICTION_FILE_VERSION,
    CuePredictionSet,
    read_prediction_set,
    write_prediction_set,
)
from benchtool.cues.versions import CUES_VERSION, MEASUREMENTS_VERSION, RECORDINGS_VERSION
from benchtool.datasets.corpus import Clip, Corpus, Word
from benchtool.datasets.duplicates import group_identical_clips, merge_groupings
from benchtool.datasets.layout import CUTS_FILE
from benchtool.datasets.service import read_stored_dataset
from benchtool.datasets.split import Fold
from benchtool.datasets.tables import normalize_column_name
from benchtool.digests import compute_digest, compute_file_digest
from benchtool.errors import BenchtoolError, format_list
from benchtool.storage.workspace import Workspace, get_corpus_directory

if TYPE_CHECKING:
    from benchtool.alignment.cuts import Cut
    from benchtool.cues.check import CheckInputs
    from benchtool.cues.clips import ClipMeasurements
    from benchtool.cues.cue_model import CueModel
    from benchtool.datasets.stream import Stream
    from benchtool.storage.shards import ShardStore

log = logging.getLogger(__name__)


class _TimedClips(NamedTuple):
    corpus: Corpus | None
    """The items that have clips, with word times."""
    missing_reason: str | None = None
    """Why there are no clips, or no word times."""


_NO_CLIPS = _TimedClips(None, "there are no clips")


@dataclass(frozen=True)
class DatasetCues:
    """The inputs of a stored dataset's cues, loaded lazily. Each list has an entry for each of `versions`."""

    corpus: Corpus
    media: bool = False
    """Include the cues of the clips. Raw clips are aligned if they have no word times."""
    features: bool = False
    """Include the cues of attached and imported features."""
    checks: Sequence[Component] = ()
    device: str = "auto"

    @cached_property
    def versions(self) -> list[Corpus]:
        """The corpus and, if it is cleaned and its source has all its ids, that source."""
        source = self.corpus.raw
        has_source = source and self.corpus.by_id.keys() <= source.by_id.keys()
        return [self.corpus, source] if source and has_source else [self.corpus]

    @property
    def has_word_times(self) -> bool:
        return self._timed_clips[0].missing_reason is None

    @cached_property
    def timed_versions(self) -> list[Corpus]:
        """Each of `versions`, with the word times of the items that have any."""
        timed_items = [timed.corpus.by_id if timed.corpus else {} for timed in self._timed_clips]
        return [
            replace(version, utterances=[items.get(item.id, item) for item in version.utterances])
            for version, items in zip(self.versions, timed_items, strict=True)
        ]

    @cached_property
    def clips(self) -> list["ClipMeasurements | str"]:
        """The clips' measurements, or the reason why there are none."""
        return list(map(self._measure_clips, self.versions, self._timed_clips))

    @cached_property
    def feature_streams(self) -> list[dict[str, "Stream"]]:
        """Attached and imported features, by cue name."""
        return [_load_feature_streams(version) if self.features else {} for version in self.versions]

    def load_check_inputs(self) -> list["CheckInputs"]:
        from benchtool.cues.check import Check, CheckInputs

        checks = [check.instantiate(Check) for check in self.checks]
        return [
            CheckInputs(clips, checks=checks, features=streams)
            for clips, streams in zip(self.clips, self.feature_streams, strict=True)
        ]

    def build_models(self) -> "dict[str, CueModel]":
        from benchtool.cues.cue_model import build_cue_models

        return build_cue_models(self.versions, self.load_check_inputs())

    def extend_to(self, names: Sequence[str], available: Container[str]) -> Self:
        """Enable `media` or `features` if a cue in `names` is not `available` without them.

        A duration is measured in the clips, unless a column has that name.
        """
        has_duration_column = "duration" in self.corpus.known_columns
        missing = [
            name
            for name in names
            if name not in available or (name == "duration" and not has_duration_column)
        ]
        is_feature = ["_features" in name for name in missing]
        return replace(
            self, media=self.media or not all(is_feature), features=self.features or any(is_feature)
        )

    def load_predictions(self, folds: Sequence[Fold] | None, ids: Sequence[str]) -> CuePredictionSet:
        """Every cue model's predictions for `ids`. Without `folds`, the models are cross-validated."""
        if not (path := self.get_cache_path(folds, ids)).is_file():
            from benchtool.cues.cue_model import make_cross_validation_folds, predict_cues

            folds, models = folds or make_cross_validation_folds(self.corpus), self.build_models()
            predictions = predict_cues(list(models.values()), self.corpus, folds, ids)
            skipped = self._find_skipped_cues(models)
            if self._timed_clips[0].corpus and not self.has_word_times:
                # They are not cached, since the aligner may work next time.
                return CuePredictionSet(list(predictions), skipped)
            write_prediction_set(path, predictions, skipped)
        return read_prediction_set(path)

    def get_cache_path(self, folds: Sequence[Fold] | None, ids: Sequence[str]) -> Path:
        """The file that caches the result of `load_predictions`."""
        fingerprint = self._compute_fingerprint(_digest_metadata)
        cache_key = compute_digest(PREDICTION_FILE_VERSION, fingerprint, folds, ids)
        return Workspace.from_corpus(self.corpus).cache.directory / f"cues-{cache_key}.npz"

    def compute_fingerprint(self) -> str:
        """A digest of the cues' stored inputs and code versions. No clip is aligned or decoded."""
        return self._compute_fingerprint(
            lambda corpus: [list(item.meta.items()) for item in corpus.utterances]
        )

    def _compute_fingerprint(self, encode_metadata: Callable[[Corpus], object]) -> str:
        """Stored runs and splits depend on `compute_fingerprint`, so only caches may encode it otherwise."""
        from benchtool.cues.fields import get_media_paths

        contents = [
            (
                version.lines_digest,
                version.groups,
                encode_metadata(version),
                self.media and _list_clip_contents(version),
                get_media_paths(version),
            )
            for version in filter(None, (self.corpus, self.corpus.raw))
        ]
        return compute_digest(
            CUES_VERSION,
            self.media and MEASUREMENTS_VERSION,
            contents,
            [{name: stream.digest for name, stream in streams.items()} for streams in self.feature_streams],
            [(check.name, check.source_digest, check.object_digest) for check in self.checks],
        )

    def compute_aligned_fingerprint(self) -> str:
        """`compute_fingerprint`, with the word times. Raw clips are aligned if they have none."""
        clips = [(timed and _list_clip_contents(timed), reason) for timed, reason in self._timed_clips]
        return compute_digest(self.compute_fingerprint(), clips)

    @cached_property
    def _timed_clips(self) -> list[_TimedClips]:
        if not self.media:
            return [_TimedClips(None, "the media were left out (--no-media)")] * len(self.versions)
        timed = _load_timed_clips(self.corpus, self.device)
        return [timed, *(_transfer_word_times(timed, source, self._cuts) for source in self.versions[1:])]

    @cached_property
    def _cuts(self) -> dict[str, "Cut"]:
        from benchtool.alignment.cuts import read_cuts

        path = get_corpus_directory(self.corpus) / CUTS_FILE
        cuts = read_cuts(path).values() if path.is_file() else ()
        return {cut.id: cut for cut in cuts if cut.part == "utterance"}

    def _measure_clips(self, corpus: Corpus, timed: _TimedClips) -> "ClipMeasurements | str":
        if timed.corpus is None:
            return str(timed.missing_reason)
        from benchtool.cues.media import measure_clips
        from benchtool.features.service import WorkspaceFeatureStore

        cache = WorkspaceFeatureStore(corpus).open_arrays("audit", {"code": MEASUREMENTS_VERSION})
        laughter = {cut.id: cut.laughter for cut in self._cuts.values()} if corpus.cleaned_from else None
        return measure_clips(corpus, timed.corpus, timed.missing_reason, laughter, cache)

    def _find_skipped_cues(self, models: "Mapping[str, CueModel]") -> dict[str, str]:
        """The reason for each cue of the clips that could not be measured."""
        from benchtool.cues.clips import CLIP_CUES

        if not any(item.clip for item in self.corpus.utterances):
            return {}
        clips = self.clips[0]
        reason = clips if isinstance(clips, str) else clips.untimed_reason
        reason = reason if self.media else "the clips were not read; audit-model --media reads them"
        measured = {name for name, model in models.items() if not model.finding.from_source}
        if not isinstance(clips, str):
            measured |= {"duration", "media_format", "audio_tail", "bandwidth"}  # These need no word times.
        names = [name for name, (kind, _) in CLIP_CUES.items() if kind != "content" and name not in measured]
        return dict.fromkeys(names, reason) if reason else {}


def load_cue_models(corpus: Corpus, names: Sequence[str], device: str = "auto") -> "tuple[CueModel, ...]":
    """The models of the cues in `names`. Clips are read only if one of those cues needs them."""
    table_cues = DatasetCues(corpus, device=device)
    models = table_cues.build_models()
    if (extended := table_cues.extend_to(names, models)).media or extended.features:
        models = extended.build_models()
    if unknown := [name for name in names if name not in models]:
        is_source_missing = corpus.cleaned_from and not corpus.raw
        hint = f" Its source, {corpus.cleaned_from}, is not in this workspace." if is_source_missing else ""
        raise BenchtoolError(
            f"{corpus.name} has no cue {unknown[0]!r} that varies.{hint} "
            f"Choose from: {format_list(models, 60)}."
        )
    return tuple(models[name] for name in names)


def load_cue_values(corpus: Corpus, name: str) -> dict[str, list[str]]:
    """Each item's values of the cue `name`, by id. Clips are read only if that cue needs them."""
    from benchtool.cues.check import CheckSubject
    from benchtool.cues.clips import CLIP_CUES
    from benchtool.cues.values import STREAMS, get_cue_values

    is_clustered = name in STREAMS and f"{name}_features" not in _load_feature_streams(corpus)
    cues = DatasetCues(corpus, media=name in CLIP_CUES or is_clustered, features=True)
    return Workspace.from_corpus(corpus).cache.get_or_compute(
        compute_digest("cue values", name, cues.compute_aligned_fingerprint()),
        lambda: get_cue_values(name, list(map(CheckSubject, cues.versions, cues.load_check_inputs()))),
    )


def normalize_cue_names(names: str | Sequence[str] | None) -> tuple[str, ...]:
    """Split `names` at commas, normalize each as the audit does, and remove duplicates."""
    arguments = [names] if isinstance(names, str) else names or ()
    parts = (part for argument in arguments for part in argument.split(",") if part.strip())
    return tuple(dict.fromkeys("+".join(map(normalize_column_name, part.split("+"))) for part in parts))


def compute_cue_fingerprint(corpus: Corpus, names: Sequence[str]) -> str:
    """A digest of the inputs and code versions of the cues in `names`."""
    stored = read_stored_dataset(Workspace.from_corpus(corpus), corpus.name)
    cues = DatasetCues(stored).extend_to(names, stored.known_columns)
    if cues.media or cues.features:
        return compute_digest(names, cues.compute_fingerprint())
    return compute_digest(names, [stored.get_column(name) for name in names], CUES_VERSION)


def _digest_metadata(corpus: Corpus) -> str:
    digest = hashlib.sha256()
    for items in batched(corpus.utterances, 1000):
        digest.update(msgspec.json.encode([item.meta for item in items], enc_hook=str))
    return digest.hexdigest()


def _list_clip_contents(corpus: Corpus) -> list[object]:
    return [(item.id, item.clip and item.clip.compute_digest(), item.words) for item in corpus.utterances]


def _load_feature_streams(corpus: Corpus) -> dict[str, "Stream"]:
    """Imported features by cue name: STREAM_features for a default set, or else STREAM_features_SET."""
    from benchtool.features.service import WorkspaceFeatureStore

    store, streams = WorkspaceFeatureStore(corpus), {}
    for feature_set in store.list_sets():
        if feature_set.is_imported and (
            stream := store.get_imported_stream(feature_set.stream, feature_set.name)
        ):
            suffix = "" if feature_set.is_default else f"_{normalize_column_name(feature_set.name)}"
            streams[f"{feature_set.stream}_features{suffix}"] = stream
    return streams


def _load_timed_clips(corpus: Corpus, device: str) -> _TimedClips:
    if not len(with_clips := corpus.with_clips()):
        return _NO_CLIPS
    from benchtool.alignment.service import load_word_times

    try:
        return _TimedClips(load_word_times(corpus, device))
    except BenchtoolError as error:
        log.warning("The checks that need word times are skipped. %s", error)
        return _TimedClips(with_clips, f"the words could not be timed ({str(error).rstrip('.')})")


def _transfer_word_times(cleaned: _TimedClips, source: Corpus, cuts: Mapping[str, "Cut"]) -> _TimedClips:
    """Shift the word times of `cleaned` onto the clips of `source`, so that no aligner runs again."""
    words_by_id = {item.id: item.words for item in cleaned.corpus.utterances} if cleaned.corpus else {}
    with_clips, items = source.with_clips(), []
    for item in with_clips.utterances:
        offset = cuts[item.id].start - item.clip.start if item.id in cuts and item.clip else 0
        words = tuple(
            Word(word.text, round(word.start + offset, 3), round(word.end + offset, 3))
            for word in words_by_id.get(item.id, ())
            if word.start is not None and word.end is not None
        )
        items.append(replace(item, words=words))
    return _TimedClips(replace(with_clips, utterances=items), cleaned.missing_reason) if items else _NO_CLIPS


def find_recordings(corpus: Corpus) -> list[int]:
    """For each item, the index of the first item with the same recording, in any encoding."""
    clips = {
        row: item.clip
        for row, item in enumerate(corpus.utterances)
        if item.clip and item.clip.audio.is_file()
    }
    if len(clips) < 2:
        return list(range(len(corpus)))
    workspace = Workspace.from_corpus(corpus)
    keys = list(map(_compute_recording_key, clips.values()))

    def match_fingerprints() -> list[int]:
        from benchtool.datasets.recordings import group_recordings

        fingerprints = _load_fingerprints(workspace, dict(zip(keys, clips.values(), strict=True)))
        stacked = np.stack([fingerprints[key] for key in keys])
        return group_recordings(stacked, np.array(list(clips)), len(corpus)).tolist()

    cache_key = compute_digest("recordings", RECORDINGS_VERSION, keys, list(clips), len(corpus))
    groups = merge_groupings(
        workspace.cache.get_or_compute(cache_key, match_fingerprints), group_identical_clips(corpus)
    )
    first_rows: dict[int, int] = {}
    return [first_rows.setdefault(group, row) for row, group in enumerate(groups.tolist())]


def save_recording_fingerprints(corpus: Corpus, fingerprints: Mapping[Clip, np.ndarray]) -> None:
    """Cache the `fingerprints` of clips that the caller has decoded, for `find_recordings`."""
    cache = _open_fingerprint_cache(Workspace.from_corpus(corpus))
    by_key = {_compute_recording_key(clip): fingerprint for clip, fingerprint in fingerprints.items()}
    cache.extend([(key, by_key[key]) for key in by_key if key not in cache], arrays_per_shard=500)


def _compute_recording_key(clip: Clip) -> str:
    return compute_digest(compute_file_digest(clip.audio), clip.span)


def _open_fingerprint_cache(workspace: Workspace) -> "ShardStore":
    from benchtool.storage.shards import ShardStore

    return ShardStore(workspace.cache.directory / f"fingerprints-{RECORDINGS_VERSION}", "fingerprints", {})


def _load_fingerprints(workspace: Workspace, clips: dict[str, Clip]) -> dict[str, np.ndarray]:
    """The fingerprint of each clip, by key. An unreadable clip's is NaN."""
    from benchtool.datasets import recordings
    from benchtool.executor import Executor
    from benchtool.media.decode import read_audio

    def compute_entry(key: str) -> tuple[str, np.ndarray]:
        try:
            samples = read_audio(clips[key].audio, clips[key].span)
        except BenchtoolError:
            return key, np.full(recordings.FINGERPRINT_SIZE, np.nan, np.float32)
        return key, recordings.compute_fingerprint(recordings.compute_power_spectrogram(samples))

    cache = _open_fingerprint_cache(workspace)
    missing = [key for key in clips if key not in cache]
    cache.extend(Executor().map(compute_entry, missing, "Fingerprinting clips"), arrays_per_shard=500)
    return {key: cache[key] for key in clips}
