"""Cleaning up when a command is told to stop."""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

_SECONDS_TO_CLEAN_UP = 20


def stop_signals() -> list[signal.Signals]:
    numbers = [signal.SIGINT, signal.SIGTERM]
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        numbers.append(signal.SIGHUP)
    return numbers


@contextmanager
def unwinding_on_stop() -> Iterator[None]:
    """SIGTERM and a closed terminal act like Ctrl-C. For a while a second one is ignored, to let the cleanup end."""
    deaf_until = 0.0

    def stop(*_: object) -> None:
        nonlocal deaf_until
        if time.monotonic() >= deaf_until:
            deaf_until = time.monotonic() + _SECONDS_TO_CLEAN_UP
            raise KeyboardInterrupt

    before = {number: signal.signal(number, stop) for number in stop_signals()}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
