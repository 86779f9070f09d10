"""A snapshot's totals, which take one pass over its jobs and nodes."""

from collections import Counter
from collections.abc import Iterable
from operator import attrgetter

from msgspec import Struct

from qherd.cache.snapshot import Snapshot
from qherd.model.cluster import NodeStatus
from qherd.model.job import ACTIVE, Job, JobState


class Census(Struct, frozen=True, kw_only=True):
    own: dict[JobState, int]
    """Tasks in each active state."""
    others: dict[JobState, int] | None
    nodes: Counter[NodeStatus]
    drained: int | None
    capacity: dict[str, tuple[int, int]]
    """For `cpus`, `gpus` and `memory`: the total and the used, on up nodes that state both."""


def take_census(snapshot: Snapshot) -> Census:
    own, everyone = _tasks(snapshot.own_jobs), _tasks(snapshot.shown_jobs)
    is_blind = snapshot.others_hidden and len(snapshot.own_jobs) == len(snapshot.shown_jobs)
    sees_others = snapshot.cluster.all_observed_at and not is_blind
    nodes = list(filter(snapshot.shows, snapshot.nodes.values()))
    up = [node for node in nodes if node.status is NodeStatus.UP]
    capacity = {}
    for resource in ("cpus", "gpus", "memory"):
        if known := [p for p in map(attrgetter(resource, f"used_{resource}"), up) if None not in p]:
            capacity[resource] = (sum(pair[0] for pair in known), sum(pair[1] for pair in known))
    return Census(
        own=own,
        others={state: everyone[state] - own[state] for state in own} if sees_others else None,
        nodes=Counter(node.status for node in nodes),
        drained=sum(node.is_drained for node in up) if nodes else None,
        capacity=capacity,
    )


def _tasks(jobs: Iterable[Job]) -> dict[JobState, int]:
    tasks = {state: 0 for state in JobState if state in ACTIVE}
    for (state, size), rows in Counter(map(attrgetter("state", "tasks"), jobs)).items():
        if state in ACTIVE:
            tasks[state] += size * rows
    return tasks
