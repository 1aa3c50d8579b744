"""The papers' own figures, from recipes/quoted.csv, for the runs that correspond to them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from benchtool.datasets.corpus import Corpus
from benchtool.datasets.layout import CLEANED_SUFFIX
from benchtool.datasets.tables import read_table
from benchtool.report.formatting import abbreviate_modalities, get_display_scale
from benchtool.runs.spec import RunSpec
from benchtool.settings import RECIPE_DIRECTORY, parse_assignment

_TEXT_COLUMNS = ("source", "dataset", "form", "model", "title", "inputs", "only_with")
FOOTNOTE_MARK = "*"
_FOOTNOTES = dict.fromkeys(
    [("MCIB Table 1", "GPT-4o"), ("MCIB Table 1", "Gemini 2.5")],
    f"{FOOTNOTE_MARK} The paper calls its scores weighted, but the GPT-4o and Gemini rows cannot be: on a "
    "balanced set, weighted precision is never under a weighted recall above 50, and theirs is 10 to 22 "
    "points under it. Do not compare them with weighted scores.",
) | {
    ("MCIB Table 1", "SpeechPrompt v2"): (
        f"{FOOTNOTE_MARK} SpeechPrompt's rows cannot be weighted scores: a weighted F1 is at most the "
        "weighted recall on a balanced set of two classes, and theirs is 15 points above it."
    )
}
"""By source and title."""


@dataclass(frozen=True)
class Quote:
    title: str
    inputs: str
    figures: dict[str, str]
    """By metric, with the digits that the paper prints."""
    part: str
    footnote: str = ""
    """Must be shown with the figures. If there is one, `title` ends in `FOOTNOTE_MARK`."""

    def get_value(self, metric: str) -> float:
        """The figure on the scale of benchtool's own: a percentage becomes a fraction."""
        return round(float(self.figures[metric]) / get_display_scale(metric), 6)


def has_cleaned_features(corpus: Corpus) -> bool:
    """Whether `corpus` was read from the MCIB authors' features, which are of cleaned clips.

    Of MUStARD++'s sources only that file gives words, so the file need not exist any more.
    """
    is_source = corpus.source.reader == "mustard++" and not corpus.cleaned_from
    return is_source and any(utterance.words for utterance in corpus.utterances)


def find_quotes(reader: str, runs: Sequence[tuple[RunSpec, bool]], is_imported_split: bool) -> list[Quote]:
    """The quotes for `runs` on a dataset of `reader`. A run is a pair of its spec and `is_cleaned`.

    OOD figures are on the CLUE authors' split, so they require `is_imported_split`.
    """
    return [_build_quote(row) for row in _find_rows(reader, runs, is_imported_split)]


def find_nearest_quotes(
    reader: str, run: tuple[RunSpec, bool], shortcuts: Collection[str], is_imported_split: bool
) -> dict[str, Quote]:
    """For each test part, the quoted scores of the configuration that is nearest to `run`.

    The most matching settings decide, then equal modalities, then the fewest differing `shortcuts`. Rows
    with a footnote are not comparable with benchtool's scores, and are excluded.
    """

    def compute_distance(row: Mapping[str, str]) -> tuple[int, bool, int]:
        modalities, *quoted_shortcuts = row["inputs"].split(" + ")
        setting_count = sum(not term.startswith("modalities=") for term in row["only_with"].split())
        has_other_modalities = modalities != abbreviate_modalities(run[0].modalities)
        return -setting_count, has_other_modalities, len({*quoted_shortcuts} ^ {*shortcuts})

    nearest: dict[str, Quote] = {}
    for quote in map(
        _build_quote, sorted(_find_rows(reader, [run], is_imported_split), key=compute_distance)
    ):
        if not quote.footnote and "parameters" not in quote.figures:
            nearest.setdefault(quote.part, quote)
    return nearest


def _find_rows(
    reader: str, runs: Sequence[tuple[RunSpec, bool]], is_imported_split: bool
) -> list[dict[str, str]]:
    return [
        row
        for row in read_table(RECIPE_DIRECTORY / "quoted.csv", _TEXT_COLUMNS).rows
        if row["dataset"] == reader
        and (is_imported_split or row["form"] != "ood")
        and any(_matches_run(row, spec, is_cleaned) for spec, is_cleaned in runs)
    ]


def _build_quote(row: Mapping[str, str]) -> Quote:
    footnote = _FOOTNOTES.get((row["source"], row["title"]), "")
    return Quote(
        f"{row['title']} ({row['source']})" + (f" {FOOTNOTE_MARK}" if footnote else ""),
        row["inputs"],
        {name: cell for name, cell in row.items() if cell and name not in _TEXT_COLUMNS},
        "test_ood" if row["form"] == "ood" else "test",
        footnote,
    )


def _matches_run(row: Mapping[str, str], spec: RunSpec, is_cleaned: bool) -> bool:
    """A row of an ablation names in `only_with` what a run must have: settings, or the same modalities."""
    if spec.test_on:  # The only quoted transfer is from uncleaned clips to cleaned ones.
        forms = ["transfer"] if spec.test_on.endswith(CLEANED_SUFFIX) and not is_cleaned else []
    else:
        forms = ["", "ood", "cleaned" if is_cleaned else "raw"]
    settings = {**spec.overrides, "modalities": abbreviate_modalities(spec.modalities)}
    return (
        spec.model.name == row["model"]
        and row["form"] in forms
        and all(settings.get(key) == value for key, value in map(parse_assignment, row["only_with"].split()))
    )
