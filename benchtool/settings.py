"""Settings: a preset, then the user's overrides, each checked by name, type and range."""

import dataclasses
import difflib
import math
import operator
import sys
import tomllib
import types
import typing
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from benchtool import files
from benchtool.errors import BenchtoolError, format_list

PRESETS = ("laptop", "paper", "strong")
LARGE_DATASET_SIZE = 2000
"""Items. A preset may have other values for a dataset of at least this size."""
RECIPE_DIRECTORY = Path(str(resources.files("benchtool.recipes")))

Bounds = tuple[float, float]

_FINITE: Bounds = (-sys.float_info.max, sys.float_info.max)
_TYPE_DESCRIPTIONS: dict[Any, str] = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    dict: "a table",
    type(None): "none",
}


def bounded[T](default: T, low: float, high: float = math.inf) -> T:
    """A dataclass field for a model's option, whose value is refused outside its bounds.

    Args:
        default, low, high: Its default value, and its inclusive minimum and maximum.

    Example:
        dropout: float = benchtool.bounded(0.1, 0, 0.99)
    """
    return field(default=default, metadata={"bounds": (low, high)})


@dataclass(frozen=True)
class Settings:
    """The feature and training settings that all models share. docs/models.md describes each."""

    text_encoder: str = "FacebookAI/roberta-base"
    text_layers: int = bounded(0, 0)
    fine_tune: bool = False
    frozen_layers: int = bounded(0, 0)
    context: bool = False
    context_segments: int = bounded(0, 0)
    parser: str = ""
    opensmile: bool = True
    audio_encoder: str = ""
    speech_encoder: str = ""
    speech_layer: int = bounded(0, 0)
    fine_tune_speech: bool = False
    frozen_speech_layers: int | Literal["auto"] = bounded("auto", 0)
    video_encoder: str = "microsoft/resnet-50"
    frame_side: int = bounded(224, 32, 1024)
    frames_per_word: int = bounded(1, 1, 32)
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    text_features: str = ""
    audio_features: str = ""
    speech_features: str = ""
    video_features: str = ""
    utterance_level: bool = False
    require_clips: bool = False
    shortcuts: tuple[str, ...] = ()

    epochs: int | Literal["auto"] = bounded(20, 1)
    auto_epochs: int = bounded(8, 1)
    patience: int = bounded(20, 1)
    batch_size: int = bounded(16, 1)
    learning_rate: float = bounded(1e-3, 0)
    encoder_learning_rate: float = bounded(2e-5, 0)
    weight_decay: float = bounded(0.01, 0)
    warmup: float = bounded(0.1, 0, 1)
    score_loss: Literal["squared", "absolute"] = "squared"
    clip_norm: float = bounded(1.0, 0)
    average_weights: bool = False
    retries: int = bounded(0, 0)
    input_width: int = bounded(0, 0)
    input_noise: float = bounded(1.0, 0)
    input_dropout: float = bounded(0.0, 0, 0.99)
    modality_dropout: float = bounded(0.0, 0, 0.99)
    best_epoch_on_test: bool = False

    @property
    def fine_tunes_encoder(self) -> bool:
        return self.fine_tune or self.fine_tune_speech

    def reset_to_defaults(self, *names: str) -> Self:
        return dataclasses.replace(self, **{name: getattr(Settings, name) for name in names})


SPEECH_TUNING_SETTINGS = ("fine_tune_speech", "frozen_speech_layers")
SPEECH_SETTINGS = ("speech_encoder", "speech_layer", "speech_features", *SPEECH_TUNING_SETTINGS)

ENCODER_SETTINGS = {
    "text": ("text_encoder", "text_layers", "context"),
    "audio": ("audio_encoder", "opensmile"),
    "speech": ("speech_encoder", "speech_layer"),
    "video": ("video_encoder", "frame_side", "frames_per_word"),
}
"""The settings that determine how each stream is extracted."""

FEATURE_SETTINGS = (
    *(name for stream, names in ENCODER_SETTINGS.items() for name in (*names, f"{stream}_features")),
    *("context_segments", "fine_tune", "parser", "precision", "require_clips", "shortcuts"),
    *SPEECH_TUNING_SETTINGS,
)
"""The settings that determine a model's inputs. The others determine its training."""


def resolve_settings(
    preset: str, model: str, dataset: str, language: str, overrides: Mapping[str, Any], items: int = 0
) -> tuple[Settings, dict[str, Any]]:
    """The shared settings, and the remaining values, which are the model's options.

    Later values win: the preset's top level, its language's table, [large] if `items` reaches
    `LARGE_DATASET_SIZE`, [model], [large.model], [model.dataset], and `overrides`.
    """
    if preset not in PRESETS:
        raise BenchtoolError(f"There is no preset {preset!r}. Choose from: {format_list(PRESETS)}.")
    content = read_toml(RECIPE_DIRECTORY / "presets" / f"{preset}.toml")
    model_values = content.get(model, {})
    language_values = content.get(language, {} if language == "en" else content["other_languages"])
    large_values = content.get("large", {}) if items >= LARGE_DATASET_SIZE else {}
    layers = (
        content,
        language_values,
        large_values,
        model_values,
        large_values.get(model, {}),
        model_values.get(dataset, {}),
    )
    values = {key: value for layer in layers for key, value in layer.items() if not isinstance(value, dict)}
    if "speech_encoder" in overrides and overrides["speech_encoder"] != values.get("speech_encoder"):
        # The preset's layer numbers refer to its own network.
        values = {key: values[key] for key in values if key not in ("speech_layer", "frozen_speech_layers")}
    values |= overrides
    if is_disabled(values.get("speech_encoder")):
        values["speech_encoder"] = ""
    shared = {
        declared_field.name: values.pop(declared_field.name)
        for declared_field in dataclasses.fields(Settings)
        if declared_field.name in values
    }
    return build_dataclass(Settings, shared, "the settings"), values


def is_disabled(value: Any) -> bool:
    """Whether `value` selects no encoder."""
    return str(value).lower() in ("", "none", "false")


def build_dataclass[T](
    dataclass_type: type[T], values: Mapping[str, Any], source_name: str, extra_names: tuple[str, ...] = ()
) -> T:
    """Construct the dataclass `dataclass_type`, validating each name, type and bound.

    `source_name` describes `values` in errors. `extra_names` are also suggested for an unknown key.
    """
    fields = {
        declared_field.name: declared_field
        for declared_field in dataclasses.fields(typing.cast(Any, dataclass_type))
    }
    for key in values.keys() - fields.keys():
        close_matches = difflib.get_close_matches(key, [*fields, *extra_names], n=1)
        hint = (
            f"Did you mean {close_matches[0]}?"
            if close_matches
            else f"Choose from: {format_list([*fields, *extra_names], 60)}."
        )
        raise BenchtoolError(f"Unknown key {key!r} in {source_name}. {hint}")
    for name, declared_field in fields.items():
        if (
            name not in values
            and declared_field.default is declared_field.default_factory is dataclasses.MISSING
        ):
            raise BenchtoolError(f"The key {name!r} is missing from {source_name}.")
    hints = typing.get_type_hints(dataclass_type)
    return dataclass_type(
        **{
            key: _convert_value(
                value, hints[key], f"{key} in {source_name}", fields[key].metadata.get("bounds")
            )
            for key, value in values.items()
        }
    )


def parse_assignment(text: str) -> tuple[str, Any]:
    """`key=value` from the command line. A value that is not TOML is text."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not key or not equals:
        raise BenchtoolError(f"A setting is written key=value, and {text!r} is not.")
    try:
        return key, tomllib.loads(f"value = {value.lower() if value in ('True', 'False') else value}")[
            "value"
        ]
    except tomllib.TOMLDecodeError:
        return key, value


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(files.read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise BenchtoolError(f"{path} is not valid TOML: {error}.") from error


def _convert_value(value: Any, hint: Any, label: str, bounds: Bounds | None = None) -> Any:
    """Validate `value` against the type `hint` and `bounds`. `label` names the key in error messages.

    A list may also be written as a,b,c, or as its only item.
    """
    import msgspec

    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return build_dataclass(hint, _convert_value(value, dict, label), label)
    if origin in (tuple, list) and (origin is list or arguments[-1:] == (...,)):
        if isinstance(value, str):
            parts = [part.strip() for part in value.split(",") if part.strip()]
            value = parts if arguments[0] is str else [parse_assignment(f"_={part}")[1] for part in parts]
        items = value if isinstance(value, list | tuple) else [value]
        return origin(_convert_value(item, arguments[0], label, bounds) for item in items)
    if type(None) in arguments and str(value).lower() == "none":
        return None
    value = value.item() if hasattr(value, "item") else value
    constraint = _describe_type(hint)
    try:
        value = msgspec.convert(value, _constrain_type(hint, _FINITE))
        if bounds:
            low, high = bounds
            constraint = f"at least {low}" if high == math.inf else f"from {low} to {high}"
            msgspec.convert(value, _constrain_type(hint, bounds))
    except msgspec.ValidationError:
        raise BenchtoolError(f"{label} must be {constraint}, and is {value!r}.") from None
    return value


def _constrain_type(hint: Any, bounds: Bounds) -> Any:
    """`hint`, with `bounds` as msgspec constraints on its numeric members."""
    from msgspec import Meta

    low, high = bounds
    if typing.get_origin(hint) in (typing.Union, types.UnionType):
        return reduce(operator.or_, (_constrain_type(member, bounds) for member in typing.get_args(hint)))
    if hint is int:  # msgspec requires bounds that fit in 64 bits.
        return Annotated[int, Meta(ge=math.ceil(max(low, -(2**63))), le=math.floor(min(high, 2**63 - 1)))]
    if hint is float:
        return Annotated[float, Meta(ge=max(low, _FINITE[0]), le=min(high, _FINITE[1]))]
    return hint


def _describe_type(hint: Any) -> str:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Literal:
        return f"one of {format_list(arguments)}" if arguments[1:] else arguments[0]
    if origin in (typing.Union, types.UnionType):
        return " or ".join(map(_describe_type, arguments))
    return _TYPE_DESCRIPTIONS.get(origin or hint, str(hint))
