"""Cleaning up when a command is told to stop."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def stop_signals() -> list[signal.Signals]:
    numbers = [signal.SIGINT, signal.SIGTERM]
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        numbers.append(signal.SIGHUP)
    return numbers


@contextmanager
def unwinding_on_stop() -> Iterator[None]:
    """SIGTERM and a closed terminal act like Ctrl-C. Only the first counts, so that the cleanup is not cut short."""
    numbers = stop_signals()

    def stop(*_: object) -> None:
        for number in numbers:
            signal.signal(number, lambda *_: None)
        raise KeyboardInterrupt

    before = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
