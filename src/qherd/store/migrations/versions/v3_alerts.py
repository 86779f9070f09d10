"""Tables for alerts."""

from alembic import op
from sqlalchemy import Column, Integer, LargeBinary, Text

revision = "3"
down_revision = "2"


def upgrade() -> None:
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
