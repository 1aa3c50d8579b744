"""The results of `runs list`, `runs delete` and `runs prune`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from benchtool.result import Result
from benchtool.runs.run import Run


@dataclass(frozen=True)
class RunEntry:
    name: str
    model: str
    dataset: str
    split: str
    seeds: list[int]
    """The finished seeds. Empty for an unfinished run."""
    settings: dict[str, Any]
    """The user's overrides, and any other choice that differs between the runs of this model and dataset."""
    superseded: str | None
    size_bytes: int


@dataclass(frozen=True)
class FeatureEntry:
    dataset: str
    stream: str
    name: str
    size_bytes: int


@dataclass(frozen=True, repr=False)
class RunList(Result):
    """The runs of a workspace; or the runs and feature sets that were deleted."""

    runs: list[RunEntry]
    features: list[FeatureEntry] = field(default_factory=list)
    unverifiable: list[RunEntry] = field(default_factory=list)
    """Runs that `prune` kept because it could not check them."""

    @property
    def size_bytes(self) -> int:
        return sum(run.size_bytes for run in self.runs) + sum(entry.size_bytes for entry in self.features)

    def describe(self) -> str:
        features = f" and {len(self.features):,} feature set(s)" if self.features else ""
        return f"{len(self.runs):,} run(s){features}, {self.size_bytes / 1e6:,.1f} MB"

    def to_rows(self) -> list[dict[str, Any]]:
        return [asdict(run) for run in self.runs]

    def to_dict(self) -> dict[str, Any]:
        fields = asdict(self)
        fields["kept"] = fields.pop("unverifiable")
        return fields | {"size_bytes": self.size_bytes}


def find_distinguishing_settings(run: Run, all_runs: Sequence[Run]) -> dict[str, Any]:
    """The overrides of `run`, and the choices that differ from another run of its model and dataset."""
    choices = _get_choices(run)
    sibling_choices = [_get_choices(other) for other in all_runs if other.spec.label == run.spec.label]
    differing = {
        name: value
        for name, value in choices.items()
        if any(other.get(name) != value for other in sibling_choices)
    }
    return differing | run.spec.overrides


def _get_choices(run: Run) -> dict[str, Any]:
    spec = run.spec
    choices = {
        "preset": spec.preset,
        "modalities": ",".join(spec.modalities),
        "test_on": spec.test_on,
        "debias": spec.objective and spec.objective.name,
        "debias_on": ",".join(spec.debias_on),
        "tuned": bool(spec.tuned),
        **{f"{stream}_features": schema.get("name") for stream, schema in run.manifest.features.items()},
        **{f"{role} state": component.object_digest[-8:] for role, component in spec.components.items()},
    }
    return {name: value for name, value in choices.items() if value}
