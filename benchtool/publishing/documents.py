"""The documents of a release: its data card, citations and Croissant metadata."""

import datetime
import json
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from benchtool import files
from benchtool.alignment.cuts import Cut
from benchtool.audit.results import AuditResult, build_audit_headline
from benchtool.cleaning.rebuild import ReleaseManifest
from benchtool.cues.finding import Finding
from benchtool.datasets.readers import READERS
from benchtool.datasets.readers.columns import ROLES
from benchtool.datasets.split import PARTS, Split
from benchtool.publishing import card, citations
from benchtool.publishing.croissant import build_croissant_metadata
from benchtool.publishing.publication import Publication
from benchtool.report.formatting import (
    describe_inputs,
    format_metric_name,
    format_score_with_interval,
)
from benchtool.report.tables import escape_markdown, format_markdown_table

Scores = Sequence[Mapping[str, Any]]

_COLUMN_ROLES = (*ROLES, "group")
_FINDING_KEYS = ("name", "kind", "verdict", "n", "score", "interval", "chance", "effect", "p")


def summarize_audit(audit: AuditResult) -> dict[str, list[dict[str, Any]]]:
    """The content of audit.json."""
    return {
        stage: [{key: getattr(finding, key) for key in _FINDING_KEYS} for finding in findings]
        for stage, findings in (("before", audit.before or []), ("after", audit.findings))
    }


def write_release_documents(
    directory: Path,
    manifest: ReleaseManifest,
    cuts: Sequence[Cut],
    splits: Sequence[Split],
    audit: AuditResult,
    scores: Scores,
    publication: Publication,
) -> None:
    """Write the documents beside the data files in `directory`, and then their checksums."""
    corpus = audit.corpus
    files.write_text(directory / "CITATION.bib", citations.format_bibtex(corpus, publication))
    summary = (
        f"{corpus.name} is {corpus.cleaned_from}, cleaned with benchtool {manifest.benchtool}. This release "
        "holds no media and no labels: it rebuilds the dataset from your own copy of the source."
    )
    sections = [
        f"# {escape_markdown(corpus.name)}\n\n{escape_markdown(summary)}\n\n"
        + _format_publication(publication)
        + card.format_facts(corpus),
        _format_rebuild_section(manifest),
        _format_cut_section(manifest, cuts, any(item.clip and item.clip.video for item in corpus.utterances)),
        _format_audit_section(audit),
        _format_split_section(splits),
        _format_score_section(scores),
        card.format_terms_and_citations(corpus, publication),
    ]
    files.write_text(directory / "README.md", "\n".join(filter(None, sections)))
    metadata = build_croissant_metadata(
        corpus, publication, summary, card.compute_checksums(directory), datetime.date.today()
    )
    files.write_text(directory / "croissant.json", json.dumps(metadata, ensure_ascii=False, indent=1) + "\n")
    card.write_checksums(directory)


def _format_publication(publication: Publication) -> str:
    lines = [f"Authors: {escape_markdown('; '.join(publication.authors))}"] if publication.authors else []
    lines += [f"URL: <{publication.url}>"] if publication.url else []
    return "".join(f"- {line}\n" for line in lines)


def _format_rebuild_section(manifest: ReleaseManifest) -> str:
    is_known_dataset = manifest.source in READERS and manifest.source != "demo"
    command = ["benchtool", "clean", manifest.source, *["--source", "YOUR_COPY"] * is_known_dataset]
    for name, value in manifest.read_with.items():
        option = f"--{name}-column" if name in _COLUMN_ROLES else f"--{name.replace('_', '-')}"
        command += [option if value else f"--no-{name}"] if isinstance(value, bool) else [option, str(value)]
    line = " ".join(shlex.join([*command, "--cuts", "THIS_DIRECTORY"]).splitlines())
    return (
        f"## Rebuilding it\n\n    {line}\n\n"
        "This takes the cuts, options and splits from here, and names each clip whose audio differs.\n"
    )


def _format_cut_section(manifest: ReleaseManifest, cuts: Sequence[Cut], has_video: bool) -> str:
    if not (kept_cuts := [cut for cut in cuts if cut.is_kept]):
        return ""
    removed_share = 1 - sum(cut.end - cut.start for cut in kept_cuts) / sum(
        cut.source_duration for cut in kept_cuts
    )
    counts, options = Counter((cut.part, cut.status) for cut in cuts), manifest.options
    edits = ", ".join(
        f"{count:,} {action}" for action, count in Counter(cut.edited for cut in cuts if cut.edited).items()
    )
    video_format = "{}x{} video".format(*options.frame_size) if has_video else "no video"
    return (
        "## The cut\n\nEach clip is cut from its first word to its last "
        f"({escape_markdown(manifest.method)}). That removes {removed_share:.1%} of the running time. "
        f"Decided by a person: {edits or 'none'}. The result is 16 kHz "
        f"mono audio, with {video_format}. Pauses inside a line are {'' if options.mute_pauses else 'not '}"
        "silenced. Laughter under the words remains.\n\n"
        + format_markdown_table(
            ["Clip", "Status", "Count"], [[*key, f"{count:,}"] for key, count in sorted(counts.items())]
        )
        + "\nA clip marked `review` is in the dataset, and no person has accepted its cut. "
        "`cuts.csv` gives the reason for each that is doubtful or left out.\n"
    )


def _format_audit_section(audit: AuditResult) -> str:
    def format_cells(finding: Finding | None) -> list[str]:
        if not (finding and finding.score is not None and finding.interval):
            return [finding.verdict if finding else "-", "-", "-"]
        score = "{:.2f} [{:.2f}, {:.2f}]".format(finding.score, *finding.interval)
        return [finding.verdict, score, f"{finding.n or 0:,}"]

    before, after = (
        {finding.name: finding for finding in findings} for findings in (audit.before or [], audit.findings)
    )
    rows = [
        [name, *format_cells(before.get(name)), *format_cells(after.get(name))] for name in before | after
    ]
    metric = "balanced accuracy" if audit.corpus.task.is_classification else "correlation"
    return (
        f"## The audit, before and after\n\n{escape_markdown(build_audit_headline(audit))}\n\n"
        f"A score is the {metric} of a model that sees only that cue, with its 95% interval. "
        "`shortcut` predicts the label and should not, `content` may be the task itself, `inconclusive` is "
        "neither shown nor ruled out, and `remains` was dropped but is still predictable from the inputs.\n\n"
        + format_markdown_table(["Cue", "Before", "Score", "Items", "After", "Score", "Items"], rows)
    )


def _format_split_section(splits: Sequence[Split]) -> str:
    rows = [
        [split.name, str(len(split.folds)), *(f"{split.sizes[0].get(part, 0):,}" for part in PARTS)]
        for split in splits
    ]
    table = format_markdown_table(["Split", "Folds", *PARTS], rows)
    return (
        f"## Splits\n\nThe ids are in `splits/`. These are the sizes of the first fold.\n\n{table}"
        if rows
        else ""
    )


def _format_score_section(scores: Scores) -> str:
    def format_row(run: Mapping[str, Any]) -> list[str]:
        metric, changes = run["headline"], [f"{key}={value}" for key, value in run["overrides"].items()]
        changes += [f"{key.replace('_', ' ')} {run[key]}" for key in ("debias", "test_on") if run[key]]
        return [
            *(run["dataset"], run["split"], run["model"], describe_inputs(run)),
            ", ".join(filter(None, [run["preset"], *changes])) or "-",
            *(str(len(run["seeds"])), format_metric_name(metric)),
            format_score_with_interval(metric, run["metrics"][metric], run["intervals"][metric]),
        ]

    if not scores:
        return "## Reference scores\n\nThis release publishes no scores.\n"
    header = ["Dataset", "Split", "Model", "Inputs", "Settings", "Seeds", "Metric", "Score [95% interval]"]
    return (
        "## Reference scores\n\n"
        "Inputs are text (T), audio (A) and video (V). `scores.json` has every metric.\n\n"
        + format_markdown_table(header, [format_row(run) for run in scores])
    )
