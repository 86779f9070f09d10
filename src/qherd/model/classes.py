"""Scheduling classes, and how they follow from the configuration."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any

from msgspec import Struct

from qherd.model.errors import Invalid


class Policy(StrEnum):
    FAIR_SHARE = "fair_share"
    FIXED_SHARE = "fixed_share"
    RESERVE = "reserve"


POLICY_OF_KIND = {
    "job": Policy.FAIR_SHARE,
    "service": Policy.FIXED_SHARE,
    "reservation": Policy.RESERVE,
}


class Placement(Struct, frozen=True, forbid_unknown_fields=True):
    """What a class means on one cluster, for work that does not say otherwise."""

    queue: str | None = None
    qos: str | None = None
    account: str | None = None


class SchedulingClass(Struct, frozen=True, kw_only=True):
    name: str
    policy: Policy = Policy.FAIR_SHARE
    priority: int = 10
    """Lower numbers go first."""
    weight: int = 100
    default: bool = False
    preemptable: bool = False
    users: tuple[str, ...] | None = None
    max_cpus: int | None = None
    """On each cluster, as are the other caps."""
    max_memory: int | None = None
    max_user_cpus: int | None = None
    max_user_memory: int | None = None
    clusters: dict[str, Placement] = {}


class ClassUse(SchedulingClass, frozen=True, kw_only=True):
    """A class, with how many of its jobs wait and run, and what they ask for."""

    waiting: int = 0
    waiting_cpus: int = 0
    running: int = 0
    running_cpus: int = 0
    running_memory: int = 0


_PRIORITIES = {Policy.FAIR_SHARE: 10, Policy.FIXED_SHARE: 5, Policy.RESERVE: 1}
_SHIPPED: dict[str, dict[str, Any]] = {
    "background": {"weight": 1},
    "low": {"weight": 50},
    "normal": {"weight": 100},
    "high": {"weight": 200},
    "urgent": {"weight": 400},
    "fixed": {"policy": Policy.FIXED_SHARE},
    "reserve": {"policy": Policy.RESERVE},
}
_SHIPPED_DEFAULTS = ("normal", "fixed", "reserve")
_NOT_INHERITED = ("parent", "abstract", "default")


def resolve_classes(given: Mapping[str, dict[str, Any]]) -> dict[str, SchedulingClass]:
    """The classes that take work. A table with a shipped name changes that class."""
    tables: dict[str, dict[str, Any]] = {name: {} for name in _SHIPPED}
    tables.update(given)
    classes: dict[str, dict[str, Any]] = {}
    for name, table in tables.items():
        keys = _inherited(name, tables, ())
        if table.get("abstract") and table.get("default"):
            raise Invalid(
                f"classes.{name}: an abstract class takes no work, so cannot be a default"
            )
        if not table.get("abstract"):
            policy = keys.setdefault("policy", Policy.FAIR_SHARE)
            keys.setdefault("priority", _PRIORITIES[policy])
            if keys.get("preemptable") and policy is not Policy.FAIR_SHARE:
                raise Invalid(f"classes.{name}.preemptable: only fair-share work is preempted")
            classes[name] = keys
    defaults = set()
    for policy in {keys["policy"] for keys in classes.values()}:
        members = [name for name, keys in classes.items() if keys["policy"] is policy]
        chosen = [name for name in members if tables[name].get("default")] or [
            name for name in members if name in _SHIPPED_DEFAULTS and "default" not in tables[name]
        ]
        if len(chosen) != 1:
            found = " and ".join(chosen) or "none"
            raise Invalid(f"classes: {policy} needs exactly one default class, but has {found}")
        defaults.update(chosen)
    first_at: dict[int, str] = {}
    for name, keys in classes.items():
        other = first_at.setdefault(keys["priority"], name)
        if classes[other]["policy"] is not keys["policy"]:
            raise Invalid(
                f"classes.{name}.priority: {other} has {keys['priority']} too, with another policy"
            )
    return {
        n: SchedulingClass(name=n, default=n in defaults, **keys) for n, keys in classes.items()
    }


def _inherited(
    name: str, tables: Mapping[str, dict[str, Any]], below: tuple[str, ...]
) -> dict[str, Any]:
    if name in below:
        raise Invalid(f"classes.{name}.parent: {' > '.join((*below, name))} is a cycle")
    table, above = tables[name], {}
    if parent := table.get("parent"):
        if parent not in tables:
            raise Invalid(f"classes.{name}.parent: there is no class {parent!r}")
        above = _inherited(parent, tables, (*below, name))
    own = {key: value for key, value in table.items() if key not in _NOT_INHERITED}
    placements = above.get("clusters", {}) | own.get("clusters", {})
    return above | _SHIPPED.get(name, {}) | own | {"clusters": placements}


def class_for(
    classes: Mapping[str, SchedulingClass], kind: str, named: str | None, user: str | None
) -> SchedulingClass:
    """With no user, as for qherd's own reservations, a class's `users` does not apply."""
    policy = POLICY_OF_KIND[kind]
    fitting = {name: c for name, c in classes.items() if c.policy is policy}
    name = next((c.name for c in fitting.values() if c.default), "") if named is None else named
    if name not in fitting:
        fault = (
            f"the class {name} is {classes[name].policy}"
            if name in classes
            else f"there is no class {name!r}"
        )
        raise Invalid(
            f"{fault}; a {kind} takes one of: {', '.join(fitting) or 'none is configured'}"
        )
    if user is not None and (users := fitting[name].users) is not None and user not in users:
        open_to = [c.name for c in fitting.values() if c.users is None or user in c.users]
        raise Invalid(f"{user} may not use the class {name}; the choices are: {', '.join(open_to)}")
    return fitting[name]


class Share(Struct, frozen=True):
    """On what terms one piece of work competes with the rest."""

    class_: SchedulingClass
    user: str
    preemptable: bool = False
    memory_only: bool = False
    """On this machine it takes no core."""
