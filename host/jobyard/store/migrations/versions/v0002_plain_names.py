"""Gives tables and columns the names that the code uses."""

from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _rename_table("clocks", "schedule_cursors")
    op.drop_index("clocks_by_due")
    op.create_index("schedule_cursors_by_due", "schedule_cursors", ["next_due"])
    op.alter_column("cluster", "turn", new_column_name="queue_position")
    op.alter_column("jobs", "wanted", new_column_name="desired_state")
    op.alter_column("runs", "turn", new_column_name="queue_position")
    op.alter_column("runs", "occasion", new_column_name="execution")


def _rename_table(old: str, new: str) -> None:
    op.rename_table(old, new)
    if op.get_bind().dialect.name == "postgresql":
        op.execute(f"ALTER INDEX pk_{old} RENAME TO pk_{new}")
