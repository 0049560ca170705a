"""Notifiers and their deliveries, as callers see them."""

from typing import Any, Literal

from pydantic import BaseModel

from jobyard.alerts.delivery.credential_masking import without_credentials
from jobyard.alerts.routing.routes import split_keys
from jobyard.model.notifier import Delivery, DeliveryState, Notifier
from jobyard.model.timestamps import Micros, rfc3339


def _time(instant: Micros | None) -> str | None:
    return None if instant is None else rfc3339(instant)


class NotifierView(BaseModel):
    group: str
    name: str
    kind: str
    source: Literal["file", "api"]
    all_groups: bool
    keys: dict[str, Any]
    pending: int
    last_error: str | None
    failing_since: str | None
    last_sent_at: str | None

    @classmethod
    def of(cls, notifier: Notifier, pending: int, *, with_credentials: bool) -> "NotifierView":
        return cls(
            group=notifier.group,
            name=notifier.name,
            kind=split_keys(notifier.keys)[0].kind,
            source="file" if notifier.in_file else "api",
            all_groups=notifier.everywhere,
            keys=notifier.keys if with_credentials else without_credentials(notifier.keys),
            pending=pending,
            last_error=notifier.last_error,
            failing_since=_time(notifier.failing_since),
            last_sent_at=_time(notifier.last_sent_at),
        )


class NotifierTestView(BaseModel):
    group: str
    name: str
    id: str
    sent_at: str


class DeliveryView(BaseModel):
    position: int  # for `before`
    id: str
    group: str
    notifier: str
    event: str
    job: str | None
    run: int | None
    subject: str
    state: DeliveryState
    attempts: int
    error: str | None
    created_at: str
    finished_at: str | None

    @classmethod
    def of(cls, delivery: Delivery, notifier: Notifier) -> "DeliveryView":
        return cls(
            position=delivery.position,
            id=delivery.id,
            group=notifier.group,
            notifier=notifier.name,
            event=delivery.alert.event,
            job=delivery.alert.job,
            run=delivery.alert.run,
            subject=delivery.alert.subject,
            state=delivery.state,
            attempts=delivery.attempts,
            error=delivery.error,
            created_at=rfc3339(delivery.created_at),
            finished_at=_time(delivery.finished_at),
        )
