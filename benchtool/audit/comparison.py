"""Audit a single corpus, or compare a cleaned corpus with its source on the same ids."""

from dataclasses import replace

import numpy as np

from benchtool.audit.checks import CheckResults, run_checks
from benchtool.audit.overview import SOURCE_SIZE_KEY
from benchtool.audit.recovery import ModelInput
from benchtool.audit.remains import find_remaining_columns, get_media_inputs, is_label_alias
from benchtool.audit.results import REMOVED_REASON, AuditResult
from benchtool.audit.traces import measure_traces
from benchtool.cues.check import CheckInputs
from benchtool.cues.clips import ClipMeasurements
from benchtool.cues.columns import MEDIA_PATH
from benchtool.cues.cue import CueMeasurement
from benchtool.cues.finding import Finding, build_skipped_finding
from benchtool.datasets.corpus import Corpus
from benchtool.datasets.duplicates import compute_effective_count

LABEL_ALIAS_NOTE = (
    "It determines the label, so predicting it from the items is the task itself, not residual leakage."
)


def audit_corpus(corpus: Corpus, inputs: CheckInputs) -> AuditResult:
    """Return the audit of `corpus`."""
    results = run_checks(corpus, inputs)
    flagged_names = [finding.name for finding in results.findings if finding.is_fault]
    stream_traces = (
        measure_traces(inputs.clips, None, results.grouping.identities)
        if isinstance(inputs.clips, ClipMeasurements)
        else []
    )
    audit = _build_result(corpus, results, results.findings, flagged_names)
    return replace(audit, traces=list(stream_traces))


def audit_cleaned_corpus(
    corpus: Corpus, inputs: CheckInputs, source: Corpus, source_inputs: CheckInputs
) -> AuditResult:
    """Return the audit of the cleaned `corpus`, compared with `source` on the same ids.

    `source` must contain every id of `corpus`.
    """
    source_results, source_clips = run_checks(source, source_inputs), source_inputs.clips
    row_by_id = {item.id: row for row, item in enumerate(source.utterances)}
    source_rows = np.array([row_by_id[item.id] for item in corpus.utterances])
    subset_clips = (
        source_clips.select_rows(source_rows) if isinstance(source_clips, ClipMeasurements) else source_clips
    )
    source_subset = replace(source, utterances=[source.utterances[row] for row in source_rows])
    # The grouping column is selected on the full source, regardless of the size of the cleaned subset.
    group_column = source_results.grouping.unit
    has_multiple_groups = (
        group_column is not None and compute_effective_count(group_column.cells.codes[source_rows]) >= 2
    )
    inputs = replace(inputs, group_by=source_results.group_by if has_multiple_groups else "none")
    covers_source = np.array_equal(source_rows, np.arange(len(source)))
    subset_results = (
        source_results
        if covers_source
        else run_checks(source_subset, replace(source_inputs, clips=subset_clips, group_by=inputs.group_by))
    )
    cleaned_results = run_checks(replace(corpus, raw=source_subset, groups=source.groups), inputs)

    pairs = [
        _pair_findings(
            before, subset_results.get_finding(before.name), cleaned_results.get_finding(before.name)
        )
        for before in source_results.findings
    ]
    source_findings = [replace(before, from_source=True) for before, _ in pairs]
    findings = [after for _, after in pairs]
    findings += [
        finding
        for finding in cleaned_results.findings
        if finding.p is not None and source_results.get_finding(finding.name) is None
    ]
    identity_values = {column.name.lower(): column.cells for column in cleaned_results.grouping.identities}
    dropped_cues, label_aliases = [], {}
    for before, after in pairs:
        if (
            after.verdict != "removed"
            or before.kind != "metadata"
            or before.name not in subset_results.measurements
        ):
            continue
        if before.name in identity_values:
            # Use the same categories as the trace table, so that both report the same score.
            dropped_cues.append(CueMeasurement(before, np.arange(len(corpus)), identity_values[before.name]))
        elif before.verdict == "shortcut" and is_label_alias(
            source_results.measurements[before.name], source_results.target
        ):
            label_aliases[before.name] = replace(after, notes=[LABEL_ALIAS_NOTE])
        elif before.verdict in ("shortcut", "weak"):
            dropped_cues.append(subset_results.measurements[before.name])
    word_inputs = (
        {"words": ModelInput(*cleaned_results.content_views["words"])}
        if "words" in cleaned_results.content_views
        else {}
    )
    remaining_findings = find_remaining_columns(
        dropped_cues, get_media_inputs(inputs.clips) | word_inputs, cleaned_results.target
    )
    findings = [(remaining_findings | label_aliases).get(finding.name, finding) for finding in findings]

    stream_traces = []
    if isinstance(subset_clips, ClipMeasurements) and isinstance(inputs.clips, ClipMeasurements):
        stream_traces = list(measure_traces(subset_clips, inputs.clips, cleaned_results.grouping.identities))
    flagged_names = [
        finding.name for finding in source_results.findings if finding.is_fault and finding.kind == "metadata"
    ]
    flagged_names += [
        finding.name
        for finding in findings
        if finding.is_fault or finding.is_doubtful or SOURCE_SIZE_KEY in finding.details
    ]
    audit = _build_result(corpus, cleaned_results, findings, flagged_names)
    return replace(audit, before=source_findings, traces=stream_traces)


def _pair_findings(full: Finding, subset: Finding | None, after: Finding | None) -> tuple[Finding, Finding]:
    """Return a cue's (before, after) findings.

    `full` is measured on all source items, `subset` on the source items that were cleaned,
    and `after` on the cleaned items.
    """
    if after is None or (after.p is None and full.p is not None and full.kind == "metadata"):
        if full.kind != "metadata" and full.name != MEDIA_PATH:
            return full, build_skipped_finding(
                full.name, full.kind, full.about, "the cue is absent from the cleaned set"
            )
        return full, Finding(full.name, full.kind, full.about, "removed", REMOVED_REASON, from_source=True)
    before = full if after.n in (None, full.n) else subset or full
    if full.verdict == "shortcut" and before.verdict == after.verdict == "inconclusive":
        note = (
            f"It is a shortcut in the source's {full.n:,} items, "
            f"and these {after.n:,} are too few to detect it."
        )
        after = replace(after, notes=[note, *after.notes], details=after.details | {SOURCE_SIZE_KEY: full.n})
    return before, after


def _build_result(
    corpus: Corpus, results: CheckResults, findings: list[Finding], flagged_names: list[str]
) -> AuditResult:
    return AuditResult(
        corpus, findings, group_by=results.group_by, remedies=results.measure_remedies(flagged_names)
    )
