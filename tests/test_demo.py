"""The demo, end to end, with the real pretrained models."""

from dataclasses import replace

import numpy as np
import pytest

import benchtool
from benchtool.datasets.readers.bundled import DEMO_DIRECTORY
from benchtool.training.objectives import DEFAULT_OBJECTIVE

pytestmark = pytest.mark.usefixtures("cache_opensmile_outputs", "use_preset_speech_encoder")


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    return tmp_path_factory.mktemp("demo")


@pytest.fixture(scope="module")
def demo(workdir):
    return benchtool.demo(workdir)


def test_corpus_is_under_three_megabytes():
    assert sum(path.stat().st_size for path in DEMO_DIRECTORY.rglob("*") if path.is_file()) < 3e6


def test_cleaning_removes_laughter_shortcut(demo):
    assert {"audio_tail", "speaker", "emotion_mismatch"} <= set(demo.before.shortcuts)
    assert not demo.after["audio_tail"].is_fault
    assert len(demo.cleaning.corpus) == 120


def test_only_model_of_raw_clips_follows_laughter(demo):
    findings = {name: audit["audio_tail"] for name, audit in demo.laughter_audits.items()}
    assert {name: finding["verdict"] for name, finding in findings.items()} == {
        "raw": "relies",
        "cleaned": "clear",
    }
    assert {finding["evidence"] for finding in findings.values()} == {"counterfactual"}


def test_summary_reports_recoverable_columns(demo):
    assert demo.describe().startswith("5 shortcuts before cleaning, and 0 after, but 3 dropped columns")


def test_video_model_relies_on_speaker_and_debiasing_reduces_the_gap(demo, workdir):
    assert demo.reliance.relies == []  # The demo's model also reads the words, which give the label.
    debiasing = benchtool.compare_debiasing(
        demo.cleaning.corpus, "ridge", "speaker", [DEFAULT_OBJECTIVE], modalities=["video"]
    )
    audit = benchtool.audit_model(debiasing.evaluations["plain"], causes=False, workdir=workdir)
    assert audit.relies == ["speaker"]
    plain, debiased = debiasing.figures["methods"]
    assert debiased["conflicting"]["score"] > plain["conflicting"]["score"] + 0.05
    assert debiased["gap"]["score"] < 0.7 * plain["gap"]["score"]


def test_demo_debiases_with_defaults_and_does_no_harm(demo):
    default = benchtool.evaluate(demo.cleaning.corpus, "ridge", debias_on="speaker")
    assert demo.debiasing[DEFAULT_OBJECTIVE]["run"] == default.run.name
    assert demo.debiasing[DEFAULT_OBJECTIVE]["verdict"] != "worse"


@pytest.mark.parametrize("model", ["mmci", "mcib"])
def test_model_learns_real_labels_and_not_shuffled_ones(model, demo):
    assert demo.evaluations[model].metrics["f1"] > 0.8
    corpus = demo.cleaning.corpus
    labels = (
        np.random.default_rng(0).permutation([utterance.label for utterance in corpus.utterances]).tolist()
    )
    shuffled = [
        replace(utterance, label=label) for utterance, label in zip(corpus.utterances, labels, strict=True)
    ]
    # The epoch count of the run on real labels. By default, shuffled labels would get three times as many.
    result = benchtool.evaluate(replace(corpus, utterances=shuffled), model, settings={"epochs": 40})
    assert 0.35 < result.metrics["accuracy"] < 0.65


def test_later_commands_default_to_cleaned_dataset(demo, run):
    assert "synthetic" in run("demo").stdout
    first, second, *_ = run("evaluate", "--model", "mmci").stdout.splitlines()
    assert first.startswith("demo-r: 120 synthetic items")
    assert second == "mmci, preset laptop"


def test_doctor_reports_cached_models(demo, run_json):
    statuses = {check["name"]: check["found"] for check in run_json("doctor")["checks"]}
    assert statuses["FacebookAI/roberta-base"].startswith("cached")
    assert statuses["torch"]
