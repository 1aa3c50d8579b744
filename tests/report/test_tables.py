import html
import re

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from benchtool.report.tables import (
    escape_latex,
    find_numeric_columns,
    format_latex_table,
    format_markdown_table,
)


@given(st.text("ab1 _*`|<>&[]()\\$~#!-\n", max_size=20))
def test_markdown_cell_round_trips_through_renderer(cell):
    page = (
        MarkdownIt()
        .enable(["table", "strikethrough"])
        .render(format_markdown_table(["a", "b"], [[cell, "x"]]))
    )
    first, second = re.findall(r"<td>(.*)</td>", page)
    assert (html.unescape(first), second) == (" ".join(cell.split()), "x")


def test_latex_escapes_text_and_right_aligns_numbers():
    table = format_latex_table(["cue", "F1"], [["[50% & _] \\input{x}", "0.5 ± 0.1"]], 'The "best" #1')
    assert r"{[}50\% \& \_{]} \textbackslash{}input\{x\} & 0.5 $\pm$ 0.1 \\" in table
    assert r"\caption{The ``best'' \#1}" in table and r"\begin{tabular}{lr}" in table


def test_latex_has_minus_signs_only_in_negative_numbers():
    assert (
        escape_latex("-7.6 [-9.1, 0.2] 0.6-0.7 1e-9 a-1.0") == "$-$7.6 {[}$-$9.1, 0.2{]} 0.6-0.7 1e-9 a-1.0"
    )


def test_numeric_columns_are_detected():
    row = ["1", "<1e-99", "-0.1 (-0.2 to 0.3)", "-", "48 kHz", "to"]
    assert find_numeric_columns(row, [row]) == [False, True, True, True, False, False]
