"""An OpenAI-compatible chat server on the loopback interface, whose replies a test chooses.

with serve_chat(lambda request: "yes" if request.audio.max() > 0.5 else "no") as server:
    benchtool.evaluate(corpus, "openai:mock", base_url=server.base_url)
"""

import base64
import io
import json
import math
import threading
import wave
from collections.abc import Iterable
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np


@dataclass(frozen=True)
class ChatRequest:
    body: dict
    headers: dict
    """With lower-case names."""
    text: str
    audio: np.ndarray | None
    """The `input_audio` part as float32."""
    images: list[bytes]

    @classmethod
    def from_body(cls, body, headers):
        content = body["messages"][-1]["content"]
        parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
        audio = next(
            (decode_wav(part["input_audio"]["data"]) for part in parts if "input_audio" in part), None
        )
        urls = [part["image_url"]["url"] for part in parts if "image_url" in part]
        text = "".join(part.get("text", "") for part in parts)
        return cls(body, headers, text, audio, [base64.b64decode(url.partition(",")[2]) for url in urls])


@dataclass(frozen=True)
class RawResponse:
    """A response that is sent as it is. An iterable `content` is streamed until the connection closes."""

    status: int
    content: bytes | Iterable[bytes] = b"{}"
    headers: dict = field(default_factory=dict)


def decode_wav(data):
    with wave.open(io.BytesIO(base64.b64decode(data))) as file:
        assert (file.getnchannels(), file.getframerate(), file.getsampwidth()) == (1, 16_000, 2)
        return np.frombuffer(file.readframes(file.getnframes()), "<i2").astype(np.float32) / 32768


def build_completion(reply, with_logprobs=False, **message_fields):
    """The response for a text, or for a dictionary of the first token's probabilities."""
    choice = {"index": 0, "finish_reason": "stop", "logprobs": None}
    if isinstance(reply, dict):
        alternatives = [
            {"token": token, "logprob": math.log(value) if value else -9999} for token, value in reply.items()
        ]
        first_token = max(alternatives, key=lambda alternative: alternative["logprob"])
        if with_logprobs:
            choice["logprobs"] = {"content": [first_token | {"top_logprobs": alternatives}]}
        reply = first_token["token"]
    choice["message"] = {"role": "assistant", "content": reply, **message_fields}
    completion = {
        "id": "mock",
        "object": "chat.completion",
        "created": 0,
        "model": "mock",
        "choices": [choice],
    }
    return RawResponse(200, json.dumps(completion).encode())


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # The client timed out, or was killed.
            super().handle()

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = ChatRequest.from_body(body, {name.lower(): value for name, value in self.headers.items()})
        self.server.requests.append(request)
        response = self.server.respond(request) if self.path == "/v1/chat/completions" else RawResponse(404)
        if not isinstance(response, RawResponse):
            response = build_completion(response, body.get("logprobs", False))
        is_streamed = not isinstance(response.content, bytes)
        framing = {"Connection": "close"} if is_streamed else {"Content-Length": len(response.content)}
        self.send_response(response.status)
        for name, value in ({"Content-Type": "application/json"} | framing | response.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        for chunk in response.content if is_streamed else [response.content]:
            self.wfile.write(chunk)

    def log_message(self, *_arguments):
        pass


class ChatServer(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, respond):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.respond, self.requests = respond, []
        self.base_url = f"http://127.0.0.1:{self.server_port}/v1"


@contextmanager
def serve_chat(respond):
    """Yield a server with `base_url`, the list `requests`, and `respond`, which a test may replace.

    `respond` takes a `ChatRequest`, in the request's own thread. It returns a text, a dictionary of the first
    token's probabilities, or a `RawResponse`.
    """
    with ChatServer(respond) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
