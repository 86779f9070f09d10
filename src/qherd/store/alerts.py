"""The place of alerts in the event log, and what is owed to each target."""

from collections.abc import Collection

from msgspec.json import decode, encode
from sqlalchemy import Column, Connection, Integer, LargeBinary, Table, Text, delete, select

from qherd.model.alert import Bookmark, Outbox
from qherd.store.tables import metadata
from qherd.store.writer import upsert

bookmarks = Table(
    "alert_bookmark",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("body", LargeBinary, nullable=False),
)

outboxes = Table(
    "alert_outboxes",
    metadata,
    Column("rule", Text, primary_key=True),
    Column("target", Text, primary_key=True),
    Column("body", LargeBinary, nullable=False),
)


def load(connection: Connection) -> tuple[Bookmark | None, list[Outbox]]:
    body = connection.scalar(select(bookmarks.c.body))
    stored = [decode(row, type=Outbox) for row in connection.scalars(select(outboxes.c.body))]
    return decode(body, type=Bookmark) if body else None, stored


def save(
    connection: Connection,
    bookmark: Bookmark | None,
    changed: Collection[Outbox],
    removed: Collection[tuple[str, str]],
) -> None:
    if bookmark:
        upsert(connection, bookmarks, [{"id": 1, "body": encode(bookmark)}])
    rows = ({"rule": o.rule, "target": o.delivery.target, "body": encode(o)} for o in changed)
    upsert(connection, outboxes, rows)
    for rule, target in removed:
        connection.execute(
            delete(outboxes).where(outboxes.c.rule == rule, outboxes.c.target == target)
        )
