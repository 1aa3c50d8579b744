"""The zero-shot baseline, on small random language models."""

import numpy as np
import pytest
import torch
import transformers

import benchtool
from benchtool.datasets.corpus import SARCASM, Task, Utterance
from benchtool.predictors.language_model import LanguageModel, Options
from benchtool.predictors.prompt import Question
from benchtool.predictors.sample import Sample
from tests.language_models import language_model
from tests.tasks import SENTIMENT, generate_corpus


@pytest.mark.parametrize("architecture", ["t5", "causal", "chat"])
def test_likelihoods_match_unpadded_network_loss(architecture, tiny_encoders):
    name, prompts, answers = (
        language_model(tiny_encoders, architecture),
        ["the good thing, the bad", "a"],
        ["good", "xyz"],
    )
    actual = LanguageModel(Options(name), "cpu").compute_likelihoods(prompts, answers)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    loader = transformers.AutoModelForSeq2SeqLM if architecture == "t5" else transformers.AutoModelForCausalLM
    network = loader.from_pretrained(name).eval()

    def compute_probability(prompt, answer):
        answer_ids = tokenizer.encode(" " * (architecture == "causal") + answer, add_special_tokens=False)
        text = {"t5": prompt, "causal": f"{prompt}\nAnswer:", "chat": f"user {prompt} bot"}[architecture]
        ids = tokenizer.encode(text, add_special_tokens=architecture != "chat")
        ids, labels = (
            (ids, answer_ids) if architecture == "t5" else (ids + answer_ids, [-100] * len(ids) + answer_ids)
        )
        return np.exp(
            -len(answer_ids) * network(torch.tensor([ids]), labels=torch.tensor([labels])).loss.item()
        )

    expected = [
        [compute_probability(p, a) + compute_probability(p, a.capitalize()) for a in answers] for p in prompts
    ]
    assert actual == pytest.approx(np.log(expected), abs=1e-4)


def test_prompt_includes_only_requested_fields():
    item = Utterance("u", "OH, GREAT", 1, context=("It rains.", "Again."), meta={"speaker": "Ann"})
    question = Question.from_task(SARCASM, Options())
    plain, full = (
        Sample.from_utterance(item, ["text"], False, []),
        Sample.from_utterance(item, ["text"], True, ["speaker"]),
    )
    assert question.build_prompt(plain) == "Line: oh, great\n\nIs the line sarcastic? Answer yes or no."
    assert question.build_prompt(full).startswith("Context: It rains. Again.\nSpeaker: Ann\n")
    assert question.answers[SARCASM.classes.index("sarcastic")] == "yes"


def test_score_is_expected_value_of_answers():
    scores = Question.from_task(SENTIMENT, Options()).decode_likelihoods(
        np.log([[0.1, 0.1, 0.2], [1, 1e-9, 1e-9]])
    )
    assert scores[:, 0] == pytest.approx([0.5, -2])


@pytest.mark.parametrize(
    ("task", "answers"),
    [(Task(("0", "1")), ()), (Task(), ()), (SARCASM, ("a", "b", "c")), (SARCASM, ("a", "a"))],
)
def test_missing_or_duplicate_answers_are_rejected(task, answers):
    with pytest.raises(benchtool.BenchtoolError, match="--set answers="):
        Question.from_task(task, Options(answers=answers))


def test_calibration_removes_answer_bias(workdir, tiny_encoders, monkeypatch):
    def compute_biased_likelihoods(self, prompts, answers):
        return np.array([[0, ("good" in prompt) - 5.0] for prompt in prompts])

    monkeypatch.setattr(LanguageModel, "compute_likelihoods", compute_biased_likelihoods)
    corpus, settings = (
        generate_corpus(workdir, 40, official=False),
        {"language_model": language_model(tiny_encoders)},
    )
    for calibrate, accuracy in ((False, 0.5), (True, 1)):
        actual = benchtool.evaluate(corpus, "zero-shot", settings=settings | {"calibrate": calibrate})
        assert actual.metrics["accuracy"] == accuracy


def test_runs_with_and_without_speaker_coexist(workdir, tiny_encoders, run, run_json, monkeypatch):
    generate_corpus(workdir, 40)
    command = (
        "evaluate",
        "toy",
        "--model",
        "zero-shot",
        "--set",
        f"language_model={language_model(tiny_encoders)}",
    )
    without_speaker, with_speaker = run_json(*command), run_json(*command, "--set", "shortcuts=speaker")
    assert (without_speaker["shortcuts"], with_speaker["shortcuts"], without_speaker["tested"]) == (
        [],
        ["speaker"],
        10,
    )
    assert run_json("compare", without_speaker["run"], with_speaker["run"])["superseded"] == {}
    assert [(row["table"], row["superseded"]) for row in run_json("report")["runs"]] == [(1, None)] * 2

    monkeypatch.delattr(LanguageModel, "compute_likelihoods")  # A repeated evaluation must use the cache.
    assert without_speaker["run"] in run(*command, "--seeds", "1,2").stdout
    assert "no column 'show'" in run(*command, "--set", "shortcuts=show", status=1).stderr
    assert "Leave out --test-on" in run(*command, "--test-on", "toy", status=1).stderr
