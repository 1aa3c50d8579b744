"""A board's tables: the scores on each test part, and each run's size and reliance."""

from typing import Any

from benchtool.datasets.stream import MODALITIES
from benchtool.errors import format_list
from benchtool.evaluation.balanced_scores import describe_balanced_items
from benchtool.evaluation.results import Evaluation
from benchtool.leaderboard.board import Board
from benchtool.leaderboard.quoted import Quote
from benchtool.report.formatting import (
    describe_inputs,
    describe_interval_method,
    format_interval,
    format_metric_name,
    format_p_value,
    format_score,
    format_score_with_interval,
    format_score_with_std,
)
from benchtool.report.tables import Bold, ReportTable, assemble_table, flatten_interval
from benchtool.scoring.ranking import SIGNIFICANCE_LEVEL, RankEntry
from benchtool.scoring.unanswered import describe_unanswered
from benchtool.splits.staleness import BALANCED_PART

TIE_MARKER = "†"
OPTIMISTIC_LEGEND = (
    "Optimistic is the score with each fit's epoch chosen on its own test items. It is biased upwards, and "
    "only shows how much that protocol adds."
)
QUOTED_LEGEND = (
    "Quoted is the paper's own figure for the nearest configuration of the same model, or of the one that "
    "it substitutes for, with its inputs in brackets."
)

_METRIC_COLUMNS = {
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "macro_f1": "Macro F1",
    "acc7": "Acc7",
    "acc2": "Acc2",
    "acc2_has0": "Acc2 has0",
    "acc2_non0": "Acc2 non0",
    "f1_has0": "F1 has0",
    "f1_non0": "F1 non0",
    "mae": "MAE",
    "corr": "Corr",
}

Row = dict[str, str]
"""Cells by column name."""


def build_score_tables(board: Board) -> dict[str, ReportTable]:
    """For each test part, a table of the runs, then the baselines, then the quoted scores.

    The scores on the balanced items are columns of the table of `test`.
    """
    return {part: _build_score_table(board, part) for part in board.rankings if part != BALANCED_PART}


def build_details_table(board: Board) -> ReportTable:
    """Each run's parameter count, reliance on modalities and cues, and worst group."""
    run_rows, records = [], []
    for index in board.get_ranked_indices():
        figures = board.evaluations[index].figures
        row = {"Model": board.display_names[index], "Cues": figures["cue_verdict"]}
        if figures["relies"]:
            row["Cues"] = f"relies on {format_list(figures['relies'], 2)}"
        for modality, score_drop in figures["reliance"].items():
            row[f"Drop, {modality} shuffled"] = format_score(board.metric, score_drop)
        if figures["parameters"]:
            row["Parameters"] = f"{figures['parameters']:,}"
        if worst_group := figures["worst_group"]:
            score = format_score(worst_group["metric"], worst_group["score"])
            row["Worst group"] = f"{worst_group['group']}: {worst_group['metric']} {score}"
        run_rows.append(row)
        records.append(
            {"kind": "run", "model": board.display_names[index], "parameters": figures["parameters"] or None}
            | {f"drop_{modality}_shuffled": figures["reliance"].get(modality) for modality in MODALITIES}
            | {f"worst_{key}": (worst_group or {}).get(key) for key in ("group", "metric", "score")}
            | {"cue_verdict": figures["cue_verdict"], "relies": ", ".join(figures["relies"])}
            | {"run": board.evaluations[index].run.name}
        )
    quoted_rows = []
    for quote in (quote for quote in board.quotes if "parameters" in quote.figures):
        parameter_count = int(quote.figures["parameters"])
        quoted_rows.append({"Model": f"quoted: {quote.title}", "Parameters": f"{parameter_count:,}"})
        records.append({"kind": "quoted", "model": quote.title, "parameters": parameter_count})
    shuffle_columns = [f"Drop, {modality} shuffled" for modality in MODALITIES]
    caption = f"{board.heading}. Parameters include the text encoder only if it was trained. "
    if any(evaluation.figures["reliance"] for evaluation in board.evaluations):
        caption += (
            f"Drop is how much worse {format_metric_name(board.metric)} is when a modality is taken from "
            "another test item. "
        )
    caption += (
        'Cues is the model audit\'s verdict: only "clear" rules reliance out. "Inconclusive" means that some '
        "cue has too wide an interval or was not tested; audit-model says which, and why."
    )
    columns = ["Model", "Parameters", *shuffle_columns, "Worst group", "Cues"]
    return assemble_table(columns, [run_rows, quoted_rows], caption, records)


def _build_score_table(board: Board, part: str) -> ReportTable:
    metric_column, rankings = _METRIC_COLUMNS[board.metric], board.rankings[part]
    balanced_rankings = board.rankings.get(BALANCED_PART, []) if part == "test" else []
    balanced_cells = {
        index: _format_balanced_ranking(rankings[index], balanced, board.metric)
        for index, balanced in enumerate(balanced_rankings)
    }
    has_mixed_seed_counts = len(_list_seed_counts(board)) > 1
    run_rows = []
    for index in board.get_ranked_indices(part):
        (title, evaluation), ranking = board.entries[index], rankings[index]
        figures = evaluation.figures
        row = _format_ranking(
            title + _format_constant_fits(evaluation) + _format_unanswered_count(evaluation),
            ranking,
            board.metric,
        ) | {
            "Rank": str(ranking.rank),
            "Inputs": describe_inputs(evaluation.to_dict()),
            "Preset": (evaluation.run.spec.preset or "") if board.has_mixed_presets else "",
            "Seeds": str(len(figures["seeds"])) if has_mixed_seed_counts else "",
            metric_column: format_score_with_std(board.metric, figures, part.removeprefix("test")),
            **balanced_cells.get(index, {}),
        }
        if part == "test" and evaluation.optimistic_score is not None:
            row["Optimistic"] = format_score(board.metric, evaluation.optimistic_score)
        if quote := board.get_nearest_quote(evaluation, part):
            row["Quoted"] = f"{quote.figures[board.metric]} ({quote.inputs})"
        if board.is_winner(index, part):
            row |= {column: Bold(row[column]) for column in ("Model", metric_column)}
        run_rows.append(row)
    baseline_rows = [
        _format_ranking(f"baseline: {baseline.title}", rankings[index], board.metric)
        | {"Inputs": baseline.inputs, **balanced_cells.get(index, {})}
        for baseline, index in board.get_ranked_baselines(part)
    ]
    quoted_rows = [
        {"Model": f"quoted: {quote.title}", "Inputs": quote.inputs}
        | {_METRIC_COLUMNS[name]: cell for name, cell in quote.figures.items()}
        for quote in _list_score_quotes(board, part)
    ]
    leading_columns = ["Rank", "Model", "Inputs", "Preset", "Seeds", metric_column, "95% interval", "p"]
    further_columns = ["Optimistic", "Quoted", "Balanced", "Balanced rank", *_METRIC_COLUMNS.values()]
    columns = list(dict.fromkeys(leading_columns + further_columns))
    legends = [
        legend
        for column, legend in (("Optimistic", OPTIMISTIC_LEGEND), ("Quoted", QUOTED_LEGEND))
        if any(column in row for row in run_rows)
    ]
    caption = " ".join([_build_caption(board, part, bool(quoted_rows)), *legends])
    row_groups = [run_rows, baseline_rows, quoted_rows]
    return assemble_table(columns, row_groups, caption, _build_score_records(board, part))


def _build_score_records(board: Board, part: str) -> list[dict[str, Any]]:
    """The values of `_build_score_table`, in the same order."""
    metric, rankings = board.metric, board.rankings[part]
    balanced_rankings = board.rankings.get(BALANCED_PART) if part == "test" else None

    def build_record(kind: str, title: str, inputs: str, index: int) -> dict[str, Any]:
        ranking = rankings[index]
        record: dict[str, Any] = {"kind": kind, "rank": ranking.rank, "model": title, "inputs": inputs}
        record |= {"metric": metric, "score": ranking.metrics[metric]}
        record |= flatten_interval("score", ranking.interval)
        record |= {"p": ranking.p, "tied_with_best": ranking.is_tied or ranking.rank == 1}
        if balanced_rankings:
            balanced = balanced_rankings[index]
            record |= {"balanced": balanced.metrics[metric], "balanced_rank": balanced.rank}
            record |= flatten_interval("balanced", balanced.interval)
        return record | ranking.metrics

    records = []
    for index in board.get_ranked_indices(part):
        title, evaluation = board.entries[index]
        figures = evaluation.figures
        records.append(
            build_record("run", title, describe_inputs(evaluation.to_dict()), index)
            | {
                "score_std": figures[f"std{part.removeprefix('test')}"][metric],
                "seeds": len(figures["seeds"]),
                **board.get_reference_figures(evaluation, part),
                "constant_fits": figures["constant_fits"],
                "unanswered_count": figures.get("unanswered_count", 0),
                "preset": evaluation.run.spec.preset,
                "run": evaluation.run.name,
            }
        )
    for baseline, index in board.get_ranked_baselines(part):
        records.append(build_record("baseline", baseline.title, baseline.inputs, index))
    for quote in _list_score_quotes(board, part):
        values = {name: quote.get_value(name) for name in quote.figures}
        records.append(
            {"kind": "quoted", "model": quote.title, "inputs": quote.inputs, "metric": metric}
            | {"score": values.get(metric), **values, "footnote": quote.footnote}
        )
    return records


def _list_score_quotes(board: Board, part: str) -> list[Quote]:
    return [quote for quote in board.quotes if quote.part == part and "parameters" not in quote.figures]


def _build_caption(board: Board, part: str, has_quotes: bool) -> str:
    reference, summary, seed_counts = board.reference, board.dataset_summary, _list_seed_counts(board)
    item_count = reference.pooled.parts[part].sum()
    sentences = [f"Superseded: {reference.superseded}."] if reference.superseded else []
    sentences.append(
        f"{board.heading}: {item_count:,} {'' if part == 'test' else 'out-of-distribution '}test items; "
        f"the dataset has {summary.coverage}{' synthetic' if summary.synthetic else ''} items."
    )
    if reference.run.spec.preset and not board.has_mixed_presets:
        sentences.append(f"Preset {reference.run.spec.preset}.")
    if board.shared_overrides:
        settings = ", ".join(f"{name}={value}" for name, value in board.shared_overrides.items())
        sentences.append(f"Settings of every model: {settings}.")
    if any(evaluation.run.spec.preset == "strong" for evaluation in board.evaluations):
        sentences.append("The strong preset is not the papers' setting.")
    seeds = f"{seed_counts[0]} seeds" if len(seed_counts) == 1 else "seeds"
    sentences.append(
        "One seed." if seed_counts == [1] else f"Means over {seeds}, ± their standard deviation."
    )
    sentences.append("Inputs are text (T), audio (A), video (V) and any shortcut.")
    if board.metric == "acc2_non0":
        sentences.append("has0 counts a zero label as positive, and non0 excludes it.")
    interval_method = describe_interval_method(reference.figures)
    sentences.append(f"Ranked by {format_metric_name(board.metric)}, whose interval is {interval_method}.")
    if len(board.rankings[part]) > 1:
        sentences.append(
            "p is from a paired test against the best run, Holm-corrected among the runs; "
            f"{TIE_MARKER} is not significantly different from it (p ≥ {SIGNIFICANCE_LEVEL})."
        )
    if cue_names := board.shortcut_reference.figures["shortcut_cues"]:
        sentences.append(f"The shortcut-only baseline sees only these cues: {format_list(cue_names, 12)}.")
    if part == "test" and BALANCED_PART in board.rankings:
        sentences.append(
            f"Balanced is {format_metric_name(board.metric)}, with its 95% interval, on "
            f"{describe_balanced_items(reference.figures['balanced'])}."
        )
    elif part == "test" and (reason := reference.figures["balanced_reason"]):
        sentences.append(f"No balanced score. {reason}")
    sentences += [
        f"{name}: {sentence}"
        for name, evaluation in zip(board.display_names, board.evaluations, strict=True)
        for sentence in describe_unanswered(evaluation.figures)
    ]
    if has_quotes:
        sentences.append(
            "Quoted rows are the papers' own figures. They come from other features and protocols, and are "
            "not ranked or tested."
        )
    sentences += dict.fromkeys(
        quote.footnote for quote in board.quotes if quote.footnote and quote.part == part
    )
    return " ".join(sentences)


def _list_seed_counts(board: Board) -> list[int]:
    return sorted({len(evaluation.figures["seeds"]) for evaluation in board.evaluations})


def _format_ranking(title: str, ranking: RankEntry, metric: str) -> Row:
    return {
        "Model": f"{title} {TIE_MARKER}" if ranking.is_tied else title,
        "95% interval": format_interval(metric, ranking.interval),
        "p": "" if ranking.p is None else format_p_value(ranking.p),
    } | {
        column: format_score(name, ranking.metrics[name])
        for name, column in _METRIC_COLUMNS.items()
        if name in ranking.metrics
    }


def _format_balanced_ranking(ranking: RankEntry, balanced: RankEntry, metric: str) -> Row:
    row = {"Balanced": format_score_with_interval(metric, balanced.metrics[metric], balanced.interval)}
    if ranking.rank and balanced.rank:
        gain = ranking.rank - balanced.rank
        change = f" ({'up' if gain > 0 else 'down'} {abs(gain)})" if gain else ""
        row["Balanced rank"] = f"{balanced.rank}{change}"
    return row


def _format_unanswered_count(evaluation: Evaluation) -> str:
    count = evaluation.figures.get("unanswered_count")
    return f" ({count:,g} unanswered)" if count else ""


def _format_constant_fits(evaluation: Evaluation) -> str:
    figures = evaluation.figures
    constant_count, fit_count = figures["constant_fits"], figures["folds"] * len(figures["seeds"])
    if not constant_count or evaluation.run.spec.model.name == "majority":
        return ""
    if constant_count == fit_count:
        return " (constant predictions)"
    return f" (constant in {constant_count} of {fit_count} fits)"
