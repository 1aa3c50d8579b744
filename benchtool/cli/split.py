"""benchtool split"""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from benchtool.cli.options import dataset_command, device_option

if TYPE_CHECKING:
    from benchtool.cli.output import Output
    from benchtool.datasets.corpus import Corpus
    from benchtool.splits.results import SplitResult

_SPARKLINE_BARS = "▁▂▃▄▅▆▇█"
_PATH = click.Path(path_type=Path)
_seed_option = click.option(
    "--seed", type=click.IntRange(0), default=0, help="The same seed gives the same ids."
)


@click.group()
def split() -> None:
    """Create or import a split. Other commands take its name as --split."""


@split.command("ood")
@click.option(
    "--method",
    type=click.Choice(["reverse", "balance"]),
    default="reverse",
    help="Reverse the cue's association with the label, or balance it as CLUE's published notebook does.",
)
@click.option(
    "--on", metavar="CUE", default="words", help="A cue of the audit; or audio or video, for its clusters."
)
@_seed_option
@click.option(
    "--classes", type=int, help="2 or 7 for scores; 2 or 5 for CH-SIMS.  [default: 2, or the task's]"
)
@click.option(
    "--size",
    type=click.FloatRange(0, min_open=True),
    help="Item count of test_ood; below 1, a fraction of the test part.  [default: 58%; to balance, 47%]",
)
@click.option(
    "--strength",
    type=click.FloatRange(0, 1, min_open=True),
    default=0.4,
    help="Magnitude of the reverse shift.",
)
@click.option("--repartition", is_flag=True, help="Pool and repartition all items, as CLUE does.")
@click.option("--group-by", metavar="COLUMN", help="Keep each of its groups in one part, e.g. video_id.")
@click.option("--as", "split_name", metavar="NAME", default="ood", help="The split's name.")
@dataset_command
def create_ood_split(out: Output, corpus: Corpus, split_name: str, **settings: Any) -> None:
    """Select an out-of-distribution test set, in which words or another cue do not predict the label."""
    from benchtool.splits.service import split_ood

    _print_result(out, split_ood(corpus, name=split_name, **settings))


@split.command("folds")
@click.option("--group-by", metavar="COLUMN", help="Hold out its groups, such as speaker or show.")
@click.option("--folds", type=click.IntRange(2), default=5, help="Fold count; reduced if groups are too few.")
@_seed_option
@click.option("--as", "split_name", metavar="NAME", help="The split's name.  [default: folds, or COLUMN]")
@dataset_command
def create_folds(out: Output, corpus: Corpus, split_name: str | None, **settings: Any) -> None:
    """Create stratified folds with validation parts. No group or duplicate is in both train and test."""
    from benchtool.splits.service import split_folds

    _print_result(out, split_folds(corpus, name=split_name, **settings))


@split.command("balance")
@click.option(
    "--on",
    metavar="CUE",
    multiple=True,
    help="A cue of the audit. May be repeated.  [default: every shortcut that the items carry]",
)
@click.option("--split", metavar="NAME", help="The split to balance.  [default: official, or else folds]")
@click.option("--train", is_flag=True, help="Also balance the training items, for evaluate --split balanced.")
@click.option(
    "--ids", is_flag=True, help="Also balance a cleaned set's ids and row order, which no model reads."
)
@click.option("--media/--no-media", default=True, help="Measure the clips' cues, such as their duration.")
@device_option
@dataset_command
def create_balanced_split(out: Output, corpus: Corpus, **options: Any) -> None:
    """Select the test items among which no known cue predicts the label, and certify them."""
    from benchtool.splits.balancing.page import (
        build_certificate_tables,
        describe_balanced_split,
        list_caveats,
    )
    from benchtool.splits.service.balanced_store import split_balance

    result = split_balance(corpus, **options)
    out.json(result.to_dict())
    out.dataset(result.corpus)
    out.line(describe_balanced_split(result.split), "bold" if result.certificate["holds"] else "bold yellow")
    for caveat in list_caveats(result.split):
        out.line(caveat, "yellow")
    for title, table in build_certificate_tables(result.split).items():
        out.table(table.header, table.rows, title)
        out.line(table.caption, "dim")
    out.line()
    out.line(
        f"Every run on the split {result.split.about['base']} now has a balanced score: benchtool report"
    )
    if options["train"]:
        sizes = ", ".join(f"{fold['train']:,}" for fold in result.split.sizes)
        out.line(f"Balanced training items: {sizes}. Train on them with --split {result.split.name}")
    out.line(f"Stored in {result.path}")
    out.line(f"Certificate: {result.page}")


@split.command("import")
@click.option(
    "--from",
    "paths",
    type=_PATH,
    multiple=True,
    help="A file with the whole split, or files or a directory of files named after their parts.",
)
@click.option("--train", type=_PATH, help="The ids of the training part, instead of --from.")
@click.option("--valid", type=_PATH, help="The ids of the validation part.")
@click.option("--test", type=_PATH, help="The ids of the test part.")
@click.option("--test-ood", type=_PATH, help="The ids of the OOD test part.")
@click.option("--as", "split_name", metavar="NAME", default="imported", help="The split's name.")
@dataset_command
def import_published_split(
    out: Output, corpus: Corpus, paths: tuple[Path, ...], split_name: str, **parts: Path | None
) -> None:
    """Import a published split (CLUE's pickles, lists of ids, a table, JSON), and check it for overlap."""
    from benchtool.splits.service import import_split

    paths_by_part = {part: path for part, path in parts.items() if path}
    if bool(paths) == bool(paths_by_part):
        raise click.UsageError("Specify either --from, or --train and --test.")
    _print_result(out, import_split(corpus, paths or paths_by_part, name=split_name))


def _print_result(out: Output, result: SplitResult) -> None:
    out.json(result.to_dict())
    out.dataset(result.corpus)
    if "evidence" in result.split.about:
        _print_evidence(out, result)
    else:
        _print_parts(out, result)
    out.line()
    for note in result.split.about.get("notes", ()):
        out.line(note, "yellow")
    out.line(f"Stored in {result.path}. Use it with --split {result.split.name}")
    if result.page:
        out.line(f"Evidence: {result.page}")


def _print_evidence(out: Output, result: SplitResult) -> None:
    from benchtool.splits.page import (
        build_evidence_tables,
        describe_leaks,
        describe_split,
        format_probe_summary,
    )

    curve = result.split.about["evidence"][0]["curve"]
    min_cost, cost_range = min(curve), max(curve) - min(curve) or 1
    sparkline = "".join(_SPARKLINE_BARS[round(7 * (cost - min_cost) / cost_range)] for cost in curve[::2])
    out.line(format_probe_summary(result.split))
    out.line(describe_leaks(result.split))
    out.line(describe_split(result.split))
    out.line(f"Annealing cost: {curve[0]:.4f} {sparkline} {curve[-1]:.4f}")
    for title, table in build_evidence_tables(result.split).items():
        out.table(table.header, table.rows, title)
        out.line(table.caption, "dim")


def _print_parts(out: Output, result: SplitResult) -> None:
    corpus, split = result.corpus, result.split

    def format_cell(ids: list[str]) -> str:
        labels = [corpus.by_id[item_id].label for item_id in ids]
        if not labels:
            return "0"
        if not corpus.task.is_classification:
            return f"{len(ids):,} (mean {sum(labels) / len(labels):+.2f})"
        counts = Counter(labels)
        class_counts = " / ".join(str(counts[index]) for index in range(len(corpus.task.classes)))
        return f"{len(ids):,} ({class_counts})"

    group_by = split.about.get("group_by")
    title = f"Split {split.name}" + (f", {group_by} held out" if group_by not in (None, "id") else "")
    class_suffix = f" ({' / '.join(corpus.task.classes)})" if corpus.task.classes else ""
    parts = list(dict.fromkeys(part for fold in split.folds for part in fold))
    rows = [
        [str(fold_number), *(format_cell(fold.get(part, [])) for part in parts)]
        for fold_number, fold in enumerate(split.folds, 1)
    ]
    out.table(["Fold", *parts], rows, f"{title}: items{class_suffix}")
