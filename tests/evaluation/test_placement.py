from dataclasses import replace

import pytest
import torch

from benchtool import Executor
from benchtool.evaluation.placement import choose_training_device
from benchtool.evaluation.service import evaluate, plan_run
from benchtool.executor import can_fork
from tests.tasks import generate_corpus


@pytest.mark.parametrize(
    ("device", "settings", "expected_device"),
    [
        ("auto", {}, "cpu"),
        ("auto", {"width": 512, "batch_size": 512}, "auto"),
        ("cuda", {}, "cuda"),
    ],
)
def test_auto_sends_only_small_fits_to_the_cpu(device, settings, expected_device, workdir, monkeypatch):
    inputs, _ = plan_run(generate_corpus(workdir, 40), "mcib", Executor(1), settings=settings)
    monkeypatch.setattr("benchtool.pretrained.choose_device", lambda name="auto": torch.device("cuda"))
    assert choose_training_device(replace(inputs, device=device), Executor(1)).device == expected_device


@pytest.mark.skipif(not can_fork(), reason="spawned workers take seconds to start")
def test_folds_in_parallel_predict_as_fits_in_sequence(workdir, monkeypatch):
    def read_predictions(executor):
        result = evaluate(
            corpus,
            "linear",
            split="folds",
            seeds=[1, 2],
            settings={"epochs": 1},
            executor=executor,
            force=True,
        )
        return [path.read_text() for path in sorted(result.run.folder.glob("seed-*/fold-*/predictions.csv"))]

    corpus = generate_corpus(workdir, 40)
    expected = read_predictions(Executor(1))
    monkeypatch.setattr("benchtool.executor.get_core_count", lambda: 2)
    assert len(expected) == 10
    assert read_predictions(Executor()) == expected
