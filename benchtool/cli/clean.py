"""benchtool clean"""

from __future__ import annotations

import re
import shlex
from collections import Counter
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from benchtool.cli.options import (
    dataset_command,
    device_option,
    jobs_option,
    parse_comma_list,
    scheduler_option,
)
from benchtool.errors import format_list

if TYPE_CHECKING:
    from benchtool.cleaning.rebuild import RebuildComparison
    from benchtool.cleaning.reference import ReferenceComparison
    from benchtool.cleaning.results import CleanResult
    from benchtool.cli.output import Output
    from benchtool.datasets.corpus import Corpus

_MAX_LISTED_REASONS = 8


def _parse_frame_size(
    _context: click.Context, _option: click.Parameter, value: str | None
) -> tuple[int, int] | None:
    if value is None:
        return None
    if not (match := re.fullmatch(r"(\d+)x(\d+)", value.lower())):
        raise click.BadParameter("expected WIDTHxHEIGHT, as in 640x360")
    return int(match[1]), int(match[2])


@click.command()
@click.option(
    "--alignments",
    type=click.Path(path_type=Path),
    help="Take word times from this file or directory of Gentle JSON, WhisperX JSON, TextGrid or CTM.",
)
@click.option(
    "--cuts",
    type=click.Path(),
    metavar="PATH|reference",
    help="Follow this cuts.csv, or rebuild the release in this directory. 'reference' follows the "
    "model-made cuts, folds and balanced ids that benchtool ships for mustard++.",
)
@click.option(
    "--video/--no-video", default=None, help="Cut the pictures as well as the sound.  [default: video]"
)
@click.option(
    "--frame-size",
    callback=_parse_frame_size,
    metavar="WxH",
    help="The size of every cut video.  [default: 320x240]",
)
@click.option(
    "--mute-pauses/--no-mute-pauses",
    default=None,
    help="Silence the pauses inside a line, and any laughter in them.",
)
@click.option(
    "--drop",
    callback=parse_comma_list,
    metavar="A,B",
    help="The columns of your own table to drop.  [default: auto, which is those that the audit flags]",
)
@click.option("--align-model", metavar="NAME", help="A wav2vec2 CTC model: a hub name or a directory.")
@click.option(
    "--transcribe/--no-transcribe", default=None, help="Let Whisper write the text of clips that have none."
)
@click.option(
    "--transcribe-model", metavar="NAME", help="Another Whisper model.  [default: openai/whisper-base]"
)
@click.option(
    "--reset", is_flag=True, help="Forget earlier options and edits. The edited cut list is copied first."
)
@click.option(
    "--int8/--no-int8",
    default=None,
    help="Run the English model in 8-bit integers on the CPU, or in torch.  "
    "[default: int8, unless there is an NVIDIA GPU and many clips]",
)
@click.option(
    "--textgrids",
    type=click.Path(file_okay=False, path_type=Path),
    help="Also write each source clip's word times to this directory, as a TextGrid.",
)
@jobs_option
@scheduler_option
@device_option
@partial(dataset_command, to_clean=True)
def clean(out: Output, corpus: Corpus, jobs: int | None, scheduler: str | None, **options: Any) -> None:
    """Write DATASET-r: each clip cut from its first word to its last, and the metadata dropped.

    Options and edits to the cuts are saved, and apply to later runs until you change them.
    """
    from benchtool.cleaning.service import clean
    from benchtool.executor import Executor

    if (model := options.pop("transcribe_model")) and options["transcribe"] is not False:
        options["transcribe"] = model
    result = clean(corpus, executor=Executor(jobs, scheduler), **options)
    out.json(result.to_dict())
    print_clean_result(out, result)


def print_clean_result(out: Output, result: CleanResult) -> None:
    out.dataset(result.corpus)
    if result.mismatch and result.mismatch.is_significant:
        out.line(f"{result.mismatch.message} Correct the table, and clean again.", "bold red")
    if result.rebuilt:
        _print_rebuild_comparison(out, result.rebuilt)
    if result.reference:
        _print_reference_comparison(out, result.reference)
    if result.cuts:
        _print_cuts(out, result)
    else:
        out.line("The table names no media, so only its columns are cleaned.")
    out.line(f"Columns dropped: {', '.join(result.dropped) or 'none'}")
    if result.corpus.columns:
        out.line(f"Columns kept: {', '.join(result.corpus.columns)}")
    out.line(f"Stored in {result.corpus.folder}")
    if result.page:
        out.line(f"Review page: {result.page}")
    if review_count := sum(cut.status == "review" for cut in result.cuts):
        command = f"benchtool review {shlex.quote(result.corpus.name)}"
        out.line(f"Next, check the {review_count:,} doubtful cuts: {command}")


def _print_rebuild_comparison(out: Output, rebuilt: RebuildComparison) -> None:
    if rebuilt.is_same:
        audio = f"the audio of all {rebuilt.clips:,} clips, byte for byte, and " * bool(rebuilt.clips)
        out.line(f"The same as the release: {audio}all {len(rebuilt.splits)} splits.", "green")
        return
    messages = [f"{len(rebuilt.differs):,} of its {rebuilt.clips:,} clips differ."] if rebuilt.differs else []
    messages += _group_names_by_cause(rebuilt.differs)
    messages += [f"Split {name}: {status}." for name, status in rebuilt.splits.items() if status != "same"]
    if not rebuilt.same_rows:
        messages.append("Your table's ids, texts or labels differ from those that it was made from.")
    out.line("Not the same as the release. " + "\n".join(messages), "yellow")


def _print_reference_comparison(out: Output, reference: ReferenceComparison) -> None:
    is_same = reference.accepted_count == reference.listed_count and not reference.differs
    summary = (
        f"{reference.accepted_count:,} of the {reference.listed_count:,} cuts of {reference.name} apply."
    )
    out.line(
        "\n".join([summary, *_group_names_by_cause(reference.differs)]), "green" if is_same else "yellow"
    )
    if reference.splits:
        out.line(f"Splits from the reference: {reference.splits}.")


def _group_names_by_cause(causes: Mapping[str, str]) -> list[str]:
    return [
        f"  {cause}: {', '.join(name for name in causes if causes[name] == cause)}"
        for cause in dict.fromkeys(causes.values())
    ]


def _print_cuts(out: Output, result: CleanResult) -> None:
    from benchtool.alignment.cuts import format_cut_name

    before, after = result.seconds
    out.line(
        f"Cut {len(result.corpus):,} clips ({result.method}): "
        f"{before:,.0f} s to {after:,.0f} s, {1 - after / before:.1%} removed."
    )
    if result.outdated:
        out.line(
            f"{len(result.outdated):,} cuts come from an older aligner, and are kept as they are. "
            "--reset redoes them, and forgets your options and edits.",
            "yellow",
        )
    if result.incomplete:
        out.line(
            f"{len(result.incomplete):,} clips lack words of their text: {format_list(result.incomplete, 3)}."
        )
    if result.transcribed:
        out.line(
            f"The text of {len(result.transcribed):,} clips is model-transcribed ({result.transcriber}). "
            "The model cannot know whose line is meant, so other people's speech stays in these clips."
        )
    if context := Counter(cut.status for cut in result.list_cuts("context")):
        out.line("Context clips: " + ", ".join(f"{count:,} {status}" for status, count in context.items()))
    if edits := Counter(cut.edited for cut in result.cuts if cut.edited):
        out.line("By a person: " + ", ".join(f"{count:,} {edit}" for edit, count in edits.items()))
    rows = [
        [
            name,
            f"{counts['clips']:,}",
            *(f"{counts[key]} ({counts[f'{key}_rate']:.0%})" for key in ("review", "failed", "laughter")),
        ]
        for name, counts in result.count_by_label().items()
    ]
    out.table(["Label", "Clips", "To review", "Failed", "Laughter in a pause"], rows)
    out.line()

    reasons: dict[tuple[str, str], list[str]] = {}
    for cut in sorted(result.cuts, key=lambda cut: cut.status == "failed"):
        if not cut.is_kept:
            name = format_cut_name(cut.key)
            is_mismatched = result.mismatch and cut.id in result.mismatch.clips and cut.part == "utterance"
            reasons.setdefault(
                (cut.status, "not its row's clip" if is_mismatched else cut.reason), []
            ).append(name)
    for (status, reason), names in list(reasons.items())[:_MAX_LISTED_REASONS]:
        out.line(f"{len(names):,} {status} ({reason}): {format_list(names)}")
    if not result.transcriber and any(item.clip and not item.text for item in result.raw.utterances):
        out.line("Some clips have no text. With --transcribe, a model writes it.")
    if reasons:
        out.line("These are left out. cuts.csv lists every one, with its reason.")
