"""The two descriptors that the host reads of each worker: its output and its journal."""

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterable
from functools import cache
from time import monotonic
from typing import Any

from jobyard.workers.event_loop import Alarm, EventLoop

if sys.platform == "win32":
    import _winapi
    import msvcrt
else:
    import fcntl
    import resource

_USUAL_PIPE = 64 * 1024
_LARGE_PIPE = 1024 * 1024
_PAUSE = 0.01  # between reads, so that a job that prints in a loop costs the host little
_LARGE_JOURNAL = 32 * 1024
_NEWLINE = b"\n"


@cache
def raise_open_file_limit() -> int | None:
    """Returns the limit as it was, which is what workers get."""
    soft = None
    if sys.platform != "win32":
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):
            wanted = 10_240 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    return soft


class OutputPipe:
    """Read on a budget: a worker that writes faster is made to wait.

    While it is held nothing is read unasked, so the worker can note how many bytes precede each run.
    """

    def __init__(self, loop: EventLoop, descriptor: int, sink: Callable[[bytes], None]) -> None:
        self._loop = loop
        self._descriptor = descriptor
        self._sink = sink
        self._alarm = Alarm(loop)
        self._held = self._watched = self._at_end = False
        self._position = 0  # bytes read since it was last held
        self._capacity = _USUAL_PIPE
        if sys.platform != "win32":
            os.set_blocking(descriptor, False)
        self._watch()

    def hold(self) -> None:
        self._held = True
        self._position = 0

    def release(self) -> None:
        self._held = False
        if not self._watched and not self._alarm.is_set:
            self._watch()

    def read_up_to(self, position: int) -> None:
        if position > self._position:
            self._read(min(position - self._position, _LARGE_PIPE))

    def drain(self) -> None:
        """All that is there now. A child that goes on writing cannot keep this from returning."""
        if self._read(self._capacity) == self._capacity:
            self._read(_LARGE_PIPE)

    def close(self) -> None:
        self._unwatch()
        self._alarm.clear()
        self._at_end = True
        os.close(self._descriptor)

    def _watch(self) -> None:
        if self._at_end:
            return
        if sys.platform == "win32":  # where a pipe cannot be waited for
            self._alarm.set(monotonic() + 5 * _PAUSE, self._on_readable)
        else:
            self._loop.watch(self._descriptor, self._on_readable)
            self._watched = True

    def _unwatch(self) -> None:
        if self._watched:
            self._loop.unwatch(self._descriptor)
            self._watched = False

    def _on_readable(self) -> None:
        self._unwatch()
        if self._held or self._at_end:
            return
        began = monotonic()
        is_flood = self._read(self._capacity) >= _USUAL_PIPE // 2
        if is_flood and sys.platform == "linux" and self._capacity < _LARGE_PIPE:
            with contextlib.suppress(OSError):
                self._capacity = fcntl.fcntl(self._descriptor, fcntl.F_SETPIPE_SZ, _LARGE_PIPE)
        now = monotonic()
        self._alarm.set(now + (min(4 * (now - began), 0.1) if is_flood else _PAUSE), self._watch)

    def _read(self, size: int) -> int:
        try:
            if sys.platform == "win32":
                size = min(size, int(_winapi.PeekNamedPipe(msvcrt.get_osfhandle(self._descriptor))[0]))
                if not size:
                    return 0
            data = os.read(self._descriptor, size)
        except BlockingIOError:
            return 0
        except BrokenPipeError:
            data = b""
        self._at_end = not data
        self._position += len(data)
        if data:
            self._sink(data)
        return len(data)


class Journal:
    """A file to which a worker appends a line of JSON for each step. A crash loses none of them."""

    def __init__(self, descriptor: int, start: int) -> None:
        self._descriptor = descriptor
        self._position = start

    def read(self, limit: int) -> Iterable[Any]:
        """The whole lines that are new. Those before a bad one are given before it raises."""
        data = self._read(_LARGE_JOURNAL)
        if len(data) == _LARGE_JOURNAL:
            data = self._read(max(min(os.fstat(self._descriptor).st_size - self._position, limit), 0))
        length = len(data) if len(data) == limit else data.rfind(_NEWLINE) + 1
        self._position += length
        lines = data[: max(length - 1, 0)]
        try:
            records: list[Any] = json.loads(f"[{lines.replace(_NEWLINE, b',').decode()}]")
        except (ValueError, RecursionError):
            return (json.loads(line.decode()) for line in lines.split(_NEWLINE))
        return records

    def recycle(self) -> None:
        """Only while the worker is idle."""
        if self._position > _LARGE_JOURNAL:
            os.ftruncate(self._descriptor, 0)
            self._position = 0

    def close(self) -> None:
        os.close(self._descriptor)

    def _read(self, size: int) -> bytes:
        if sys.platform == "win32":
            os.lseek(self._descriptor, self._position, os.SEEK_SET)
            return os.read(self._descriptor, size)
        return os.pread(self._descriptor, size, self._position)
