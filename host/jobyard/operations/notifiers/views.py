"""Notifiers and their deliveries, as callers see them."""

from typing import Any, Literal

from pydantic import BaseModel

from jobyard.model.notifier import DeliveryState
from jobyard.operations.views import Time


class NotifierView(BaseModel):
    group: str
    name: str
    kind: str
    source: Literal["file", "api"]
    all_groups: bool
    keys: dict[str, Any]
    pending: int
    last_error: str | None
    failing_since: Time | None
    last_sent_at: Time | None


class NotifierTestView(BaseModel):
    group: str
    name: str
    id: str
    sent_at: Time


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
    created_at: Time
    finished_at: Time | None
