"""A local job's directory, which is all that the engine needs to pick the job up again.

`job.json`, `script` and `environment.json` describe it; the last goes when the job is over. Each
task that was launched has `N.run`, locked while its runner lives, then `N.out` and `N.end`.
"""

import contextlib
import fcntl
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

import msgspec
import psutil
from msgspec import Struct

from qherd.model.classes import Share
from qherd.model.request import Options
from qherd.model.tasks import task_set

_RUNNER = Path(__file__).with_name("runner.py")


class Spec(Struct, frozen=True, kw_only=True):
    token: str
    name: str
    options: Options
    interpreter: list[str]
    directory: str
    task_variables: list[str]
    after: tuple[str, ...]
    after_any: tuple[str, ...]
    submitted_at: datetime
    share: Share
    restarts: int = 0
    held: str = ""
    withdrawn: str = ""
    """Tasks that were cancelled before they began."""
    withdrawn_reason: str | None = None

    @property
    def cpus(self) -> int:
        return 0 if self.share.memory_only else self.options.cpus or 1

    @property
    def all_tasks(self) -> set[int]:
        """A plain job is its own task 0."""
        return task_set(self.options.array or "0")


class Ending(Struct, frozen=True):
    cause: Literal["exit", "cancel", "time", "memory", "launch", "lost"]
    started_at: float
    ended_at: float | None = None
    status: int | None = None


class JobFiles:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.id = path.name
        self._environment = path / "environment.json"

    def create(self, spec: Spec, script: bytes, environment: dict[str, str]) -> None:
        """The job exists, whole, from the moment that its directory has its name."""
        draft = JobFiles(self.path.with_name(f".{spec.token}"))
        draft.path.mkdir(0o700)
        try:
            (draft.path / "script").write_bytes(script)
            draft._environment.write_bytes(msgspec.json.encode(environment))
            draft.save(spec)
            draft.path.rename(self.path)
        finally:
            shutil.rmtree(draft.path, ignore_errors=True)

    def save(self, spec: Spec) -> None:
        self._replace("job.json", spec)

    def spec(self) -> Spec:
        return msgspec.json.decode((self.path / "job.json").read_bytes(), type=Spec)

    @property
    def is_over(self) -> bool:
        return not self._environment.exists()

    def mark_over(self) -> None:
        self._environment.unlink(missing_ok=True)

    def output(self, task: int) -> Path:
        return self.path / f"{task}.out"

    def launched_tasks(self) -> set[int]:
        return {int(path.stem) for path in self.path.glob("*.run")}

    def launch(self, task: int, spec: Spec) -> "subprocess.Popen[bytes]":
        environment = msgspec.json.decode(self._environment.read_bytes())
        environment["QHERD_JOB_ID"] = self.id
        if spec.options.array:
            environment |= dict.fromkeys(spec.task_variables, str(task))
        with (self.path / f"{task}.run").open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            runner = subprocess.Popen(
                [sys.executable, "-P", _RUNNER],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[lock.fileno()],
                cwd="/",
                start_new_session=True,
            )
            order = {
                "stem": str(self.path / str(task)),
                "lock": lock.fileno(),
                "argv": [*spec.interpreter, str(self.path / "script")],
                "directory": spec.directory,
                "environment": environment,
                "time": spec.options.time,
                "memory": spec.options.memory,
            }
        assert runner.stdin
        with runner.stdin:
            runner.stdin.write(msgspec.json.encode(order))
        return runner

    def wait(self, task: int) -> None:
        """Blocks while the task's runner lives. A lock, unlike a process id, is never reused."""
        with (self.path / f"{task}.run").open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)

    def cancel(self, task: int, requeue: bool) -> None:
        (self.path / f"{task}.cancel").write_text("requeue" if requeue else "")

    def was_preempted(self, task: int) -> bool:
        """Not if it ended by itself first."""
        mark = self.path / f"{task}.cancel"
        ending = self.ending(task) if mark.exists() and mark.read_text() else None
        return bool(ending and ending.cause == "cancel")

    def forget_launch(self, task: int) -> None:
        for suffix in ("run", "end", "cancel"):
            (self.path / f"{task}.{suffix}").unlink(missing_ok=True)

    def start_of(self, task: int) -> dict[str, Any]:
        """What the runner has noted; nothing if it never got as far as starting the task."""
        notes: dict[str, Any] = {}
        with contextlib.suppress(FileNotFoundError):
            for line in (self.path / f"{task}.run").read_bytes().split(b"\n")[:-1]:
                notes |= msgspec.json.decode(line)
        return notes

    def ending(self, task: int) -> Ending | None:
        try:
            return msgspec.json.decode((self.path / f"{task}.end").read_bytes(), type=Ending)
        except FileNotFoundError:
            return None
        except msgspec.DecodeError:
            return Ending("lost", started_at=self.start_of(task).get("started_at", time.time()))

    def give_up(self, task: int, notes: dict[str, Any]) -> None:
        """For a task whose runner died: ends what is left of it, if that is provably the task."""
        with contextlib.suppress(psutil.Error, OSError):
            is_here = "pid" in notes and notes["host"] == socket.gethostname()
            if is_here and psutil.Process(notes["pid"]).create_time() == notes["born"]:
                os.killpg(notes["pid"], signal.SIGKILL)
        ending = Ending("lost", started_at=notes.get("started_at", time.time()))
        with contextlib.suppress(OSError):
            self._replace(f"{task}.end", ending)

    def _replace(self, name: str, record: Struct) -> None:
        scratch = self.path / f"{name}.new"
        with scratch.open("wb") as file:
            file.write(msgspec.json.encode(record))
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(self.path / name)
