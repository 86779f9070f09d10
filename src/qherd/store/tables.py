"""The schema. Each `body` is a record's JSON; other columns are to select by. Times are epochs."""

from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

metadata = MetaData()
# SQLite keeps a table in the order of its key only if that is declared as INTEGER.
ROW_ID = BigInteger().with_variant(Integer(), "sqlite")

records = Table(
    "records",
    metadata,
    Column("cluster", Text, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("body", LargeBinary, nullable=False),
)

events = Table(
    "events",
    metadata,
    Column("seq", ROW_ID, primary_key=True, autoincrement=False),
    Column("at", Double, nullable=False),
    Column("kind", Text, nullable=False),
    Column("cluster", Text),
    Column("body", LargeBinary, nullable=False),
)

ended_jobs = Table(
    "ended_jobs",
    metadata,
    Column("cluster", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("submitted_at", Double, primary_key=True),
    Column("at", Double, nullable=False),
    Column("parent", Text),
    Column("user", Text, nullable=False),
    Column("queue", Text),
    Column("state", Text, nullable=False),
    Column("body", LargeBinary, nullable=False),
    Index("ended_jobs_by_time", "at"),
    Index("ended_jobs_by_user", "user", "at"),
    Index("ended_jobs_by_parent", "cluster", "parent"),
)

queue_samples = Table(
    "queue_samples",
    metadata,
    Column("at", Double, primary_key=True),
    Column("cluster", Text, primary_key=True),
    Column("queue", Text, primary_key=True),
    Column("body", LargeBinary, nullable=False),
)

work = Table(
    "work",
    metadata,
    Column("number", ROW_ID, primary_key=True, autoincrement=False),
    Column("owner", Text, nullable=False),
    Column("key", Text),
    Column("cluster", Text),
    Column("state", Text, nullable=False),
    Column("ended_at", Double),
    Column("body", LargeBinary, nullable=False),
    Column("private", LargeBinary),
    Index("work_by_key", "key", "owner", unique=True),
    Index("work_by_end", "ended_at"),
)

sources = Table(
    "sources",
    metadata,
    Column("name", Text, primary_key=True),
    Column("body", LargeBinary, nullable=False),
)
