"""Writing a corpus as Parquet, CSV or JSON-lines files that `datasets.load_dataset` opens."""

import json
import logging
import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from benchtool import __version__, files, progress
from benchtool.datasets.corpus import AUDIO_SUFFIXES, ID_PREFIX, Corpus, Utterance
from benchtool.datasets.readers.columns import NONE
from benchtool.datasets.readers.dataset_card import CARD_FILE, EXPORT_KEY
from benchtool.datasets.readers.media_paths import EXPORT_MEDIA_DIRECTORY
from benchtool.datasets.split import Split
from benchtool.datasets.tables import normalize_column_name
from benchtool.errors import BenchtoolError
from benchtool.publishing import card
from benchtool.publishing.table_writers import AUDIO_TYPE, TEXT_TYPE, write_rows

Sequences = Mapping[str, tuple[Callable[[str], Any], dict[str, Any]]]
"""By column: the value for an id, and its type as `datasets` spells it."""

Columns = dict[str, tuple[Callable[[Utterance], Any], dict[str, Any]]]
"""The same, with the value for an item."""

_HUB_NAMES = {"valid": "validation"}
_COLUMN_DESCRIPTIONS = {
    "id": "The item's id in the source dataset.",
    "text": "The line.",
    "label": "The class's number, in the order above, or the score.",
    "context": "Earlier turns, one to a line.",
    "audio": "The item's audio.",
    "media": "The path of the clip's audio.",
    "video": "The path of its video.",
    "start": "Where the item starts in its recording, in seconds.",
    "end": "Where it ends.",
    "words": "The words that word-level features follow.",
    "text_source": "Whether the text was given or model-transcribed.",
}

log = logging.getLogger(__name__)


def write_tables(
    directory: Path,
    corpus: Corpus,
    split: Split,
    table_format: str,
    sequences: Sequences,
    media: bool = False,
) -> None:
    """Write `<part>.<table_format>` for each part, in `fold<N>/` if there are several, a card and checksums.

    Parquet with several folds holds the features once, in features.parquet.
    """
    embeds_audio, has_several_folds = media and table_format == "parquet", len(split.folds) > 1
    columns, metadata_columns = _build_columns(corpus, sequences, embeds_audio)
    configs: list[dict[str, Any]] = []
    if media and (root := find_media_root(corpus)):
        for path in progress.track(sorted(filter(Path.is_file, _list_media_paths(corpus))), "Copying clips"):
            copy_path = directory / EXPORT_MEDIA_DIRECTORY / path.relative_to(root)
            copy_path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy_path)
    tables = {
        f"fold{number}" if has_several_folds else "default": (fold, columns)
        for number, fold in enumerate(split.folds, 1)
    }
    if table_format == "parquet" and has_several_folds and sequences:
        fold_columns = {name: columns[name] for name in columns if name not in ("words", *sequences)}
        tables = {config: (fold, fold_columns) for config, (fold, _) in tables.items()}
        tables["features"] = (
            {"features": list(corpus.by_id)},
            {name: columns[name] for name in ("id", "words", *sequences)},
        )
    for config, (fold, table_columns) in tables.items():
        relative_paths = {
            part: f"{config}/" * config.startswith("fold") + f"{part}.{table_format}" for part in fold
        }
        for part, ids in fold.items():
            utterances = (
                corpus.by_id[item_id] for item_id in progress.track(ids, f"Writing {relative_paths[part]}")
            )
            write_rows(
                directory / relative_paths[part],
                {name: column_type for name, (_, column_type) in table_columns.items()},
                (
                    [get_value(utterance) for get_value, _ in table_columns.values()]
                    for utterance in utterances
                ),
            )
        # Explicit types keep an id such as 0001 as text. In a CSV a list is text too, and so is NA.
        types = [
            {"name": name, **(TEXT_TYPE if table_format == "csv" and "list" in column_type else column_type)}
            for name, (_, column_type) in table_columns.items()
        ]
        data_files = [
            {"split": _HUB_NAMES.get(part, part), "path": relative_path}
            for part, relative_path in relative_paths.items()
        ]
        entry = {"config_name": config, "default": not configs, "data_files": data_files, "features": types}
        configs.append(entry | ({"keep_default_na": False} if table_format == "csv" else {}))

    export_info = _build_export_info(corpus, metadata_columns)
    # JSON is YAML, as the card's header must be.
    header = json.dumps({"configs": configs, EXPORT_KEY: export_info}, ensure_ascii=False, indent=1)
    files.write_text(
        directory / CARD_FILE, f"---\n{header}\n---\n\n{_format_card(corpus, split, columns, media)}"
    )
    card.write_checksums(directory)


def find_media_root(corpus: Corpus) -> Path | None:
    """The base of the clips' relative paths: the dataset's directory, or else their common ancestor."""
    if not (paths := _list_media_paths(corpus)):
        return None
    candidates = (corpus.folder, Path(corpus.source.path), Path(corpus.source.path).parent)
    common_roots = (
        directory
        for directory in candidates
        if directory
        and directory.is_dir()
        and len(directory.parts) > 1
        and all(path.is_relative_to(directory) for path in paths)
    )
    return next(common_roots, None) or Path(os.path.commonpath([path.parent for path in paths]))


def _list_media_paths(corpus: Corpus) -> set[Path]:
    return {
        Path(os.path.normpath(path))
        for utterance in corpus.utterances
        if utterance.clip
        for path in utterance.clip.files
    }


def _build_export_info(corpus: Corpus, metadata_columns: list[str]) -> dict[str, Any]:
    """The fields of `ExportInfo`. With them, reading the export infers nothing that `corpus` declares."""
    group = corpus.groups.whole
    roles = ("media", "split", "context", "start", "end")
    options = {
        "task": "classification" if corpus.task.is_classification else "regression",
        "language": corpus.language,
        "transcript": corpus.transcript,
        "group": group if group in (ID_PREFIX, *metadata_columns) else NONE,
        "group_numbering": "shared",
        **{role: NONE for role in roles if role in map(normalize_column_name, metadata_columns)},
    }
    return {"options": options, "metadata_columns": metadata_columns}


def _format_card(corpus: Corpus, split: Split, columns: Columns, media: bool) -> str:
    sizes = [", ".join(f"{part} {count:,}" for part, count in fold.items()) for fold in split.sizes]
    descriptions = _COLUMN_DESCRIPTIONS | {
        name: "A matrix with a row for each step." for name in columns if name.endswith("_features")
    }
    descriptions |= {
        name: "For each step, whether it is a word." for name in columns if name.endswith("_is_word")
    }
    media_root = (
        "`media/` in this directory" if media else "the directory of the clips, which are not included"
    )
    column_lines = (
        f"- {card.format_code(column)}: {descriptions.get(column, 'Metadata. Do not give it to a model.')}\n"
        for column in columns
    )
    return (
        f"# {card.format_code(corpus.name)}\n\nExported by benchtool {__version__}.\n\n"
        f"{card.format_facts(corpus)}\n"
        f"## The split {card.format_code(split.name)}\n\n"
        + "".join(f"- Fold {number}: {size}\n" for number, size in enumerate(sizes, 1))
        + '\nOpen a fold with `datasets.load_dataset(PATH)`, or `(PATH, "fold1")` if there are several. '
        f"`sha256sum -c {card.CHECKSUMS_FILE}` checks the files other than this card.\n\n"
        f"## Columns\n\n{''.join(column_lines)}"
        + f"\nPaths are relative to {media_root}.\n" * ("media" in columns)
        + f"\n{card.format_terms_and_citations(corpus)}"
    )


def _build_audio_cell(utterance: Utterance) -> dict[str, Any] | None:
    """An audio file as it is. The audio of a video, or of a time span, is encoded as 16 kHz mono WAV."""
    if not (clip := utterance.clip) or not clip.audio.is_file():
        return None
    stem, suffix = files.escape_filename(utterance.id), clip.audio.suffix.lower()
    if suffix in AUDIO_SUFFIXES and not clip.span:
        return {"bytes": clip.audio.read_bytes(), "path": stem + suffix}
    from benchtool.media.decode import read_audio
    from benchtool.media.encode import encode_wav

    try:
        return {"bytes": encode_wav(read_audio(clip.audio, clip.span)), "path": f"{stem}.wav"}
    except BenchtoolError as error:
        log.warning("The audio cell of %s is null: %s", utterance.id, error)
        return None


def _build_columns(corpus: Corpus, sequences: Sequences, embeds_audio: bool) -> tuple[Columns, list[str]]:
    """All columns, and the names of those that are metadata."""

    def create_id_getter(get_value: Callable[[str], Any]) -> Callable[[Utterance], Any]:
        return lambda utterance: get_value(utterance.id)

    def create_metadata_getter(column: str) -> Callable[[Utterance], str]:
        return lambda utterance: utterance.meta.get(column, "")

    def format_relative_path(path: Path | None) -> str:
        return Path(os.path.relpath(path, root)).as_posix() if path else ""

    root = find_media_root(corpus)
    classes = {"class_label": {"names": {str(index): name for index, name in enumerate(corpus.task.classes)}}}
    columns: Columns = {
        "id": (lambda utterance: utterance.id, TEXT_TYPE),
        "text": (lambda utterance: utterance.text, TEXT_TYPE),
        "label": (
            lambda utterance: utterance.label,
            {"dtype": classes if corpus.task.is_classification else "float64"},
        ),
    }
    if any(utterance.context for utterance in corpus.utterances):
        columns["context"] = (lambda utterance: "\n".join(utterance.context), TEXT_TYPE)
    if any(utterance.clip for utterance in corpus.utterances):
        if embeds_audio:
            columns["audio"] = (_build_audio_cell, AUDIO_TYPE)
        columns["media"] = (
            lambda utterance: format_relative_path(utterance.clip.audio if utterance.clip else None),
            TEXT_TYPE,
        )
    if any(
        utterance.clip and utterance.clip.video not in (None, utterance.clip.audio)
        for utterance in corpus.utterances
    ):
        columns["video"] = (
            lambda utterance: format_relative_path(utterance.clip.video if utterance.clip else None),
            TEXT_TYPE,
        )
    if any(utterance.clip and utterance.clip.span for utterance in corpus.utterances):
        columns["start"] = (
            lambda utterance: str(utterance.clip.span[0]) if utterance.clip and utterance.clip.span else "",
            TEXT_TYPE,
        )
        columns["end"] = (
            lambda utterance: str(utterance.clip.span[1]) if utterance.clip and utterance.clip.span else "",
            TEXT_TYPE,
        )
    if sequences:
        columns["words"] = (lambda utterance: utterance.tokens, {"list": "string"})
    columns |= {
        name: (create_id_getter(get_value), column_type)
        for name, (get_value, column_type) in sequences.items()
    }
    metadata_columns: Columns = {
        f"meta_{column}" if column in columns else column: (create_metadata_getter(column), TEXT_TYPE)
        for column in corpus.columns
    }
    return columns | metadata_columns, list(metadata_columns)
