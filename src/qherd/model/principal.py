"""Who is asking."""

from enum import StrEnum

from msgspec import Struct


class Role(StrEnum):
    ADMINISTRATOR = "administrator"
    AGENT = "agent"
    """May only send heartbeats, for the cluster that is its name."""


class Principal(Struct, frozen=True):
    name: str
    role: Role
