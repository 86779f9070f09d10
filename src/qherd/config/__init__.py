"""`config.toml` as typed settings."""

import re
import tomllib
import unicodedata
from collections.abc import Set
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, Struct

from qherd.config.alerts import AlertRule, alert_rule
from qherd.config.server import ServerSettings, server_settings
from qherd.config.sources import PilotNodes, source_settings
from qherd.config.store import StoreSettings, store_settings
from qherd.config.values import Duration, Size, Text, convert
from qherd.model.classes import Placement, Policy, SchedulingClass, resolve_classes
from qherd.model.cluster import LOCAL
from qherd.model.errors import Invalid

LARGEST_FILE = 1 << 20
LONGEST_TABLE_NAME = 64
WIDEST_FANOUT = 256
NO_SCHEDULER = "none"
SchedulerName = Literal["slurm", "pbs", "torque", "gridengine", "lsf", "none"]


class ClusterSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    ssh: Text | None = None
    ssh_config: Text | None = None
    credential: Text | None = None
    reuse_only: bool = False
    scheduler: SchedulerName | None = None
    setup: str | None = None
    commands: dict[str, Text] = {}
    interval: Duration | None = None
    """Null is a minute, stretched if polls are slow."""
    timeout: Duration = Duration(60)
    queues: tuple[Text, ...] | None = None
    scope: Literal["auto", "all", "mine"] = "auto"
    listing: Literal["full", "light"] = "full"
    max_jobs: Annotated[int, Meta(ge=1)] | None = None
    workdir: Text | None = None
    staging: Text = "~/.qherd/staging"
    cpus: Annotated[int, Meta(ge=1)] | None = None
    memory: Size | None = None
    share_quantum: Size = Size(1 << 30)
    hosts: Text | tuple[Text, ...] = ()
    inventory: Text | None = None
    domain: Text | None = None
    probe: Literal["off", "ssh", "agent"] = "off"
    fanout: Annotated[int, Meta(ge=1, le=WIDEST_FANOUT)] = 32
    heartbeat: Duration = Duration(30)
    aliens: bool = True
    """Unless set, it is off where processes are not expected to belong to jobs."""
    uid_min: Annotated[int, Meta(ge=0)] | None = None
    exempt_users: tuple[Text, ...] = ()
    exempt_commands: tuple[Text, ...] = ()


class Retention(Struct, frozen=True, forbid_unknown_fields=True):
    events: Duration = Duration(7 * 86_400)
    history: Duration = Duration(90 * 86_400)
    audit: Duration = Duration(365 * 86_400)


class DriverSettings(Struct, frozen=True, forbid_unknown_fields=True):
    reservation: Size = Size(2 << 30)
    slice: Size = Size(400 << 20)
    spare: Annotated[int, Meta(ge=0, le=100)] = 3
    time: Duration = Duration(12 * 3600)


class _ClassTable(Struct, frozen=True, forbid_unknown_fields=True):
    parent: Text | None = None
    abstract: bool = False
    default: bool = False
    policy: Policy | None = None
    priority: int | None = None
    weight: Annotated[int, Meta(ge=1, le=10**9)] | None = None
    preemptable: bool | None = None
    users: tuple[Text, ...] | None = None
    max_cpus: Annotated[int, Meta(ge=1)] | None = None
    max_memory: Size | None = None
    max_user_cpus: Annotated[int, Meta(ge=1)] | None = None
    max_user_memory: Size | None = None
    clusters: dict[str, Placement] | None = None


class Settings(Struct, frozen=True):
    sources: dict[str, dict[str, Any]]
    """Checked tables, for `source_settings`."""
    classes: dict[str, SchedulingClass]
    drivers: DriverSettings
    clusters: dict[str, ClusterSettings]
    """Always has `local`."""
    defaults: ClusterSettings
    retention: Retention
    alerts: dict[str, AlertRule]
    store: StoreSettings
    server: ServerSettings


class _File(Struct, forbid_unknown_fields=True):
    sources: dict[str, Any] = {}
    classes: dict[str, Any] = {}
    drivers: dict[str, Any] = {}
    defaults: dict[str, Any] = {}
    clusters: dict[str, Any] = {}
    retention: dict[str, Any] = {}
    alerts: dict[str, Any] = {}
    store: dict[str, Any] = {}
    server: dict[str, Any] = {}


_LOCAL_ONLY = {"cpus", "memory"}
_ALIEN_KEYS = {"aliens", "uid_min", "exempt_users", "exempt_commands"}
_LOCAL_KEYS = _LOCAL_ONLY | _ALIEN_KEYS | {"interval", "max_jobs", "share_quantum", "heartbeat"}
_SHORTEST_HEARTBEAT = 0.1


def read_config(path: Path) -> str:
    """A missing file is an empty one."""
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise Invalid(f"{path} is larger than the limit of {LARGEST_FILE >> 20} MB")
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        return ""
    except UnicodeDecodeError as error:
        raise Invalid(f"{path} is not UTF-8 text ({error}); save it as UTF-8") from error
    except OSError as error:
        raise Invalid(f"cannot read {path}: {error.strerror}") from error


def load_settings(path: Path) -> Settings:
    text = read_config(path)
    try:
        return parse_settings(text)
    except Invalid as error:
        raise Invalid(f"{path}: {error}") from error


def parse_settings(text: str) -> Settings:
    if len(text.encode()) > LARGEST_FILE:
        raise Invalid(f"the configuration would pass the limit of {LARGEST_FILE >> 20} MB")
    try:
        file = convert(tomllib.loads(text), _File, "")
    except tomllib.TOMLDecodeError as error:
        raise Invalid(f"not valid TOML: {error}{_odd_character(text, str(error))}") from error
    defaults = convert(file.defaults, ClusterSettings, "defaults")
    tables = {LOCAL: {}, **file.clusters}
    drivers = convert(file.drivers, DriverSettings, "drivers")
    if drivers.slice > drivers.reservation:
        raise Invalid("drivers.slice: a slice cannot be larger than a reservation")
    # With no cluster configured, a scheduler on this machine goes by its own name.
    known = {*tables, *(get_args(SchedulerName) if tables.keys() == {LOCAL} else ())}
    for name, table in file.sources.items():
        _check_source(name, table, known)
    for name in file.alerts:
        _check_name(name, "rule")
    return Settings(
        sources=file.sources,
        classes=resolve_classes(
            {name: _class(name, table) for name, table in file.classes.items()}
        ),
        drivers=drivers,
        clusters={name: _cluster(name, table, file.defaults) for name, table in tables.items()},
        defaults=msgspec.structs.replace(defaults, ssh=None),
        retention=convert(file.retention, Retention, "retention"),
        alerts={name: alert_rule(name, table, known) for name, table in file.alerts.items()},
        store=store_settings(file.store),
        server=server_settings(file.server),
    )


def _odd_character(text: str, fault: str) -> str:
    """Text pasted from a page brings curly quotes and spaces that look like plain ones."""
    if place := re.search(r"line (\d+), column (\d+)", fault):
        found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
        if found == "`":
            return ", where there is a backtick, as in a Markdown fence"
        if not found.isascii():
            return f", where there is a {unicodedata.name(found, ascii(found)).lower()}"
    return ""


def _class(name: str, table: Any) -> dict[str, Any]:
    """Only the keys that the table gives, since the rest are inherited."""
    given = convert(table, _ClassTable, f"classes.{name}")
    values = {key: getattr(given, key) for key in table}
    return {key: int(value) if isinstance(value, Size) else value for key, value in values.items()}


def _check_source(name: str, table: Any, clusters: Set[str]) -> None:
    _check_name(name, "source")
    source = source_settings(name, table)
    named = {"watch": source.watch}
    if isinstance(source.infrastructure, PilotNodes):
        named["infrastructure.cluster"] = source.infrastructure.cluster
    for key, cluster in named.items():
        if cluster not in clusters:
            raise Invalid(
                f"sources.{name}.{key}: it needs the cluster {cluster!r}, and there is none"
            )


def _check_name(name: str, what: str) -> None:
    if not re.fullmatch(r"\w[\w.-]*", name) or len(name) > LONGEST_TABLE_NAME or name == "any":
        raise Invalid(
            f"{name!r} cannot name a {what}: use up to {LONGEST_TABLE_NAME} letters, digits, "
            "'_', '.' and '-', and not the word 'any'"
        )


def _cluster(name: str, table: Any, defaults: dict[str, Any]) -> ClusterSettings:
    where = f"clusters.{name}"
    _check_name(name, "cluster")
    if not isinstance(table, dict):
        raise Invalid(f"{where}: expected a table, written [{where}]")
    if name == LOCAL:
        defaults = {key: value for key, value in defaults.items() if key in _LOCAL_KEYS}
    if "hosts" in table:
        defaults = defaults | {"scheduler": NO_SCHEDULER}
    keys = defaults | table
    is_for_jobs = name != LOCAL and keys.get("scheduler") != NO_SCHEDULER
    settings = convert({"aliens": is_for_jobs} | keys, ClusterSettings, where)
    if settings.heartbeat < _SHORTEST_HEARTBEAT:
        raise Invalid(f"{where}.heartbeat: it must be at least 100ms")
    if name == LOCAL and (misplaced := table.keys() - _LOCAL_KEYS):
        raise Invalid(f"{where}.{min(misplaced)}: the embedded cluster has no such setting")
    if name != LOCAL and (misplaced := table.keys() & _LOCAL_ONLY):
        raise Invalid(f"{where}.{min(misplaced)}: only the cluster `local` has this setting")
    if settings.ssh and not re.fullmatch(r"[^\s\x00-\x1f-][^\s\x00-\x1f]*", settings.ssh):
        raise Invalid(
            f"{where}.ssh: {settings.ssh!r} is not one destination; write an alias, user@host "
            "or ssh://user@host:port, and put options in your SSH configuration"
        )
    return settings
