"""The kinds of value in the configuration, and errors that name the key."""

import re
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from qherd.model.errors import Invalid
from qherd.model.units import parse_duration, parse_size

Text = Annotated[str, Meta(min_length=1)]
Table = TypeVar("Table", bound=Struct)


class Duration(float):
    """Seconds."""


class Size(int):
    """Bytes."""


def convert(table: dict[str, Any], kind: type[Table], where: str) -> Table:
    try:
        return msgspec.convert(table, kind, dec_hook=_quantity)
    except msgspec.ValidationError as error:
        cause, _, path = str(error).partition(" - at `$")
        if unknown := re.fullmatch("Object contains unknown field `(.*)`", cause, re.DOTALL):
            keys = "" if path else f"; the keys here are {', '.join(kind.__struct_encode_fields__)}"
            path, cause = f"{path.rstrip('`')}.{unknown[1]}", f"unknown key{keys}"
        raise Invalid(f"{(where + path.rstrip('`')).lstrip('.')}: {cause}") from error


def _quantity(kind: type, value: object) -> object:
    if kind is Duration:
        return Duration(parse_duration(str(value)))
    if not (size := parse_size(str(value))):
        raise Invalid("the size must be more than zero")
    return Size(size)
