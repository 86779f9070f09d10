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

# The long separator is a fifth of the answer if every field has one. Fields that Slurm itself
# writes get a bar instead, and those that seldom hold anything odd get a control character.
_OWN_FIELDS = (
    "JobArrayID JobID State UserName SubmitTime StartTime EndTime TimeLimit exit_code RestartCnt "
    "NodeList NumCPUs NumNodes NumTasks tres-alloc tres-per-job"
).split()
_CHECKED_FIELDS = ("tres-per-node", "tres-per-task", "Partition", "Dependency", "Reason")
_PLACE_FIELDS = ("Account", "WorkDir", "StdOut", "StdErr")
_SHORT = "\x1e"
_COLUMNS = (
    ":0|,".join(_OWN_FIELDS)
    + "".join(f":0{_SHORT},{name}" for name in _CHECKED_FIELDS + _PLACE_FIELDS),
    "Comment",
    "Name",
)
_ABSENT = frozenset({"", "(null)", "N/A", "None"})
_HELD = ("JobHeld", "JobHold", "job requeued in held state", "launch failed requeued held")
_REQUEUE_WINDOW = timedelta(minutes=1)
_NOT_SET = str(2**32 - 2)
_PIECE = 1 << 20
Row = tuple[bytes, ...]


def squeue(separator: str, user: str | None, columns: Sequence[str] = _COLUMNS) -> Command:
    """The header is kept, since it is all that tells an empty queue from an empty answer."""
    layout = f":0{separator}|,".join(columns) + f":0{separator};"
    argv = ["squeue", "--all", "--states=all", "--sort=i", f"--Format={layout}"]
    if user:
        argv.append(f"--user={user}")
    return Command(tuple(argv), values.QUERY_ENVIRONMENT, required=True)


def split_rows(stdout: bytes, separator: str, width: int = len(_COLUMNS)) -> Iterator[Row]:
    """The rows after the header, for `row_texts` to read."""
    marker = separator.encode()
    row_end = marker + b";\n"
    start = stdout.find(row_end) + len(marker)
    if not stdout.endswith(row_end) or b"JOBID" not in stdout[:start]:
        raise unexpected("squeue", stdout[-200:])
    last = len(stdout) - len(row_end)
    # In pieces, so that the copies stay small and other threads get their turn.
    while start < last:
        stop = stdout.index(row_end, min(start + _PIECE, last))
        columns = stdout[start:stop].split(marker)
        if len(columns) % width:
            raise unexpected("squeue", stdout[start : start + 200])
        yield from zip(*[iter(columns)] * width, strict=True)
        start = stop + len(marker)


def row_texts(row: Row) -> list[str]:
    texts = [column[1:].decode(errors="replace") for column in row]
    texts[0] = texts[0].removeprefix("\n")
    return texts


def parse_row(cluster: str, row: Row) -> Job:
    fields, comment, name = row_texts(row)
    try:
        first, per_node, per_task, queue, dependency, reason, *places = fields.split(_SHORT)
        # If one of these holds the control character, they cannot be told apart.
        account, workdir, stdout, stderr = ("",) * 4 if len(places) > 4 else places
        job_id, serial, word, user, submit, start, end, limit, status, restarts, nodes, asked = (
            first.split("|", 11)
        )
        cpus, node_count, gpus, memory = _resources(asked, per_node, per_task)
    except ValueError:
        raise unexpected("squeue", fields) from None
    if not (parts := values.split_id(job_id)):
        raise unexpected("squeue", fields)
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
        workdir=intern(workdir) or None,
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
