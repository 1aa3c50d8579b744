"""`openai:NAME`, against a mock server on the loopback interface."""

import io
import itertools
import json
import subprocess
import sys
import threading
import time
import traceback
from collections import Counter

import numpy as np
import pytest
from PIL import Image

import benchtool
from benchtool.datasets.corpus import SARCASM, Task
from benchtool.errors import BenchtoolError
from benchtool.media.decode import read_audio
from benchtool.prediction.restore import load_predictor
from benchtool.predictors.endpoint import REQUEST_VERSION
from tests.mock_server import RawResponse, build_completion, serve_chat
from tests.predictors.corpora import answer_from_text, prepare_clip_corpus, prepare_text_corpus

KEY = "sk-test-0123456789abcdef"


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setattr("openai._base_client.INITIAL_RETRY_DELAY", 0.001)
    with serve_chat(answer_from_text) as chat_server:
        yield chat_server


@pytest.fixture
def evaluate(server, workdir):
    def evaluate_mock(corpus=None, force=False, **settings):
        corpus = corpus or prepare_text_corpus(workdir)
        return benchtool.evaluate(
            corpus, "openai:mock", base_url=server.base_url, settings=settings, force=force
        )

    return evaluate_mock


def stream_whitespace():
    for _ in range(3000):
        time.sleep(0.01)
        yield b" "


def test_request_has_frames_audio_and_prompt(server, evaluate, workdir):
    corpus = prepare_clip_corpus(workdir, ".mp4")
    server.respond = lambda request: "yes" if np.abs(request.audio[-8000:]).mean() > 0.05 else "no"
    assert evaluate(corpus, frame_count=2, shortcuts="speaker").metrics["accuracy"] == 1
    request = next(request for request in server.requests if "thing 7" in request.text)
    assert request.text == (
        "Context: before\nSpeaker: s1\nLine: the good thing 7\n\nIs the line sarcastic? Answer yes or no."
    )
    np.testing.assert_allclose(request.audio, read_audio(corpus.by_id["u7"].clip.audio), atol=1e-4)
    assert [Image.open(io.BytesIO(image)).size for image in request.images] == [(96, 64)] * 2
    assert {name: value for name, value in request.body.items() if name != "messages"} == {
        "model": "mock", "temperature": 0, "max_tokens": 64, "logprobs": True, "top_logprobs": 20,
    }  # fmt: skip
    assert REQUEST_VERSION == 1, "The request above is that of version 1."


def test_prompt_template_replaces_the_prompt(server, evaluate):
    evaluate(prompt='{speaker} says "{text}". Reply as {"answer": "yes"}', shortcuts="speaker")
    assert 's0 says "the good thing 21". Reply as {"answer": "yes"}' in [r.text for r in server.requests]
    for prompt, message in (("{speaker}: {text}", "shortcuts=COLUMN"), ("{context}", r"no field \{text\}")):
        with pytest.raises(BenchtoolError, match=message):
            evaluate(prompt=prompt)


def test_cache_spares_requests_until_forced(server, evaluate, workdir):
    first = evaluate()
    assert (evaluate(concurrency=3, timeout=9).run.name, len(server.requests)) == (first.run.name, 20)
    corpus = prepare_text_corpus(workdir)
    load_predictor(first.run).predict(corpus)
    assert len(server.requests) == 40
    server.respond = lambda request: "Yes"
    second = evaluate(force=True)
    assert load_predictor(second.run).predict(corpus)[:, 1].tolist() == [1] * 40
    assert {entry.name: bool(entry.superseded) for entry in benchtool.list_runs(workdir).runs} == {
        first.run.name: True,
        second.run.name: False,
    }


def test_requests_are_concurrent(server, evaluate):
    barrier = threading.Barrier(10, timeout=30)
    server.respond = lambda request: str(barrier.wait() >= 0)
    assert evaluate(concurrency=10, max_retries=0).figures["unanswered_count"] == 0


@pytest.mark.parametrize(
    ("task", "reply", "expected"),
    [
        (SARCASM, {"Yes": 0.4, " yes": 0.2, "No": 0.2, "The": 0.2, "no": 0}, [0.25, 0.75]),
        (SARCASM, {"I": 0.9, "Yes": 0.1}, [np.nan, np.nan]),
        (Task(limit=3), {"positive": 0.6, "neg": 0.2, "neutral": 0.2}, [0.8]),
    ],
)
def test_logprobs_give_probabilities_only_for_a_parsable_reply(
    task, reply, expected, server, evaluate, workdir
):
    corpus, server.respond = prepare_text_corpus(workdir, task, count=12), lambda request: reply
    np.testing.assert_allclose(load_predictor(evaluate(corpus).run).predict(corpus)[0], expected)


@pytest.mark.parametrize(
    ("parameter", "status", "message"),
    [
        ("logprobs", 422, "Unexpected fields"),
        ("logprobs", 403, "You are not allowed to request logprobs from this model"),
        ("temperature", 400, "Unsupported value: 'temperature'"),
        ("max_tokens", 400, "Use 'max_completion_tokens' instead"),
    ],
)
def test_rejected_parameter_is_omitted(parameter, status, message, server, evaluate):
    rejection = RawResponse(status, json.dumps({"error": {"message": message}}).encode())
    server.respond = lambda request: rejection if parameter in request.body else answer_from_text(request)
    assert (evaluate(concurrency=1).metrics["accuracy"], len(server.requests)) == (1, 21)


def test_infinite_logprob_and_split_surrogate_are_accepted(server, evaluate):
    content = build_completion({"Yes": 0.6, "\ud83d": 0.4, "No": 0}, with_logprobs=True).content
    server.respond = lambda request: RawResponse(200, content.replace(b"-9999", b"-Infinity"))
    assert set(evaluate().predictions().prediction) == {1}


def test_unparsable_replies_and_refusals_are_errors(server, workdir, run, run_json):
    replies = {
        "20": "sarcastic or not sarcastic",
        "21": build_completion(None),
        "22": "I'm sorry, I can't help with that.",
        "23": build_completion(None, refusal="No."),
        "24": RawResponse(400, b'{"error": {"code": "content_filter"}}'),
    }
    server.respond = lambda request: replies.get(request.text.split()[6]) or answer_from_text(request)
    prepare_text_corpus(workdir)
    command = "evaluate", "toy", "--model", "openai:mock", "--base-url", server.base_url
    result = run_json(*command)
    assert (result["unparsable_count"], result["refused_count"]) == (2, 3)
    assert (result["metrics"]["accuracy"], result["metrics_answered"]["accuracy"]) == (0.75, 1)
    assert "2 unparsable, 3 refused" in run(*command).stdout
    assert (
        "u20,(unparsable),sarcastic or not" in (workdir / "runs" / result["run"] / "replies.csv").read_text()
    )


FAULTS = {
    "429": lambda: RawResponse(429, headers={"Retry-After": "0.01"}),
    "503": lambda: RawResponse(503),
    "hang": lambda: RawResponse(200, stream_whitespace()),
    "truncated": lambda: RawResponse(200, b'{"choices": [{"mess'),
    "no choice": lambda: RawResponse(200, b'{"choices": []}'),
    "binary": lambda: RawResponse(200, b"\xff\xfe<html>"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_fault_is_retried_and_never_cached(fault, server, evaluate, workdir):
    attempt_counter, corpus = itertools.count(1), prepare_text_corpus(workdir, count=12)

    def fail_three_times(request):
        is_faulty = "thing 7" in request.text and next(attempt_counter) <= 3
        return FAULTS[fault]() if is_faulty else answer_from_text(request)

    server.respond, timeout = fail_three_times, 1.5 if fault == "hang" else 60
    with pytest.raises(BenchtoolError, match=r"1 of 6 requests .* 5 new answers are cached"):
        evaluate(corpus, max_retries=1, timeout=timeout)
    assert not benchtool.list_runs(workdir).runs
    server.requests.clear()
    assert evaluate(corpus, max_retries=1, timeout=timeout).metrics["accuracy"] == 1
    assert ["thing 7" in request.text for request in server.requests] == [True, True]


def test_failed_request_is_counted_on_request(server, evaluate):
    server.respond = lambda request: RawResponse(500) if "good" in request.text else "No"
    assert evaluate(max_retries=0, allow_failures=True).figures["failed_count"] == 10
    server.respond = answer_from_text
    assert (evaluate().metrics["accuracy"], len(server.requests)) == (1, 30)


def test_unavailable_server_stops_the_run_early(server, evaluate):
    server.respond = lambda request: RawResponse(404)
    with pytest.raises(BenchtoolError, match=r"5 of 20 requests .* HTTP 404"):
        evaluate(concurrency=1)


def test_kill_loses_no_finished_answer(server, evaluate, workdir):
    prepare_text_corpus(workdir)
    is_stalled = threading.Event()

    def stall_on_eighth_request(request):
        if len(server.requests) != 8:
            return answer_from_text(request)
        is_stalled.set()
        return RawResponse(200, stream_whitespace())

    server.respond = stall_on_eighth_request
    arguments = ["--model", "openai:mock", "--base-url", server.base_url, "--set", "concurrency=1"]
    with subprocess.Popen(
        [sys.executable, "-m", "benchtool", "evaluate", "toy", *arguments, "--workdir", workdir]
    ) as process:
        try:
            assert is_stalled.wait(120)
        finally:
            process.kill()
    assert evaluate().metrics["accuracy"] == 1
    assert Counter(Counter(request.text for request in server.requests).values()) == {1: 19, 2: 1}


@pytest.mark.parametrize("status", [200, 400, 401])
def test_key_is_sent_and_never_stored_or_shown(status, server, evaluate, workdir, caplog):
    caplog.set_level("INFO")
    server.respond = lambda request: f"Yes. {KEY}" if status == 200 else RawResponse(status, KEY.encode())
    try:
        shown_text = str(evaluate().to_json())
    except BenchtoolError as error:
        shown_text = "".join(traceback.format_exception(error))
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert KEY not in shown_text + caplog.text
    assert not [path for path in workdir.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]


def test_only_the_named_server_receives_requests(server, evaluate, workdir, monkeypatch):
    corpus = prepare_text_corpus(workdir)
    with serve_chat(answer_from_text) as other:
        monkeypatch.setenv("OPENAI_BASE_URL", other.base_url)
        monkeypatch.setenv("HTTP_PROXY", other.base_url.removesuffix("/v1"))
        with pytest.raises(BenchtoolError, match="needs --base-url"):
            benchtool.evaluate(corpus, "openai:mock")
        with pytest.raises(BenchtoolError, match="no user name, password or query") as error:
            benchtool.evaluate(corpus, "openai:mock", base_url=f"{other.base_url}?key={KEY}")
        assert KEY not in str(error.value)
        server.respond = lambda request: RawResponse(
            307, headers={"Location": f"{other.base_url}/chat/completions"}
        )
        with pytest.raises(BenchtoolError, match="redirect"):
            evaluate()
    assert not other.requests
