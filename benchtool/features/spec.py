"""Building a `FeatureSpec` from a model, a preset and overrides."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from benchtool.components import Component, is_reference
from benchtool.datasets.corpus import Corpus
from benchtool.errors import BenchtoolError, format_list
from benchtool.features import extraction
from benchtool.features.context import build_contexts
from benchtool.features.extraction import FeatureSpec, FeatureStore
from benchtool.settings import (
    ENCODER_SETTINGS,
    SPEECH_SETTINGS,
    SPEECH_TUNING_SETTINGS,
    Settings,
    build_dataclass,
    is_disabled,
    resolve_settings,
)

log = logging.getLogger(__name__)


def build_feature_spec(
    corpus: Corpus,
    store: FeatureStore,
    model: str,
    preset: str,
    modalities: Sequence[str] | None,
    overrides: Mapping[str, Any],
    device: str,
    is_closed_form: bool = False,
) -> tuple[FeatureSpec, dict[str, Any], dict[str, Any]]:
    """The features that the settings select, the model's options, and the overrides that have an effect."""
    encoders = {
        stream: Component.resolve(value, f"{stream} encoder")
        for stream in ENCODER_SETTINGS
        if (value := overrides.get(f"{stream}_encoder"))
        and (stream == "audio" or not isinstance(value, str) or is_reference(value))
    }
    effective_overrides = dict(overrides) | {
        f"{stream}_encoder": encoder.name for stream, encoder in encoders.items()
    }
    selected_modalities = () if modalities == () else extraction.choose_modalities(corpus, modalities, store)
    settings, options = resolve_settings(
        preset, model, corpus.source.reader, corpus.language, effective_overrides, len(corpus)
    )
    if settings.fine_tune and "text" in encoders:
        raise BenchtoolError("Only a Hugging Face text encoder can be fine-tuned. Use --set fine_tune=false.")
    if not any(build_contexts(corpus, settings.context_segments).values()):
        settings = replace(settings, context=False)
    spec = FeatureSpec(selected_modalities, settings, encoders=encoders, device=device)
    imported = extraction.resolve_feature_sources(corpus, spec, store)[0]
    for stream in imported:
        if ignored_names := [
            name for name in ENCODER_SETTINGS[stream] if effective_overrides.pop(name, None) is not None
        ]:
            log.warning(
                "%s has no effect, since %s has imported %s features. To extract them, use --set "
                "%s_features=extracted",
                *(format_list(ignored_names), corpus.name, stream, stream),
            )
            default_settings = resolve_settings(
                preset, model, corpus.source.reader, corpus.language, effective_overrides, len(corpus)
            )[0]
            settings = replace(settings, **{name: getattr(default_settings, name) for name in ignored_names})
    has_speech_input = "audio" in selected_modalities and (
        "audio" not in imported or extraction.has_readable_clips(corpus)
    )
    settings = select_speech_settings(
        settings, effective_overrides, has_speech_input, "audio" in imported, is_closed_form
    )
    if "audio" in selected_modalities:
        _validate_speech_overrides(corpus, settings, effective_overrides, has_speech_input, is_closed_form)
    elif overrides.get("fine_tune_speech"):
        log.warning("fine_tune_speech has no effect, since the model reads no audio features.")
    if settings.fine_tune_speech and ("speech" in encoders or settings.speech_features):
        raise BenchtoolError(
            "fine_tune_speech needs a Hugging Face model in speech_encoder, and no speech_features. "
            "Use --set fine_tune_speech=false."
        )
    if settings.fine_tunes_encoder and settings.precision == "auto":
        settings = replace(settings, precision=store.get_precision(device))  # type: ignore[arg-type]
    if not has_speech_input:
        encoders.pop("speech", None)
        effective_overrides = {
            name: value for name, value in effective_overrides.items() if name not in SPEECH_SETTINGS
        }
    elif is_closed_form:
        for name in SPEECH_TUNING_SETTINGS:
            effective_overrides.pop(name, None)
    encoders = {stream: encoder for stream, encoder in encoders.items() if stream not in imported}
    return replace(spec, settings=settings, encoders=encoders), options, effective_overrides


def select_speech_settings(
    settings: Settings,
    overrides: Mapping[str, Any],
    has_speech_input: bool,
    is_audio_imported: bool,
    is_closed_form: bool,
) -> Settings:
    """`settings`, with the default value for each speech setting that does not apply.

    A preset's speech encoder extends only the built-in descriptors, unless `overrides` has a speech setting.
    """
    has_user_audio = is_audio_imported or bool(overrides.get("audio_encoder"))
    is_requested = any(overrides.get(name) for name in SPEECH_SETTINGS)
    has_encoder = bool(settings.speech_encoder or settings.speech_features)
    if not (has_speech_input and has_encoder) or (has_user_audio and not is_requested):
        return settings.reset_to_defaults(*SPEECH_SETTINGS)
    if is_closed_form or not settings.fine_tune_speech:
        return settings.reset_to_defaults(*SPEECH_TUNING_SETTINGS)
    return settings


def _validate_speech_overrides(
    corpus: Corpus,
    settings: Settings,
    overrides: Mapping[str, Any],
    has_speech_input: bool,
    is_closed_form: bool,
) -> None:
    """Report each of `overrides` that `select_speech_settings` has reset."""
    if overrides.get("fine_tune_speech") and not settings.fine_tune_speech:
        if is_closed_form:
            log.warning("fine_tune_speech has no effect, since the model reads frozen features.")
        elif has_speech_input:
            raise BenchtoolError(
                "fine_tune_speech needs a speech_encoder.",
                add=["--set", "speech_encoder=openai/whisper-base"],
            )
        else:
            raise BenchtoolError(f"fine_tune_speech needs clips, and {corpus.name} has none.")
    if not has_speech_input and not is_disabled(overrides.get("speech_encoder")):
        log.warning("speech_encoder has no effect, since %s has no clips.", corpus.name)
    if "frozen_speech_layers" in overrides and not (settings.fine_tune_speech or is_closed_form):
        log.warning("frozen_speech_layers has no effect without fine_tune_speech=true.")


def build_frozen_feature_spec(
    corpus: Corpus,
    store: FeatureStore,
    preset: str,
    modalities: Sequence[str] | None,
    overrides: Mapping[str, Any],
    device: str,
) -> FeatureSpec:
    """The features that the settings select, without a model: the encoders are frozen."""
    spec, unknown_settings, _ = build_feature_spec(
        corpus,
        store,
        "",
        preset,
        modalities and list(modalities),
        {**overrides, "fine_tune": False, "fine_tune_speech": False},
        device,
        is_closed_form=True,
    )
    build_dataclass(Settings, unknown_settings, "the settings")
    return spec
