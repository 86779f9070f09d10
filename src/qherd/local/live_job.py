"""A local job that still has a task to run or running."""

import contextlib
import time

from msgspec.structs import replace

from qherd.local.job_files import JobFiles, Spec
from qherd.local.listing import Rows
from qherd.model.tasks import fold_tasks, task_set
from qherd.planning.fair_share import Claim, Run, Size


class LiveJob:
    def __init__(self, files: JobFiles, spec: Spec, user: str) -> None:
        self.files, self.spec, self._user = files, spec, user
        launched = files.launched_tasks()
        self.has_begun = bool(launched)
        self.held = task_set(spec.held) - launched
        self.pending = spec.all_tasks - launched - self.held - task_set(spec.withdrawn)
        self.running = {
            task: files.start_of(task).get("started_at", time.time())
            for task in launched
            if files.ending(task) is None or files.was_preempted(task)
        }
        self.cancelling: set[int] = set()
        self.reason: str | None = None

    @property
    def rows(self) -> Rows:
        return Rows(self.files, self.spec, self._user)

    @property
    def room(self) -> int:
        """How many more of its tasks may run at once."""
        limit = self.spec.options.array_limit
        return limit - len(self.running) if limit else len(self.pending)

    def claim(self, size: Size) -> Claim:
        waiting = 0 if self.reason else min(len(self.pending), max(self.room, 0))
        runs = [Run(task, at, task in self.cancelling) for task, at in self.running.items()]
        return Claim(self.files.id, self.spec.share, size, waiting, runs)

    def stop(self, task: int, *, requeue: bool) -> None:
        self.files.cancel(task, requeue)
        self.cancelling.add(task)

    def requeue(self, task: int) -> None:
        self.spec = replace(self.spec, restarts=self.spec.restarts + 1)
        # Only the count of restarts is at stake.
        with contextlib.suppress(OSError):
            self.files.save(self.spec)
        self.files.forget_launch(task)
        self.cancelling.discard(task)
        self.pending.add(task)

    def leave_waiting(self, pending: set[int], held: set[int], reason: str | None = None) -> None:
        """Its other waiting tasks are withdrawn. If that cannot be stored, nothing changes."""
        withdrawn = ((self.pending | self.held) - pending - held) | task_set(self.spec.withdrawn)
        spec = replace(
            self.spec,
            held=fold_tasks(held),
            withdrawn=fold_tasks(withdrawn),
            withdrawn_reason=reason,
        )
        if spec != self.spec:
            self.files.save(spec)
        self.spec, self.pending, self.held = spec, pending, held
