"""Who is asking."""

from enum import StrEnum

from msgspec import Struct


class Role(StrEnum):
    ADMINISTRATOR = "administrator"


class Principal(Struct, frozen=True):
    name: str
    role: Role
