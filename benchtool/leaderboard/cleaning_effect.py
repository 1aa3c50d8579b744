"""The effect of cleaning: each model's raw, cleaned and balanced scores, side by side."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from benchtool.digests import compute_digest
from benchtool.errors import BenchtoolError, format_list
from benchtool.evaluation.balanced_scores import describe_balanced_items
from benchtool.evaluation.results import Evaluation
from benchtool.leaderboard.board import Board
from benchtool.leaderboard.tables import OPTIMISTIC_LEGEND, QUOTED_LEGEND
from benchtool.report.formatting import (
    abbreviate_modalities,
    describe_interval_method,
    format_difference,
    format_interval,
    format_metric_name,
    format_score,
    format_score_with_interval,
    get_display_scale,
)
from benchtool.report.tables import ReportTable, assemble_table
from benchtool.runs.spec import RunSpec
from benchtool.scoring.pooled import SHORTCUT_BASELINE, PooledPredictions, compare_paired
from benchtool.scoring.uncertainty import compute_intervals
from benchtool.splits.staleness import BALANCED_PART

log = logging.getLogger(__name__)

_FORMS = "raw", "cleaned"
_COLUMNS = (
    *("Model", "Inputs", "Raw", "Cleaned", "Cleaned − raw", "Balanced"),
    *(f"{kind}, {form}" for kind in ("Optimistic", "Quoted") for form in _FORMS),
)


@dataclass(frozen=True)
class CleaningEffect:
    """The runs of one board of a cleaned dataset that also have a run on its source."""

    board: Board
    rows: list[dict[str, Any]]
    """For JSON and CSV. The shortcut-only baseline's row is last, and is the only one with `cues`."""

    @property
    def heading(self) -> str:
        return f"Raw against cleaned: {self.rows[0]['raw_dataset']}, split {self.rows[0]['split']}"

    def to_table(self) -> ReportTable:
        has_baseline = bool(self.rows[-1]["raw_cues"])
        rows = [self._format_row(row) for row in self.rows]
        row_groups = [rows[:-1], rows[-1:]] if has_baseline else [rows]
        return assemble_table(_COLUMNS, row_groups, self._build_caption(), self.rows)

    def _format_row(self, row: dict[str, Any]) -> dict[str, str]:
        metric = self.board.metric
        interval = format_interval(metric, (row["difference_low"], row["difference_high"]))
        cells = {
            "Model": row["model"],
            "Inputs": row["inputs"],
            "Cleaned − raw": f"{format_difference(metric, row['difference'])} {interval}",
        }
        if BALANCED_PART in self.board.rankings:
            bounds = row["balanced_low"], row["balanced_high"]
            cells["Balanced"] = format_score_with_interval(metric, row["balanced"], bounds)
        for form in _FORMS:
            cells[form.capitalize()] = format_score(metric, row[form])
            if (score := row[f"{form}_optimistic"]) is not None:
                cells[f"Optimistic, {form}"] = format_score(metric, score)
            if (score := row[f"{form}_quoted"]) is not None:
                cells[f"Quoted, {form}"] = (
                    f"{get_display_scale(metric) * score:g} ({row[f'{form}_quoted_inputs']})"
                )
        return cells

    def _build_caption(self) -> str:
        figures, first_row, last_row = self.board.reference.figures, self.rows[0], self.rows[-1]
        name = format_metric_name(self.board.metric)
        seed_counts = {count for row in self.rows for count in (row["raw_seeds"], row["cleaned_seeds"])}
        synthetic = " synthetic" * self.board.dataset_summary.synthetic
        sentences = [
            f"{name[0].upper()}{name[1:]} on {first_row['items']:,}{synthetic} test items of "
            f"{first_row['raw_dataset']} (raw) and {first_row['cleaned_dataset']} (cleaned), on equal folds.",
            "One seed." if seed_counts == {1} else "Means over seeds.",
            f"The difference is paired. Brackets: 95% intervals from {describe_interval_method(figures)}.",
        ]
        if BALANCED_PART in self.board.rankings:
            sentences.append(
                f"Balanced is the cleaned run on {describe_balanced_items(figures['balanced'])}."
            )
        for key, legend in (("optimistic", OPTIMISTIC_LEGEND), ("quoted", QUOTED_LEGEND)):
            if any(row[f"{form}_{key}"] is not None for row in self.rows for form in _FORMS):
                sentences.append(legend)
        if last_row["raw_cues"]:
            sentences.append(
                f"The shortcut-only baseline sees {last_row['raw_cues']} when raw, and "
                f"{last_row['cleaned_cues']} when cleaned."
            )
        return " ".join(sentences)


def find_cleaning_effects(boards: Sequence[Board]) -> list[CleaningEffect]:
    """Pair each current run on a cleaned dataset with the run of the same configuration on its source."""
    current = [board for board in boards if not board.reference.superseded]
    runs = {
        (evaluation.run.spec.dataset, _compute_configuration_digest(evaluation.run.spec)): evaluation
        for board in current
        for evaluation in board.evaluations
    }
    reference_figures = {
        evaluation.run.name: board.get_reference_figures(evaluation)
        for board in current
        for evaluation in board.evaluations
    }
    effects = []
    for board in current:
        pairs = [
            (board.entries[index][0], raw, cleaned)
            for index in board.get_ranked_indices()
            if (source_name := (cleaned := board.evaluations[index]).run.manifest.summary.cleaned_from)
            and (raw := runs.get((source_name, _compute_configuration_digest(cleaned.run.spec))))
        ]
        if rows := list(_build_rows(pairs, reference_figures)):
            effects.append(CleaningEffect(board, rows))
    return effects


def _build_rows(
    pairs: Sequence[tuple[str, Evaluation, Evaluation]], reference_figures: Mapping[str, Mapping[str, Any]]
) -> Iterator[dict[str, Any]]:
    baseline_pairs = []
    for title, raw, cleaned in pairs:
        try:
            row = _compare_forms(raw, cleaned, "prediction")
        except BenchtoolError as error:
            log.warning("%s is left out of the comparison of raw and cleaned. %s", title, error)
            continue
        inputs = abbreviate_modalities(cleaned.run.spec.modalities)
        yield {"model": title, "inputs": inputs, **row, "raw_cues": "", "cleaned_cues": ""} | {
            f"{form}_{key}": value
            for form, evaluation in zip(_FORMS, (raw, cleaned), strict=True)
            for key, value in reference_figures[evaluation.run.name].items()
        }
        if raw.figures["shortcut_cues"] and cleaned.figures["shortcut_cues"]:
            baseline_pairs.append((raw, cleaned))
    if baseline_pairs:
        raw, cleaned = max(baseline_pairs, key=lambda pair: len(pair[0].figures["shortcut_cues"]))
        yield {
            "model": "baseline: shortcut only",
            "inputs": "cues",
            **_compare_forms(raw, cleaned, SHORTCUT_BASELINE),
            "raw_cues": format_list(raw.figures["shortcut_cues"], 30),
            "cleaned_cues": format_list(cleaned.figures["shortcut_cues"], 30),
            **{f"{form}_{key}": None for form in _FORMS for key in reference_figures[raw.run.name]},
        }


def _compare_forms(raw: Evaluation, cleaned: Evaluation, column: str) -> dict[str, Any]:
    """The scores of the predictions in `column`, on the items that both runs test."""

    def select_column(pooled: PooledPredictions) -> PooledPredictions:
        return replace(pooled, columns={"prediction": pooled.columns[column]})

    comparison = compare_paired(
        select_column(raw.extended_pooled),
        select_column(cleaned.extended_pooled),
        (raw.run.name, cleaned.run.name),
    )
    metric, pooled = comparison["headline"], cleaned.extended_pooled
    balanced: list[float | None] = [None] * 3
    if BALANCED_PART in pooled.parts:
        estimates = pooled.items.estimate_metrics(pooled.columns[column], pooled.parts[BALANCED_PART])
        balanced = [estimates[metric].value, *compute_intervals(estimates)[metric]]
    return {
        "metric": metric,
        "raw": comparison["reference_metrics"][metric],
        "cleaned": comparison["metrics"][metric],
        "difference": comparison["difference"],
        **dict(zip(("difference_low", "difference_high"), comparison["interval"], strict=True)),
        "p": comparison["p"],
        **dict(zip(("balanced", "balanced_low", "balanced_high"), balanced, strict=True)),
        "items": comparison["items"],
        "raw_seeds": len(raw.extended_pooled.columns[column]),
        "cleaned_seeds": len(pooled.columns[column]),
        "raw_dataset": raw.run.spec.dataset,
        "cleaned_dataset": cleaned.run.spec.dataset,
        "split": cleaned.run.spec.split,
    }


def _compute_configuration_digest(spec: RunSpec) -> str:
    """Equal for runs that differ only in their dataset, or in settings that do not change the model."""
    ignored_names = "require_clips", "best_epoch_on_test"
    overrides = {name: value for name, value in spec.overrides.items() if name not in ignored_names}
    components = {role: (part.name, part.object_digest) for role, part in spec.components.items()}
    inputs = spec.split, spec.modalities, spec.test_on, spec.debias_on
    return compute_digest(inputs, components, spec.preset, overrides, bool(spec.tuned))
