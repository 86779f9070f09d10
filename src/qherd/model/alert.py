"""Alerts: what is told, and how telling it goes. No record here holds a URL or a secret."""

from datetime import datetime
from enum import StrEnum

from msgspec import Struct

from qherd.model.job import JobState


class Topic(StrEnum):
    """The most pressing first."""

    CLUSTER_DOWN = "cluster.down"
    NEEDS_LOGIN = "cluster.needs_login"
    SOURCE_PAUSED = "source.paused"
    QUEUE_DOWN = "queue.down"
    NODE_DOWN = "node.down"
    ALIEN_FOUND = "alien.found"
    JOB_FAILED = "job.failed"
    JOB_ENDED = "job.ended"
    JOB_STARTED = "job.started"


JOB_TOPICS = frozenset({Topic.JOB_FAILED, Topic.JOB_ENDED, Topic.JOB_STARTED})


class Notice(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One piece of news. A whole array is one."""

    event: Topic
    at: datetime
    cluster: str | None
    subject: str
    """A job's reference, a work id, or the name of a queue, node, cluster or source."""
    name: str | None = None
    """A job's name, or an alien's command."""
    user: str | None = None
    owner: str | None = None
    """Set if it is about work."""
    job: str | None = None
    queues: tuple[str, ...] = ()
    state: str | None = None
    exit_code: int | None = None
    tasks: dict[JobState, int] = {}
    detail: str | None = None


class Digest(Struct, frozen=True, kw_only=True):
    """One message. With no notices, it is a test."""

    id: str
    rule: str
    at: datetime
    """When its first notice came."""
    counts: dict[Topic, int] = {}
    """These include the notices that there was no room for."""
    notices: tuple[Notice, ...] = ()

    @property
    def size(self) -> int:
        return sum(self.counts.values())


class Delivery(Struct, frozen=True, kw_only=True):
    """How sending to one of a rule's targets has gone."""

    target: str
    """`webhook` or the scheme of an apprise URL, numbered where a rule has several alike."""
    backlog: int = 0
    """Notices that are being gathered or retried."""
    delivered: int = 0
    delivered_at: datetime | None = None
    failures: int = 0
    """All attempts that have failed."""
    error: str | None = None
    """Why the last attempt failed, if it did."""
    retry_at: datetime | None = None
    abandoned: int = 0
    """Notices that were given up on."""
    abandoned_at: datetime | None = None


class Outbox(Struct, frozen=True, kw_only=True):
    """What is owed to one target."""

    rule: str
    delivery: Delivery
    since: int
    """The last event before the rule had this target."""
    gathering: Digest | None = None
    quiet_at: datetime | None = None
    deadline: datetime | None = None
    sealed: Digest | None = None
    """It no longer changes, so that every attempt sends the same."""
    sealed_at: datetime | None = None
    streak: int = 0
    """How many messages have closely followed one another."""
    attempts: int = 0
    failing_since: datetime | None = None

    @property
    def key(self) -> tuple[str, str]:
        return self.rule, self.delivery.target


class Bookmark(Struct, frozen=True, kw_only=True):
    """How far the event log has been turned into notices."""

    seq: int
    told: dict[str, int | None] = {}
    """News not to repeat, each with the event after which it is forgotten, once that is known."""
    follows_starts: bool = False


class Alert(Struct, frozen=True, kw_only=True):
    """A rule, with its deliveries."""

    name: str
    events: tuple[Topic, ...]
    filters: dict[str, tuple[str, ...]]
    deliveries: tuple[Delivery, ...]
    warnings: tuple[str, ...] = ()


class Trial(Struct, frozen=True):
    """The outcome of a test message."""

    target: str
    error: str | None
