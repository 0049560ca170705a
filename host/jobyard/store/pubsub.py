"""Wake-ups. They carry no facts: whoever hears one reads the database, and also does so on a timer."""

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
        self._listeners: dict[object, tuple[Callable[[], None], frozenset[Topic]]] = {}

    def publish(self, topics: Iterable[Topic]) -> None:
        with self._lock:
            listeners = list(self._listeners.values())
        for wake, wanted in listeners:
            if not wanted.isdisjoint(topics):
                wake()

    @contextmanager
    def subscribe(self, wake: Callable[[], None], *topics: Topic) -> Iterator[None]:
        """`wake` is called on the thread that committed, so it must be quick."""
        key = object()
        with self._lock:
            self._listeners[key] = wake, frozenset(topics)
        try:
            yield
        finally:
            with self._lock:
                del self._listeners[key]
