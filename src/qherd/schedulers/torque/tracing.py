"""Outcomes from the server's logs, through `tracejob`, for jobs that the server has forgotten."""

import re
from collections.abc import Iterator
from datetime import datetime
from itertools import chain

from msgspec.structs import replace

from qherd.model.command import Command
from qherd.model.job import Job, JobState
from qherd.model.tasks import task_ranges
from qherd.schedulers.parsing import epoch
from qherd.schedulers.pbs_family import values
from qherd.schedulers.pbs_family.jobs import Status, signed
from qherd.schedulers.torque.jobs import ending

_ENTRY = re.compile(r"(?m)^\d\d/\d\d/\d{4} [\d:.]+ +([SA]) +(.*(?:\n {8,}\S.*)*)\n")
_MOST_DAYS = 7


def tasks(job: Job) -> Iterator[Job]:
    """The logs know single tasks only."""
    if not job.array_tasks:
        yield job
        return
    for task in map(str, chain(*task_ranges(job.array_tasks))):
        yield replace(job, id=values.with_tasks(job.id, task), array_tasks=task, tasks=1)


def command(job: Job, now: datetime) -> Command:
    """For one job only: given several, `tracejob` mixes their entries. Each day has its own log."""
    age = now - (job.started_at or job.submitted_at or now)
    days = max(2, min(age.days + 2, _MOST_DAYS))
    return values.query("tracejob", "-m", "-l", "-w", "0", "-n", str(days), job.id)


def parse(job: Job, trace: str) -> Job | None:
    """The job as it ended, if the logs show that."""
    status: Status | None = None
    facts: dict[str, str] = {}
    deleted = False
    for log, wrapped in _ENTRY.findall(trace):
        words = wrapped.split()
        message = " ".join(words)
        if message.startswith(("Job Run", "Job Queued")):
            status, facts, deleted = None, {}, False
        elif message.startswith("Job deleted at request"):
            deleted = True
        elif message.startswith("user=" if log == "A" else "Exit_status="):
            entry = dict(word.split("=", 1) for word in words if "=" in word)
            if (code := signed(entry.get("Exit_status"))) is not None:
                facts |= entry
                used = values.seconds(entry.get("resources_used.walltime"))
                status = ending(code, used, job.time_limit)
        elif message.startswith("dequeuing") and deleted and not status:
            status = Status(JobState.CANCELLED)
    if not status:
        return None
    cancelled = deleted and status.state is not JobState.TIMEOUT
    return replace(
        job,
        user=facts.get("user", job.user),
        state=JobState.CANCELLED if cancelled else status.state,
        native_state="C",
        reason=status.reason,
        exit_code=status.exit_code,
        signal=status.signal,
        submitted_at=epoch(facts.get("ctime")) or job.submitted_at,
        started_at=epoch(facts.get("start")) or job.started_at,
        ended_at=epoch(facts.get("end")),
        deadline_at=None,
    )
