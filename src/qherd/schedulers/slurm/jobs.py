"""The queue, from `squeue`."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import chain
from sys import intern
from typing import Literal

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
_PIECE = 1 << 18
Row = tuple[bytes, ...]
_Meaning = Literal["real", "planned"] | None


def squeue(separator: str, user: str | None, columns: Sequence[str] = _COLUMNS) -> Command:
    """The header is kept, since it is all that tells an empty queue from an empty answer."""
    layout = f":0{separator}|,".join(columns) + f":0{separator};"
    argv = ["squeue", "--all", "--states=all", "--sort=i", f"--Format={layout}"]
    if user:
        argv.append(f"--user={user}")
    return Command(tuple(argv), values.QUERY_ENVIRONMENT, required=True)


class Rows:
    """Cuts the answer into the rows after its header, as it arrives.

    A row's first column begins with a semicolon and a line break, and the others with a bar.
    """

    def __init__(self, separator: str, width: int = len(_COLUMNS)) -> None:
        self._marker, self._width = separator.encode(), width
        self._row_end = self._marker + b";\n"
        self._rest = bytearray()
        self._has_header = False

    def feed(self, output: bytes) -> Iterator[Row]:
        """In pieces, so that the copies stay small and other threads get their turn."""
        pieces = (output[start : start + _PIECE] for start in range(0, len(output), _PIECE))
        return chain.from_iterable(map(self._cut, pieces))

    def check_whole(self) -> None:
        if not (self._has_header and self._rest == b";\n"):
            raise unexpected("squeue", bytes(self._rest[-200:]))

    def _cut(self, piece: bytes) -> Iterable[Row]:
        searched = max(len(self._rest) - len(self._row_end), 0)
        self._rest += piece
        if (stop := self._rest.rfind(self._row_end, searched)) < 0:
            return ()
        whole = bytes(memoryview(self._rest)[:stop])
        del self._rest[: stop + len(self._marker)]
        columns = whole.split(self._marker)
        if len(columns) % self._width or not (self._has_header or b"JOBID" in columns[0]):
            raise unexpected("squeue", whole)
        if not self._has_header:
            self._has_header = True
            del columns[: self._width]
        return zip(*[iter(columns)] * self._width, strict=True)


def parse_row(cluster: str, row: Row) -> Job:
    fields = row[0][2:].decode("utf-8", "replace")
    comment, name = row[1][1:].decode("utf-8", "replace"), row[2][1:].decode("utf-8", "replace")
    try:
        first, per_node, per_task, queue, dependency, reason, places = fields.split(_SHORT, 6)
        job_id, serial, word, user, submit, start, end, limit, status, restarts, nodes, asked = (
            first.split("|", 11)
        )
        # If one of these holds the control character, they cannot be told apart.
        parts = places.split(_SHORT)
        account, workdir, stdout, stderr = ("",) * 4 if len(parts) > 4 else parts
        has_nodes = nodes not in _ABSENT
        shared, start_is, end_is = _shared(
            cluster,
            word,
            limit,
            status,
            restarts,
            asked,
            per_node,
            per_task,
            queue,
            reason,
            has_nodes,
        )
    except ValueError:
        raise unexpected("squeue", fields) from None
    # CPython builds a dictionary for a call with more keywords than these, at thrice the cost.
    job = replace(
        shared,
        id=job_id,
        name=name,
        user=intern(user),
        submitted_at=epoch(submit),
        account=None if account in _ABSENT else intern(account),
        nodes=intern(nodes) if has_nodes else None,
        serial=None if serial == job_id else serial,
        dependency=None if dependency in _ABSENT else intern(dependency),
        comment=None if comment == "(null)" else comment or None,
        workdir=intern(workdir) or None,
        stdout=None if stdout in _ABSENT else stdout,
        stderr=None if stderr == stdout or stderr in _ABSENT else stderr,
    )
    if start not in _ABSENT or end not in _ABSENT:
        job = replace(
            job,
            started_at=epoch(start) if start_is == "real" else None,
            expected_start_at=epoch(start) if start_is == "planned" else None,
            ended_at=epoch(end) if end_is == "real" else None,
            deadline_at=epoch(end) if end_is == "planned" else None,
        )
    if job_id.isdecimal():
        return job
    if not (part := values.split_id(job_id)):
        raise unexpected("squeue", fields)
    return replace(job, parent=part[0], array_tasks=part[1], tasks=part[2])


@lru_cache(maxsize=4096)
def _shared(
    cluster: str,
    word: str,
    limit: str,
    status: str,
    restarts: str,
    asked: str,
    per_node: str,
    per_task: str,
    queue: str,
    reason: str,
    has_nodes: bool,
) -> tuple[Job, _Meaning, _Meaning]:
    """What many jobs have in common, and what their start and end times mean."""
    state = values.STATES.get(word, JobState.UNKNOWN)
    if state is JobState.PENDING and _is_held(reason):
        state = JobState.HELD
    ended = state in ENDED
    # A job that is cancelled while it waits is given a start time, but no nodes.
    ran = state in STARTED or (has_nodes and state not in QUEUED)
    exit_code, signal = values.exit_status(status, state) if ended and ran else (None, None)
    # An ended job keeps the reason for which it last waited, which no longer holds.
    is_moot = state is JobState.CANCELLED and not reason.startswith("DependencyNever")
    cpus, node_count, gpus, memory = _resources(asked, per_node, per_task)
    job = Job(
        cluster=cluster,
        id="",
        name="",
        user="",
        queue=intern(queue),
        state=state,
        native_state=intern(word),
        reason=None if is_moot or reason in _ABSENT else intern(reason),
        exit_code=exit_code,
        signal=signal,
        time_limit=values.limit_seconds(limit),
        cpus=cpus,
        gpus=gpus,
        memory=memory,
        node_count=node_count,
        restarts=number(restarts) or 0,
    )
    has_deadline = state is JobState.RUNNING and limit != "UNLIMITED"
    return (
        job,
        "real" if ran else "planned" if state is JobState.PENDING else None,
        "real" if ended else "planned" if has_deadline else None,
    )


def scripts_command(separator: str, user: str) -> Command:
    return squeue(separator, user, ["JobArrayID", "Command"])


def parse_scripts(stdout: bytes, separator: str) -> list[list[str]]:
    """Each job's id, and the path of its script."""
    rows = Rows(separator, 2)
    found = [(job[2:], path[1:]) for job, path in rows.feed(stdout)]
    rows.check_whole()
    return [[column.decode(errors="replace") for column in row] for row in found]


def await_requeue(job: Job, now: datetime) -> Job:
    """A lost node or a preemption is an end only once Slurm has passed up requeueing the job."""
    if job.ended_at and now - job.ended_at < _REQUEUE_WINDOW:
        return replace(job, state=JobState.FINISHING, ended_at=None, exit_code=None, signal=None)
    return job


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
