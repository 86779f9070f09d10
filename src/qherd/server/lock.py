"""One server for each home, also where login nodes share it over NFS."""

import contextlib
import os
import shutil
import socket
import time
from collections.abc import Iterator

import psutil
from filelock import FileLock, Timeout

from qherd.client import Client
from qherd.home import Holder, Home
from qherd.model.errors import Conflict, QherdError

HEARTBEAT = 20.0
_SILENCE_THAT_MEANS_DEAD = 3 * HEARTBEAT
_HANDOVER = 20.0


class AlreadyRunning(Conflict):
    pass


@contextlib.contextmanager
def hold_home(home: Home, displace_background: bool) -> Iterator[None]:
    home.create()
    lock = FileLock(home.lock_file, mode=0o600)
    deadline = time.monotonic() + _HANDOVER
    while not _acquire(lock):
        holder = home.holder()
        if holder and holder.host != socket.gethostname():
            raise _elsewhere(home, holder)
        is_foreground = holder and not holder.background and _is_another(holder)
        if not displace_background or is_foreground or time.monotonic() > deadline:
            where = f" as process {holder.pid}" if holder else ""
            raise AlreadyRunning(f"a server is already running{where}; `qherd stop` ends it")
        with contextlib.suppress(QherdError):
            Client(home=home).stop(keep_logins=True)
        time.sleep(0.05)
    try:
        # Some network file systems lock on each host alone, so a holder also shows that it lives.
        holder = home.holder()
        if holder and holder.host != socket.gethostname():
            silence = time.time() - home.holder_file.stat().st_mtime
            if silence < _SILENCE_THAT_MEANS_DEAD:
                raise _elsewhere(home, holder)
        shutil.rmtree(home.scratch(), ignore_errors=True)
        try:
            yield
        finally:
            home.holder_file.unlink(missing_ok=True)
    finally:
        lock.release()


def _acquire(lock: FileLock) -> bool:
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return False
    return True


def _is_another(holder: Holder) -> bool:
    """Not one that was killed, nor this very process before it started again."""
    return holder.pid != os.getpid() and psutil.pid_exists(holder.pid)


def _elsewhere(home: Home, holder: Holder) -> Conflict:
    return Conflict(
        f"the server for {home.state} runs on {holder.host}, as process {holder.pid}. Use qherd "
        "there, or run `qherd stop` there, or set QHERD_HOME to another directory here"
    )
