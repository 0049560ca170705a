"""Wake-ups. They carry no data: a subscriber reads the database when woken, and on a timer."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from enum import StrEnum


class Topic(StrEnum):
    WORK = "work"  # an engine has something to do
    RUNS = "runs"  # a run or its log changed
    HOSTS = "hosts"  # a host applied something
    CHANGES = "changes"  # somebody changed something
    OUTBOX = "outbox"  # an alert waits to be sent


class PubSub:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._subscribers: dict[object, tuple[Callable[[], None], frozenset[Topic]]] = {}

    def publish(self, topics: Iterable[Topic]) -> None:
        with self._lock:
            subscribers = list(self._subscribers.values())
        for wake, wanted in subscribers:
            if not wanted.isdisjoint(topics):
                wake()

    @contextmanager
    def subscribe(self, wake: Callable[[], None], *topics: Topic) -> Iterator[None]:
        """`wake` is called on the thread that committed, so it must be quick."""
        key = object()
        with self._lock:
            self._subscribers[key] = wake, frozenset(topics)
        try:
            yield
        finally:
            with self._lock:
                del self._subscribers[key]
