"""Writing a leaderboard as HTML, Markdown, LaTeX, CSV and PDF plots."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from benchtool import __version__, files
from benchtool.digests import compute_digest
from benchtool.errors import BenchtoolError
from benchtool.leaderboard.audio_gain import build_audio_table
from benchtool.leaderboard.board import Board
from benchtool.leaderboard.cleaning_effect import CleaningEffect
from benchtool.leaderboard.tables import build_details_table, build_score_tables
from benchtool.report.index import INDEX_FILE
from benchtool.report.table_files import write_csv_files
from benchtool.report.tables import Record, ReportTable, escape_markdown

_LATEX_PREAMBLE = "% Needs \\usepackage{booktabs}. With graphicx too, a wide table is scaled to fit.\n"
_SUFFIXES = {"html": "html", "markdown": "md", "latex": "tex"}
_TABLE_KINDS = {"test": "scores", "test_ood": "ood"}


class _PagePlot(NamedTuple):
    caption: str
    data_url: str
    pdf_path: str
    """Relative to the page."""


def write_leaderboard(
    boards: Sequence[Board], effects: Sequence[CleaningEffect], title: str, output_directory: Path, name: str
) -> dict[str, Path]:
    """Write the page, its tables and its plots. Return the paths of the page and the tables, by format."""
    from benchtool.report.page import write_index, write_page

    stem = files.escape_filename(name)
    paths = {file_format: output_directory / f"{stem}.{suffix}" for file_format, suffix in _SUFFIXES.items()}
    if paths["html"].name == INDEX_FILE:
        raise BenchtoolError(
            "name must not be 'index', which is reserved for the page that lists all reports."
        )
    board_tables = [_build_tables(board) for board in boards]
    markdown, latex = [f"# {escape_markdown(title)}\n"], [_LATEX_PREAMBLE]
    for index, effect in enumerate(effects):
        markdown += [f"## {escape_markdown(effect.heading)}\n", effect.to_table().to_markdown()]
        latex.append(effect.to_table().to_latex(f"{name}-cleaning" + (f"-{index + 1}" if index else "")))
    for index, board in enumerate(boards):
        markdown.append(f"## {escape_markdown(board.heading)}\n\n{escape_markdown(board.conclusion)}\n")
        label = f"{name}-{index + 1}" if index else name
        for kind, table in board_tables[index].items():
            label_suffix = "" if kind == "scores" else f"-{kind}"
            markdown.append(table.to_markdown())
            latex.append(table.to_latex(label + label_suffix))
    files.write_text(paths["markdown"], "\n".join(markdown))
    files.write_text(paths["latex"], "\n".join(latex))
    csv_paths = write_csv_files(paths["html"], _collect_records(boards, board_tables, effects))
    paths |= {"csv" if key == "cleaning_csv" else key: path for key, path in csv_paths.items()}

    # Plotting takes seconds, so the page records a digest of its content and is redrawn when that changes.
    results = [evaluation.to_dict() for board in boards for evaluation in board.evaluations]
    audit_pages = {
        result["run"]: page_name
        for result in results
        if (output_directory / (page_name := f"model-audit-{result['run']}.html")).is_file()
    }
    content_digest = compute_digest(markdown, results, audit_pages, list(paths), __version__)
    plot_directory = output_directory / f"{stem}-plots"
    if (
        plot_directory.is_dir()
        and paths["html"].is_file()
        and content_digest in files.read_text(paths["html"])
    ):
        write_index(output_directory)
    else:
        page_plots = _write_plots(boards, plot_directory)
        write_page(
            paths["html"],
            "leaderboard.html",
            heading=title,
            boards=boards,
            sections=list(zip(boards, board_tables, page_plots, strict=True)),
            effects=effects,
            audit_pages=audit_pages,
            table_paths=list(paths.values()),
            content_digest=content_digest,
        )
    return paths


def _build_tables(board: Board) -> dict[str, ReportTable]:
    """The board's non-empty tables, by kind."""
    tables = {_TABLE_KINDS[part]: table for part, table in build_score_tables(board).items()}
    tables |= {"audio": build_audio_table(board), "details": build_details_table(board)}
    return {kind: table for kind, table in tables.items() if table.rows}


def _collect_records(
    boards: Sequence[Board],
    board_tables: Sequence[Mapping[str, ReportTable]],
    effects: Sequence[CleaningEffect],
) -> dict[str, list[Record]]:
    """The records of every kind of table. Those of a board begin with the fields that identify it."""
    records: dict[str, list[Record]] = {kind: [] for kind in ("scores", "ood", "audio", "details")}
    for number, (board, tables) in enumerate(zip(boards, board_tables, strict=True), 1):
        spec, reason = board.reference.run.spec, board.reference.superseded
        board_fields = {
            "table": number,
            "dataset": spec.test_on or spec.dataset,
            "split": spec.split,
            "status": f"Superseded: {reason}" if reason else "current",
        }
        for kind, table in tables.items():
            records[kind] += [{**board_fields, **record} for record in table.records]
    return {"cleaning": [row for effect in effects for row in effect.rows], **records}


def _write_plots(boards: Sequence[Board], plot_directory: Path) -> list[list[_PagePlot]]:
    """Write each board's plots, then delete the PDFs that benchtool wrote for plots that no longer exist."""
    from benchtool.leaderboard.plots import plot_boards
    from benchtool.report.plots import encode_inline_image, remove_generated_pdf, save_pdf

    stale_paths = set(files.list_finished_files(plot_directory, ".pdf"))
    page_plots: list[list[_PagePlot]] = [[] for _ in boards]
    for index, plot in plot_boards(boards):
        path = save_pdf(plot.figure, plot_directory / f"{files.escape_filename(plot.name)}.pdf")
        stale_paths.discard(path)
        page_plots[index].append(
            _PagePlot(plot.caption, encode_inline_image(plot.figure), f"{plot_directory.name}/{path.name}")
        )
    for path in stale_paths:
        remove_generated_pdf(path)
    return page_plots
