"""Standing by until this server may lead, and ceasing to act in the instant that it may not."""

import asyncio
import contextlib
import os
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from typing import Any, NoReturn

import psutil
import structlog
from sqlalchemy import Engine

from qherd.config.store import StoreSettings
from qherd.store.database import StoreError
from qherd.store.postgres import Lease, LedByAnother
from qherd.transport.waiting import at_most

log = structlog.get_logger()

_AGAIN = "--again"
_RETRY_PAUSE = 1.0
_BACKGROUND_PATIENCE = 2.0


@contextlib.asynccontextmanager
async def leading(
    settings: StoreSettings,
    stand_by: Callable[[str], None],
    stopping: asyncio.Event,
    background: bool,
) -> AsyncIterator[Engine | None]:
    """Null if told to stop first. A server that a command started does not stand by for another."""
    has_led, began, said = _AGAIN in sys.argv, time.monotonic(), None
    for child in psutil.Process().children() if has_led else ():
        threading.Thread(target=child.wait, daemon=True).start()
    while not stopping.is_set():
        lease = Lease(settings, lambda why: _start_again(why, stopping))
        try:
            engine = await _unless_stopped(lease.acquire, stopping)
        except StoreError as error:
            is_led = isinstance(error, LedByAnother)
            if background and (is_led or not has_led):
                if time.monotonic() - began > _BACKGROUND_PATIENCE:
                    remedy = "; point QHERD_URL at it, or stand by with `qherd serve`"
                    raise StoreError(f"{error}{remedy * is_led}") from None
            elif said != str(error):
                said = str(error)
                log.warning("standing by", because=said)
                stand_by(f"this server stands by: {said}")
            await at_most(_RETRY_PAUSE, stopping.wait())
            continue
        log.info("leading" if engine else "stopping", on=settings.database)
        if engine:
            _watch(lease)
        try:
            yield engine
        except StoreError as error:
            if has_led or not background:
                await at_most(_RETRY_PAUSE, stopping.wait())
                _start_again(str(error), stopping)
            raise
        finally:
            lease.release()
        return
    yield None


async def _unless_stopped(acquire: Callable[[], Engine], stopping: asyncio.Event) -> Engine | None:
    """In a thread that nothing waits for, since a database that hangs must not delay a stop."""
    outcome: Future[Engine] = Future()

    def run() -> None:
        try:
            outcome.set_result(acquire())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    acquired, stopped = asyncio.wrap_future(outcome), asyncio.create_task(stopping.wait())
    either: list[asyncio.Future[Any]] = [acquired, stopped]
    await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
    stopped.cancel()
    return acquired.result() if acquired.done() else None


def _watch(lease: Lease) -> None:
    """After a freeze, timers run before the tasks that they wake, so this comes first."""
    if seconds := lease.check():
        asyncio.get_running_loop().call_later(seconds, _watch, lease)


def _start_again(why: str, stopping: asyncio.Event) -> NoReturn:
    """No task takes another step and nothing in memory is kept, just as after a crash."""
    try:
        log.error("no longer leading", because=why)
        if not stopping.is_set():
            os.execv(sys.executable, [*(word for word in sys.orig_argv if word != _AGAIN), _AGAIN])
    finally:
        os._exit(1)
