"""The settings of a node source."""

from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from msgspec import Meta, Struct, field

from qherd.config.values import Duration, Size, Text, convert
from qherd.model.units import now

MOST_NODES = 100_000
Positive = Annotated[int, Meta(ge=1, le=MOST_NODES)]
Argv = Annotated[tuple[str, ...], Meta(min_length=1)]


class _Kind(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag_field="kind"):
    pass


class _Bounds(_Kind, frozen=True, kw_only=True):
    max: Annotated[int, Meta(ge=0, le=MOST_NODES)]
    min: Annotated[int, Meta(ge=0)] = 0

    def __post_init__(self) -> None:
        if self.min > self.max:
            raise ValueError("min is more than max")


class LoadKeys(_Bounds, frozen=True, kw_only=True):
    idle: Duration = Duration(300)
    jobs_per_node: Positive | None = None


class LoadPolicy(LoadKeys, frozen=True, tag="load"):
    pass


class IdlePolicy(_Bounds, frozen=True, kw_only=True, tag="release_when_idle"):
    idle: Duration = Duration(300)


class CronPolicy(LoadKeys, frozen=True, kw_only=True, tag="cron"):
    start: str
    end: str
    timezone: str = "UTC"
    inside: Literal["all", "load"] = "all"
    outside: Literal["none", "load"] = "none"

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            ZoneInfo(self.timezone)
        except (KeyError, OSError, ValueError):
            raise ValueError(
                f"{self.timezone!r} is not a time zone, such as Europe/Berlin"
            ) from None
        for text in (self.start, self.end):
            try:
                CronSim(text, now())
            except CronSimError as error:
                raise ValueError(f"{text!r} is not a cron time: {error}") from None


class StaticPolicy(_Bounds, frozen=True, tag="static"):
    pass


class PaidPolicy(LoadKeys, frozen=True, kw_only=True, tag="paid_period"):
    period: Duration = Duration(3600)
    margin: Duration = Duration(300)


class PythonPolicy(_Bounds, frozen=True, kw_only=True, tag="python"):
    class_: Text = field(name="class")
    options: dict[str, Any] = {}


class _StartAndStop(_Kind, frozen=True, kw_only=True):
    start: Argv
    stop: Argv
    timeout: Duration = Duration(600)


class CommandNodes(_StartAndStop, frozen=True, tag="command"):
    pass


class HostNodes(_StartAndStop, frozen=True, kw_only=True, tag="hosts"):
    hosts: Annotated[tuple[Text, ...], Meta(min_length=1)]
    ssh_config: Text | None = None


class _Job(_Kind, frozen=True, kw_only=True):
    command: Argv
    env: dict[str, str] = {}


class ProcessNodes(_Job, frozen=True, tag="process"):
    pass


class PilotNodes(_Job, frozen=True, kw_only=True, tag="pilot"):
    cluster: Text
    queue: Text | None = None
    account: Text | None = None
    cpus: Positive | None = None
    gpus: Positive | None = None
    memory: Size | None = None
    time: Duration | None = None


class _NodeKeys(Struct, frozen=True, forbid_unknown_fields=True):
    cpus: Positive
    gpus: Annotated[int, Meta(ge=0)] = 0
    memory: Size | None = None


PolicySettings = LoadPolicy | IdlePolicy | CronPolicy | StaticPolicy | PaidPolicy | PythonPolicy


class SourceSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    watch: Text
    policy: PolicySettings
    infrastructure: CommandNodes | HostNodes | ProcessNodes | PilotNodes
    queues: tuple[Text, ...] | None = None
    names: Annotated[str, Meta(pattern=r"^[\w.-]*\{number\}[\w.-]*$")] | None = None
    node: _NodeKeys | None = None
    step: Positive = 10
    cooldown: Duration = Duration(30)
    starts_per_hour: Positive | None = None
    boot_timeout: Duration = Duration(600)
    max_failures: Positive = 5
    dry_run: bool = False

    @property
    def hourly_starts(self) -> int:
        return self.starts_per_hour or max(4 * self.policy.max, 10)


def source_settings(name: str, table: dict[str, Any]) -> SourceSettings:
    return convert(table, SourceSettings, f"sources.{name}")
