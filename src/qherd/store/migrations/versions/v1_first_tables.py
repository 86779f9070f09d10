"""The first tables."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Index, Integer, LargeBinary, Text, text

revision = "1"
down_revision = None


def _if_set(column: str) -> dict[str, Any]:
    return dict.fromkeys(("sqlite_where", "postgresql_where"), text(f"{column} IS NOT NULL"))


def upgrade() -> None:
    row_id = BigInteger().with_variant(Integer(), "sqlite")
    label = Text().with_variant(Text(collation="C"), "postgresql")
    op.create_table(
        "records",
        *(Column(name, label, primary_key=True) for name in ("cluster", "kind", "key")),
        Column("body", LargeBinary, nullable=False),
    )
    op.create_table(
        "events",
        Column("seq", row_id, primary_key=True, autoincrement=False),
        Column("at", Double, nullable=False),
        Column("kind", label, nullable=False),
        Column("cluster", label),
        Column("body", LargeBinary, nullable=False),
        Index("events_in_brief", "seq", "kind", "cluster"),
    )
    listed = ("at", "cluster", "id", "submitted_at", "state", "queue")
    op.create_table(
        "ended_jobs",
        *(Column(name, label, primary_key=True) for name in ("cluster", "id")),
        Column("submitted_at", Double, primary_key=True),
        Column("at", Double, nullable=False),
        *(Column(name, label) for name in ("parent", "queue")),
        *(Column(name, label, nullable=False) for name in ("user", "state")),
        Column("owner", label),
        Column("body", LargeBinary, nullable=False),
        Index("ended_jobs_by_time", *listed),
        Index("ended_jobs_by_user", "user", *listed),
        Index("ended_jobs_by_owner", "owner", *listed, **_if_set("owner")),
        Index("ended_jobs_by_parent", "parent", **_if_set("parent")),
    )
    op.create_table(
        "queue_samples",
        Column("at", Double, primary_key=True),
        *(Column(name, label, primary_key=True) for name in ("cluster", "queue")),
        Column("body", LargeBinary, nullable=False),
    )
    op.create_table(
        "work",
        Column("number", row_id, primary_key=True, autoincrement=False),
        *(Column(name, label, nullable=False) for name in ("kind", "owner", "state")),
        *(Column(name, label) for name in ("key", "cluster", "job")),
        Column("ended_at", Double),
        Column("body", LargeBinary, nullable=False),
        Column("private", LargeBinary),
        Index("work_by_key", "key", "owner", unique=True),
        Index("work_by_end", "ended_at"),
        Index("work_by_job", "cluster", "job"),
        Index("work_by_kind", "kind", "number"),
    )
    op.create_table(
        "sources",
        Column("name", label, primary_key=True),
        Column("body", LargeBinary, nullable=False),
    )
