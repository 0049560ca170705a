"""Waits for a source file to be saved."""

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
_EDITOR_FILES = re.compile(r"\..*\.sw.|.*~|\.?#.*")
# One save is several events, and a checkout is many saves.
_DEBOUNCE = 0.1
_MAX_DEBOUNCES = 20


class SaveWatcher(FileSystemEventHandler):
    def __init__(self, path: Path) -> None:
        self._path = path
        self._seen = threading.Event()

    def wait(self) -> None:
        while not self._seen.wait(1):  # on Windows, Ctrl-C cannot interrupt an endless wait
            pass
        for _ in range(_MAX_DEBOUNCES):
            self._seen.clear()
            if not self._seen.wait(_DEBOUNCE):
                return

    def on_any_event(self, event: FileSystemEvent) -> None:
        if event.event_type in _CHANGES and not (event.is_directory and event.event_type == "modified"):
            paths = [Path(os.fsdecode(path)) for path in (event.src_path, event.dest_path) if path]
            if any(map(self._is_source, paths)):
                self._seen.set()

    def _is_source(self, path: Path) -> bool:
        if not path.is_relative_to(self._path) or _EDITOR_FILES.fullmatch(path.name):
            return False
        return not (any(map(why_ignored, path.relative_to(self._path).parts)) or _is_our_output(path))


@contextmanager
def watching(path: Path) -> Iterator[SaveWatcher]:
    watcher = SaveWatcher(path)
    try:
        observer = _start(Observer(), watcher, path)
    except OSError:  # the system has no more watches to give
        observer = _start(PollingObserver(), watcher, path)
    try:
        yield watcher
    finally:
        observer.stop()


def _start(observer: BaseObserver, watcher: SaveWatcher, path: Path) -> BaseObserver:
    observer.schedule(watcher, str(path if path.is_dir() else path.parent), recursive=path.is_dir())
    observer.start()
    return observer


def _is_our_output(path: Path) -> bool:
    """With `jobyard dev > dev.log`, each reload would cause the next."""
    with suppress(OSError):
        return any(os.path.samestat(path.stat(), os.fstat(out.fileno())) for out in (sys.stdout, sys.stderr))
    return False
