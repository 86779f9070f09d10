"""What the page shows, reduced on the server. In a series, null is a time of which nothing is known."""

from datetime import datetime
from enum import StrEnum

from msgspec import Struct

from qherd.model.cluster import Cluster, Queue
from qherd.model.machine import NodeTotals
from qherd.model.work import Detail

Series = list[int | None]


class Changes(Struct, frozen=True, kw_only=True):
    now: datetime
    version: str
    topics: list[str]
    """Those of `jobs`, `nodes`, `work`, `sources` and `events` that are worth reading again."""
    clusters: list[Cluster]
    unsettled: int
    has_config_error: bool


class Choice(Struct, frozen=True):
    cluster: str
    queues: list[Queue]
    may_submit: bool


class Room(Struct, frozen=True):
    """So many nodes that take jobs each have this much free."""

    cpus: int
    gpus: int
    nodes: int


class QueueRoom(Struct, frozen=True):
    queue: Queue
    rooms: list[Room] | None


class Chart(Struct, frozen=True):
    times: list[float]
    """In seconds since 1970."""
    series: dict[str, Series]


class QueueWaits(Struct, frozen=True, kw_only=True):
    cluster: str
    queue: str | None
    jobs: int
    median: int
    ninetieth: int


class Waits(Struct, frozen=True, kw_only=True):
    """Seconds from submission to start, of the jobs that started in a span of time."""

    chart: Chart
    bounds: tuple[int, ...]
    counts: list[int]
    """How many waited less than each bound but not the one before; the last is all the rest."""
    queues: list[QueueWaits]
    sample: int | None
    """From how many jobs it is estimated, if not from all."""


class Condition(StrEnum):
    """A node's worst trouble, if it has any."""

    DEFINED = "defined"
    DOWN = "down"
    SWAPPING = "swapping"
    ALIENS = "aliens"
    DRAINED = "drained"
    UP = "up"


class NodeMap(Struct, frozen=True, kw_only=True):
    """One cluster's nodes in the order of their names. Figures are the percentage in use."""

    cluster: str
    names: list[str]
    drained: int
    conditions: list[Condition]
    cpus: Series
    memory: Series
    gpus: Series


class NodeMaps(Struct, frozen=True):
    totals: NodeTotals
    maps: list[NodeMap]


class Turn(Struct, frozen=True):
    at: datetime
    """When qherd learnt of it."""
    kind: str


class Story(Struct, frozen=True, kw_only=True):
    detail: Detail
    """A job has its work here too, while that is unfinished."""
    turns: list[Turn]
    """When it was held, released, suspended, resumed or requeued."""
    is_own: bool
    """The caller may act on it and read its output."""
