"""`export --counterfactuals`, and auditing the answers that come back."""

import pandas as pd
import pytest

import benchtool
from benchtool.errors import BenchtoolError
from benchtool.media.decode import read_audio
from tests.laughter import generate_laughter_corpus, has_loud_tail, predict_from_tail

pytestmark = pytest.mark.usefixtures("skip_plot_rendering")

OPTIONS = {"only": ["append_laughter", "remove_laughter", "change_punctuation"], "items": 15}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return generate_laughter_corpus(tmp_path_factory.mktemp("laughter"), 30)


@pytest.fixture(scope="module")
def answers(corpus):
    directory = benchtool.export_counterfactuals(corpus, **OPTIONS).path
    table = pd.read_csv(directory / "manifest.csv")
    assert list(table.columns) == ["id", "variant", "text", "context", "audio"]
    table["prediction"] = [
        "Yes." if has_loud_tail(read_audio(directory / path)) else "No" for path in table.audio
    ]
    return table


def test_exported_variants_give_same_result_as_run(corpus, answers):
    from_table = benchtool.audit_model(answers.sample(frac=1, random_state=0), corpus)
    from_run = benchtool.audit_model(benchtool.evaluate(corpus, predict_from_tail), **OPTIONS)
    assert from_table.causes == from_run.causes and from_table.relies[0] == "audio_tail"
    assert "<audio" in from_table.report.read_text()


def test_unreadable_answers_are_counted_and_clear_nothing(corpus, answers):
    table = answers.assign(
        prediction=answers.prediction.where(answers.variant == "original", "I cannot help.")
    )
    audit = benchtool.audit_model(table, corpus).to_json()
    assert audit["causes"] == [] and "could be read" in audit["skipped_causes"]["append_laughter"]


def test_repeated_and_unknown_variants_are_refused(corpus, answers):
    with pytest.raises(BenchtoolError, match="second answer"):
        benchtool.audit_model(pd.concat([answers, answers.tail(1)]), corpus)
    with pytest.raises(BenchtoolError, match="variants of add_echo"):
        benchtool.audit_model(answers.replace({"variant": {"remove_laughter/edit": "add_echo/edit"}}), corpus)


def test_command_writes_manifest_and_refuses_other_options(tmp_path, run, run_json):
    generate_laughter_corpus(tmp_path, 20, suffix=".mp4")
    result = run_json("export", "tones", "--counterfactuals", "--only", "change_loudness", "--items", 2)
    assert result["variants"] == {"original": 20, "change_loudness": 4}
    edited = pd.read_csv(result["manifest"]).query("variant == 'change_loudness/edit'").iloc[0]
    levels = [read_audio(tmp_path / result["path"] / edited[column]).std() for column in ("audio", "video")]
    assert levels[0] == pytest.approx(levels[1], rel=0.2)
    assert "does not apply" in run("export", "tones", "--counterfactuals", "--media", status=2).output
    assert "needs --counterfactuals" in run("export", "tones", "--items", 2, status=2).output
