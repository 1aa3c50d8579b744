import math

import numpy as np

from benchtool.report.table_files import write_table_files
from benchtool.report.tables import ReportTable


def test_csv_keeps_text_as_text_and_numbers_as_numbers(tmp_path):
    records = [{"model": '=SUM(1,"2")', "change": np.float64(-0.0125)}, {"model": "b", "p": math.nan}]
    table = ReportTable(["Model"], [["a"], ["b"]], records=records)
    paths = write_table_files(tmp_path / "page-1.5.html", {"scores": [table]})
    assert paths["scores_csv"].name == "page-1.5-scores.csv"
    assert paths["scores_csv"].read_text().splitlines() == [
        "model,change,p",
        '"\'=SUM(1,""2"")",-0.0125,',
        "b,,",
    ]


def test_csv_of_an_empty_table_is_deleted(tmp_path):
    page_path = tmp_path / "page.html"
    paths = write_table_files(page_path, {"scores": [ReportTable(["a"], [["1"]], records=[{"a": 1}])]})
    assert "scores_csv" not in write_table_files(page_path, {"scores": [ReportTable(["a"], [])]})
    assert not paths["scores_csv"].exists()
