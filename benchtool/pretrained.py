"""Loading pretrained networks, and choosing their device and precision."""

import fnmatch
import logging
import os
import platform
import sys
import unicodedata
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchtool import files
from benchtool.digests import Cache, compute_digest, compute_file_digest, get_package_versions
from benchtool.errors import BenchtoolError, format_list
from benchtool.executor import get_worker_index

if TYPE_CHECKING:
    import torch

log = logging.getLogger(__name__)

MAX_UNKNOWN_LETTER_SHARE = 0.25
"""A line is unreadable if a larger share of its letters becomes unknown tokens."""
MAX_UNREADABLE_LINE_SHARE = 0.05
"""Tolerates the few foreign-script or emoji-only lines that scraped datasets have."""

_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
_TOKENIZER_FILES = (
    "tokenizer*.json", "vocab.*", "merges.txt", "*.model", "*_tokens*.json", "normalizer.json",
    "chat_template.*",
)  # fmt: skip
_LOADER_FILES: dict[str | tuple[str, ...], tuple[str, ...]] = {
    ("Tokenizer", "Processor"): _TOKENIZER_FILES,
    ("FeatureExtractor", "Processor"): ("*processor_config.json",),
    ("LM", "Generation"): ("generation_config.json",),
}
"""By the suffix of a loader's name, the patterns of the files that it reads besides config and weights."""
_AUXILIARY_FILES = ("config.json", *(pattern for group in _LOADER_FILES.values() for pattern in group))
_TRAINING_ONLY_WEIGHTS = ("masked_spec_embed", "mask_token", "num_batches_tracked")

# The hub's client crashes if it is told to wait for more than 24 days, which some mirrors' set-ups ask for.
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT") or 0) > 86_400:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "86400"


def load_pretrained(
    loader: str, name: str, unused_modules: Collection[str] = ("pooler",), **options: Any
) -> Any:
    """Call `transformers.<loader>.from_pretrained` on a hub name or a directory.

    A cached model stays at its cached commit, so that it cannot change between commands. A checkpoint must
    hold every weight outside `unused_modules`, the submodules that the caller never runs.
    """
    import transformers

    # oneDNN keeps a kernel for each of 1,024 shapes in each thread, which with dynamic padding is gigabytes.
    os.environ.setdefault("LRU_CACHE_CAPACITY", "16")
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "128")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    from_pretrained = getattr(transformers, loader).from_pretrained

    def load_from(source: str | Path, **hub_options: str) -> Any:
        if loader.endswith(("Config", "Tokenizer", "FeatureExtractor", "Processor")):
            loaded = from_pretrained(source, **options, **hub_options)
            _check_tokenizer(loaded if loader.endswith("Tokenizer") else getattr(loaded, "tokenizer", None))
            return loaded
        network, report = from_pretrained(
            source, output_loading_info=True, ignore_mismatched_sizes=True, **options, **hub_options
        )
        _check_weights(name, network, report, unused_modules)
        return network

    try:
        if Path(name).is_dir():
            return load_from(name)
        directory = get_model_file(name, "config.json").parent
        # transformers replaces these files with defaults when they are absent, and raises no error.
        if patterns := [
            pattern for suffix, group in _LOADER_FILES.items() if loader.endswith(suffix) for pattern in group
        ]:
            _download_files(name, patterns)
        with suppress(OSError):  # The weights are not cached yet.
            return load_from(directory)
        return load_from(name, revision=directory.name)
    except ImportError as error:
        cause = " ".join(str(error).split()).partition(". ")[0]
        raise BenchtoolError(f"Cannot load the model {name}: {cause}. Install that library.") from error
    except (OSError, TypeError, ValueError) as error:
        raise build_unavailable_error(name, error) from error


def _check_tokenizer(tokenizer: Any) -> None:
    """Without its files, a tokenizer is constructed with hardly more than its added tokens."""
    if tokenizer is not None and len(tokenizer.get_vocab().keys() - tokenizer.get_added_vocab().keys()) < 3:
        raise ValueError("Its tokenizer's files are missing.")


def _check_weights(name: str, network: Any, report: dict[str, Any], unused_modules: Collection[str]) -> None:
    """transformers initialises at random each weight that the checkpoint lacks or has in another shape."""
    ignored_names = {*unused_modules, *_TRAINING_ONLY_WEIGHTS}
    keys = [*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])]
    if random_keys := sorted(key for key in keys if ignored_names.isdisjoint(key.split("."))):
        unexpected_keys = format_list(sorted(report["unexpected_keys"]), 3) or "none"
        raise BenchtoolError(
            f"The checkpoint of {name} does not match {type(network).__name__}: {len(random_keys)} weights "
            f"are missing or have another shape, and would be random ({format_list(random_keys, 3)}). "
            f"Unused keys in the checkpoint: {unexpected_keys}. Write the model with save_pretrained() of "
            "the transformers model itself, not of a wrapper, or use another model."
        )


def check_vocabulary(tokenizer: Any, lines: Sequence[str], name: str, setting: str | None) -> None:
    """Refuse a model whose tokenizer maps too many of `lines` to its unknown token.

    `name` is the model, and `setting` is the setting that selects it, if any.
    """
    unreadable_lines = [
        line
        for line, ids in zip(lines, tokenizer(list(lines), add_special_tokens=False).input_ids, strict=True)
        if tokenizer.unk_token_id in ids and _is_unreadable(tokenizer, line, ids)
    ]
    if not unreadable_lines:
        return
    message = (
        f"The tokenizer of {name} maps much of {len(unreadable_lines):,} of {len(lines):,} lines to "
        f"{tokenizer.unk_token}, such as {unreadable_lines[0][:40]!r}"
    )
    if len(unreadable_lines) > MAX_UNREADABLE_LINE_SHARE * len(lines):
        option = f", with --set {setting}=NAME" if setting else ""
        raise BenchtoolError(f"{message}. Use a model for this language{option}.")
    log.warning("%s", message)


def _is_unreadable(tokenizer: Any, line: str, ids: Sequence[int]) -> bool:
    """Whether tokenisation loses too many of the line's letters, or all of a line that has none."""
    decoded = tokenizer.decode([token_id for token_id in ids if token_id != tokenizer.unk_token_id])
    total_count, kept_count = (
        sum(map(str.isalpha, unicodedata.normalize("NFKD", text))) for text in (line, decoded)
    )
    return kept_count < (1 - MAX_UNKNOWN_LETTER_SHARE) * total_count or not decoded.strip()


def get_revision(name: str) -> str:
    """The identity of a model's weights: its hub commit, or a digest of its directory. Imports no torch."""
    if Path(name).is_dir():
        return compute_digest(
            [compute_file_digest(path) for path in sorted(Path(name).iterdir()) if path.is_file()]
        )
    return get_model_file(name, "config.json").parent.name


def get_model_file(name: str, filename: str) -> Path:
    """One of a model's files: from its directory, from the cache, or else downloaded."""
    if Path(name).is_dir():
        return Path(name, filename)
    if cached_path := find_cached_file(name, filename):
        return cached_path
    if filename == "config.json":  # The model's first use, whichever part of it that needs.
        _download_files(name, _AUXILIARY_FILES)
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, filename, revision=_get_cached_commit(name)))
    except Exception as error:  # The hub client passes on its transport's errors, which share no base.
        raise build_unavailable_error(name, error) from error


def read_model_config(name: str, filename: str) -> dict[str, Any]:
    """One of a model's JSON files, which must exist."""
    return files.read_json(get_model_file(name, filename))


def is_cached(name: str) -> bool:
    """Whether the cache holds the weights and the auxiliary files."""
    return _has_cached_weights(name) and _has_cached_files(name, _AUXILIARY_FILES)


def _has_cached_files(name: str, patterns: Sequence[str]) -> bool:
    """Whether the cache holds each file of the repository's cached listing that matches `patterns`."""
    from huggingface_hub import get_cached_repo_tree
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    try:
        paths = [entry.path for entry in get_cached_repo_tree(name) if "/" not in entry.path]
    except CachedRepoTreeNotFoundError:
        return False
    return all(
        find_cached_file(name, path) for pattern in patterns for path in fnmatch.filter(paths, pattern)
    )


def download_model(name: str) -> None:
    """Download a model's auxiliary files and its weights in one format, unless they are cached."""
    if not is_cached(name):
        log.info("Downloading %s", name)
        _download_files(name, _AUXILIARY_FILES)
    for weights in _WEIGHT_FILES:
        if not _has_cached_weights(name):
            _download_files(name, [weights])


def _download_files(name: str, patterns: Sequence[str]) -> None:
    """Complete the cached snapshot. If it is complete, no request is sent."""
    from huggingface_hub import snapshot_download

    if _has_cached_files(name, ["config.json", *patterns]):
        return
    try:
        snapshot_download(
            name,
            revision=_get_cached_commit(name),
            allow_patterns=["config.json", *patterns],
            ignore_patterns="*/*",
        )
    except Exception as error:  # As in get_model_file.
        raise build_unavailable_error(name, error) from error


def _has_cached_weights(name: str) -> bool:
    return any(find_cached_file(name, weights) for weights in _WEIGHT_FILES)


def _get_cached_commit(name: str) -> str | None:
    config = find_cached_file(name, "config.json")
    return config.parent.name if config else None


def choose_device(name: str = "auto") -> "torch.device":
    """The device called `name`. 'auto' is an NVIDIA GPU, or else an Apple one, or else the CPU."""
    import torch

    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    if name == "cuda":
        name = f"cuda:{get_worker_index() % max(torch.cuda.device_count(), 1)}"
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise BenchtoolError(f"Unknown device {name!r}. Use auto, cpu, cuda, cuda:N or mps.") from error
    counts = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    if (device.index or 0) >= counts.get(device.type, 0):
        raise BenchtoolError(f"This torch sees no GPU called {name}. Use --device cpu.")
    return device


def get_fast_precision(device: "torch.device") -> str:
    """bfloat16 where the hardware computes in it; elsewhere it is emulated, and slower than float32."""
    import torch

    if device.type == "cuda":
        return "bfloat16" if torch.cuda.get_device_capability(device)[0] >= 8 else "float16"
    has_bfloat16 = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    return "bfloat16" if device.type == "cpu" and has_bfloat16() else "float32"


def get_dtype(precision: str) -> "torch.dtype":
    import torch

    return getattr(torch, precision)


def find_cached_file(name: str, filename: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        cached_path = try_to_load_from_cache(name, filename)
    except ValueError:  # A directory's path is no hub name.
        return None
    return Path(cached_path) if isinstance(cached_path, str) else None


def build_unavailable_error(name: str, error: Exception) -> BenchtoolError:
    cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
    return BenchtoolError(
        f"Cannot load the model {name}: {cause} Check the name and the connection to huggingface.co, "
        "or give the path of a directory that holds the model. No other model is used instead."
    )


def get_cached_precision(cache: Cache, device_name: str) -> str:
    """`get_fast_precision` of a device. It is cached, so that a repeated command need not import torch."""
    machine = platform.node(), os.environ.get("CUDA_VISIBLE_DEVICES"), get_package_versions("torch")
    key = compute_digest("precision", device_name, machine)
    precision = cache.get(key)
    if precision is None or "torch" in sys.modules:
        cache[key] = precision = get_fast_precision(choose_device(device_name))
    return precision
