"""Load and store datasets. A stored dataset is read again when its source has changed."""

import functools
import logging
import shlex
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchtool import files
from benchtool.datasets import fingerprints, layout, records, refresh, resolution
from benchtool.datasets.arrow_tables import is_hub_dataset, is_hub_dataset_dict
from benchtool.datasets.corpus import Corpus, Source
from benchtool.datasets.layout import (
    CORPUS_FILE,
    ID_REGISTRY_FILE,
    UTTERANCES_FILE,
    get_cleaned_name,
    get_split_path,
    list_stored_splits,
)
from benchtool.datasets.migration import convert_format_1_dataset
from benchtool.datasets.readers import ReadResult, bundled, reading
from benchtool.datasets.readers.columns import Columns
from benchtool.datasets.readers.id_registry import IdRegistry
from benchtool.datasets.records import CorpusRecord, IdRegistryRecord
from benchtool.datasets.refresh import IN_MEMORY
from benchtool.datasets.service.split_store import find_stored_split, save_split
from benchtool.datasets.tables import HubDataset, Tabular, is_dataframe
from benchtool.digests import compute_digest, compute_file_digest, find_changed_parts
from benchtool.errors import BenchtoolError, format_list
from benchtool.storage.locks import lock_path
from benchtool.storage.records import read_record, read_versioned_fields, write_record
from benchtool.storage.workspace import Workspace, get_corpus_directory

type DatasetLike = Corpus | Tabular | Mapping[str, HubDataset] | None
"""A corpus, a DataFrame, a `Dataset` or `DatasetDict`, a dataset's name, or a path. None is the current."""

log = logging.getLogger(__name__)


def prepare(
    dataset: DatasetLike = None,
    *,
    source: str | Path | None = None,
    name: str | None = None,
    columns: Columns | None = None,
    workdir: str | Path | None = None,
) -> Corpus:
    """Return a dataset from the workspace, reading its source first if that is new or has changed.

    Args:
        dataset: A known dataset, a name in the workspace, a table's or a directory's path, a DataFrame, a
            `datasets.Dataset` or `DatasetDict`, or a `Corpus`.
            By default, the one last cleaned or prepared. Every function that takes a corpus takes these too.
        source: Where a known dataset's files are. It is needed once.
        name: Its name in the workspace.
        columns: How to read a table.
        workdir: The workspace. By default $BENCHTOOL_WORKDIR, or ./benchtool-work.

    Example:
        corpus = benchtool.prepare("mosi", source="data/mosi")
    """
    return open_dataset(dataset, workdir, source, name, columns.get_explicit_options() if columns else {})


def open_dataset(
    dataset: DatasetLike,
    workdir: str | Path | None,
    source: str | Path | None,
    name: str | None,
    options: dict[str, Any],
    as_raw: bool = False,
) -> Corpus:
    """As `prepare`, with the reader's `options`. With `as_raw`, a cleaned dataset stands for its source."""
    corpus = resolve_dataset(Workspace.open(workdir), dataset, source, name, options, as_raw)
    return _check_is_current(corpus)


def load_dataset(dataset: DatasetLike, workdir: str | Path | None) -> Corpus:
    """As `prepare`, but a corpus that is stored already is returned as it is."""
    if isinstance(dataset, Corpus) and dataset.folder:
        return dataset
    return load_current_dataset(Workspace.open(workdir), dataset)


def load_secondary_dataset(workspace: Workspace, dataset: DatasetLike) -> Corpus:
    """As `load_dataset`, for a command's second dataset, which does not become the current one."""
    current_name, corpus = workspace.get_current_dataset(), load_dataset(dataset, workspace.root)
    if current_name:
        workspace.set_current_dataset(current_name)
    return corpus


def load_raw_dataset(dataset: DatasetLike, workdir: str | Path | None) -> Corpus:
    """The raw corpus that `dataset` is, or that it was cleaned from."""
    if not (isinstance(dataset, Corpus) and dataset.folder):
        return resolve_dataset(Workspace.open(workdir), dataset, as_raw=True)
    if dataset.cleaned_from:
        return resolve_dataset(Workspace.from_corpus(dataset), dataset.name, as_raw=True)
    return dataset


def load_current_dataset(
    workspace: Workspace, dataset: DatasetLike, source: str | Path | None = None, name: str | None = None
) -> Corpus:
    """The dataset, read again if its source changed. An out-of-date cleaned dataset is an error."""
    return _check_is_current(resolve_dataset(workspace, dataset, source, name))


def load_stored_dataset(name: str, workdir: str | Path | None) -> Corpus:
    """The dataset as it is stored, in the current format, whether or not its source has changed."""
    workspace = Workspace.open(workdir)
    if not workspace.has_dataset(name):
        raise BenchtoolError(f"The dataset {name} is not in this workspace.")
    with lock_path(workspace.get_dataset_directory(name)):
        return _read_and_migrate(workspace, name)


def reload_dataset(corpus: Corpus) -> Corpus:
    """The whole stored dataset, of which `corpus` may be a filtered or edited copy."""
    return read_stored_dataset(Workspace.from_corpus(corpus), corpus.name)


def find_cleaned_dataset(raw: Corpus) -> Corpus | None:
    """The cleaned form of `raw`, if it exists and is up to date."""
    workspace, name = Workspace.from_corpus(raw), get_cleaned_name(raw.name)
    with suppress(BenchtoolError):
        if workspace.has_dataset(name):
            cleaned = load_current_dataset(workspace, name)
            return cleaned if cleaned.cleaned_from == raw.name else None
    return None


def resolve_dataset(
    workspace: Workspace,
    dataset: DatasetLike,
    source: str | Path | None = None,
    name: str | None = None,
    options: dict[str, Any] | None = None,
    as_raw: bool = False,
) -> Corpus:
    """As `open_dataset`, but a cleaned dataset may be out of date."""
    options = options or {}
    if (
        isinstance(dataset, Corpus)
        or is_dataframe(dataset)
        or is_hub_dataset(dataset)
        or is_hub_dataset_dict(dataset)
    ):
        return _import_from_memory(workspace, dataset, name, options)
    read_raw_source = functools.partial(_read_raw_source, workspace)
    argument = None if dataset is None else str(dataset)
    reference = resolution.resolve_reference(workspace, read_raw_source, argument, source, name, options)
    name, directory = reference.name, workspace.get_dataset_directory(reference.name)
    if not (raw_name := get_raw_dataset_name(directory)):
        is_new = not workspace.has_dataset(name)
        with lock_path(directory):
            corpus = _refresh_dataset(workspace, reference, options)
        if is_new:
            workspace.set_current_dataset(name)
        return corpus
    if reference.reader:
        raise resolution.build_name_conflict_error(name, f"{raw_name}, cleaned")
    if workspace.has_dataset(raw_name):
        raw = resolve_dataset(workspace, raw_name, reference.source_path, options=options)
        if as_raw:
            return raw
    elif as_raw:
        raise BenchtoolError(f"{name} is cleaned already, and its source is not in this workspace.")
    with lock_path(directory):
        if not workspace.has_dataset(name):
            raise resolution.build_unfinished_error(name)
        return _read_and_migrate(workspace, name)


def has_dataset(name: str, workdir: str | Path | None) -> bool:
    return Workspace.open(workdir).has_dataset(name)


def has_similar_task(workspace: Workspace, name: str, corpus: Corpus) -> bool:
    """Whether the stored dataset has the class count and language of `corpus`. Its items are not read."""
    record = read_record(workspace.get_dataset_directory(name) / CORPUS_FILE, CorpusRecord)
    return (len(record.task.classes), record.language) == (len(corpus.task.classes), corpus.language)


def set_current_dataset(corpus: Corpus) -> None:
    Workspace.from_corpus(corpus).set_current_dataset(corpus.name)


def get_raw_dataset_name(directory: Path) -> str | None:
    """The dataset that the one in `directory` is cleaned from, even if that cleaning did not finish."""
    if (directory / CORPUS_FILE).is_file():
        return read_record(directory / CORPUS_FILE, CorpusRecord).cleaned_from
    return (
        directory.name.removesuffix(layout.CLEANED_SUFFIX) if layout.has_cleaning_state(directory) else None
    )


def read_stored_dataset(workspace: Workspace, name: str) -> Corpus:
    """The corpus as it is stored, whether or not its source has changed. A cleaned one gets its `raw`."""
    directory = workspace.get_dataset_directory(name)
    paths = (directory / file_name for file_name in (CORPUS_FILE, UTTERANCES_FILE, ID_REGISTRY_FILE))
    corpus = _read_corpus(directory, *(compute_file_digest(path) for path in paths if path.is_file()))
    raw_name, official = corpus.cleaned_from, find_stored_split(directory, "official")
    raw = read_stored_dataset(workspace, raw_name) if raw_name and workspace.has_dataset(raw_name) else None
    if raw and not (official and official.is_imported and not official.about.get("standard")):
        official = raw.official
    return replace(corpus, official=official, raw=raw, groups=(raw or corpus).groups)


def save_dataset(workspace: Workspace, corpus: Corpus) -> Corpus:
    """Store `corpus`, and return it as it is read back."""
    directory = workspace.get_dataset_directory(corpus.name)
    stored_official = None if corpus.cleaned_from else find_stored_split(directory, "official")
    if not (corpus.cleaned_from or (stored_official and stored_official.is_imported)):
        if corpus.official:
            save_split(directory, corpus.official)
        else:
            get_split_path(directory, "official").unlink(missing_ok=True)
    files.write_text(directory / UTTERANCES_FILE, records.encode_utterances(corpus, directory))
    write_record(directory / CORPUS_FILE, CorpusRecord.from_corpus(corpus))
    return read_stored_dataset(workspace, corpus.name)


def rename_items(raw: Corpus, new_ids: Mapping[str, str]) -> Corpus | None:
    """Give each item of a table with no id column its id in `new_ids`.

    Returns None, and changes nothing, if the table cannot be read again or stored data refers to its ids.
    """
    workspace, directory = Workspace.from_corpus(raw), get_corpus_directory(raw)
    with lock_path(directory):
        if (
            raw.source.reader == IN_MEMORY
            or not Path(raw.source.path).exists()
            or layout.has_cleaning_state(workspace.get_dataset_directory(get_cleaned_name(raw.name)))
            or (directory / "features").is_dir()
            or set(list_stored_splits(directory)) - {"official"}
            or (raw.official and raw.official.is_imported)
        ):
            return None
        old = _read_id_registry(directory)
        numbering = {row: new_ids[item_id] for row, item_id in old.numberings[-1].items()}
        rows = {new_ids[item_id]: old.rows[item_id] for item_id in old.numberings[-1].values()}
        # The empty key forces the next load to read the table, also if this process is killed.
        save_dataset(workspace, replace(raw, source=replace(raw.source, key={})))
        write_record(directory / ID_REGISTRY_FILE, IdRegistryRecord([numbering], rows))
        return resolve_dataset(workspace, raw.name)


def has_generated_ids(raw: Corpus) -> bool:
    """Whether `raw` was read from a table with no id column."""
    return (get_corpus_directory(raw) / ID_REGISTRY_FILE).is_file()


def _check_is_current(corpus: Corpus) -> Corpus:
    """Refuse a cleaned dataset whose inputs have changed. Cleaning is too slow to run implicitly."""
    if raw := corpus.raw:
        directory = get_corpus_directory(corpus)
        source_digests = fingerprints.compute_source_digests(raw, lambda: _read_source_digests(directory))
        current = fingerprints.compute_source_fingerprints(raw, source_digests)
        current |= fingerprints.compute_edit_fingerprints(directory)
        if changed_parts := find_changed_parts(corpus.source.key, current):
            raise BenchtoolError(
                f"{corpus.name} is out of date: its {format_list(changed_parts)} changed after it was "
                "cleaned. Your options and edits are kept. Bring it up to date with: benchtool clean "
                + shlex.quote(raw.name)
            )
    return corpus


def _refresh_dataset(
    workspace: Workspace, reference: resolution.DatasetReference, options: dict[str, Any]
) -> Corpus:
    """Read the source if it is new or has changed. The caller holds the dataset's lock."""
    name, reader, media_directory = reference.name, reference.reader, workspace.root / layout.MEDIA_DIRECTORY
    if not workspace.has_dataset(name):
        if not reader:
            raise resolution.build_unfinished_error(name)
        path = reference.source_path or Path("data", reader).resolve()
        registry = _load_id_registry(workspace.get_dataset_directory(name), None, options)
        result = reading.read(reader, path, options, registry, media_directory)
        return _save_read_result(workspace, name, result, Source(reader, str(path), options), registry)
    stored = _read_and_migrate(workspace, name)
    path = workspace.relocate_path(Path(stored.source.path), stored.source.workspace)
    path = bundled.DEMO_DIRECTORY if stored.source.reader == "demo" else path
    if not (source := refresh.find_changed_source(stored, reference, options, path, workspace.root)):
        return stored
    registry = _load_id_registry(get_corpus_directory(stored), stored, source.options)
    if not (new_result := refresh.read_changed_source(stored, source, registry, media_directory)):
        return stored
    _check_new_id_column(workspace, stored, new_result.corpus, registry)
    return _save_read_result(workspace, name, new_result, source, registry)


def _import_from_memory(workspace: Workspace, data: Any, name: str | None, options: dict[str, Any]) -> Corpus:
    """Store a table or a corpus that is in memory. It replaces an in-memory dataset of the same name."""
    name = name or (data.name if isinstance(data, Corpus) else None)
    with lock_path(workspace.get_dataset_directory(name)) if name else nullcontext():
        stored = read_stored_dataset(workspace, name) if name and workspace.has_dataset(name) else None
        if stored and (stored.source.reader not in ("", IN_MEMORY) or stored.cleaned_from):
            raise resolution.build_name_conflict_error(stored.name, stored.source.path)
        options = (stored.source.options if stored else {}) | options
        registry = (
            _load_id_registry(get_corpus_directory(stored), stored, options) if stored else IdRegistry()
        )
        result = reading.read(IN_MEMORY, data, options, registry, workspace.root / layout.MEDIA_DIRECTORY)
        if stored:
            _check_new_id_column(workspace, stored, result.corpus, registry)
        name = name or f"table-{compute_digest(result.corpus.to_rows(), options)[:8]}"
        with lock_path(workspace.get_dataset_directory(name)):
            corpus = _save_read_result(
                workspace, name, result, Source(IN_MEMORY, "(in memory)", options), registry
            )
    workspace.set_current_dataset(name)
    return corpus


def _save_read_result(
    workspace: Workspace, name: str, result: ReadResult, source: Source, registry: IdRegistry
) -> Corpus:
    directory, notes = workspace.get_dataset_directory(name), result.corpus.notes
    key = {} if source.reader == IN_MEMORY else source.key or reading.compute_source_key(source) or {}
    if result.features or (directory / "features").is_dir():
        from benchtool.storage.feature_sets import update_provided_features

        notes = (*notes, *update_provided_features(directory, result.features))
    for note in notes:
        log.warning("%s", note)
    if registry.is_used:
        write_record(directory / ID_REGISTRY_FILE, IdRegistryRecord(registry.numberings, registry.rows))
    else:
        (directory / ID_REGISTRY_FILE).unlink(missing_ok=True)
    source = replace(source, key=key, workspace=str(workspace.root))
    return save_dataset(workspace, replace(result.corpus, name=name, source=source, notes=notes))


def _check_new_id_column(workspace: Workspace, stored: Corpus, new: Corpus, registry: IdRegistry) -> None:
    """If the table has gained an id column, it must not move features or cuts onto other items."""
    if registry.rows and not registry.is_used:
        from benchtool.storage.feature_sets import list_feature_sets

        has_imports = any(item.is_imported for item in list_feature_sets(get_corpus_directory(stored)))
        if has_imports or workspace.has_dataset(get_cleaned_name(stored.name)):
            refresh.check_ids_not_reassigned(stored, new)


def _read_and_migrate(workspace: Workspace, name: str) -> Corpus:
    """The stored corpus, rewritten first if it has format 1. The caller holds the dataset's lock."""
    corpus, directory = read_stored_dataset(workspace, name), workspace.get_dataset_directory(name)
    if read_versioned_fields(directory / CORPUS_FILE)[0] > 1:
        return corpus
    corpus, converted_records = convert_format_1_dataset(corpus, directory)
    for path, fields in converted_records.items():
        write_record(path, fields)
    return save_dataset(workspace, corpus)


@functools.lru_cache(4)
def _read_corpus(directory: Path, *_file_digests: str) -> Corpus:
    record, numberings = (
        read_record(directory / CORPUS_FILE, CorpusRecord),
        _read_id_registry(directory).numberings,
    )
    corpus = record.to_corpus(files.read_text(directory / UTTERANCES_FILE).split("\n"), directory)
    return replace(corpus, row_numberings=tuple(numberings)) if len(numberings) > 1 else corpus


def _read_raw_source(workspace: Workspace, name: str) -> Source | None:
    if not workspace.has_dataset(name):
        return None
    record = read_record(workspace.get_dataset_directory(name) / CORPUS_FILE, CorpusRecord)
    return None if record.cleaned_from else record.source


def _read_source_digests(directory: Path) -> fingerprints.SourceDigests:
    if (path := directory / layout.MANIFEST_FILE).is_file():
        return read_record(path, records.SourceDigestsRecord).source_digests
    path = directory / layout.LEGACY_CUT_FILE
    return read_record(path, records.LegacySourceDigestsRecord).source_digests if path.is_file() else {}


def _read_id_registry(directory: Path) -> IdRegistryRecord:
    path = directory / ID_REGISTRY_FILE
    return read_record(path, IdRegistryRecord) if path.is_file() else IdRegistryRecord()


def _load_id_registry(directory: Path, stored: Corpus | None, options: dict[str, Any]) -> IdRegistry:
    """The ids to keep when `stored` is read again. A new id option discards the ids of an id column."""
    record, has_same_id_option = (
        _read_id_registry(directory),
        stored and stored.source.options.get("id") == options.get("id"),
    )
    return IdRegistry(record.rows, record.numberings, stored if has_same_id_option else None)
