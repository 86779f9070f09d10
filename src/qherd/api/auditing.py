"""Puts every request that could change something in the audit log, refused ones too."""

from collections.abc import Sequence
from typing import Any

import structlog
from litestar.types import ASGIApp, Message, Receive, Scope, Send
from msgspec.structs import asdict, replace

from qherd.api.common import Call, service_of
from qherd.control.audit import Audit
from qherd.model.access import AuditEntry
from qherd.model.errors import QherdError

log = structlog.get_logger()

UNAUDITED: dict[str, Any] = {"audited": False}
"""For a POST that is no action."""
VITAL: dict[str, Any] = {"vital": True}
"""For what must work while the store does not. Its entry then goes to the server's log."""

_LONGEST_TEXT = 1000
_LONGEST_SUBJECT = 1_000_000


def auditing(app: ASGIApp) -> ASGIApp:
    async def audited(scope: Scope, receive: Receive, send: Send) -> None:
        method, options = scope.get("method"), scope["route_handler"].opt
        if not (scope["user"] and options.get("audited", method not in ("GET", "HEAD"))):
            return await app(scope, receive, send)
        audit: Audit = scope["litestar_app"].state.service.audit
        state, client = scope["state"], scope["client"]
        asked = f"{method} {scope['path']}?{scope['query_string'].decode('latin-1')}".rstrip("?")
        state["audit"] = audit.draft(scope["user"], client and client[0], asked[:_LONGEST_TEXT])
        await (_save_or_log if options.get("vital") else Audit.save)(audit, state["audit"])

        async def send_when_recorded(message: Message) -> None:
            if message["type"] == "http.response.start":
                error = state["error"][:_LONGEST_TEXT] if "error" in state else None
                await _save_or_log(
                    audit, replace(state["audit"], status=message["status"], error=error)
                )
            await send(message)

        return await app(scope, receive, send_when_recorded)

    return audited


async def note(request: Call, *words: str | Sequence[str]) -> None:
    """Says what the request is about, where its path does not. It must hold no secret."""
    subject = " ".join(word if isinstance(word, str) else " ".join(word) for word in words)
    request.state["audit"] = entry = replace(
        request.state["audit"], subject=subject[:_LONGEST_SUBJECT]
    )
    await _save_or_log(service_of(request).audit, entry)


async def _save_or_log(audit: Audit, entry: AuditEntry) -> None:
    try:
        await audit.save(entry)
    except QherdError as error:
        log.error("cannot store an audit entry", cause=str(error), **asdict(entry))
