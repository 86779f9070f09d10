"""The schema. Each `body` is a record's JSON; other columns are to select by. Times are epochs."""

from hashlib import sha256
from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    Dialect,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    text,
)

metadata = MetaData()
# SQLite keeps a table in the order of its key only if that is declared as INTEGER.
ROW_ID = BigInteger().with_variant(Integer(), "sqlite")
_LONGEST_LABEL = 120


def label(words: str) -> str:
    """PostgreSQL holds no NUL and indexes no long text, so a digest stands in for either."""
    if len(words) <= _LONGEST_LABEL and "\0" not in words:
        return words
    return sha256(words.encode(errors="surrogatepass")).hexdigest()


class Label(TypeDecorator[str]):
    """Text to select by, which sorts alike in both databases. Read the value from the `body`."""

    impl = Text
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> Text:
        return Text(collation="C" if dialect.name == "postgresql" else None)

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and label(value)


def _if_set(column: str) -> dict[str, Any]:
    return dict.fromkeys(("sqlite_where", "postgresql_where"), text(f"{column} IS NOT NULL"))


records = Table(
    "records",
    metadata,
    Column("cluster", Label, primary_key=True),
    Column("kind", Label, primary_key=True),
    Column("key", Label, primary_key=True),
    Column("body", LargeBinary, nullable=False),
)

events = Table(
    "events",
    metadata,
    Column("seq", ROW_ID, primary_key=True, autoincrement=False),
    Column("at", Double, nullable=False),
    Column("kind", Label, nullable=False),
    Column("cluster", Label),
    Column("body", LargeBinary, nullable=False),
    Index("events_in_brief", "seq", "kind", "cluster"),
)

HISTORY_ORDER = ("at", "cluster", "id", "submitted_at")
"""Jobs that ended in the same second must keep their order from one page to the next."""
# With the filters in the index, rows that are passed over are never read.
_LISTED = (*HISTORY_ORDER, "state", "queue")

ended_jobs = Table(
    "ended_jobs",
    metadata,
    Column("cluster", Label, primary_key=True),
    Column("id", Label, primary_key=True),
    Column("submitted_at", Double, primary_key=True),
    Column("at", Double, nullable=False),
    Column("parent", Label),
    Column("user", Label, nullable=False),
    Column("queue", Label),
    Column("state", Label, nullable=False),
    Column("owner", Label, info={"is_kept": True}),
    Column("body", LargeBinary, nullable=False),
    Index("ended_jobs_by_time", *_LISTED),
    Index("ended_jobs_by_user", "user", *_LISTED),
    Index("ended_jobs_by_owner", "owner", *_LISTED, **_if_set("owner")),
    Index("ended_jobs_by_parent", "parent", **_if_set("parent")),
)

queue_samples = Table(
    "queue_samples",
    metadata,
    Column("at", Double, primary_key=True),
    Column("cluster", Label, primary_key=True),
    Column("queue", Label, primary_key=True),
    Column("body", LargeBinary, nullable=False),
)

work = Table(
    "work",
    metadata,
    Column("number", ROW_ID, primary_key=True, autoincrement=False),
    Column("kind", Label, nullable=False),
    Column("owner", Label, nullable=False),
    Column("key", Label),
    Column("cluster", Label),
    Column("job", Label),
    Column("state", Label, nullable=False),
    Column("ended_at", Double),
    Column("body", LargeBinary, nullable=False),
    Column("private", LargeBinary),
    Index("work_by_key", "key", "owner", unique=True),
    Index("work_by_end", "ended_at"),
    Index("work_by_job", "cluster", "job"),
    Index("work_by_kind", "kind", "number"),
)

sources = Table(
    "sources",
    metadata,
    Column("name", Label, primary_key=True),
    Column("body", LargeBinary, nullable=False),
)

counters = Table(
    "counters",
    metadata,
    Column("name", Label, primary_key=True),
    Column("value", BigInteger, nullable=False),
)
"""The leader's `epoch`, and the last `event` and `work` numbers that a restore has set aside."""

homes = Table(
    "homes",
    metadata,
    Column("mark", Label, primary_key=True),
    Column("body", LargeBinary, nullable=False),
)
