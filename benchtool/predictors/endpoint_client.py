"""Concurrent chat completions through the official client, which retries with exponential backoff."""

import asyncio
import ipaddress
import json
import logging
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, as_completed
from typing import Any
from urllib.parse import urlsplit

import httpx2
import msgspec
import openai
from anyio.from_thread import start_blocking_portal

from benchtool.errors import BenchtoolError
from benchtool.predictors.backend import Reply, SaveReply
from benchtool.progress import track

KEY_VARIABLE = "OPENAI_API_KEY"
MAX_CONSECUTIVE_FAILURES = 5
"""After this many, the server is considered unavailable, and no further request is started."""
MAX_STORED_TOKENS = 16
"""A reply keeps the log-probabilities of this many tokens."""
MIN_SECRET_LENGTH = 8
"""A shorter key is a placeholder, such as EMPTY, whose redaction would damage replies."""

log = logging.getLogger(__name__)


class _TopLogprob(msgspec.Struct):
    token: str
    logprob: float | None = None


class _TokenLogprob(msgspec.Struct):
    token: str
    top_logprobs: list[_TopLogprob] | None = None


class _Logprobs(msgspec.Struct):
    content: list[_TokenLogprob] | None = None


class _TextPart(msgspec.Struct):
    text: str = ""


class _Message(msgspec.Struct):
    content: str | list[_TextPart] | None = None
    refusal: str | None = None


class _Choice(msgspec.Struct):
    message: _Message
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None


class _Completion(msgspec.Struct):
    choices: list[_Choice]


class _ValidatingHttpClient(httpx2.AsyncClient):
    """Turns a stalled or malformed response into a transport error, which the official client retries."""

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        try:
            # httpx times each read alone, so a server that keeps sending whitespace would never time out.
            async with asyncio.timeout(self.timeout.read):
                response = await super().send(request, **options)
                await response.aread()
        except TimeoutError:
            raise httpx2.ReadTimeout("The deadline passed", request=request) from None
        if response.is_success:
            try:
                _parse_choice(response.content)
            except (ValueError, msgspec.MsgspecError) as error:
                raise httpx2.DecodingError(
                    f"the reply is no chat completion ({error})", request=request
                ) from None
        return response


class EndpointClient:
    def __init__(self, base_url: str, concurrency: int, timeout: float, max_retries: int) -> None:
        self._base_url, self._concurrency, self._timeout, self._max_retries = (
            base_url,
            concurrency,
            timeout,
            max_retries,
        )
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise BenchtoolError(f"{KEY_VARIABLE} holds a character that an HTTP header cannot carry.")
        self._rejected_parameters: set[str] = set()
        self._consecutive_failures = self._truncated_count = 0

    def send_requests(
        self,
        count: int,
        build_request: Callable[[int], dict[str, Any]],
        save_reply: SaveReply,
        allow_failures: bool,
    ) -> None:
        """Send `count` requests, and save each reply on arrival. A failed request saves nothing."""
        failures: list[str] = []
        is_finished: list[Future[None]] = [Future() for _ in range(count)]

        async def run_worker(client: openai.AsyncOpenAI, indices: Iterator[int]) -> None:
            for index in indices:
                if self._consecutive_failures >= MAX_CONSECUTIVE_FAILURES and not allow_failures:
                    return
                body = await asyncio.to_thread(build_request, index)
                try:
                    save_reply(index, await self._request_reply(client, body))
                    self._consecutive_failures = 0
                    is_finished[index].set_result(None)
                except openai.APIError as error:
                    failures.append(self._describe_error(error, body))
                    self._consecutive_failures += 1

        async def run_workers() -> None:
            indices = iter(range(count))
            async with self._create_client() as client:
                workers = (run_worker(client, indices) for _ in range(self._concurrency))
                # A clip that cannot be decoded must not cancel the requests that are already paid for.
                for result in await asyncio.gather(*workers, return_exceptions=True):
                    if isinstance(result, BaseException):
                        raise result

        # The event loop has its own thread, since a notebook's thread is already running one.
        with start_blocking_portal() as portal:
            task = portal.start_task_soon(run_workers)
            for future in track(as_completed([*is_finished, task]), "Waiting for replies", count):
                if future is task:
                    break
            task.result()
        if self._truncated_count:
            log.info("%s replies reached the limit of --set max_tokens", f"{self._truncated_count:,}")
        if failures:
            saved_count = sum(future.done() for future in is_finished)
            message = (
                f"{len(failures):,} of {count:,} requests to {self._base_url} failed. First: {failures[0]}"
            )
            if not allow_failures:
                raise BenchtoolError(
                    f"{message} The {saved_count:,} new answers are cached: repeat the command to send "
                    "the rest. To score failed requests as errors, use --set allow_failures=true."
                )
            log.warning("%s", message)

    def _create_client(self) -> openai.AsyncOpenAI:
        """It follows no redirect, and reaches a loopback address without the environment's proxy."""
        http_client = _ValidatingHttpClient(
            timeout=self._timeout,
            limits=httpx2.Limits(max_connections=self._concurrency),
            follow_redirects=False,
            trust_env=not _is_loopback(self._base_url),
        )
        return openai.AsyncOpenAI(
            base_url=self._base_url,
            api_key=self._key or "none",
            timeout=self._timeout,
            max_retries=self._max_retries,
            http_client=http_client,
        )

    async def _request_reply(self, client: openai.AsyncOpenAI, body: dict[str, Any]) -> Reply:
        """The reply to `body`. It is sent again without each optional parameter that the server rejects."""
        rejected_parameters = self._rejected_parameters & body.keys()
        while True:
            try:
                response = await client.post(
                    "/chat/completions",
                    body=_remove_parameters(body, rejected_parameters),
                    cast_to=httpx2.Response,
                )
                break
            except openai.APIStatusError as error:
                if error.code in ("content_filter", "content_policy_violation"):
                    return {"text": "", "is_refusal": True, "tokens": []}
                if not (name := _find_rejected_parameter(error, body.keys() - rejected_parameters)):
                    raise
                rejected_parameters.add(name)
        for name in rejected_parameters - self._rejected_parameters:
            log.info("The server rejects the parameter %s, so the requests omit it", name)
            self._rejected_parameters.add(name)
        reply = self._convert_choice(_parse_choice(response.content))
        # A token can be half of a surrogate pair, which UTF-8 cannot store.
        return json.loads(json.dumps(reply, ensure_ascii=False).encode(errors="replace"))

    def _convert_choice(self, choice: _Choice) -> Reply:
        message, tokens = choice.message, (choice.logprobs and choice.logprobs.content) or []
        text = (
            "".join(part.text for part in message.content)
            if isinstance(message.content, list)
            else message.content
        )
        self._truncated_count += choice.finish_reason == "length"
        redacted_text = self._redact_key(text := message.refusal or text or "")
        return {
            "text": redacted_text,
            "is_refusal": bool(message.refusal) or choice.finish_reason == "content_filter",
            "tokens": [
                [
                    token.token,
                    [[top.token, top.logprob] for top in token.top_logprobs or () if top.logprob is not None],
                ]
                for token in tokens[:MAX_STORED_TOKENS]
                if redacted_text == text
            ],
        }

    def _describe_error(self, error: openai.APIError, body: dict[str, Any]) -> str:
        if isinstance(error, openai.APITimeoutError):
            return (
                f"no reply within the timeout of {self._timeout:g} s. Change it with --set timeout=SECONDS."
            )
        if not isinstance(error, openai.APIStatusError):
            return (
                f"{self._redact_key(str(error.__cause__ or error)).rstrip('.') or 'the connection failed'}."
            )
        status = error.status_code
        if status == 401:  # Its body can quote part of the key.
            return f"HTTP 401. Set the environment variable {KEY_VARIABLE} to a key of this server."
        if error.response.is_redirect:
            return (
                f"HTTP {status}, a redirect, which is never followed. Pass the final address to --base-url."
            )
        description = f"HTTP {status}: {' '.join(self._redact_key(error.response.text).split())[:300]!r}."
        if status == 404:
            return f"{description} Check the model's name, and the base URL, which usually ends in /v1."
        if status != 429 and not isinstance(body["messages"][0]["content"], str):
            return (
                f"{description} If the model takes no audio or images, select its inputs with --modalities."
            )
        return description

    def _redact_key(self, text: str) -> str:
        return text.replace(self._key, "[key]") if len(self._key) >= MIN_SECRET_LENGTH else text


def _parse_choice(content: bytes) -> _Choice:
    """The standard library's parser accepts the -Infinity that some servers give as a log-probability."""
    choices = msgspec.convert(json.loads(content), _Completion).choices
    if not choices or choices[0].finish_reason in ("error", "abort"):
        raise ValueError("it has no finished choice")
    return choices[0]


def _find_rejected_parameter(error: openai.APIStatusError, sent_names: set[str]) -> str | None:
    """The optional parameter that `error` names. If an invalid request names none, that is logprobs."""
    if error.status_code in (401, 429):
        return None
    text = error.response.text.lower()
    keyword_by_name = {
        "max_tokens": "max_completion_tokens",
        "logprobs": "logprob",
        "temperature": "temperature",
    }
    names = [name for name, keyword in keyword_by_name.items() if keyword in text]
    names += ["logprobs"] * (error.status_code in (400, 422))
    return next((name for name in names if name in sent_names), None)


def _remove_parameters(body: dict[str, Any], names: set[str]) -> dict[str, Any]:
    """`body` without `names`. Servers that reject `max_tokens` take it as `max_completion_tokens`."""
    replacements = {"max_completion_tokens": body["max_tokens"]} if "max_tokens" in names else {}
    return {
        name: value for name, value in body.items() if name.removeprefix("top_") not in names
    } | replacements


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
