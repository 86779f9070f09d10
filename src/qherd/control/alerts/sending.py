"""One attempt at one target. Libraries' errors can quote its URL, so none is passed on."""

import asyncio
import base64
import hmac
import os
import re
import socket
import ssl
import threading
import time
from concurrent.futures import Future
from functools import cache

from msgspec.json import encode

from qherd import __version__
from qherd.config.alerts import Secret, Target, apprise_service, signing_key, webhook_url
from qherd.model.alert import Digest, Topic
from qherd.model.errors import Invalid
from qherd.model.units import format_duration
from qherd.planning.alerts import wording


class Sender:
    """For one target's messages, one at a time."""

    def __init__(self) -> None:
        self._under_way: tuple[tuple[Target, str], asyncio.Future[str | None]] | None = None

    async def send(self, target: Target, digest: Digest, timeout: float) -> str | None:
        """Returns why it failed, if it did."""
        try:
            async with asyncio.timeout(timeout):
                if target.secret:
                    return await _post(target.url, target.secret, digest)
                return await self._notify(target, digest)
        except TimeoutError:
            return f"no answer within {format_duration(max(timeout, 1))}"
        except Invalid as error:
            return str(error)
        except Exception as error:
            return _cause(error)

    async def _notify(self, target: Target, digest: Digest) -> str | None:
        """A thread cannot be stopped, so a retry waits for one that overran, and starts no other."""
        errand = (target, digest.id)
        if self._under_way and self._under_way[0] != errand and self._under_way[0][0] == target:
            await asyncio.wait([self._under_way[1]])
        if not (self._under_way and self._under_way[0] == errand):
            outcome: Future[str | None] = Future()
            threading.Thread(
                target=_notify, args=(target.url, digest, outcome), daemon=True
            ).start()
            self._under_way = (errand, asyncio.wrap_future(outcome))
        error = await asyncio.shield(self._under_way[1])
        self._under_way = None
        return error


def signature(key: bytes, message_id: str, timestamp: int, body: bytes) -> str:
    """As the Standard Webhooks specification has it."""
    signed = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    return f"v1,{base64.b64encode(signed).decode()}"


async def _post(url: Secret, secret: Secret, digest: Digest) -> str | None:
    import httpx

    data = {
        "rule": digest.rule,
        "title": wording.title(digest),
        "text": wording.text(digest),
        "counts": digest.counts,
        "notices": digest.notices,
    }
    kind = "qherd.alert" if digest.notices else "qherd.test"
    body, sent_at = encode({"type": kind, "timestamp": digest.at, "data": data}), int(time.time())
    headers = {
        "content-type": "application/json",
        "user-agent": f"qherd/{__version__}",
        "webhook-id": digest.id,
        "webhook-timestamp": str(sent_at),
        "webhook-signature": signature(signing_key(secret), digest.id, sent_at, body),
    }
    async with (
        httpx.AsyncClient(verify=_trust(), timeout=None, follow_redirects=False) as client,
        client.stream("POST", webhook_url(url), content=body, headers=headers) as response,
    ):
        return None if response.is_success else _refusal(response.status_code)


def _notify(url: Secret, digest: Digest, outcome: Future[str | None]) -> None:
    try:
        error = _notify_now(url, digest)
    except Exception as fault:
        error = str(fault) if isinstance(fault, Invalid) else _cause(fault)
    outcome.set_result(error)


def _notify_now(url: Secret, digest: Digest) -> str | None:
    from apprise import Apprise, NotifyFormat, NotifyType

    service = apprise_service(url)
    is_trouble = digest.counts.keys() - {Topic.JOB_STARTED, Topic.JOB_ENDED}
    result = Apprise(service, asset=service.asset).notify(
        title=wording.title(digest),
        # Escaping lengthens the text, and a service may refuse one that is too long.
        body=wording.text(digest, room=service.body_maxlen * 2 // 3),
        body_format=NotifyFormat.TEXT,
        notify_type=NotifyType.FAILURE if is_trouble else NotifyType.INFO,
    )
    if result:
        return None
    said = " ".join(entry.message for entry in result.logs())
    if status := re.search(r"\berror=([1-5]\d\d)\b", said):
        return _refusal(int(status[1]))
    if "connection error" in said.lower():
        return "the connection or the login failed"
    return "apprise could not send it; `apprise -vv -b test URL` shows why"


def _refusal(status: int) -> str:
    return f"it answered with HTTP status {status}" + (status // 100 == 3) * (
        ", and redirects are not followed"
    )


def _cause(error: BaseException) -> str:
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return "its TLS certificate is not trusted"
        if isinstance(cause, socket.gaierror):
            return "its host name cannot be resolved"
        if isinstance(cause, OSError) and cause.errno and not isinstance(cause, ssl.SSLError):
            return f"the connection failed: {os.strerror(cause.errno)}"
        cause = cause.__cause__ or cause.__context__
    return f"sending failed with {type(error).__name__}"


@cache
def _trust() -> ssl.SSLContext:
    """The system's authorities, which include a site's own."""
    return ssl.create_default_context()
