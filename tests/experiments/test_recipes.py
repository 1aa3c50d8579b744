"""Reading, validating, estimating and running recipes."""

import json
import re
from dataclasses import replace

import pytest

import benchtool
from benchtool.datasets.readers.bundled import DEMO_DIRECTORY
from benchtool.datasets.service.split_store import load_split, save_split
from benchtool.datasets.split import Split
from benchtool.experiments import recipe, service
from benchtool.experiments.service import CostEstimate, select_recipe_split, validate_entry
from benchtool.runs.run import WEIGHTS_FILE, read_history
from benchtool.settings import PRESETS
from tests.language_models import language_model
from tests.sources import demo_table
from tests.tasks import SENTIMENT, generate_corpus

ANSWERS = {"answers": ["bad", "good"]}  # The fixture's classes have no names.
USER_RECIPE = """
title = "Mine"
dataset = "toy"
seeds = [4]
settings = { epochs = 2 }
laptop = { batch_size = 40 }

[[runs]]
model = "mmci"
modalities = ["text"]

[[runs]]
model = "mmci"
modalities = ["text", "audio"]

[[runs]]
model = "mmci"
title = "Swept"
sweep = { uniform_weight = [0, 0.5, 1] }
"""

pytestmark = pytest.mark.usefixtures("cache_opensmile_outputs")


@pytest.fixture(scope="module")
def small_workspace(tmp_path_factory):
    """A workspace of small datasets: scores with imported features, and 16 demo clips, raw and cleaned."""
    workdir = tmp_path_factory.mktemp("recipes")
    scores = generate_corpus(workdir, 24, SENTIMENT, name="scores")
    (fold,) = load_split(scores.folder, "official").folds
    save_split(scores.folder, Split("ood", [fold | {"test_ood": fold["test"][1:]}]))

    clips = benchtool.prepare(demo_table(workdir / "clips.csv", 16), workdir=workdir)
    cleaned, ids = benchtool.clean(clips, drop=clips.columns).corpus, list(clips.by_id)
    fold = {"train": ids[4:12], "valid": ids[2:4] + ids[12:14], "test": ids[:2] + ids[14:]}
    for directory in (clips.folder, cleaned.folder):
        for name in ("folds", "speaker"):
            save_split(directory, Split(name, [fold]))
    return workdir


def get_small_dataset_name(parsed_recipe):
    return "clips" if parsed_recipe.dataset.startswith(("mustard", "demo")) else "scores"


@pytest.mark.parametrize("name", recipe.list_shipped_recipes())
def test_every_shipped_recipe_trains(name, small_workspace, tiny_encoders, monkeypatch):
    """A sweep is cut to its first values."""
    monkeypatch.setattr("benchtool.leaderboard.plots.plot_board", lambda board: [])
    monkeypatch.setattr(service, "estimate_run_cost", lambda *_: CostEstimate())
    parsed_recipe = recipe.read_recipe(recipe.find_recipe(name))
    rows = [
        replace(
            entry,
            sweep={key: values[:1] for key, values in entry.sweep.items()},
            settings=entry.settings
            | (
                ANSWERS | {"language_model": language_model(tiny_encoders)}
                if entry.model == "zero-shot"
                else {}
            ),
        )
        for entry in parsed_recipe.runs
    ]
    monkeypatch.setattr(service, "read_recipe", lambda path: replace(parsed_recipe, runs=rows))
    fast_settings = tiny_encoders | {"epochs": 1, "retries": 0, "frozen_layers": 0}
    result = benchtool.run_recipe(
        name,
        dataset=get_small_dataset_name(parsed_recipe),
        seeds=[1],
        settings=fast_settings,
        workdir=small_workspace,
    )
    runs = [evaluation.run for board in result.boards for _, evaluation in board.entries]
    assert {run.spec.model.name for run in runs} == {entry.model for entry in parsed_recipe.runs}
    for run in (run for run in runs if run.spec.model.name not in ("zero-shot", "ridge")):
        history = read_history(run.list_fit_directories(1)[0])
        assert sum(values[0] for key, values in history.items() if key.startswith("loss_")) != 0


@pytest.mark.parametrize("preset", PRESETS)
def test_shipped_entries_are_valid_under_every_preset(preset, small_workspace):
    for name, path in recipe.list_shipped_recipes().items():
        parsed_recipe = recipe.read_recipe(path)
        corpus = benchtool.prepare(get_small_dataset_name(parsed_recipe), workdir=small_workspace)
        for entry in recipe.expand_entries(parsed_recipe, preset, {}):
            if entry.model == "zero-shot":
                entry = replace(entry, settings=entry.settings | ANSWERS)
            fine_tunes = validate_entry(entry, corpus, preset, "cpu").fine_tune
            if fine_tunes and not name.startswith(("demo", "reference")):
                assert not parsed_recipe.keeps_weights(fine_tunes), name


def test_paper_preset_trains_and_drops_fine_tuned_weights(small_workspace, tiny_encoders, monkeypatch):
    monkeypatch.setattr("benchtool.leaderboard.plots.plot_board", lambda board: [])
    fast_settings = tiny_encoders | {"epochs": 1}
    result = benchtool.run_recipe(
        "mosi", dataset="scores", preset="paper", seeds=[1], settings=fast_settings, workdir=small_workspace
    )
    for _, evaluation in result.boards[0].entries:
        run = evaluation.run
        assert (run.list_fit_directories(1)[0] / WEIGHTS_FILE).is_file() != run.spec.settings.fine_tune


def test_ood_recipe_prefers_imported_split(workdir, tmp_path):
    corpus, parsed_recipe = (
        generate_corpus(workdir, 40, SENTIMENT),
        recipe.read_recipe(recipe.find_recipe("mosi-ood-sweep")),
    )
    (fold,) = corpus.official.folds
    (tmp_path / "ids.json").write_text(json.dumps(fold | {"test_ood": fold["test"][2:]}))
    assert select_recipe_split(parsed_recipe, corpus) == "ood"
    benchtool.import_split(corpus, tmp_path / "ids.json", name="theirs")
    assert select_recipe_split(parsed_recipe, corpus) == "theirs"
    benchtool.import_split(corpus, tmp_path / "ids.json", name="others")
    with pytest.raises(benchtool.BenchtoolError, match="others, theirs"):
        select_recipe_split(parsed_recipe, corpus)
    benchtool.import_split(corpus, tmp_path / "ids.json", name="clue")
    assert select_recipe_split(parsed_recipe, corpus) == "clue"
    sweep_settings = [
        entry.settings
        for entry in recipe.expand_entries(parsed_recipe, "paper", {})
        if "uniform_weight" in entry.settings
    ]
    assert {settings["intervention_weight"] for settings in sweep_settings} == {0.4}


def test_estimate_matches_fit_count_and_disk_usage(workdir, tmp_path, run, run_json, monkeypatch):
    monkeypatch.setattr("benchtool.leaderboard.plots.plot_board", lambda board: [])
    generate_corpus(workdir, 60)
    (path := tmp_path / "mine.toml").write_text(USER_RECIPE.rpartition("[[runs]]")[0])
    with_weights, without_weights = (
        run_json("run", path, "--estimate", *options)["estimate"] for options in ([], ["--no-keep-weights"])
    )
    assert with_weights["fits"] == 2 and with_weights["seconds"] > 0 and not (workdir / "runs").exists()

    with monkeypatch.context() as patch:
        patch.setattr(service, "get_free_bytes", lambda workspace: without_weights["bytes"])
        assert "--no-keep-weights" in run("run", path, status=1).stderr
        assert "Estimate: 2 fit(s)" in run("run", path, "--no-keep-weights").stderr
    assert not list(workdir.rglob(WEIGHTS_FILE))
    assert "no fit left" in run("run", path, "--no-keep-weights", "--estimate").stdout
    run("run", path)
    weight_bytes = sum(file.stat().st_size for file in workdir.rglob(WEIGHTS_FILE))
    assert with_weights["bytes"] == pytest.approx(weight_bytes, rel=0.1)
    extra_seeds = run_json("run", path, "--seeds", "4,5,6", "--estimate")["estimate"]
    assert (extra_seeds["fits"], extra_seeds["bytes"]) == (4, pytest.approx(2 * weight_bytes, rel=0.1))


def test_user_recipe_is_run_and_plotted(workdir, tmp_path, run, run_json):
    generate_corpus(workdir, 60)
    (tmp_path / "mine.toml").write_text(USER_RECIPE)
    report = run_json("run", tmp_path / "mine.toml")
    assert [entry["title"] for entry in report["runs"]][2:] == [
        f"Swept, uniform_weight={value}" for value in (0, 0.5, 1)
    ]
    assert {(*entry["seeds"], entry["overrides"]["batch_size"]) for entry in report["runs"]} == {(4, 40)}
    captions = re.findall("<figcaption>(.*?)<", (workdir / "reports" / "mine-laptop.html").read_text())
    assert [caption.split()[0] for caption in captions[:3]] == ["The", "Sensitivity", "Items"]
    assert len(captions) == 4 and captions[3].startswith("The validation loss")
    assert "baseline: majority" in run("run", tmp_path / "mine.toml").stdout


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds", "seed", "Did you mean seeds?"),
        ("uniform_weight", "uniform", "Did you mean uniform_weight?"),
        ('title = "Mine"', "", "'title' is missing"),
        ("[4]", "[4", "not valid TOML"),
    ],
)
def test_invalid_recipe_fails_before_training(old, new, message, workdir, tmp_path, run):
    generate_corpus(workdir)
    (tmp_path / "mine.toml").write_text(USER_RECIPE.replace(old, new))
    assert message in run("run", tmp_path / "mine.toml", status=1).stderr
    assert not (workdir / "runs").exists()


def test_recipes_are_listed_and_copied(tmp_path, run, run_json):
    assert run_json("recipes")["recipes"]["mosi"] == "CMU-MOSI"
    run("recipes", "mosi", tmp_path)
    assert (tmp_path / "mosi.toml").read_text() == recipe.find_recipe("mosi").read_text()
    assert "not overwritten" in run("recipes", "mosi", tmp_path, status=1).stderr


def test_predict_cuts_new_clips_like_training_clips(small_workspace, tiny_encoders):
    cleaned = benchtool.prepare("clips-r", workdir=small_workspace)
    name = benchtool.evaluate(cleaned, "linear", split="folds", settings=tiny_encoders).run.name
    dataset_row = benchtool.predict(name, cleaned, workdir=small_workspace).rows[0]
    clip = DEMO_DIRECTORY / "clips" / f"{dataset_row['id']}.mp4"
    (clip_row,) = benchtool.predict(
        name, texts=[dataset_row["text"]], media=[clip], workdir=small_workspace
    ).rows
    assert clip_row["confidence"] == pytest.approx(dataset_row["confidence"], abs=1e-3)


def test_graph_model_predicts_single_word(small_workspace, tiny_encoders):
    cleaned = benchtool.prepare("clips-r", workdir=small_workspace)
    fast_settings = tiny_encoders | {"epochs": 1, "retries": 0}
    name = benchtool.evaluate(cleaned, "mmci", modalities=["text"], settings=fast_settings).run.name
    assert len(benchtool.predict(name, texts=["Great."], workdir=small_workspace).rows) == 1
