"""`RunSpec`: the complete configuration and the inputs' fingerprints, which together identify a run."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, Self

from benchtool.components import Component
from benchtool.datasets.corpus import Corpus
from benchtool.datasets.stream import MODALITIES
from benchtool.datasets.tables import normalize_column_name
from benchtool.digests import Fingerprints, compute_digest
from benchtool.errors import BenchtoolError, format_list
from benchtool.features.extraction import FeatureSpec, FeatureStore, normalize_modality
from benchtool.features.spec import build_feature_spec
from benchtool.models import CLOSED_FORM_MODELS, ModelCapabilities
from benchtool.settings import SPEECH_TUNING_SETTINGS, Settings
from benchtool.training.objectives import CUELESS_OBJECTIVES, DEFAULT_OBJECTIVE, OBJECTIVES


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    """Everything that determines a run's fits, apart from the seeds. It is stored in run.json."""

    dataset: str
    model: Component
    base_model: str = ""
    """The built-in model that `model` is or derives from, if any."""
    split: str = ""
    preset: str | None = None
    modalities: tuple[str, ...] = ()
    audio_input: Literal["features", "waveform", "both"] = "features"
    """The form in which the model reads the audio modality."""
    needs_syntax: bool = False
    settings: Settings = field(default_factory=Settings)
    options: dict[str, Any] = field(default_factory=dict)
    overrides: dict[str, Any] = field(default_factory=dict)
    """The settings and options that the user changed, and that have an effect."""
    tuned: tuple[dict[str, Any], ...] = ()
    """For each fold, the values that `tune` selected."""
    shortcut_columns: tuple[tuple[str, ...], ...] = ()
    encoders: dict[str, Component] = field(default_factory=dict)
    """The user's encoders, by stream."""
    objective: Component | None = None
    debias_on: tuple[str, ...] = ()
    test_on: str | None = None
    fingerprints: Fingerprints = field(default_factory=dict)

    @property
    def components(self) -> dict[str, Component]:
        """Each component that can be the user's, by the role that messages show."""
        encoders = {f"{stream} encoder": encoder for stream, encoder in self.encoders.items()}
        return {"model": self.model, **encoders, **({"objective": self.objective} if self.objective else {})}

    @property
    def reads_waveform(self) -> bool:
        return self.audio_input != "features"

    @property
    def label(self) -> str:
        """The prefix of the run's name."""
        name = self.model.name
        is_hosted = name.startswith(("hf:", "openai:"))
        short_name = (
            name.partition(":")[2].rpartition("/")[2].replace(":", "-")
            if is_hosted
            else name.rpartition(":")[2]
        )
        return f"{self.dataset}-{short_name}"

    def compute_digest(self) -> str:
        """The run's identity.

        Names and paths that only select an input are excluded, since the fingerprints cover its content.
        """
        # Runs that predate these settings keep their digests.
        unused_names = () if self.settings.fine_tune_speech else SPEECH_TUNING_SETTINGS
        settings = {
            name: value
            for name, value in asdict(self.settings).items()
            if not name.endswith("_features") and name not in unused_names
        }
        components = {
            role: (component.name, component.object_digest) for role, component in self.components.items()
        }
        inputs = self.dataset, self.test_on, self.modalities, self.shortcut_columns, self.debias_on
        return compute_digest(
            inputs, components, self.preset, settings, self.options, self.tuned, self.fingerprints
        )

    def get_feature_spec(self, device: str) -> FeatureSpec:
        """The features that the model and the baselines read."""
        modalities = tuple(
            name for name in self.modalities if (name, self.audio_input) != ("audio", "waveform")
        )
        return FeatureSpec(
            modalities,
            self.settings,
            self.needs_syntax,
            True,
            self.encoders,
            device,
            waveform=self.reads_waveform,
        )

    def with_objective(self, objective: Any, cue_names: tuple[str, ...]) -> Self:
        """The same run, trained by `objective` against `cue_names`. Either may be empty."""
        if not (objective or cue_names):
            return self
        component = Component.resolve(objective or DEFAULT_OBJECTIVE, "objective", OBJECTIVES)
        if component.name in OBJECTIVES.keys() - CUELESS_OBJECTIVES and not cue_names:
            raise BenchtoolError(
                f"{component.name} needs a cue to train against, as in --debias-on speaker. audit-shortcuts "
                f"lists the cues. These methods need none: {format_list(CUELESS_OBJECTIVES)}."
            )
        return replace(self, objective=component, debias_on=cue_names)

    def validate_options(self) -> None:
        """Reject an invalid model option or objective. This imports torch."""
        from benchtool.training.network import build_model_options
        from benchtool.training.objectives.objective import Objective

        build_model_options(self.model, self.options)
        if self.objective:
            self.objective.load(Objective)


def build_run_spec(
    corpus: Corpus,
    feature_store: FeatureStore,
    model: Component,
    capabilities: ModelCapabilities,
    preset: str,
    modalities: Sequence[str] | None,
    overrides: Mapping[str, Any],
    device: str,
) -> RunSpec:
    """Resolve the user's choices. The split and the fingerprints are added once the features exist."""
    reads, requested = capabilities.reads, modalities and list(modalities)
    if reads is not None:
        if modalities is not None and _to_modalities(modalities) != _to_modalities(reads):
            raise BenchtoolError(
                f"{model.name} reads {format_list(reads) or 'no modality'}. Leave out --modalities."
            )
        requested = tuple(name for name in reads if name != "waveform")
    reads_waveform = "waveform" in (reads or ())
    is_closed_form = capabilities.base_model in CLOSED_FORM_MODELS
    feature_spec, options, effective_overrides = build_feature_spec(
        corpus, feature_store, model.name, preset, requested, overrides, device, is_closed_form
    )
    if capabilities.needs_shortcuts and not feature_spec.settings.shortcuts:
        raise BenchtoolError(f"{model.name} needs columns to read, as in: --set shortcuts=speaker,emotion.")
    return RunSpec(
        dataset=corpus.name,
        model=model,
        base_model=capabilities.base_model,
        preset=preset,
        modalities=tuple(
            name for name in MODALITIES if name in (*feature_spec.modalities, *["audio"] * reads_waveform)
        ),
        audio_input=("both" if "audio" in feature_spec.modalities else "waveform")
        if reads_waveform
        else "features",
        needs_syntax=capabilities.needs_edges,
        settings=feature_spec.settings,
        options=options,
        overrides=effective_overrides,
        shortcut_columns=_find_shortcut_columns(corpus, feature_spec.settings.shortcuts),
        encoders=dict(feature_spec.encoders),
    )


def _to_modalities(inputs: Sequence[str]) -> set[str]:
    return {"audio" if name == "waveform" else normalize_modality(name) for name in inputs}


def _find_shortcut_columns(corpus: Corpus, shortcuts: Sequence[str]) -> tuple[tuple[str, ...], ...]:
    """Each shortcut's columns. 'emotion' expands to every emotion column, and their combination."""
    column_groups: list[tuple[str, ...]] = []
    emotion_columns = tuple(name for name in corpus.columns if "emotion" in name)
    for name in map(normalize_column_name, shortcuts):
        if name in corpus.columns:
            column_groups.append((name,))
        elif name == "emotion" and emotion_columns:
            column_groups += [(column,) for column in emotion_columns] + [emotion_columns]
        elif corpus.cleaned_from:
            raise BenchtoolError(
                f"{corpus.name} is cleaned, and has no {name}. Train on {corpus.cleaned_from} to use it."
            )
        elif name != "laughter":
            raise BenchtoolError(
                f"{corpus.name} has no column {name!r}. It has: {format_list(corpus.columns, 20) or 'none'}."
            )
    return tuple(dict.fromkeys(column_groups))
