"""Jobs, from `qstat -fw`. Its JSON is no use: one job's variables can make all of it invalid."""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from functools import lru_cache

from msgspec.structs import replace

from qherd.model.errors import SchedulerError
from qherd.model.job import ENDED, Job, JobState
from qherd.model.tasks import fold_tasks, task_set
from qherd.schedulers.parsing import MONTHS, epoch, number, task_count
from qherd.schedulers.pbs_family import jobs, values
from qherd.schedulers.pbs_family.jobs import Array, Resources, Status

STATES = jobs.ACTIVE_STATES | {
    "U": JobState.SUSPENDED,
    "B": JobState.RUNNING,
    "X": JobState.GONE,
    "F": JobState.GONE,
}
"""An ended job is `gone` until something shows how it ended."""

_RESOURCES = [f"Resource_List.{name}" for name in "ncpus ngpus mem nodect walltime".split()]
_NAMES = [
    *jobs.ATTRIBUTES,
    *_RESOURCES,
    *"stime obittime mtime jobdir substate run_count Exit_status estimated.start_time".split(),
    *"array_indices_submitted array_indices_remaining array_state_count".split(),
]
_ATTRIBUTE = re.compile(rf"\n    ({'|'.join(map(re.escape, _NAMES))}) = (.*)")
_HEADING = b"Job Id: "
_BOUNDARY = b"\n\n" + _HEADING
_JOB_START = re.compile(
    rb"Job Id: \d+(?:\[\d*\])?[\w.@:-]*(?= *\n)"
    rb"(?=.*?\n    Job_Owner = \S)(?=.*?\n    job_state = \S)",
    re.DOTALL,
)
_MONTHS = {name: f"{month:02}" for month, name in enumerate(MONTHS, 1)}
_TERMINATED, _FAILED = "91", "93"
_FAULTS = {
    -24: Status(JobState.FAILED, reason="it used more CPUs than it asked for"),
    -25: Status(JobState.FAILED, reason="it used more CPUs than it asked for"),
    -26: Status(JobState.FAILED, reason="it exceeded its limit on virtual memory"),
    -27: Status(JobState.FAILED, reason="it exceeded its limit on memory"),
    -28: Status(JobState.TIMEOUT, reason="it exceeded its limit on CPU time"),
    -29: Status(JobState.TIMEOUT),
}
_ACTIVE = {letter: Status(state) for letter, state in STATES.items() if state is not JobState.GONE}
_LARGEST_SUMMARY = 100_000


def split_rows(stdout: bytes) -> Iterator[bytes]:
    """Older servers print a variable's newlines raw, so a heading alone does not start a job.

    It does once the job before has reached `project`, which comes after the variables.
    """
    if not stdout.strip():
        return
    start = len(stdout) - len(stdout.lstrip(b"\n"))
    if not stdout.startswith(_HEADING, start):
        raise values.not_a_listing("qstat", stdout)
    row = b""
    while start < len(stdout):
        stop = stdout.find(_BOUNDARY, start) + 2
        stop = stop if stop > 1 else len(stdout)
        piece, start = stdout[start:stop], stop
        if row and (b"\n    project = " in row or _JOB_START.match(piece)):
            yield row
            row = b""
        row += piece
    # `Submit_Host` follows every attribute that is read.
    if not (row.endswith(b"\n\n") or (row.endswith(b"\n") and b"\n    Submit_Host = " in row)):
        raise SchedulerError("qstat's answer was cut short in the middle of a job")
    yield row


def _unwrapped(row: bytes) -> str:
    """A site's wrapper may drop `-w`, and the wrapped lines' tabs may have been expanded."""
    return row.replace(b"\n\t", b"").replace(b"\n        ", b"").decode(errors="replace")


def submit_arguments(row: bytes) -> str:
    return _unwrapped(row).partition("\n    Submit_arguments = ")[2].partition("\n")[0]


def parse_row(cluster: str, row: bytes) -> Job | Array:
    text = _unwrapped(row)
    job_id = text[len(_HEADING) : text.find("\n")].strip()
    # The first of two values counts: the second can only be part of a variable.
    attributes = dict(reversed(_ATTRIBUTE.findall(text)))
    get = attributes.get
    # A task that never ran, or whose record is dropped, shows its array's times and exit status.
    borrowed = "[" in job_id and "exec_host" not in attributes and "[]" not in job_id
    status = _ACTIVE.get(get("job_state", "")) or _outcome(attributes, borrowed)
    if borrowed and status.state is JobState.PENDING and get("Hold_Types", "n") != "n":
        status = _ACTIVE["H"]
    ended = status.state in ENDED and not borrowed
    job = jobs.build(
        cluster,
        job_id,
        attributes,
        status,
        _resources(*map(get, _RESOURCES)),
        submitted_at=_time(get("ctime")),
        started_at=None if borrowed else _time(get("stime")),
        ended_at=_time(get("obittime") or get("mtime")) if ended else None,
        expected_start_at=_time(get("estimated.start_time")),
        starts=number(get("run_count")) or 0,
        workdir=get("jobdir"),
        task_mark=".",
    )
    return _array(job, attributes) if job.parent == job_id else job


@lru_cache(maxsize=4096)
def _resources(
    cpus: str | None, gpus: str | None, memory: str | None, nodes: str | None, limit: str | None
) -> Resources:
    return Resources(
        number(cpus),
        number(gpus or "0"),
        values.size_bytes(memory),
        number(nodes),
        values.seconds(limit),
    )


def _outcome(attributes: Mapping[str, str], borrowed: bool) -> Status:
    if attributes.get("job_state") not in STATES:
        return Status(JobState.UNKNOWN)
    substate = attributes.get("substate")
    code = None if borrowed else jobs.signed(attributes.get("Exit_status"))
    status = Status(JobState.GONE) if code is None else jobs.read_exit_status(code, _FAULTS)
    if substate == _TERMINATED and status.state is not JobState.TIMEOUT:
        return Status(JobState.CANCELLED, signal=status.signal)
    if code is None and substate == _FAILED:
        return Status(JobState.FAILED)
    if code is None and "stime" not in attributes and "after" in attributes.get("depend", ""):
        return Status(JobState.CANCELLED, reason="a job that it depends on did not end as required")
    return status


def _array(whole: Job, attributes: Mapping[str, str]) -> Array:
    """An array that has begun says which tasks still wait, but only how many of the rest run."""

    def part(tasks: str, count: int, **changes: object) -> Job:
        job_id = values.with_tasks(whole.id, tasks)
        return replace(whole, id=job_id, array_tasks=tasks, tasks=count, **changes)

    submitted = attributes.get("array_indices_submitted", "")
    if not (total := task_count(submitted)):
        return Array(whole.id, (whole,))
    if whole.native_state != "B" or total > _LARGEST_SUMMARY:
        return Array(whole.id, (part(submitted, total),))
    remaining = attributes.get("array_indices_remaining", "")
    waiting = task_count(remaining)
    counts = re.findall(
        r"(?:Running|Exiting):([0-9]{1,9})", attributes.get("array_state_count", "")
    )
    parts = []
    if running := sum(map(int, counts)):
        begun = task_set(submitted) - task_set(remaining if 0 < waiting <= total else None)
        parts.append(part(fold_tasks(begun), running, deadline_at=None))
    if waiting:
        parts.append(
            part(remaining, waiting, state=JobState.PENDING, started_at=None, deadline_at=None)
        )
    return Array(whole.id, tuple(parts) or (whole,))


@lru_cache(maxsize=1 << 14)
def _time(text: str | None) -> datetime | None:
    """Reads `Fri Jul  1 14:42:57 2022` without `strptime`, which would dominate a poll."""
    if not text:
        return None
    try:
        _, month, day, time, year = text.split()
        moment = datetime.fromisoformat(f"{year}-{_MONTHS[month]}-{day:0>2}T{time}Z")
    except (KeyError, ValueError):
        return epoch(text)
    return moment if 1970 < moment.year < 9000 else None
