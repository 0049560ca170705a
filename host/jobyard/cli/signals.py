"""Handles the signals that stop a command."""

import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

_CLEANUP_TIMEOUT = 20


@contextmanager
def handling_stop(handler: Callable[[int, object], None]) -> Iterator[None]:
    numbers = [signal.SIGINT, signal.SIGTERM]
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


def interrupt_on_stop() -> AbstractContextManager[None]:
    """Makes SIGTERM and SIGHUP act like Ctrl-C. Repeats are ignored for a while, so that cleanup can finish."""
    ignore_until = 0.0

    def stop(*_: object) -> None:
        nonlocal ignore_until
        if time.monotonic() >= ignore_until:
            ignore_until = time.monotonic() + _CLEANUP_TIMEOUT
            raise KeyboardInterrupt

    return handling_stop(stop)
