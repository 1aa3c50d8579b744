"""Which list a cue is in, for each outcome of cleaning."""

from dataclasses import replace

import pytest

from benchtool.audit.answer import list_next_steps
from benchtool.audit.results import AuditResult, build_audit_headline
from benchtool.cues.finding import Finding
from benchtool.datasets.corpus import SARCASM, Corpus, Utterance


@pytest.mark.parametrize(
    ("verdict", "expected_title"),
    [
        *((verdict, "Removed") for verdict in ("clear", "removed")),
        *((verdict, "Remaining") for verdict in ("shortcut", "remains", "weak", "inconclusive", "skipped")),
    ],
)
def test_shortcut_is_removed_only_if_it_is_dropped_or_clear(verdict, expected_title):
    corpus = Corpus("mine-r", SARCASM, [Utterance("0", "oh", 0)], cleaned_from="mine")
    before, after = (Finding("audio_tail", "media", "", value, p=0.5) for value in ("shortcut", verdict))
    audit = AuditResult(corpus, [after], [before])
    lists = audit.overview.build_lists()
    titles = [title for title, groups in lists.items() for group in groups if group.findings]
    assert titles == ["Found", expected_title]
    assert ("No shortcut remains" in build_audit_headline(audit)) == (expected_title == "Removed")


@pytest.mark.parametrize(
    ("effect", "upper_bound", "is_removed"), [(0.0, 0.1, True), (0.0, 0.35, False), (0.08, 0.2, False)]
)
def test_inconclusive_cue_is_removed_only_after_a_significant_fall_to_chance(effect, upper_bound, is_removed):
    corpus = Corpus("mine-r", SARCASM, [Utterance("0", "oh", 0)], cleaned_from="mine")
    before = Finding("audio_tail", "media", "", "shortcut", p=0.0, effect=0.4, effect_interval=[0.3, 0.5])
    after = replace(before, verdict="inconclusive", effect=effect, effect_interval=[-0.1, upper_bound])
    audit = AuditResult(corpus, [after], [before])
    assert audit.overview.removed == [after] * is_removed
    assert "1 cue not ruled out" in build_audit_headline(audit)


def test_weak_cue_in_cleaned_items_recommends_balancing():
    corpus = Corpus("mine-r", SARCASM, [Utterance("0", "oh", 0)], cleaned_from="mine")
    audit = AuditResult(corpus, [Finding("duration", "inherent", "", "weak", p=0.0, effect=0.04)])
    assert list_next_steps(audit)[0].command == "benchtool split balance mine-r"
