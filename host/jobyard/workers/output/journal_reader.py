"""Reads a journal: a file to which a worker appends a line of JSON for each step. A crash loses none."""

import json
import os
import sys
from collections.abc import Iterable
from typing import Any

_LARGE_JOURNAL = 32 * 1024
_NEWLINE = b"\n"


class Journal:
    def __init__(self, descriptor: int, start: int) -> None:
        self._descriptor = descriptor
        self._position = start

    def read(self, limit: int) -> Iterable[Any]:
        """Returns the new, complete records. At a bad one it raises, after yielding those before it."""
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
        """Empties a large journal. The worker must be idle."""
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
