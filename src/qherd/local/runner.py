"""Watches over one task, so that its limits hold and its exit is recorded with no server running.

It is started as a program, and holds the inherited lock on the task's `.run` file until it exits.
"""

import contextlib
import errno
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import psutil

Result = TypeVar("Result")
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_TICK = 0.25
_KILL_WAIT = 5


def main() -> None:
    order = json.load(sys.stdin.buffer)
    stem = order["stem"]
    started = {"started_at": time.time(), "host": socket.gethostname()}
    # From here on the task counts as begun, and is never begun again.
    _once_there_is_room(lambda: _note(order["lock"], started))
    with _once_there_is_room(lambda: Path(f"{stem}.out").open("ab", buffering=0)) as output:
        try:
            job = subprocess.Popen(
                order["argv"],
                cwd=order["directory"],
                env=order["environment"],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except OSError as error:
            with contextlib.suppress(OSError):
                output.write(f"qherd: cannot start the job: {error}\n".encode(errors="replace"))
            cause, status = "launch", 127
        else:
            born = psutil.Process(job.pid).create_time()
            with contextlib.suppress(OSError):
                _note(order["lock"], {"pid": job.pid, "born": born})
            cause, status = _watch(job, order, Path(f"{stem}.cancel"))
    scratch = Path(f"{stem}.tmp")
    ending = json.dumps(started | {"ended_at": time.time(), "cause": cause, "status": status})
    _once_there_is_room(lambda: scratch.write_text(ending))
    scratch.replace(f"{stem}.end")


def _once_there_is_room(write: Callable[[], Result]) -> Result:
    """A full disk delays a task's start, or the news of its end, and loses neither."""
    while True:
        try:
            return write()
        except OSError as error:
            if error.errno not in NO_ROOM:
                raise
        time.sleep(1)


def _note(lock: int, facts: dict[str, Any]) -> None:
    os.write(lock, json.dumps(facts).encode() + b"\n")


def _watch(job: "subprocess.Popen[bytes]", order: dict[str, Any], cancel: Path) -> tuple[str, int]:
    began = time.monotonic()
    cause = "exit"
    while cause == "exit" and not _has_exited(job, _TICK):
        if cancel.exists():
            cause = "cancel"
        elif order["time"] and time.monotonic() - began >= order["time"]:
            cause = "time"
        elif order["memory"] and _exceeds(job.pid, order["memory"]):
            cause = "memory"
    if cause in ("cancel", "time"):
        _signal_session(job.pid, signal.SIGTERM)
        _has_exited(job, _KILL_WAIT)
    _signal_session(job.pid, signal.SIGKILL)
    return cause, job.wait()


def _has_exited(job: "subprocess.Popen[bytes]", patience: float) -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        job.wait(patience)
    return job.returncode is not None


def _session(leader: int) -> list[int]:
    """Wider than the process group, which a shell with job control or `timeout` would leave."""
    members = []
    for pid in psutil.pids():
        with contextlib.suppress(OSError):
            if pid and os.getsid(pid) == leader:
                members.append(pid)
    return members


def _signal_session(leader: int, number: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(leader, number)
    for pid in _session(leader):
        with contextlib.suppress(OSError):
            if os.getpgid(pid) != leader:
                os.kill(pid, number)


def _exceeds(leader: int, limit: int) -> bool:
    """Resident size counts shared pages twice, so the dearer measure has the last word."""

    def total(exact: bool) -> int:
        size = 0
        for pid in _session(leader):
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                usage = process.memory_full_info() if exact else process.memory_info()
                size += getattr(usage, "pss", usage.rss)
        return size

    return total(exact=False) > limit and total(exact=True) > limit


if __name__ == "__main__":
    main()
