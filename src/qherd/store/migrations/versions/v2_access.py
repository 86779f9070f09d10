"""Tables for tokens and the audit log."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Index, Integer, LargeBinary, Text

revision = "2"
down_revision = "1"


def upgrade() -> None:
    row_id = BigInteger().with_variant(Integer(), "sqlite")
    op.create_table(
        "tokens",
        Column("digest", Text, primary_key=True),
        Column("body", LargeBinary, nullable=False),
    )
    op.create_table(
        "audit",
        Column("number", row_id, primary_key=True, autoincrement=False),
        Column("at", Double, nullable=False),
        Column("who", Text().with_variant(Text(collation="C"), "postgresql"), nullable=False),
        Column("body", LargeBinary, nullable=False),
        Index("audit_by_time", "at"),
    )
