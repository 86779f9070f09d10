"""The queue, from `squeue`."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from sys import intern

from msgspec.structs import replace

from qherd.model.command import Command
from qherd.model.job import ENDED, QUEUED, STARTED, Job, JobState
from qherd.schedulers.parsing import epoch, number, unexpected
from qherd.schedulers.slurm import values

# The values of these cannot hold a bar, so they are spared the long separator.
_PLAIN_FIELDS = (
    "JobArrayID JobID State UserName SubmitTime StartTime EndTime TimeLimit exit_code "
    "RestartCnt NodeList NumCPUs NumNodes NumTasks tres-alloc"
).split()
_FREE_FIELDS = (
    "tres-per-job tres-per-node tres-per-task Partition Reason Dependency Account Comment "
    "WorkDir StdOut StdErr Name"
).split()
_ABSENT = frozenset({"", "(null)", "N/A", "None"})
_HELD = ("JobHeld", "JobHold", "job requeued in held state", "launch failed requeued held")
_REQUEUE_WINDOW = timedelta(minutes=1)
_NOT_SET = str(2**32 - 2)
_PIECE = 1 << 20


def squeue(separator: str, user: str | None, plain: Sequence[str], free: Sequence[str]) -> Command:
    """The header is kept, since it is all that tells an empty queue from an empty answer."""
    fields = [f"{name}:0|" for name in plain] + [f"{name}:0{separator}|" for name in free]
    argv = ["squeue", "--all", "--states=all", f"--Format={','.join(fields)[:-1]};"]
    if user:
        argv.append(f"--user={user}")
    return Command(tuple(argv), values.QUERY_ENVIRONMENT, required=True)


def list_command(separator: str, user: str | None) -> Command:
    return squeue(separator, user, _PLAIN_FIELDS, _FREE_FIELDS)


def split_rows(stdout: bytes, separator: str) -> Iterator[bytes]:
    """The rows after the header, with NUL, which no value can hold, in the separator's place."""
    marker = separator.encode()
    row_end = marker + b";\n"
    start = stdout.find(row_end) + len(row_end)
    if not stdout.endswith(row_end) or b"JOBID|" not in stdout[:start]:
        raise unexpected("squeue", stdout[-200:])
    # In pieces, so that the copies stay small and other threads get their turn.
    while start < len(stdout):
        stop = stdout.index(row_end, min(start + _PIECE, len(stdout) - len(row_end))) + len(row_end)
        yield from stdout[start:stop].replace(marker, b"\0").split(b"\0;\n")[:-1]
        start = stop


def parse_row(cluster: str, row: bytes) -> Job:
    try:
        first, per_node, per_task, queue, reason, dependency, account, comment, *paths, name = (
            row.decode(errors="replace").split("\0|")
        )
        workdir, stdout, stderr = paths
        job_id, serial, word, user, submit, start, end, limit, status, restarts, nodes, asked = (
            first.split("|", 11)
        )
        cpus, node_count, gpus, memory = _resources(asked, per_node, per_task)
    except ValueError:
        raise unexpected("squeue", row) from None
    if not (parts := values.split_id(job_id)):
        raise unexpected("squeue", row)
    state = values.STATES.get(word, JobState.UNKNOWN)
    if state is JobState.PENDING and _is_held(reason):
        state = JobState.HELD
    queued, ended = state in QUEUED, state in ENDED
    # A job that is cancelled while it waits is given a start time, but no nodes.
    ran = state in STARTED or (not queued and nodes not in _ABSENT)
    exit_code, signal = values.exit_status(status, state) if ended and ran else (None, None)
    # An ended job keeps the reason for which it last waited, which no longer holds.
    is_moot = state is JobState.CANCELLED and not reason.startswith("DependencyNever")
    return Job(
        cluster=cluster,
        id=job_id,
        name=name,
        user=intern(user),
        queue=intern(queue),
        state=state,
        native_state=intern(word),
        reason=None if is_moot or reason in _ABSENT else intern(reason),
        exit_code=exit_code,
        signal=signal,
        submitted_at=epoch(submit),
        started_at=epoch(start) if ran else None,
        ended_at=epoch(end) if ended else None,
        expected_start_at=epoch(start) if state is JobState.PENDING else None,
        deadline_at=epoch(end) if state is JobState.RUNNING and limit != "UNLIMITED" else None,
        time_limit=values.limit_seconds(limit),
        account=None if account in _ABSENT else intern(account),
        cpus=cpus,
        gpus=gpus,
        memory=memory,
        node_count=node_count,
        nodes=None if nodes in _ABSENT else nodes,
        parent=parts[0],
        array_tasks=parts[1],
        tasks=parts[2],
        serial=None if serial == job_id else serial,
        restarts=number(restarts) or 0,
        dependency=None if dependency in _ABSENT else intern(dependency),
        comment=None if comment == "(null)" else comment or None,
        workdir=intern(workdir),
        stdout=None if stdout in _ABSENT else stdout,
        stderr=None if stderr in _ABSENT or stderr == stdout else stderr,
    )


def await_requeue(job: Job, now: datetime) -> Job:
    """A lost node or a preemption is an end only once Slurm has passed up requeueing the job."""
    if job.ended_at and now - job.ended_at < _REQUEUE_WINDOW:
        return replace(job, state=JobState.FINISHING, ended_at=None, exit_code=None, signal=None)
    return job


@lru_cache(maxsize=256)
def _is_held(reason: str) -> bool:
    """A row of several tasks lists all their reasons."""
    return all(part.replace("_", " ").startswith(_HELD) for part in reason.split(","))


@lru_cache(maxsize=4096)
def _resources(
    asked: str, per_node: str, per_task: str
) -> tuple[int | None, int | None, int, int | None]:
    cpus, nodes, tasks, allocation, per_job = asked.split("|", 4)
    tres = values.tres_values(allocation)
    node_count = number(tres.get("node")) or number(nodes.partition("-")[0])
    # The allocation counts GPUs only at sites that account for them.
    gpus = (
        number(tres.get("gres/gpu"))
        or values.gpu_count(per_job)
        or values.gpu_count(per_node) * (node_count or 1)
        or values.gpu_count(per_task) * (1 if tasks == _NOT_SET else number(tasks) or 1)
    )
    cpu_count = number(cpus) or number(tres.get("cpu"))
    return cpu_count, node_count, gpus, values.memory_bytes(tres.get("mem"))
