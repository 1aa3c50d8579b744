"""score, compare, tune, predict and report."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import benchtool
from benchtool import BenchtoolError
from benchtool.datasets.corpus import Task
from benchtool.datasets.service.split_store import load_split
from benchtool.datasets.tables import read_table
from tests.tasks import SENTIMENT, generate_corpus

FAST_SETTINGS = {"epochs": 4, "learning_rate": 0.01, "batch_size": 8}


def write_rows(path, rows, header="id,prediction", separator=","):
    path.write_text("\n".join([header, *(separator.join(map(str, row)) for row in rows)]))
    return path


def test_score_selects_test_part_in_any_csv_dialect(workdir, tmp_path):
    corpus = generate_corpus(workdir, task=SENTIMENT)
    test = load_split(corpus.folder, "official").folds[0]["test"]
    rows = [
        (utterance.id, utterance.label + (0.25 if utterance.id in test else 9))
        for utterance in corpus.utterances
    ]
    decimal_comma_rows = [(name, str(value).replace(".", ",")) for name, value in rows[::-1]]
    for path in (
        write_rows(tmp_path / "a.csv", rows),
        write_rows(tmp_path / "b.csv", decimal_comma_rows, "Mine\n\nID;Prediction", ";"),
    ):
        result = benchtool.score(corpus, path).figures
        assert (result["tested"], result["not_scored"]) == (30, 90)
        assert result["metrics"]["mae"] == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("classes", "spellings"),
    [(("0", "1"), ("No", "TRUE")), (("1", "2"), ("1.0", "2")), (("neg", "pos"), ("NEG", "Pos"))],
)
def test_score_reads_classes_by_name(classes, spellings, workdir, tmp_path):
    corpus = generate_corpus(workdir, task=Task(classes), official=False)
    path = write_rows(
        tmp_path / "p.csv", [(utterance.id, spellings[utterance.label]) for utterance in corpus.utterances]
    )
    assert benchtool.score(corpus, path).metrics["accuracy"] == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[:-2], "no prediction for 2 of the 120"),
        (lambda rows: [*rows, rows[0]], "'u0' is also in row 2"),
        (lambda rows: [*rows, ("x9", 1)], "lacks: x9"),
        (lambda rows: [("u0", 0.7), *rows[1:]], "row 2: prediction is '0.7'"),
    ],
)
def test_score_rejects_invalid_table(change, message, workdir, tmp_path, run):
    rows = [(name, 1) for name in generate_corpus(workdir, official=False).by_id]
    assert message in run("score", write_rows(tmp_path / "p.csv", change(rows)), "toy", status=1).stderr


def test_compare_pairs_the_items(workdir, run, run_json):
    corpus = generate_corpus(workdir, 240)
    text_only, text_and_audio = (
        benchtool.evaluate(corpus, "linear", modalities=modalities, settings=FAST_SETTINGS)
        for modalities in (["t"], ["t", "a"])
    )
    better, self_comparison = run_json(
        "compare", text_only.run.name, text_and_audio.run.name, text_only.run.name
    )["comparisons"]
    assert better["difference"] == pytest.approx(text_and_audio.metrics["f1"] - text_only.metrics["f1"])
    assert text_and_audio.metrics["f1"] > 0.95
    assert 0 < better["interval"][0] < better["difference"] < better["interval"][1]
    assert better["p_holm"] == pytest.approx(2 * better["p"])
    gain = text_and_audio.metrics["accuracy"] - text_only.metrics["accuracy"]
    assert better["complementarity"] - better["redundancy"] == pytest.approx(gain)
    assert (self_comparison["interval"], self_comparison["p"]) == ([0, 0], 1)
    assert "Holm-corrected" in run("compare", text_only.run.name, text_and_audio.run.name).stdout

    unrelated = benchtool.evaluate(generate_corpus(workdir, 240, name="other", seed=1), "majority")
    assert "not tested on the same" in run("compare", text_only.run.name, unrelated.run.name, status=1).stderr


def test_tune_resumes_and_never_reads_the_test_part(tmp_path):
    def tune(corpus, trials):
        search = {"learning_rate": "1e-5..1e-1", "width": "4,8"}
        return benchtool.tune(corpus, "late-fusion", trials=trials, search=search, settings={"epochs": 2})

    corpus, other = generate_corpus(tmp_path / "a"), generate_corpus(tmp_path / "b")
    test = set(load_split(other.folder, "official").folds[0]["test"])
    other = replace(
        other,
        utterances=[
            replace(utterance, label=1 - utterance.label) if utterance.id in test else utterance
            for utterance in other.utterances
        ],
    )
    tune(corpus, 4)
    result = tune(corpus, 10)
    assert result.trials == tune(other, 10).trials
    assert not (tmp_path / "a" / "runs").exists()

    tuned = benchtool.evaluate(corpus, "late-fusion", settings={"epochs": 2}, tuned=result.name)
    assert tuned.figures["valid_loss"] == pytest.approx(
        min(trial["valid_loss"] for trial in result.trials[0])
    )
    with pytest.raises(BenchtoolError, match="tuned for another experiment"):
        benchtool.evaluate(corpus, "late-fusion", split="folds", settings={"epochs": 2}, tuned=result.name)


def test_folds_are_tuned_independently(workdir, run, run_json):
    generate_corpus(workdir, official=False)
    arguments = ("tune", "toy", "--model", "linear", "--set", "epochs=1", "--trials", "2")
    assert len({trial["valid_loss"] for trial in run_json(*arguments)["best"]}) == 5
    assert "--tuned toy-linear-" in run(*arguments).stdout
    assert "cannot be searched" in run(*arguments, "--search", "context=true,false", status=1).stderr


def test_predict_new_text(workdir, tmp_path, tiny_encoders, run, run_json):
    corpus = generate_corpus(workdir)
    shutil.rmtree(corpus.folder / "features")
    name = benchtool.evaluate(corpus, "mmci", settings=tiny_encoders | FAST_SETTINGS).run.name
    result = run_json("predict", name, "--text", "the good thing", "--text", "the bad")
    assert [row["prediction"] for row in result["predictions"]] == [1, 0]
    table = write_rows(tmp_path / "new.csv", [("0001", "the bad thing")], "id,text")
    run("predict", name, table, "--output", tmp_path / "out.csv")
    assert [(r["id"], r["prediction"]) for r in read_table(tmp_path / "out.csv", ["id"]).rows] == [
        ("0001", "0")
    ]
    assert "not overwritten" in run("predict", name, table, "--output", table, status=1).stderr


def test_leaderboard_counts_every_seed_and_escapes_names(workdir, run_json):
    corpus = generate_corpus(workdir, signal=None, name="<script>50% & _")
    results = [
        benchtool.evaluate(corpus, "late-fusion", seeds=[seed], settings=FAST_SETTINGS) for seed in (1, 2)
    ]
    result = run_json("report")
    (entry,) = result["runs"]
    assert entry["seeds"] == [1, 2]
    assert entry["metrics"]["f1"] == pytest.approx(np.mean([result.metrics["f1"] for result in results]))
    html, markdown, latex = (
        (workdir / "reports" / f"leaderboard.{s}").read_text() for s in ("html", "md", "tex")
    )
    assert "<script>" not in html + markdown
    assert r"50\% \& \_" in latex
    assert all(f"{100 * entry['metrics']['f1']:.1f}" in text for text in (html, markdown, latex))
