"""The cues that predict the label and that a dataset's items carry, encoded for the solver and probes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from scipy import sparse, special

from benchtool.cues.built_in import BUILT_IN, Duplicates, collect_cues
from benchtool.cues.check import CheckInputs, CheckSubject
from benchtool.cues.cue import Cue, measure_cue
from benchtool.cues.cue_model import find_retained_columns
from benchtool.cues.fields import Fields
from benchtool.cues.finding import Finding, assign_verdicts
from benchtool.cues.pairs import select_pair_cues
from benchtool.cues.significance import compute_statistic
from benchtool.cues.target import Target
from benchtool.cues.views import Categories, Measures, Vectors, View
from benchtool.datasets.corpus import Corpus
from benchtool.errors import BenchtoolError, format_list
from benchtool.progress import track

MISSING = "(missing)"
ID_PATTERN, ID_FAMILY = "id_pattern", "id_family"

_CHECKS = [check for check in BUILT_IN if not isinstance(check, Duplicates)]


@dataclass(frozen=True, eq=False)
class Shortcut:
    """One cue, over all rows of the corpus."""

    name: str
    kind: str
    matrix: sparse.csr_array
    """The probes' inputs: one-hot categories, standardised ranks, or word indicators."""
    categories: Categories | None
    """The cue's values or ranges. None for a cue with several dimensions, such as words."""
    is_hidden: bool = False
    """A cue in the ids or the row order of a cleaned dataset. As in the model audit, its items do not carry
    it, since no model is given either. They do carry `ID_FAMILY`: the collection that they came from."""


def find_shortcuts(
    corpus: Corpus, inputs: CheckInputs, names: Sequence[str] = ()
) -> tuple[list[Shortcut], Target]:
    """Return the cues in `names`, or else those that the audit rates `shortcut` or `weak`, and the labels.

    Of the columns that cleaning dropped, only the groups and the speaker's attributes count by default.
    """
    columns = set(corpus.known_columns) if names or not corpus.raw else find_retained_columns(corpus)
    corpus = _restore_columns(corpus, columns)
    subject = CheckSubject(corpus if names else _remove_context_words(corpus), inputs)
    cues = {
        name: cue for name, cue in collect_cues(subject, _CHECKS).items() if any(v.varies for v in cue.views)
    }
    target, family_cue = subject.target, _build_id_family_cue(corpus)
    if names:
        cues = {ID_FAMILY: family_cue} | cues if family_cue.views[0].varies else cues
        return [_encode_cue(_get_named_cue(name, cues, subject), target) for name in names], target
    shortcuts = [_encode_cue(cue, target) for cue in _select_significant_cues(list(cues.values()), subject)]
    if corpus.cleaned_from:
        shortcuts = [replace(shortcut, is_hidden=shortcut.kind == "bookkeeping") for shortcut in shortcuts]
        if any(shortcut.name == ID_PATTERN for shortcut in shortcuts) and family_cue.views[0].varies:
            shortcuts.append(_encode_cue(family_cue, target))
    return shortcuts, target


def _build_id_family_cue(corpus: Corpus) -> Cue:
    """An id's first character, then its form: 1_S09E01_027 is in the family 1_a9a9_9."""
    families = (
        item_id[:1] + re.sub(r"\d+", "9", re.sub(r"[^\W\d_]+", "a", item_id[1:])) for item_id in corpus.by_id
    )
    return Cue(Finding(ID_FAMILY, "bookkeeping", ""), [Categories.from_values(families)])


def _restore_columns(corpus: Corpus, names: set[str]) -> Corpus:
    """`corpus` with those of its source's columns that are in `names`."""
    dropped_names = [name for name in corpus.known_columns if name in names and name not in corpus.columns]
    if not dropped_names:
        return corpus
    rows = zip(*map(corpus.get_column, dropped_names), strict=True)
    items = [
        replace(item, meta=item.meta | dict(zip(dropped_names, cells, strict=True)))
        for item, cells in zip(corpus.utterances, rows, strict=True)
    ]
    return replace(corpus, utterances=items)


def _remove_context_words(corpus: Corpus) -> Corpus:
    """Keep each context's line count. Its words are content, and tokenizing them would take seconds."""
    items = [
        replace(item, context=("",) * len(item.context)) if item.context else item
        for item in corpus.utterances
    ]
    return replace(corpus, utterances=items)


def _select_significant_cues(cues: Sequence[Cue], subject: CheckSubject) -> list[Cue]:
    """Content may be the task itself, and a leak needs another split, so neither is a candidate."""

    def measure_finding(cue: Cue) -> Finding:
        return measure_cue(cue, subject.target, subject.corpus.utterances).finding

    cues = [
        cue for cue in cues if cue.finding.kind not in ("content", "leak") and not cue.finding.from_source
    ]
    findings = assign_verdicts([measure_finding(cue) for cue in track(cues, "Finding shortcuts")])
    selected = [
        cue for cue, finding in zip(cues, findings, strict=True) if finding.verdict in ("shortcut", "weak")
    ]
    shortcut_columns = {name for f in findings if f.verdict == "shortcut" for name in f.columns}
    columns = [column for column in subject.columns if not (subject.has_cut_clips and column.is_clip_time)]
    other_columns = [column for column in columns if column.name not in shortcut_columns]
    pairs: dict[frozenset[str], Cue] = {}
    for pair in select_pair_cues(columns, other_columns, subject.target):
        if assign_verdicts([*findings, measure_finding(pair)])[-1].verdict == "shortcut":
            pairs.setdefault(frozenset(pair.finding.columns), pair)
    return [*selected, *pairs.values()]


def _get_named_cue(name: str, cues: Mapping[str, Cue], subject: CheckSubject) -> Cue:
    """The cue `name`. 'a+b' is the interaction of the cues a and b."""
    if name in cues:
        return cues[name]
    if "+" in name:
        parts = [_encode_cue(_get_named_cue(part, cues, subject), subject.target) for part in name.split("+")]
        views = [part.categories for part in parts if part.categories]
        if len(views) == len(parts):
            return Cue(Finding(name, "metadata", ""), [reduce(Categories.cross_with, views)])
    for pair in select_pair_cues(subject.columns, subject.columns, subject.target):
        if pair.finding.name == name:
            return pair
    raise BenchtoolError(
        f"{subject.corpus.name} has no cue {name!r} that varies. Choose from: {format_list(cues, 60)}."
    )


def _encode_cue(cue: Cue, target: Target) -> Shortcut:
    row_count = len(target)
    rows = np.arange(row_count) if cue.rows is None else cue.rows
    target = target.select_rows(rows)
    views = [
        view.select_field(np.arange(len(rows)), target.encode_response(slice(None)))[1]
        if isinstance(view, Fields)
        else view
        for view in cue.views
        if view.varies
    ]
    expansion = sparse.csr_array((np.ones(len(rows)), (rows, np.arange(len(rows)))), (row_count, len(rows)))
    matrix = sparse.csr_array(expansion @ sparse.hstack([_encode_view(view) for view in views]))
    categories = _select_categories(views, target)
    if categories and len(rows) < row_count:
        codes = np.full(row_count, len(categories.names))
        codes[rows] = categories.codes
        categories = Categories(codes, [*categories.names, MISSING], categories.ordered)
    return Shortcut(cue.finding.name, cue.finding.kind, matrix, categories)


def _select_categories(views: Sequence[View], target: Target) -> Categories | None:
    """The categorical view with the most significant association, or the quantiles of a single number."""
    candidates = [view for view in views if isinstance(view, Categories)] or [
        Categories.from_quantiles(view.values[:, 0])
        for view in views
        if isinstance(view, Measures) and view.values.shape[1] == 1
    ]

    def get_sort_key(view: Categories) -> tuple[float, float]:
        statistic = compute_statistic(view, target.contrasts)
        degrees_of_freedom = max(len(view.names) - 1, 1) * target.degrees_of_freedom
        return special.chdtrc(degrees_of_freedom, statistic), degrees_of_freedom - statistic

    return min(candidates, key=get_sort_key, default=None)


def _encode_view(view: View) -> sparse.csr_array:
    if isinstance(view, Categories):
        return sparse.csr_array((np.ones(len(view.codes)), (np.arange(len(view.codes)), view.codes)))
    if isinstance(view, Measures):
        return sparse.csr_array(view.ranked)
    if isinstance(view, Vectors):
        return sparse.csr_array(view.components / np.sqrt(view.values.shape[1]))
    return view.present
