"""Starts the service, and stops it when told to or when nobody needs it."""

import asyncio
import contextlib
import gc
import logging
import os
import signal
import sys
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

import structlog
import uvloop
from sqlalchemy import Engine

from qherd.config import load_settings
from qherd.config.store import StoreSettings
from qherd.control.service import Service
from qherd.control.work.succession import succeed
from qherd.home import Home
from qherd.server.frontend import Frontend
from qherd.server.lock import HEARTBEAT
from qherd.server.tuning import tune_interpreter
from qherd.store.database import open_database

log = structlog.get_logger()


def serve(home: Home, port: int | None, idle_exit: float | None) -> None:
    """With `idle_exit` it is a background server, which has only its Unix socket."""
    # Unlike a print, this never raises, so that a full disk stops no loop that logs.
    logging.raiseExceptions = False
    lines = logging.Logger("qherd")
    lines.addHandler(logging.StreamHandler())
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
        logger_factory=lambda *_: lines,
    )
    if home.root:
        # A server that starts again does so from the directory below.
        os.environ["QHERD_HOME"] = str(home.root)
    # Relative paths in the configuration start from its own directory.
    home.config_file.parent.mkdir(parents=True, exist_ok=True)
    os.chdir(home.config_file.parent)
    tune_interpreter()
    uvloop.run(_serve(home, port, idle_exit))


async def _serve(home: Home, port: int | None, idle_exit: float | None) -> None:
    settings, stopping = load_settings(home.config_file), asyncio.Event()
    frontend = Frontend(home, settings.server, port, bool(idle_exit), stopping)
    _stop_on_signals(stopping.set)
    async with (
        frontend.listening(),
        _alongside(_show_life(home, frontend, stopping)),
        _store(home, settings.store, frontend, stopping, bool(idle_exit)) as engine,
    ):
        if engine is None:
            return
        service = Service(home, engine, stopping)
        _stop_on_signals(service.stop)
        await succeed(home, service.journal, service.ledger)
        async with service.running():
            await frontend.admit(service)
            # What is loaded by now lives for ever, and need not be searched for garbage.
            gc.freeze()
            async with _alongside(_mind(service, frontend, settings.store, idle_exit)):
                await frontend.drained()


def _store(
    home: Home,
    settings: StoreSettings,
    frontend: Frontend,
    stopping: asyncio.Event,
    background: bool,
) -> contextlib.AbstractAsyncContextManager[Engine | None]:
    if not settings.url:
        return contextlib.nullcontext(open_database(home.database))
    from qherd.server.leadership import leading

    if home.database.exists():
        log.warning(f"{home.database} is not used, as store.url is set; `qherd restore` moves it")
    return leading(settings, frontend.stand_by, stopping, background)


def _stop_on_signals(stop: Callable[[], None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, stop)


@contextlib.asynccontextmanager
async def _alongside(loop: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    task = asyncio.create_task(loop)
    try:
        yield
    finally:
        task.cancel()


async def _show_life(home: Home, frontend: Frontend, stopping: asyncio.Event) -> None:
    last_beat = time.monotonic()
    while frontend.socket_path.exists():
        await asyncio.sleep(1)
        if time.monotonic() - last_beat > HEARTBEAT:
            last_beat = time.monotonic()
            for path in (home.holder_file, frontend.socket_path):
                with contextlib.suppress(OSError):
                    os.utime(path)
    log.info("stopping: this server's socket was removed")
    stopping.set()


async def _mind(
    service: Service, frontend: Frontend, store: StoreSettings, idle_exit: float | None
) -> None:
    gate, fleet, last_duty = frontend.gate, service.fleet, time.monotonic()
    while service.home.holder_file.exists():
        await asyncio.sleep(1)
        gate.cut_off_lapsed()
        if fleet.settings.store != store and not fleet.config_error:
            fleet.config_error = (
                f"a change to [store] takes a restart; until then it is {store.database}"
            )
            log.warning(fleet.config_error)
        clock = time.monotonic()
        if idle_exit and service.has_duties():
            last_duty = clock
        if idle_exit and min(gate.idle_seconds, clock - last_duty) > idle_exit:
            break
    log.info("stopping: nobody needs this server, or its files were removed")
    service.stop()
