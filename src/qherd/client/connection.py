"""HTTP to a qherd server: this user's own, started if need be, or one named by a URL."""

import contextlib
import os
import select
import socket
import ssl
import threading
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import TypeVar
from urllib.parse import urlencode, urlsplit

import msgspec

from qherd.home import Home
from qherd.model import errors
from qherd.model.errors import Invalid, QherdError, ServerUnavailable

Answer = TypeVar("Answer")
_CONNECT_SECONDS = 10
_ERRORS = {
    kind.http_status: kind
    for kind in (
        Invalid,
        errors.Unauthorized,
        errors.Forbidden,
        errors.NotFound,
        errors.Conflict,
        errors.ClusterError,
        errors.NotServing,
    )
} | dict.fromkeys((413, 431), Invalid)


class _Link(HTTPConnection):
    """A connection over a Unix socket that is already open."""

    def __init__(self, opened: socket.socket) -> None:
        super().__init__("localhost")
        self.sock = opened
        self.auto_open = False


class Connection:
    """Safe to share between threads."""

    def __init__(self, url: str | None, token: str | None, home: Home | None) -> None:
        self.url = url or (None if home else os.environ.get("QHERD_URL")) or None
        self._token = (token or (self.url and os.environ.get("QHERD_TOKEN")) or "").strip()
        self._address = urlsplit(self.url or "")
        if self.url and not (self._address.scheme in ("http", "https") and self._address.hostname):
            raise Invalid(f"{self.url!r} is not a server's URL, such as http://127.0.0.1:8642")
        if self.url and not (self._token.isascii() and self._token.isprintable() and self._token):
            raise errors.Unauthorized(f"{self.url} needs a token; set QHERD_TOKEN")
        self.home = None if self.url else home or Home()
        self.has_been_served = False
        self._idle: list[HTTPConnection] = []
        self._in_use: set[socket.socket] = set()
        self._lock = threading.Lock()

    @property
    def base_url(self) -> str | None:
        return self.url and self.url.rstrip("/").removesuffix("/api/v1")

    @property
    def is_on_this_machine(self) -> bool:
        return self._address.hostname in (None, "localhost", "127.0.0.1", "::1")

    def call(
        self,
        method: str,
        path: str,
        kind: type[Answer],
        query: Mapping[str, object] | None = None,
        body: object = None,
        *,
        silence: float | None = None,
    ) -> Answer:
        payload = None if body is None else _encoded(body)
        with self.open(method, path, query, payload, silence=silence) as response:
            return msgspec.json.decode(response.read(), type=kind)

    @contextlib.contextmanager
    def open(
        self,
        method: str,
        path: str,
        query: Mapping[str, object] | None = None,
        body: bytes | Iterable[bytes] | None = None,
        *,
        start: bool = True,
        silence: float | None = None,
    ) -> Iterator[HTTPResponse]:
        """A broken connection, while reading too, raises `ConnectionBroken`."""
        prefix = self._address.path.rstrip("/").removesuffix("/api/v1")
        target = f"{prefix}/api/v1{path}?{_query_string(query or {})}".rstrip("?")
        link = self._reuse() or self._connect(start)
        is_reusable, opened = False, link.sock
        self._in_use.add(opened)
        try:
            link.sock.settimeout(silence)
            kind = "application/json" if isinstance(body, bytes) else "application/x-tar"
            headers = {"Authorization": f"Bearer {self._token}", "Content-Type": kind}
            link.request(method, target, body, headers)
            response = link.getresponse()
            if response.status >= 300:
                raise _error(response)
            self.has_been_served = True
            yield response
            is_reusable = response.isclosed() and link.sock is not None
        except (HTTPException, ConnectionError, TimeoutError, ssl.SSLError) as error:
            raise errors.ConnectionBroken(
                f"the connection to the server broke: {error!r}"
            ) from error
        finally:
            self._in_use.discard(opened)
            if is_reusable:
                with self._lock:
                    self._idle.append(link)
            else:
                link.close()

    def interrupt(self) -> None:
        """Breaks the calls that are under way, in whichever thread."""
        for opened in list(self._in_use):
            with contextlib.suppress(OSError):
                opened.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        while link := self._reuse():
            link.close()

    def _reuse(self) -> HTTPConnection | None:
        with self._lock:
            while self._idle:
                link = self._idle.pop()
                # Anything to read on an idle connection is the server's having closed it.
                poll = select.poll()
                poll.register(link.sock, select.POLLIN)
                if not poll.poll(0):
                    return link
                link.close()
        return None

    def _connect(self, start: bool) -> HTTPConnection:
        if self.home:
            opened = open_socket(self.home)
            if opened is None and start:
                from qherd.client.launcher import start_server

                opened = start_server(self.home)
            if opened is None:
                raise ServerUnavailable("no server is running")
            self._token = self.home.token_file.read_text().strip()
            return _Link(opened)
        kind = HTTPSConnection if self._address.scheme == "https" else HTTPConnection
        try:
            link = kind(self._address.hostname or "", self._address.port, timeout=_CONNECT_SECONDS)
            link.connect()
        except (OSError, ValueError) as error:
            raise ServerUnavailable(f"cannot reach {self.url}: {error}") from error
        return link


def open_socket(home: Home) -> socket.socket | None:
    holder = home.holder()
    if holder is None or holder.host != socket.gethostname():
        return None
    opened = socket.socket(socket.AF_UNIX)
    try:
        # A socket under /tmp may have been cleared away, and its name taken by someone else.
        if os.lstat(holder.socket).st_uid == os.getuid():
            opened.connect(holder.socket)
            return opened
    except OSError:
        pass
    opened.close()
    return None


def _encoded(body: object) -> bytes:
    try:
        return msgspec.json.encode(body)
    except UnicodeEncodeError as error:
        raise Invalid(
            f"{error.object!r} is not valid UTF-8, so it cannot be sent exactly"
        ) from None


def _query_string(query: Mapping[str, object]) -> str:
    pairs = []
    for name, given in query.items():
        for value in given if isinstance(given, list | tuple | set | frozenset) else [given]:
            if isinstance(value, datetime):
                pairs.append((name, value.astimezone().isoformat()))
            elif value is not None and value is not False:
                pairs.append((name, "true" if value is True else str(value)))
    return urlencode(pairs, errors="replace")


def _error(response: HTTPResponse) -> QherdError:
    try:
        detail = msgspec.json.decode(response.read(), type=dict[str, object])["detail"]
    except (msgspec.DecodeError, KeyError):
        # A proxy says these when it has lost the server, which may have had the request by then.
        kind = errors.ConnectionBroken if response.status in (502, 504) else ServerUnavailable
        return kind(f"the server answered {response.status} {response.reason}")
    return _ERRORS.get(response.status, QherdError)(detail)
