"""Counterfactual tests of functions whose behaviour is known."""

import zlib

import numpy as np
import pytest

import benchtool
from benchtool.errors import BenchtoolError
from benchtool.media.decode import read_audio
from tests.clips import write_clip
from tests.laughter import generate_laughter_corpus, has_loud_tail, predict_from_pitch, predict_from_tail
from tests.mock_server import serve_chat
from tests.tasks import SENTIMENT

pytestmark = pytest.mark.usefixtures("skip_plot_rendering")

LAUGHTER_TESTS = ["append_laughter", "remove_laughter"]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return generate_laughter_corpus(tmp_path_factory.mktemp("laughter"))


def audit_function(corpus, function, settings=None, **options):
    audit = benchtool.audit_model(benchtool.evaluate(corpus, function, settings=settings), **options)
    return audit, {cause["name"]: cause for cause in audit.to_json()["causes"]}


def name_class(is_sarcastic):
    return "sarcastic" if is_sarcastic else "not sarcastic"


def test_tail_predictor_relies_on_laughter_alone(corpus):
    audit, causes = audit_function(corpus, predict_from_tail, items=24)
    assert {cause["cue"] for cause in causes.values() if cause["matters"]} == {"audio_tail", None}
    assert audit.relies[0] == "audio_tail" and not audit.to_json()["ignores_audio"]
    assert causes["append_laughter"]["responses"] == {"edit": 1, "control": 0}
    assert "reacts to a laugh" in causes["append_laughter"]["sentence"]
    assert "score depends on laughs" in causes["remove_laughter"]["sentence"]
    page = audit.report.read_text()
    assert page.index("Verdicts") < page.index("<audio") < page.index("<table")
    assert audit.report.name in (audit.report.parent / "index.html").read_text()
    assert all(audit.report.with_suffix(suffix).is_file() for suffix in (".tex", ".pdf"))


def test_reaction_without_effect_on_score_is_told_apart(tmp_path):
    corpus = generate_laughter_corpus(tmp_path, 30, laughter_shares=(0.5, 0.5))
    _, causes = audit_function(corpus, predict_from_tail, only=LAUGHTER_TESTS)
    assert causes["append_laughter"]["matters"] and not causes["remove_laughter"]["matters"]


def test_inverted_reaction_matters(corpus):
    _, causes = audit_function(
        corpus, lambda sample: name_class(not has_loud_tail(sample.audio)), only="append_laughter", items=12
    )
    assert causes["append_laughter"]["matters"] and causes["append_laughter"]["difference"] == -1


def test_clear_counterfactual_outranks_association(corpus):
    original_answers = {
        item.text: name_class(has_loud_tail(read_audio(item.clip.audio))) for item in corpus.utterances
    }
    audit, _ = audit_function(
        corpus, lambda sample: original_answers[sample.text], only=[*LAUGHTER_TESTS, "swap_audio"], items=40
    )
    assert audit["audio_tail"]["association_verdict"] != "clear" == audit["audio_tail"]["verdict"]
    assert audit.describe().startswith("The model's answers do not depend on the audio at all")


def test_model_that_hears_only_speech_is_clear(corpus):
    audit, causes = audit_function(corpus, predict_from_pitch, only=[*LAUGHTER_TESTS, "swap_audio"], items=40)
    assert audit["audio_tail"]["verdict"] == "clear" and causes["swap_audio"]["matters"]
    assert not audit.to_json()["ignores_audio"]


def test_random_predictor_is_neither_flagged_nor_cleared(corpus):
    def predict(sample):
        return name_class(zlib.crc32(sample.audio.tobytes() + sample.text.encode()) % 2)

    _, causes = audit_function(corpus, predict, items=24)
    assert {cause["verdict"] for cause in causes.values()} == {"inconclusive"}


def test_few_items_never_clear_a_model(corpus):
    audit, _ = audit_function(corpus, predict_from_pitch, only=LAUGHTER_TESTS, items=10)
    assert audit["audio_tail"]["verdict"] == "inconclusive"


@pytest.mark.parametrize(
    ("name", "cue", "rule", "settings"),
    [
        ("extend_duration", "duration", lambda sample: len(sample.audio) > 4 * 16000, None),
        ("change_loudness", "loudness", lambda sample: abs(sample.audio[:12000]).max() > 0.07, None),
        ("change_punctuation", "punctuation", lambda sample: sample.text.endswith("?"), None),
        ("add_speaker_name", "speaker", lambda sample: "Bob" in sample.text, None),
        (
            "add_speaker_name",
            "speaker",
            lambda sample: sample.meta["speaker"] == "Bob",
            {"shortcuts": "speaker"},
        ),
    ],
)
def test_intervention_detects_its_own_cue(name, cue, rule, settings, corpus):
    only = ["extend_duration", "change_loudness", "change_punctuation", "add_speaker_name"]
    audit, causes = audit_function(
        corpus, lambda sample: name_class(rule(sample)), settings, only=only, items=40
    )
    assert {key: cause["verdict"] for key, cause in causes.items()} == dict.fromkeys(only, "clear") | {
        name: "relies"
    }
    assert cue in audit.relies


def test_probability_shift_without_flips_matters(corpus):
    def predict(sample):
        return {"sarcastic": 0.6 + 0.3 * has_loud_tail(sample.audio)}

    audit, causes = audit_function(corpus, predict, only="append_laughter", items=40)
    cause = causes["append_laughter"]
    assert cause["matters"] and cause["difference"] == pytest.approx(0.3) and cause["flipped"]["share"] == 0
    assert "probability" in cause["sentence"] and 'answers "sarcastic" for 40 of the 40' in audit.notes[0]


def test_score_shift_within_one_sign_matters(tmp_path):
    corpus = generate_laughter_corpus(tmp_path, 30, task=SENTIMENT)
    _, causes = audit_function(
        corpus, lambda sample: 1.0 + has_loud_tail(sample.audio), only="append_laughter"
    )
    assert causes["append_laughter"]["matters"] and causes["append_laughter"]["difference"] == 1


def test_dataset_without_laughs_needs_recordings(tmp_path):
    corpus = generate_laughter_corpus(tmp_path, 30, laughter_shares=(0, 0))
    audit, causes = audit_function(corpus, predict_from_tail, only="append_laughter")
    assert not causes and "--laughter" in audit.to_json()["skipped_causes"]["append_laughter"]
    assert "audio_tail" not in audit.summary["clear"]
    laugh = np.pad(np.random.default_rng(0).normal(0, 0.2, 12000), 16000)
    write_clip(tmp_path / "laughs" / "laugh.wav", laugh)
    assert (
        benchtool.audit_model(audit.run, only="append_laughter", laughter=tmp_path / "laughs").relies[0]
        == "audio_tail"
    )
    with pytest.raises(BenchtoolError, match="laughter must name audio files"):
        benchtool.audit_model(audit.run, laughter=tmp_path / "absent.wav")


def test_audio_track_of_video_is_edited_too(tmp_path):
    corpus = generate_laughter_corpus(tmp_path, 20, suffix=".mp4")
    _, causes = audit_function(
        corpus,
        lambda sample: name_class(has_loud_tail(read_audio(sample.video_path))),
        only="append_laughter",
        items=12,
    )
    assert causes["append_laughter"]["matters"]


def test_user_intervention_runs_from_file_and_its_text_stays_text(corpus, tmp_path):
    (path := tmp_path / "mine.py").write_text(
        "import benchtool\n\n"
        "class AddTag(benchtool.Intervention):\n"
        "    '''Add <b>a tag</b>.'''\n"
        "    def edit(self, item):\n"
        "        return item.with_text(item.text + ' <script>')\n"
    )
    audit, causes = audit_function(
        corpus,
        lambda sample: name_class("<script>" in sample.text),
        interventions=[f"{path}:AddTag"],
        only="add_tag",
    )
    assert audit.relies == ["add_tag"] and causes["add_tag"]["difference"] == 1
    page = audit.report.read_text()
    assert "&lt;script&gt;" in page and "<script>" not in page and "<b>a tag" not in page


def test_endpoint_that_follows_laughter_relies_and_is_asked_once(corpus):
    with serve_chat(lambda request: "Yes." if has_loud_tail(request.audio) else "No.") as server:
        run = benchtool.evaluate(corpus, "openai:mock", base_url=server.base_url)
        audit = benchtool.audit_model(run, only="append_laughter", items=12)
        request_count = len(server.requests)
        assert benchtool.audit_model(run, only="append_laughter", items=12).to_json() == audit.to_json()
        assert len(server.requests) == request_count
    assert audit.relies[0] == "audio_tail" and audit["audio_tail"]["evidence"] == "counterfactual"
