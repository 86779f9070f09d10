"""The table of credentials. Only the master key, which is kept elsewhere, opens `sealed`."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import json
from sqlalchemy import Column, Connection, LargeBinary, Table, Text, delete, select

from qherd.model.credential import Credential
from qherd.store.tables import metadata
from qherd.store.writer import upsert

credentials = Table(
    "credentials",
    metadata,
    Column("name", Text, primary_key=True),
    Column("body", LargeBinary, nullable=False),
    Column("sealed", LargeBinary, nullable=False),
)


class Stored(NamedTuple):
    credential: Credential
    sealed: bytes


def load_credentials(connection: Connection) -> dict[str, Stored]:
    return {
        row.name: Stored(json.decode(row.body, type=Credential), row.sealed)
        for row in connection.execute(select(credentials))
    }


def save_credentials(connection: Connection, changed: Iterable[Stored]) -> None:
    rows = ({"name": c.name, "body": json.encode(c), "sealed": sealed} for c, sealed in changed)
    upsert(connection, credentials, rows)


def delete_credential(connection: Connection, name: str) -> None:
    connection.execute(delete(credentials).where(credentials.c.name == name))
