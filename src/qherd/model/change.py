"""What is stored in one transaction: all of it, or none."""

from collections.abc import Sequence

from msgspec import Struct

from qherd.model.cluster import Cluster, Node, Queue, QueueSample
from qherd.model.event import Event
from qherd.model.job import Job
from qherd.model.machine import Machine
from qherd.model.source import Source
from qherd.model.work import Order


class Change(Struct, frozen=True, kw_only=True):
    events: Sequence[Event] = ()
    cluster: Cluster | None = None
    """The cluster that `saved`, `removed` and `forget` are of."""
    forget: bool = False
    """Drop its current records first; its history stays."""
    saved: Sequence[Job | Queue | Node] = ()
    removed: Sequence[tuple[str, str]] = ()
    """The kind of each record, and its id or name."""
    ended: Sequence[Job] = ()
    samples: Sequence[QueueSample] = ()
    machines: Sequence[Machine] = ()
    removed_machines: Sequence[tuple[str, str]] = ()
    """The cluster of each, and its name."""
    sources: Sequence[Source] = ()
    removed_sources: Sequence[str] = ()
    orders: Sequence[Order] = ()
