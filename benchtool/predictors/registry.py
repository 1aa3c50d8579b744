"""From the value of `--model` to a predictor's backend."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

from benchtool import pretrained
from benchtool.components import Component
from benchtool.datasets.corpus import Task
from benchtool.digests import Cache, compute_digest
from benchtool.errors import BenchtoolError, format_list
from benchtool.models import MODELS, ZERO_SHOT
from benchtool.predictors.backend import Backend
from benchtool.predictors.classifier import ClassifierBackend, ClassifierOptions
from benchtool.predictors.endpoint import EndpointBackend, EndpointOptions
from benchtool.predictors.function import FunctionBackend, FunctionOptions
from benchtool.predictors.language_model import LanguageModelBackend, Options
from benchtool.predictors.multimodal import MultimodalBackend, MultimodalOptions
from benchtool.predictors.versions import PREDICTOR_VERSION
from benchtool.settings import Settings, build_dataclass
from benchtool.user_code import is_installed

HUB_PREFIX, ENDPOINT_PREFIX = PREFIXES = "hf:", "openai:"
EXECUTION_OPTIONS = ("concurrency", "timeout", "max_retries", "allow_failures", "prompts_at_once")
"""They change no reply, and so are not part of a run's identity."""


@dataclass(frozen=True)
class _HubModel:
    kind: Literal["classifier", "language model", "multimodal"]
    modalities: tuple[str, ...]
    labels: tuple[str, ...] = ()


def resolve_predictor(model: Any, cache: Cache) -> Component | None:
    """The predictor that `model` names or is. None for a model that is trained."""
    if isinstance(model, str) and (model == ZERO_SHOT or model.startswith(PREFIXES)):
        if not model.partition(":")[2] and model != ZERO_SHOT:
            raise BenchtoolError(f"The model {model!r} needs a name after the colon.")
        is_directory = (
            model.startswith(HUB_PREFIX)
            and (path := Path(model.removeprefix(HUB_PREFIX)).expanduser()).is_dir()
        )
        return Component(f"{HUB_PREFIX}{path.resolve()}" if is_directory else model)
    if isinstance(model, type):
        return None
    component = Component.resolve(model, "model", MODELS)
    if component.is_built_in:
        return None
    if component.live_object is not None:
        return component if _is_function(component.live_object) else None
    # The result is cached, so that repeating a finished run does not execute the user's file.
    key = compute_digest("is function", component.location, component.source_digest)
    if (is_function := cache.get(key)) is None:
        cache[key] = is_function = _is_function(
            component.load_object(_is_defined_by_user, "function or Model")
        )
    return component if is_function else None


def merge_endpoint_options(
    model: Any, settings: Mapping[str, Any] | None, base_url: str | None, jobs: int | None
) -> dict[str, Any]:
    """`settings`, with the arguments of `evaluate` that are options of an "openai:NAME" model."""
    is_endpoint = isinstance(model, str) and model.startswith(ENDPOINT_PREFIX)
    if base_url is not None and not is_endpoint:
        raise BenchtoolError("--base-url applies only to a model that is named as openai:NAME.")
    options = {"base_url": base_url, "concurrency": jobs} if is_endpoint else {}
    return dict(settings or {}) | {name: value for name, value in options.items() if value}


def create_backend(
    component: Component,
    task: Task,
    option_values: Mapping[str, Any],
    settings: Settings,
    device: str,
    cache: Cache,
) -> Backend:
    """Validate the options. No network or user code is loaded until a reply is requested."""

    def build_options[T](options_type: type[T], **fixed_values: Any) -> T:
        if conflicts := fixed_values.keys() & option_values.keys():
            raise BenchtoolError(
                f"{format_list(conflicts)} is an option of {ZERO_SHOT}, and not of {component.name}."
            )
        setting_names = tuple(field.name for field in fields(Settings))
        return build_dataclass(
            options_type,
            {**option_values, **fixed_values},
            f"the settings of {component.name}",
            setting_names,
        )

    precision, name = (
        "float32" if settings.precision == "auto" else settings.precision,
        component.name.partition(":")[2],
    )
    if component.is_python_object:
        return FunctionBackend(component, task, build_options(FunctionOptions))
    if component.name.startswith(ENDPOINT_PREFIX):
        return EndpointBackend(name, task, build_options(EndpointOptions))
    if component.name == ZERO_SHOT:
        return LanguageModelBackend(task, build_options(Options), device, precision)
    model = _load_hub_model(name, cache)
    if model.kind == "classifier":
        return ClassifierBackend(
            name, model.modalities[0], model.labels, task, build_options(ClassifierOptions), device, precision
        )
    if model.kind == "multimodal":
        return MultimodalBackend(
            name, model.modalities, task, build_options(MultimodalOptions), device, precision
        )
    return LanguageModelBackend(task, build_options(Options, language_model=name), device, precision)


def _is_function(value: Any) -> bool:
    """Whether `value` is callable, and is neither a class nor an instance of `Model`."""
    is_model = any(base.__module__ == "benchtool.models.base" for base in type(value).__mro__)
    return callable(value) and not isinstance(value, type) and not is_model


def _is_defined_by_user(value: Any) -> bool:
    module = inspect.getmodule(value) if inspect.isfunction(value) or inspect.isclass(value) else None
    return bool((file := getattr(module, "__file__", None)) and not is_installed(file))


def _load_hub_model(name: str, cache: Cache) -> _HubModel:
    """It is cached, so that repeating a finished run does not import torch."""
    key = compute_digest("hub model", pretrained.get_revision(name), PREDICTOR_VERSION)
    if (values := cache.get(key)) is None:
        cache[key] = values = vars(_inspect_hub_model(name))
    return _HubModel(values["kind"], tuple(values["modalities"]), tuple(values["labels"]))


def _inspect_hub_model(name: str) -> _HubModel:
    from transformers.models.auto import modeling_auto

    config = pretrained.load_pretrained("AutoConfig", name)
    architecture = next(iter(config.architectures or ()), "")
    labels = tuple(label for _, label in sorted(config.id2label.items()))
    if architecture in modeling_auto.MODEL_FOR_AUDIO_CLASSIFICATION_MAPPING_NAMES.values():
        return _HubModel("classifier", ("audio",), labels)
    if architecture.endswith("ForSequenceClassification"):
        return _HubModel("classifier", ("text",), labels)
    if config.model_type in modeling_auto.MODEL_FOR_MULTIMODAL_LM_MAPPING_NAMES:
        sub_configs = {"audio": "audio_config", "video": "vision_config"}
        config = getattr(config, "thinker_config", config)  # Qwen-Omni's language model.
        return _HubModel(
            "multimodal",
            ("text", *(key for key, value in sub_configs.items() if getattr(config, value, None))),
        )
    if architecture in (
        *modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values(),
        *modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES.values(),
    ):
        return _HubModel("language model", ("text",))
    raise BenchtoolError(
        f"{name} is a {architecture or config.model_type}, and hf: takes a text classifier, an audio "
        "classifier or a chat model. Call any other model from a function, as in --model FILE.py:predict."
    )
