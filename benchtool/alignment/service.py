"""Word times of a stored dataset: its aligner options, and its cached alignments."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from benchtool import files, pretrained
from benchtool.alignment import acoustic, driver
from benchtool.alignment.aligner import ALIGNER_VERSION
from benchtool.alignment.driver import Aligner, ClipLine
from benchtool.alignment.mismatch import Mismatch
from benchtool.datasets.corpus import Corpus
from benchtool.datasets.service import DatasetLike, load_dataset
from benchtool.executor import Executor
from benchtool.pretrained import get_cached_precision
from benchtool.storage.cache import ArtifactCache
from benchtool.storage.locks import lock_path
from benchtool.storage.records import read_record, write_record
from benchtool.storage.workspace import Workspace, get_corpus_directory

_OPTIONS_FILE = "aligner.json"
_GPU_PRECISION_KEY = "gpu-precision"
"""The cache entry of a dataset that `device="auto"` first aligned on a GPU."""
MIN_GPU_CLIPS_PER_CORE = 50
"""Fewer clips take a core about as long in int8 as importing torch and loading the model on a GPU."""


class _AlignerOptions(msgspec.Struct, omit_defaults=True):
    """The stored options. None selects the default."""

    model: str | None = None
    language: str | None = None
    int8: bool | None = None


def _get_alignment_directory(corpus: Corpus) -> Path:
    return get_corpus_directory(corpus) / "alignments"


def read_aligner_options(corpus: Corpus) -> dict[str, Any]:
    """The options that the user set: `model`, `language`, `int8`. A cleaned corpus uses its source's."""
    path = _get_alignment_directory(corpus.raw or corpus) / _OPTIONS_FILE
    return msgspec.to_builtins(read_record(path, _AlignerOptions)) if path.is_file() else {}


def merge_aligner_options(corpus: Corpus, reset: bool, **overrides: Any) -> dict[str, Any]:
    """The stored options, or the defaults if `reset`, updated with the `overrides` that are not None.

    A change of language discards the stored model.
    """
    overrides = {key: value for key, value in overrides.items() if value is not None}
    options = {} if reset else read_aligner_options(corpus)
    if overrides.get("language", options.get("language")) != options.get("language"):
        options.pop("model", None)
    if "model" in overrides:
        overrides["model"] = driver.select_acoustic_model("", overrides["model"])
    return options | overrides


def save_aligner_options(corpus: Corpus, options: dict[str, Any]) -> None:
    if options != read_aligner_options(corpus):
        write_record(_get_alignment_directory(corpus) / _OPTIONS_FILE, _AlignerOptions(**options))


def create_aligner(
    corpus: Corpus,
    device: str = "auto",
    options: dict[str, Any] | None = None,
    clip_count: int = 0,
    *,
    stored: bool = True,
    version: int = ALIGNER_VERSION,
) -> Aligner:
    """The corpus's aligner, with the behaviour of `version`. If `stored`, it caches in the workspace.

    `clip_count`, the number of clips that need word times, determines whether `device="auto"` uses a GPU.
    """
    options = read_aligner_options(corpus) if options is None else options
    language = options.get("language", corpus.language)
    model = driver.select_acoustic_model(language, options.get("model"))
    if model != acoustic.ENGLISH or options.get("int8") is False or device not in ("auto", "cpu"):
        precision = get_cached_precision(Workspace.from_corpus(corpus).cache, device)
    elif device == "cpu" or options.get("int8"):
        precision = "int8"
    else:
        precision = _choose_automatic_precision(corpus, clip_count)
    cache = ArtifactCache(_get_alignment_directory(corpus)) if stored else None
    return Aligner(language, model, precision, device, cache, version)


def _choose_automatic_precision(corpus: Corpus, clip_count: int) -> str:
    """int8, or the fast precision of a CUDA device if there is one and `clip_count` repays its start-up.

    The precision is in the key of each cached alignment, so the corpus's first choice applies to later
    commands, whatever their machine or `clip_count`.
    """
    cache = ArtifactCache(_get_alignment_directory(corpus))
    if clip_count >= MIN_GPU_CLIPS_PER_CORE * Executor().get_worker_count() and not _has_cache_entries(
        corpus
    ):
        device = pretrained.choose_device("auto")
        if device.type == "cuda":
            cache[_GPU_PRECISION_KEY] = pretrained.get_fast_precision(device)
    return cache.get(_GPU_PRECISION_KEY) or "int8"


def _has_cache_entries(corpus: Corpus) -> bool:
    paths = files.list_finished_files(_get_alignment_directory(corpus), ".json")
    return any(path.name != _OPTIONS_FILE for path in paths)


def get_alignment_version(corpus: Corpus) -> object:
    """The aligner's options and fingerprint, or None if every word of `corpus` already has times."""
    if not driver.find_untimed(corpus.with_clips()):
        return None
    return read_aligner_options(corpus), driver.compute_aligner_fingerprint()


def find_transcript_mismatch(corpus: Corpus, device: str = "auto") -> Mismatch | None:
    """The clips that do not contain their transcript, or None if no alignment is cached.

    For a cleaned corpus, it checks the source clips of the remaining items.
    """
    raw = corpus.raw or corpus
    if not _has_cache_entries(raw):
        return None
    remaining_items = corpus.with_unlabelled().by_id
    lines = [
        line if line.id in remaining_items else replace(line, clip=None)
        for line in ClipLine.list_from_corpus(raw)
    ]
    mismatch = create_aligner(raw, device).find_mismatch(lines)
    return mismatch if mismatch.checked else None


def load_word_times(
    corpus: Corpus, device: str, executor: Executor | None = None, version: int = ALIGNER_VERSION
) -> Corpus:
    """The items that have a readable clip, with the word times of aligner `version`."""
    if not (untimed_lines := driver.find_untimed(corpus := corpus.with_clips())):
        return corpus
    with lock_path(_get_alignment_directory(corpus)):
        aligner = create_aligner(corpus, device, clip_count=len(untimed_lines), version=version)
        return driver.align_corpus(corpus, aligner, executor)


def with_word_times(
    corpus: DatasetLike,
    device: str = "auto",
    executor: Executor | None = None,
    workdir: str | Path | None = None,
) -> Corpus:
    """The items that have a readable clip, with each word timed from the start of the item's own clip.

    Args:
        corpus: The dataset. Its clips are aligned once, and the times are stored.

    Example:
        benchtool.with_word_times("demo").utterances[0].words
    """
    return load_word_times(load_dataset(corpus, workdir), device, executor)
