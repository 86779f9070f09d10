"""Authenticates every request before anything else sees it."""

import hmac
import time
from collections.abc import Callable

from litestar.types import ASGIApp, Receive, Scope, Send

from qherd.model.principal import Principal, Role

_REFUSAL = b'{"status_code":401,"detail":"send a valid token as `Authorization: Bearer TOKEN`"}'
_NOT_FOR_AGENTS = b'{"status_code":403,"detail":"this token can only send heartbeats"}'


class Gate:
    def __init__(
        self,
        app: ASGIApp,
        token: str,
        owner: Principal,
        bearer: Callable[[bytes], Principal | None],
    ) -> None:
        """`bearer` tells whose any other token is."""
        self._bearer = bearer
        self._app, self._token, self._owner = app, token.encode(), owner
        self._open_requests = 0
        self._last_request = time.monotonic()

    @property
    def idle_seconds(self) -> float:
        return 0 if self._open_requests else time.monotonic() - self._last_request

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not scope["path"].startswith(("/api/", "/metrics")):
            await self._app(scope, receive, send)
            return
        scheme, _, token = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
        is_owner = hmac.compare_digest(token.strip(), self._token)
        principal = self._owner if is_owner else self._bearer(token.strip())
        if scheme.lower() != b"bearer" or principal is None:
            await _refuse(send, 401, _REFUSAL)
            return
        is_heartbeat = (scope.get("method"), scope["path"]) == ("POST", "/api/v1/heartbeats")
        if principal.role is Role.AGENT and not is_heartbeat:
            await _refuse(send, 403, _NOT_FOR_AGENTS)
            return
        scope["user"] = principal
        self._open_requests += 1
        try:
            await self._app(scope, receive, send)
        finally:
            self._open_requests -= 1
            self._last_request = time.monotonic()


async def _refuse(send: Send, status: int, body: bytes) -> None:
    headers = [(b"content-type", b"application/json"), (b"www-authenticate", b"Bearer")]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body, "more_body": False})
