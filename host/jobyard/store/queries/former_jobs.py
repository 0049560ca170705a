"""Conditions that tell a job's runs from those of a deleted job of the same name."""

import sqlalchemy as sa

from jobyard.store.schema.core_tables import jobs, runs

# A row with no plugin only holds keys from jobyard.toml for a later upload.
_CREATED_AFTER_RUN = sa.select(jobs.c.created_after_run).where(jobs.c.plugin.is_not(None))

# This is evaluated for each row, so it must not be used to search history.
OF_CURRENT_JOB = sa.func.coalesce(
    runs.c.id > _CREATED_AFTER_RUN.where(jobs.c.id == runs.c.job).correlate(runs).scalar_subquery(),
    sa.false(),
    type_=sa.Boolean,
)

# For a subquery of a query on `jobs`.
OF_SELECTED_JOB = sa.and_(
    runs.c.job == jobs.c.id, runs.c.group == jobs.c.group, runs.c.id > jobs.c.created_after_run
)


def of_job(job: str | sa.BindParameter[str]) -> sa.ColumnElement[bool]:
    """A range of the index by job, so the runs of former jobs are never read."""
    return sa.and_(
        runs.c.job == job, runs.c.id > _CREATED_AFTER_RUN.where(jobs.c.id == job).scalar_subquery()
    )
