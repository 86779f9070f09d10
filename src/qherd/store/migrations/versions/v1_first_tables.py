"""The first tables."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Index, Integer, LargeBinary, Text, text

revision = "1"
down_revision = None

_ROW_ID = BigInteger().with_variant(Integer(), "sqlite")
_LABEL = Text().with_variant(Text(collation="C"), "postgresql")


def upgrade() -> None:
    _for_clusters_and_work()
    _for_charts()
    _for_access()
    _for_alerts()
    _for_takeovers()


def _for_clusters_and_work() -> None:
    op.create_table(
        "records",
        *(Column(name, _LABEL, primary_key=True) for name in ("cluster", "kind", "key")),
        Column("body", LargeBinary, nullable=False),
    )
    op.create_table(
        "events",
        Column("seq", _ROW_ID, primary_key=True, autoincrement=False),
        Column("at", Double, nullable=False),
        Column("kind", _LABEL, nullable=False),
        Column("cluster", _LABEL),
        Column("body", LargeBinary, nullable=False),
        Index("events_in_brief", "seq", "kind", "cluster"),
    )
    listed = ("at", "cluster", "id", "submitted_at", "state", "queue")
    op.create_table(
        "ended_jobs",
        *(Column(name, _LABEL, primary_key=True) for name in ("cluster", "id")),
        Column("submitted_at", Double, primary_key=True),
        Column("at", Double, nullable=False),
        *(Column(name, _LABEL) for name in ("parent", "queue")),
        *(Column(name, _LABEL, nullable=False) for name in ("user", "state")),
        Column("owner", _LABEL),
        Column("body", LargeBinary, nullable=False),
        Index("ended_jobs_by_time", *listed),
        Index("ended_jobs_by_user", "user", *listed),
        Index("ended_jobs_by_owner", "owner", *listed, **_if_set("owner")),
        Index("ended_jobs_by_parent", "parent", **_if_set("parent")),
    )
    op.create_table(
        "queue_samples",
        Column("at", Double, primary_key=True),
        *(Column(name, _LABEL, primary_key=True) for name in ("cluster", "queue")),
        Column("body", LargeBinary, nullable=False),
    )
    op.create_table(
        "work",
        Column("number", _ROW_ID, primary_key=True, autoincrement=False),
        *(Column(name, _LABEL, nullable=False) for name in ("kind", "owner", "state")),
        *(Column(name, _LABEL) for name in ("key", "cluster", "job")),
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
        Column("name", _LABEL, primary_key=True),
        Column("body", LargeBinary, nullable=False),
    )


def _for_charts() -> None:
    op.create_table(
        "source_samples",
        Column("source", _LABEL, primary_key=True),
        Column("at", Double, primary_key=True),
        *(Column(name, Integer) for name in ("waiting", "wanted", "nodes", "busy")),
    )
    op.create_index("queue_samples_by_queue", "queue_samples", ["cluster", "queue", "at"])
    op.create_index("ended_jobs_by_queue", "ended_jobs", ["cluster", "queue", "at", "submitted_at"])
    for name, kinds in {
        "events_of_turns": "'job.held', 'job.released', 'job.suspended', 'job.resumed', 'job.requeued'",
        "events_of_status": "'cluster.ok', 'cluster.stale', 'cluster.unreachable', 'cluster.needs_login'",
    }.items():
        only = text(f"kind IN ({kinds})")
        op.create_index(name, "events", ["cluster", "at"], sqlite_where=only, postgresql_where=only)


def _for_access() -> None:
    op.create_table(
        "tokens",
        Column("digest", Text, primary_key=True),
        Column("body", LargeBinary, nullable=False),
    )
    op.create_table(
        "audit",
        Column("number", _ROW_ID, primary_key=True, autoincrement=False),
        Column("at", Double, nullable=False),
        Column("who", _LABEL, nullable=False),
        Column("body", LargeBinary, nullable=False),
        Index("audit_by_time", "at"),
    )
    op.create_table(
        "credentials",
        Column("name", Text, primary_key=True),
        Column("body", LargeBinary, nullable=False),
        Column("sealed", LargeBinary, nullable=False),
    )


def _for_alerts() -> None:
    op.create_table(
        "alert_bookmark",
        Column("id", Integer, primary_key=True, autoincrement=False),
        Column("body", LargeBinary, nullable=False),
    )
    op.create_table(
        "alert_outboxes",
        *(Column(name, Text, primary_key=True) for name in ("rule", "target")),
        Column("body", LargeBinary, nullable=False),
    )


def _for_takeovers() -> None:
    counters = op.create_table(
        "counters",
        Column("name", _LABEL, primary_key=True),
        Column("value", BigInteger, nullable=False),
    )
    op.bulk_insert(counters, [{"name": name, "value": 0} for name in ("epoch", "event", "work")])
    op.create_table(
        "homes",
        Column("mark", _LABEL, primary_key=True),
        Column("body", LargeBinary, nullable=False),
    )


def _if_set(column: str) -> dict[str, Any]:
    return dict.fromkeys(("sqlite_where", "postgresql_where"), text(f"{column} IS NOT NULL"))
