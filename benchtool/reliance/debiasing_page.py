"""The tables, plot and page that compare debiasing methods."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from benchtool import files
from benchtool.digests import compute_digest
from benchtool.reliance.debiasing_text import (
    JsonObject,
    build_debiasing_headline,
    get_method_descriptions,
    get_term_definitions,
)
from benchtool.report.formatting import (
    describe_interval_method,
    format_change,
    format_metric_name,
    format_score,
    get_display_scale,
)
from benchtool.report.table_files import write_table_files
from benchtool.report.tables import ReportTable, flatten_change

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DEBIASING_PAGE_VERSION = 3
"""Increment it when the page or the plot changes, so that a stored page is written again."""


def _get_columns(comparison: JsonObject) -> dict[str, tuple[str, str]]:
    """The title of each figure, and the metric whose number format it has."""
    metric = comparison["headline"]
    columns = {
        "overall": (f"overall {format_metric_name(metric)}", metric),
        "ood": (f"OOD {format_metric_name(metric)}", metric),
        **{name: (name.replace("_", " "), "accuracy") for name in ("aligned", "conflicting", "worst_group")},
        "gap": ("partial r", "corr") if comparison["of_scores"] else ("gap", "accuracy"),
    }
    return {name: column for name, column in columns.items() if name in comparison["methods"][0]}


def build_debiasing_tables(comparison: JsonObject) -> list[ReportTable]:
    """Each method's scores, and their changes from plain training."""
    columns, methods = _get_columns(comparison), comparison["methods"]
    header = ["method", *(title for title, _ in columns.values())]
    score_rows = [
        [
            row["method"],
            *(format_score(metric, row[name]["score"]) for name, (_, metric) in columns.items()),
            row["verdict"] or "",
        ]
        for row in methods
    ]
    change_rows = [
        [
            row["method"],
            *(format_change(metric, row[name]["change"]) for name, (_, metric) in columns.items()),
        ]
        for row in methods[1:]
    ]
    cue_names = ", ".join(comparison["debias_on"])
    caption = f"{comparison['model']} on {comparison['dataset']}, trained against {cue_names}"
    score_records = [
        {"method": row["method"], "metric": comparison["headline"]}
        | {name: row[name]["score"] for name in columns}
        | {"verdict": row["verdict"]}
        for row in methods
    ]
    change_records = [
        {"method": row["method"], "metric": comparison["headline"]}
        | {key: value for name in columns for key, value in flatten_change(name, row[name]["change"]).items()}
        for row in methods[1:]
    ]
    return [
        ReportTable([*header, "verdict"], score_rows, caption, records=score_records),
        ReportTable(header, change_rows, "Change from plain training", records=change_records),
    ]


def build_debiasing_legend(comparison: JsonObject) -> list[str]:
    """One sentence for each method and each term of the tables."""
    definitions = (*get_method_descriptions(comparison).items(), *get_term_definitions(comparison).items())
    return [f"{term}: {definition}." for term, definition in definitions]


def describe_intervals(comparison: JsonObject) -> str:
    method = describe_interval_method(comparison)
    return f"Paired 95% intervals on {comparison['tested']:,} test items, from {method}."


def plot_debiasing(comparison: JsonObject) -> "Figure":
    """A panel for each score. A bar is the paired interval of the change, so it is read against the line."""
    from benchtool.report import plots

    columns, rows = (
        {name: column for name, column in _get_columns(comparison).items() if name != "gap"},
        comparison["methods"],
    )
    colors = {"helps": plots.GOOD, "helps, at a cost": plots.DOUBT, "worse": plots.BAD, None: plots.INK}
    # With two panels in a row, the text is legible on a phone.
    grid_row_count, grid_column_count = (len(columns) + 1) // 2, min(len(columns), 2)
    with plots.create_figure(5.6, grid_row_count * (0.8 + 0.28 * len(rows))) as figure:
        panels = list(figure.subplots(grid_row_count, grid_column_count, sharey=True, squeeze=False).flat)
        if len(panels) > len(columns):
            panels.pop().remove()
        for panel, (name, (title, metric)) in zip(panels, columns.items(), strict=True):
            scale, plain_score = get_display_scale(metric), rows[0][name]["score"]
            panel.axvline(scale * plain_score, color=plots.FAINT, linewidth=0.8, linestyle="--")
            for index, row in enumerate(rows):
                color = colors.get(row["verdict"], plots.FAINT)
                if change := row[name]["change"]:
                    panel.plot(
                        [scale * (plain_score + end) for end in change["interval"]],
                        [index, index],
                        color=color,
                    )
                panel.plot(scale * row[name]["score"], index, "o", color=color)
            panel.set_xlabel(
                f"{title} accuracy" if name in ("aligned", "conflicting", "worst_group") else title
            )
        accuracy_panels = [
            panel for panel, (_, metric) in zip(panels, columns.values(), strict=True) if metric != "mae"
        ]
        limits = [end for panel in accuracy_panels for end in panel.get_xlim()]
        # On one scale, a loss in one panel is comparable with a gain in another.
        for panel in accuracy_panels:
            panel.set_xlim(max(min(limits) - 1, -3), min(max(limits) + 1, 103))
        labels = [row["method"] + (f" ({row['verdict']})" if row["verdict"] else "") for row in rows]
        panels[0].set_yticks(range(len(rows)), labels)
        panels[0].set_ylim(len(rows) - 0.5, -0.5)
    return figure


def write_debiasing_report(comparison: JsonObject, output_directory: Path) -> dict[str, Path]:
    """Write the page, the tables and the plot, and return their paths by format."""
    run_digest = compute_digest([row["run"] for row in comparison["methods"]], comparison["seeds"])[:8]
    model_name = comparison["model"].rpartition(":")[2]
    stem = files.escape_filename(f"debias-{comparison['dataset']}-{model_name}-{run_digest}")
    paths = {"html": output_directory / f"{stem}.html"}
    score_table, change_table = build_debiasing_tables(comparison)
    legend, interval_note = " ".join(build_debiasing_legend(comparison)), describe_intervals(comparison)
    file_tables = {
        "scores": [replace(score_table, caption=f"{score_table.caption}. {legend}")],
        "changes": [replace(change_table, caption=f"{change_table.caption}. {interval_note}")],
    }
    paths |= write_table_files(paths["html"], file_tables)
    paths["plot"] = output_directory / f"{stem}.pdf"
    # Plotting takes seconds, so the page records a digest of its content and is redrawn when that changes.
    content_digest = compute_digest(comparison, DEBIASING_PAGE_VERSION)
    if not all(map(Path.is_file, paths.values())) or content_digest not in files.read_text(paths["html"]):
        from benchtool.report.page import write_page
        from benchtool.report.plots import encode_inline_image, save_pdf

        figure = plot_debiasing(comparison)
        save_pdf(figure, paths["plot"])
        write_page(
            paths["html"],
            "debiasing.html",
            comparison=comparison,
            headline=build_debiasing_headline(comparison),
            paths=paths.values(),
            method_descriptions=get_method_descriptions(comparison),
            term_definitions=get_term_definitions(comparison),
            score_table=score_table,
            change_table=change_table,
            interval_note=interval_note,
            plot_url=encode_inline_image(figure),
            content_digest=content_digest,
        )
    return paths
