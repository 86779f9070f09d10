"""A job, as a scheduler reports it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from enum import StrEnum

from msgspec import Struct


class JobState(StrEnum):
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


QUEUED = frozenset({JobState.PENDING, JobState.HELD})
STARTED = frozenset({JobState.RUNNING, JobState.FINISHING, JobState.SUSPENDED})
ACTIVE = QUEUED | STARTED | {JobState.UNKNOWN}
ENDED = frozenset(JobState) - ACTIVE
CLOCK_SLACK = timedelta(minutes=5)
"""As far as a controller's clock can be from its login node's before authentication fails."""


class Job(Struct, frozen=True, kw_only=True, gc=False):
    """One row of a queue: a job, a task of an array, or a range of tasks that share a state.

    What the scheduler does not say is null. Sizes are bytes and durations are seconds.
    """

    cluster: str
    id: str
    name: str
    user: str
    queue: str | None = None
    """Several, joined by commas, while the job waits in more than one."""
    state: JobState
    native_state: str | None = None
    reason: str | None = None
    exit_code: int | None = None
    signal: int | None = None
    submitted_at: datetime | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    expected_start_at: datetime | None = None
    deadline_at: datetime | None = None
    """When a running job reaches its time limit."""
    time_limit: int | None = None
    time_left: int | None = None
    """Until `deadline_at`; worked out when the job is served, so adapters leave it null."""
    account: str | None = None
    cpus: int | None = None
    gpus: int | None = None
    memory: int | None = None
    node_count: int | None = None
    nodes: str | None = None
    """The hosts that it runs on, as a node set such as `n[01-04],gpu7`."""
    parent: str | None = None
    """The id that names the whole array or heterogeneous job of which this is a part."""
    array_tasks: str | None = None
    """The task numbers that this row stands for, such as `7` or `8-100`."""
    tasks: int = 1
    serial: str | None = None
    """The scheduler's own number for a task or component, where it differs from `id`."""
    restarts: int = 0
    dependency: str | None = None
    comment: str | None = None
    workdir: str | None = None
    stdout: str | None = None
    stderr: str | None = None

    @property
    def ref(self) -> str:
        return f"{self.cluster}:{self.id}"


class JobDetail(Struct, frozen=True, kw_only=True):
    """What a reference names, summed up: one job, or all the parts of an array."""

    job: Job
    """The part that decides the overall state."""
    states: dict[JobState, int]
    explanation: str | None = None
    """In plain words, why it waits or how it ended."""


def count_states(
    parts: Sequence[Job], others: Mapping[JobState, int] | None = None
) -> dict[JobState, int]:
    """Tasks in each state. The first state is that of the whole."""
    counts = Counter(others)
    for part in parts:
        counts[part.state] += part.tasks
    return {state: counts[state] for state in JobState if counts[state]}


def deciding_part(parts: Sequence[Job]) -> Job:
    """A whole is active while any part is, and has completed only if every part has."""
    state = next(iter(count_states(parts)))
    return next(part for part in parts if part.state is state)
