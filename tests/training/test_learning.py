"""The training recipe: PCA, epoch selection, retries and checkpoints."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

import benchtool
from benchtool import ridge
from benchtool.components import Component
from benchtool.datasets.corpus import Corpus, Task, Utterance
from benchtool.datasets.stream import Stream
from benchtool.evaluation.planning import load_inputs
from benchtool.evaluation.service import create_run_spec
from benchtool.models import MODELS
from benchtool.settings import Settings
from benchtool.training import learning, loop
from benchtool.training.cost import estimate_fit_cost
from benchtool.training.examples import Examples
from benchtool.training.fit import run_fit
from benchtool.training.job import FitJob
from benchtool.training.pca import fit_projections
from benchtool.training.schedule import Schedule
from tests.tasks import generate_corpus


def create_job(corpus, model, **settings):
    spec = create_run_spec(corpus, model, "laptop", None, settings, "cpu")
    return load_inputs(spec, corpus, None, "cpu", benchtool.Executor()).create_job(0, 1)


@pytest.mark.parametrize("seed", range(4))
def test_least_squares_with_input_noise_equals_ridge(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(90, 8)) @ rng.normal(size=(8, 8)) + 3
    y = x @ rng.normal(size=(8, 1)) + rng.normal(0, 8, (90, 1))
    model = ridge.fit_tuned_ridge(x, y)
    basis, noise, _ = fit_projections({"x": model.spectrum}, 90, 8)["x"]
    z = (x - x.mean(0)) @ basis
    expected_products = z.T @ z / 90 + np.diag(noise**2)
    assert expected_products == pytest.approx(np.eye(8), abs=1e-4)
    penalty = 90 * model.spectrum.variances[0] * noise[0] ** 2 / (1 - noise[0] ** 2)
    assert penalty >= 0.999 * 90 * model.spectrum.penalty
    assert y.mean() + z @ (z.T @ y / 90) == pytest.approx(ridge.fit_tuned_ridge(x, y, [penalty])(x), abs=1e-3)


def test_pca_attenuates_noise_and_zeroes_constant_stream():
    rng = np.random.default_rng(0)
    signal, noise = rng.normal(size=(2, 120, 200))
    signal[:, :20] += (y := rng.choice([-1.0, 1.0], (120, 1)))
    streams = {"signal": signal, "noise": noise, "constant": np.ones((120, 200))}
    projections = fit_projections(
        {name: ridge.fit_tuned_ridge(x, y).spectrum for name, x in streams.items()}, 120, 64
    )
    norms = {name: np.linalg.norm((x - x.mean(0)) @ projections[name].basis) for name, x in streams.items()}
    assert norms["signal"] > 30 * norms["noise"] > norms["constant"] == 0


@pytest.mark.parametrize(("explained_variance", "min_gain", "max_gain"), [(0.01, 0, 0.12), (0.11, 0.6, 0.7)])
def test_second_stream_keeps_its_gain_only_if_clearly_predictive(explained_variance, min_gain, max_gain):
    rng = np.random.default_rng(0)
    spectrum = ridge.fit_tuned_ridge(rng.normal(size=(40, 8)), rng.normal(size=(40, 1))).spectrum
    spectra = {
        "text": spectrum._replace(explained_variance=0.17),
        "audio": spectrum._replace(explained_variance=explained_variance),
    }
    assert min_gain < fit_projections(spectra, 900, 8)["audio"].gain < max_gain


def test_integer_weights_equal_repeated_rows():
    rng = np.random.default_rng(0)
    x, y, weights = rng.normal(size=(30, 4)), rng.normal(size=(30, 2)), rng.integers(1, 4, 30)
    repeated = ridge.fit_tuned_ridge(x.repeat(weights, 0), y.repeat(weights, 0), [5.0 * weights.mean()])
    assert ridge.fit_tuned_ridge(x, y, [5.0], weights)(x) == pytest.approx(repeated(x))


def test_prefers_latest_selects_last_epoch_within_standard_error():
    rng = np.random.default_rng(0)
    first, noise = rng.random(50), rng.normal(0, 0.3, 50)
    losses = [first, first + noise - noise.mean() + 0.02, first + 0.5]
    assert Schedule(3, 3).select_epoch(losses) == 1
    assert Schedule(3, 3, prefers_latest=True).select_epoch(losses) == 2
    assert Schedule.from_settings(Settings(epochs=7), 100).epochs == 7


def test_auto_epochs_refit_on_validation_part(workdir):
    corpus = generate_corpus(workdir)
    assert run_fit(create_job(corpus, "linear")).summary["learned_from"] == 90
    assert run_fit(create_job(corpus, "linear", epochs=3)).summary["learned_from"] == 72


def test_seeds_of_a_fold_share_one_epoch_selection(workdir, monkeypatch):
    corpus, item_counts, run_loop = generate_corpus(workdir), [], learning.run_training_loop

    def record_item_count(trainer, *arguments):
        item_counts.append(len(trainer.ids))
        return run_loop(trainer, *arguments)

    monkeypatch.setattr(learning, "run_training_loop", record_item_count)
    monkeypatch.setattr("benchtool.training.schedule.AUTO_STEP_RANGE", (30, 30))
    job = create_job(corpus, "sib")
    first, second = run_fit(job), run_fit(replace(job, seed=(2, 0)))
    assert item_counts == [72, 90, 90]
    assert not np.array_equal(first.probabilities, second.probabilities)
    alone = run_fit(replace(create_job(corpus, "sib"), seed=(2, 0)))
    assert alone.history == second.history == first.history
    np.testing.assert_array_equal(alone.probabilities, second.probabilities)
    other_settings = replace(job.settings, learning_rate=1e-4)
    assert run_fit(replace(job, settings=other_settings)).history != first.history


def test_collapsed_refit_is_replaced_by_validated_fit_of_its_own_seed(workdir, monkeypatch):
    monkeypatch.setattr(learning, "_has_collapsed", lambda trainer: len(trainer.ids) == 90)
    monkeypatch.setattr("benchtool.training.schedule.AUTO_STEP_RANGE", (30, 30))
    job = create_job(generate_corpus(workdir), "linear")
    first, second = run_fit(job), run_fit(replace(job, seed=(2, 0)))
    assert first.summary["learned_from"] == second.summary["learned_from"] == 72
    assert first.history != second.history


def test_ridge_model_matches_ridge_baseline(workdir):
    columns = benchtool.evaluate(generate_corpus(workdir, signal=None), "ridge").pooled.columns
    assert np.mean(columns["prediction"][0] == columns["ridge"][0]) > 0.95


def test_collapsed_fit_is_retried(workdir):
    instances = []

    class CollapsesOnFirstAttempt(benchtool.Model):
        def __init__(self, problem, options):
            super().__init__(problem, options)
            self.head, self.reads_input = torch.nn.Linear(problem.widths["audio"], 2), bool(instances)
            instances.append(self)

        def forward(self, batch):
            return {"prediction": self.head(self.reads_input * batch.streams["audio"].mean())}

    summary = run_fit(
        create_job(generate_corpus(workdir), CollapsesOnFirstAttempt, epochs=20, learning_rate=0.05)
    ).summary
    assert (summary["retries"], summary["constant"]) == (1, False)
    assert summary["metrics"]["f1"] > 0.9


@pytest.mark.parametrize("model", ["mmci", "self-mm"])
def test_resumed_fit_matches_uninterrupted_fit(model, workdir, tmp_path, monkeypatch):
    job = create_job(generate_corpus(workdir), model, epochs=4, batch_size=8)
    uninterrupted, epochs, train_epoch = run_fit(job), [], learning.Trainer.train_epoch

    def interrupt_third_epoch(trainer):
        epochs.append(trainer.completed_steps)
        if len(epochs) == 3:
            raise KeyboardInterrupt
        return train_epoch(trainer)

    monkeypatch.setattr(loop, "MIN_CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(loop, "MAX_CHECKPOINT_OVERHEAD", float("inf"))
    monkeypatch.setattr(learning.Trainer, "train_epoch", interrupt_third_epoch)
    with pytest.raises(KeyboardInterrupt):
        run_fit(job := replace(job, checkpoint_directory=tmp_path / "progress"))
    resumed = run_fit(job)
    assert epochs == [0, 9, 18, 18, 27]
    assert resumed.history == uninterrupted.history
    torch.testing.assert_close(resumed.trained.get_state(), uninterrupted.trained.get_state(), rtol=0, atol=0)


def test_estimated_size_matches_stored_weights(workdir):
    corpus = generate_corpus(workdir)
    run = benchtool.evaluate(corpus, "mmci", settings={"epochs": 1}).run
    stored_bytes = (run.list_fit_directories(1)[0] / "weights.safetensors").stat().st_size
    assert estimate_fit_cost(create_job(corpus, "mmci", epochs=1)).size_bytes == pytest.approx(
        stored_bytes, rel=0.02
    )


def test_absolute_loss_fits_median_and_squared_loss_fits_mean():
    corpus = Corpus("skewed", Task(), [Utterance(str(k), "", 5.0 * (k % 5 == 0)) for k in range(100)])
    ids = list(corpus.by_id)
    examples = Examples(corpus, {"audio": Stream.from_arrays(dict.fromkeys(ids, np.ones(1)))})
    fold, model = (
        {"train": ids, "valid": ids[:5], "test": ids[:5]},
        Component.resolve("linear", "model", MODELS),
    )
    for loss, expected in {"squared": 1, "absolute": 0}.items():
        settings = Settings(score_loss=loss, learning_rate=0.02)
        predictions = run_fit(FitJob(model, {}, settings, examples, fold)).columns["prediction"]
        assert predictions == pytest.approx(expected, abs=0.1)


def test_closed_form_fits_and_prediction_do_not_import_dynamo(workdir):
    """Importing it takes seconds, and only torch's optimizers need it."""
    corpus = generate_corpus(workdir, 40)
    script = f"""
import sys, benchtool
corpus = benchtool.prepare({corpus.name!r}, workdir={str(workdir)!r})
benchtool.evaluate(corpus, "majority")
benchtool.predict(benchtool.evaluate(corpus, "ridge"), corpus)
benchtool.predict(benchtool.load_run(sys.argv[1], workdir={str(workdir)!r}), corpus)
assert "torch._dynamo" not in sys.modules
"""
    run = benchtool.evaluate(corpus, "mmci", settings={"epochs": 1}).run
    subprocess.run([sys.executable, "-c", script, run.name], check=True)
