"""Choosing a cluster and queue for a job."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from math import inf
from statistics import median

from msgspec import Struct

from qherd.model.cluster import Node, Queue
from qherd.model.job import Job, JobState
from qherd.model.request import Options
from qherd.model.units import format_duration, format_size

_RECENT = timedelta(hours=6)
Shape = tuple[float, float, float]
"""CPUs, GPUs and memory on one node; infinite where not known."""


class Offer(Struct, frozen=True):
    queue: Queue
    sizes: Counter[Shape]
    free: Counter[Shape]
    wait: float | None
    """The median wait of the jobs that lately started there."""

    @property
    def label(self) -> str:
        return f"{self.queue.cluster}/{self.queue.name}"


def make_offers(
    queues: Iterable[Queue], nodes: Iterable[Node], jobs: Iterable[Job], now: datetime
) -> dict[str, Offer]:
    sizes: defaultdict[str, Counter[Shape]] = defaultdict(Counter)
    free: defaultdict[str, Counter[Shape]] = defaultdict(Counter)
    for node in nodes:
        cpus, gpus, memory = (inf if n is None else n for n in (node.cpus, node.gpus, node.memory))
        spare = (
            (node.cpus or 0) - (node.used_cpus or 0),
            (node.gpus or 0) - (node.used_gpus or 0),
            memory - (node.used_memory or 0),
        )
        for name in node.queues:
            sizes[name][cpus, gpus, memory] += 1
            free[name][spare] += node.schedulable
    waits: defaultdict[str | None, list[float]] = defaultdict(list)
    for job in jobs:
        has_started = job.started_at and job.state is not JobState.PENDING
        if has_started and job.started_at and job.submitted_at and now - job.started_at < _RECENT:
            waits[job.queue].append(max((job.started_at - job.submitted_at).total_seconds(), 0))
    return {
        q.name: Offer(
            q, sizes[q.name], free[q.name], median(waits[q.name]) if waits[q.name] else None
        )
        for q in queues
    }


def too_small(offer: Offer, needs: Options) -> str | None:
    """Why the job could never run there, if it could not."""
    queue, nodes = offer.queue, needs.nodes or 1
    if queue.max_time and (needs.time or 0) > queue.max_time:
        return f"allows at most {format_duration(queue.max_time)}"
    if queue.max_nodes and nodes > queue.max_nodes:
        return f"allows at most {queue.max_nodes} nodes"
    if offer.sizes and _fitting(offer.sizes, needs) < nodes:
        asked = [f"{needs.cpus or 1} CPUs", needs.gpus and f"{needs.gpus} GPUs"]
        asked.append(needs.memory and format_size(needs.memory))
        amount = "no node" if nodes == 1 else f"fewer than {nodes} nodes"
        return f"has {amount} with {', '.join(part for part in asked if part)}"
    return None


def choose(offers: Sequence[Offer], needs: Options, promised: Counter[str]) -> tuple[Offer, str]:
    """The best of some offers that are up and large enough, and why.

    `promised` holds the CPUs that qherd has sent to each cluster since its nodes were last seen.
    """

    def spare(offer: Offer) -> int:
        return (offer.queue.idle_cpus or 0) - promised[offer.queue.cluster]

    nodes = needs.nodes or 1
    roomy = [
        offer
        for offer in offers
        if spare(offer) >= nodes * (needs.cpus or 1) and _fitting(offer.free, needs) >= nodes
    ]
    if roomy:
        best = max(roomy, key=spare)
        return best, f"{best.label} has room now, with {spare(best)} idle CPUs"

    def backlog(offer: Offer) -> float:
        waiting = (offer.queue.queued or 0) + promised[offer.queue.cluster]
        return waiting / (offer.queue.cpus or 1)

    best = min(
        offers, key=lambda offer: (inf if offer.wait is None else offer.wait, backlog(offer))
    )
    if best.wait is None:
        return best, f"none has room now, and {best.label} has the shortest queue for its size"
    wait = format_duration(best.wait)
    return best, f"none has room now, and {best.label} has had the shortest wait, {wait}"


def _fitting(shapes: Counter[Shape], needs: Options) -> int:
    wanted = (needs.cpus or 1, needs.gpus or 0, needs.memory or 0)
    return sum(
        count
        for shape, count in shapes.items()
        if all(has >= need for has, need in zip(shape, wanted, strict=True))
    )
