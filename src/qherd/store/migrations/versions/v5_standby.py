"""Tables for servers that take over from each other."""

from alembic import op
from sqlalchemy import BigInteger, Column, LargeBinary, Text

revision = "5"
down_revision = "4"


def upgrade() -> None:
    label = Text().with_variant(Text(collation="C"), "postgresql")
    counters = op.create_table(
        "counters",
        Column("name", label, primary_key=True),
        Column("value", BigInteger, nullable=False),
    )
    op.bulk_insert(counters, [{"name": name, "value": 0} for name in ("epoch", "event", "work")])
    op.create_table(
        "homes",
        Column("mark", label, primary_key=True),
        Column("body", LargeBinary, nullable=False),
    )
