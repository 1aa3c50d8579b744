import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import benchtool
from benchtool import BenchtoolError
from benchtool.runs.run import read_history
from tests.tasks import generate_corpus


def test_event_files_hold_the_history_of_a_stored_run(workdir, tmp_path, monkeypatch):
    corpus, arguments = generate_corpus(workdir, 40), {"settings": {"epochs": 3}}
    run = benchtool.evaluate(corpus, "sib", executor=benchtool.Executor(1), **arguments).run
    monkeypatch.delattr("benchtool.training.fit.run_fit")
    result = benchtool.evaluate(corpus, "sib", tensorboard=tmp_path / "logs", **arguments)
    assert result.run.name == run.name
    output_directories = sorted((tmp_path / "logs" / run.name).glob("seed-1/fold-*"))
    assert len(output_directories) == len(run.folds)
    (other_file := output_directories[0] / "notes.txt").touch()
    assert result.write_tensorboard(tmp_path / "logs") == tmp_path / "logs" / run.name
    assert other_file.is_file()
    for index, directory in enumerate(output_directories):
        history, events = (
            read_history(run.get_fit_directory(1, index)),
            EventAccumulator(str(directory)).Reload(),
        )
        terms = [history[f"loss_{name}"] for name in ("prediction", "compression", "retention")]
        expected_curves = {
            "train/loss": list(map(sum, zip(*terms, strict=True))),
            "train/loss_retention": history["loss_retention"],
            "valid/loss": history["valid_loss"],
            "valid/f1": history["valid_f1"],
        }
        for tag, values in expected_curves.items():
            assert [event.step for event in events.Scalars(tag)] == [1, 2, 3]
            assert [event.value for event in events.Scalars(tag)] == pytest.approx(values)


def test_missing_library_is_reported_before_training(workdir, tmp_path, monkeypatch):
    monkeypatch.setattr("benchtool.evaluation.event_files.find_spec", lambda name: None)
    monkeypatch.delattr("benchtool.evaluation.service.plan_run")
    with pytest.raises(BenchtoolError, match="pip install tensorboard"):
        benchtool.evaluate(generate_corpus(workdir, 40), "sib", tensorboard=tmp_path)
