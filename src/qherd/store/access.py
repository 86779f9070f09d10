"""Tokens and sessions, each under its digest, and the audit log."""

from collections.abc import Collection, Sequence
from datetime import datetime

from msgspec import Struct
from msgspec.json import decode, encode
from sqlalchemy import Column, Connection, Double, Index, LargeBinary, Table, Text, func, select

from qherd.model.access import AuditEntry, Token
from qherd.store.reader import Page
from qherd.store.tables import ROW_ID, Label, metadata
from qherd.store.writer import upsert

tokens = Table(
    "tokens",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("body", LargeBinary, nullable=False),
)

audit = Table(
    "audit",
    metadata,
    Column("number", ROW_ID, primary_key=True, autoincrement=False),
    Column("at", Double, nullable=False),
    Column("who", Label, nullable=False),
    Column("body", LargeBinary, nullable=False),
    Index("audit_by_time", "at"),
)


class Pass(Struct, frozen=True):
    """What a secret opens."""

    digest: str
    token: Token
    parent: str | None = None
    """For a session, the digest of the token that it stands in for."""


def load_passes(connection: Connection) -> list[Pass]:
    return [decode(body, type=Pass) for body in connection.scalars(select(tokens.c.body))]


def change_passes(connection: Connection, added: Sequence[Pass], removed: Collection[str]) -> None:
    connection.execute(tokens.delete().where(tokens.c.digest.in_(removed)))
    upsert(connection, tokens, ({"digest": new.digest, "body": encode(new)} for new in added))


def last_audit_number(connection: Connection) -> int:
    return connection.scalar(select(func.max(audit.c.number))) or 0


def save_audit_entry(connection: Connection, entry: AuditEntry) -> None:
    row = {"number": entry.number, "at": entry.at.timestamp(), "who": entry.who}
    upsert(connection, audit, [row | {"body": encode(entry)}])


def audit_entries(
    connection: Connection, page: Page, who: Sequence[str], since: datetime | None
) -> list[AuditEntry]:
    """The newest first."""
    query = select(audit.c.body).order_by(audit.c.number.desc())
    query = query.where(audit.c.who.in_(who)) if who else query
    query = query.where(audit.c.at >= since.timestamp()) if since else query
    bodies = connection.scalars(query.limit(page.limit).offset(page.offset))
    return [decode(body, type=AuditEntry) for body in bodies]


def prune_audit(connection: Connection, horizon: float) -> None:
    """The newest entry stays, so that no number is used twice."""
    newest = last_audit_number(connection)
    connection.execute(audit.delete().where(audit.c.at < horizon, audit.c.number < newest))
