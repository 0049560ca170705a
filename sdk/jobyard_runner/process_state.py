"""What a run may change about its process, and the next run must not inherit."""

import io
import logging
import os
import signal
import sys
import tempfile
import time
from collections.abc import Mapping
from typing import Any

# The dict behind os.environ: comparing it takes a fiftieth of the time.
_RAW_ENVIRONMENT: dict[Any, Any] = os.environ._data  # type: ignore[attr-defined]


def open_standard_streams() -> None:
    """Unbuffered, so that the last lines before a crash are in the pipe."""
    sys.stdin = sys.__stdin__ = open(0, encoding="utf-8", closefd=False)  # type: ignore[misc] # noqa: SIM115
    sys.stdout = sys.__stdout__ = unbuffered(1)  # type: ignore[misc]
    sys.stderr = sys.__stderr__ = unbuffered(2)  # type: ignore[misc]


def unbuffered(descriptor: int) -> io.TextIOWrapper:
    raw = io.FileIO(descriptor, "w", closefd=False)
    return io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)


class ProcessState:
    """A snapshot, taken after the plugin's import or a job's `setup`."""

    def __init__(self) -> None:
        self._environment = dict(os.environ)
        self._raw_environment = dict(_RAW_ENVIRONMENT)
        self._streams = sys.stdin, sys.stdout, sys.stderr
        self._temp = tempfile.tempdir
        self._handlers = list(logging.root.handlers)
        self._level = logging.root.level
        self._disabled = logging.root.manager.disable
        self._umask = os.umask(0o077)
        os.umask(self._umask)

    def restore(self) -> None:
        if self._raw_environment != _RAW_ENVIRONMENT:
            for name in os.environ.keys() - self._environment.keys():
                del os.environ[name]
            set_variables(self._environment)
        sys.stdin, sys.stdout, sys.stderr = self._streams
        tempfile.tempdir = self._temp if self._temp and os.path.isdir(self._temp) else None
        root = logging.root
        if (
            root.handlers != self._handlers
            or root.level != self._level
            or root.manager.disable != self._disabled
        ):
            root.handlers = list(self._handlers)
            root.setLevel(self._level)
            logging.disable(self._disabled)
        os.umask(self._umask)

    def finish_run(self) -> bool:
        """Cancels the run's SIGALRM and flushes its output. False if it closed a standard stream."""
        if sys.platform != "win32":
            signal.alarm(0)
        try:
            sys.stdout.flush()
            sys.stderr.flush()
            # A wrapper that the run put around a stream closes it when it is collected.
            stdin, stdout, stderr = sys.stdin, sys.stdout, sys.stderr = self._streams
            return not (stdin.closed or stdout.closed or stderr.closed)
        except Exception:
            return False


def set_variables(variables: Mapping[str, str]) -> None:
    for name, value in variables.items():
        if os.environ.get(name) != value:
            os.environ[name] = value
    if sys.platform != "win32":
        time.tzset()
