"""The event loop of the fleet's thread. It sleeps until something happens, never on a tick."""

import contextlib
import logging
import selectors
import socket
from collections import deque
from collections.abc import Callable
from time import monotonic

log = logging.getLogger("jobyard.workers")

Action = Callable[[], object]


class EventLoop:
    """Only `post` may be called from another thread."""

    def __init__(self) -> None:
        self.alarms: dict[Alarm, float] = {}
        self._selector = selectors.DefaultSelector()
        self._posted: deque[Action] = deque()
        self._asleep = False
        self._bell, self._button = socket.socketpair()
        self._button.setblocking(False)
        self.watch(self._bell.fileno(), lambda: self._bell.recv(4096))

    def post(self, action: Action) -> None:
        self._posted.append(action)
        if self._asleep:
            self._asleep = False
            with contextlib.suppress(OSError):
                self._button.send(b"!")

    def watch(self, descriptor: int, action: Action) -> None:
        self._selector.register(descriptor, selectors.EVENT_READ, action)

    def unwatch(self, descriptor: int) -> None:
        self._selector.unregister(descriptor)

    def wait(self, patient: bool) -> None:
        """Waits, if `patient`, for a descriptor, a post or an alarm, and deals with the first two."""
        timeout = min(max(min(self.alarms.values()) - monotonic(), 0), 3600) if self.alarms else None
        self._asleep = True
        ready = self._selector.select(timeout if patient and not self._posted else 0)
        self._asleep = False
        for key, _ in ready:
            guarded(key.data)
        for _ in range(len(self._posted)):
            guarded(self._posted.popleft())

    def ring_alarms(self) -> None:
        now = monotonic()
        for alarm in [alarm for alarm, due in self.alarms.items() if due <= now]:
            if self.alarms.get(alarm, now + 1) <= now:
                del self.alarms[alarm]
                guarded(alarm.action)

    def close(self) -> None:
        self._selector.close()
        self._bell.close()
        self._button.close()


def guarded(action: Action) -> None:
    """One worker's trouble must not stop the thread that serves them all."""
    try:
        action()
    except Exception:
        log.exception("unexpected error while tending workers")


class Alarm:
    """Holds one pending action. Setting it again replaces that."""

    __slots__ = ("_alarms", "action")
    action: Action

    def __init__(self, loop: EventLoop) -> None:
        self._alarms = loop.alarms

    def set(self, due: float, action: Action) -> None:
        self.action = action
        self._alarms[self] = due

    def clear(self) -> None:
        self._alarms.pop(self, None)

    @property
    def is_set(self) -> bool:
        return self in self._alarms
