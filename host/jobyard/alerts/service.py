"""The background part of alerts. It has threads of its own, so that nothing here holds up the engine."""

import logging
import threading
import time
from collections.abc import Callable

from jobyard.access.vault import Vault
from jobyard.alerts.delivery.outbox_sender import OutboxSender
from jobyard.alerts.health_monitor import HealthMonitor
from jobyard.alerts.routing import timers
from jobyard.alerts.routing.late_alerts import LatenessWatch
from jobyard.model.config import LocalConfig
from jobyard.model.errors import Unavailable
from jobyard.model.timestamps import SECOND, Micros
from jobyard.store import Store, Topic

log = logging.getLogger("jobyard.alerts")

_LONGEST_SLEEP = 3.0  # a wake-up from another host may be lost, and the clock may jump
_SHORTEST_SLEEP = 0.02  # so that a flood of wake-ups is taken in batches
_CHORES_EVERY = 600.0
_CLOSING_SECONDS = 2.0


class AlertService:
    def __init__(
        self,
        store: Store,
        vault: Vault,
        config: LocalConfig,
        *,
        host: str,
        url: Callable[[], str | None],
        health: Callable[[], str | None],
    ) -> None:
        """`url` gives the base for links. `health` gives None while this host works, else the cause."""
        self._store, self._vault = store, vault
        self._woken, self._changed, self._closing = threading.Event(), threading.Event(), threading.Event()
        self._couriers = OutboxSender(store, vault, config, host, url, self._closing, self._woken.set)
        self._vigil = HealthMonitor(config, host, url, health, store.now, self._closing)
        self._lateness = LatenessWatch(store)
        self._chores_at = 0.0
        self._threads: list[threading.Thread] = []

    def start(self) -> None:
        """Returns after a first look, so that a catch-up run cannot hide a deadline that was missed."""
        self._guarded_step()
        self._threads = [
            threading.Thread(target=self._run, name="alerts", daemon=True),
            threading.Thread(target=self._vigil.run, name="vigil", daemon=True),
        ]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        """What is not sent within a moment stays in the outbox."""
        deadline = time.monotonic() + _CLOSING_SECONDS
        self._closing.set()
        self._woken.set()
        _join(self._threads, deadline)
        _join(self._couriers.threads(), deadline)

    def _on_change(self) -> None:
        self._changed.set()
        self._woken.set()

    def _run(self) -> None:
        bell = self._store.pubsub
        with bell.subscribe(self._woken.set, Topic.OUTBOX), bell.subscribe(self._on_change, Topic.CHANGES):
            while True:
                last = self._closing.is_set()  # one more step, for the alerts of the last results
                self._woken.clear()
                pause = self._guarded_step()
                if last:
                    return
                if not self._closing.wait(_SHORTEST_SLEEP):
                    self._woken.wait(min(pause, _LONGEST_SLEEP) - _SHORTEST_SLEEP)

    def _guarded_step(self) -> float:
        try:
            return (self._step() - self._store.now()) / SECOND
        except Unavailable:
            self._changed.set()
            return 1.0
        except Exception:
            log.exception("looking after alerts failed")
            self._closing.wait(_LONGEST_SLEEP)
            return 0.0

    def _step(self) -> Micros:
        """Returns when there is next something to do."""
        chores = time.monotonic() >= self._chores_at
        changed = self._changed.is_set()
        if changed:
            self._changed.clear()
        with self._store.read() as tx:
            retry_at = self._couriers.dispatch(tx)
            if chores or changed:
                self._vigil.remember(tx, self._vault)
            due_at = tx.alerts.next_due()
            look_at = self._lateness.plan(tx)
        if due_at is not None and due_at <= tx.now:
            with self._store.write() as tx:
                timers.send_reminders(tx)
                timers.send_digests(tx)
        self._lateness.act()
        if chores:
            self._chores_at = time.monotonic() + (1 if timers.prune(self._store) else _CHORES_EVERY)
        return min(at for at in (retry_at, due_at, look_at) if at is not None)


def _join(threads: list[threading.Thread], deadline: float) -> None:
    for thread in threads:
        if thread.is_alive():
            thread.join(max(0, deadline - time.monotonic()))
