"""The audit's recommendations: key notes and the next commands to run."""

import shlex
from typing import NamedTuple

from benchtool.audit.results import AuditResult
from benchtool.cues.finding import Finding
from benchtool.datasets.readers import READERS

MAX_STEPS = 3


class Step(NamedTuple):
    """A recommended action. `command` is empty if no benchtool command performs it."""

    reason: str
    command: str = ""
    requires_action: bool = True


def list_key_notes(audit: AuditResult) -> list[str]:
    """Return the notes on faults, recoverable columns, label-coding fields, shifts and overlaps."""
    notes = [
        f"{finding.name}: {finding.notes[0]}"
        for verdict in ("fault", "remains")
        for finding in audit.overview.select_findings(verdict)
        if finding.notes
    ]
    notes += [
        f"{finding.display_name}: The label follows {finding.details['field']}."
        for finding in _filter_by_verdict(audit, "shortcut")
        if "field" in finding.details
    ]
    shifted_findings = [
        finding
        for finding in _filter_by_verdict(audit, "shortcut") + _filter_by_verdict(audit, "content")
        if "shift" in finding.details
    ]
    shifted_findings.sort(
        key=lambda finding: finding.details["by_part"]["test"][0] - finding.details["by_part"]["train"][0]
    )
    duplicate_findings = [finding for finding in audit.findings if "same_recording" in finding.details]
    return [
        *notes,
        *(f"{finding.name}: {finding.details['shift']}" for finding in shifted_findings),
        *(finding.notes[0] for finding in duplicate_findings),
        *(
            f"{finding.name} is not ruled out: {finding.reason}."
            for finding in _filter_by_verdict(audit, "inconclusive")
            if finding.reason
        ),
    ]


def list_next_steps(audit: AuditResult) -> list[Step]:
    """Return up to `MAX_STEPS` distinct steps, in descending order of priority."""
    corpus, quoted_name = audit.corpus, shlex.quote(audit.corpus.name)
    steps = [choose_step(audit, finding) for finding in _filter_by_verdict(audit, "fault")]
    for kind in ("media", "metadata", "leak", "inherent"):
        steps += [
            choose_step(audit, finding)
            for finding in _filter_by_verdict(audit, "shortcut")
            if finding.kind == kind
        ][:1]
    steps = [step for step in steps if step.requires_action]
    if corpus.cleaned_from and any(
        finding.kind in ("inherent", "media") for finding in _filter_by_verdict(audit, "weak")
    ):
        steps.append(_build_balance_step(audit))
    speaker_column = corpus.groups.speaker
    if speaker_column and any(
        finding.name == speaker_column and finding.verdict in ("shortcut", "remains")
        for finding in audit.findings
    ):
        steps.append(build_held_out_step(audit, speaker_column))
    if audit.balanced_split:
        command = f"benchtool evaluate {quoted_name} --split {audit.balanced_split} --model ridge"
        steps = [
            Step("Test on the balanced split", command),
            *(step for step in steps if step != _build_balance_step(audit)),
        ]
    has_features = any("features" in finding.details for finding in audit.findings)
    if not audit.list_cue_names("fault") and (
        has_features or any(item.text or item.clip for item in corpus.utterances)
    ):
        steps.append(_choose_training_step(audit))
    return list({step.command or step.reason: step for step in steps}.values())[:MAX_STEPS]


def choose_step(audit: AuditResult, finding: Finding) -> Step:
    """Return the recommended step for `finding`."""
    corpus, quoted_name = audit.corpus, shlex.quote(audit.corpus.name)
    has_clips = any(item.clip for item in corpus.utterances)
    if finding.name == "transcript_mismatch":
        return Step("Correct the table's transcripts or media paths, and rerun the audit")
    if finding.verdict == "fault" and finding.kind == "content":
        feature_set = finding.details["features"]
        if feature_set == "source":
            return Step("Use features from a model that was not trained on this dataset's labels")
        return Step(
            "Remove those features", f"benchtool features {quoted_name} --remove {shlex.quote(feature_set)}"
        )
    if finding.verdict == "fault":
        return Step("Delete one row of each pair that has the same recording, and rerun the audit")
    if finding.kind == "content":
        return Step(
            "Keep it: it may be the task itself. Check the evidence for confounds, such as names or topics",
            requires_action=False,
        )
    if finding.kind == "bookkeeping":
        return Step(
            "Keep ids and file names out of the model's input, and shuffle the rows before splitting",
            requires_action=False,
        )
    if finding.kind == "leak":
        group_column = corpus.groups.unit if finding.name == "split_overlap" else None
        if group_column:
            return build_held_out_step(audit, group_column)
        return Step("Keep duplicates in one part", f"benchtool split folds {quoted_name}")
    if finding.kind == "inherent" or (corpus.cleaned_from and finding.kind == "media"):
        if not any(remedy.cue == finding.name for remedy in audit.remedies):
            return Step(
                f"Remove {finding.name} from the data: it nearly determines the label, "
                "so no test set can be balanced on it"
            )
        return _build_balance_step(audit)
    if corpus.cleaned_from or (corpus.source.reader in READERS and not has_clips):
        return Step(
            "Keep the column out of the model's input, as the built-in models do", requires_action=False
        )
    return Step(
        "Cut the clips and drop the columns" if has_clips else "Drop the columns",
        f"benchtool clean {quoted_name}",
    )


def _choose_training_step(audit: AuditResult) -> Step:
    """Return a `debias` step for the strongest persistent cue, or an `evaluate` step if there is none."""
    quoted_name = shlex.quote(audit.corpus.name)
    persistent_cues = [
        finding.name for finding in _filter_by_verdict(audit, "shortcut") if finding.kind == "inherent"
    ]
    persistent_cues += [cue for cue in audit.list_cue_names("remains") if cue in audit.corpus.groups]
    if not persistent_cues:
        return Step("Train a baseline model", f"benchtool evaluate {quoted_name} --model ridge")
    command = f"benchtool debias {quoted_name} --model ridge --on {shlex.quote(persistent_cues[0])}"
    return Step(f"Train against {persistent_cues[0]}", command)


def _build_balance_step(audit: AuditResult) -> Step:
    command = f"benchtool split balance {shlex.quote(audit.corpus.name)}"
    return Step("Select test items among which no cue predicts the label", command)


def build_held_out_step(audit: AuditResult, column: str) -> Step:
    command = f"benchtool split folds {shlex.quote(audit.corpus.name)} --group-by {shlex.quote(column)}"
    return Step(f"Test on unseen values of {column}", command)


def _filter_by_verdict(audit: AuditResult, verdict: str) -> list[Finding]:
    """Return the findings with `verdict`, in descending order of effect size."""
    return sorted(
        (finding for finding in audit.findings if finding.verdict == verdict),
        key=lambda finding: -(finding.effect or 0),
    )
