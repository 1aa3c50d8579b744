"""The evaluation protocol: a run's inputs, its reported figures, and the reuse of its fits."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file
from sklearn.metrics import f1_score

import benchtool
from benchtool import BenchtoolError
from benchtool.datasets.service.split_store import load_split, save_split
from benchtool.datasets.split import Split
from benchtool.datasets.tables import read_table
from benchtool.features.service import WorkspaceFeatureStore
from benchtool.models import MODELS
from benchtool.runs.run import read_history
from benchtool.storage.workspace import Workspace
from tests.tasks import SARCASM, SENTIMENT, generate_corpus

FAST_SETTINGS = {"epochs": 6, "learning_rate": 0.01, "batch_size": 16}


def load_weights(result):
    return load_file(result.run.list_fit_directories(1)[0] / "weights.safetensors")


def have_equal_arrays(first, second):
    return first.keys() == second.keys() and all(np.array_equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize("model", sorted(MODELS.keys() - {"majority", "shortcut-only", "mag"}))
def test_model_learns_planted_signal(model, workdir):
    corpus = generate_corpus(workdir, signal="audio" if model == "speech-only" else "text")
    result = benchtool.evaluate(corpus, model, settings=FAST_SETTINGS | {"learning_rate": 0.003})
    assert result.metrics["f1"] > 0.9


@pytest.mark.parametrize("model", ["mmci", "mcib"])
def test_regression_reports_reliance_on_signal_modality(model, workdir):
    figures = benchtool.evaluate(
        generate_corpus(workdir, 200, SENTIMENT), model, settings=FAST_SETTINGS
    ).figures
    assert figures["metrics"]["acc2_non0"] > 0.9
    assert figures["metrics"]["mae"] < 0.6 * figures["floors"]["majority"]["mae"]
    assert (
        figures["reliance"]["audio"]
        > 0.25
        > 0.1
        > max(abs(figures["reliance"][m]) for m in ("text", "video"))
    )


@pytest.mark.parametrize("model", ["mmci", "mcib"])
def test_xor_label_requires_both_modalities(model, workdir):
    corpus = generate_corpus(workdir, 400, signal="xor")
    both = benchtool.evaluate(corpus, model).metrics["accuracy"]
    # Audio alone is independent of the label. FAST_SETTINGS suffice to learn a signal in one stream.
    audio = benchtool.evaluate(corpus, model, modalities=["audio"], settings=FAST_SETTINGS).metrics[
        "accuracy"
    ]
    assert both > 0.9 > 0.65 > audio


def test_weights_are_independent_of_test_items(workdir):
    corpus = generate_corpus(workdir)
    first = benchtool.evaluate(corpus, "mmci", settings=FAST_SETTINGS)
    test = set(first.run.folds[0]["test"])
    flipped = [replace(u, label=1 - u.label) if u.id in test else u for u in corpus.utterances]
    store = WorkspaceFeatureStore(corpus).get_imported_stream("video")
    arrays = [(name, store[name] * (50 if name in test else 1)) for name in corpus.by_id]
    benchtool.attach(corpus, "video", dict(arrays), "time")
    optimistic_settings = FAST_SETTINGS | {"best_epoch_on_test": True}
    second = benchtool.evaluate(replace(corpus, utterances=flipped), "mmci", settings=optimistic_settings)
    assert second.run.name != first.run.name
    assert have_equal_arrays(load_weights(first), load_weights(second))
    assert second.figures["metrics_optimistic"]["f1"] >= second.metrics["f1"]


def test_checkpoint_has_lowest_validation_loss(workdir):
    corpus = generate_corpus(workdir, signal=None)
    result = benchtool.evaluate(corpus, "late-fusion", settings=FAST_SETTINGS | {"epochs": 30, "patience": 5})
    losses = read_history(result.run.list_fit_directories(1)[0])["valid_loss"]
    assert result.figures["chosen_epochs"] == [np.argmin(losses) + 1] == [len(losses) - 5]
    rows = {row["id"]: row for row in benchtool.predict(result.run.name, corpus, workdir=workdir).rows}
    likelihoods = [
        rows[i]["confidence"] if rows[i]["prediction"] == corpus.by_id[i].label else 1 - rows[i]["confidence"]
        for i in result.run.folds[0]["valid"]
    ]
    assert -np.log(likelihoods).mean() == pytest.approx(min(losses), abs=1e-4)


def test_folds_are_pooled_for_each_seed_and_then_averaged(workdir, run_json):
    generate_corpus(workdir, signal=None, official=False)
    figures = run_json("evaluate", "toy", "--model", "late-fusion", "--seeds", "1,2", "--set", "epochs=2")
    scores = []
    for seed in (1, 2):
        path = workdir / "runs" / figures["run"] / f"seed-{seed}" / "predictions.csv"
        rows = read_table(path, ["id"]).rows
        scores.append(
            f1_score(*([row[key] for row in rows] for key in ("label", "prediction")), average="weighted")
        )
        assert run_json("score", path, "toy")["metrics"]["f1"] == pytest.approx(scores[-1])
    assert (figures["preset"], figures["folds"], figures["tested"], figures["resampled"]) == (
        "laptop",
        5,
        120,
        "speaker",
    )
    assert figures["by_seed"]["f1"] == pytest.approx(scores)
    assert figures["metrics"]["f1"] == pytest.approx(np.mean(scores))


def test_interrupted_run_resumes_to_identical_result(workdir):
    corpus = generate_corpus(workdir, official=False)
    first = benchtool.evaluate(corpus, "mcib", settings={"epochs": 1})
    before, (interrupted, finished, *_) = load_weights(first), first.run.list_fit_directories(1)
    modification_time = (finished / "weights.safetensors").stat().st_mtime_ns
    (interrupted / "metrics.json").unlink()
    (interrupted / "predictions.csv").write_text("id,lab")
    second = benchtool.evaluate(corpus, "mcib", settings={"epochs": 1})
    assert second.figures == first.figures
    assert have_equal_arrays(load_weights(second), before)
    assert (finished / "weights.safetensors").stat().st_mtime_ns == modification_time


@pytest.mark.usefixtures("use_preset_speech_encoder")  # As in the subprocess.
def test_repeating_finished_run_does_not_import_torch(workdir):
    benchtool.evaluate(generate_corpus(workdir), "mmci", settings={"epochs": 1})
    code = (
        "import sys, benchtool; corpus = benchtool.prepare('toy', workdir=sys.argv[1]);"
        "benchtool.evaluate(corpus, 'mmci', settings={'epochs': 1}); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, workdir], text=True).strip() == "False"


def test_one_checkpoint_scores_the_test_part_and_its_ood_subset(workdir, run):
    corpus = generate_corpus(workdir, task=SENTIMENT, signal=None)
    (fold,) = load_split(corpus.folder, "official").folds
    save_split(corpus.folder, Split("shifted", [fold | {"test_ood": fold["test"][:12]}]))
    result = benchtool.evaluate(corpus, "linear", split="shifted")
    rows = read_table(result.run.list_fit_directories(1)[0] / "predictions.csv", ["id"]).rows
    errors = [abs(float(row["label"]) - float(row["prediction"])) for row in rows]
    assert result.metrics["mae"] == pytest.approx(np.mean(errors))
    assert result.figures["metrics_ood"]["mae"] == pytest.approx(np.mean(errors[:12]))
    assert "Test to OOD" in run("evaluate", "toy", "--model", "linear", "--split", "shifted").stdout


def test_model_reads_metadata_only_when_named(workdir):
    corpus = generate_corpus(workdir, 200, signal=None)
    without_column, with_column, column_only = (
        benchtool.evaluate(corpus, model, settings=FAST_SETTINGS | extra).to_json()
        for model, extra in (
            ("linear", {}),
            ("linear", {"shortcuts": "mood"}),
            ("shortcut-only", {"shortcuts": "mood"}),
        )
    )
    assert (
        without_column["metrics"]["f1"]
        < 0.7
        < 0.95
        < min(with_column["metrics"]["f1"], column_only["metrics"]["f1"])
    )
    assert (without_column["shortcuts"], with_column["shortcuts"]) == ([], ["mood"])


def test_majority_uses_training_part_and_is_flagged_constant(workdir):
    corpus = generate_corpus(workdir)
    result = benchtool.evaluate(corpus, "majority")
    train, test = ([corpus.by_id[i].label for i in result.run.folds[0][part]] for part in ("train", "test"))
    assert result.metrics["accuracy"] == pytest.approx(test.count(np.bincount(train).argmax()) / len(test))
    assert result.figures["constant_fits"] == 1


@pytest.mark.parametrize("model", ["mmci", "mcib", "mag"])
def test_paper_preset_fine_tunes_text_encoder(model, workdir, tiny_encoders):
    fast = {"epochs": 4, "learning_rate": 3e-3, "encoder_learning_rate": 3e-3, "frozen_layers": 0}
    mcib_sizes = {"layers": 1, "width": 16, "estimator_layers": 1, "estimator_width": 16}
    settings = tiny_encoders | fast | (mcib_sizes if model == "mcib" else {})
    corpus = generate_corpus(workdir, signal=None)  # Only the words hold the label.
    result = benchtool.evaluate(corpus, model, preset="paper", settings=settings)
    assert result.metrics["f1"] > 0.9
    assert result.figures["reliance"]["text"] > 0.2
    predicted_rows = {
        row["id"]: row for row in benchtool.predict(result.run.name, corpus, workdir=workdir).rows
    }
    for row in read_table(result.run.list_fit_directories(1)[0] / "predictions.csv", ["id"]).rows:
        assert predicted_rows[row["id"]]["confidence"] == pytest.approx(float(row["confidence"]), abs=1e-4)


def test_frozen_layers_are_neither_trained_nor_stored(workdir, tiny_encoders):
    settings = tiny_encoders | {
        "epochs": 1,
        "frozen_layers": 1,
        "learning_rate": 1e-2,
        "utterance_level": True,
    }
    trained = load_weights(
        benchtool.evaluate(generate_corpus(workdir), "text-only", preset="paper", settings=settings)
    )
    pretrained = load_file(f"{tiny_encoders['text_encoder']}/model.safetensors")
    stored = {
        name.removeprefix("encoder.network."): w for name, w in trained.items() if name.startswith("encoder.")
    }
    assert stored and all(name.startswith("encoder.layer.1.") for name in stored)
    assert any(not np.array_equal(pretrained[name], weight) for name, weight in stored.items())


def test_test_on_uses_other_features_and_rejects_other_schema(workdir):
    corpus, other = generate_corpus(workdir), generate_corpus(workdir, signal=None, name="other")
    figures = benchtool.evaluate(corpus, "linear", test_on=other, settings=FAST_SETTINGS).figures
    assert figures["metrics_as_trained"]["f1"] > 0.95 > 0.75 > figures["metrics"]["f1"]
    benchtool.attach(other, "audio", {i: np.ones((2, 9)) for i in other.by_id}, "time")
    with pytest.raises(BenchtoolError, match="only applied to features of the kind"):
        benchtool.evaluate(corpus, "linear", test_on=other)


def test_manifest_records_settings_schemas_and_versions(workdir):
    result = benchtool.evaluate(
        generate_corpus(workdir, task=SARCASM), "tfn", settings={"epochs": 1, "width": 8}
    )
    manifest = json.loads((result.run.folder / "run.json").read_text())
    assert (manifest["format"], manifest["spec"]["settings"]["epochs"], manifest["spec"]["options"]) == (
        3,
        1,
        {"width": 8},
    )
    assert manifest["features"]["audio"]["width"] == 5
    assert "torch" in manifest["versions"]
    assert not list(Workspace.open(workdir).root.rglob("*.pkl"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--model nope", "There is no model 'nope'"),
        ("--model mmci --set epoch=2", "Did you mean epochs?"),
        ("--model mmci --set epochs=many", "must be a whole number"),
        ("--model mmci --set dropout=2", "must be from 0 to 0.99"),
        ("--model mcib --set heads=7", "does not divide"),
        ("--model mmci --modalities smell", "Modalities are text, audio, video"),
        ("--model mult --modalities text", "at least two modalities"),
        ("--model linear --set shortcuts=show", "has no column 'show'"),
        ("--model linear --set shortcuts=laughter", "needs audio or video from uncut clips"),
        ("--model linear --device cuda:99", "sees no GPU"),
        ("--model tfn --set learning_rate=1e30", "Lower learning_rate"),
    ],
)
def test_invalid_argument_error_names_cause(arguments, message, workdir, run):
    generate_corpus(workdir)
    assert message in run("evaluate", "toy", *arguments.split(), status=1).stderr


def test_out_of_memory_error_names_batch_size(workdir, monkeypatch):
    import torch

    from benchtool.training.loop import Trainer

    monkeypatch.setattr(Trainer, "step", lambda *_: torch.empty(2**58))
    with pytest.raises(BenchtoolError, match=r"Lower batch_size \(now 32\)"):
        benchtool.evaluate(generate_corpus(workdir), "linear")
