"""The options of an export, and the dispatch to its format's writer."""

from dataclasses import dataclass, replace
from pathlib import Path

from benchtool import files
from benchtool.datasets.corpus import Corpus
from benchtool.datasets.split import Split
from benchtool.datasets.stream import Stream
from benchtool.errors import BenchtoolError, format_list
from benchtool.publishing import table_export
from benchtool.publishing.table_writers import FLAGS_TYPE, MATRIX_TYPE

FORMATS = ("jsonl", "csv", "parquet", "mmsa")
MAX_TOKENS = 512


@dataclass(frozen=True)
class ExportOptions:
    """The parameters of `export` that determine its files. They are validated on construction."""

    format: str
    fold: int | None
    max_tokens: int
    ood_as_test: bool
    media: bool

    def __post_init__(self) -> None:
        if self.format not in FORMATS:
            raise BenchtoolError(f"There is no format {self.format!r}. Use {format_list(FORMATS)}.")
        if not 3 <= self.max_tokens <= MAX_TOKENS:
            raise BenchtoolError(f"max_tokens must be from 3 to {MAX_TOKENS}, got {self.max_tokens}.")
        if self.media and self.format == "mmsa":
            raise BenchtoolError("An mmsa file holds no clips. Use --media with jsonl, csv or parquet.")

    @property
    def fold_number(self) -> int | None:
        """The exported fold, counted from 1, or None for all. An mmsa file holds one fold."""
        return self.fold or (1 if self.format == "mmsa" else None)

    def select_folds(self, split: Split) -> Split:
        folds = split.folds if self.fold_number is None else [split.get_fold(self.fold_number)]
        if self.ood_as_test:
            if "test_ood" not in folds[0]:
                raise BenchtoolError(f"The split {split.name} has no test_ood. Use --split ood.")
            folds = [
                {"train": fold["train"], "valid": fold["valid"], "test": fold["test_ood"]} for fold in folds
            ]
        return replace(split, folds=folds)

    def get_filename(self, corpus: Corpus, split: Split) -> str:
        """The default name of the exported file or directory."""
        parts = [corpus.name, split.name]
        if self.fold_number and len(split.folds) > 1:
            parts.append(f"fold{self.fold_number}")
        if self.ood_as_test:
            parts.append("as-test")
        stem = files.escape_filename("-".join(parts))
        return f"{stem}.pkl" if self.format == "mmsa" else f"{stem}-{self.format}"


def write_export(
    path: Path, corpus: Corpus, split: Split, streams: dict[str, Stream], options: ExportOptions
) -> list[str]:
    """Write the folds of `split` that `options` select to `path`. Returns notes for the user."""
    notes = []
    if options.fold_number and len(split.folds) > 1:
        notes.append(f"This is fold {options.fold_number} of {len(split.folds)}. See --fold.")
    split = options.select_folds(split)
    if corpus.cleaned_from:  # Every step of a cleaned clip is a word.
        streams = {name: replace(stream, is_word={}) for name, stream in streams.items()}
    if uncut_names := " and ".join(name for name, stream in streams.items() if stream.is_word):
        notes.append(f"The clips are uncut, so steps around the words hold any laughter: {uncut_names}.")
    if options.format == "mmsa":
        from benchtool.publishing.mmsa_export import Features, write_mmsa_file

        if "speech" in streams:
            notes.append("MMSA has no field for a speech network's states, so they are omitted.")
        features: Features = {
            name: (stream.__getitem__, "time" if stream.is_word else stream.steps)
            for name, stream in streams.items()
        }
        return notes + write_mmsa_file(path, corpus, split.folds[0], features, options.max_tokens)
    table_export.write_tables(path, corpus, split, options.format, _build_sequences(streams), options.media)
    if options.media and options.format == "parquet" and len(split.folds) > 1:
        notes.append(f"Each of the {len(split.folds)} folds embeds the audio. For one copy, use --fold.")
    if not options.media and (media_root := table_export.find_media_root(corpus)):
        notes.append(f"The clips' paths are relative to {media_root}. With --media, the export gets copies.")
    return notes


def _build_sequences(streams: dict[str, Stream]) -> table_export.Sequences:
    matrices = {f"{name}_features": (stream.__getitem__, MATRIX_TYPE) for name, stream in streams.items()}
    flags = {
        f"{name}_is_word": (stream.is_word.__getitem__, FLAGS_TYPE)
        for name, stream in streams.items()
        if stream.is_word
    }
    return {**matrices, **flags}
