"""What probes find on nodes, and what can be asked of nodes."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from qherd.model.cluster import Alien, Heartbeat, Node, NodeStatus
from qherd.model.job import Job

MOST_RANGES = 10_000
LONGEST_REASON = 200
LARGEST_REPORT = 4 << 20
SIGHTINGS = 3
Pid = Annotated[int, Meta(ge=1, le=2**31)]


class Gpu(Struct, frozen=True, gc=False):
    name: Annotated[str, Meta(max_length=256)]
    memory: int | None
    used_memory: int | None
    busy_percent: int | None


class Process(Struct, frozen=True, kw_only=True, gc=False):
    cluster: str
    node: str
    pid: int
    parent: int
    user: str
    command: str
    arguments: str | None
    """They can hold secrets, so they are null except to administrators, and are never stored."""
    started_at: datetime
    memory: int
    job: str | None
    alien: bool
    seen_at: datetime


class NodeDetail(Struct, frozen=True, kw_only=True):
    node: Node
    jobs: list[Job]
    gpus: tuple[Gpu, ...] | None
    aliens: list[Process] | None


class NodeTotals(Struct, frozen=True, kw_only=True):
    """After the counts by status, each figure is over the nodes that are up and have it."""

    defined: int
    down: int
    up: int
    probed: int
    memory: int | None
    swap: int | None
    used_swap: int | None
    shares: int | None
    used_shares: int | None
    aliens: int | None


class Suspect(Struct, frozen=True, gc=False):
    """A process that no job accounted for in the last probe."""

    alien: Alien
    boot: str
    start: int
    sightings: int = 0

    @property
    def identity(self) -> tuple[str, int, int]:
        return self.boot, self.alien.pid, self.start

    @property
    def is_flagged(self) -> bool:
        return self.sightings >= SIGHTINGS


class Machine(Struct, frozen=True, kw_only=True, gc=False):
    """What must outlast a restart of the server, so that no event is missed or repeated."""

    cluster: str
    name: str
    has_agent: bool = False
    given_name: str = ""
    addresses: tuple[str, ...] = ()
    status: NodeStatus | None
    """As last announced."""
    is_silent: bool = False
    heartbeat: Heartbeat
    swapping: bool | None = None
    suspects: tuple[Suspect, ...] = ()


class Signal(Struct, frozen=True):
    """For the process that has this id, if it began at this tick of this boot."""

    pid: Pid
    boot: str
    start: int
    force: bool


class HeartbeatAnswer(Struct, frozen=True):
    cluster: str
    node: str
    interval: float
    signals: list[Signal]


class AlienEnding(Struct, frozen=True):
    node: str
    alien: Alien
    outcome: Literal["signalled", "queued"]
    """An agent learns of it in the answer to its next heartbeat."""


class Resumption(Struct, frozen=True, forbid_unknown_fields=True):
    nodes: Annotated[list[str], Meta(min_length=1, max_length=MOST_RANGES)]
    """Names or ranges, each with `CLUSTER:` before it where that is not plain."""


class Drain(Resumption, frozen=True):
    reason: Annotated[str, Meta(max_length=LONGEST_REASON)]
