"""The results of the commands that train, score and compare."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchtool.datasets.corpus import Corpus
from benchtool.evaluation.event_files import write_event_files
from benchtool.evaluation.figures import load_scored_run
from benchtool.evaluation.search import Trial, select_best_trial
from benchtool.report.formatting import format_difference, format_metric_name, format_score_with_interval
from benchtool.result import Result
from benchtool.runs.run import Run
from benchtool.runs.service import load_predictions

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from benchtool.scoring.pooled import PooledPredictions


class _ScoredResult(Result):
    figures: dict[str, Any]
    """The keys that docs/models.md lists."""

    @property
    def metrics(self) -> dict[str, float]:
        return self.figures["metrics"]

    def _get_predictions(self) -> "PooledPredictions":
        raise NotImplementedError

    def predictions(self) -> "pd.DataFrame":
        """A row for each test item and seed: its label, prediction and fold, and each class's probability."""
        import pandas as pd

        pooled = self._get_predictions()
        return pd.DataFrame([row for seed in pooled.seeds for row in pooled.to_rows(seed)])

    def describe(self) -> str:
        metric = self.figures["headline"]
        score = format_score_with_interval(metric, self.metrics[metric], self.figures["intervals"][metric])
        return f"{format_metric_name(metric)} {score} on {self.figures['tested']:,} items"

    def to_rows(self) -> list[dict[str, Any]]:
        figures = self.figures
        return [
            {"metric": name, "score": value, "std": figures["std"][name]}
            | dict(zip(("low", "high"), figures["intervals"][name], strict=True))
            | ({"ood": figures["metrics_ood"][name]} if "metrics_ood" in figures else {})
            | ({"balanced": figures["metrics_balanced"][name]} if "metrics_balanced" in figures else {})
            | {baseline: scores[name] for baseline, scores in figures.get("floors", {}).items()}
            for name, value in self.metrics.items()
        ]


@dataclass(frozen=True, repr=False)
class Evaluation(_ScoredResult):
    run: Run
    figures: dict[str, Any]
    superseded: str | None = None
    """Why the run no longer matches its data or its code, if it does not."""

    @cached_property
    def pooled(self) -> "PooledPredictions":
        return load_predictions(self.run, self.figures["seeds"])

    @cached_property
    def extended_pooled(self) -> "PooledPredictions":
        """`pooled`, with the shortcut-only baseline and the balanced part where they apply."""
        return load_scored_run(self.run, self.figures["seeds"]).pooled

    @property
    def optimistic_score(self) -> float | None:
        """The headline metric with each fit's epoch chosen on its test items. Needs `best_epoch_on_test`."""
        return self.figures.get("metrics_optimistic", {}).get(self.figures["headline"])

    def _get_predictions(self) -> "PooledPredictions":
        return self.pooled

    def describe(self) -> str:
        return f"{self.run.spec.model.name} on {self.run.spec.dataset}, {super().describe()}"

    def plots(self) -> "dict[str, Figure]":
        """The score with its interval, the learning curves, and for classes the confusion matrix."""
        from benchtool.evaluation.plots import plot_run

        return {plot.name: plot.figure for plot in plot_run(self.run, self.figures)}

    def plot(self) -> "Figure":
        """The score with its interval."""
        return self.plots()["scores"]

    def write_tensorboard(self, log_directory: str | Path) -> Path:
        """Write the stored loss and validation curves as TensorBoard event files. Returns their directory."""
        return write_event_files(self.run, self.figures["seeds"], Path(log_directory))

    def to_dict(self) -> dict[str, Any]:
        return self.run.to_json() | self.figures | {"superseded": self.superseded}


@dataclass(frozen=True, repr=False)
class Score(_ScoredResult):
    corpus: Corpus
    figures: dict[str, Any]
    pooled: "PooledPredictions"
    run: Run | None = None
    """Set if the predictions were stored under a name."""

    def _get_predictions(self) -> "PooledPredictions":
        return self.pooled

    def to_dict(self) -> dict[str, Any]:
        return self.corpus.summary() | self.figures | {"run": self.run and self.run.name}


@dataclass(frozen=True, repr=False)
class Comparison(Result):
    reference: Run
    pairs: list[dict[str, Any]]
    superseded: dict[str, str] = field(default_factory=dict)
    """The runs that no longer match their data or their code, with the reason."""

    def describe(self) -> str:
        metric = self.pairs[0]["headline"]
        differences = "; ".join(
            f"{pair['run']} {format_difference(metric, pair['difference'])} (p {pair['p_holm']:.3f})"
            for pair in self.pairs
        )
        return f"{format_metric_name(metric)} against {self.reference.name}: {differences}"

    def to_rows(self) -> list[dict[str, Any]]:
        return [
            {
                "run": pair["run"],
                "metric": name,
                "reference": pair["reference_metrics"][name],
                "score": pair["metrics"][name],
            }
            | {
                "difference": change["difference"],
                "low": change["interval"][0],
                "high": change["interval"][1],
                "p": change["p"],
            }
            for pair in self.pairs
            for name, change in pair["differences"].items()
        ]

    def to_dict(self) -> dict[str, Any]:
        summary = asdict(self.reference.manifest.summary)
        return {key: summary[key] for key in ("dataset", "source", "n", "total", "coverage")} | {
            "reference": self.reference.name,
            "comparisons": self.pairs,
            "superseded": self.superseded,
        }


@dataclass(frozen=True, repr=False)
class Tuning(Result):
    corpus: Corpus
    path: Path
    preset: str
    trials: list[list[Trial]]
    """For each fold, its trials: `settings` and `valid_loss`, which is None if training diverged."""

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def best(self) -> list[Trial]:
        return [select_best_trial(fold) for fold in self.trials]

    def describe(self) -> str:
        return f"{self.name}, {len(self.trials[0])} trials in each of {len(self.trials)} fold(s)"

    def to_rows(self) -> list[dict[str, Any]]:
        return [
            {
                "fold": fold_number,
                "trial": trial_number,
                **trial["settings"],
                "valid_loss": trial["valid_loss"],
            }
            for fold_number, fold in enumerate(self.trials, 1)
            for trial_number, trial in enumerate(fold, 1)
        ]

    def to_dict(self) -> dict[str, Any]:
        details = {"tuning": self.name, "preset": self.preset, "best": self.best, "trials": self.trials}
        return self.corpus.summary() | details
