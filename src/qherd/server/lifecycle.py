"""Listens, announces itself, and stops when told to or when nobody needs it."""

import asyncio
import contextlib
import gc
import getpass
import os
import secrets
import shutil
import signal
import socket
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec
import structlog
import uvicorn
import uvloop

from qherd.api.app import make_app
from qherd.api.gate import Gate
from qherd.control.service import Service
from qherd.home import Holder, Home
from qherd.model.errors import Conflict
from qherd.model.principal import Principal, Role
from qherd.server.lock import HEARTBEAT

log = structlog.get_logger()

DEFAULT_PORT = 8642
_SHUTDOWN_SECONDS = 2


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


def serve(home: Home, port: int | None, idle_exit: float | None) -> None:
    """With `idle_exit` it is a background server, which has only its Unix socket."""
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("%Y-%m-%d %H:%M:%S", utc=False),
            # Richer tracebacks would print local variables, and with them jobs' environments.
            structlog.dev.ConsoleRenderer(
                colors=sys.stderr.isatty(),
                exception_formatter=structlog.dev.plain_traceback,
                repr_native_str=True,
            ),
        ],
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
    # Relative paths in the configuration start from its own directory.
    home.config_file.parent.mkdir(parents=True, exist_ok=True)
    os.chdir(home.config_file.parent)
    uvloop.run(_serve(home, port, idle_exit))


async def _serve(home: Home, port: int | None, idle_exit: float | None) -> None:
    service = Service(home)
    owner = Principal(getpass.getuser(), Role.ADMINISTRATOR)
    gate = Gate(make_app(service), _owner_token(home), owner, service.agent_tokens.bearer)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, service.stop)
    path = home.socket_directory() / "api.sock"
    path.unlink(missing_ok=True)
    listeners = [] if idle_exit else [_listen_on_loopback(port)]
    url = f"http://127.0.0.1:{listeners[0].getsockname()[1]}" if listeners else None
    listeners.append(socket.create_server(str(path), family=socket.AF_UNIX, backlog=2048))
    config = uvicorn.Config(
        gate,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_level="critical",
        access_log=False,
        proxy_headers=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    server = _HttpServer(config, service.stopping)
    async with service.running():
        holder = Holder(socket.gethostname(), os.getpid(), str(path), url, bool(idle_exit))
        _write_privately(home.holder_file, msgspec.json.encode(holder))
        if url:
            print(f"qherd is serving {url}/api/v1; `qherd token` prints the token that it needs.")
            print(
                f"Its configuration is {home.config_file}. Try `{_command()} queues`.", flush=True
            )
        # What is loaded by now lives for ever, and need not be searched for garbage.
        gc.freeze()
        minder = asyncio.create_task(_mind(service, gate, path, idle_exit))
        await server.serve(listeners)
        minder.cancel()
    path.unlink(missing_ok=True)
    if path.parent != home.state:
        _remove_unless_in_use(path.parent)


async def _mind(service: Service, gate: Gate, socket_path: Path, idle_exit: float | None) -> None:
    home, last_duty, last_beat = service.home, time.monotonic(), time.monotonic()
    while socket_path.exists() and home.holder_file.exists():
        await asyncio.sleep(1)
        clock = time.monotonic()
        if clock - last_beat > HEARTBEAT:
            last_beat = clock
            for path in (home.holder_file, socket_path):
                with contextlib.suppress(OSError):
                    os.utime(path)
        if idle_exit and service.has_duties():
            last_duty = clock
        if idle_exit and min(gate.idle_seconds, clock - last_duty) > idle_exit:
            break
    log.info("stopping: nobody needs this server, or its files were removed")
    service.stop()


def _listen_on_loopback(port: int | None) -> socket.socket:
    try:
        return socket.create_server(
            ("127.0.0.1", DEFAULT_PORT if port is None else port), backlog=2048
        )
    except OSError as error:
        if port is None:
            return _listen_on_loopback(0)
        raise Conflict(f"cannot listen on port {port}: {os.strerror(error.errno or 0)}") from error


def _owner_token(home: Home) -> str:
    if not (home.token_file.exists() and home.token_file.read_text().strip()):
        _write_privately(home.token_file, secrets.token_hex(32).encode())
    return home.token_file.read_text().strip()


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
