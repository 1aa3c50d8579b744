"""`split_overlap` is clear only after a complete comparison, and `remains` is conditional on the label."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchtool.audit.answer import list_key_notes
from benchtool.audit.comparison import audit_cleaned_corpus
from benchtool.audit.recovery import ModelInput
from benchtool.audit.remains import find_remaining_columns
from benchtool.audit.summary import build_main_table, format_legend
from benchtool.cues import signals
from benchtool.cues.check import CheckInputs, CheckSubject
from benchtool.cues.clips import ClipMeasurements
from benchtool.cues.cue import CueMeasurement
from benchtool.cues.finding import Finding, assign_verdicts
from benchtool.cues.overlap import check_split_overlap
from benchtool.cues.target import Target
from benchtool.cues.views import Categories, Measures
from benchtool.datasets.corpus import SARCASM, Clip, Corpus, Groups, Utterance
from benchtool.datasets.split import Split
from benchtool.media.decode import MediaFormat

ROW_COUNT, TRAIN_COUNT = 400, 200


def check_overlap(modify_item=lambda row, item: item, groups=Groups("video")):  # noqa: B008
    """Return the `split_overlap` finding for disjoint halves, after applying `modify_item` to each item."""
    items = [
        Utterance(
            f"u{row}",
            " ".join(f"w{row}x{index}" for index in range(6)),
            row % 2,
            meta={"video": f"v{row // 10}"},
        )
        for row in range(ROW_COUNT)
    ]
    corpus = Corpus("generated", SARCASM, [modify_item(*pair) for pair in enumerate(items)], groups=groups)
    ids = list(corpus.by_id)
    split = Split("official", [{"train": ids[:TRAIN_COUNT], "test": ids[TRAIN_COUNT:]}])
    subject = CheckSubject(corpus, CheckInputs(split=split))
    arguments = subject.duplicate_groups, subject.recordings, subject.grouping.identities, subject.target
    return assign_verdicts([check_split_overlap(corpus, split, *arguments, subject.inputs.clips)])[0]


def test_disjoint_parts_are_clear():
    assert check_overlap().verdict == "clear"


@pytest.mark.parametrize(
    ("modify_item", "expected_reason"),
    [
        (lambda row, item: replace(item, meta={"video": f"v{row // 10 % 20}"}), "share: video (20 of 20)"),
        (lambda row, item: replace(item, text="a b c d e") if row in (0, 398) else item, "duplicate line (1"),
        (lambda row, item: replace(item, meta={}) if row >= TRAIN_COUNT else item, "200 items have no video"),
        (lambda row, item: replace(item, clip=Clip(Path(f"{row}.wav"))), "the media were not read"),
        (
            lambda row, item: replace(item, clip=Clip(Path("a.wav"), span=(row, row + 2))),
            "media file (1 of 1)",
        ),
    ],
)
def test_shared_or_unchecked_parts_are_not_clear(modify_item, expected_reason):
    finding = check_overlap(modify_item)
    assert finding.verdict == "inconclusive" and expected_reason in finding.reason


def test_items_without_text_clips_or_groups_are_not_clear():
    finding = check_overlap(lambda row, item: replace(item, text=""), Groups())
    assert (finding.verdict, finding.reason) == (
        "inconclusive",
        "the items have no text, clips or groups to compare",
    )


def is_remaining(values, features, labels):
    rows = np.arange(len(labels))
    column = CueMeasurement(Finding("column", "metadata", ""), rows, Categories.from_values(values.tolist()))
    return bool(find_remaining_columns([column], {"sound": ModelInput(Measures(features), rows)}, labels))


def test_column_remains_only_if_recoverable_given_the_label():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=600)
    subtypes, target = labels * rng.integers(1, 4, size=600), Target(labels, ("no", "yes"))
    features = rng.normal(size=(600, 4))
    assert not is_remaining(subtypes, features + 5 * labels[:, None], target)
    assert is_remaining(subtypes, features + 2 * np.eye(4)[subtypes], target)


def test_binned_copy_of_a_score_does_not_remain():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=1000)
    features = scores[:, None] + 0.3 * rng.normal(size=(1000, 3))
    assert not is_remaining(Categories.from_quantiles(scores).codes, features, Target(scores))


@pytest.fixture(scope="module")
def cleaned_audit():
    """12 speakers with distinct voices. `start_time` is kept, and `end_time` is dropped."""
    rng = np.random.default_rng(0)
    speakers = np.arange(240) % 12
    labels = rng.integers(2, size=240)
    items = [
        Utterance(
            str(row),
            "",
            int(label),
            meta={
                "speaker": f"s{speakers[row]}",
                "start_time": str(row % 2),
                "end_time": str(2 + label),
                "subtype": f"type{label * (1 + speakers[row] % 3)}",
            },
            clip=Clip(Path(f"{row}.wav")),
        )
        for row, label in enumerate(labels)
    ]
    source = Corpus("raw", SARCASM, items, groups=Groups(speaker="speaker"))
    cleaned_items = [replace(item, meta={"start_time": item.meta["start_time"]}) for item in items]
    cleaned = replace(source, name="raw-r", utterances=cleaned_items, cleaned_from="raw")
    measurements = signals.unpack_measurements(np.stack([signals.pack_measurements({})] * 240))
    measurements["spectrum"] = rng.normal(size=(240, 33)) + 0.5 * rng.normal(size=(12, 33))[speakers]

    def build_inputs(sample_rates):
        return CheckInputs(
            ClipMeasurements(
                np.arange(240), [MediaFormat(2.0, int(rate), 1) for rate in sample_rates], measurements
            )
        )

    return audit_cleaned_corpus(
        cleaned, build_inputs([16_000] * 240), source, build_inputs(8000 * (1 + labels))
    )


def test_remains_and_traces_report_the_same_score(cleaned_audit):
    (trace,) = (trace for trace in cleaned_audit.traces if trace.origin == "speaker")
    details = cleaned_audit["speaker"].details
    assert (details["guessed"], details["chance"]) == (trace.cleaned, trace.chance)
    assert f"{trace.cleaned[0]:.2f}" in list_key_notes(cleaned_audit)[0]


def test_finer_annotation_of_the_label_does_not_remain(cleaned_audit):
    assert cleaned_audit.list_cue_names("remains") == ["speaker"]
    assert cleaned_audit["subtype"].verdict == "removed"


def test_cues_of_the_uncut_source_are_labelled(cleaned_audit):
    names = {row[0] for row in build_main_table(cleaned_audit).rows}
    assert {"end_time (source)", "start_time (source)", "media_format (source)", "row_order"} <= names
    assert "uncut raw" in format_legend(cleaned_audit)
    assert all(finding.to_json()["from_source"] for finding in cleaned_audit.before)
    assert "from_source" not in cleaned_audit["media_format"].to_json()
