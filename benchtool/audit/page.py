"""Write the audit's reports: an HTML page with plots, and tables in Markdown, LaTeX and CSV."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchtool.audit import answer, summary
from benchtool.audit.overview import SHORTCUT_DEFINITION
from benchtool.audit.plots import plot_loudness, select_plotted_pairs
from benchtool.audit.ranking import VERDICT_STYLES, rank_findings
from benchtool.audit.results import AuditResult, build_audit_headline
from benchtool.audit.summary import (
    build_main_table,
    build_remedy_table,
    build_trace_table,
    format_estimate,
    format_p_value,
    format_statistic,
)
from benchtool.cues.clips import ClipMeasurements
from benchtool.cues.descriptions import describe_cue
from benchtool.cues.finding import Finding
from benchtool.datasets.corpus import Corpus
from benchtool.report import plots
from benchtool.report.page import write_page
from benchtool.report.table_files import write_table_files


def write_reports(
    audit: AuditResult, clips: Sequence[tuple[Corpus, ClipMeasurements | str]], page_path: Path
) -> AuditResult:
    """Write the page `page_path` and its table files. Returns `audit` with their paths in `reports`.

    `clips` holds the clip measurements of the audited corpus, followed by those of its source, if any.
    """
    main_table, trace_table, remedy_table = (
        build_main_table(audit),
        build_trace_table(audit),
        build_remedy_table(audit),
    )
    table_paths = write_table_files(
        page_path, {"cues": [main_table], "traces": [trace_table], "remedies": [remedy_table]}
    )
    audit = replace(audit, reports={"html": page_path, **table_paths})
    versions_with_envelopes = [
        (corpus, measurements)
        for corpus, measurements in clips[::-1]
        if isinstance(measurements, ClipMeasurements) and not np.isnan(measurements.signals["envelope"]).all()
    ]
    pairs = rank_findings(audit.findings, audit.before)
    figures = {
        "cues": audit.plot() if select_plotted_pairs(pairs) else None,
        "loudness": plot_loudness(versions_with_envelopes) if versions_with_envelopes else None,
    }
    write_page(
        page_path,
        "audit.html",
        corpus=audit.corpus,
        audit=audit,
        headline=build_audit_headline(audit),
        pairs=pairs,
        verdict_styles=VERDICT_STYLES,
        summary=summary,
        shortcut_definition=SHORTCUT_DEFINITION,
        overview_lists=audit.overview.build_lists(),
        card_numbers={after.name: number for number, (_, after) in enumerate(pairs, 1)},
        describe_cue=describe_cue,
        main_table=main_table,
        trace_table=trace_table,
        remedy_table=remedy_table,
        describe_score=_describe_score,
        answer=answer,
        plots=plots.publish_plots(figures, page_path),
    )
    return audit


def _describe_score(finding: Finding) -> str:
    """Return the score, p-value and test statistic of `finding` as prose, or "" if it has no score."""
    if finding.score is None or finding.interval is None:
        return ""
    score = format_estimate([finding.score, *finding.interval])
    if finding.accuracy is None:
        text = f"The predictions of a model trained on this cue alone have a label correlation of {score}"
    else:
        text = (
            f"A model trained on this cue alone has a held-out accuracy of {finding.accuracy:.0%}, against "
            f"{finding.majority:.0%} for the majority class. Its balanced accuracy is {score}"
        )
    text += f", on {finding.n:,} items. Corrected p: {format_p_value(finding.p)} ({finding.test})."
    statistic = format_statistic(finding, verbose=True)
    return f"{text} {statistic}." if statistic else text
