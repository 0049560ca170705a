"""Gives tables and columns plain names, and splits keys that were packed into strings."""

import json
import re

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_COLUMNS = {
    "alert_memories": {"matter": "key", "told_at": "alerted_at"},
    "cluster": {"turn": "queue_position"},
    "jobs": {"wanted": "desired_state"},
    "notifiers": {"everywhere": "all_groups", "sender": "claimed_by"},
    "problems": {"group": "audience"},
    "runs": {"turn": "queue_position", "occasion": "execution"},
    "secrets": {"sealed": "ciphertext"},
    "standings": {"lead": "worst"},
}
_KEY = ["subject", "kind", "host", "group"]
_PACKED_KEYS = [
    r"(?P<kind>runs) (?P<subject>\S+) (?P<host>.*)",
    r"(?P<kind>late|event) (?P<subject>.+)",
    r"(?P<kind>host|config)/(?P<host>.+)",
    r"(?P<kind>load)/(?P<host>.+)/(?P<subject>.+)/(?P<group>.+)",
    r"(?P<kind>notifier):(?P<group>.+)/(?P<subject>.+)",
]


def upgrade() -> None:
    db = op.get_bind()
    for table, names in _COLUMNS.items():
        for old, new in names.items():
            op.alter_column(table, old, new_column_name=new)
    for old, new in ("clocks", "schedule_cursors"), ("standings", "job_health"):
        op.rename_table(old, new)
        if db.dialect.name == "postgresql":
            op.execute(f"ALTER INDEX pk_{old} RENAME TO pk_{new}")
    op.drop_index("clocks_by_due")
    op.create_index("schedule_cursors_by_due", "schedule_cursors", ["next_due"])

    _split_keys("problems", "problems", _KEY)
    _split_keys("alert_memories", "alert_states", [*_KEY, "notifier"])
    op.create_index("alert_states_by_job", "alert_states", ["job"])
    op.create_index("alert_states_by_due", "alert_states", ["due_at"])

    op.add_column("jobs", sa.Column("created_after_run", sa.BigInteger, nullable=False, server_default="0"))

    if db.dialect.name == "sqlite":
        # Of two indexes that seem equally good SQLite takes the newer, and runs_by_job reads all history.
        op.drop_index("runs_active")
        op.execute("CREATE INDEX runs_active ON runs (job, queue_position) WHERE finished_at IS NULL")

    # Encrypting them takes the secret key, so a host does that when it starts.
    op.add_column(
        "cluster", sa.Column("has_clear_passwords", sa.Boolean, nullable=False, server_default=sa.false())
    )
    op.execute("UPDATE cluster SET has_clear_passwords = TRUE")
    op.execute("CREATE INDEX runs_overridden ON runs (id) WHERE overrides IS NOT NULL")

    op.add_column("tokens", sa.Column("parent_digest", sa.Text))
    op.execute("UPDATE tokens SET parent_digest = nullif(name, ''), name = '' WHERE kind <> 'api'")

    for column in ("failures", "teardowns"):
        for name, text in db.execute(sa.text(f"SELECT name, {column} FROM hosts")).all():
            errors = json.dumps([[*pool.split("/"), error] for pool, error in json.loads(text).items()])
            db.execute(sa.text(f"UPDATE hosts SET {column} = :e WHERE name = :n"), {"e": errors, "n": name})


def _split_keys(old: str, new: str, primary_key: list[str]) -> None:
    """Rebuilds the table, since SQLite cannot change a primary key."""
    table = sa.Table(old, sa.MetaData(), autoload_with=op.get_bind())
    rows = [dict(row) for row in op.get_bind().execute(table.select()).mappings()]
    for row in rows:
        key = row.pop("key").removeprefix("problem ")
        [match] = filter(None, (re.fullmatch(pattern, key) for pattern in _PACKED_KEYS))
        row |= dict.fromkeys(_KEY, "") | match.groupdict()
    columns = [sa.Column(name, sa.Text, nullable=False) for name in _KEY]
    columns += [sa.Column(c.name, c.type, nullable=c.nullable) for c in table.c if c.name != "key"]
    op.drop_table(old)
    op.bulk_insert(
        op.create_table(new, *columns, sa.PrimaryKeyConstraint(*primary_key, name=f"pk_{new}")), rows
    )
