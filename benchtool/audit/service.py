"""The dataset audit: load its inputs, test every cue, and store the result with its reports."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchtool import files
from benchtool.audit.results import AuditResult
from benchtool.components import Component
from benchtool.cues.service import DatasetCues
from benchtool.datasets.corpus import Corpus
from benchtool.datasets.duplicates import group_identical_clips
from benchtool.datasets.readers import READERS, get_reader
from benchtool.datasets.service import (
    DatasetLike,
    has_similar_task,
    load_dataset,
    load_secondary_dataset,
    resolve_dataset,
)
from benchtool.datasets.split import Split
from benchtool.digests import compute_digest
from benchtool.errors import BenchtoolError
from benchtool.splits.service import load_split_by_name
from benchtool.splits.service.balanced_store import save_balanced_test_split
from benchtool.storage.locks import lock_path
from benchtool.storage.records import read_record, write_record
from benchtool.storage.workspace import Workspace

log = logging.getLogger(__name__)

AUDIT_VERSION = 3
"""Increment it when a test, a verdict, a remedy or the report changes. No run depends on it."""

_RELATED_DATASETS = {"mustard++": "mustard", "mustard": "mustard++"}
"""Pairs of built-in datasets, of which one was built from the other."""


@dataclass(frozen=True)
class _AuditInputs:
    cues: DatasetCues
    group_by: str | None
    split: Split | None
    other_datasets: Sequence[Corpus]
    transcript_mismatches: Sequence[dict[str, Any] | None]
    """One entry per element of `cues.versions`."""

    def compute_cache_key(self) -> str:
        from benchtool.cues.fields import get_media_paths

        datasets = [
            (
                corpus.summary(),
                corpus.lines_digest,
                corpus.groups,
                get_media_paths(corpus),
                [(item.words, list(item.meta.items())) for item in corpus.utterances],
            )
            for corpus in (*self.cues.versions, *self.other_datasets)
        ]
        return compute_digest(
            AUDIT_VERSION,
            self.cues.compute_aligned_fingerprint(),
            group_identical_clips(self.cues.corpus),
            datasets,
            self.split and (self.split.name, self.split.folds),
            self.group_by,
            self.transcript_mismatches,
        )


def audit_shortcuts(
    corpus: DatasetLike = None,
    media: bool = True,
    *,
    group_by: str | None = None,
    split: str | None = None,
    against: Sequence[DatasetLike] = (),
    balance_on: str | Sequence[str] | None = None,
    checks: Sequence[Any] = (),
    device: str = "auto",
    workdir: str | Path | None = None,
) -> AuditResult:
    """Test every cue in a dataset, and write the report. A cleaned one is compared with its source.

    Args:
        media: Whether to measure the clips. Raw clips are aligned first.
        group_by: The column that groups rows in tests and folds, or "none". Default: the dataset's groups.
        split: The split to check for overlap, instead of the official split.
        against: Other datasets to search for the same items.
        balance_on: One or more cue names. A copy of `split` is stored, with its test parts balanced on them.
        checks: User-defined checks, each a `Check` or "FILE.py:Name".

    Example:
        benchtool.audit_shortcuts("demo", media=False).shortcuts
    """
    corpus = load_dataset(corpus, workdir)
    workspace = Workspace.from_corpus(corpus)
    requested_datasets = [load_secondary_dataset(workspace, dataset) for dataset in against]
    user_checks = [Component.resolve(check, "check") for check in checks]
    cues = DatasetCues(corpus, media, features=True, checks=user_checks, device=device)
    record_path = workspace.reports / f"{files.escape_filename(f'audit-{corpus.name}')}.json"
    with lock_path(record_path):
        inputs = _AuditInputs(
            cues,
            group_by,
            corpus.official if split in (None, "official") else load_split_by_name(corpus, split),
            _load_other_datasets(workspace, cues.versions[-1], requested_datasets),
            _find_transcript_mismatches(cues),
        )
        cache_key = inputs.compute_cache_key()
        record = read_record(record_path) if record_path.is_file() else {}
        # The workspace may have moved since the paths were recorded.
        reports = {
            key: workspace.reports / Path(path).name for key, path in record.get("reports", {}).items()
        }
        if record.get("inputs") == cache_key and all(map(Path.is_file, reports.values())):
            audit = replace(AuditResult.from_json(corpus, record), reports=reports)
        else:
            from benchtool.audit.page import write_reports
            from benchtool.report.page import write_index

            audit = _run_audit(inputs)
            # If writing is interrupted, the previous record must not validate the new reports.
            record_path.unlink(missing_ok=True)
            clips = list(zip(cues.versions, cues.clips, strict=True))
            audit = write_reports(audit, clips, record_path.with_suffix(".html"))
            write_record(record_path, {"inputs": cache_key, **audit.to_dict()})
            write_index(workspace.reports)  # It links the record too.
    if not balance_on:
        return audit
    return replace(audit, balanced_split=save_balanced_test_split(cues, balance_on, split).name)


def _run_audit(inputs: _AuditInputs) -> AuditResult:
    from benchtool.audit.comparison import audit_cleaned_corpus, audit_corpus

    corpus, *sources = inputs.cues.versions
    check_inputs = [
        replace(
            cue_inputs,
            split=inputs.split,
            other_datasets=inputs.other_datasets,
            group_by=inputs.group_by,
            transcripts=mismatch,
        )
        for cue_inputs, mismatch in zip(
            inputs.cues.load_check_inputs(), inputs.transcript_mismatches, strict=True
        )
    ]
    if sources:
        audit = audit_cleaned_corpus(corpus, check_inputs[0], sources[0], check_inputs[1])
    else:
        audit = audit_corpus(corpus, check_inputs[0])
    if corpus.cleaned_from and not sources:
        note = f"{corpus.cleaned_from} is not in the workspace with these items, so there is no comparison."
        audit = replace(audit, notes=[note])
    return audit


def _find_transcript_mismatches(cues: DatasetCues) -> list[dict[str, Any] | None]:
    """Return each version's report of clips that do not match their transcripts, or None if unaligned."""
    if not cues.has_word_times:
        return [None] * len(cues.versions)
    from benchtool.alignment.service import find_transcript_mismatch

    mismatches = (find_transcript_mismatch(corpus, cues.device) for corpus in cues.versions)
    return [
        mismatch.to_json() | {"is_fault": mismatch.is_significant} if mismatch else None
        for mismatch in mismatches
    ]


def _load_other_datasets(workspace: Workspace, corpus: Corpus, requested: Sequence[Corpus]) -> list[Corpus]:
    """Return the datasets to search for shared items: `requested`, related and same-task datasets."""
    datasets = {dataset.name: dataset for dataset in requested}
    for name in READERS.keys() - {corpus.source.reader, corpus.name, "demo"}:
        if workspace.has_dataset(name) and not corpus.synthetic and has_similar_task(workspace, name, corpus):
            datasets[name] = resolve_dataset(workspace, name)
    related_name = _RELATED_DATASETS.get(corpus.source.reader)
    if related_name and related_name not in datasets:
        directory = Path(corpus.source.path).parent / related_name
        # The reader would download a table into an empty directory.
        if any((*directory.glob("*.csv"), *directory.glob("*.json"))):
            try:
                datasets[related_name] = get_reader(related_name).read(directory, related_name).corpus
            except BenchtoolError as error:
                log.warning("Items are not compared with %s: %s", related_name, error)
    return [datasets[name] for name in sorted(datasets)]
