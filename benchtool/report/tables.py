"""Tables for papers and READMEs. Cells are plain text, and stay text in Markdown and LaTeX."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

Rows = Sequence[Sequence[str]]
Record = Mapping[str, Any]
"""One row of a CSV: unrounded numbers and plain text, by column name."""

_NUMERIC_CELL = re.compile(r"(?:[\d\s.,%()\[\]<>+±−–/×*-]|(?<=\d)[ex]| to | of )*")
_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
_MINUS_SIGN = re.compile(r"(?<![^\s(\[])-(?=\d+\.\d)")
_LATEX_ESCAPES = str.maketrans(
    {
        **{char: f"\\{char}" for char in "&%$#_{}"},
        # After a row's closing \\, a bare [ or * would be read as part of that command.
        **{char: f"{{{char}}}" for char in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "×": r"$\times$",
        "−": "$-$",
        "→": r"$\rightarrow$",
        "≥": r"$\geq$",
        "≤": r"$\leq$",
        "†": r"$^\dagger$",
    }
)


class Bold(str):
    """A cell that is set in bold."""


@dataclass(frozen=True)
class ReportTable:
    """A table of formatted cells, for the terminal, a page, Markdown or LaTeX."""

    header: Sequence[str]
    rows: Rows
    caption: str = ""
    group_starts: tuple[int, ...] = ()
    """The index of the first row of each row group after the first. A horizontal rule precedes it."""
    records: Sequence[Record] = ()
    """The values behind `rows`, for the table's CSV."""

    @property
    def numeric_columns(self) -> list[bool]:
        """For each column, whether it is right-aligned."""
        return find_numeric_columns(self.header, self.rows)

    @property
    def row_groups(self) -> list[Rows]:
        bounds = (0, *self.group_starts, len(self.rows))
        return [self.rows[start:end] for start, end in pairwise(bounds)]

    def to_markdown(self) -> str:
        return format_markdown_table(self.header, self.rows, self.caption)

    def to_latex(self, label: str = "") -> str:
        return format_latex_table(self.header, self.rows, self.caption, label, self.group_starts)


def assemble_table(
    columns: Sequence[str],
    row_groups: Sequence[Sequence[Mapping[str, str]]],
    caption: str,
    records: Sequence[Record],
) -> ReportTable:
    """A table of rows whose cells are keyed by column name. Empty columns and empty groups are omitted."""
    rows = [row for group in row_groups for row in group]
    header = [column for column in columns if any(row.get(column) for row in rows)]
    group_ends = tuple(accumulate(len(group) for group in row_groups if group))
    cells = [[row.get(column, "") for column in header] for row in rows]
    return ReportTable(header, cells, caption, group_ends[:-1], records)


def flatten_interval(name: str, interval: Sequence[float] | None) -> dict[str, float | None]:
    """The record fields NAME_low and NAME_high."""
    return dict(zip((f"{name}_low", f"{name}_high"), interval or (None, None), strict=True))


def flatten_change(name: str, change: Mapping[str, Any]) -> dict[str, float | None]:
    """The result of `Estimate.as_difference` as the record fields NAME, NAME_low, NAME_high and NAME_p."""
    return {
        name: change["difference"],
        **flatten_interval(name, change["interval"]),
        f"{name}_p": change["p"],
    }


def escape_markdown(text: str) -> str:
    """`text` on one line, with Markdown's and HTML's special characters escaped."""
    return _MARKDOWN_SPECIAL.sub(lambda match: f"\\{match[0]}", " ".join(text.split()))


def escape_latex(text: str) -> str:
    """`text` on one line, with LaTeX's special characters escaped."""
    text = _MINUS_SIGN.sub("−", " ".join(text.split()))
    return re.sub(r'"([^"]*)"', r"``\1''", text.translate(_LATEX_ESCAPES))


def find_numeric_columns(header: Sequence[str], rows: Rows) -> list[bool]:
    """For each column, whether all its cells are numeric. The first column never counts as numeric."""
    return [
        column > 0 and all(_NUMERIC_CELL.fullmatch(row[column]) for row in rows)
        for column in range(len(header))
    ]


def format_markdown_table(header: Sequence[str], rows: Rows, caption: str = "") -> str:
    """A GitHub-style table, under its caption."""
    rule = ["---:" if is_numeric else "---" for is_numeric in find_numeric_columns(header, rows)]
    head, *body = (_format_cells(row, escape_markdown, "**{}**") for row in (header, *rows))
    table = "".join(f"| {' | '.join(row)} |\n" for row in (head, rule, *body))
    return f"{escape_markdown(caption)}\n\n{table}" if caption else table


def format_latex_table(
    header: Sequence[str], rows: Rows, caption: str = "", label: str = "", rules: Collection[int] = ()
) -> str:
    """A `table` environment, for a document that loads booktabs. With graphicx too, it is scaled to fit.

    `rules` are the indices of the rows that a horizontal rule precedes.
    """
    alignment = "".join("r" if is_numeric else "l" for is_numeric in find_numeric_columns(header, rows))
    head, *body = (
        " & ".join(_format_cells(row, escape_latex, r"\textbf{{{}}}")) + r" \\" for row in (header, *rows)
    )
    lines = [
        r"\begin{table}[tp]",
        r"\centering",
        r"\small",
        r"\setlength{\tabcolsep}{4pt}",
        r"\setlength{\belowcaptionskip}{4pt}",
        *([rf"\caption{{{escape_latex(caption)}}}"] if caption else []),
        *([rf"\label{{tab:{re.sub(r'[^A-Za-z0-9+]+', '-', label)}}}"] if label else []),
        r"\providecommand{\resizebox}[3]{#3}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        head,
        r"\midrule",
        *("\\midrule\n" * (index in rules) + row for index, row in enumerate(body)),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _format_cells(row: Sequence[str], escape: Callable[[str], str], bold_template: str) -> list[str]:
    return [bold_template.format(escape(cell)) if isinstance(cell, Bold) else escape(cell) for cell in row]
