"""`Board`: the runs that were tested on the same items, ranked together with their baselines."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from benchtool.digests import compute_digest
from benchtool.errors import format_list
from benchtool.evaluation.results import Evaluation
from benchtool.leaderboard.quoted import Quote
from benchtool.report.formatting import (
    describe_inputs,
    format_baseline_inputs,
    format_difference,
    format_interval,
    format_metric_name,
    format_score,
)
from benchtool.runs.manifest import DatasetSummary
from benchtool.scoring.pooled import BASELINES, SHORTCUT_BASELINE, PooledPredictions
from benchtool.scoring.ranking import RankEntry, rank_runs
from benchtool.splits.staleness import BALANCED_PART

_PART_PREFIXES = {"test": "", "test_ood": "Out of distribution: ", BALANCED_PART: "On the balanced items: "}


class Baseline(NamedTuple):
    title: str
    inputs: str
    predictions: PooledPredictions


@dataclass(frozen=True)
class Board:
    entries: list[tuple[str, Evaluation]]
    """Each row's title and result, unsorted."""
    quotes: list[Quote] = field(default_factory=list)
    shared_overrides: dict[str, Any] = field(default_factory=dict)
    """The settings that the titles omit, because every row has them."""
    nearest_quotes: dict[str, dict[str, Quote]] = field(default_factory=dict)
    """By run name and test part, the quote that is shown in that run's row."""

    @cached_property
    def evaluations(self) -> list[Evaluation]:
        return [evaluation for _, evaluation in self.entries]

    @cached_property
    def reference(self) -> Evaluation:
        """The run that describes the test items: if possible, one that was trained on the same dataset."""
        return min(self.evaluations, key=lambda evaluation: bool(evaluation.run.spec.test_on))

    @property
    def dataset_summary(self) -> DatasetSummary:
        return self.reference.run.manifest.summary

    @property
    def metric(self) -> str:
        """The metric that runs are ranked by."""
        return self.reference.figures["headline"]

    @property
    def heading(self) -> str:
        spec = self.reference.run.spec
        return f"{spec.test_on or spec.dataset}, split {spec.split}"

    @property
    def has_mixed_presets(self) -> bool:
        return len({evaluation.run.spec.preset for evaluation in self.evaluations}) > 1

    @cached_property
    def shortcut_reference(self) -> Evaluation:
        """The run whose shortcut-only baseline sees the most cues. That of a text model reads no clip."""
        return max(self.evaluations, key=lambda evaluation: len(evaluation.figures["shortcut_cues"]))

    @cached_property
    def baselines(self) -> list[Baseline]:
        """The distinct baselines, except those that a run of the board is itself.

        Runs on different features have different ones. There is one shortcut-only baseline.
        """
        baselines: dict[str, Baseline] = {}
        own_keys = {_get_baseline_key(run.figures["own_baseline"], run) for run in self.evaluations}
        for run_title, evaluation in self.entries:
            pooled = evaluation.extended_pooled
            for name in (name for name in BASELINES if name in pooled.columns):
                if _get_baseline_key(name, evaluation) in own_keys or (
                    name == SHORTCUT_BASELINE and evaluation is not self.shortcut_reference
                ):
                    continue
                title = name.replace("_", " ")
                inputs = format_baseline_inputs(name, evaluation.run.spec.modalities)
                if any((other.title, other.inputs) == (title, inputs) for other in baselines.values()):
                    title = f"{title}, as for {run_title}"
                first_seed = pooled.columns[name][0]
                baselines.setdefault(
                    compute_digest(name, inputs, first_seed.round(4).tolist()),
                    Baseline(title, inputs, replace(pooled, columns={"prediction": [first_seed]})),
                )
        return list(baselines.values())

    @cached_property
    def rankings(self) -> dict[str, list[RankEntry]]:
        """For each test part, the `RankEntry` of each of `entries` and then of each of `baselines`."""
        runs = [evaluation.extended_pooled for evaluation in self.evaluations]
        baselines = [baseline.predictions for baseline in self.baselines]
        return {
            part: rank_runs(runs, baselines, part)
            for part in _PART_PREFIXES
            if all(part in run.parts for run in runs)
        }

    @cached_property
    def display_names(self) -> list[str]:
        """The entries' titles. A duplicate title is qualified by the run's inputs and preset."""
        titles, names = [title for title, _ in self.entries], []
        for title, evaluation in self.entries:
            qualifiers = [describe_inputs(evaluation.to_dict())]
            if self.has_mixed_presets and evaluation.run.spec.preset:
                qualifiers.append(evaluation.run.spec.preset)
            names.append(f"{title} ({', '.join(qualifiers)})" if titles.count(title) > 1 else title)
        return names

    def get_nearest_quote(self, evaluation: Evaluation, part: str = "test") -> Quote | None:
        """None unless the quote has the metric that the runs are ranked by."""
        quote = self.nearest_quotes.get(evaluation.run.name, {}).get(part)
        return quote if quote and self.metric in quote.figures else None

    def get_reference_figures(self, evaluation: Evaluation, part: str = "test") -> dict[str, Any]:
        """The run's optimistic score, and the nearest figure of a paper. A missing value is None."""
        quote = self.get_nearest_quote(evaluation, part)
        return {
            "optimistic": evaluation.optimistic_score if part == "test" else None,
            "quoted": quote and quote.get_value(self.metric),
            "quoted_title": quote and quote.title,
            "quoted_inputs": quote and quote.inputs,
        }

    def get_ranked_indices(self, part: str = "test") -> list[int]:
        """The indices of `entries`, from the best score to the worst."""
        return sorted(range(len(self.entries)), key=lambda index: -self.rankings[part][index].signed_score)

    def list_ranked_run_names(self, part: str) -> list[str]:
        return [self.evaluations[index].run.name for index in self.get_ranked_indices(part)]

    def get_ranked_baselines(self, part: str) -> list[tuple[Baseline, int]]:
        """The baselines with their indices in `rankings`, from the best score to the worst."""
        pairs = ((baseline, index) for index, baseline in enumerate(self.baselines, len(self.entries)))
        return sorted(pairs, key=lambda pair: -self.rankings[part][pair[1]].signed_score)

    def is_winner(self, index: int, part: str) -> bool:
        """Whether no run and no baseline has a better score on `part` than the entry `index`."""
        rankings = self.rankings[part]
        return rankings[index].signed_score >= max(ranking.signed_score for ranking in rankings) - 1e-12

    @property
    def conclusion(self) -> str:
        """The best run, the runs that are tied with it, and whether it beats the baselines."""
        prefix = "These runs are superseded. " if self.reference.superseded else ""
        return prefix + " ".join(_PART_PREFIXES[part] + self._describe_part(part) for part in self.rankings)

    def _describe_part(self, part: str) -> str:
        rankings, metric = self.rankings[part], self.metric
        best_index, *other_indices = self.get_ranked_indices(part)
        best, best_evaluation = rankings[best_index], self.evaluations[best_index]
        names = [f'"{name}"' if "," in name else name for name in self.display_names]
        text = (
            f"{names[best_index]} {'ranks first, with' if other_indices else 'has'} "
            f"{format_metric_name(metric)} {format_score(metric, best.metrics[metric])} "
            f"{format_interval(metric, best.interval)}"
        )
        if tied_names := [names[index] for index in other_indices if rankings[index].is_tied]:
            are_all_tied = len(tied_names) == len(other_indices) > 1
            tied_runs = "any other run" if are_all_tied else format_list(tied_names, 3)
            text += f", but is not significantly different from {tied_runs}"
        elif other_indices:
            text += f", and beats {'every other run' if other_indices[1:] else names[other_indices[0]]}"
        if self.baselines:
            baseline, baseline_index = self.get_ranked_baselines(part)[0]
            ranking = rankings[baseline_index]
            if ranking.is_tied:
                relation = "is not significantly different from"
            else:
                relation = "beats" if best.signed_score > ranking.signed_score else "loses to"
            text += (
                f". It {relation} the best baseline, {baseline.title}: a difference of "
                f"{format_difference(metric, ranking.difference)} "
                f"{format_interval(metric, ranking.difference_interval)}"
            )
        if part != "test":
            return f"{text}."
        if shortcuts := best_evaluation.run.manifest.shortcuts:
            text += f". Its inputs include shortcuts: {format_list(shortcuts)}"
        if cue_names := best_evaluation.figures["relies"]:
            text += f". It relies on {format_list(cue_names, 3)}"
        return f"{text}."


def _get_baseline_key(name: str | None, evaluation: Evaluation) -> str:
    """Equal for the baselines `name` of runs that read the same features."""
    streams = {"majority": (), "text_probe": ("text",)}.get(name or "", ("text", "audio", "video", "speech"))
    return compute_digest(name, [evaluation.run.manifest.features.get(stream) for stream in streams])
