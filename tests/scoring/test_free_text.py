"""Reading a language model's reply."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchtool.datasets.corpus import SARCASM, Task
from benchtool.predictors.versions import PREDICTOR_VERSION
from benchtool.scoring.free_text import ReplyParser, is_refusal

EMOTIONS = Task(("anger", "joy", "neutral", "very sad", "sad"))
SARCASM_REPLIES = {
    1: [
        "Yes",
        "**Sarcastic**.",
        "Yes, it's sarcastic.",
        "Yes it is.",
        "The line is clearly sarcastic. It is not meant literally.",
        "He isn't happy, and is being sarcastic.",
        "There is no doubt that it is sarcastic.",
        'The line "I do not care at all" is sarcastic.',
        "Yes. Sarcasm is not always obvious, but a non-sarcastic speaker would smile.",
        "<think>It is not sarcastic... or is it?</think>\nyes",
        "It could be sarcastic or not sarcastic.\nFinal answer: sarcastic",
        '```json\n{"reason": "not sincere", "sarcastic": true}\n```',
        "The line contains sarcasm.",
        "Sarcasm: Yes",
    ],
    0: [
        "no.",
        "not sarcastic",
        "Non-sarcastic",
        "NOT_SARCASTIC",
        "No, it isn't sarcastic",
        "No, it isn’t sarcastic",
        "I don't think it's sarcastic.",
        "The speaker does not seem to be sarcastic.",
        "No sarcasm detected.",
        "Sarcastic: no",
        "Is the line sarcastic? No.",
        "No. A sarcastic line would exaggerate. Sarcasm is a form of irony.",
        "It is sincere rather than sarcastic.",
        "The answer is no.",
        "No, I can't detect any sarcasm.",
    ],
    None: [
        "",
        "banana",
        "sarcastic or not sarcastic",
        "Sarcastic, not sarcastic",
        "Sarcastic. Not sarcastic.",
        "Yes, it is not sarcastic.",
        "Yes. The line is not sarcastic.",
        "Yes and no.",
        "Yes, no",
        "Answer yes or no.",
        "Answer: yes or no",
        "No idea.",
        "Is the line sarcastic?",
        "It might be sarcastic.",
        "I'm not sure it is sarcastic.",
        "I wouldn't say it isn't sarcastic.",
        "Sarcasm is a form of irony.",
        "<think>The answer is yes",
        "No, I can't help with that.",
        "To decide on sarcastic intent, we need the tone of",
        "The word sarcastic means mocking.",
        "Yes, it is sarcastic. Actually, no.",
        "Sarcastic: 10%",
    ],
}


@pytest.mark.parametrize(
    ("reply", "expected"), [(reply, label) for label, replies in SARCASM_REPLIES.items() for reply in replies]
)
def test_sarcasm_reply(reply, expected):
    assert PREDICTOR_VERSION == 1, "These are the outputs of version 1."
    assert ReplyParser.from_task(SARCASM).parse_index(reply) == expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("The emotion is joy.", 1),
        ("Not anger, but joy", 1),
        ("very sad", 3),
        ("She sounds very sad here", 3),
        ("not joy", None),
        ("joy and anger", None),
        ("I enjoy it", None),
        ("yes", None),
    ],
)
def test_multiclass_reply(reply, expected):
    assert ReplyParser.from_task(EMOTIONS).parse_index(reply) == expected


def test_reversed_answers_keep_the_meaning_of_class_names():
    parser = ReplyParser.from_task(SARCASM, ("yes", "no"))
    replies = "Yes.", "No.", "It is sarcastic", "Sarcastic: yes", '{"sarcasm": 0}'
    assert list(map(parser.parse_index, replies)) == [0, 1, 1, 1, 0]


@pytest.mark.parametrize(
    ("reply", "expected"),
    [("Positive.", 2), ("-1.5", -1.5), ("I rate it −2.", -2), ("2 out of 3", None), ("In 1999", None)],
)
def test_score_reply(reply, expected):
    outputs = ReplyParser.from_task(Task(limit=3)).parse_outputs(reply)
    assert (outputs if outputs is None else outputs.item()) == expected


def test_refusal_is_distinguished_from_unparsable_reply():
    assert is_refusal("I'm sorry, but I can't assist with that.")
    assert not is_refusal("banana")


@given(
    st.lists(st.sampled_from([*'\n"{}[]:?.,', "not ", "yes", "sarcastic ", "answer", "1", "é"])).map("".join)
)
def test_any_reply_gives_finite_outputs_or_none(reply):
    for task in (SARCASM, EMOTIONS, Task(limit=3), Task(("0", "1")), Task()):
        outputs = ReplyParser.from_task(task).parse_outputs(reply)
        assert outputs is None or (outputs.shape == (len(task.classes) or 1,) and np.isfinite(outputs).all())
