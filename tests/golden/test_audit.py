"""The audit's output, by version. If the test fails, increment AUDIT_VERSION and add its values."""

import re

import numpy as np
import pandas as pd
import pytest

from benchtool.audit.service import AUDIT_VERSION, audit_shortcuts

EXPECTED_FINDINGS = {
    3: {
        "studio": ["shortcut", 0.8914, 0.4482, 0.0],
        "rating": ["inconclusive", 0.6215, 0.2099, 0.0574],
        "rating_spelling": ["inconclusive", 0.5438, 0.1, 0.1118],
        "row_order": ["inconclusive", 0.567, 0.1569, 0.9105],
        "text_length": ["inconclusive", 0.4727, 0.0897, 1.0],
        "words": ["inconclusive", 0.4921, 0.091, 0.6706],
    }
}
"""The verdict, score, upper bound of the effect size and uncorrected p-value of each measured cue."""
EXPECTED_REPORT_FIGURES = {3: ["0.89", "0.83", "0.95", "0.391", "73.3", "0.782"]}
"""The decimal numbers in the Markdown report's row for `studio`."""


def test_findings_and_report_match_their_version(tmp_path):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=120)
    table = {
        "text": [" ".join(f"w{word}" for word in rng.integers(30, size=rng.integers(4, 9))) for _ in labels],
        "label": labels,
        "studio": np.array(["north", "south"])[labels ^ (rng.random(120) < 0.15)],
        "rating": (0.4 * labels + rng.normal(size=120)).round(2),
    }
    pd.DataFrame(table).to_csv(path := tmp_path / "golden.csv", index=False)
    audit = audit_shortcuts(path, media=False, workdir=tmp_path / "workspace")

    findings = {
        finding.name: [finding.verdict, finding.score, finding.effect_interval[1], finding.p_raw]
        for finding in audit.findings
        if finding.effect
    }
    assert findings == {
        name: pytest.approx(values, abs=0.005) for name, values in EXPECTED_FINDINGS[AUDIT_VERSION].items()
    }
    row = re.search(r"(?m)^\|\W*studio.*", audit.reports["markdown"].read_text())[0]
    assert re.findall(r"\d+\.\d+", row) == EXPECTED_REPORT_FIGURES[AUDIT_VERSION]
