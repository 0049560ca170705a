"""Noticing that an author has saved a file."""

import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from watchdog.events import FileSystemEvent, FileSystemEventHandler
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver
from watchdog.observers.polling import PollingObserver

from jobyard.releases.archives.ignored_files import why_ignored

_CHANGES = ("created", "modified", "moved", "deleted")
_EDITORS_OWN = re.compile(r"\..*\.sw.|.*~|\.?#.*")
# One save is several events, and a checkout is many saves.
_QUIET = 0.1
_LONGEST_BURST = 20


class Saves(FileSystemEventHandler):
    def __init__(self, path: Path) -> None:
        self._path = path
        self._seen = threading.Event()

    def wait(self) -> None:
        while not self._seen.wait(1):  # on Windows, a wait without end is deaf to Ctrl-C
            pass
        for _ in range(_LONGEST_BURST):
            self._seen.clear()
            if not self._seen.wait(_QUIET):
                return

    def on_any_event(self, event: FileSystemEvent) -> None:
        if event.event_type in _CHANGES and not (event.is_directory and event.event_type == "modified"):
            paths = [Path(os.fsdecode(path)) for path in (event.src_path, event.dest_path) if path]
            if any(map(self._matters, paths)):
                self._seen.set()

    def _matters(self, path: Path) -> bool:
        if not path.is_relative_to(self._path) or _EDITORS_OWN.fullmatch(path.name):
            return False
        return not (any(map(why_ignored, path.relative_to(self._path).parts)) or _is_our_output(path))


@contextmanager
def watching(path: Path) -> Iterator[Saves]:
    saves = Saves(path)
    try:
        observer = _start(Observer(), saves, path)
    except OSError:  # the system has no more watches to give
        observer = _start(PollingObserver(), saves, path)
    try:
        yield saves
    finally:
        observer.stop()


def _start(observer: BaseObserver, saves: Saves, path: Path) -> BaseObserver:
    observer.schedule(saves, str(path if path.is_dir() else path.parent), recursive=path.is_dir())
    observer.start()
    return observer


def _is_our_output(path: Path) -> bool:
    """With `jobyard dev > dev.log`, each reload would cause the next."""
    with suppress(OSError):
        return any(os.path.samestat(path.stat(), os.fstat(out.fileno())) for out in (sys.stdout, sys.stderr))
    return False
