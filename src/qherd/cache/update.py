"""Turns a poll into the next snapshot, its events, and what must be stored."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator
from datetime import datetime
from typing import TypeVar

from msgspec.structs import replace

from qherd.cache.job_diff import JobDiff
from qherd.cache.snapshot import Snapshot
from qherd.model.change import Change
from qherd.model.cluster import Cluster, Node, NodeStatus, Queue, QueueSample
from qherd.model.event import Event
from qherd.model.job import QUEUED, Job, JobState
from qherd.model.observation import Observation

Named = TypeVar("Named", Queue, Node)


def apply_poll(
    old: Snapshot,
    cluster: Cluster,
    observation: Observation,
    diff: JobDiff,
    at: datetime,
    heard: Container[str] = (),
) -> tuple[Snapshot, Change]:
    """No change of status is announced for the nodes in `heard`."""
    nodes, queues, hidden = old.nodes, list(old.queues.values()), old.others_hidden
    if observation.queues is not None:
        nodes = {node.name: node for node in observation.nodes or ()}
        queues = _with_resources(observation.queues, observation.nodes or [])
        hidden = observation.others_hidden
    jobs = diff.jobs.values()
    is_blind = hidden and all(job.user == cluster.user for job in jobs)
    counted = None if is_blind or cluster.all_observed_at is None else jobs
    new = Snapshot(
        cluster=cluster,
        jobs=diff.jobs,
        queues={queue.name: queue for queue in _with_counts(queues, counted)},
        nodes=nodes,
        awaited=diff.awaited,
        unlisted_since=diff.unlisted_since,
        others_hidden=hidden,
        watched=old.watched,
    )
    queue_changes = _changes(old.queues, new.queues)
    node_changes = _changes(old.nodes, new.nodes)

    def event(kind: str, subject: str, **record: Job | Queue | Node) -> Event:
        return replace(Event(at=at, kind=kind, cluster=cluster.name, subject=subject), **record)

    events = list(status_events(old.cluster, cluster, at))
    if old.cluster.observed_at:
        for before, after in queue_changes:
            if (queue := after or before) and new.shows(queue):
                events += [event(k, queue.name, queue=queue) for k in _queue_kinds(before, after)]
        for was, now in node_changes:
            if (node := now or was) and new.shows(node):
                kinds = _node_kinds(was, now, node.name in heard)
                events += [event(kind, node.name, node=node) for kind in kinds]
    # A job whose id was reused ends before its successor appears.
    replaced = {id(job) for job in diff.ended if new.jobs.get(job.id) is not job}
    job_events = sorted(diff.events, key=lambda pair: id(pair[1]) not in replaced)
    events += [event(kind, job.id, job=job) for kind, job in job_events if new.shows(job)]
    changed_queues = [after for _, after in queue_changes if after]
    return new, Change(
        cluster=cluster,
        saved=[*diff.saved, *changed_queues, *(after for _, after in node_changes if after)],
        removed=[
            *(("job", job_id) for job_id in diff.removed if job_id not in new.jobs),
            *(("queue", name) for name in old.queues.keys() - new.queues.keys()),
            *(("node", name) for name in old.nodes.keys() - new.nodes.keys()),
        ],
        ended=diff.ended,
        samples=[_sample(queue, at) for queue in changed_queues if new.shows(queue)],
        events=events,
    )


def status_events(before: Cluster, after: Cluster, at: datetime) -> Iterator[Event]:
    # A cluster starts out stale with no error, which is no news of a failure.
    if before.status is not after.status or (after.error and not before.error):
        kind = f"cluster.{after.status}"
        yield Event(at=at, kind=kind, cluster=after.name, subject=after.name, error=after.error)


def _changes(
    old: dict[str, Named], new: dict[str, Named]
) -> list[tuple[Named | None, Named | None]]:
    changes: list[tuple[Named | None, Named | None]] = [
        (before, after)
        for name, after in new.items()
        if (before := old.get(name)) is not after and before != after
    ]
    return changes + [(old[name], None) for name in sorted(old.keys() - new.keys())]


def _queue_kinds(before: Queue | None, after: Queue | None) -> list[str]:
    if before is None or after is None:
        return ["queue.added" if after else "queue.removed"]
    return [] if before.up == after.up else ["queue.up" if after.up else "queue.down"]


def _node_kinds(before: Node | None, after: Node | None, is_heard: bool) -> list[str]:
    if before is None or after is None:
        return ["node.added" if after else "node.removed"]
    if before.status is not after.status:
        return [] if is_heard else [f"node.{after.status}"]
    if before.schedulable != after.schedulable and after.status is not NodeStatus.DOWN:
        return ["node.resumed" if after.schedulable else "node.drained"]
    return []


def _with_counts(queues: list[Queue], jobs: Iterable[Job] | None) -> list[Queue]:
    if jobs is None:
        return [replace(queue, running=None, queued=None) for queue in queues]
    running: Counter[str | None] = Counter()
    queued: Counter[str | None] = Counter()
    # A generator, since a loop wholly in C would keep every other thread waiting.
    kinds = Counter((job.queue, job.state, job.tasks) for job in jobs)
    for (names, state, tasks), rows in kinds.items():
        if state in QUEUED or state is JobState.RUNNING:
            counts = queued if state in QUEUED else running
            counts.update(dict.fromkeys(names.split(",") if names else [None], tasks * rows))
    # A job that waits for no queue in particular waits for them all.
    return [
        replace(queue, running=running[queue.name], queued=queued[queue.name] + queued[None])
        for queue in queues
    ]


def _with_resources(queues: list[Queue], nodes: list[Node]) -> list[Queue]:
    members: dict[str, list[Node]] = {queue.name: [] for queue in queues}
    for node in nodes:
        for name in node.queues:
            members.setdefault(name, []).append(node)
    return [_totalled(queue, members[queue.name]) for queue in queues]


def _totalled(queue: Queue, nodes: list[Node]) -> Queue:
    if not nodes:
        return queue
    usable = [node for node in nodes if node.schedulable]
    totals = {
        "node_count": len(nodes),
        "cpus": _total(node.cpus for node in nodes),
        "gpus": _total(node.gpus for node in nodes),
        "idle_cpus": _total(_idle(node.cpus, node.used_cpus) for node in usable),
        "idle_gpus": _total(_idle(node.gpus, node.used_gpus) for node in usable),
    }
    return replace(queue, **{k: v for k, v in totals.items() if getattr(queue, k) is None})


def _idle(total: int | None, used: int | None) -> int | None:
    return None if total is None or used is None else max(total - used, 0)


def _total(values: Iterable[int | None]) -> int | None:
    figures = list(values)
    return None if figures and figures.count(None) == len(figures) else sum(filter(None, figures))


def _sample(queue: Queue, at: datetime) -> QueueSample:
    return QueueSample(
        at=at,
        cluster=queue.cluster,
        queue=queue.name,
        up=queue.up,
        running=queue.running,
        queued=queue.queued,
        idle_cpus=queue.idle_cpus,
        idle_gpus=queue.idle_gpus,
    )
