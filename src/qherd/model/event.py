"""Events, and the state from which a subscriber follows them."""

from datetime import datetime

from msgspec import Struct

from qherd.model.cluster import Alien, Cluster, Node, Queue
from qherd.model.job import Job
from qherd.model.work import Work

KINDS = tuple(
    f"{topic}.{change}"
    for topic, changes in {
        "job": "submitted started held released suspended resumed requeued ended",
        "queue": "added removed up down",
        "node": "added removed up down defined drained resumed swapping swap_ended",
        "alien": "found gone",
        "cluster": "ok stale unreachable needs_login removed",
        "source": "decided node_lost paused resumed",
        "user": "connected left",
        "work": "created submitted unsettled retried ended",
    }.items()
    for change in changes.split()
)


class Event(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """It carries the record that it is about, as that stood afterwards."""

    seq: int = 0
    at: datetime
    """When qherd learnt of it."""
    kind: str
    cluster: str | None
    subject: str
    """The id or name of the job, queue, node, cluster or work."""
    job: Job | None = None
    queue: Queue | None = None
    node: Node | None = None
    alien: Alien | None = None
    """Its node is the subject."""
    work: Work | None = None
    error: str | None = None
    detail: str | None = None


class State(Struct, frozen=True, kw_only=True):
    """Everything as it stood after event `seq`, and before the next."""

    seq: int
    clusters: list[Cluster]
    queues: list[Queue]
    nodes: list[Node]
    jobs: list[Job]
    work: list[Work]
