"""What a caller asks to have run, and what a scheduler makes of it."""

from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta, Struct

LARGEST_SCRIPT = 4 << 20
Count = Annotated[int, Meta(ge=1, le=10**9)]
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


class Request(Options, frozen=True, kw_only=True, omit_defaults=True):
    """Give exactly one of `command`, `script`, `script_base64` and `script_path`."""

    command: tuple[str, ...] | None = None
    script: str | None = None
    script_base64: bytes | None = None
    """For a script that is not UTF-8."""
    script_path: str | None = None
    """A script that is already on the cluster."""
    script_name: str | None = None
    """The file name, from which most schedulers take the job's default name."""
    clusters: tuple[str, ...] = ()
    """Names to choose among, or `any`."""
    queues: tuple[str, ...] = ()
    """Names to choose among; `queue` names just one."""
    after: tuple[str, ...] = ()
    """References that must complete successfully first."""
    after_any: tuple[str, ...] = ()
    """References that must end first, in any way."""
    env: dict[str, str] = {}
    chdir: str | None = None
    native: tuple[str, ...] = ()
    """Arguments for the scheduler's submit command, passed as they are."""
    inputs: str | None = None
    """The id of an upload, which is unpacked in the working directory before submitting."""
    overwrite: bool = False
    outputs: tuple[str, ...] = ()
    retries: Annotated[int, Meta(ge=0, le=1000)] = 0
    key: str | None = None
    caller: Caller | None = None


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
