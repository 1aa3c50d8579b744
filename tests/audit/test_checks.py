"""Each check detects the leak that is injected for it, and reports no other shortcut."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchtool.audit.checks import run_checks
from benchtool.audit.comparison import audit_cleaned_corpus
from benchtool.audit.results import build_audit_headline
from benchtool.cues.check import CheckInputs
from benchtool.datasets.corpus import Corpus, Task, Utterance
from benchtool.datasets.readers.groups import find_groups
from benchtool.datasets.split import Split
from benchtool.datasets.stream import Stream
from benchtool.errors import BenchtoolError

ROW_COUNT = 400
LABELS = np.random.default_rng(0).permutation(np.arange(ROW_COUNT) % 2)


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def generate_sentences(count=ROW_COUNT, seed=2):
    return [
        " ".join(f"w{word_index}" for word_index in row)
        for row in np.random.default_rng(seed).integers(300, size=(count, 10))
    ]


def build_corpus(labels=LABELS, texts=None, ids=None, **columns):
    labels = np.asarray(labels)
    texts, ids = texts or generate_sentences(len(labels)), ids or [f"u{row}" for row in range(len(labels))]
    classes = () if labels.dtype == float else tuple("abc"[: labels.max() + 1])
    utterances = [
        Utterance(
            ids[row], texts[row], label, meta={name: str(cells[row]) for name, cells in columns.items()}
        )
        for row, label in enumerate(labels.tolist())
    ]
    corpus = Corpus("generated", Task(classes), utterances)
    return replace(corpus, groups=find_groups(corpus))


def find_shortcuts(corpus, **inputs):
    return {
        finding.name
        for finding in run_checks(corpus, CheckInputs(**inputs)).findings
        if finding.verdict == "shortcut"
    }


def add_label_noise(rng, agreement=0.8, labels=LABELS):
    return np.where(rng.random(len(labels)) < agreement, labels, 1 - labels)


def test_shortcuts_are_detected_in_every_column_type(rng):
    corpus = build_corpus(
        name=np.array(["ann", "bob"])[add_label_noise(rng)],
        level=(LABELS + rng.normal(size=ROW_COUNT)).round(2),
        spread=(rng.normal(size=ROW_COUNT) * (1 + 3 * LABELS)).round(2),
        code=2 * rng.integers(7, size=ROW_COUNT) + add_label_noise(rng, 0.9),
        day=[f"2020-0{1 + month}-{rng.integers(10, 29)}" for month in add_label_noise(rng)],
        path=[f"{'xy'[side]}/{row}.wav" for row, side in enumerate(add_label_noise(rng))],
        noise=rng.normal(size=ROW_COUNT).round(2),
        many=[f"m{code}" for code in rng.integers(150, size=ROW_COUNT)],
    )
    assert find_shortcuts(corpus, group_by="none") == {"name", "level", "spread", "code", "day", "path"}


def test_shortcuts_are_detected_for_regression_and_multiclass_labels(rng):
    scores, class_labels = rng.normal(size=ROW_COUNT), rng.integers(3, size=ROW_COUNT)
    noise = rng.integers(5, size=ROW_COUNT)
    corpus = build_corpus(scores, sign=np.where(scores > 0, "up", "down"), near=scores + noise, noise=noise)
    assert find_shortcuts(corpus) == {"sign", "near"}
    assert find_shortcuts(
        build_corpus(class_labels, middle=(class_labels == 1) * 2 + rng.normal(size=ROW_COUNT), noise=noise)
    ) == {"middle"}


def test_mismatch_cue_is_named_after_the_shared_column_token(rng):
    implicit_codes = rng.integers(5, size=ROW_COUNT)
    explicit_codes = (implicit_codes + add_label_noise(rng, 0.9) * rng.integers(1, 5, size=ROW_COUNT)) % 5
    moods = np.array(["joy", "fear", "anger", "calm", "grief"])
    assert find_shortcuts(
        build_corpus(implicit_mood=moods[implicit_codes], explicit_mood=np.char.upper(moods[explicit_codes]))
    ) == {"mood_mismatch"}
    (cue_name,) = find_shortcuts(build_corpus(first=moods[implicit_codes], second=moods[explicit_codes]))
    assert cue_name == "first_second_mismatch"


def test_column_interaction_is_detected(rng):
    size_codes = rng.integers(2, size=ROW_COUNT)
    noise_columns = {
        f"c{index}": [f"{index}x{code}" for code in rng.integers(3, size=ROW_COUNT)] for index in range(8)
    }
    corpus = build_corpus(
        size=(size_codes + rng.random(ROW_COUNT)).round(2),
        side=np.array(["l", "r"])[size_codes ^ add_label_noise(rng, 0.9)],
        **noise_columns,
    )
    assert find_shortcuts(corpus) == {"size+side"}


def test_value_formatting_and_missing_values_are_detected(rng):
    seconds, colors = (
        rng.integers(1, 10, size=ROW_COUNT),
        np.array(["red", "blue"])[rng.integers(2, size=ROW_COUNT)],
    )
    corpus = build_corpus(
        time=[
            f"0:{second:02}" if is_padded else f"0:{second}"
            for second, is_padded in zip(seconds, add_label_noise(rng), strict=True)
        ],
        note=np.where(add_label_noise(rng), "NA", rng.normal(size=ROW_COUNT).round(1).astype(str)),
        kind=np.where(add_label_noise(rng), np.char.upper(colors), colors),
    )
    assert find_shortcuts(corpus) >= {"time_spelling", "note_missing", "kind_spelling"}
    assert "time" not in find_shortcuts(
        build_corpus(
            time=[
                f"0:{second:02}.5" if label else f"0:{second}.50"
                for second, label in zip(seconds, LABELS, strict=True)
            ]
        )
    )


def test_id_pattern_and_row_order_are_detected(rng):
    ids = [
        f"{'ab'[side]}{row}"
        for row, side in zip(rng.permutation(ROW_COUNT), add_label_noise(rng), strict=True)
    ]
    assert find_shortcuts(build_corpus(ids=ids)) == {"id_pattern"}
    shuffled_ids = [f"u{row}" for row in rng.permutation(ROW_COUNT)]
    assert find_shortcuts(build_corpus(np.sort(LABELS), ids=shuffled_ids)) == {"row_order"}
    assert find_shortcuts(build_corpus(np.arange(ROW_COUNT) % 2, ids=shuffled_ids)) == {"row_order"}


def test_text_length_punctuation_and_case_are_detected(rng):
    truncated_texts = [
        " ".join(text.split()[: 5 + 3 * label])
        for text, label in zip(generate_sentences(), add_label_noise(rng), strict=True)
    ]
    assert find_shortcuts(build_corpus(texts=truncated_texts)) == {"text_length"}
    punctuated_texts = [
        text + "." * label for text, label in zip(generate_sentences(), add_label_noise(rng), strict=True)
    ]
    assert find_shortcuts(build_corpus(texts=punctuated_texts)) == {"punctuation"}
    uppercase_texts = [
        text.upper() if label else text
        for text, label in zip(generate_sentences(), add_label_noise(rng), strict=True)
    ]
    assert find_shortcuts(build_corpus(texts=uppercase_texts)) == {"text_spelling"}


def test_predictive_words_are_reported_as_content(rng):
    texts = [
        f"{text} {'喜欢' if label else '讨厌'}电影"
        for text, label in zip(generate_sentences(), add_label_noise(rng), strict=True)
    ]
    finding = run_checks(build_corpus(texts=texts)).get_finding("words")
    assert finding.verdict == "content" and not finding.is_fault
    assert {entry["word"]: entry["goes_with"] for entry in finding.details["top"][:2]} == {
        "喜欢": "b",
        "讨厌": "a",
    }


@pytest.fixture
def clustered_data(rng):
    groups = np.repeat(np.arange(40), 15)
    labels = (1.5 * rng.normal(size=40)[groups] + rng.normal(size=600) > 0).astype(int)
    group_attributes = {
        f"t{index}": [f"{index}x{code}" for code in rng.integers(3, size=40)[groups]] for index in range(8)
    }
    return groups, labels, group_attributes


def test_group_column_is_detected_and_group_attributes_are_not_flagged(clustered_data, rng):
    groups, labels, group_attributes = clustered_data
    corpus = build_corpus(labels, reel=groups, cue=add_label_noise(rng, 0.7, labels), **group_attributes)
    assert run_checks(corpus).group_by == "reel"
    assert find_shortcuts(corpus) == {"reel", "cue"}
    assert find_shortcuts(corpus, group_by="none") & set(group_attributes)
    with pytest.raises(BenchtoolError, match="no column 'film'"):
        find_shortcuts(corpus, group_by="film")


def test_groups_are_inferred_from_id_prefixes(clustered_data):
    groups, labels, group_attributes = clustered_data
    corpus = build_corpus(
        labels, ids=[f"v{group}_{row}" for row, group in enumerate(groups)], **group_attributes
    )
    assert find_shortcuts(corpus) == {"id_prefix"}


def test_groups_shared_between_parts_are_a_shortcut(clustered_data):
    groups, labels, _ = clustered_data
    corpus = build_corpus(labels, video=groups)
    ids = np.array(list(corpus.by_id))

    def check_overlap(is_test):
        split = Split("s", [{"train": ids[~is_test].tolist(), "valid": [], "test": ids[is_test].tolist()}])
        return run_checks(corpus, CheckInputs(split=split)).get_finding("split_overlap")

    overlapping, disjoint = check_overlap(np.arange(600) % 3 == 0), check_overlap(groups % 3 == 0)
    assert (overlapping.verdict, overlapping.details["video"]) == ("shortcut", {"spanning": 40, "of": 40})
    assert (disjoint.verdict, disjoint.details["video"]["spanning"]) == ("clear", 0)


def test_duplicates_label_conflicts_and_shared_items_are_reported():
    texts, labels = generate_sentences(), LABELS.copy()
    texts[1], labels[1] = texts[0].upper() + "!", labels[0]
    texts[3], labels[3] = texts[2] + " too", 1 - labels[2]
    texts[4], texts[5], labels[5] = "No.", "No.", labels[4]
    corpus = build_corpus(labels, texts)
    corpus.utterances[7] = replace(corpus.utterances[7], context=(texts[6], texts[7], "No."))
    other_corpus = replace(
        build_corpus(LABELS[:3], [texts[9], "No.", "new"], ["u1", "u4", "u9"]), name="other"
    )
    finding = run_checks(corpus, CheckInputs(other_datasets=[other_corpus])).get_finding("duplicates")
    assert finding.verdict == "clear"
    assert finding.details.pop("shared_with")["other"]["ids"] == ["u9"]
    assert {kind: details["ids"] for kind, details in finding.details.items()} == {
        "exact": [["u0", "u1"], ["u4", "u5"]],
        "near": [["u2", "u3"]],
        "conflicting": [["u2", "u3"]],
        "in_context": ["u6"],
    }
    order = np.random.default_rng(3).permutation(ROW_COUNT) // 2
    assert "duplicates" in find_shortcuts(
        build_corpus(LABELS[order], [generate_sentences()[row] for row in order])
    )


def test_derived_cue_is_renamed_on_collision_with_a_column(rng):
    results = run_checks(build_corpus(words=add_label_noise(rng), duration=rng.integers(9, size=ROW_COUNT)))
    assert (results.get_finding("words").verdict, results.get_finding("words").columns) == (
        "shortcut",
        ["words"],
    )
    assert results.get_finding("words_derived").kind == "content"


def test_underpowered_cleaned_subset_is_inconclusive(rng):
    labels = rng.integers(2, size=3000)
    texts = [
        " ".join(text.split()[: 5 + label])
        for text, label in zip(generate_sentences(3000), add_label_noise(rng, 0.6, labels), strict=True)
    ]
    source = build_corpus(
        labels, texts, dropped=add_label_noise(rng, 0.9, labels), retained=add_label_noise(rng, 0.95, labels)
    )
    subset_items = [
        replace(item, meta={"retained": item.meta["retained"]}) for item in source.utterances[:60]
    ]
    audit = audit_cleaned_corpus(
        replace(source, utterances=subset_items, cleaned_from="generated"),
        CheckInputs(),
        source,
        CheckInputs(),
    )
    before = {finding.name: finding for finding in audit.before}
    assert (before["dropped"].verdict, audit["dropped"].reason) == ("shortcut", "removed by clean")
    assert audit.shortcuts == ["retained"] and before["retained"].n == 60
    assert audit["text_length"].verdict == "inconclusive" and "3,000" in audit["text_length"].notes[0]
    assert before["text_length"].score == audit["text_length"].score


CELL_VALUES = st.sampled_from(
    ["", "NA", "0", "1", "-1,5", "1e308", "-1e308", "0:07", "2020-13-45", "x", "X", "好", "a b"]
)


@settings(max_examples=50)
@given(
    st.lists(st.tuples(st.integers(0, 2), CELL_VALUES, CELL_VALUES, CELL_VALUES), min_size=2, max_size=40),
    st.booleans(),
    st.booleans(),
)
def test_verdicts_match_thresholds_for_arbitrary_small_tables(rows, is_regression, is_grouped):
    labels, texts, first_column, videos = map(list, zip(*rows, strict=True))
    corpus = build_corpus(
        np.array(labels, dtype=float if is_regression else int), texts, first=first_column, video=videos
    )
    ids = list(corpus.by_id)
    split = Split("s", [{"train": ids[::2], "valid": [], "test": ids[1::2]}])
    with np.errstate(divide="raise", invalid="raise"):
        results = run_checks(corpus, CheckInputs(split=split, group_by=None if is_grouped else "none"))
        results.measure_remedies(list(results.measurements))
    for finding in results.findings:
        json.dumps(finding.to_json(), allow_nan=False)
        if finding.verdict == "skipped":
            assert finding.reason
        else:
            assert (finding.verdict in ("shortcut", "content")) == (
                finding.p < 0.01 and finding.effect >= 0.05
            )
            is_below_threshold = finding.effect_interval[1] < 0.05
            assert (finding.verdict == "clear") == (
                finding.p >= 0.01 and is_below_threshold and not finding.reason
            )


@pytest.mark.parametrize(
    ("name", "token"),
    [
        ("hashtags", "#irony"),
        ("hashtags", "# irony"),
        ("emoji", "🙄"),
        ("emoji", "emoji_156"),
        ("mentions", "@someone"),
        ("mentions", "<user>"),
        ("links", "https://t.co/a#b"),
    ],
)
def test_each_token_type_triggers_only_its_cue(rng, name, token):
    texts = [
        f"{text}. {token * label}".strip()
        for text, label in zip(generate_sentences(), add_label_noise(rng), strict=True)
    ]
    assert find_shortcuts(build_corpus(texts=texts)) - {"text_length"} == {name}


def test_emoji_identity_is_detected_at_constant_emoji_count(rng):
    texts = [
        f"{text} {'😀😡'[label]}"
        for text, label in zip(generate_sentences(), add_label_noise(rng), strict=True)
    ]
    assert find_shortcuts(build_corpus(texts=texts)) == {"emoji"}


def test_predictive_context_is_reported_as_content(rng):
    corpus = build_corpus()
    items = [
        replace(item, context=(f"so {'xy'[label]}",))
        for item, label in zip(corpus.utterances, add_label_noise(rng), strict=True)
    ]
    assert run_checks(replace(corpus, utterances=items)).get_finding("context").verdict == "content"


def test_duration_is_derived_from_start_and_end_columns(rng):
    starts = rng.uniform(0, 900, ROW_COUNT).round(2)
    corpus = build_corpus(
        start_time=starts, end_time=(starts + 1 + add_label_noise(rng) + rng.random(ROW_COUNT)).round(2)
    )
    assert find_shortcuts(corpus) == {"duration"}


@pytest.mark.parametrize(
    "id_template", ["{row}{label}", "{label}{row:03}", "{row}_{label}", "x{row:03}n{label}z"]
)
def test_label_encoded_in_ids_is_detected(rng, id_template):
    ids = [
        id_template.format(row=row, label=label)
        for row, label in zip(rng.permutation(ROW_COUNT), LABELS, strict=True)
    ]
    assert "id_pattern" in find_shortcuts(build_corpus(ids=ids), group_by="none")


def test_cue_shift_between_training_and_test_is_reported(rng):
    is_test = np.arange(ROW_COUNT) >= 250
    corpus = build_corpus(
        background=np.where(is_test, add_label_noise(rng, 0.5), add_label_noise(rng, 0.95)),
        stable=add_label_noise(rng),
    )
    ids = np.array(list(corpus.by_id))
    results = run_checks(
        corpus, CheckInputs(split=Split("s", [{"train": [*ids[~is_test]], "test": [*ids[is_test]]}]))
    )
    assert "and not in the test" in results.get_finding("background").details["shift"]
    assert "shift" not in results.get_finding("stable").details


def test_skewed_value_is_reported_only_if_significant(rng):
    pair_indices = np.argsort(np.argsort(LABELS, kind="stable")) // 2  # Two rows per pair, with equal labels.
    results = run_checks(
        build_corpus(pair=[f"p{index}" for index in pair_indices], side=add_label_noise(rng)),
        CheckInputs(group_by="none"),
    )
    assert results.get_finding("pair").p < 0.01 and "most_lopsided" not in results.get_finding("pair").details
    assert "most_lopsided" in results.get_finding("side").details


def test_predictive_cue_is_not_clear_in_a_small_table():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        labels = rng.integers(2, size=150)
        corpus = build_corpus(labels, [""] * 150, cue=add_label_noise(rng, 0.58, labels))
        assert run_checks(corpus).get_finding("cue").verdict != "clear"


@pytest.mark.parametrize(
    ("is_informative", "expected_verdict"),
    [
        (lambda video_indices, is_test: video_indices % 3 > 0, "fault"),
        (lambda video_indices, is_test: is_test, "fault"),
        (lambda video_indices, is_test: ~is_test, "content"),
        (lambda video_indices, is_test: video_indices >= 0, "content"),
    ],
    ids=["another split's training videos", "test part", "training part", "all rows"],
)
def test_features_fitted_on_test_labels_are_a_fault(rng, is_informative, expected_verdict):
    video_indices = np.repeat(np.arange(60), 20)
    labels, is_test = rng.integers(2, size=len(video_indices)), video_indices >= 40
    corpus = build_corpus(labels, [""] * len(video_indices), video=video_indices)
    signal = np.where(
        is_informative(video_indices, is_test), labels, rng.integers(2, size=len(video_indices))
    )
    values = rng.normal(size=(len(video_indices), 8)) + signal[:, None]
    ids = np.array(list(corpus.by_id))
    split = Split("s", [{"train": [*ids[~is_test]], "test": [*ids[is_test]]}])
    features = {"video_features": Stream.from_arrays(dict(zip(corpus.by_id, values, strict=True)))}
    assert (
        run_checks(corpus, CheckInputs(split=split, features=features)).get_finding("video_features").verdict
        == expected_verdict
    )


def test_dropped_column_remains_if_recoverable_from_words(rng):
    catchphrase_codes = add_label_noise(rng, 0.7)
    texts = [
        f"{text} {['bazinga', 'pivot'][code]}"
        for text, code in zip(generate_sentences(), catchphrase_codes, strict=True)
    ]
    source = build_corpus(texts=texts, catchphrase=catchphrase_codes, proxy=add_label_noise(rng, 0.95))
    cleaned = replace(
        source, utterances=[replace(item, meta={}) for item in source.utterances], cleaned_from="generated"
    )
    audit = audit_cleaned_corpus(cleaned, CheckInputs(), source, CheckInputs())
    assert (audit["catchphrase"].verdict, audit["proxy"].verdict) == ("remains", "removed")
    assert "No shortcuts" not in build_audit_headline(audit) and not audit.shortcuts
