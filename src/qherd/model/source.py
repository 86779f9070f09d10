"""Node sources: the nodes that qherd has started, and why."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from msgspec import Struct


class NodeState(StrEnum):
    STARTING = "starting"
    """Recorded, and its start command has not yet returned."""
    DEPLOYING = "deploying"
    FREE = "free"
    BUSY = "busy"
    DOWN = "down"
    DRAINING = "draining"
    STOPPING = "stopping"
    LOST = "lost"
    """It never appeared, or stayed down, and is being stopped."""


IN_SERVICE = frozenset(NodeState) - {NodeState.DRAINING, NodeState.STOPPING, NodeState.LOST}


class SourceNode(Struct, frozen=True, kw_only=True):
    name: str
    number: int
    serial: int
    """Differs each time that the source starts a node."""
    state: NodeState
    started_at: datetime
    since: datetime
    is_told: bool = False
    """The scheduler has been asked to drain it or, while it deploys, to resume it."""
    error: str | None = None
    failed_stops: int = 0


class NodeSize(Struct, frozen=True, forbid_unknown_fields=True):
    cpus: int
    gpus: int = 0
    memory: int | None = None


class SourceDecision(Struct, frozen=True, kw_only=True):
    at: datetime
    wanted: int
    reason: str
    start: tuple[str, ...] = ()
    release: tuple[str, ...] = ()
    dry_run: bool = False

    @property
    def summary(self) -> str:
        moves = {"start": self.start, "release": self.release}
        what = ", ".join(f"{verb} {' '.join(names)}" for verb, names in moves.items() if names)
        return f"{'would ' * self.dry_run}{what or 'do nothing'}: {self.reason}"


class Source(Struct, frozen=True, kw_only=True):
    name: str
    settings: dict[str, Any]
    """Its table in the configuration, kept so that its nodes can be stopped once that is gone."""
    nodes: tuple[SourceNode, ...] = ()
    wanted: int | None = None
    reason: str | None = None
    frozen: str | None = None
    """Why no decision can be made just now."""
    paused: str | None = None
    is_paused_by_user: bool = False
    decisions: tuple[SourceDecision, ...] = ()
    node_size: NodeSize | None = None
    failures: int = 0
    """In a row."""
    failed_at: datetime | None = None
    acted_at: datetime | None = None
    starts: tuple[datetime, ...] = ()
    """Those of the last hour."""
    surplus_since: datetime | None = None
    serial: int = 0


class Simulation(Struct, frozen=True, kw_only=True):
    jobs: int
    unserved: int
    """Jobs that the source's nodes never ran."""
    mean_wait: float | None
    longest_wait: float | None
    node_hours: float
    idle_node_hours: float
    """Booting counts as idle."""
    starts: int


class SimulationRequest(Struct, frozen=True, forbid_unknown_fields=True):
    since: datetime | None = None
    boot: float = 180
    policy: dict[str, Any] = {}
    """Keys that replace the policy's own."""
