"""Starts the service, and stops it when told to or when nobody needs it."""

import asyncio
import contextlib
import gc
import os
import signal
import sys
import time

import structlog
import uvloop

from qherd.config import load_settings
from qherd.control.service import Service
from qherd.home import Home
from qherd.server.frontend import Frontend
from qherd.server.lock import HEARTBEAT
from qherd.server.tuning import tune_interpreter
from qherd.store.database import open_database

log = structlog.get_logger()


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
    tune_interpreter()
    uvloop.run(_serve(home, port, idle_exit))


async def _serve(home: Home, port: int | None, idle_exit: float | None) -> None:
    settings, stopping = load_settings(home.config_file), asyncio.Event()
    frontend = Frontend(home, settings.server, port, bool(idle_exit), stopping)
    async with frontend.listening():
        service = Service(home, open_database(home.database), stopping)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, service.stop)
        async with service.running():
            await frontend.admit(service)
            # What is loaded by now lives for ever, and need not be searched for garbage.
            gc.freeze()
            minder = asyncio.create_task(_mind(service, frontend, idle_exit))
            await frontend.drained()
            minder.cancel()


async def _mind(service: Service, frontend: Frontend, idle_exit: float | None) -> None:
    gate, socket_path = frontend.gate, frontend.socket_path
    home, last_duty, last_beat = service.home, time.monotonic(), time.monotonic()
    while socket_path.exists() and home.holder_file.exists():
        await asyncio.sleep(1)
        gate.cut_off_lapsed()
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
