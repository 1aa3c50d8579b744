"""Ranks, marks, quoted figures, and the files that a leaderboard writes."""

import re
import shutil
from dataclasses import replace
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest

import benchtool
from benchtool.components import Component
from benchtool.datasets.corpus import SARCASM, Corpus, Task, Utterance
from benchtool.datasets.service.split_store import save_split
from benchtool.datasets.split import Split
from benchtool.datasets.tables import read_table
from benchtool.leaderboard.quoted import find_quotes
from benchtool.leaderboard.tables import build_score_tables
from benchtool.models import MODELS, ZERO_SHOT
from benchtool.report.tables import Bold
from benchtool.runs.spec import RunSpec
from benchtool.settings import RECIPE_DIRECTORY
from tests.tasks import generate_corpus

ERROR_INDICES = {"poor": range(30), "best": range(4), "close": range(2, 8)}


def store_external_run(corpus, name, error_indices, split=None):
    """Store a run that misclassifies the test items at `error_indices`."""
    test = [corpus.by_id[item_id] for item_id in corpus.official.folds[0]["test"]]
    predictions = [
        1 - utterance.label if index in error_indices else utterance.label
        for index, utterance in enumerate(test)
    ]
    return benchtool.score(
        corpus,
        pd.DataFrame({"id": [utterance.id for utterance in test], "prediction": predictions}),
        split,
        name=name,
    )


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("board")
    corpus = generate_corpus(workdir, 320, signal=None)
    runs = [store_external_run(corpus, name, ERROR_INDICES[name]) for name in ("poor", "best", "close")]
    return benchtool.write_report(
        [*runs, benchtool.evaluate(corpus, "ridge", preset="strong")], workdir=workdir
    )


def test_ranks_and_p_values_match_compare(report):
    frame = report.to_frame().set_index("title")
    assert frame["rank"].to_dict() == {"best": 1, "close": 2, "poor": 3, "ridge": 4}
    assert frame.tied_with_best.to_dict() == {"best": True, "close": True, "poor": False, "ridge": False}
    runs, others = dict(report.boards[0].entries), ["poor", "close", "ridge"]
    pairs = benchtool.compare([runs[name].run for name in ("best", *others)]).pairs
    assert list(frame.p_holm[others]) == pytest.approx([pair["p_holm"] for pair in pairs])
    assert re.match(
        r"best ranks first, .*, but is not significantly different from close\. It beats the best baseline",
        report.boards[0].conclusion,
    )


def test_table_formats_ties_baselines_and_best_run(report):
    (table,) = build_score_tables(report.boards[0]).values()
    rows = {row[1]: dict(zip(table.header, row, strict=True)) for row in table.rows}
    assert list(rows)[:4] == ["best", "close †", "poor", "ridge"]
    low, high = report.boards[0].entries[3][1].figures["floor_intervals"]["text_probe"]["f1"]
    assert rows["baseline: text probe"]["95% interval"] == f"[{100 * low:.1f}, {100 * high:.1f}]"
    markdown, latex = (report.paths[form].read_text() for form in ("markdown", "latex"))
    assert "±" not in markdown and "The strong preset is not the papers' setting" in markdown
    assert f"**{rows['best']['F1']}**" in markdown and rf"\textbf{{{rows['best']['F1']}}}" in latex
    assert r"close $^\dagger$" in latex and r"\label{tab:leaderboard}" in latex


def test_csv_files_hold_the_unrounded_values_of_the_tables(report):
    scores = pd.read_csv(report.paths["scores_csv"])
    (table,) = build_score_tables(report.boards[0]).values()
    assert [f"{100 * score:.1f}" for score in scores.score] == [
        row[table.header.index("F1")] for row in table.rows
    ]
    runs, frame = scores[scores.kind == "run"].set_index("model"), report.to_frame().set_index("title")
    for column, frame_column in {"score": "f1", "score_low": "low", "p": "p_holm", "rank": "rank"}.items():
        assert list(runs[column]) == pytest.approx(list(frame[frame_column][runs.index]), nan_ok=True)
    details = pd.read_csv(report.paths["details_csv"]).set_index("model")
    assert details.parameters["ridge"] == dict(report.boards[0].entries)["ridge"].figures["parameters"]
    assert "audio_csv" not in report.paths


def test_index_links_every_file(report):
    directory = report.index.parent
    links = {unquote(link) for link in re.findall(r'href="\./([^"]+)"', report.index.read_text())}
    assert links == {path.relative_to(directory).as_posix() for path in directory.rglob("*.*")} - {
        "index.html"
    }
    assert (directory / "leaderboard-plots" / "scores.pdf").read_bytes().startswith(b"%PDF")
    assert "best ranks first" in report.index.read_text()


def test_user_index_is_not_overwritten(workdir, monkeypatch):
    monkeypatch.setattr("benchtool.leaderboard.plots.plot_board", lambda board: [])
    store_external_run(generate_corpus(workdir), "mine", ())
    (workdir / "reports").mkdir(exist_ok=True)
    (workdir / "reports" / "index.html").write_text("mine")
    assert benchtool.write_report(workdir=workdir).index is None
    assert (workdir / "reports" / "index.html").read_text() == "mine"


def test_constant_fits_are_counted(report):
    title, result = report.boards[0].entries[3]
    for constant, expected_title in (
        (1, "ridge (constant in 1 of 5 fits)"),
        (5, "ridge (constant predictions)"),
    ):
        changed = replace(result, figures=result.figures | {"folds": 5, "constant_fits": constant})
        board = replace(report.boards[0], entries=[(title, changed)])
        assert build_score_tables(board)["test"].rows[0][1] == expected_title


def test_each_test_part_is_ranked_by_lowest_error(workdir, monkeypatch):
    monkeypatch.setattr("benchtool.leaderboard.plots.plot_board", lambda board: [])
    corpus = generate_corpus(workdir, task=Task())
    (fold,) = corpus.official.folds
    save_split(corpus.folder, Split("shifted", [fold | {"test_ood": fold["test"][:10]}]))
    for name, errors in {"steady": [0.2] * 30, "brittle": [0.3] * 10 + [0] * 20}.items():
        predictions = [
            corpus.by_id[item_id].label + error for item_id, error in zip(fold["test"], errors, strict=True)
        ]
        benchtool.score(
            corpus, pd.DataFrame({"id": fold["test"], "prediction": predictions}), "shifted", name=name
        )
    test, ood = build_score_tables(benchtool.write_report(workdir=workdir).boards[0]).values()
    best = [dict(zip(table.header, table.rows[0], strict=True)) for table in (test, ood)]
    assert [(row["Model"], row["MAE"]) for row in best] == [("brittle", "0.100"), ("steady", "0.200")]


def test_quotes_match_run_specs():
    def list_quotes(reader, is_imported_split=False, model="mmci", is_cleaned=False, **fields):
        spec = RunSpec(
            dataset=reader, model=Component(model), modalities=("text", "audio", "video"), **fields
        )
        quotes = find_quotes(reader, [(spec, is_cleaned)], is_imported_split)
        return [(quote.title, quote.figures.get("f1")) for quote in quotes]

    assert [title for title, _ in list_quotes("mosi")] == ["MMCI (MMCI Table 1)", "MMCI (MMCI Table 7)"]
    assert ("MMCI (MMCI Table 3)", None) in list_quotes("mosi", is_imported_split=True)
    assert ("w/o Intv (MMCI Table 4)", None) in list_quotes("mosi", overrides={"intervention_weight": 0.0})
    assert list_quotes("mustard++", model="mcib", is_cleaned=True) == [("MCIB (MCIB Table 1)", "75.64")]
    assert [f1 for _, f1 in list_quotes("mustard++", model="mcib", test_on="mustard++-r")] == ["75.58"]
    assert list_quotes("table") == []


def test_each_quoted_figure_is_in_its_paper(real_data):
    papers = {name: real_data.parent / "papers" / f"{name.lower()}.txt" for name in ("MMCI", "MCIB")}
    if not all(path.is_file() for path in papers.values()):
        pytest.skip("no papers beside the checkout")
    for row in read_table(RECIPE_DIRECTORY / "quoted.csv", ["source"]).rows:
        assert row["model"] in (*MODELS, ZERO_SHOT)
        if row["dataset"] == "mustard":  # Its paper is not beside the checkout.
            continue
        paper, table = row["source"].split(" ", 1)
        table_text = (
            papers[paper].read_text().split(f"\n\n{table}:")[0].rpartition("\n\n")[2].replace(",", "")
        )
        figures = {cell for cell in row.values() if re.fullmatch(r"[\d.]+", cell)}
        assert figures and any(figures <= set(re.split("[\t/]", line)) for line in table_text.splitlines()), (
            row
        )


def test_ridge_is_listed_once_and_is_not_compared_with_itself(report):
    board = replace(report.boards[0], entries=report.boards[0].entries[3:])
    names = [row[1].removesuffix(" †") for row in build_score_tables(board)["test"].rows]
    assert sorted(names) == ["baseline: majority", "baseline: text probe", "ridge"]
    assert re.search(r"the best baseline, (majority|text probe): a difference of ", board.conclusion)


def test_run_under_a_baseline_is_not_bold(report):
    title, result = report.boards[0].entries[3]
    for sign, is_bold in ((1, True), (-1, False)):
        changed, labels = replace(result), result.pooled.items.labels
        columns = result.pooled.columns | {"prediction": [labels if sign > 0 else 1 - labels]}
        vars(changed)["extended_pooled"] = replace(result.pooled, columns=columns)
        (table,) = build_score_tables(replace(report.boards[0], entries=[(title, changed)])).values()
        assert any(isinstance(cell, Bold) for row in table.rows for cell in row) == is_bold


def test_titles_omit_shared_settings_and_rows_link_to_model_audits(workdir, monkeypatch):
    monkeypatch.setattr("benchtool.leaderboard.plots.plot_board", lambda board: [])
    corpus = generate_corpus(workdir)
    first, _ = (
        benchtool.evaluate(corpus, "linear", settings={"epochs": 1, "batch_size": size}) for size in (8, 16)
    )
    report = benchtool.write_report(workdir=workdir)
    assert sorted(report.to_frame().title) == ["linear, batch_size=16", "linear, batch_size=8"]
    page = report.paths["html"].read_text()
    assert "Settings of every model: epochs=1." in page and "model-audit-" not in page
    (workdir / "reports" / f"model-audit-{first.run.name}.html").write_text("")
    page = benchtool.write_report(workdir=workdir).paths["html"].read_text()
    assert re.findall(r'batch_size=(\d+)[^=]*<a class="audit" href="./model-audit-(.*?)\.html', page) == [
        ("8", first.run.name)
    ]


class ScaledEncoder(benchtool.Encoder):
    def __init__(self, scale):
        self.scale = scale

    def encode(self, item):
        return np.array([[self.scale * len(word), 1.0] for word in item.words])


def test_runs_that_differ_only_in_encoder_state_have_distinct_titles(workdir, monkeypatch):
    monkeypatch.setattr("benchtool.leaderboard.plots.plot_board", lambda board: [])
    utterances = [
        Utterance(f"u{index}", f"word{index} {'a' * (index % 5 + 1)}", index % 2) for index in range(40)
    ]
    corpus = Corpus("words", SARCASM, utterances)
    evaluations = [
        benchtool.evaluate(corpus, "ridge", settings={"text_encoder": ScaledEncoder(scale)}, workdir=workdir)
        for scale in (1, 2)
    ]
    (board,) = benchtool.write_report(evaluations, workdir=workdir).boards
    assert len({title for title, _ in board.entries}) == len(set(board.display_names)) == 2
    assert "state" not in benchtool.write_report(evaluations[:1], workdir=workdir).to_rows()[0]["title"]


def test_upgrade_redraws_page_and_deletes_only_generated_pdfs(workdir, monkeypatch):
    store_external_run(generate_corpus(workdir), "mine", ())
    benchtool.write_report(workdir=workdir)
    plot_directory = workdir / "reports" / "leaderboard-plots"
    shutil.copy(plot_directory / "scores.pdf", plot_directory / "submitted.pdf")
    monkeypatch.setattr("benchtool.leaderboard.plots.plot_board", lambda board: [])
    assert "<figure>" in benchtool.write_report(workdir=workdir).paths["html"].read_text()

    monkeypatch.setattr("benchtool.leaderboard.page.__version__", "99.0")
    assert "<figure>" not in benchtool.write_report(workdir=workdir).paths["html"].read_text()
    assert [path.name for path in plot_directory.iterdir()] == ["submitted.pdf"]


def test_fusion_plot_pairs_no_tuned_run_with_an_untuned_one(tmp_path):
    corpus, options = generate_corpus(tmp_path), {"settings": {"epochs": 2}}

    def has_fusion_plot():
        return any("fusion" in name for name in benchtool.write_report(workdir=tmp_path).plots())

    benchtool.evaluate(corpus, "linear", modalities=["text"], **options)
    options["modalities"] = ["text", "audio"]
    tuning = benchtool.tune(corpus, "linear", trials=1, **options)
    benchtool.evaluate(corpus, "linear", tuned=tuning.name, **options)
    assert not has_fusion_plot()
    benchtool.evaluate(corpus, "linear", **options)
    assert has_fusion_plot()
