"""The model audit's tests of each cue, their multiple-testing correction, and the verdicts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NotRequired, Self, TypedDict

import numpy as np

from benchtool.cues.association import MIN_CELL_ITEMS, Contrast, CuePredictions
from benchtool.cues.parallel import map_cues
from benchtool.scoring.arrays import renumber_codes
from benchtool.scoring.dependence import DependenceEstimator, estimate_balanced_accuracy
from benchtool.scoring.encodings import Encoding, get_category_codes, select_encoding_rows
from benchtool.scoring.jackknife import Estimate, correct_holm
from benchtool.scoring.metrics import mark_correct, to_class_indices
from benchtool.scoring.uncertainty import ScoredItems, sum_by_group

ALPHA = 0.05
MIN_GAP = 0.05
"""`relies` needs a corrected p-value under ALPHA, and a gap of at least this size."""
CLEAR_GAP = 0.10
"""`clear` needs every interval to lie within this distance of zero."""
MIN_GROUP_GAP = 0.75
"""The minimum lower bound of the interval for `relies` on a cue that identifies the groups.

A smaller gap may be confounded by any other property that the items of a group share.
"""
FOLLOWING_WEIGHT, OTHER_WEIGHT = 0.8, 0.3
"""Multiples of ALPHA for two-sided p-values: for following a shortcut, and for every other test.

The first family rejects on one side only, so the familywise error rate is at most 0.7 * ALPHA.
"""

RelianceVerdict = Literal["relies", "inconclusive", "clear"]
Direction = Literal["label", "fitted", "groups"]
"""What a gap's direction is fitted to: the labels, the predictions, or the predictions within groups."""
Role = Literal["cue", "source", "content"]


class MisledItem(TypedDict):
    """A conflicting item for which the model predicted the cue's class."""

    id: str
    value: str
    label: str
    prediction: str


class RelianceFinding(TypedDict):
    """A model's reliance on one cue. Users index it by key, and it is serialized unchanged."""

    name: str
    verdict: RelianceVerdict
    evidence: Literal["association", "counterfactual"]
    """The kind of test that decided `verdict`. The figures below are always those of the association."""
    association_verdict: RelianceVerdict | None
    aligned: float | None
    conflicting: float | None
    gap: float | None
    balanced: float | None
    worst_group: NotRequired[float]
    interval: list[float] | None
    balanced_interval: list[float] | None
    p: float | None
    p_raw: float | None
    reason: str | None
    direction: Direction
    associated: bool
    role: Role
    kind: str
    about: str
    shortcut: bool
    from_source: bool
    n_aligned: int
    n_conflicting: int
    misled: list[MisledItem]


@dataclass
class _Test:
    """The result of one test of a cue. It keeps few arrays, since the tests of all cues are held at once."""

    direction: Direction
    cue_predicts: bool
    gap: float | None = None
    interval: list[float] | None = None
    p_raw: float = 1.0
    outputs: np.ndarray | None = None
    """For a fitted direction, the value of `CuePredictions.outputs` along it."""
    p: float = 1.0
    """Corrected for multiplicity."""

    @classmethod
    def from_gap(
        cls,
        direction: Direction,
        cue: CuePredictions,
        gap: Estimate | None,
        outputs: np.ndarray | None = None,
    ) -> Self:
        if gap is None:
            return cls(direction, cue.predicts, outputs=outputs)
        interval = gap.interval()
        clipped_interval = np.clip(interval, -1, 1).tolist() if np.isfinite(interval).all() else None
        return cls(direction, cue.predicts, gap.value, clipped_interval, gap.p, outputs)

    @property
    def verdict(self) -> RelianceVerdict:
        if self.gap is None or not (interval := self.interval):
            return "inconclusive"
        is_large = {
            "label": abs(self.gap) >= MIN_GAP,
            "fitted": self.gap >= MIN_GAP,
            "groups": interval[0] >= MIN_GROUP_GAP,
        }[self.direction]
        if self.p < ALPHA and is_large:
            return "relies"
        return "clear" if max(map(abs, interval)) < CLEAR_GAP else "inconclusive"


class _AuditedPredictions:
    """A model's predictions for the items in `mask`, with the estimators that all cues share."""

    def __init__(self, items: ScoredItems, seeds: Sequence[np.ndarray], mask: np.ndarray) -> None:
        self.items, self.seeds, self.mask, self.rows = items, seeds, mask, np.flatnonzero(mask)
        tested, task = items.select_rows(self.rows), items.task
        responses = [task.encode_targets(predictions[self.rows]) for predictions in seeds]
        correctness = [
            np.eye(2)[1 * mark_correct(task, tested.labels, predictions[self.rows])] for predictions in seeds
        ]
        self.response_estimator = DependenceEstimator(tested, responses)
        self.ungrouped_estimator = DependenceEstimator(replace(tested, groups=()), responses)
        self.correctness_estimator = DependenceEstimator(tested, correctness)

    def select_encodings(self, cue: CuePredictions) -> list[Encoding]:
        return [select_encoding_rows(encoding, self.rows) for encoding in cue.encodings]


def compute_findings(
    items: ScoredItems,
    seeds: Sequence[np.ndarray],
    mask: np.ndarray,
    cues: Sequence[CuePredictions],
    reads_source: bool = True,
) -> list[RelianceFinding]:
    """The estimates and the verdict of each cue, by descending reliance.

    `reads_source` is false if the model had no access to the source of a cleaned corpus. Each of `cues` is
    accessed twice and is not kept, so the sequence may load them on demand.
    """
    audited, indices = _AuditedPredictions(items, seeds, mask), range(len(cues))

    def test_cue(index: int) -> tuple[Role, list[_Test]]:
        cue = cues[index]
        is_unseen = cue.from_source and not reads_source
        role: Role = "content" if cue.kind == "content" else "source" if is_unseen else "cue"
        return role, _run_tests(audited, cue)

    def build_finding(index: int) -> RelianceFinding:
        return _build_finding(audited, cues[index], *results[index])

    results = list(map_cues(test_cue, indices, len(mask), "Testing cues"))
    for role in {role for role, _ in results}:
        _correct_p_values([test for cue_role, tests in results if cue_role == role for test in tests])
    return sort_findings(map_cues(build_finding, indices, len(mask), "Estimating accuracies by cue"))


def sort_findings(findings: Iterable[RelianceFinding]) -> list[RelianceFinding]:
    """By descending reliance."""

    def get_sort_key(finding: RelianceFinding) -> tuple[Any, ...]:
        low, high = finding["interval"] or (-np.inf, np.inf)
        return (
            ("cue", "source", "content").index(finding["role"]),
            ("relies", "inconclusive", "clear").index(finding["verdict"]),
            finding["evidence"] != "counterfactual",
            not finding["interval"],
            not finding["shortcut"],
            -max(low, -high),
        )

    return sorted(findings, key=get_sort_key)


def is_tested(finding: RelianceFinding) -> bool:
    return bool(finding["interval"]) or finding["evidence"] == "counterfactual"


def summarize_findings(findings: Sequence[RelianceFinding], skipped: Mapping[str, str]) -> dict[str, Any]:
    """The overall verdict and the cues behind it. `skipped` has the reason for each cue with no finding."""
    cues = [finding for finding in findings if finding["role"] == "cue"]
    tested = list(filter(is_tested, cues))
    untested = {finding["name"]: finding["reason"] for finding in cues if not is_tested(finding)}
    untested.update(skipped)
    names = {
        verdict: [finding["name"] for finding in tested if finding["verdict"] == verdict]
        for verdict in ("relies", "inconclusive", "clear")
    }
    source = [finding for finding in findings if finding["role"] == "source"]
    associated = [finding["name"] for finding in source if finding["associated"]]
    if names["relies"]:
        verdict = "relies"
    elif not tested:
        verdict = "not tested"
    else:
        verdict = "inconclusive" if names["inconclusive"] or untested or associated else "clear"

    # With few conflicting items, the minimum would select the estimate with the highest variance.
    candidates = [
        finding
        for finding in tested
        if finding["shortcut"] or finding["verdict"] == "relies"
        if finding["balanced"] is not None and finding["n_conflicting"] >= 4 * MIN_CELL_ITEMS
    ]
    lowest = min(candidates, key=lambda finding: finding["balanced"] or 0.0, default=None)
    return {
        "cue_verdict": verdict,
        **names,
        "untested": list(untested),
        "untested_reasons": untested,
        "source_cues": [finding["name"] for finding in source],
        "source_associations": associated,
        "cue_reliance": {key: value for key, value in tested[0].items() if key != "misled"}
        if tested
        else None,
        "cue_balanced": lowest
        and {"cue": lowest["name"], "score": lowest["balanced"], "interval": lowest["balanced_interval"]},
    }


def _run_tests(audited: _AuditedPredictions, cue: CuePredictions) -> list[_Test]:
    """The test along the direction learned from the labels, then those along fitted directions."""
    contrast = Contrast(audited.items, cue, audited.mask)
    tests = [_Test.from_gap("label", cue, contrast.estimate_cell_accuracies(audited.seeds).get("gap"))]
    if _determines_label(contrast):
        return tests

    def run_test(
        direction: Direction, estimator: DependenceEstimator, encodings: Sequence[Encoding]
    ) -> _Test:
        dependence, outputs = estimator.estimate(encodings), np.zeros(cue.outputs.shape, order="F")
        outputs[audited.rows] = dependence.outputs if dependence else 0
        return _Test.from_gap(direction, cue, dependence.gap if dependence else None, outputs)

    items, encodings = audited.response_estimator.items, audited.select_encodings(cue)
    fitted = run_test("fitted", audited.response_estimator, encodings)
    nested = [
        _mask_single_class_values(items, codes)
        for codes in map(get_category_codes, encodings)
        if codes is not None and _is_nested(items, codes)
    ]
    tests += [fitted] * (fitted.gap is not None or not nested)
    return [*tests, run_test("groups", audited.ungrouped_estimator, nested)] if nested else tests


def _determines_label(contrast: Contrast) -> bool:
    """Whether nearly all items are aligned, or nearly all conflicting, which confounds cue and label."""
    return contrast.cue.predicts and min(contrast.counts) < MIN_CELL_ITEMS <= max(contrast.counts)


def _is_nested(items: ScoredItems, encoding: np.ndarray) -> bool:
    """Whether most items have a category that only one group has, which a fit to other groups cannot use."""
    if items.resampled == "item" or encoding.max() < 0:
        return False
    codes = encoding[encoding >= 0]
    codes, groups = renumber_codes(codes)[1], items.codes[encoding >= 0]
    any_group = np.empty(codes.max() + 1, int)
    any_group[codes] = groups
    has_several_groups = np.bincount(codes, any_group[codes] != groups) > 0
    return bool(has_several_groups[codes].mean() < 0.5)


def _mask_single_class_values(items: ScoredItems, codes: np.ndarray) -> np.ndarray:
    """Drop the categories with one class, whose items may be near-duplicates that share any prediction."""
    indicators = np.eye(len(items.task.classes) or 2)[to_class_indices(items.task, items.labels)]
    return np.where((sum_by_group(codes + 1, indicators) > 0).sum(1)[codes + 1] > 1, codes, -1)


def _correct_p_values(tests: Sequence[_Test]) -> None:
    """Set each test's `p` by Holm's method within two weighted families."""
    tests = [test for test in tests if test.interval]
    for test, p in zip(tests, correct_holm([test.p_raw for test in tests]), strict=True):
        test.p = min(float(p) / OTHER_WEIGHT, 1.0)
    tests = [test for test in tests if test.direction == "label" and test.cue_predicts]
    one_sided_p_values = [test.p_raw if (test.gap or 0) > 0 else 1 for test in tests]
    for test, p in zip(tests, correct_holm(one_sided_p_values), strict=True):
        test.p = min(float(p) / FOLLOWING_WEIGHT, test.p)


def _select_test(tests: Sequence[_Test]) -> _Test:
    """The test that decides the verdict. The label's direction is noise unless the cue predicts the label."""
    required = tests if tests[0].cue_predicts else tests[1:]
    if significant := [test for test in (*required, tests[0]) if test.verdict == "relies"]:
        magnitudes = [sorted(map(abs, test.interval or ())) for test in significant]
        larger = (
            test for test, (low, _) in zip(significant, magnitudes, strict=True) if low > magnitudes[0][1]
        )
        return next(larger, significant[0])
    inconclusive = [test for test in required if test.verdict == "inconclusive"]
    return min(inconclusive, key=lambda test: not test.interval, default=required[0])


def _accuracy_depends_on_cue(audited: _AuditedPredictions, cue: CuePredictions) -> bool:
    """Detect dependence whose sign differs by class, which cancels in the gap."""
    dependence = audited.correctness_estimator.estimate(audited.select_encodings(cue))
    return dependence is not None and dependence.gap.value >= CLEAR_GAP and dependence.gap.p < ALPHA


def _explain_inconclusive(test: _Test, contrast: Contrast) -> str:
    if not test.interval:
        if test.direction != "label":
            return "too few items or groups have the same label and different values of it"
        if not sum(contrast.counts):
            return "the test items have only new values"
        if not len(contrast.classes):
            cause = "it determines the label: " * _determines_label(contrast)
            return f"{cause}no class has {MIN_CELL_ITEMS} aligned and {MIN_CELL_ITEMS} conflicting items"
        return "one group has all the evidence, or the label determines the cue"
    if test.direction == "groups" and test.interval[0] > 0:
        return "predictions differ between its groups, whose items may share more than this cue"
    return f"the interval allows a gap of {100 * CLEAR_GAP:.0f} points or more"


def _build_finding(
    audited: _AuditedPredictions, cue: CuePredictions, role: Role, tests: Sequence[_Test]
) -> RelianceFinding:
    test, items, seeds = _select_test(tests), audited.items, audited.seeds
    contrast = Contrast(
        items, cue if test.outputs is None else replace(cue, outputs=test.outputs), audited.mask
    )
    verdict, reason = test.verdict, None
    if verdict == "inconclusive":
        reason = _explain_inconclusive(test, contrast)
    elif verdict == "clear" and _accuracy_depends_on_cue(audited, cue):
        verdict, reason = "inconclusive", "it favours no class, but the model's accuracy varies with it"
    elif verdict == "relies" and role == "source":
        verdict, reason = "inconclusive", "it belongs to the uncleaned source, which the model never saw"

    estimates = contrast.estimate_cell_accuracies(seeds)
    estimates["balanced"] = estimate_balanced_accuracy(items, seeds, contrast.strata, contrast.mask)
    values = {name: estimate.value for name, estimate in estimates.items()}
    values |= {} if test.gap is None else {"gap": test.gap}
    values = {name: float(np.clip(value, -1, 1)) for name, value in values.items() if np.isfinite(value)}
    class_names = items.task.classes or ("low", "high")
    finding: RelianceFinding = {
        "name": cue.name,
        "verdict": verdict,
        "evidence": "association",
        "association_verdict": verdict,
        "aligned": values.get("aligned"),
        "conflicting": values.get("conflicting"),
        "gap": values.get("gap"),
        "balanced": values.get("balanced"),
        "interval": test.interval,
        "balanced_interval": estimates["balanced"].interval(0, 1) if "balanced" in values else None,
        "p": test.p if test.interval else None,
        "p_raw": test.p_raw if test.interval else None,
        "reason": reason,
        "direction": test.direction,
        "associated": test.verdict == "relies",
        "role": role,
        "kind": cue.kind,
        "about": cue.about,
        "shortcut": cue.is_shortcut,
        "from_source": cue.from_source,
        "n_aligned": contrast.counts[0],
        "n_conflicting": contrast.counts[1],
        "misled": [
            {
                "id": items.ids[row],
                "value": cue.values.format_value(row) if cue.values else "",
                "label": class_names[contrast.true_classes[row]],
                "prediction": class_names[contrast.cue_classes[row]],
            }
            for row in contrast.find_misled_rows(seeds)
        ],
    }
    if "worst_group" in values:
        finding["worst_group"] = values["worst_group"]
    return finding
