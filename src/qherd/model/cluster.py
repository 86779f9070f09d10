"""Clusters, with their queues and nodes. What is not known is null; sizes are bytes."""

from datetime import datetime
from enum import StrEnum

from msgspec import Struct

LOCAL = "local"


class ClusterStatus(StrEnum):
    OK = "ok"
    STALE = "stale"
    UNREACHABLE = "unreachable"
    NEEDS_LOGIN = "needs_login"


class Cluster(Struct, frozen=True, kw_only=True):
    name: str
    scheduler: str | None = None
    version: str | None = None
    ssh: str | None = None
    user: str | None = None
    """The account that qherd uses there."""
    status: ClusterStatus = ClusterStatus.STALE
    error: str | None = None
    warnings: tuple[str, ...] = ()
    observed_at: datetime | None = None
    """When the last whole poll began."""
    all_observed_at: datetime | None = None
    """The same for the last poll that listed everyone's jobs."""
    interval: float | None = None
    polls: int = 0
    poll_seconds: float | None = None
    logins: int = 0
    """SSH logins that this server has attempted."""


class Queue(Struct, frozen=True, kw_only=True):
    cluster: str
    name: str
    up: bool
    """It both accepts jobs and starts them."""
    native_state: str | None = None
    reason: str | None = None
    default: bool = False
    running: int | None = None
    queued: int | None = None
    node_count: int | None = None
    cpus: int | None = None
    idle_cpus: int | None = None
    gpus: int | None = None
    idle_gpus: int | None = None
    max_time: int | None = None
    max_nodes: int | None = None


class NodeStatus(StrEnum):
    DEFINED = "defined"
    DOWN = "down"
    UP = "up"


class Alien(Struct, frozen=True):
    """A process that belongs to no job."""

    pid: int
    user: str
    command: str
    started_at: datetime
    job: str | None = None
    """The number of the job that left it behind, or that it falsely claims."""


class Heartbeat(Struct, frozen=True, kw_only=True, gc=False):
    """Times are by the server's clock."""

    heard_at: datetime
    age: float | None = None
    """Worked out when the node is listed."""
    count: int
    longest_gap: float | None = None
    longest_gap_at: datetime | None = None
    """When that gap began."""
    size: int
    largest_size: int


class Node(Struct, frozen=True, kw_only=True, gc=False):
    cluster: str
    name: str
    status: NodeStatus
    """`defined` is configured but never heard from, or powered off on purpose."""
    native_state: str | None = None
    reason: str | None = None
    schedulable: bool = False
    """The scheduler may start new jobs here, given room: it is neither down nor drained."""
    queues: tuple[str, ...] = ()
    cpus: int | None = None
    used_cpus: int | None = None
    memory: int | None = None
    used_memory: int | None = None
    """Allocated to jobs, whether or not they touch it."""
    gpus: int | None = None
    used_gpus: int | None = None
    shares: int | None = None
    used_shares: int | None = None
    reservable: int | None = None
    probed: bool = False
    """If not, the status is only the scheduler's word, and the figures below are null."""
    probe_error: str | None = None
    address: str | None = None
    available_memory: int | None = None
    swap: int | None = None
    used_swap: int | None = None
    swapping: bool | None = None
    load: float | None = None
    heartbeat: Heartbeat | None = None
    aliens: tuple[Alien, ...] | None = None
    """Null also where they are not looked for."""

    @property
    def has_scheduler(self) -> bool:
        return bool(self.native_state or self.queues or self.schedulable)

    @property
    def is_drained(self) -> bool:
        return self.status is NodeStatus.UP and self.has_scheduler and not self.schedulable


class QueueSample(Struct, frozen=True, kw_only=True):
    """A queue's figures from one moment until the next sample."""

    at: datetime
    cluster: str
    queue: str
    up: bool
    running: int | None
    queued: int | None
    idle_cpus: int | None
    idle_gpus: int | None


class Check(Struct, frozen=True):
    """One step of `qherd doctor`."""

    step: str
    ok: bool
    detail: str
    remedy: str | None = None


class NewCluster(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Each field but the name is the configuration key of the same name."""

    name: str
    ssh: str | None = None
    ssh_config: str | None = None
    scheduler: str | None = None
    setup: str | None = None


class ServerInfo(Struct, frozen=True, kw_only=True):
    version: str
    pid: int
    config_file: str
    config_error: str | None
    """Why the file on disk was refused; the last good one is then still in force."""
    seq: int
    """The newest event."""
