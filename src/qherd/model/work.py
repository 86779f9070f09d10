"""Work: what qherd was asked to run, from the request to its end."""

import re
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from qherd.model.errors import Invalid
from qherd.model.job import Job, JobDetail, JobState
from qherd.model.request import Action, Instances, Options, Request


class WorkState(StrEnum):
    """Once there is a job, work has the job's state."""

    WAITING = "waiting"
    SUBMITTING = "submitting"
    UNSETTLED = "unsettled"
    REFUSED = "refused"
    RUNNING = "running"
    FINISHING = "finishing"
    SUSPENDED = "suspended"
    PENDING = "pending"
    HELD = "held"
    UNKNOWN = "unknown"
    FAILED = "failed"
    TIMEOUT = "timeout"
    CANCELLED = "cancelled"
    GONE = "gone"
    COMPLETED = "completed"


WorkKind = Literal["job", "service", "reservation"]


WORK_ENDS = {"refused", "failed", "timeout", "cancelled", "gone", "completed"}


class Work(Struct, frozen=True, kw_only=True):
    id: str
    kind: WorkKind = "job"
    class_: str | None = field(name="class", default=None)
    role: Literal["instance", "driver", "worker", "step", "pool", "node"] | None = None
    parent: str | None = None
    """The service of an instance, or the driver of a worker."""
    owner: str
    name: str
    key: str | None = None
    cluster: str | None = None
    queue: str | None = None
    job: str | None = None
    state: WorkState = WorkState.WAITING
    reason: str | None = None
    route: str | None = None
    """Why it went where it did, if there was a choice."""
    message: str | None = None
    """What the submit command said besides the id."""
    exit_code: int | None = None
    states: dict[JobState, int] = {}
    """How many of its tasks are in each state."""
    attempt: int = 1
    retries: int = 0
    uploaded: float | None = None
    """The fraction of its inputs that has reached the cluster."""
    instances: int | None = None
    healthy: int | None = None
    """How many of a service's instances are; for an instance, 1 or 0."""
    inside: str | None = None
    """The reservation that it runs in."""
    slices: int | None = None
    """How many a driver asks for, or a pool's reservation has."""
    host: str | None = None
    log: str | None = None
    """The output file of what runs inside a reservation."""
    started_at: datetime | None = None
    directory: str | None = None
    outputs: tuple[str, ...] = ()
    created_at: datetime
    submitted_at: datetime | None = None
    ended_at: datetime | None = None

    @property
    def is_on_its_way(self) -> bool:
        """It has no job yet, and nothing holds it up but the time that sending takes."""
        return self.state in (WorkState.WAITING, WorkState.SUBMITTING) and not self.reason


class Order(Struct, frozen=True, kw_only=True):
    """Unfinished work with its private side, which is erased when the work ends."""

    work: Work
    request: Request
    """Its clusters are resolved, and its script, if any, is in `script_base64`."""
    needs: Options
    """The request's options over the script's own."""
    token: str | None = None
    """Set from before an attempt is sent until it is known to have made no job."""
    sent_at: datetime | None = None
    """By the cluster's clock."""
    seen: Job | None = None
    """Tells its job from a later one with the same id."""
    earlier: dict[JobState, int] = {}
    """Tasks that ended in earlier attempts and are not being run again."""
    cancel: bool = False
    """A cancellation is owed as soon as the job is known."""
    retiring: bool = False
    """It has been told to end, so that its end is no failure."""
    mailbox: str | None = None
    """Its directory under the cluster's `staging`, where a launcher or watcher leaves word."""
    slot: int = 0
    members: tuple[str, ...] = ()
    """A service's instances that count as failures if they end."""
    failures: tuple[datetime, ...] = ()
    launches: int = 0
    outcome: tuple[WorkState, str | None] | None = None
    """How a service or driver ends, once its instances or workers have."""

    @property
    def is_supervised(self) -> bool:
        """It has no job of its own for the dispatcher to send."""
        return bool(self.request.service or self.request.is_step)


class Plan(Struct, frozen=True, kw_only=True):
    """What a request would send."""

    cluster: str
    route: str | None
    directory: str
    command: list[str]
    environment: dict[str, str]
    script: str


class Detail(Struct, frozen=True, kw_only=True):
    """What a reference names. Work has no job until it is submitted and listed."""

    ref: str
    state: WorkState
    ended: bool
    work: Work | None = None
    job: JobDetail | None = None

    @property
    def is_final(self) -> bool:
        """There is no use in waiting: it has ended, or a person must decide."""
        return self.ended or self.state is WorkState.UNSETTLED


MOST_REFS = 1_000_000
RefList = Annotated[list[str], Meta(max_length=MOST_REFS)]


class Lookup(Struct, frozen=True, forbid_unknown_fields=True):
    refs: RefList
    wait: Annotated[float, Meta(ge=0, le=300)] = 0
    """Unless one has ended, wait up to this many seconds for any to change."""


class ActionRequest(Struct, frozen=True, forbid_unknown_fields=True):
    action: Action
    refs: RefList


class ActionResult(Struct, frozen=True):
    ref: str
    ok: bool
    detail: str


class Scale(Struct, frozen=True, forbid_unknown_fields=True):
    instances: Instances


class Decision(Struct, frozen=True, forbid_unknown_fields=True):
    """A person's word on unsettled work: it is this `job`, or to `resubmit` or `abandon` it."""

    choice: Literal["job", "resubmit", "abandon"]
    job: str | None = None


def work_number(ref: str) -> int | None:
    return int(ref[1:]) if re.fullmatch(r"w[1-9]\d{0,14}", ref, re.ASCII) else None


def split_ref(ref: str) -> tuple[str, str]:
    cluster, _, job = ref.partition(":")
    if not (cluster and job):
        raise Invalid(f"{ref!r} is not a reference; write CLUSTER:ID, or a work id such as w12")
    return cluster, job
