"""What a caller asks to have run, and what a scheduler makes of it."""

from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from qherd.model.classes import Share

LARGEST_SCRIPT = 4 << 20
LARGEST_UPLOAD = 100 << 30
MOST_INPUTS = 1_000_000
TOO_MANY_INPUTS = f"the inputs are more than the limit of {MOST_INPUTS:,} files and directories"
MOST_REQUESTS = 10_000
MOST_ITEMS = 100_000
MOST_INSTANCES = 1000
MOST_WORKERS = 10_000
MOST_RETRIES = 1000
Count = Annotated[int, Meta(ge=1, le=10**9)]
Items = Annotated[tuple[str, ...], Meta(max_length=MOST_ITEMS)]
Instances = Annotated[int, Meta(ge=0, le=MOST_INSTANCES)]
Stream = Literal["stdout", "stderr"]


class Options(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The options that mean the same on every scheduler. Null leaves the choice to the script."""

    name: str | None = None
    queue: str | None = None
    account: str | None = None
    cpus: Count | None = None
    """On each node, as are `gpus` and `memory`."""
    gpus: Count | None = None
    memory: Annotated[int, Meta(ge=1, le=2**60)] | None = None
    nodes: Count | None = None
    time: Count | None = None
    array: str | None = None
    """Task numbers, such as `1-100`."""
    array_limit: Count | None = None
    """The most tasks that run at once."""


def overlaid(under: Options, over: Options) -> Options:
    fields = Options.__struct_fields__
    return Options(**{name: getattr(over, name) or getattr(under, name) for name in fields})


class Caller(Struct, frozen=True, forbid_unknown_fields=True):
    """Where the request was made. A job on the server's own machine inherits both."""

    directory: str
    environment: dict[str, str]


class ServiceSpec(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    instances: Instances = 1
    health: str | None = None
    """Shell text, run beside each instance, that exits 0 while it is healthy."""
    startup: Count = 300
    """Seconds within which the health command must first pass."""
    max_failures: Count = 5


class Workers(Options, frozen=True, kw_only=True):
    count: Annotated[int, Meta(ge=0, le=MOST_WORKERS)]
    command: Items


class DriverSpec(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    slices: Count = 1
    ready: str | None = None
    """Shell text, run beside the driver, that exits 0 once workers may connect."""
    startup: Count = 300
    workers: Workers | None = None


class Request(Options, frozen=True, kw_only=True, omit_defaults=True):
    """Give exactly one of `command`, `script`, `script_base64` and `script_path`, or `reservation`.

    It is an ordinary job unless it has `service`, `reservation`, `driver` or `inside`.
    """

    command: Items | None = None
    script: str | None = None
    script_base64: bytes | None = None
    """For a script that is not UTF-8."""
    script_path: str | None = None
    """A script that is already on the cluster."""
    script_name: str | None = None
    """The file name, from which most schedulers take the job's default name."""
    clusters: Items = ()
    """Names to choose among, or `any`."""
    queues: Items = ()
    """Names to choose among; `queue` names just one."""
    after: Items = ()
    """References that must complete successfully first."""
    after_any: Items = ()
    """References that must end first, in any way."""
    env: dict[str, str] = {}
    chdir: str | None = None
    native: Items = ()
    """Arguments for the scheduler's submit command, passed as they are."""
    inputs: str | None = None
    """The id of an upload, which is unpacked in the working directory before submitting."""
    overwrite: bool = False
    outputs: Items = ()
    retries: Annotated[int, Meta(ge=0, le=MOST_RETRIES)] = 0
    key: str | None = None
    caller: Caller | None = None
    class_: str | None = field(name="class", default=None)
    preemptable: bool = False
    owner: str | None = None
    """Whose share it counts in, for a gateway that submits for others."""
    after_services: Items = ()
    """Names or work ids of services that must be healthy first."""
    service: ServiceSpec | None = None
    reservation: bool = False
    driver: DriverSpec | None = None
    inside: str | None = None
    """The work id of a reservation to run in."""

    @property
    def kind(self) -> Literal["job", "service", "reservation"]:
        return "service" if self.service else "reservation" if self.reservation else "job"

    @property
    def is_step(self) -> bool:
        """It runs inside a reservation, and is no job of the scheduler's."""
        return bool(self.driver or self.inside)


class Submission(Struct, frozen=True, kw_only=True):
    """One attempt at a request, resolved for one cluster."""

    token: str
    """Lower-case hexadecimal, never used twice."""
    script: bytes
    script_name: str
    options: Options
    after: tuple[str, ...] = ()
    """Job ids on this cluster, as is `after_any`."""
    after_any: tuple[str, ...] = ()
    env: dict[str, str] = {}
    chdir: str | None = None
    """Set only if the caller named it, so that it then overrides the script's own."""
    directory: str
    """The absolute directory from which to submit."""
    native: tuple[str, ...] = ()
    inherited: dict[str, str] | None = None
    """The caller's environment, which replaces the account's on this machine."""
    share: Share | None = None


class Verdict(StrEnum):
    ACCEPTED = "accepted"
    REFUSED = "refused"
    FULL = "full"
    """Refused only because a submit limit is reached."""
    NOT_SENT = "not_sent"
    """Provably never reached the scheduler, and now never will."""
    UNCLEAR = "unclear"


class Receipt(Struct, frozen=True):
    verdict: Verdict
    job: str | None = None
    """For an array, the id that its tasks have as their `parent`."""
    words: str = ""
    """What the scheduler said, besides the id."""


class Action(StrEnum):
    CANCEL = "cancel"
    HOLD = "hold"
    RELEASE = "release"
