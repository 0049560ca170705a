"""Queries about notifiers, and what the alert rules remember."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from jobyard.model.alert import Alert
from jobyard.model.job_health import JobHealth, Lateness, ShardFailure
from jobyard.model.notifier import AlertState, Notifier
from jobyard.model.timestamps import Micros
from jobyard.store.queries.base import IDS, Queries, columns_of, in_batches
from jobyard.store.queries.outbox import OutboxQueries
from jobyard.store.queries.run_activity import RunActivityQueries
from jobyard.store.schema.alert_tables import alert_memories, deliveries, lateness, notifiers, standings

_FEW = 200
_NOTIFIERS = sa.select(*columns_of(Notifier, notifiers)).order_by(notifiers.c.id)
_NOTIFIER = _NOTIFIERS.where(notifiers.c.id == sa.bindparam("id"))
_ON_SUCCESS = _NOTIFIERS.where(notifiers.c.on_success)
_SOME_UNWELL = sa.union_all(sa.select(standings.c.job), sa.select(lateness.c.job)).limit(_FEW)
_UNWELL = sa.union_all(*(sa.select(t.c.job).where(t.c.job.in_(IDS)) for t in (standings, lateness)))
_STANDINGS = sa.select(standings).where(standings.c.job.in_(IDS))
_MEMORIES = sa.select(*columns_of(AlertState, alert_memories))
_MEMORIES_OF = _MEMORIES.where(alert_memories.c.matter.in_(IDS))
_NEXT_DUE = sa.select(
    sa.select(sa.func.min(alert_memories.c.due_at)).scalar_subquery(),
    sa.select(sa.func.min(notifiers.c.digest_at)).scalar_subquery(),
)
_TO_RECHECK = sa.select(lateness.c.job).where(lateness.c.recheck == sa.true())


def _standing(job: str, only_host: str, lead: list[Any], shards: dict[str, list[Any]]) -> JobHealth:
    return JobHealth(
        job, only_host, ShardFailure(*lead), {int(n): ShardFailure(*shard) for n, shard in shards.items()}
    )


def _memory(notifier: str, matter: str, latest: Any, *rest: Any) -> AlertState:
    return AlertState(notifier, matter, Alert(**latest), *rest)


def _idle_since(instant: Micros) -> sa.ColumnElement[bool]:
    columns = alert_memories.c
    return sa.and_(columns.signature == "", ~columns.held, ~columns.flapping, columns.changed_at < instant)


class AlertQueries(Queries):
    @property
    def outbox(self) -> OutboxQueries:
        return OutboxQueries(self._db)

    @property
    def runs(self) -> RunActivityQueries:
        return RunActivityQueries(self._db)

    def notifiers(self, *, on_success: bool = False) -> list[Notifier]:
        return self._all(Notifier, _ON_SUCCESS if on_success else _NOTIFIERS)

    def notifier(self, notifier_id: str) -> Notifier | None:
        return self._first(Notifier, _NOTIFIER, id=notifier_id)

    def put_notifier(self, notifier: Notifier) -> None:
        self._put(notifiers, [vars(notifier)])

    def update_notifier(self, notifier_id: str, **values: Any) -> None:
        self._db.execute(sa.update(notifiers).where(notifiers.c.id == notifier_id), values)

    def delete_notifier(self, notifier_id: str) -> None:
        self._delete([notifier_id], notifiers.c.id, alert_memories.c.notifier, deliveries.c.notifier)

    def unwell(self, jobs: Collection[str]) -> set[str]:
        """Those of these jobs that have a standing or are late."""
        # Few jobs are unwell as a rule, and to read them all is cheaper than to name a thousand.
        some = self._db.scalars(_SOME_UNWELL).all()
        if len(some) < _FEW:
            return {job for job in some if job in jobs}
        return {job for batch in in_batches(jobs) for job in self._db.scalars(_UNWELL, {"ids": batch})}

    def standings(self, jobs: Iterable[str]) -> list[JobHealth]:
        return [found for batch in in_batches(jobs) for found in self._all(_standing, _STANDINGS, ids=batch)]

    def put_standings(self, records: Sequence[JobHealth]) -> None:
        self._put(standings, [vars(record) for record in records])

    def delete_standings(self, lanes: Iterable[tuple[str, str]]) -> None:
        self._delete_by_key(standings, lanes)

    def late(self, jobs: Iterable[str] | None = None) -> list[Lateness]:
        if jobs is None:
            return self._all(Lateness, sa.select(lateness).order_by(lateness.c.job))
        query = sa.select(lateness).where(lateness.c.job.in_(IDS))
        return [found for batch in in_batches(jobs) for found in self._all(Lateness, query, ids=batch)]

    def put_late(self, record: Lateness) -> None:
        self._put(lateness, [vars(record)])

    def delete_late(self, job: str) -> None:
        self._delete([job], lateness.c.job)

    def ask_recheck(self, jobs: Iterable[str]) -> bool:
        """Returns whether any of them is late."""
        mark = sa.update(lateness).values(recheck=True)
        return sum(self._db.execute(mark.where(lateness.c.job.in_(b))).rowcount for b in in_batches(jobs)) > 0

    def to_recheck(self) -> list[str]:
        return list(self._db.scalars(_TO_RECHECK))

    def memories(self, matters: Iterable[str]) -> list[AlertState]:
        return [found for b in in_batches(matters) for found in self._all(_memory, _MEMORIES_OF, ids=b)]

    def memories_of(self, notifier_id: str) -> list[AlertState]:
        query = _MEMORIES.where(alert_memories.c.notifier == notifier_id)
        return self._all(_memory, query.order_by(alert_memories.c.matter))

    def due_memories(self, now: Micros, limit: int) -> list[AlertState]:
        due_at = alert_memories.c.due_at
        return self._all(_memory, _MEMORIES.where(due_at <= now).order_by(due_at).limit(limit))

    def next_due(self) -> Micros | None:
        """The time of the next reminder, digest or end of flapping."""
        return min((at for at in self._db.execute(_NEXT_DUE).one() if at is not None), default=None)

    def put_memories(self, records: Iterable[AlertState]) -> None:
        self._put(
            alert_memories, [vars(m) | {"latest": vars(m.latest), "job": m.latest.job} for m in records]
        )

    def delete_memories(self, records: Iterable[AlertState]) -> None:
        self._delete_by_key(alert_memories, ((record.matter, record.notifier) for record in records))

    def has_idle_memories(self, since: Micros) -> bool:
        return (
            self._db.scalar(sa.select(alert_memories.c.matter).where(_idle_since(since)).limit(1)) is not None
        )

    def delete_idle_memories(self, since: Micros) -> None:
        self._db.execute(sa.delete(alert_memories).where(_idle_since(since)))

    def forget_jobs(self, ids: Iterable[str]) -> None:
        self._delete(ids, standings.c.job, lateness.c.job, alert_memories.c.job)

    def _delete_by_key(self, table: sa.Table, keys: Iterable[tuple[str, str]]) -> None:
        first, second = table.primary_key
        if rows := [{"first": one, "second": other} for one, other in keys]:
            which = first == sa.bindparam("first"), second == sa.bindparam("second")
            self._db.execute(sa.delete(table).where(*which), rows)
