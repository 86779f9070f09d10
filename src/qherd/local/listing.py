"""Local jobs as the rows of a queue."""

import socket
from collections.abc import Collection
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from qherd.local.job_files import Ending, JobFiles, Spec
from qherd.model.cluster import LOCAL
from qherd.model.job import Job, JobState
from qherd.model.tasks import fold_tasks
from qherd.planning import fair_share

HOST = socket.gethostname()
EXPLANATIONS = {
    **fair_share.EXPLANATIONS,
    "Resources": "It is next, and waits for enough cores or memory to come free.",
    "Dependency": "It waits for the jobs that it depends on: {dependency}.",
    "ArrayLimit": "Its array already runs as many tasks at once as it is allowed.",
    "Held": "It is on hold, and waits until you run `qherd release`.",
    "Offline": "This machine has been taken offline.",
}
_ENDINGS = {
    "cancel": (JobState.CANCELLED, None),
    "time": (JobState.TIMEOUT, None),
    "memory": (JobState.FAILED, "it used more memory than it asked for"),
    "launch": (JobState.FAILED, "it could not be started; see its output"),
    "lost": (JobState.GONE, "its runner was killed or the machine restarted"),
}


def part_id(parent: str, tasks: str) -> str:
    return f"{parent}_{tasks}" if tasks.isdecimal() else f"{parent}_[{tasks}]"


class Rows:
    def __init__(self, files: JobFiles, spec: Spec, user: str) -> None:
        self._files, self._spec, self._user = files, spec, user

    def of(self, tasks: Collection[int], state: JobState, reason: str | None = None) -> Job:
        spec, options = self._spec, self._spec.options
        folded = fold_tasks(tasks) if options.array else None
        return Job(
            cluster=LOCAL,
            id=part_id(self._files.id, folded) if folded else self._files.id,
            name=spec.name,
            user=self._user,
            queue=LOCAL,
            state=state,
            native_state=state.value,
            reason=reason,
            submitted_at=spec.submitted_at,
            time_limit=options.time,
            cpus=spec.cpus,
            restarts=spec.restarts,
            gpus=0,
            memory=options.memory,
            node_count=1,
            parent=self._files.id if folded else None,
            array_tasks=folded,
            tasks=len(tasks),
            dependency=", ".join(spec.after + spec.after_any) or None,
            workdir=spec.directory,
        )

    def running(self, task: int, started_at: float, is_cancelled: bool) -> Job:
        start, limit = datetime.fromtimestamp(started_at, UTC), self._spec.options.time
        return replace(
            self.of([task], JobState.FINISHING if is_cancelled else JobState.RUNNING),
            started_at=start,
            deadline_at=start + timedelta(seconds=limit) if limit else None,
            nodes=HOST,
            stdout=str(self._files.output(task)),
        )

    def ended(self, task: int, ending: Ending) -> Job:
        status = ending.status
        exited = (JobState.COMPLETED if status == 0 else JobState.FAILED, None)
        state, reason = _ENDINGS.get(ending.cause, exited)
        return replace(
            self.running(task, ending.started_at, is_cancelled=False),
            state=state,
            native_state=state.value,
            reason=reason,
            deadline_at=None,
            ended_at=datetime.fromtimestamp(ending.ended_at, UTC) if ending.ended_at else None,
            exit_code=status if status is not None and status >= 0 else None,
            signal=-status if status is not None and status < 0 else None,
        )
