"""Jobs that have left the queue, from `qacct`."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from qherd.model.command import NOT_FOUND, Command, Reply
from qherd.model.errors import SchedulerError
from qherd.model.job import STARTED, Job, JobState
from qherd.schedulers.gridengine import values
from qherd.schedulers.gridengine.jobs import job_number
from qherd.schedulers.parsing import PLAIN_ENVIRONMENT, number

Record = dict[str, str]

# Each call reads the whole accounting file, however little it is asked for.
_MOST_SINGLE_LOOKUPS = 4
_LONGEST_UNSEEN = timedelta(days=30)
_NO_RECORDS = re.compile(
    r"job (id|name) \S+ not found|no jobs running since startup|No such file|Permission denied"
)
_TOTALS = re.compile(r"\n(?:Total System Usage|OWNER +WALLCLOCK)")
# The last is there to show that the line before it is whole.
_NEEDED = {"owner", "jobnumber", "failed", "exit_status", "ru_wallclock"}
_ANOTHER_ATTEMPT_FOLLOWS = {24, 25}
_SOME_LIMIT, _TIME_LIMIT, _KILLED = 37, 44, 100
_OTHER_LIMITS = re.compile(r"\b[hs]_(vmem|rss|data|cpu)=")


def search_command(user: str | None, since: datetime) -> Command:
    owner = ("-o", user) if user else ()
    return Command(("qacct", *owner, "-b", f"{since:%Y%m%d%H%M}", "-j"), PLAIN_ENVIRONMENT)


def outcome_commands(jobs: Sequence[Job], now: datetime) -> list[Command]:
    numbers = sorted({job_number(job) for job in jobs})
    if len(numbers) <= _MOST_SINGLE_LOOKUPS:
        return [Command(("qacct", "-j", n), PLAIN_ENVIRONMENT) for n in numbers]
    users = {job.user for job in jobs}
    since = min(job.submitted_at or job.started_at or now - _LONGEST_UNSEEN for job in jobs)
    return [search_command(users.pop() if len(users) == 1 else None, since - timedelta(hours=1))]


def parse_records(reply: Reply) -> list[Record]:
    """In the order written. Some forks record the submit line, so none is quoted in a message."""
    if reply.status:
        if reply.status == NOT_FOUND or _NO_RECORDS.search(reply.complaint + reply.text):
            return []
        raise reply.failure("qacct", is_private=True)
    text, *totals = _TOTALS.split(f"\n{reply.text}", 1)
    if totals and not text.strip():
        return []
    blocks = re.split(r"\n=+(?=\n|$)", text)
    if len(blocks) > 1 and not blocks[0].strip():
        del blocks[0]
    records = [dict(re.findall(r"(?m)^(\w+) ++(.*\S)", block)) for block in blocks]
    for record in records:
        if not record.keys() >= _NEEDED or None in (_code(record, "failed"), _code(record)):
            raise SchedulerError("qacct printed nothing, or something unexpected or cut short")
    return records


def parse_outcomes(cluster: str, known: Sequence[Job], replies: list[Reply]) -> list[Job]:
    by_id = {job.id: job for job in known}
    # What one task of an array was doing says nothing about another.
    by_number = {job_number(job): replace(job, state=JobState.UNKNOWN) for job in known}
    attempts: dict[str, list[Job]] = {}
    for record in (record for reply in replies for record in parse_records(reply)):
        if record["jobnumber"] not in by_number or _is_of_a_parallel_step(record):
            continue
        task = record["taskid"] if number(record.get("taskid")) else None
        job_id = f"{record['jobnumber']}.{task}" if task else record["jobnumber"]
        last_seen = by_id.get(job_id) or by_number[record["jobnumber"]]
        # A failure to start is not the end of a job that was then seen to run.
        if last_seen.state in STARTED and _never_started(record):
            continue
        earlier = attempts.setdefault(job_id, [])
        restarts = 0
        if earlier and earlier[-1].user == record["owner"]:
            if earlier[-1].state is JobState.PENDING:
                restarts = earlier.pop().restarts + 1
            elif earlier[-1].submitted_at == values.moment(record.get("qsub_time")):
                restarts = earlier.pop().restarts
        earlier.append(_make_job(cluster, record, job_id, task, restarts, last_seen))
    return [job for jobs in attempts.values() for job in jobs]


def _code(record: Record, key: str = "exit_status") -> int | None:
    return number(record[key].split()[0].rstrip(":"))


def _never_started(record: Record) -> bool:
    return not values.moment(record.get("start_time"))


def _is_of_a_parallel_step(record: Record) -> bool:
    if "pe_taskid" in record:
        return record["pe_taskid"] != "NONE"
    return record.get("granted_pe", "NONE") != "NONE" and not values.moment(record.get("qsub_time"))


def _make_job(
    cluster: str, record: Record, job_id: str, task: str | None, restarts: int, last_seen: Job
) -> Job:
    failed, status = _code(record, "failed"), _code(record) or 0
    state = _state(record, last_seen)
    ended = state is not JobState.PENDING
    ran = ended and not _never_started(record)
    signal = status - 128 if failed and 128 < status < 193 else None
    return Job(
        cluster=cluster,
        id=job_id,
        name=record.get("jobname", ""),
        user=record["owner"],
        queue=record.get("qname"),
        state=state,
        native_state=f"failed {failed}, exit_status {status}",
        reason=record["failed"].partition(":")[2].strip() or None,
        exit_code=status if ran and (status or not failed) else None,
        signal=signal if ran else None,
        submitted_at=None if restarts else values.moment(record.get("qsub_time")),
        started_at=values.moment(record.get("start_time")) if ran else None,
        ended_at=values.moment(record.get("end_time")) if ran else None,
        cpus=number(record.get("slots")),
        nodes=record.get("hostname") if ran else None,
        parent=record["jobnumber"] if task else None,
        array_tasks=task,
        restarts=restarts,
        workdir=record["cwd"] if record.get("cwd", "").startswith("/") else None,
    )


def _state(record: Record, last_seen: Job) -> JobState:
    failed, status = _code(record, "failed"), _code(record)
    if failed in _ANOTHER_ATTEMPT_FOLLOWS:
        return JobState.PENDING
    if not (failed or status):
        return JobState.COMPLETED
    being_deleted = last_seen.state is JobState.FINISHING and failed == _KILLED
    if being_deleted or record.get("deleted_by", "NONE") != "NONE":
        return JobState.CANCELLED
    return JobState.TIMEOUT if _ran_out_of_time(record, last_seen) else JobState.FAILED


def _ran_out_of_time(record: Record, last_seen: Job) -> bool:
    """One code stands for several limits, and older releases record only that they killed it."""
    failed, asked = _code(record, "failed"), record.get("category", "")
    limit = values.seconds(values.assignments(asked).get("h_rt")) or last_seen.time_limit
    if failed in (_SOME_LIMIT, _KILLED) and limit:
        return (values.seconds(record["ru_wallclock"].rstrip("s")) or 0) >= limit
    if failed == _SOME_LIMIT:
        return not (last_seen.memory or _OTHER_LIMITS.search(asked))
    return failed == _TIME_LIMIT
