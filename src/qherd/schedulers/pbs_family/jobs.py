"""A job's record, from the attributes that PBS and Torque name alike."""

import re
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from functools import lru_cache
from sys import intern
from typing import NamedTuple

from msgspec import Struct

from qherd.model.errors import SchedulerError
from qherd.model.job import ENDED, QUEUED, Job, JobState
from qherd.model.units import LONGEST_DURATION
from qherd.schedulers.parsing import task_count
from qherd.schedulers.pbs_family import reasons, values

ATTRIBUTES = (
    "Job_Name Job_Owner job_state queue Account_Name ctime depend Error_Path exec_host "
    "Hold_Types Join_Path Keep_Files Output_Path comment"
).split()
"""The only ones that are read, so that neither variables nor arguments reach a record."""

ACTIVE_STATES = {
    "Q": JobState.PENDING,
    "W": JobState.PENDING,
    "T": JobState.PENDING,
    "H": JobState.HELD,
    "R": JobState.RUNNING,
    "S": JobState.SUSPENDED,
    "E": JobState.FINISHING,
}
_KILLED = 256
_LONGEST_COMMENT = 400


class Resources(NamedTuple):
    """Of the whole job."""

    cpus: int | None
    gpus: int | None
    memory: int | None
    node_count: int | None
    time_limit: int | None


class Status(NamedTuple):
    state: JobState
    exit_code: int | None = None
    signal: int | None = None
    reason: str | None = None


class Array(Struct, frozen=True):
    """The row of a whole array, with what to list if the answer holds none of its tasks."""

    id: str
    summary: tuple[Job, ...]


def flatten(records: Iterable[Job | Array]) -> list[Job]:
    jobs: dict[str, Job] = {}
    arrays = []
    for record in records:
        if isinstance(record, Array):
            arrays.append(record)
        else:
            jobs.setdefault(record.id, record)
    expanded = {job.parent for job in jobs.values()} if arrays else ()
    return [*jobs.values(), *(job for a in arrays if a.id not in expanded for job in a.summary)]


def read_exit_status(status: int, faults: Mapping[int, Status]) -> Status:
    """A negative status is the scheduler's own code, and one above 256 tells of a signal."""
    if status < 0:
        return faults.get(status) or Status(
            JobState.FAILED, reason=f"the scheduler could not run it (status {status})"
        )
    if status >= _KILLED:
        return Status(JobState.FAILED, signal=status % _KILLED or None)
    return Status(JobState.FAILED if status else JobState.COMPLETED, status)


def signed(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"-?[0-9]{1,10}", text) else None


def build(
    cluster: str,
    job_id: str,
    attributes: Mapping[str, str],
    status: Status,
    resources: Resources,
    *,
    submitted_at: datetime | None,
    started_at: datetime | None,
    ended_at: datetime | None,
    expected_start_at: datetime | None = None,
    starts: int,
    workdir: str | None,
    task_mark: str,
) -> Job:
    """Queued jobs may carry the times and hosts of an earlier run, or of their array.

    `task_mark` comes before the task's number in a default file name.
    """
    get = attributes.get
    letter, owner = get("job_state"), get("Job_Owner")
    if not (parts := values.JOB_ID.fullmatch(job_id)) or (parts[2] and not task_count(parts[2])):
        raise SchedulerError("qstat printed a job whose id is not one")
    if not (letter and owner):
        raise SchedulerError(f"qstat printed job {job_id} without its state or owner")
    state, exit_code, signal, reason = status
    cpus, gpus, memory, node_count, limit = resources
    name, comment, depend = get("Job_Name", ""), get("comment"), get("depend")
    dependency = _awaited(depend) if depend else None
    nodes = deadline_at = None
    if state in QUEUED:
        started_at = None
        reason = reasons.of_waiting(letter, get("Hold_Types"), dependency, comment)
    else:
        starts -= 1
        if exec_host := get("exec_host"):
            hosts = values.hosts(exec_host)
            nodes, node_count = ",".join(hosts), len(hosts)
        if state is JobState.RUNNING and started_at and limit and limit < LONGEST_DURATION:
            deadline_at = started_at + timedelta(seconds=limit)
    sequence, task, suffix = parts.groups()
    stdout, stderr = _streams(attributes, name, sequence, task, task_mark)
    queue, account = get("queue"), get("Account_Name")
    return Job(
        cluster=cluster,
        id=job_id,
        name=name,
        user=intern(owner.partition("@")[0]),
        queue=intern(queue) if queue else None,
        state=state,
        native_state=intern(letter),
        reason=reason,
        exit_code=exit_code,
        signal=signal,
        submitted_at=submitted_at,
        started_at=started_at,
        ended_at=ended_at if state in ENDED else None,
        expected_start_at=expected_start_at if state is JobState.PENDING else None,
        deadline_at=deadline_at,
        time_limit=limit,
        account=intern(account) if account else None,
        cpus=cpus,
        gpus=gpus,
        memory=memory,
        node_count=node_count,
        nodes=nodes,
        parent=None if task is None else intern(f"{sequence}[]{suffix}"),
        array_tasks=task or None,
        restarts=max(starts, 0),
        dependency=dependency,
        comment=comment[:_LONGEST_COMMENT] if comment else None,
        workdir=intern(workdir) if workdir else None,
        stdout=stdout,
        stderr=stderr,
    )


@lru_cache(maxsize=1024)
def _awaited(depend: str) -> str | None:
    """A job also lists those that wait for it, as `before...`."""
    conditions = re.sub(r"@[^:,]*", "", depend).split(",")
    return ",".join(c for c in conditions if not c.startswith("before")) or None


def _streams(
    attributes: Mapping[str, str], name: str, sequence: str, task: str | None, task_mark: str
) -> tuple[str | None, str | None]:
    """The second is null where the two are joined."""
    get = attributes.get
    stdout, stderr = get("Output_Path"), get("Error_Path")
    stdout = stdout and (stdout.partition(":")[2] or stdout)
    stderr = stderr and (stderr.partition(":")[2] or stderr)
    # Kept files stay in the home directory under their default names, unless written directly.
    if (kept := get("Keep_Files", "n")) != "n" and "d" not in kept:
        ending = f"{sequence}{task_mark}{task}" if task else sequence
        stdout = f"{name}.o{ending}" if "o" in kept else stdout
        stderr = f"{name}.e{ending}" if "e" in kept else stderr
    joined = get("Join_Path")
    if joined == "eo":
        return stderr, None
    return stdout, None if joined == "oe" else stderr
