"""What each table shows."""

from datetime import datetime

from qherd.cli.table import Column
from qherd.model.cluster import Cluster, Queue, QueueSample
from qherd.model.job import QUEUED, STARTED, Job
from qherd.model.units import format_duration, format_size, now
from qherd.model.work import Work


def ago(moment: datetime | None) -> str | None:
    return format_duration(max((now() - moment).total_seconds(), 0)) if moment else None


def local_time(moment: datetime | None) -> str | None:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}" if moment else None


def duration(seconds: float | None) -> str | None:
    return None if seconds is None else format_duration(seconds)


def size(count: int | None) -> str | None:
    return None if count is None else format_size(count)


def share(part: object, whole: object) -> str | None:
    return f"{'?' if part is None else part}/{whole}" if whole else None


def run_time(job: Job) -> str | None:
    if job.started_at and job.ended_at:
        return format_duration((job.ended_at - job.started_at).total_seconds())
    return ago(job.started_at) if job.state in STARTED else None


def outcome(job: Job) -> str | None:
    if job.signal:
        return f"signal {job.signal}"
    return f"exit {job.exit_code}" if job.exit_code else None


def _ref(job: Job) -> str:
    """A folded row has the array's own id."""
    return f"{job.ref} [{job.array_tasks}]" if job.array_tasks and job.id == job.parent else job.ref


def _note(job: Job) -> str | None:
    if job.state in QUEUED and job.expected_start_at and job.expected_start_at > now():
        start = format_duration((job.expected_start_at - now()).total_seconds())
        return f"{job.reason or 'waiting'}; starts in about {start}"
    return job.nodes if job.state in STARTED else outcome(job) or job.reason


def _work_note(work: Work) -> str | None:
    if sum(work.states.values()) > 1:
        return ", ".join(f"{count} {state}" for state, count in work.states.items())
    return f"exit {work.exit_code}" if work.exit_code else work.reason


CLUSTERS: list[Column[Cluster]] = [
    Column("CLUSTER", lambda c: c.name),
    Column("SCHEDULER", lambda c: " ".join(filter(None, (c.scheduler, c.version))), least=10),
    Column("STATUS", lambda c: c.status, coloured=True),
    Column("AGE", lambda c: ago(c.observed_at), right=True),
    Column("EVERY", lambda c: duration(c.interval), right=True, spare=3),
    Column("USER", lambda c: c.user, spare=2),
    Column("SSH", lambda c: c.ssh, least=12, spare=1),
]
QUEUES: list[Column[Queue]] = [
    Column("CLUSTER", lambda q: q.cluster, least=8),
    Column("QUEUE", lambda q: q.name + "*" * q.default, least=12),
    Column("STATE", lambda q: "up" if q.up else "down", coloured=True),
    Column("RUNNING", lambda q: q.running, right=True),
    Column("QUEUED", lambda q: q.queued, right=True),
    Column("IDLE CPUS", lambda q: share(q.idle_cpus, q.cpus), right=True, spare=1),
    Column("IDLE GPUS", lambda q: share(q.idle_gpus, q.gpus), right=True, spare=2),
    Column("NODES", lambda q: q.node_count, right=True, spare=5),
    Column("LIMIT", lambda q: duration(q.max_time), right=True, spare=4),
    Column("NOTE", lambda q: q.reason, least=14, spare=3),
]
_JOB: list[Column[Job]] = [
    Column("JOB", _ref, least=22),
    Column("NAME", lambda j: j.name, least=12),
    Column("USER", lambda j: j.user, least=8, spare=3),
    Column("QUEUE", lambda j: j.queue, least=8, spare=4),
    Column("STATE", lambda j: j.state + (f" x{j.tasks}" * (j.tasks > 1)), coloured=True),
    Column("TIME", run_time, right=True, spare=2),
]
JOBS: list[Column[Job]] = [
    *_JOB,
    Column("LEFT", lambda j: duration(j.time_left), right=True, spare=5),
    Column("CPUS", lambda j: j.cpus, right=True, spare=7),
    Column("GPUS", lambda j: j.gpus or None, right=True, spare=6),
    Column("NODES OR REASON", _note, least=15, spare=1),
]
ENDED_JOBS: list[Column[Job]] = [
    *_JOB,
    Column("ENDED", lambda j: local_time(j.ended_at), spare=1),
    Column("NOTE", lambda j: outcome(j) or j.reason, least=10, spare=5),
]
QUEUE_SAMPLES: list[Column[QueueSample]] = [
    Column("FROM", lambda s: local_time(s.at)),
    Column("CLUSTER", lambda s: s.cluster, least=8),
    Column("QUEUE", lambda s: s.queue, least=10),
    Column("STATE", lambda s: "up" if s.up else "down", coloured=True),
    Column("RUNNING", lambda s: s.running, right=True),
    Column("QUEUED", lambda s: s.queued, right=True),
    Column("IDLE CPUS", lambda s: s.idle_cpus, right=True, spare=1),
    Column("IDLE GPUS", lambda s: s.idle_gpus, right=True, spare=2),
]
WORK: list[Column[Work]] = [
    Column("WORK", lambda w: w.id),
    Column("NAME", lambda w: w.name, least=12),
    Column("JOB", lambda w: f"{w.cluster}:{w.job}" if w.job else w.cluster, least=20),
    Column("STATE", lambda w: w.state, coloured=True),
    Column("TRY", lambda w: f"{w.attempt}/{w.retries + 1}" if w.retries else None, spare=3),
    Column("AGE", lambda w: ago(w.created_at), right=True, spare=2),
    Column("NOTE", _work_note, least=15, spare=1),
]
