"""The registry of built-in models. Each is a `base.Model`, and is imported on first use."""

from dataclasses import dataclass
from typing import Any, Self

from benchtool.components import Component

_CLASSES = {
    "mmci": "mmci:MMCI",
    "mcib": "mcib:MCIB",
    "majority": "baselines:Majority",
    "shortcut-only": "baselines:ShortcutOnly",
    "linear": "baselines:Linear",
    "ridge": "baselines:Ridge",
    "text-only": "late_fusion:TextOnly",
    "speech-only": "speech_only:SpeechOnly",
    "late-fusion": "late_fusion:LateFusion",
    "tfn": "tensor_fusion:TFN",
    "lmf": "tensor_fusion:LMF",
    "mult": "mult:MulT",
    "mag": "mag:MAG",
    "sib": "bottlenecks:SIB",
    "dib": "bottlenecks:DIB",
    "ithp": "bottlenecks:ITHP",
    "misa": "misa:MISA",
    "self-mm": "self_mm:SelfMM",
    "mmim": "mmim:MMIM",
    "c-mib": "c_mib:CMIB",
    "almt": "almt:ALMT",
    "tbje": "tbje:TBJE",
    "gated": "gated:Gated",
}

MODELS = {name: f"{__name__}.{location}" for name, location in _CLASSES.items()}
"""The short names of the built-in models. `--model module:Class` reaches the same classes."""

MODEL_VERSIONS = dict.fromkeys(MODELS, 1) | {"mult": 2}
"""Raising a version supersedes the stored runs of the model. tests/golden pins the output of each."""

CLOSED_FORM_MODELS = ("majority", "ridge")
"""They take no gradient steps, so their runs do not depend on `LOOP_VERSION`."""

ZERO_SHOT = "zero-shot"
"""The only baseline that is not trained, and so is not a `Model`: see `benchtool.predictors`."""


@dataclass(frozen=True)
class ModelCapabilities:
    """The class attributes of a `Model` that are needed before its features are extracted."""

    reads: tuple[str, ...] | None
    needs_edges: bool
    needs_shortcuts: bool
    search_space: dict[str, Any]
    base_model: str
    """The built-in model that it is or derives from, if any."""

    @classmethod
    def from_component(cls, component: Component) -> Self:
        from benchtool.models.base import Model

        model_class = component.load(Model)
        names_by_location = {location: name for name, location in MODELS.items()}
        locations = (f"{base.__module__}:{base.__qualname__}" for base in model_class.__mro__)
        return cls(
            None if model_class.reads is None else tuple(model_class.reads),
            model_class.needs_edges,
            model_class.needs_shortcuts,
            dict(model_class.search_space),
            next(filter(None, map(names_by_location.get, locations)), ""),
        )
