"""Jobs that have left the queue, from `sacct`."""

from collections.abc import Sequence

from qherd.model.command import Command, Reply
from qherd.model.job import ENDED, Job, JobState
from qherd.schedulers.parsing import batches, epoch, number, unexpected
from qherd.schedulers.slurm import values

_FIELDS = (
    "JobID JobIDRaw State ExitCode Submit Start End User Partition NodeList AllocTRES "
    "WorkDir JobName"
).split()
_ANOTHER_ATTEMPT_FOLLOWS = values.MAY_BE_REQUEUED | {"REQUEUED", "RESIZING"}
# One argument holds at most 128 kB.
_IDS_A_COMMAND = 5000


def sacct(separator: str, fields: Sequence[str], *selection: str) -> Command:
    options = ("--allocations", "--duplicates", "--parsable", f"--delimiter={separator}")
    argv = ("sacct", *options, f"--format={','.join(fields)}", *selection)
    return Command(argv, values.QUERY_ENVIRONMENT, required=True)


def split_rows(reply: Reply, separator: str, width: int) -> list[list[str]]:
    """Counts fields, since any line break may be part of a value."""
    *fields, rest = reply.text.split(separator)
    if rest != "\n" or len(fields) % width or not fields or fields[0] != "JobID":
        raise unexpected("sacct", reply.stdout[-200:])
    starts = range(width, len(fields), width)
    return [[fields[start].lstrip("\n"), *fields[start + 1 : start + width]] for start in starts]


def outcome_commands(separator: str, jobs: Sequence[Job]) -> list[Command]:
    ids = sorted({job.parent if job.parent and job.tasks > 1 else _plain_id(job) for job in jobs})
    return [
        sacct(separator, _FIELDS, "--allusers", f"--jobs={','.join(batch)}")
        for batch in batches(ids, _IDS_A_COMMAND)
    ]


def _plain_id(job: Job) -> str:
    return job.id.partition("_[")[0]


def parse_outcomes(cluster: str, separator: str, replies: list[Reply]) -> list[Job]:
    rows = {tuple(row) for reply in replies for row in split_rows(reply, separator, len(_FIELDS))}
    jobs: list[Job] = []
    for row in sorted(rows, key=lambda row: (row[0], number(row[4]) or 0, number(row[6]) or 2**40)):
        earlier = jobs[-1] if jobs and jobs[-1].id == row[0] else None
        restarts = 0
        if earlier and earlier.native_state in _ANOTHER_ATTEMPT_FOLLOWS and earlier.user == row[7]:
            restarts = jobs.pop().restarts + 1
        jobs.append(_parse_row(cluster, row, restarts))
    return jobs


def _parse_row(cluster: str, row: Sequence[str], restarts: int) -> Job:
    job_id, serial, words, status, submit, start, end, user, queue, nodes, tres, workdir, name = row
    if not (parts := values.split_id(job_id)):
        raise unexpected("sacct", job_id)
    word = words.partition(" ")[0]
    state = values.STATES.get(word, JobState.UNKNOWN)
    ran = bool(nodes) and not nodes.startswith("None")
    exit_code, signal = (
        values.exit_status(status, state) if ran and state in ENDED else (None, None)
    )
    allocated = values.tres_values(tres)
    return Job(
        cluster=cluster,
        id=job_id,
        name=name,
        user=user,
        queue=queue,
        state=state,
        native_state=word,
        exit_code=exit_code,
        signal=signal,
        submitted_at=epoch(submit),
        started_at=epoch(start) if ran else None,
        ended_at=epoch(end),
        cpus=number(allocated.get("cpu")),
        gpus=number(allocated.get("gres/gpu")),
        memory=values.memory_bytes(allocated.get("mem")),
        node_count=number(allocated.get("node")),
        nodes=nodes if ran else None,
        parent=parts[0],
        array_tasks=parts[1],
        tasks=parts[2],
        serial=None if serial == job_id else serial,
        restarts=restarts,
        workdir=workdir or None,
    )
