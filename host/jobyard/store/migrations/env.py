"""Run by Alembic, inside the transaction that `upgrades.upgrade` was given."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
