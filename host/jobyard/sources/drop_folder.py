"""Uploads each package that is put into uploads/, once it is whole."""

import logging
import os
import shutil
import time
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from jobyard.access.caller import system_caller
from jobyard.model.errors import JobyardError, TooLarge, Unavailable
from jobyard.model.units import format_size
from jobyard.operations.plugins.uploads import Upload, report_rejected_drop, upload
from jobyard.operations.services import Services
from jobyard.sources.folder_watcher import Watcher, is_being_written

log = logging.getLogger("jobyard.sources")

_TEMPORARY_ENDINGS = (
    ".part",
    ".partial",
    ".filepart",
    ".crdownload",
    ".download",
    ".tmp",
    ".temp",
    ".swp",
    "~",
)
_LITTER = ("thumbs.db", "desktop.ini")
_TAKEN = ".jobyard-taken"
# How long a file must lie unchanged: if its form proves it whole, if nothing can, and if it looks cut short.
_WHOLE, _UNSURE, _CUT_SHORT = 0.05, 1.0, 20.0


class _Stamp(NamedTuple):
    modified: int
    size: int
    inode: int


def _stamp_of(path: Path) -> _Stamp:
    stat = path.stat()
    return _Stamp(stat.st_mtime_ns, stat.st_size, stat.st_ino)


def _is_temporary(name: str) -> bool:
    return (
        name.startswith((".", "~", "#"))
        or name.lower().endswith(_TEMPORARY_ENDINGS)
        or name.lower() in _LITTER
    )


class DropFolder(Watcher):
    def __init__(self, services: Services, folder: Path) -> None:
        super().__init__(folder)
        self._services = services
        self._seen: dict[Path, tuple[_Stamp, float]] = {}
        self._doubted: set[tuple[Path, _Stamp]] = set()  # refused, but perhaps only for being unfinished
        self._stuck: set[tuple[Path, _Stamp]] = set()  # dealt with, but they could not be taken away

    def look(self) -> float | None:
        self._folder.mkdir(mode=0o755, exist_ok=True)
        self._put_back_taken()
        self._scan()
        waits = []
        # The oldest first, so that of two releases of one plugin the later ends up live.
        for path, (stamp, since) in sorted(
            self._seen.items(), key=lambda item: (item[1][0].modified, item[0])
        ):
            if self._closed.is_set() or (path, stamp) in self._stuck:
                continue
            with suppress(FileNotFoundError):
                age = time.monotonic() - since
                wait = self._patience(path, stamp) - age
                if wait > 0 or is_being_written(path):
                    waits.append(wait if wait > 0 else _UNSURE)
                else:
                    self._take(path, stamp, age)
        return min(waits, default=None)

    def _scan(self) -> None:
        seen = {}
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError):
                if not _is_temporary(path.name) and path.is_file():
                    stamp, known = _stamp_of(path), self._seen.get(path)
                    seen[path] = known if known and known[0] == stamp else (stamp, time.monotonic())
        self._seen = seen
        present = {(path, stamp) for path, (stamp, _) in seen.items()}
        self._doubted &= present
        self._stuck &= present

    def _patience(self, path: Path, stamp: _Stamp) -> float:
        if (path, stamp) in self._doubted:
            return _CUT_SHORT
        start = _first_bytes(path)
        if zipfile.is_zipfile(path):
            return _WHOLE
        return _CUT_SHORT if b"PK\3\4".startswith(start) or not start.strip(b"\0") else _UNSURE

    def _take(self, path: Path, stamp: _Stamp, age: float) -> None:
        try:
            self._upload(path, stamp)
        except Unavailable:
            raise
        except JobyardError as error:
            if age < _CUT_SHORT and _first_bytes(path) == b"Rar!" and not isinstance(error, TooLarge):
                self._doubted.add((path, stamp))
            else:
                self._reject(path, stamp, str(error))

    def _upload(self, path: Path, stamp: _Stamp) -> None:
        limit = self._services.config.host.max_archive
        if stamp.size > limit:
            raise TooLarge(f"it is over {format_size(limit)}; make it smaller, or raise [host] max_archive")
        with self._services.cache.scratch_file() as copy:
            try:
                shutil.copyfile(path, copy)
            except PermissionError:
                raise JobyardError(
                    "it cannot be read; let the host's account read it, and drop it again"
                ) from None
            if _stamp_of(path) != stamp:
                return
            upload(self._services, system_caller("uploads folder"), Upload(copy, _printable(path.name)))
        if taken := self._take_away(path, stamp):
            taken.unlink()

    def _reject(self, path: Path, stamp: _Stamp, reason: str) -> None:
        if _stamp_of(path) != stamp:
            return
        log.error("%s was rejected: %s", _printable(path.name), reason)
        report_rejected_drop(self._services, _printable(path.name), reason)
        self._stuck.add((path, stamp))
        rejected = self._folder / "rejected"
        rejected.mkdir(exist_ok=True)
        target, number = rejected / path.name, 1
        while os.path.lexists(target) or os.path.lexists(f"{target}.txt"):
            number += 1
            target = rejected / f"{path.stem} ({number}){path.suffix}"
        Path(f"{target}.txt").write_text(reason + "\n", "utf-8", "replace")
        if taken := self._take_away(path, stamp):
            taken.rename(target)

    def _take_away(self, path: Path, stamp: _Stamp) -> Path | None:
        """Moves it aside first and looks afterwards, so that a new file of the same name is never lost."""
        self._stuck.add((path, stamp))
        if _stamp_of(path) != stamp:
            return None
        taken = path.rename(path.with_name(f"{_TAKEN}{path.name}"))
        if _stamp_of(taken) == stamp:
            self._stuck.discard((path, stamp))
            return taken
        self._put_back_taken()
        return None

    def _put_back_taken(self) -> None:
        for taken in self._folder.glob(f"{_TAKEN}*"):
            original = taken.with_name(taken.name.removeprefix(_TAKEN))
            if not original.exists():
                taken.rename(original)


def _first_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(4)
    except PermissionError:
        return b""  # on Windows, while it is being copied


def _printable(name: str) -> str:
    return name.encode(errors="replace").decode()
