"""Queries about alerts that wait to be sent, or have been."""

from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa

from jobyard.model.alert import Alert
from jobyard.model.notifier import Delivery, DeliveryState
from jobyard.model.timestamps import Micros
from jobyard.store.queries.base import Queries, in_groups, select_as
from jobyard.store.schema.alert_tables import PENDING, deliveries, notifiers

_DELIVERIES = select_as(Delivery, deliveries)
_LAST = sa.select(sa.func.max(deliveries.c.position))
_NEXT = (
    _DELIVERIES.where(PENDING, deliveries.c.notifier == sa.bindparam("notifier"))
    .order_by(deliveries.c.position)
    .limit(sa.bindparam("limit"))
)
_WAITING = sa.select(notifiers.c.id, notifiers.c.claimed_by, notifiers.c.retry_at).where(
    sa.exists().where(PENDING, deliveries.c.notifier == notifiers.c.id)
)


def _delivery(position: int, id: str, notifier: str, group: str | None, alert: Any, *rest: Any) -> Delivery:
    return Delivery(position, id, notifier, group, Alert(**alert), *rest)


class OutboxQueries(Queries):
    def last_position(self) -> int:
        return self._db.scalar(_LAST) or 0

    def add(self, records: Sequence[Delivery]) -> None:
        self._put(deliveries, [vars(record) | {"alert": vars(record.alert)} for record in records])

    def waiting(self) -> list[tuple[str, str | None, Micros]]:
        """The id, `claimed_by` and `retry_at` of each notifier that has something to send."""
        return [tuple(row) for row in self._db.execute(_WAITING)]

    def next(self, notifier: str, limit: int) -> list[Delivery]:
        return self._all(_delivery, _NEXT, notifier=notifier, limit=limit)

    def counts(self) -> dict[str, int]:
        query = sa.select(deliveries.c.notifier, sa.func.count()).where(PENDING)
        return dict(self._db.execute(query.group_by(deliveries.c.notifier)).all())

    def attempted(self, delivery: Delivery, state: DeliveryState, error: str | None, now: Micros) -> None:
        # The id too, because a deleted notifier's positions may be used again.
        update = sa.update(deliveries).where(
            deliveries.c.position == delivery.position, deliveries.c.id == delivery.id, PENDING
        )
        finished_at = None if state == DeliveryState.PENDING else now
        update = update.values(state=state.value, attempts=delivery.attempts + 1)
        self._db.execute(update.values(error=error, finished_at=finished_at))

    def give_up(self, notifier: str, made_before: Micros, error: str, now: Micros) -> None:
        old = sa.update(deliveries).where(
            PENDING, deliveries.c.notifier == notifier, deliveries.c.created_at < made_before
        )
        self._db.execute(old.values(state=DeliveryState.FAILED.value, error=error, finished_at=now))

    def page(
        self, notifier_ids: Collection[str], groups: Collection[str] | None, before: int | None, limit: int
    ) -> list[Delivery]:
        """The newest first."""
        query = _DELIVERIES.where(
            deliveries.c.notifier.in_(notifier_ids), in_groups(deliveries.c.group, groups)
        )
        if before is not None:
            query = query.where(deliveries.c.position < before)
        return self._all(_delivery, query.order_by(deliveries.c.position.desc()).limit(limit))

    def prunable(self, finished_before: Micros, keep: int, limit: int) -> list[int]:
        position, finished_at = deliveries.c.position, deliveries.c.finished_at
        old = sa.or_(finished_at < finished_before, position <= self.last_position() - keep)
        query = sa.select(position).where(finished_at.is_not(None), old)
        return list(self._db.scalars(query.order_by(position).limit(limit)))

    def delete(self, positions: Collection[int]) -> None:
        done = deliveries.c.finished_at.is_not(None)
        self._db.execute(sa.delete(deliveries).where(deliveries.c.position.in_(positions), done))
