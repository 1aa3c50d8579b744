"""Tables of predictions in the layouts that people publish."""

import json

import numpy as np
import pandas as pd
import pytest

import benchtool
from benchtool.datasets.corpus import SARCASM, Corpus, Task, Utterance
from benchtool.errors import BenchtoolError
from benchtool.scoring.answer_columns import read_outputs
from benchtool.scoring.external import read_prediction_table, read_predictions
from tests.predictors.corpora import prepare_text_corpus

IDS, LABELS = [f"u{index}" for index in range(12)], np.arange(12) % 2
LOGITS = [[1.0 - 3 * label, 0.5] for label in LABELS.tolist()]
MOODS = Task(("bad", "good"))


def create_corpus(task=SARCASM, ids=IDS, labels=LABELS):
    return Corpus("toy", task, [Utterance(i, "", label) for i, label in zip(ids, labels, strict=True)])


def read_columns(columns, corpus=None, **options):
    return read_predictions(pd.DataFrame(columns), corpus or create_corpus(), None, **options)


@pytest.mark.parametrize(
    "columns",
    [
        {"logits": LOGITS},
        {"logits": [str(np.array(row)) for row in LOGITS]},
        {"logits": [f"tensor([{row}])" for row in LOGITS]},
        {"logit_0": -LABELS, "logit_1": LABELS - 0.5},
        {"logit": LABELS - 0.5},
        {"probs": np.eye(2)[LABELS].tolist()},
        {"pred": LABELS},
        {"logits": LOGITS, "pred": 1 - LABELS},
        {"logits": LOGITS[::-1], "prediction": LABELS},
        {"logits": "unknown", "prediction": LABELS},
        {"answer": 1 - LABELS, "response": ["No, it isn't sarcastic", "Yes."] * 6},
        {"prediction": ["['not sarcastic', 'sarcastic']", "sarcastic, not sarcastic"] * 6},
        {"prediction": ["1. not sarcastic 2. sarcastic", "[1, 0]"] * 6},
    ],
)
def test_answer_layouts(columns):
    pooled = read_columns({"image_id": IDS, **columns}).pooled
    np.testing.assert_array_equal(pooled.columns["prediction"][0], LABELS)


def test_logits_of_named_classes_need_an_order():
    columns, corpus = {"id": IDS, "logits": LOGITS}, create_corpus(MOODS)
    with pytest.raises(BenchtoolError, match="--classes"):
        read_columns(columns, corpus)
    pooled = read_columns(columns, corpus, classes=["good", "bad"]).pooled
    np.testing.assert_array_equal(pooled.columns["prediction"][0], 1 - LABELS)
    assert pooled.probabilities[0][0, 1] == pytest.approx(1 / (1 + np.exp(-0.5)))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"id": IDS, "logits": [[1, 2, 3]] * 12}, "for 3 classes"),
        ({"id": IDS, "logits": ["[NaN, 1]"] * 12}, "row 1: logits is"),
        ({"id": IDS, "prediction": ["yes"] * 11 + ["maybe"]}, "--kind text"),
        ({"id": IDS, "prediction": [[0.2, 0.8]] * 12}, "probabilities"),
        ({"id": IDS, "pred": LABELS, "target": 1 - LABELS}, "12 of 12 rows contradict"),
        ({"a": IDS, "b": IDS[::-1], "pred": LABELS}, "the columns a, b all hold ids"),
        ({"name": list("abcdefghijkl"), "pred": LABELS}, "no other column holds the ids"),
        ({"id": IDS, "pred": LABELS, "variant": "large"}, "only the variants large"),
        ({"id": IDS[:5], "pred": LABELS[:5]}, "--allow-partial"),
    ],
)
def test_ambiguous_table_is_refused(columns, message):
    with pytest.raises(BenchtoolError, match=message):
        read_columns(columns)


def test_numeric_column_is_an_id_only_by_name():
    corpus = create_corpus(ids=list(map(str, range(12))))
    assert (
        read_columns(
            {"sample_id": range(12), "rank": range(12)[::-1], "pred": LABELS}, corpus
        ).pooled.compute_figures()["metrics"]["accuracy"]
        == 1
    )
    with pytest.raises(BenchtoolError, match="no column 'id'"):
        read_columns({"rank": range(12), "pred": LABELS}, corpus)


@pytest.mark.parametrize(
    "id_columns", [{"id": [f"a_b_{k}" for k in range(12)]}, {"video_id": "a_b", "clip_id": range(12)}]
)
def test_video_and_clip_match_sentiment_ids(id_columns):
    corpus = create_corpus(Task(limit=3), [f"a_b$_${k}" for k in range(12)], LABELS * 4.0 - 2)
    pooled = read_columns(id_columns | {"prediction": ["It is negative.", "positive"] * 6}, corpus).pooled
    metrics = pooled.compute_figures()["metrics"]
    assert metrics["acc2_non0"] == 1
    assert "mae" not in metrics


def test_variants_are_read_and_not_scored():
    frame = pd.DataFrame(
        {
            "id": IDS * 2,
            "variant": ["original", ""] * 6 + ["append_laughter"] * 12,
            "prediction": [*LABELS, *["Yes."] * 11, "Who knows"],
        }
    )
    external = read_columns(frame)
    assert (external.not_scored, external.pooled.compute_figures()["metrics"]["accuracy"]) == (0, 1)
    outputs = read_outputs(read_prediction_table(frame, create_corpus()), SARCASM)
    np.testing.assert_array_equal(outputs[:, 1], [*LABELS, *[1] * 11, np.nan])


def test_partial_table_with_unanswered_items_is_stored_as_a_run(workdir, tmp_path, run, run_json):
    corpus = prepare_text_corpus(workdir, official=False)
    replies = [f"{'Yes' if item.label else 'No'}." for item in corpus.utterances[:8]]
    frame = pd.DataFrame({"id": list(corpus.by_id)[:10], "reply": [*replies, "Hmm, well", "I can't help."]})
    frame.to_csv(path := tmp_path / "replies.csv", index=False)
    result = benchtool.score(corpus, path, name="mine", allow_partial=True)
    (seed_table,) = result.run.folder.glob("seed-1/predictions.csv")
    for figures in (
        result.figures,
        json.loads((result.run.folder / "result.json").read_text()),
        run_json("score", seed_table, "toy", "--allow-partial"),
    ):
        assert (figures["tested"], figures["unparsable_count"], figures["refused_count"]) == (10, 1, 1)
        assert (figures["metrics"]["accuracy"], figures["metrics_answered"]["accuracy"]) == (0.8, 1)
    assert benchtool.list_runs(workdir).runs[0].superseded is None
    output = run("score", path, "toy", "--allow-partial").stdout
    assert "30 more have no prediction" in output
    assert "1 unparsable, 1 refused" in output


@pytest.mark.parametrize("model", ["albef", "blip2", "mistral", "qwen-7b"])
def test_published_mustard_predictions(model, real_data):
    path = real_data / "mustard-predictions" / f"{model}.jsonl"
    items = json.loads((real_data / "mustard" / "sarcasm_data.json").read_text())
    corpus = create_corpus(ids=items, labels=[int(item["sarcasm"]) for item in items.values()])
    records = pd.read_json(path, lines=True)
    expected = np.mean(np.argmax(records.logits.tolist(), 1) == records.target)
    external = read_predictions(path, corpus, None, allow_partial=True)
    assert (external.missing_count, bool(external.notes)) == (334, model == "mistral")
    assert external.pooled.compute_figures()["metrics"]["accuracy"] == pytest.approx(expected)
