"""Passing a command's output on to the run's log, while keeping its two ends for the result."""

import os
import secrets
import threading
from contextlib import suppress

_KEPT = 8192
_MORE_THAN_A_PIPE_HOLDS = 2**21


class Output:
    """Give `descriptor` to the command. On leaving the block, all that it wrote has reached the log."""

    def __init__(self) -> None:
        self._source, self.descriptor = os.pipe()
        self._head = self._tail = b""
        # A background child may hold the pipe open for ever, so the end is marked and not waited for.
        self._end_mark = secrets.token_bytes(32)
        self._copied = threading.Event()

    def __enter__(self) -> "Output":
        threading.Thread(target=self._copy, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        os.write(self.descriptor, self._end_mark)
        os.close(self.descriptor)
        self._copied.wait()

    @property
    def head(self) -> str:
        return self._head.decode(errors="replace")

    @property
    def tail(self) -> str:
        return self._tail.decode(errors="replace")

    def _copy(self) -> None:
        # Each read empties the pipe, so the mark is never split between two.
        while chunk := os.read(self._source, _MORE_THAN_A_PIPE_HOLDS):
            if self._copied.is_set():
                continue  # it must not land in another run's log
            chunk, ended, _ = chunk.partition(self._end_mark)
            self._head += chunk[: _KEPT - len(self._head)]
            self._tail = (self._tail + chunk[-_KEPT:])[-_KEPT:]
            with suppress(OSError), open(1, "wb", closefd=False) as log:
                log.write(chunk)
            if ended:
                self._copied.set()
        os.close(self._source)
