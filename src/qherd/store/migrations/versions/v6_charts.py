"""What the page's charts and timelines read."""

from alembic import op
from sqlalchemy import Column, Double, Integer, text

from qherd.store.tables import Label

revision = "6"
down_revision = "5"


def upgrade() -> None:
    op.create_table(
        "source_samples",
        Column("source", Label, primary_key=True),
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
