"""Writing a page's tables to files beside it: Markdown, LaTeX, and a CSV for each kind of table."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from benchtool import files
from benchtool.datasets.tables import write_table
from benchtool.report.tables import Record, ReportTable


def write_table_files(page_path: Path, tables: Mapping[str, Sequence[ReportTable]]) -> dict[str, Path]:
    """Write `tables`, which are grouped by kind, in every format. Tables without rows are omitted.

    Returns the paths under 'markdown', 'latex' and 'KIND_csv'. The LaTeX label is 'tab:STEM-KIND', followed
    by the table's number from the second table of a kind on.
    """
    labelled_tables = {
        f"{page_path.stem}-{kind}" + f"-{number}" * (number > 1): table
        for kind, kind_tables in tables.items()
        for number, table in enumerate((table for table in kind_tables if table.rows), 1)
    }
    paths = {"markdown": page_path.with_suffix(".md"), "latex": page_path.with_suffix(".tex")}
    files.write_text(paths["markdown"], "\n".join(table.to_markdown() for table in labelled_tables.values()))
    files.write_text(
        paths["latex"], "\n".join(table.to_latex(label) for label, table in labelled_tables.items())
    )
    records = {
        kind: [record for table in kind_tables for record in table.records]
        for kind, kind_tables in tables.items()
    }
    return paths | write_csv_files(page_path, records)


def write_csv_files(page_path: Path, records: Mapping[str, Sequence[Record]]) -> dict[str, Path]:
    """Write STEM-KIND.csv for each kind in `records`, or delete it if that kind has no records.

    Returns the paths under 'KIND_csv'. A missing, None or non-finite value is an empty cell.
    """
    paths = {}
    for kind, kind_records in records.items():
        path = page_path.with_name(f"{page_path.stem}-{kind}.csv")
        if kind_records:
            columns = list(dict.fromkeys(column for record in kind_records for column in record))
            rows = [[record.get(column) for column in columns] for record in kind_records]
            write_table(path, columns, files.to_json_value(rows))
            paths[f"{kind}_csv"] = path
        else:
            path.unlink(missing_ok=True)
    return paths
