"""The HTTP side: a Unix socket, and a port for the page and for other people."""

import asyncio
import contextlib
import getpass
import os
import secrets
import shutil
import socket
import ssl
import sys
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import msgspec
import uvicorn
from msgspec.structs import replace

from qherd.api.app import make_app
from qherd.api.gate import Gate
from qherd.api.perimeter import Perimeter
from qherd.config.server import ServerSettings
from qherd.control.service import Service
from qherd.home import Holder, Home
from qherd.model.errors import Conflict, Invalid
from qherd.model.principal import Principal, Role
from qherd.server.protocol import BoundedHead

DEFAULT_PORT = 8642
_SHUTDOWN_SECONDS = 2
_BACKLOG = 2048
_ACCEPTS_A_TURN = 16
"""uvloop accepts one connection a turn for each descriptor, which starves newcomers under load."""


class _HttpServer(uvicorn.Server):
    """Leaves signals, and the moment to stop, to the service."""

    def __init__(self, config: uvicorn.Config, stopping: asyncio.Event) -> None:
        super().__init__(config)
        self._stopping = stopping

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def main_loop(self) -> None:
        await self._stopping.wait()


class Frontend:
    """Listens until `stopping` is set. With no service it answers only to say why."""

    def __init__(
        self,
        home: Home,
        settings: ServerSettings,
        port: int | None,
        background: bool,
        stopping: asyncio.Event,
    ) -> None:
        """A background server has a port only once the page is asked for, and on loopback."""
        self._home, self._background, self._stopping = home, background, stopping
        settings = ServerSettings() if background else settings
        self._settings = settings if port is None else replace(settings, port=port)
        self._secret = _owner_secret(home)
        self.gate = Gate(Perimeter(self._settings), self._secret, stopping.set)
        self.socket_path = home.socket_directory() / "api.sock"
        self._url: str | None = None
        self._servers: list[asyncio.Task[None]] = []

    @contextlib.asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        if not self._background:
            self._open_port()
        path = self.socket_path
        path.unlink(missing_ok=True)
        self._run(socket.create_server(str(path), family=socket.AF_UNIX, backlog=_BACKLOG))
        try:
            yield
        finally:
            self._stopping.set()
            await self.drained()
            path.unlink(missing_ok=True)
            if path.parent != self._home.state:
                _remove_unless_in_use(path.parent)

    async def admit(self, service: Service) -> None:
        owner = Principal(getpass.getuser(), Role.ADMINISTRATOR)
        await service.tokens.load(owner, self._secret, self._settings.is_shared)
        self.gate.open(make_app(service, self._page_url), service.tokens)
        self._announce()
        if self._background:
            return
        # A shared server's output goes to a log, where a session would outlive it.
        if self._settings.is_shared and not sys.stdout.isatty():
            print(f"qherd is serving {self._url}; `qherd open` prints a link that logs you in.")
        else:
            session, _ = await service.tokens.open_session()
            print(f"qherd is serving {self._url}. This link logs you in:\n")
            print(f"    {self._url}/#token={session}\n")
        print(f"Its configuration is {self._home.config_file}.", end=" ")
        print(f"Try `{_command()} queues`.", flush=True)

    def stand_by(self, reason: str) -> None:
        """Every request but for /healthz, and to stop, is then refused. The owner learns why."""
        self.gate.close(reason)
        self._announce()

    async def drained(self) -> None:
        """Returns once `stopping` is set and the last request is over."""
        await asyncio.wait(self._servers)

    async def _page_url(self) -> str:
        if not self._url:
            self._open_port()
            self._announce()
        assert self._url
        return self._url

    def _announce(self) -> None:
        where = str(self.socket_path)
        holder = Holder(socket.gethostname(), os.getpid(), where, self._url, self._background)
        _write_privately(self._home.holder_file, msgspec.json.encode(holder))

    def _open_port(self) -> None:
        settings = self._settings
        tls = _tls_context(settings)
        listener = _listen(settings)
        self._run(listener, tls)
        host, port = listener.getsockname()[:2]
        host = socket.getfqdn() if host in ("0.0.0.0", "::") else settings.host
        own = f"http{'s' if tls else ''}://{f'[{host}]' if ':' in host else host}:{port}"
        self._url = (settings.url or own).rstrip("/")

    def _run(self, listener: socket.socket, tls: ssl.SSLContext | None = None) -> None:
        config = uvicorn.Config(
            self.gate,
            interface="asgi3",
            lifespan="off",
            http=BoundedHead,
            ws="none",
            log_level="critical",
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        config.load()
        config.ssl = tls
        server = _HttpServer(config, self._stopping)
        copies = [listener, *(listener.dup() for _ in range(_ACCEPTS_A_TURN - 1))]
        self._servers.append(asyncio.create_task(server.serve(copies)))


def _listen(settings: ServerSettings) -> socket.socket:
    port = DEFAULT_PORT if settings.port is None else settings.port
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        if settings.port is None and not (settings.is_shared or settings.url):
            return _listen(replace(settings, port=0))
        raise Conflict(f"cannot listen on port {port} of {settings.host}: {error}") from error


def _tls_context(settings: ServerSettings) -> ssl.SSLContext | None:
    if not settings.certificate:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    paths = [Path(path).expanduser() for path in (settings.certificate, settings.key) if path]
    try:
        context.load_cert_chain(paths[0], paths[-1], password="")
    except OSError as error:
        raise Invalid(
            f"cannot use {' and '.join(map(str, paths))} as a PEM certificate and its "
            f"unencrypted key: {error.strerror}"
        ) from error
    return context


def _owner_secret(home: Home) -> bytes:
    if not (home.token_file.exists() and home.token_file.read_bytes().strip()):
        _write_privately(home.token_file, secrets.token_hex(32).encode())
    return home.token_file.read_bytes().strip()


def _write_privately(path: Path, content: bytes) -> None:
    draft = path.with_suffix(".new")
    draft.touch(0o600)
    draft.write_bytes(content)
    draft.replace(path)


def _remove_unless_in_use(directory: Path) -> None:
    if not any(path.is_socket() for path in directory.iterdir()):
        shutil.rmtree(directory, ignore_errors=True)


def _command() -> str:
    return "qherd" if shutil.which("qherd") else str(Path(sys.executable).with_name("qherd"))
