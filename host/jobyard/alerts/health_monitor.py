"""Tells of this host's own health, without the database: the outbox is in it."""

import logging
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable
from functools import partial

from jobyard.access.vault import Vault
from jobyard.alerts.channels.webhook import call
from jobyard.alerts.delivery.outbox_sender import backoff
from jobyard.alerts.delivery.sender import Sender
from jobyard.alerts.delivery.transport import Attempt
from jobyard.alerts.routing.routes import Listener
from jobyard.model.alert import Alert, Event
from jobyard.model.channel import Undeliverable
from jobyard.model.config import LocalConfig
from jobyard.model.timestamps import SECOND, Micros
from jobyard.store import Tx

log = logging.getLogger("jobyard.alerts")

PULSE = 1.0
PATIENCE = 5.0
HEARTBEAT_EVERY = 60.0


class HealthMonitor:
    def __init__(
        self,
        config: LocalConfig,
        host: str,
        url: Callable[[], str | None],
        health: Callable[[], str | None],
        now: Callable[[], Micros],
        closing: threading.Event,
    ) -> None:
        self._config, self._host, self._url = config, host, url
        self._health, self._now, self._closing = health, now, closing
        self._senders: dict[str, Sender] = {}
        self._bad_since: float | None = None
        self._told: list[str] | None = None
        self._lock = threading.Lock()
        self._queues: dict[str, deque[Alert]] = {}
        self._last_beat: tuple[str, float] | None = None

    def remember(self, tx: Tx, vault: Vault) -> None:
        """Keeps the admins' notifiers and their secrets, for when they cannot be read."""
        admins = [each for each in tx.alerts.notifiers() if Listener(each).covers(None, None)]
        self._senders = {notifier.id: Sender.prepare(tx, vault, notifier) for notifier in admins}

    def run(self) -> None:
        while True:
            try:
                self._pulse()
            except Exception:
                log.exception("checking this host's health failed")
            if self._closing.wait(PULSE):
                return

    def _pulse(self) -> None:
        cause, now = self._health(), time.monotonic()
        if cause is None:
            if self._told is not None:
                self._tell(Event.RECOVERY, f"host {self._host} works again", self._told)
            self._bad_since = self._told = None
            self._beat(now)
        elif self._bad_since is None:
            self._bad_since = now
        elif self._told is None and now - self._bad_since >= PATIENCE:
            self._told = self._tell(
                Event.HOST, f"host {self._host} is not working: {cause}", list(self._senders)
            )

    def _tell(self, event: Event, message: str, notifiers: list[str]) -> list[str]:
        told, senders = [], self._senders
        for key in notifiers:
            alert = Alert(event, message, self._now(), id=str(uuid.uuid4()), host=self._host)
            if key in senders and Listener(senders[key].notifier).route.wants(alert):
                told.append(key)
                with self._lock:
                    if key not in self._queues:
                        self._queues[key] = deque()
                        threading.Thread(target=self._drain, args=(key,), name="courier", daemon=True).start()
                    self._queues[key].append(alert)
        return told

    def _drain(self, key: str) -> None:
        failures = 0
        while not self._closing.is_set():
            with self._lock:
                queue, sender = self._queues[key], self._senders.get(key)
                if not queue or sender is None:
                    del self._queues[key]
                    return
            try:
                sender.send(queue[0], self._config, self._url())
            except Undeliverable as error:
                log.warning("the notifier %s could not deliver an alert: %s", key, error)
                if error.retry:
                    failures += 1
                    self._closing.wait(backoff(failures) / SECOND)
                    continue
            failures = 0
            queue.popleft()

    def _beat(self, now: float) -> None:
        url, last = self._config.host.heartbeat, self._last_beat
        if url and (last is None or last[0] != url or now - last[1] >= HEARTBEAT_EVERY):
            self._last_beat = url, now
            threading.Thread(target=_call_heartbeat, args=(url,), name="heartbeat", daemon=True).start()


def _call_heartbeat(url: str) -> None:
    attempt = Attempt()
    try:
        attempt.run(partial(call, "GET", url, attempt, follow_redirects=True))
    except Undeliverable as error:
        log.warning("the heartbeat failed: %s", error)
