"""Index lists by user, so that erasing one need not read them all."""

from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_index("ix_lists_user", "lists", ["user"])
