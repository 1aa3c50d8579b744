"""The page, tables and plot of a model audit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchtool import __version__, files
from benchtool.counterfactuals.results import Flip
from benchtool.digests import compute_digest
from benchtool.reliance import summary
from benchtool.report.table_files import write_table_files

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

JsonObject = Mapping[str, Any]
_PlotRow = tuple[str, float, Sequence[float], str]
"""A label, an estimate, its interval and its verdict."""

MAX_PLOTTED_CUES = 15
CAUSES_LEGEND = (
    "Each test edits the input, and compares the measure with that for a control edit. Differences are edit "
    "minus control, paired by item, in points or score units. p is corrected for the number of tests."
)

TERMS = {
    "cue": "A property that may predict its label without being the task, such as a laugh track.",
    "counterfactual": "The input is edited, and the model is asked again. Its answers are compared with "
    "those for a control edit. This shows cause, and outranks an association.",
    "association": "The predictions vary with the cue among items of the same label. The cause may be "
    "something that goes with the cue.",
    "relies": "The effect is significant after correction for the number of tests, and is 5 points or more.",
    "clear": "An effect of 10 points or more is ruled out. An inconclusive result rules nothing out.",
}


def plot_model_audit(audit: JsonObject) -> "Figure | None":
    """A panel for each kind of effect, with a 95% interval for each test. None if nothing was tested."""
    from benchtool.report import plots

    def list_cause_rows(is_score: bool) -> list[_PlotRow]:
        scale = 1 if is_score else 100
        return [
            (
                cause["name"],
                scale * cause["difference"],
                [scale * end for end in cause["interval"]],
                cause["verdict"],
            )
            for cause in audit["causes"]
            if cause["is_score"] == is_score
        ]

    scale = 1 if audit["of_scores"] else 100
    association_rows = [
        (
            item["name"],
            scale * item["gap"],
            [scale * end for end in item["interval"]],
            item["association_verdict"],
        )
        for item in audit["findings"]
        if item["interval"] and item["role"] == "cue"
    ]
    association_label = "partial correlation" if audit["of_scores"] else "accuracy gap, in points"
    panels = [
        (title, axis_label, rows)
        for title, axis_label, rows in (
            ("Counterfactual tests", "edit minus control, in score units", list_cause_rows(True)),
            ("Counterfactual tests", "edit minus control, in points", list_cause_rows(False)),
            ("Associations", association_label, association_rows[:MAX_PLOTTED_CUES]),
        )
        if rows
    ]
    if not panels:
        return None
    row_counts = [len(rows) for *_, rows in panels]
    with plots.create_figure(5, 0.9 * len(panels) + 0.22 * sum(row_counts)) as figure:
        all_axes = figure.subplots(
            len(panels), squeeze=False, height_ratios=row_counts, gridspec_kw={"hspace": 0.08}
        )[:, 0]
        for axes, (title, axis_label, rows) in zip(all_axes, panels, strict=True):
            _draw_intervals(axes, rows)
            axes.set(title=title, xlabel=axis_label)
    return figure


def write_audit_report(audit: JsonObject, flips: Sequence[Flip], page_path: Path) -> None:
    """Write the page, and beside it the tables in LaTeX, Markdown and CSV, and the plot as a PDF."""
    verdict_table, causes_table = summary.build_verdict_table(audit), summary.build_causes_table(audit)
    association_tables = summary.build_association_tables(audit)
    association_method = summary.describe_association_method(audit)
    tables = {
        "counterfactuals": [replace(causes_table, caption=f"{causes_table.caption}. {CAUSES_LEGEND}")],
        "associations": [
            replace(table, caption=f"{table.caption}. {association_method}") for table in association_tables
        ],
    }
    table_paths = list(write_table_files(page_path, tables).values())
    has_tables = causes_table.rows or association_tables
    paths = [*table_paths, page_path.with_suffix(".pdf")] if has_tables else table_paths
    # Plotting takes seconds, so the page records a digest of its content and is redrawn when that changes.
    content_digest = compute_digest(audit, flips, [path.name for path in paths], __version__)
    if all(map(Path.is_file, (page_path, *paths))) and content_digest in files.read_text(page_path):
        return
    from benchtool.report import plots
    from benchtool.report.page import write_page

    figure, plot_url = plot_model_audit(audit), None
    if figure:
        plot_url = plots.encode_inline_image(figure)
        plots.save_pdf(figure, page_path.with_suffix(".pdf"))
    else:
        plots.remove_generated_pdf(page_path.with_suffix(".pdf"))
    causes = {cause["name"]: cause for cause in audit["causes"]}
    flip_groups = [(causes[name], list(group)) for name, group in groupby(flips, lambda flip: flip.test)]
    write_page(
        page_path,
        "model_audit.html",
        audit=audit,
        content_digest=content_digest,
        verdict_rows=verdict_table.rows,
        other_verdicts=summary.list_other_verdicts(audit),
        terms=TERMS,
        flip_groups=sorted(flip_groups, key=lambda group: not group[0]["matters"]),
        causes_table=causes_table,
        causal_notes=summary.list_causal_notes(audit),
        association_tables=association_tables,
        association_method=association_method,
        causes_legend=CAUSES_LEGEND,
        plot_url=plot_url,
        paths=paths if figure else table_paths,
    )


def _draw_intervals(axes: "Axes", rows: Sequence[_PlotRow]) -> None:
    from benchtool.report import plots

    colors = {"relies": plots.BAD, "clear": plots.GOOD, "inconclusive": plots.FAINT}
    axes.axvline(0, color=plots.FAINT, linewidth=0.8, linestyle="--")
    for index, (_, estimate, interval, verdict) in enumerate(rows):
        axes.plot(interval, [index, index], color=colors[verdict])
        axes.plot(
            estimate, index, "o", color=colors[verdict], fillstyle="full" if verdict == "relies" else "none"
        )
    axes.set_yticks(range(len(rows)), [plots.truncate_label(label, 24) for label, *_ in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)
