"""The typed records in a run's directory."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from benchtool.alignment.aligner import ALIGNER_VERSION
from benchtool.datasets.corpus import Corpus, Task
from benchtool.datasets.split import Fold
from benchtool.features.extraction import FeatureSpec
from benchtool.features.versions import get_recorded_version
from benchtool.runs.spec import RunSpec
from benchtool.settings import ENCODER_SETTINGS

_SCHEMA_KEYS = {
    "text": ("encoder", "layers", "context"),
    "speech": ("encoder", "layer"),
    "video": ("encoder", "side", "frames"),
}
"""For each stream, the schema keys that correspond to its `ENCODER_SETTINGS`."""


@dataclass(frozen=True)
class DatasetSummary:
    """The dataset as it was when the run was made. The first six fields are `Corpus.summary`."""

    dataset: str
    source: str
    n: int
    total: int
    coverage: str
    synthetic: bool
    cleaned_from: str | None


@dataclass(frozen=True)
class PredictorRecord:
    """What is needed to call a run's predictor again."""

    options: dict[str, Any]
    """The options that the user set, including those that only affect execution."""
    identity: str
    """The digest of `Backend.get_identity`."""


@dataclass(frozen=True, kw_only=True)
class RunManifest:
    """run.json."""

    spec: RunSpec
    summary: DatasetSummary
    task: Task
    language: str
    transcript: bool
    workspace: str
    """The workspace's path at the time, for relocating the user's source files."""
    features: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The schema of each stream: its encoder, version, revision and width."""
    aligner_version: int
    shortcuts: tuple[str, ...] = ()
    """The shortcuts that reach the model."""
    is_external: bool = False
    """The run holds predictions, and no weights."""
    predictor: PredictorRecord | None = None
    signs_only: bool = False
    folds_checked: bool | None = None
    versions: dict[str, str] = field(default_factory=dict)
    """The library versions that the first fit used."""

    @classmethod
    def from_corpus(cls, corpus: Corpus, spec: RunSpec, workspace: str, **fields: Any) -> Self:
        return cls(
            spec=spec,
            summary=DatasetSummary(**corpus.summary(), cleaned_from=corpus.cleaned_from),
            task=corpus.task,
            language=corpus.language,
            transcript=corpus.transcript,
            workspace=workspace,
            aligner_version=ALIGNER_VERSION,
            **fields,
        )

    @property
    def is_predictor(self) -> bool:
        """Whether the run is of a model that is called and not trained. Such a run is also external."""
        return self.predictor is not None

    @property
    def raw_dataset(self) -> str:
        """The dataset that holds the metadata columns."""
        return self.summary.cleaned_from or self.spec.dataset

    def get_recorded_feature_spec(self, device: str, select_imports: bool = True) -> FeatureSpec:
        """The features as they were in training, whatever the dataset's defaults are now.

        With `select_imports`, imported sets are requested by name. Otherwise the default sets are used.
        """
        settings: dict[str, Any] = {}
        for stream, schema in self.features.items():
            if stream in self.spec.modalities and "origin" in schema:
                settings[f"{stream}_features"] = schema.get("name", "") if select_imports else ""
            elif stream in ENCODER_SETTINGS:
                settings[f"{stream}_features"] = "" if stream == "speech" else "extracted"
                settings |= self._get_encoder_settings(stream, schema)
        return replace(
            self.spec.get_feature_spec(device),
            settings=replace(self.spec.settings, **settings),
            syntax="syntax" in self.features,
            baseline_text=False,
            aligner_version=self.aligner_version,
            encoder_versions={
                stream: get_recorded_version(schema) for stream, schema in self.features.items()
            },
        )

    def _get_encoder_settings(self, stream: str, schema: Mapping[str, Any]) -> dict[str, Any]:
        settings = {"precision": schema["precision"]} if "precision" in schema else {}
        if stream in self.spec.encoders or (stream == "text" and self.spec.settings.fine_tune):
            return settings
        if stream == "audio":
            return {"opensmile": "openSMILE" in schema["encoder"]}
        values = (schema[key] for key in _SCHEMA_KEYS[stream])
        return settings | dict(zip(ENCODER_SETTINGS[stream], values, strict=True))


@dataclass(frozen=True)
class RunSplit:
    """split.json."""

    name: str
    folds: list[Fold]


@dataclass(frozen=True)
class SelectedEpoch:
    epoch: int
    valid_loss: float | None


@dataclass(frozen=True)
class FitSummary:
    """The fields of a fit's metrics.json that are read back."""

    constant: bool
    chosen: SelectedEpoch | None = None
    options: dict[str, Any] = field(default_factory=dict)
    parameters: int | None = None
    seconds: float = 0.0
