"""Format a balanced split's certificate as sentences, tables and an HTML page."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from benchtool.cues.descriptions import format_described_cue
from benchtool.datasets.corpus import Corpus
from benchtool.datasets.split import Split
from benchtool.errors import format_list
from benchtool.report.formatting import format_metric_name, format_score, format_score_with_interval
from benchtool.report.tables import ReportTable

MAX_CLASS_COLUMNS = 8

_PROBE_TITLES = {"linear": "linear", "boosted": "boosted trees", "forest": "random forest (held out)"}


def describe_balanced_split(split: Split) -> str:
    """The kept count, the cues and the certificate's verdict."""
    metadata, certificate = split.about, split.about["certificate"]
    cues = f", balanced on {format_list(metadata['balanced_on'], 20)}" if metadata["balanced_on"] else ""
    return (
        f"{metadata['kept_count']:,} of {metadata['total_count']:,} test items are kept{cues}. "
        f"Certificate: {certificate['verdict']}. {certificate['reason']}"
    )


def list_caveats(split: Split) -> list[str]:
    """The costliest cue if most items are lost, and the score of a winning probe that reads the ids."""
    metadata, certificate, caveats = split.about, split.about["certificate"], []
    if certificate["cues"] and 2 * metadata["kept_count"] < metadata["total_count"]:
        costliest = next(cue for cue in certificate["cues"] if cue["name"] == certificate["costliest_cue"])
        caveats.append(
            f"{costliest['name']} costs the most: alone it leaves {costliest['kept_alone_count']:,}."
        )
    if (hidden := certificate["hidden_probe"]) and hidden["wins"]:
        metric = certificate["metric"]
        caveats.append(
            f"This covers only models that do not read {format_list(hidden['cues'])}, which benchtool gives "
            f"to no model: a probe that also reads them has {format_metric_name(metric)} "
            f"{format_score(metric, hidden['after'])} on these items. --ids balances them too."
        )
    return caveats


def build_certificate_tables(split: Split) -> dict[str, ReportTable]:
    """The tables by title: the probes on all cues, each cue, and the kept items by class."""
    certificate = split.about["certificate"]
    metric, counts = certificate["metric"], certificate["class_counts"]

    def format_scores(entry: Mapping[str, Any]) -> list[str]:
        after = format_score_with_interval(metric, entry["after"], entry["interval"])
        return [format_score(metric, entry["before"]), after]

    score_columns = ["All test items", "Balanced items"]
    tables = {
        "Probes on all cues together": ReportTable(
            ["Probe", *score_columns],
            [[_PROBE_TITLES[probe["name"]], *format_scores(probe)] for probe in certificate["probes"]],
            f"A probe is a model that sees only the cues, and is fitted on each fold's training part. Scores "
            f"are {format_metric_name(metric)} with its 95% interval; chance is "
            f"{format_score(metric, certificate['chance'])}. "
            "The held-out probe had no influence on the selection.",
        ),
        "Each cue": ReportTable(
            ["Cue", *score_columns, "Kept if alone"],
            [
                [format_described_cue(cue["name"]), *format_scores(cue), f"{cue['kept_alone_count']:,}"]
                for cue in certificate["cues"]
            ],
            "A linear probe on one cue, and about how many items balancing only that cue would keep.",
        ),
        "Items by class": ReportTable(
            ["Class", "Test items", "Kept"],
            [
                [name, f"{total:,}", f"{kept:,}"]
                for name, total, kept in zip(
                    certificate["classes"], counts["total"], counts["kept"], strict=True
                )
            ],
            "The balanced items keep the class shares of the test items.",
        ),
    }
    return {title: table for title, table in tables.items() if table.rows}


def write_certificate_page(path: Path, corpus: Corpus, split: Split) -> Path:
    from benchtool.report.page import write_page

    certificate = split.about["certificate"]
    group_tables = {
        f"Items by {cue['name']}": _build_group_table(cue["groups"], certificate["classes"])
        for cue in certificate["cues"]
        if cue["groups"]
    }
    command = ["benchtool", "evaluate", corpus.name, "--model", "ridge"]
    command += ["--split", split.name if split.about["settings"]["train"] else split.about["base"]]
    return write_page(
        path,
        "split.html",
        corpus=corpus,
        heading=f"Balanced test items of {corpus.name}",
        headline=describe_balanced_split(split),
        description="A cue is a property of an item, other than its content, that predicts the label. Among "
        "the balanced items, each value of each cue has the same class shares, so a model gains nothing from "
        f"these cues. Every run on the split {split.about['base']} is also scored on these items. "
        "The certificate is the evidence below: the scores of probes, models that see only the cues.",
        command=shlex.join(command),
        notes=list_caveats(split),
        tables=build_certificate_tables(split),
        collapsed_tables=group_tables,
        plots={},
    )


def _build_group_table(groups: Sequence[Mapping[str, Any]], class_names: Sequence[str]) -> ReportTable:
    has_class_columns = len(class_names) <= MAX_CLASS_COLUMNS
    rows = [
        [
            group["value"] or "(empty)",
            f"{sum(group['kept']):,} of {sum(group['total']):,}",
            *(
                f"{kept:,} of {total:,}"
                for kept, total in zip(group["kept"], group["total"], strict=True)
                if has_class_columns
            ),
        ]
        for group in groups
    ]
    return ReportTable(["Value", "Kept", *(class_names if has_class_columns else ())], rows)
