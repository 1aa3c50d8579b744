"""Serve the review page on the loopback interface, and apply its edits."""

import io
import secrets
import socket
import threading
import wave
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlencode, urlsplit

import numpy as np
from flask import Flask, Response, abort, jsonify, make_response, render_template, request, send_file
from werkzeug.serving import WSGIRequestHandler, make_server

from benchtool.alignment.cuts import CutKey
from benchtool.alignment.driver import ClipLine
from benchtool.cleaning.editor import CutEditor, CutSnapshot
from benchtool.cleaning.review_page import build_clip_card, build_page_context, write_review_page
from benchtool.datasets.corpus import Corpus
from benchtool.errors import BenchtoolError
from benchtool.media.decode import SAMPLE_RATE

LOOPBACK = "127.0.0.1"
_HEADERS = {
    "Content-Security-Policy": "img-src 'self' data:; connect-src 'self'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_INVALID_TOKEN_MESSAGE = (
    "The server has restarted, or this address is incomplete. "
    "Open the whole address that benchtool review printed last. Your saved decisions are kept."
)


class ReviewServer:
    """A running review page. Open `url` in a browser, and call `close` when you have finished."""

    def __init__(self, open_editor: Callable[[], AbstractContextManager[CutEditor]], port: int = 0) -> None:
        self._open_editor, self._token = open_editor, secrets.token_urlsafe(24)
        self._lock = threading.Lock()
        with self._lock_editor() as editor:
            write_review_page(editor.snapshot)
        try:
            listener = socket.create_server((LOOPBACK, port))
        except OSError as error:
            raise BenchtoolError(
                f"Port {port} cannot be used: {error.strerror}. Choose another --port."
            ) from error
        with listener:
            self._server = make_server(
                LOOPBACK,
                port,
                self._create_app(),
                True,
                request_handler=_SilentRequestHandler,
                fd=listener.fileno(),
            )
        self.port = self._server.port
        self.url = f"http://{LOOPBACK}:{self.port}/?token={self._token}"
        self._thread = threading.Thread(target=self._server.serve_forever, daemon=True)
        self._thread.start()

    @property
    def corpus(self) -> Corpus:
        return self._editor.corpus

    def __repr__(self) -> str:
        return f"<Review of {self.corpus.name} at {self.url}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def wait(self) -> None:
        """Return only when the server is closed."""
        while self._thread.is_alive():
            self._thread.join(1)

    def close(self) -> None:
        """Stop serving, once any decision that is being saved is stored."""
        self._server.shutdown()
        with self._lock:
            self._thread.join()

    def to_json(self) -> dict[str, Any]:
        return self.corpus.summary() | {"url": self.url, "port": self.port}

    @contextmanager
    def _lock_editor(self) -> Iterator[CutEditor]:
        """Reload the dataset, since another command may have changed it or its source."""
        with self._lock, self._open_editor() as self._editor:
            yield self._editor

    def _create_app(self) -> Flask:
        app = Flask("benchtool.report", static_folder=None)  # The package that has the templates.
        app.config["MAX_CONTENT_LENGTH"] = 10_000
        app.before_request(self._authorize_request)
        app.after_request(_add_headers)
        app.register_error_handler(BenchtoolError, _build_error_response)
        app.get("/")(self._get_page)
        app.get("/media/<any(picture, before, after, sound, cleaned):kind>")(self._get_media)
        app.get("/status")(lambda: Response(status=204))
        app.get("/last-edit")(self._get_last_edit)
        app.post("/edit/<any(move, mute, accept, exclude, undo):action>")(self._post_edit)
        return app

    def _authorize_request(self) -> None:
        """Refuse other web sites, and other users of this machine. A tunnel may change the port."""
        origin = f"http://{request.host}"
        if (
            urlsplit(origin).hostname not in (LOOPBACK, "localhost")
            or request.headers.get("Origin", origin) != origin
        ):
            abort(403, "This page answers only to itself, at 127.0.0.1 or localhost.")
        if not secrets.compare_digest(request.args.get("token", "").encode(), self._token.encode()):
            abort(403, _INVALID_TOKEN_MESSAGE)

    def _build_url(self, line: ClipLine, kind: str, _path: Path) -> str:
        return f"/media/{kind}?" + urlencode({"id": line.id, "part": line.part, "token": self._token})

    def _get_page(self) -> str:
        with self._lock_editor() as editor:
            context = build_page_context(editor.snapshot, self._build_url)
        return render_template("review.html", live=True, **context)

    def _get_media(self, kind: str) -> Response:
        """A request names a line, and never a path. 'sound' and 'cleaned' are WAV files, before and after."""
        snapshot = self._editor.snapshot
        line = snapshot.lines.get((request.args.get("id", ""), request.args.get("part", "")))
        if not (line and line.clip and snapshot.get_editable_cut(line.key)):
            abort(404)
        if kind == "sound" and line.is_on_disk:
            return send_file(_encode_wav(line.read_audio()), "audio/wav")
        paths = {
            "picture": snapshot.layout.get_spectrogram_path(line),
            "after": snapshot.get_clip(line).files[-1],
            "cleaned": snapshot.get_clip(line).audio,
        }
        path = paths.get(kind, line.clip.files[-1])
        return send_file(path) if path.is_file() else abort(404)

    def _build_card(self, snapshot: CutSnapshot, key: CutKey | None) -> dict[str, Any] | None:
        line = snapshot.lines.get(key) if key else None
        corpus = snapshot.corpus.with_unlabelled()
        return build_clip_card(snapshot, corpus, line, self._build_url) if line else None

    def _get_last_edit(self) -> Response:
        """The card of the last edited clip, or null."""
        with self._lock_editor() as editor:
            edit = editor.find_last_edit(None)
            return jsonify(self._build_card(editor.snapshot, edit.after.key if edit else None))

    def _post_edit(self, action: str) -> Response:
        """An edit that names an outdated `revision` gets status 412 and the clip's current card."""
        body = request.get_json()
        try:
            key = (
                None
                if action == "undo" and not body
                else (str(body["id"]), str(body.get("part", "utterance")))
            )
            arguments = _parse_edit_arguments(action, body)
        except (KeyError, TypeError, ValueError):
            abort(400)
        with self._lock_editor() as editor:
            card = self._build_card(editor.snapshot, key)
            if card and body.get("revision", card["revision"]) != card["revision"]:
                return make_response(jsonify(card), 412)
            cut = getattr(editor, action)(key, *arguments)
            response = jsonify(self._build_card(editor.snapshot, cut.key))
        response.call_on_close(self._rewrite_page)
        return response

    def _rewrite_page(self) -> None:
        with self._lock:
            write_review_page(self._editor.snapshot)


class _SilentRequestHandler(WSGIRequestHandler):
    def log(self, type: str, message: str, *args: Any) -> None:
        """Requests are not logged: they hold the token."""


def _parse_edit_arguments(action: str, body: dict[str, Any]) -> list[object]:
    """The arguments after the key, for the `CutEditor` method `action`."""
    if action == "move":
        return [(float(body["start"]), float(body["end"]))]
    return [body["muted"] is True] if action == "mute" else []


def _add_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    return response


def _build_error_response(error: BenchtoolError) -> Response:
    return Response(str(error), 409, mimetype="text/plain")


def _encode_wav(audio: np.ndarray) -> io.BytesIO:
    """The decoded audio. Every browser plays it, whatever the source's format."""
    with wave.open(buffer := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes((np.clip(audio, -1, 1) * 32767).astype("<i2").tobytes())
    buffer.seek(0)
    return buffer
