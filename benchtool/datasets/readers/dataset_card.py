"""The YAML header of a Hugging Face dataset card: its configurations, their files and their class names."""

import logging
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from benchtool.datasets.readers.columns import Columns

CARD_FILE = "README.md"
EXPORT_KEY = "benchtool"
"""The key of the header under which an export stores its `ExportInfo`."""

_HEADER = re.compile(r"\s*---[ \t]*\r?\n(.*?)\r?\n---", re.DOTALL)

log = logging.getLogger(__name__)


class ExportInfo(msgspec.Struct):
    """What is needed to read an export as the dataset that it was written from."""

    options: Columns
    metadata_columns: list[str]


class _DataFiles(msgspec.Struct):
    split: str
    path: str | list[str]


class _Feature(msgspec.Struct):
    name: str
    dtype: str | dict[str, Any] = ""


class _Config(msgspec.Struct):
    """An entry of `configs` or of `dataset_info`."""

    config_name: str = "default"
    default: bool = False
    data_dir: str = ""
    data_files: str | list[str | _DataFiles] | dict[str, str | list[str]] = []
    features: list[_Feature] = []


class _Header(msgspec.Struct):
    configs: list[_Config] = []
    dataset_info: _Config | list[_Config] = []
    export: ExportInfo | None = msgspec.field(default=None, name=EXPORT_KEY)


@dataclass(frozen=True)
class CardConfig:
    name: str
    is_default: bool
    patterns: dict[str, list[str]]
    """The glob patterns of each split's files, relative to the card."""


@dataclass(frozen=True)
class DatasetCard:
    configs: list[CardConfig] = field(default_factory=list)
    class_names: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    """By configuration and column."""
    export: ExportInfo | None = None

    def apply_defaults(self, columns: Columns) -> Columns:
        """`columns`, with each unset option taken from an export's card."""
        return replace(self.export.options, **columns.get_explicit_options()) if self.export else columns

    def get_class_names(self, config_name: str | None) -> dict[str, list[str]]:
        """The names of `config_name` by column. Without a name, those that all configurations share."""
        if config_name in self.class_names:
            return self.class_names[config_name]
        first, *others = [*self.class_names.values()] or [{}]
        return {name: names for name, names in first.items() if all(o.get(name) == names for o in others)}


def read_dataset_card(directory: Path) -> DatasetCard | None:
    """The card in `directory`, or None if it has no README.md with a valid header."""
    path = directory / CARD_FILE
    if not path.is_file() or not (match := _HEADER.match(path.read_text("utf-8-sig", "replace"))):
        return None
    import yaml

    try:
        # BaseLoader reads every scalar as text, so that a class named `no` or `1.0` keeps its spelling.
        header = msgspec.convert(yaml.load(match[1], yaml.BaseLoader) or {}, _Header, strict=False)
        infos = header.dataset_info if isinstance(header.dataset_info, list) else [header.dataset_info]
        class_names = {
            config.config_name: _parse_class_names(config)
            for config in (*infos, *header.configs)
            if config.features
        }
    except (yaml.YAMLError, msgspec.ValidationError, KeyError, TypeError, ValueError) as error:
        log.warning("The header of %s is invalid, so it is ignored: %s", path, error)
        return None
    configs = [
        CardConfig(config.config_name, config.default or config.config_name == "default", patterns)
        for config in header.configs
        if (patterns := _parse_patterns(config))
    ]
    return DatasetCard(configs, class_names, header.export)


def _parse_class_names(config: _Config) -> dict[str, list[str]]:
    declared = {
        feature.name: feature.dtype["class_label"]["names"]
        for feature in config.features
        if isinstance(feature.dtype, dict) and "class_label" in feature.dtype
    }
    return {
        column: [str(names[key]) for key in sorted(names, key=int)] if isinstance(names, dict) else [*names]
        for column, names in declared.items()
    }


def _parse_patterns(config: _Config) -> dict[str, list[str]]:
    entries = config.data_files
    if isinstance(entries, dict):
        entries = [_DataFiles(split, path) for split, path in entries.items()]
    patterns: dict[str, list[str]] = {}
    for entry in [entries] if isinstance(entries, str) else entries:
        split, paths = ("train", entry) if isinstance(entry, str) else (entry.split, entry.path)
        patterns.setdefault(split, []).extend(
            str(Path(config.data_dir, path)) for path in ([paths] if isinstance(paths, str) else paths)
        )
    return patterns
