"""A cluster's jobs, as a source's policy sees them."""

from collections.abc import Collection, Iterable

from ClusterShell.NodeSet import NodeSet, NodeSetException

from qherd.model.job import QUEUED, STARTED, Job
from qherd.model.policy import Ask
from qherd.planning.simulation import PastJob
from qherd.schedulers.elasticity import startable_tasks


def ask_of(job: Job, count: int) -> Ask:
    nodes = job.node_count or 1
    cpus, gpus, memory = (
        -(-total // nodes) for total in (job.cpus or 1, job.gpus or 0, job.memory or 0)
    )
    return Ask(job.parent or job.id, count, nodes, cpus, gpus, memory)


def in_queues(jobs: Iterable[Job], queues: Collection[str] | None) -> list[Job]:
    wanted = set(queues or ())
    return [job for job in jobs if not (wanted and job.queue) or wanted & set(job.queue.split(","))]


def demand(jobs: Iterable[Job], own_nodes: Collection[str]) -> tuple[list[Ask], int, int]:
    """What more nodes would start, how many jobs they would not, and how many run on these nodes."""
    asks, blocked, running = [], 0, 0
    for job in jobs:
        if job.state in QUEUED:
            count = startable_tasks(job)
            blocked += job.tasks - count
            asks += [ask_of(job, count)] if count else []
        elif job.state in STARTED and job.nodes and own_nodes:
            running += job.tasks * any(name in own_nodes for name in _names(job.nodes))
    return asks, blocked, running


def _names(nodes: str) -> Iterable[str]:
    try:
        names: Iterable[str] = NodeSet(nodes, resolver=None) if "[" in nodes else nodes.split(",")
    except NodeSetException:
        return ()
    return names


def past_jobs(jobs: Iterable[Job]) -> list[PastJob]:
    return [
        PastJob(
            ask_of(job, 1),
            job.submitted_at,
            job.submitted_at,
            (job.ended_at - job.started_at).total_seconds(),
        )
        for job in jobs
        if job.submitted_at and job.started_at and job.ended_at
    ]
