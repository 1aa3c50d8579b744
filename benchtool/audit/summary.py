"""Format an audit as text and tables for the terminal, HTML, Markdown and LaTeX."""

from collections import defaultdict
from collections.abc import Sequence

from benchtool.audit import records
from benchtool.audit.ranking import VERDICT_DESCRIPTIONS, is_source_cue, rank_findings
from benchtool.audit.results import AuditResult
from benchtool.cues.descriptions import describe_cue
from benchtool.cues.finding import CONSTANT, Finding, format_cue_name
from benchtool.report.tables import ReportTable


def format_row_name(before: Finding | None, after: Finding) -> str:
    return format_cue_name(after.name, is_source_cue(before, after))


def list_constant_cues(audit: AuditResult) -> list[str]:
    """Return the cues that `rank_findings` omits because they are constant before and after cleaning."""
    ranked_names = {after.name for _, after in rank_findings(audit.findings, audit.before)}
    return [
        finding.name
        for finding in audit.findings
        if finding.test == CONSTANT and finding.name not in ranked_names
    ]


def get_term_definitions(audit: AuditResult) -> dict[str, str]:
    """Return the definition of each term of the main table."""
    task = audit.corpus.task
    definitions = {
        "Score": f"cross-validated {_describe_score(audit)}. The range is its 95% confidence interval",
        "Gain": "the score between two classes at a time, minus 0.5"
        if len(task.classes) > 2
        else "the score minus chance",
        "p": "the p-value, Holm-corrected for the number of cues",
    }
    if len(task.classes) == 2:
        definitions["AUC"] = "area under the ROC curve (chance 0.50)"
    if audit.before is None:
        definitions["Statistic"] = (
            "chi-square (chi2) with its degrees of freedom (df) and Cramér's V or phi; AUC; or Spearman's rho"
        )
    if audit.before is not None or any(finding.from_source for finding in audit.findings):
        source_adjective = "uncut" if any(item.clip for item in audit.corpus.utterances) else "original"
        definitions["(source)" if audit.before is None else "Before, (source)"] = (
            f"measured on the {source_adjective} {audit.corpus.cleaned_from}, not on the cleaned items"
        )
    return definitions


def describe_overview_scores(audit: AuditResult) -> str:
    """Return the definition of the numbers in the overview's lists."""
    return f"Score: {_describe_score(audit)}."


def format_short_score(finding: Finding) -> str:
    return "" if finding.score is None else f"{finding.score:.2f}"


def _describe_score(audit: AuditResult) -> str:
    chance = next((finding.chance for finding in audit.findings if finding.chance), 0)
    metric = "balanced accuracy (mean recall)" if audit.corpus.task.is_classification else "correlation"
    return f"{metric} of a model that sees only the cue; chance is {chance:.2f}"


def get_verdict_descriptions(audit: AuditResult) -> dict[str, str]:
    """Return the description of each verdict that occurs in `audit`."""
    verdicts = {finding.verdict for finding in (*audit.findings, *(audit.before or ()))}
    return {
        verdict: description for verdict, description in VERDICT_DESCRIPTIONS.items() if verdict in verdicts
    }


def format_legend(audit: AuditResult) -> str:
    """Return the legend of the main table: its terms, its verdicts, and the meaning of each shortcut."""
    cue_descriptions = {
        finding.name: describe_cue(finding.name, finding.kind) for finding in audit.overview.detected
    }
    definitions = [
        *get_term_definitions(audit).items(),
        *((f'"{verdict}"', description) for verdict, description in get_verdict_descriptions(audit).items()),
        *cue_descriptions.items(),
    ]
    sentences = [f"{term}: {definition}." for term, definition in definitions if definition]
    return " ".join([*sentences, describe_coverage(audit)]).strip()


def describe_coverage(audit: AuditResult) -> str:
    """Return the sentences on which items and cues the main table covers."""
    sentences = []
    if audit.before is not None:
        sentences.append("A retained cue is measured on the same items before and after cleaning.")
    clip_count = next((finding.n for finding in audit.findings if finding.name == "media_format"), None)
    if clip_count and clip_count < len(audit.corpus):
        sentences.append(
            f"Media cues are measured on the {clip_count:,} of {len(audit.corpus):,} items with a clip."
        )
    if constant_cues := list_constant_cues(audit):
        sentences.append(f"Constant, and therefore clear: {', '.join(constant_cues)}.")
    if audit.group_by:
        sentences.append(f"Tests and folds are grouped by {audit.group_by}.")
    return " ".join(sentences)


def build_main_table(audit: AuditResult) -> ReportTable:
    """Return a table with one row per pair from `rank_findings`."""
    corpus = audit.corpus
    coverage_text = f"{corpus.coverage} {'synthetic ' * corpus.synthetic}items"
    caption = f"Shortcuts in {corpus.name} ({coverage_text}). {format_legend(audit)}"
    if audit.before is None:
        rows = [
            [
                finding.display_name,
                finding.verdict,
                _format_score(finding),
                "-" if finding.effect is None else f"{finding.effect:+.3f}",
                format_p_value(finding.p),
                format_statistic(finding),
            ]
            for _, finding in rank_findings(audit.findings, audit.before)
        ]
        header = ["Cue", "Verdict", "Score (95%)", "Gain", "p", "Statistic"]
        return ReportTable(header, rows, caption, records=records.list_cue_records(audit))
    is_binary = len(corpus.task.classes) == 2
    rows = [
        [
            format_row_name(before, after),
            f"{after.n or (before and before.n) or 0:,}",
            before.verdict if before else "-",
            _format_score(before),
            after.verdict,
            _format_score(after),
            *[_format_auc_change(before, after)] * is_binary,
        ]
        for before, after in rank_findings(audit.findings, audit.before)
    ]
    header = ["Cue", "Items", "Before", "Score before", "After", "Score after", *["AUC"] * is_binary]
    return ReportTable(header, rows, caption, records=records.list_cue_records(audit))


def build_trace_table(audit: AuditResult) -> ReportTable:
    has_source = audit.before is not None
    rows = [
        [
            trace.origin,
            trace.stream,
            f"{trace.n:,}",
            f"{trace.chance:.2f}",
            format_estimate(trace.raw),
            *[format_estimate(trace.cleaned)] * has_source,
        ]
        for trace in audit.traces
    ]
    header = [
        "Target",
        "Input",
        "Clips",
        "Chance",
        *(["Before", "After"] if has_source else ["Score (95%)"]),
    ]
    caption = "Prediction of a clip's origin from its sound and frames (balanced accuracy)"
    return ReportTable(header, rows, caption, records=records.list_trace_records(audit))


def build_remedy_table(audit: AuditResult) -> ReportTable:
    rows = []
    for remedy in audit.remedies:
        remedy_name = f"{'hold out' if remedy.method == 'held_out' else 'balance on'} {remedy.cue}"
        for probe_name, baseline_score in remedy.without.items():
            leading_cells = (
                [remedy_name, f"{remedy.n:,}"] if probe_name == next(iter(remedy.without)) else ["", ""]
            )
            model_input = "the cue" if probe_name == "cue" else probe_name
            rows.append(
                [
                    *leading_cells,
                    model_input,
                    format_estimate(baseline_score),
                    format_estimate(remedy.with_remedy[probe_name]),
                ]
            )
    caption = (
        f"Remedies for cues that cannot be dropped: the {_get_metric_name(audit)} of a linear model (probe) "
        "without and with each. Holding out tests each group on a model that was not trained on it. "
        "Balancing selects test items among which the cue is independent of the label."
    )
    header = ["Remedy", "Test items", "Probe input", "Without", "With"]
    return ReportTable(header, rows, caption, records=records.list_remedy_records(audit))


def list_finding_notes(audit: AuditResult) -> list[str]:
    """Return the findings' notes, including the values at which a weak cue is strongly predictive."""
    lines = []
    for finding in audit.findings:
        notes = finding.notes if finding.kind != "metadata" or finding.verdict == "remains" else []
        if finding.kind == "metadata" and "shift" in finding.details:
            notes = [finding.details["shift"]]
        elif finding.verdict == "weak" and finding.kind == "metadata" and "most_lopsided" in finding.details:
            notes = [f"Weak overall, but not in {finding.details['most_lopsided']}."]
        lines += [f"{finding.display_name}: {' '.join(notes)}"] if notes else []
    return lines


def group_skipped_cues(audit: AuditResult) -> dict[str, list[str]]:
    """Return the names of the skipped cues, grouped by reason."""
    names_by_reason = defaultdict(list)
    for finding in audit.findings:
        if finding.verdict == "skipped" and finding.reason:
            names_by_reason[finding.reason].append(finding.name)
    return dict(names_by_reason)


def format_statistic(finding: Finding, verbose: bool = False) -> str:
    if finding.test == CONSTANT:
        return "" if verbose else "constant"
    if finding.chi2 is not None:
        association = f"V {finding.cramers_v:.2f}" if finding.phi is None else f"phi {finding.phi:.3f}"
        sample_clause = f" (on {finding.chi2_n:,} items, excluding sparse categories)" * (
            finding.chi2_n != finding.n
        )
        return f"chi2 {finding.chi2:.1f}, df {finding.df}, {association}{sample_clause * verbose}"
    if finding.auc is not None and finding.auc_interval:
        return f"AUC {finding.auc:.3f} ({finding.auc_interval[0]:.2f}-{finding.auc_interval[1]:.2f})"
    return "" if finding.rho is None else f"rho {finding.rho:+.2f}"


def format_estimate(estimate: Sequence[float] | None) -> str:
    """Format [value, low, high] as '0.65 (0.61-0.69)', and None as '-'."""
    if estimate is None:
        return "-"
    value, low, high = estimate
    return f"{value:.2f} ({low:.2f}{' to ' if low < 0 else '-'}{high:.2f})"


def format_p_value(p_value: float | None) -> str:
    if p_value is None:
        return "-"
    if p_value < 1e-99:
        return "<1e-99"
    return f"{p_value:.0e}" if p_value < 0.001 else f"{p_value:.3f}"


def _format_score(finding: Finding | None) -> str:
    return format_estimate(
        [finding.score, *finding.interval]
        if finding and finding.score is not None and finding.interval
        else None
    )


def _format_auc_change(before: Finding | None, after: Finding) -> str:
    return " to ".join(
        f"{finding.auc:.2f}" for finding in (before, after) if finding and finding.auc is not None
    )


def _get_metric_name(audit: AuditResult) -> str:
    return "balanced accuracy" if audit.corpus.task.is_classification else "correlation"
