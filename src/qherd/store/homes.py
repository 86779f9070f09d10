"""The homes whose servers have led on this store."""

from msgspec import Struct
from msgspec.json import decode, encode
from sqlalchemy import Connection, select

from qherd.store.tables import homes
from qherd.store.writer import upsert


class KnownHome(Struct, frozen=True, kw_only=True):
    mark: str
    number: int
    """How many had led before it."""
    place: str
    """Its host and directory, for people."""
    led_last: bool = False


def known_homes(connection: Connection) -> list[KnownHome]:
    return [decode(body, type=KnownHome) for body in connection.scalars(select(homes.c.body))]


def save_homes(connection: Connection, changed: list[KnownHome]) -> None:
    upsert(connection, homes, ({"mark": home.mark, "body": encode(home)} for home in changed))
