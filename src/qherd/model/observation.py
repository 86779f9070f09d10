"""What one look at a cluster asks for and yields."""

from datetime import UTC, datetime
from enum import IntEnum

from msgspec import Struct

from qherd.model.cluster import Node, Queue
from qherd.model.job import Job
from qherd.model.units import now, uptime


class Scope(IntEnum):
    """Each scope includes the ones before it."""

    OWN_JOBS = 1
    ROUTINE = 2
    """Queues and nodes too."""
    EVERYTHING = 3
    """Everyone's jobs too."""


class Observation(Struct, frozen=True, kw_only=True):
    """Provably whole: a job in scope that is not here is not in the queue."""

    jobs: list[Job]
    queues: list[Queue] | None = None
    """Null when not asked for. Job counts are left to the cache, and so are CPU and GPU totals
    where the nodes name their queues."""
    nodes: list[Node] | None = None
    """Null also where this account may not list them."""
    others_hidden: bool = False
    """The site may be keeping other users' jobs from this account."""


class Site(Struct, frozen=True, kw_only=True):
    """What was learnt about a cluster on connecting to it."""

    scheduler: str
    version: str | None = None
    user: str
    home: str
    clock_origin: float | None = None
    """The cluster's time when our `uptime` was zero; null where it goes by our clock."""
    accounting_lag: float = 0
    """How long after a job leaves the queue its outcome may still turn up."""

    def now(self) -> datetime:
        """The time on the cluster, which no step of our own clock changes."""
        if self.clock_origin is None:
            return now()
        return datetime.fromtimestamp(self.clock_origin + uptime(), UTC)


class Excerpt(Struct, frozen=True):
    """Part of a file that may still be growing."""

    offset: int
    data: bytes
    size: int | None
    """Of the whole file; null while it does not exist."""
