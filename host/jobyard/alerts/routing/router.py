"""Applies the rules within one write transaction, and stores what they decide."""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from jobyard.alerts.routing.routes import Listener
from jobyard.alerts.rules import digests, state_changes
from jobyard.model.alert import Alert
from jobyard.model.notifier import AlertState, Delivery
from jobyard.store import Topic, Tx


def runs_matter(job: str, only_host: str) -> str:
    return f"runs {job} {only_host}"


def late_matter(job: str) -> str:
    return f"late {job}"


def problem_matter(key: str) -> str:
    return f"problem {key}"


class AlertRouter:
    def __init__(self, tx: Tx) -> None:
        self._tx = tx
        self._stored = {notifier.id: notifier for notifier in tx.alerts.notifiers()}
        self.listeners = {key: Listener(notifier) for key, notifier in self._stored.items()}
        self._known: dict[str, dict[str, AlertState]] = {}
        self._changed: dict[tuple[str, str], AlertState] = {}
        self._outgoing: list[tuple[str, Alert]] = []

    def recall(self, matters: Iterable[str]) -> None:
        """Reads in one query what would else take one each."""
        new = {matter for matter in matters if matter not in self._known}
        self._known |= {matter: {} for matter in new}
        for memory in self._tx.alerts.memories(new if self.listeners else ()):
            self._known[memory.matter][memory.notifier] = memory

    def memories(self, matter: str) -> dict[str, AlertState]:
        self.recall([matter])
        return self._known[matter]

    def tell(self, matter: str, news: Alert, signature: str = "", *, but: Iterable[str] = ()) -> None:
        known = self.memories(matter)
        for key, listener in self.listeners.items():
            if key not in but and listener.covers(news.group, news.job):
                before = known.get(key) or AlertState(key, matter, news)
                self.decide(
                    before, *state_changes.evaluate(listener.route, before, news, signature, self._tx.now)
                )

    def tell_once(self, news: Alert) -> None:
        """For what has no recovery."""
        matter = f"event {self._tx.now} {uuid.uuid4().hex}"
        for key, listener in self.listeners.items():
            if listener.covers(news.group, news.job) and listener.route.wants(news):
                memory = AlertState(key, matter, news)
                self.decide(memory, memory, news)

    def decide(self, before: AlertState, memory: AlertState, alert: Alert | None) -> None:
        if alert is not None:
            listener = self.listeners[memory.notifier]
            listener.notifier, admitted = digests.admit(listener.notifier, listener.route.limit, self._tx.now)
            if admitted:
                self.send(memory.notifier, alert)
            else:
                memory = replace(memory, held=True, latest=memory.latest if memory.flapping else alert)
        if memory is not before:
            self.remember(memory)

    def remember(self, memory: AlertState) -> None:
        self._changed[memory.matter, memory.notifier] = memory
        if memory.matter in self._known:
            self._known[memory.matter][memory.notifier] = memory

    def send(self, notifier: str, alert: Alert) -> None:
        self._outgoing.append((notifier, replace(alert, id=str(uuid.uuid4()))))

    def store(self) -> None:
        tx = self._tx
        tx.alerts.put_memories(self._changed.values())
        for key, listener in self.listeners.items():
            if listener.notifier != self._stored[key]:
                tx.alerts.put_notifier(listener.notifier)
        if self._outgoing:
            numbered = enumerate(self._outgoing, start=tx.alerts.outbox.last_position() + 1)
            tx.alerts.outbox.add([Delivery(n, a.id, key, a.group, a, tx.now) for n, (key, a) in numbered])
        if self._outgoing or self._changed:
            tx.notify(Topic.OUTBOX)


@contextmanager
def alert_router(tx: Tx) -> Iterator[AlertRouter]:
    post = AlertRouter(tx)
    yield post
    post.store()
