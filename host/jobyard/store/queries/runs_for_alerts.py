"""The queries about runs that alerts need."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import sqlalchemy as sa

from jobyard.model.run import QueuedRun
from jobyard.model.run_status import SUCCESSES, Status
from jobyard.model.timestamps import Micros
from jobyard.store.queries.base import Queries
from jobyard.store.queries.former_jobs import OF_CURRENT_JOB, of_job
from jobyard.store.schema.core_tables import ACTIVE, runs


class Activity(NamedTuple):
    """The oldest of a job's runs in each state."""

    running_since: Micros | None = None
    running: int | None = None
    queued_since: Micros | None = None
    held_since: Micros | None = None  # behind one that is running


_STARTED = runs.c.started_at.is_not(None)
_ACTIVITY = (
    sa.select(
        runs.c.job,
        sa.func.min(runs.c.started_at),
        sa.func.min(sa.case((_STARTED, runs.c.id))),
        sa.func.min(sa.case((~_STARTED, runs.c.not_before))),
        sa.func.min(sa.case((runs.c.not_before.is_(None), runs.c.scheduled_for))),
    )
    .where(ACTIVE, OF_CURRENT_JOB)
    .group_by(runs.c.job)
)
_EXECUTION = (runs.c.scheduled_for, runs.c.execution, runs.c.only_host)
_SUCCESSES = (
    sa.select(runs.c.id, runs.c.finished_at, runs.c.shard, runs.c.shards, *_EXECUTION)
    .where(of_job(sa.bindparam("job")), runs.c.id < sa.bindparam("before"))
    .where(runs.c.status.in_([status.value for status in SUCCESSES]))
    .order_by(runs.c.job.desc(), runs.c.id.desc())
    .limit(sa.bindparam("limit"))
)


class RunActivityQueries(Queries):
    def activity(self) -> dict[str, Activity]:
        return {job: Activity(*rest) for job, *rest in self._db.execute(_ACTIVITY)}

    def activity_of(self, job: str) -> Activity:
        row = self._db.execute(_ACTIVITY.where(runs.c.job == job)).first()
        return Activity(*row[1:]) if row else Activity()

    def has_active_shards(self, run: QueuedRun, ended: Collection[int]) -> bool:
        query = sa.select(runs.c.id).where(ACTIVE, runs.c.job == run.job, runs.c.only_host == run.only_host)
        query = query.where(runs.c.scheduled_for == run.scheduled_for, runs.c.execution == run.execution)
        return any(run_id not in ended for run_id in self._db.scalars(query.limit(len(ended) + 1)).all())

    def skipped_after(self, job: str, run: int) -> bool:
        query = sa.select(runs.c.id).where(runs.c.job == job, runs.c.id > run)
        return self._db.scalar(query.where(runs.c.status == Status.SKIPPED.value).limit(1)) is not None

    def last_success(self, job: str, since: Micros) -> Micros | None:
        """When the job last succeeded, every shard included, if that was after `since`."""
        ends: dict[tuple[object, ...], dict[int, Micros]] = {}
        for _, finished_at, shard, shards, *execution in self._successes(job, since):
            done = ends.setdefault(tuple(execution), {})
            done.setdefault(shard, finished_at)
            if len(done) == shards and (end := max(done.values())) > since:
                return end
        return None

    def _successes(self, job: str, since: Micros) -> Iterator[sa.Row[*tuple[int, ...]]]:
        """The newest first, up to a page that holds nothing after `since`."""
        before, limit = 2**62, 4
        while rows := self._db.execute(_SUCCESSES, {"job": job, "before": before, "limit": limit}).all():
            yield from rows
            if len(rows) < limit or (limit >= rows[-1].shards and all(r.finished_at <= since for r in rows)):
                return
            before, limit = rows[-1].id, min(limit * 8, 10_000)
