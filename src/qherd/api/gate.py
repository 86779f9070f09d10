"""Checks and authenticates every request before anything else sees it."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from litestar.types import ASGIApp, Message, Receive, Scope, Send
from msgspec.json import encode

from qherd.api.perimeter import SAFETY_HEADERS, Perimeter
from qherd.control.tokens import Tokens, digest_of
from qherd.model.errors import QherdError, Unauthorized

NO_TOKEN = "send a valid token as `Authorization: Bearer TOKEN`"


class Gate:
    """Puts the caller in the scope as `user`, its secret's digest as `auth`, and its address as
    `client`. Only the page's own files, which hold no data, are reached with no user."""

    def __init__(self, perimeter: Perimeter, owner_secret: bytes, stop: Callable[[], None]) -> None:
        self._perimeter, self._owner, self._stop = perimeter, digest_of(owner_secret), stop
        self._app: ASGIApp | None = None
        self._tokens: Tokens | None = None
        self._closed_because = ""
        self._has_started = asyncio.Event()
        self._readers: dict[asyncio.Task[Any], str] = {}
        self._open_requests = 0
        self._last_request = time.monotonic()

    def open(self, app: ASGIApp, tokens: Tokens) -> None:
        self._app, self._tokens = app, tokens
        tokens.on_revocation = self.cut_off_lapsed
        self._has_started.set()

    def close(self, reason: str) -> None:
        self._app, self._tokens, self._closed_because = None, None, reason
        self._has_started.set()
        self.cut_off_lapsed()

    def cut_off_lapsed(self) -> None:
        """A stream would otherwise outlive its token."""
        for task, digest in self._readers.items():
            if not (self._tokens and self._tokens.opened_by(digest)):
                task.cancel()

    @property
    def idle_seconds(self) -> float:
        return 0 if self._open_requests else time.monotonic() - self._last_request

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_safely(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *SAFETY_HEADERS]
            await send(message)

        path = scope["path"]
        if path == "/healthz" or (path == "/readyz" and self._app):
            return await _answer(send_safely, 200, "ok")
        if path == "/readyz":
            return await _answer(send_safely, 503, "not serving")
        await self._has_started.wait()
        try:
            self._identify(scope)
        except QherdError as error:
            return await _answer(send_safely, error.http_status, str(error))
        if self._app:
            return await self._pass(self._app, scope, receive, send_safely)
        is_stop = (scope.get("method"), path) == ("POST", "/api/v1/server/stop")
        if is_stop and scope["auth"] == self._owner:
            self._stop()
            return await _answer(send_safely, 200, "stopping")
        # Only the owner's token can be checked without the store, and the reason names hosts.
        why = self._closed_because if scope["auth"] == self._owner else "this server stands by"
        return await _answer(send_safely, 503, why)

    def _identify(self, scope: Scope) -> None:
        headers, peer = dict(scope["headers"]), scope.get("client")
        address = self._perimeter.check(headers, peer[0] if peer else None)
        scope["client"] = (address, 0) if address else None
        scheme, _, secret = headers.get(b"authorization", b"").partition(b" ")
        scope["auth"] = digest_of(secret.strip() if scheme.lower() == b"bearer" else b"")
        scope["user"] = self._tokens and self._tokens.opened_by(scope["auth"])
        if self._tokens and not scope["user"] and scope["path"].startswith("/api/"):
            raise Unauthorized(NO_TOKEN)

    async def _pass(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        task = asyncio.current_task()
        assert task
        if scope["user"] and scope.get("method") == "GET":
            self._readers[task] = scope["auth"]
        self._open_requests += 1
        try:
            await app(scope, receive, send)
        finally:
            self._readers.pop(task, None)
            self._open_requests -= 1
            self._last_request = time.monotonic()


async def _answer(send: Send, status: int, detail: str) -> None:
    body = encode({"status_code": status, "detail": detail})
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    if status == 401:
        headers.append((b"www-authenticate", b"Bearer"))
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body, "more_body": False})
