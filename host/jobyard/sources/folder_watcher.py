"""Looking at a folder when something in it changes, and now and then in case no event says so."""

import logging
import os
import sys
import threading
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil
from watchdog.events import FileSystemEvent, FileSystemEventHandler
from watchdog.observers import Observer

from jobyard.model.errors import Unavailable

log = logging.getLogger("jobyard.sources")

# Network mounts send no events, and nor does the target of a link.
_LOOK_EVERY = 2.0
_BETWEEN_LOOKS = 0.02
_READS = ("opened", "closed_no_write")


class Watcher(FileSystemEventHandler, ABC):
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._changed = threading.Event()
        self._closed = threading.Event()
        self._observer = Observer()
        self._thread = threading.Thread(target=self._run, name=type(self).__name__, daemon=True)

    @abstractmethod
    def look(self) -> float | None:
        """Returns in how many seconds to look again, if something is not ready yet."""

    def on_any_event(self, event: FileSystemEvent) -> None:
        if event.event_type not in _READS:
            self._changed.set()

    def __enter__(self) -> Self:
        self._observer.schedule(self, str(self._folder))
        try:
            self._observer.start()
        except OSError as error:
            log.warning(
                "%s sends no events (%s), so changes take a moment longer to be seen", self._folder, error
            )
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._changed.set()
        self._observer.stop()
        self._thread.join(2)

    def _run(self) -> None:
        last_error = None
        while not self._closed.is_set():
            self._changed.clear()
            again = None
            try:
                again, last_error = self.look(), None
            except Exception as error:
                if str(error) != last_error:
                    expected = isinstance(error, Unavailable | OSError)
                    log.error("%s will be looked at again: %s", self._folder, error, exc_info=not expected)
                last_error = str(error)
                self._closed.wait(_LOOK_EVERY)
            self._changed.wait(min(again or _LOOK_EVERY, _LOOK_EVERY))
            self._closed.wait(_BETWEEN_LOOKS)


def is_being_written(path: Path) -> bool:
    """Whether some process has it open for writing, where the system will say."""
    if sys.platform == "linux":
        import fcntl
        import signal

        with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            # If a writer comes while the lease is held, this process is signalled. SIGURG does nothing.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            try:
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except BlockingIOError:
                return _is_on_a_local_disk(path)
    return False


def _is_on_a_local_disk(path: Path) -> bool:
    """A network mount refuses a lease for reasons of its own."""
    mounts = [
        mount for mount in psutil.disk_partitions(all=True) if path.resolve().is_relative_to(mount.mountpoint)
    ]
    kind = max(mounts, key=lambda mount: len(mount.mountpoint)).fstype if mounts else ""
    return not kind.startswith(("nfs", "cifs", "smb"))
