"""Empties the outbox. Each notifier has a thread while it has alerts to send, so none delays another."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from jobyard.access.vault import Vault
from jobyard.alerts.delivery.sender import Sender
from jobyard.alerts.routing.notifiers import failing_key, note_working
from jobyard.alerts.routing.problem_alerts import show_problem
from jobyard.alerts.routing.router import alert_router, problem_matter
from jobyard.model.alert import Alert, Event
from jobyard.model.channel import Undeliverable
from jobyard.model.config import LocalConfig
from jobyard.model.errors import Unavailable
from jobyard.model.notifier import Delivery, DeliveryState, Notifier
from jobyard.model.timestamps import SECOND, Micros
from jobyard.store import Store, Topic, Tx

log = logging.getLogger("jobyard.alerts")

_CLAIM = 30 * SECOND  # well over the longest that a round can take
_ROUND_SIZE, _ROUND_SECONDS = 50, 1.0
_LONGEST_PAUSE = 60 * SECOND
_BLIP = 3 * SECOND
_GIVE_UP_AFTER = 7 * 86_400 * SECOND


def backoff(failures: int) -> Micros:
    return min(SECOND << min(failures - 1, 10), _LONGEST_PAUSE)


@dataclass
class _Round:
    began: Micros
    sent: list[Delivery] = field(default_factory=list)
    failed: tuple[Delivery, Undeliverable] | None = None


class OutboxSender:
    def __init__(
        self,
        store: Store,
        vault: Vault,
        config: LocalConfig,
        host: str,
        url: Callable[[], str | None],
        closing: threading.Event,
        wake: Callable[[], None],
    ) -> None:
        self._store, self._vault, self._config = store, vault, config
        self._host, self._url = host, url
        self._closing, self._wake = closing, wake
        self._threads: dict[str, threading.Thread] = {}
        self._untried: set[str] | None = None  # what waited when this host started is tried at once

    def dispatch(self, tx: Tx) -> Micros | None:
        """Starts those whose turn has come, and returns when the next one's does."""
        waiting = tx.alerts.outbox.waiting()
        if self._untried is None:
            self._untried = {notifier for notifier, _, _ in waiting}
        later = []
        for notifier, sender, retry_at in waiting:
            if notifier in self._threads:
                continue
            if self._may_send(tx, notifier, sender, retry_at):
                thread = threading.Thread(target=self._work, args=(notifier,), name="courier", daemon=True)
                self._threads[notifier] = thread
                thread.start()
            else:
                later.append(retry_at)
        return min(later, default=None)

    def threads(self) -> list[threading.Thread]:
        return list(self._threads.copy().values())

    def _may_send(self, tx: Tx, notifier: str, sender: str | None, retry_at: Micros) -> bool:
        if not tx.now < retry_at <= tx.now + _LONGEST_PAUSE + SECOND:  # further off: the clock was set back
            return True
        if sender is None:
            return notifier in (self._untried or ())
        return sender == self._host or any(h.name == sender and not h.is_up(tx.now) for h in tx.hosts.all())

    def _work(self, notifier: str) -> None:
        try:
            if claimed := self._claim(notifier):
                self._settle_when_possible(notifier, self._send(*claimed))
        except Unavailable:
            self._closing.wait(1)
        except Exception:
            log.exception("delivery for the notifier %s failed", notifier)
            self._closing.wait(5)
        finally:
            del self._threads[notifier]
            self._wake()

    def _claim(self, key: str) -> tuple[Sender, list[Delivery]] | None:
        """A host that is alone need not write that it is the one to send."""
        with self._store.write() if self._store.shared else self._store.read() as tx:
            notifier = tx.alerts.notifier(key)
            if notifier is None or not self._may_send(tx, key, notifier.sender, notifier.retry_at):
                return None
            if not (deliveries := tx.alerts.outbox.next(key, _ROUND_SIZE)):
                return None
            if self._store.shared:
                tx.alerts.update_notifier(key, sender=self._host, retry_at=tx.now + _CLAIM)
            sender = Sender.prepare(tx, self._vault, notifier)
        if self._untried:
            self._untried.discard(key)
        return sender, deliveries

    def _send(self, sender: Sender, deliveries: Sequence[Delivery]) -> _Round:
        result, ends = _Round(self._store.now()), time.monotonic() + _ROUND_SECONDS
        for delivery in deliveries:
            try:
                sender.send(delivery.alert, self._config, self._url())
            except Undeliverable as error:
                log.warning("the notifier %s could not deliver an alert: %s", delivery.notifier, error)
                result.failed = delivery, error
                break
            result.sent.append(delivery)
            if time.monotonic() > ends:
                break
        return result

    def _settle_when_possible(self, key: str, result: _Round) -> None:
        """To give up here would send the same alerts again and again while the database takes no writes."""
        while True:
            try:
                with self._store.write() as tx:
                    self._settle(tx, key, result)
            except Unavailable:
                if not self._closing.wait(1):
                    continue
            return

    def _settle(self, tx: Tx, key: str, result: _Round) -> None:
        for delivery in result.sent:
            tx.alerts.outbox.attempted(delivery, DeliveryState.SENT, None, tx.now)
        notifier = tx.alerts.notifier(key)
        if notifier is None or (self._store.shared and notifier.sender != self._host):
            return
        tx.alerts.update_notifier(key, sender=None, retry_at=0)
        if result.sent:
            note_working(tx, notifier)
            notifier = tx.alerts.notifier(key) or notifier
        if result.failed:
            _note_failure(tx, notifier, *result.failed, result.began)
        tx.notify(Topic.OUTBOX)


def _note_failure(
    tx: Tx, notifier: Notifier, delivery: Delivery, error: Undeliverable, began: Micros
) -> None:
    dropped = not error.retry
    state = DeliveryState.FAILED if dropped else DeliveryState.PENDING
    tx.alerts.outbox.attempted(delivery, state, str(error), tx.now)
    if delivery.created_at < tx.now - _GIVE_UP_AFTER:
        tx.alerts.outbox.give_up(notifier.id, tx.now - _GIVE_UP_AFTER, str(error), tx.now)
    since = notifier.failing_since or began
    tx.alerts.update_notifier(
        notifier.id,
        failures=notifier.failures + 1,
        failing_since=since,
        last_error=str(error),
        retry_at=0 if dropped else tx.now + backoff(delivery.attempts + 1),
    )
    key = failing_key(notifier)
    message = f'the notifier "{notifier.name}" of group {notifier.group} cannot deliver: {error}'
    show_problem(tx, key, message, notifier.audience)
    if dropped or tx.now - since >= _BLIP:
        news = Alert(Event.HOST, message, tx.now, group=notifier.audience)
        with alert_router(tx) as post:
            post.tell(problem_matter(key), news, "failing", but=[notifier.id])
