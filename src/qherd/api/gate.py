"""Authenticates every request before anything else sees it."""

import hmac
import time

from litestar.types import ASGIApp, Receive, Scope, Send

from qherd.model.principal import Principal

_REFUSAL = b'{"status_code":401,"detail":"send a valid token as `Authorization: Bearer TOKEN`"}'


class Gate:
    def __init__(self, app: ASGIApp, token: str, owner: Principal) -> None:
        self._app, self._token, self._owner = app, token.encode(), owner
        self._open_requests = 0
        self._last_request = time.monotonic()

    @property
    def idle_seconds(self) -> float:
        return 0 if self._open_requests else time.monotonic() - self._last_request

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, token = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer" or not hmac.compare_digest(token.strip(), self._token):
            headers = [(b"content-type", b"application/json"), (b"www-authenticate", b"Bearer")]
            await send({"type": "http.response.start", "status": 401, "headers": headers})
            await send({"type": "http.response.body", "body": _REFUSAL, "more_body": False})
            return
        scope["user"] = self._owner
        self._open_requests += 1
        try:
            await self._app(scope, receive, send)
        finally:
            self._open_requests -= 1
            self._last_request = time.monotonic()
