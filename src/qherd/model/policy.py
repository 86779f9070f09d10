"""The interface of every policy, whether built in, named in the configuration, or run elsewhere."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import ClassVar

from msgspec import Struct

from qherd.model.errors import Invalid
from qherd.model.event import Event, State
from qherd.model.source import NodeSize, SourceNode

_KINDS = {
    "job_submitted": ("job.submitted",),
    "job": ("job",),
    "task": ("job",),
    "cluster": ("cluster", "queue"),
    "node": ("node",),
    "user": ("user", "work.created"),
}


class Ask(Struct, frozen=True):
    """Waiting jobs that more nodes would start. Sizes are for each node of each job."""

    id: str
    count: int = 1
    nodes: int = 1
    cpus: int = 1
    gpus: int = 0
    memory: int = 0


class Situation(Struct, frozen=True, kw_only=True):
    now: datetime
    waiting: Sequence[Ask]
    blocked: int
    """Waiting jobs that more nodes would not start."""
    running: int
    """Jobs on this source's nodes."""
    nodes: Sequence[SourceNode]
    node_size: NodeSize | None
    """Null until it is configured, or the first node has appeared."""
    max: int


class Wish(Struct, frozen=True):
    """The guard rails apply to it, whichever policy it comes from."""

    nodes: int
    reason: str
    idle: float = 0
    """Seconds for which a node must have been spare before it is released."""
    releasable: Collection[str] | None = None
    """Null for any node."""
    force: bool = False
    """Also drain busy nodes, which go when their jobs end."""


class BasePolicy:
    events: ClassVar[Collection[str]] = ()
    """Any of `job_submitted`, `job`, `task`, `cluster`, `node` and `user`; each has a handler."""

    def on_state(self, state: State) -> None:
        """First of all, and again if it has fallen too far behind to be given each event."""

    def on_job_submitted(self, event: Event) -> None:
        pass

    def on_job(self, event: Event) -> None:
        """A job that is no array's task has changed."""

    def on_task(self, event: Event) -> None:
        pass

    def on_cluster(self, event: Event) -> None:
        """A cluster or one of its queues has changed."""

    def on_node(self, event: Event) -> None:
        pass

    def on_user(self, event: Event) -> None:
        """A client has begun or ceased to follow events, or has submitted work."""

    def decide(self, situation: Situation) -> Wish:
        """Called for a policy that drives a source, and only with fresh data."""
        raise NotImplementedError(f"{type(self).__name__} needs a `decide` to drive a source")

    def kinds(self) -> list[str]:
        """What to subscribe to."""
        if unknown := set(self.events) - _KINDS.keys():
            raise Invalid(f"{min(unknown)!r} is not among a policy's events: {', '.join(_KINDS)}")
        return sorted({kind for name in self.events for kind in _KINDS[name]})

    def deliver(self, item: State | Event) -> None:
        if isinstance(item, State):
            self.on_state(item)
            return
        topic = item.kind.partition(".")[0]
        if item.kind == "job.submitted":
            name = "job_submitted"
        elif item.job:
            name = "task" if item.job.array_tasks else "job"
        else:
            name = {"queue": "cluster"}.get(topic, "user" if item.kind == "work.created" else topic)
        if name in self.events:
            getattr(self, f"on_{name}")(item)
