"""Users' components: loading, cache keys and error reporting."""

import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch

import benchtool
from benchtool import BenchtoolError
from benchtool.user_code import parse_source
from tests.fork_server import ForkedCommand
from tests.small_dataset import SmallDataset
from tests.tasks import generate_corpus

MODEL = """
import torch
from benchtool import Model
from helper import SIGN


class Mine(Model):
    def __init__(self, problem, options):
        super().__init__(problem, options)
        self.head = torch.nn.Linear(sum(problem.widths.values()), problem.outputs)

    def forward(self, batch):
        output = self.head(torch.cat([steps.mean() for steps in batch.streams.values()], 1))
        return {"prediction": output if self.training else SIGN * output}
"""
FAST_SETTINGS = {"epochs": 4, "learning_rate": 0.03, "batch_size": 8}


@pytest.fixture
def mine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "helper", raising=False)
    (tmp_path / "helper.py").write_text("SIGN = +1")
    (tmp_path / "mine.py").write_text(MODEL)
    return tmp_path / "mine.py"


@pytest.mark.parametrize("edited", ["mine.py", "helper.py"])
def test_edited_model_is_retrained_as_separate_run(edited, mine, workdir):
    corpus, path = generate_corpus(workdir), mine.with_name(edited)

    def evaluate(*seeds):
        return benchtool.evaluate(corpus, "mine.py:Mine", seeds=seeds, settings=FAST_SETTINGS)

    def tune():
        return benchtool.tune(corpus, "mine.py:Mine", trials=1, settings=FAST_SETTINGS)

    old, tuning = evaluate(1), tune()
    path.write_text(f'"""A docstring."""  # And a comment.\n{path.read_text()}')
    assert evaluate(1).run.name == old.run.name
    path.write_text(path.read_text().replace("SIGN *", "-SIGN *").replace("+1", "-1"))
    new = evaluate(1, 2)
    assert max(new.figures["by_seed"]["f1"]) < 0.6 < 0.9 < old.metrics["f1"]
    assert tune().best != tuning.best
    runs = benchtool.write_report(workdir=workdir).to_json()["runs"]
    assert [(run["seeds"], run["superseded"]) for run in runs] == [
        ([1, 2], None),
        ([1], "its model's code changed"),
    ]
    with pytest.raises(BenchtoolError, match="has changed since"):
        benchtool.predict(old, corpus)
    assert len(benchtool.predict(new, corpus).rows) == 120


def test_in_memory_class_is_keyed_by_code_and_globals(workdir):
    def define(sign):
        names = {"__name__": "__main__", "SIGN": sign}
        exec(MODEL.replace("from helper import SIGN", ""), names)
        return names["Mine"]

    corpus = generate_corpus(workdir)
    first, same, other = (
        benchtool.evaluate(corpus, define(sign), settings=FAST_SETTINGS) for sign in (1, 1, -1)
    )
    assert first.run.name == same.run.name != other.run.name
    assert [bool(run["superseded"]) for run in benchtool.write_report([other, first]).to_json()["runs"]] == [
        False,
        True,
    ]
    assert benchtool.predict(first, corpus).to_frame().prediction.tolist() == [
        u.label for u in corpus.utterances
    ]


@pytest.mark.parametrize("statement", ["1 / 0", "open('no such file')"])
@pytest.mark.parametrize("jobs", ["1", "2"])
def test_user_code_error_shows_traceback(statement, jobs, mine, workdir):
    generate_corpus(workdir, official=False)
    mine.write_text(MODEL.replace("        output =", f"        {statement}\n        output ="))
    _, errors = ForkedCommand(["evaluate", "--model", "mine.py:Mine", "--jobs", jobs], workdir).communicate()
    assert 'mine.py", line 13, in forward' in errors


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("absent.py:Mine", "There is no file"),
        ("mine.py:Other", "has no Other. It has: Mine"),
        ("mine.py:SIGN", "subclass of benchtool.Model"),
    ],
)
def test_invalid_reference_error_names_cause(model, message, mine, workdir, run):
    generate_corpus(workdir)
    assert message in run("evaluate", "--model", model, status=1).stderr


def test_optional_options_and_search_ranges_are_validated(workdir):
    @dataclass(frozen=True)
    class Options:
        depth: int | None = None
        weight: float = 0.5

    class Deep(benchtool.Model):
        options_type = Options

        def __init__(self, problem, options):
            super().__init__(problem, options)
            self.bias = torch.nn.Parameter(torch.zeros(2))

        def forward(self, batch):
            return {"prediction": self.bias.expand(len(batch), 2)}

    corpus, settings = generate_corpus(workdir, 40), {"epochs": 1, "depth": 3}
    weights = (
        benchtool.tune(corpus, Deep, trials=3, search={"weight": "0..1"}, settings=settings).to_frame().weight
    )
    assert weights.between(0, 1, "neither").all()
    with pytest.raises(BenchtoolError, match="batch_size in the settings must be at least 1"):
        benchtool.tune(corpus, Deep, search={"batch_size": "0..8"})
    with pytest.raises(BenchtoolError, match="must be a whole number or none"):
        benchtool.evaluate(corpus, Deep, settings={"depth": "deep"})


def test_objective_applies_to_model_with_custom_loss(workdir):
    class CustomLoss(benchtool.Model):
        def __init__(self, problem, options):
            super().__init__(problem, options)
            self.bias = torch.nn.Parameter(torch.zeros(2))

        def forward(self, batch):
            return {"prediction": self.bias.expand(len(batch), 2)}

        def loss(self, output, labels):
            return {"own": torch.nn.functional.cross_entropy(output["prediction"], labels)}

    class Only(benchtool.Objective):
        def __init__(self, group):
            self.group = group

        def loss(self, losses, groups):
            return (losses * (groups == self.group)).mean()

    corpus = generate_corpus(workdir)
    for model in (CustomLoss, "linear"):
        results = [
            benchtool.evaluate(corpus, model, debias=Only(k), settings=FAST_SETTINGS | {"epochs": 1})
            for k in (0, 1)
        ]
        assert [result.predictions().p_1.mean() > 0.5 for result in results] == [False, True]


def test_custom_encoder_and_check_run(tmp_path):
    class Peak(benchtool.Encoder):
        def encode(self, item):
            return [np.abs(np.fft.rfft(item.audio())).argmax()]

    class EvenNumber(benchtool.Check):
        def value(self, item):
            return int(item.id[1:]) % 2 == 0

    small = SmallDataset.create(tmp_path, 30)
    corpus = benchtool.clean(small.table, alignments=tmp_path / "times", workdir=small.workdir).corpus
    stream = benchtool.extract(corpus, ["audio"], settings={"audio_encoder": Peak}).streams["audio"]
    assert (stream.steps, stream["r0"].tolist(), stream["r1"].tolist()) == ("utterance", [[209]], [[218]])
    assert "even_number" in benchtool.audit_shortcuts(corpus, media=False, checks=[EvenNumber]).shortcuts


def test_feature_sets_coexist_until_removed(workdir, run_json):
    corpus = generate_corpus(workdir)
    benchtool.attach(corpus, "audio", {name: [k % 7] for k, name in enumerate(corpus.by_id)}, name="noise")
    noise, signal = (
        benchtool.evaluate(corpus, "ridge", settings=s) for s in ({}, {"audio_features": "attached"})
    )
    assert noise.metrics["f1"] < 0.75 < 0.95 < signal.metrics["f1"]
    titles = {run["title"]: run["superseded"] for run in run_json("report")["runs"]}
    assert titles == {"ridge, audio_features=noise": None, "ridge, audio_features=attached": None}
    assert [entry["name"] for entry in run_json("features", "--remove", "noise")["sets"]] == ["attached"] * 3


def test_external_predictions_are_stored_as_run(workdir, tmp_path, run_json):
    corpus = generate_corpus(workdir, official=False)
    reference = benchtool.evaluate(corpus, "ridge")
    rows = [
        {"id": u.id, "seed": seed, "p_0": 0.8 - 0.6 * u.label * seed, "p_1": 0.2 + 0.6 * u.label * seed}
        for seed in (0, 1)
        for u in corpus.utterances
    ]
    pd.DataFrame(rows).to_csv(tmp_path / "p.csv", index=False)
    theirs = run_json("score", tmp_path / "p.csv", "toy", "--as", "theirs")
    assert (theirs["seeds"], theirs["by_seed"]["accuracy"]) == ([0, 1], [0.5, 1])
    (pair,) = run_json("compare", reference.run.name, theirs["run"])["comparisons"]
    assert pair["metrics"]["accuracy"] == 0.75
    assert [(r["title"], r["table"]) for r in run_json("report")["runs"]] == [
        ("ridge", 1),
        ("theirs, folds not checked", 1),
    ]


def test_audit_split_and_fit_run_without_workspace(tmp_path, monkeypatch):
    from benchtool.audit.checks import run_checks
    from benchtool.components import Component
    from benchtool.datasets.stream import Stream
    from benchtool.models.baselines import Linear
    from benchtool.settings import Settings
    from benchtool.splits.folds import make_folds
    from benchtool.training.examples import Examples
    from benchtool.training.fit import run_fit
    from benchtool.training.job import FitJob

    monkeypatch.chdir(tmp_path)
    items = [benchtool.Utterance(f"u{k}", "", k % 2, meta={"mood": "ab"[k % 2]}) for k in range(60)]
    corpus = benchtool.Corpus("made", benchtool.Task(("no", "yes")), items)
    assert run_checks(corpus).get_finding("mood").verdict == "shortcut"
    fold, audio = make_folds(corpus)[0], Stream.from_arrays({u.id: [u.label, 1] for u in items})
    fit = run_fit(
        FitJob(
            Component.resolve(Linear, "model"),
            {},
            Settings(epochs=2),
            Examples(corpus, {"audio": audio}),
            fold,
        )
    )
    assert fit.summary["metrics"]["accuracy"] == 1
    assert list(tmp_path.iterdir()) == []


def test_module_imported_in_match_block_is_a_dependency(tmp_path):
    (path := tmp_path / "mine.py").write_text("match 1:\n    case 1:\n        import helper\n")
    assert parse_source(path).imports == [(0, "helper")]
