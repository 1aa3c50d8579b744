"""Find the tables of a dataset's directory, and the part that each one holds."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchtool import files
from benchtool.datasets.readers.clips import walk_files
from benchtool.datasets.readers.columns import is_metadata_table, is_table
from benchtool.datasets.readers.dataset_card import DatasetCard
from benchtool.datasets.readers.parts import infer_file_part, parse_part_name, tokenize_filename
from benchtool.datasets.split import PARTS
from benchtool.errors import BenchtoolError, format_list

type Splits = dict[str, list[Path]]
"""The files of each of a source's splits, by the source's own name for it."""

_EVALUATION_WORDS = frozenset(("eval", "evaluation", "heldout", "holdout"))
_OUTPUT_WORD = re.compile(r"pred(s|ict(ed|ions?)?)?|submissions?|results?|outputs?|logits|probs|errors")
_SHARD_SUFFIX = re.compile(r"-\d+-of-(\d+).*|(?<!\d)0\d{2,}(?=\.parquet$)")
_AUXILIARY_FILE = re.compile(
    r"(readme|licen[cs]e|citation|requirements)\.txt|(dataset_infos?|dataset_dict|state|croissant)\.json",
    re.IGNORECASE,
)
_UNSUPPORTED_SUFFIXES = (".xls", ".ods", ".numbers", ".gz", ".bz2", ".xz", ".arrow", ".feather")


@dataclass(frozen=True)
class TableLayout:
    """The tables that a directory offers, before any of them is assigned to a part."""

    configs: dict[str, Splits] = field(default_factory=dict)
    """The splits of each configuration. A directory without a card has one, whose name is empty."""

    @property
    def paths(self) -> list[Path]:
        return [path for splits in self.configs.values() for paths in splits.values() for path in paths]

    @property
    def has_folds(self) -> bool:
        return len(self.configs) > 1 and all(re.fullmatch(r"fold\d+", name) for name in self.configs)


def list_tables(directory: Path) -> list[Path]:
    return [path for path in sorted(directory.glob("[!.~]*")) if is_table(path) and path.is_file()]


def find_table_layout(directory: Path, card: DatasetCard | None) -> TableLayout:
    """The tables that `card` or `save_to_disk` declares, or else those that their paths identify."""
    if card and (configs := _resolve_configs(directory, card)):
        return TableLayout(configs)
    splits = _list_saved_splits(directory) or _group_shards(directory, _list_candidate_tables(directory))
    return TableLayout({"": splits} if splits else {})


def is_part_name(name: str) -> bool:
    """Whether a directory's `name`, such as `validation` or `test_clean`, identifies a part."""
    path = _to_table_path(name)
    return bool(infer_file_part(path) or _EVALUATION_WORDS.intersection(tokenize_filename(path)))


def infer_parts(names: Sequence[str]) -> dict[str, str]:
    """The part of each split whose name gives one and does not describe a model's output."""
    if len(names) == 1:
        return {names[0]: "train"}
    paths = {name: _to_table_path(name) for name in names}
    candidates = [name for name in names if not _is_model_output(paths[name], paths.values())]
    part_by_name = {name: part for name in candidates if (part := infer_file_part(paths[name]))}
    # `eval` is the test part if there is no other, and otherwise the validation part.
    evaluation_part = "valid" if "test" in part_by_name.values() else "test"
    for name in candidates:
        if name not in part_by_name and _EVALUATION_WORDS.intersection(tokenize_filename(paths[name])):
            part_by_name[name] = evaluation_part
    return part_by_name


def assign_parts(directory: Path, splits: Splits) -> dict[Path, str]:
    """The part of each file of `splits` that has one. Two splits may not claim one part."""
    if not (part_by_name := infer_parts(list(splits))):
        raise build_no_parts_error(directory)
    name_by_part = {part_by_name[name]: name for name in sorted(part_by_name, key=len, reverse=True)}
    part_by_path = {path: part for part, name in name_by_part.items() for path in splits[name]}
    for part in PARTS:
        if len(names := [name for name in part_by_name if part_by_name[name] == part]) > 1:
            raise build_part_files_error(
                f"{directory} has several tables for the part {part}: "
                f"{format_list(os.path.relpath(splits[name][0], directory) for name in names)}.",
                part_by_path,
                directory,
            )
    return part_by_path


def parse_part_files(directory: Path, option: str | None) -> dict[Path, str]:
    """The part of each file in the option `part_files`. A name that is not a file is a glob pattern."""
    part_by_path: dict[Path, str] = {}
    for entry in option.split(",") if option and option != "auto" else ():
        name, _, filename = (piece.strip() for piece in entry.partition("="))
        path = directory / filename
        paths = [path] if path.exists() else _expand_pattern(directory, filename) or [path]
        if not (part := parse_part_name(name)) or not filename or part_by_path.keys() & paths:
            raise BenchtoolError(
                "--part-files must list each file once as PART=FILE, where PART is one of "
                f"{format_list(PARTS)}; got {entry!r}."
            )
        part_by_path |= dict.fromkeys(paths, part)
    return part_by_path


def list_other_tables(directory: Path) -> list[Path]:
    """Tables in unsupported formats, and tables in subdirectories whose path names a part."""
    nested = [
        path
        for subdirectory in sorted(directory.glob("[!.~]*/"))
        for path in list_data_tables(subdirectory)
        if infer_file_part(path) or parse_part_name(subdirectory.name)
    ]
    unsupported = (p for p in sorted(directory.glob("[!.~]*")) if p.suffix.lower() in _UNSUPPORTED_SUFFIXES)
    return [*unsupported, *nested]


def list_data_tables(directory: Path) -> list[Path]:
    """As `list_tables`, without files such as LICENSE.txt and dataset_info.json."""
    return [path for path in list_tables(directory) if not _AUXILIARY_FILE.fullmatch(path.name)]


def describe_missing_shards(paths: Iterable[Path]) -> list[str]:
    """A note for each set of shards that has fewer files than their names state."""
    shards = defaultdict(list)
    for path in paths:
        if (match := _SHARD_SUFFIX.search(path.name)) and match[1]:
            shards[path.with_name(f"{path.name[: match.start()]}-*"), int(match[1])].append(path)
    return [
        f"Only {len(present):,} of the {count:,} shards {pattern} are read, so the dataset is incomplete."
        for (pattern, count), present in shards.items()
        if len(present) < count
    ]


def build_no_parts_error(directory: Path) -> BenchtoolError:
    return BenchtoolError(
        f"{directory} has no tables that are named after parts, such as train.csv and test.csv. Give the "
        "path of one table, list the files with --part-files train=FILE,test=FILE, or name a known "
        "dataset, as in: mosi --source DIRECTORY."
    )


def build_part_files_error(problem: str, suggestion: Mapping[Path, str], directory: Path) -> BenchtoolError:
    entries = [
        f"{part}={os.path.relpath(path, directory)}"
        for part in PARTS
        for path in suggestion
        if suggestion[path] == part
    ]
    return BenchtoolError(
        f"{problem} List the files to read with --part-files, as PART=FILE,PART=FILE. A part may repeat, "
        "and FILE may be a glob pattern.",
        add=["--part-files", ",".join(entries)],
    )


def _to_table_path(name: str) -> Path:
    """A path whose stem has every word of a split's `name`."""
    return Path(f"{name.replace('/', ' ')}.table")


def _expand_pattern(directory: Path, pattern: str) -> list[Path]:
    """The tables that match `pattern`. `Path.glob` rejects an absolute pattern."""
    paths = (directory / name for name in sorted(glob.glob(pattern, root_dir=directory, recursive=True)))  # noqa: PTH207
    return [path for path in paths if (_is_data_file(path) or path.suffix == ".arrow") and path.is_file()]


def _is_data_file(path: Path) -> bool:
    """Whether `path` is a table, and not a text or JSON file that accompanies a clip."""
    is_ambiguous = path.suffix.lower() in (".txt", ".json")
    return is_table(path) and not (is_ambiguous and not infer_file_part(path))


def _resolve_configs(directory: Path, card: DatasetCard) -> dict[str, Splits]:
    """The card's configurations that have tables: its folds, or else its default one, or else all."""
    configs = {}
    for config in card.configs:
        splits = {
            name: [*dict.fromkeys(p for pattern in patterns for p in _expand_pattern(directory, pattern))]
            for name, patterns in config.patterns.items()
        }
        if any(splits.values()):
            configs[config.name] = {name: paths for name, paths in splits.items() if paths}
    if (folds := TableLayout({name: configs[name] for name in configs if name != "features"})).has_folds:
        return folds.configs
    defaults = [config.name for config in card.configs if config.is_default and config.name in configs]
    return {defaults[0]: configs[defaults[0]]} if defaults else configs


def _list_saved_splits(directory: Path) -> Splits:
    """The Arrow files of a `Dataset` or a `DatasetDict` that `save_to_disk` wrote to `directory`."""
    is_dataset_dict = (path := directory / "dataset_dict.json").is_file()
    if not is_dataset_dict and not ((directory / "state.json").is_file() and any(directory.glob("*.arrow"))):
        return {}
    try:
        splits = {}
        for name in files.read_json(path)["splits"] if is_dataset_dict else [""]:
            entries = files.read_json(path := directory / name / "state.json")["_data_files"]
            splits[name] = [directory / name / entry["filename"] for entry in entries]
    except (KeyError, TypeError) as error:
        raise BenchtoolError(f"{path} is not in the format that save_to_disk writes.") from error
    return {name: paths for name, paths in splits.items() if paths}


def _list_candidate_tables(directory: Path) -> list[Path]:
    """In order of precedence: part tables, Hub shards, metadata tables, other tables, nested tables."""
    tables = list_data_tables(directory)
    if any(map(infer_file_part, tables)):
        return tables
    if shards := sorted(directory.glob("data/[!.]*-of-*.parquet")):
        return shards
    part_directories = [path for path in sorted(directory.glob("*/")) if is_part_name(path.name)]
    part_tables = [path for subdirectory in part_directories for path in subdirectory.glob("metadata.*")]
    if not tables:
        tables = [path for path in walk_files(directory) if _is_data_file(path)]
    metadata_tables = [path for path in dict.fromkeys([*part_tables, *tables]) if is_metadata_table(path)]
    return metadata_tables or tables


def _group_shards(directory: Path, paths: Sequence[Path]) -> Splits:
    """Group the shards of one table, and the metadata tables below one part's directory."""
    splits = defaultdict(list)
    for path in paths:
        directory_names = path.relative_to(directory).parts[:-1]
        if is_metadata_table(path):
            directory_names = tuple(filter(is_part_name, directory_names))
        name = _SHARD_SUFFIX.sub(lambda match: f"-{match[1] or ''}", path.name)
        splits["/".join((*directory_names, name))].append(path)
    return dict(splits)


def _is_model_output(path: Path, paths: Iterable[Path]) -> bool:
    """A word that the training table's name also has is the dataset's name, as in results_train.csv."""
    training_names = [
        tokenize_filename(candidate) for candidate in paths if infer_file_part(candidate) == "train"
    ]
    dataset_words = min(training_names, key=len, default=[])
    return any(_OUTPUT_WORD.fullmatch(word) for word in tokenize_filename(path) if word not in dataset_words)
