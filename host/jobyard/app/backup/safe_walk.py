"""Walks a folder that workers can write to, and never follows a link."""

import errno
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

# A restore could not create a longer path.
_MAX_PATH = 3000
_MAX_DEPTH = 100

if sys.platform == "win32":  # which has no confined code, and no way to open a name within a folder
    _Folder = Path

    @contextmanager
    def _enter(parent: Path | None, name: str) -> Iterator[Path]:
        yield Path(parent or "", name)

    def _status(folder: Path, name: str) -> os.stat_result:
        return (folder / name).lstat()

    def _target(folder: Path, name: str) -> str:
        return os.readlink(folder / name)

    def _open(folder: Path, name: str) -> BinaryIO:
        return (folder / name).open("rb")

else:
    _Folder = int

    @contextmanager
    def _enter(parent: int | None, name: str) -> Iterator[int]:
        flags = os.O_RDONLY | os.O_DIRECTORY | (0 if parent is None else os.O_NOFOLLOW)
        folder = os.open(name, flags, dir_fd=parent)
        try:
            yield folder
        finally:
            os.close(folder)

    def _status(folder: int, name: str) -> os.stat_result:
        return os.lstat(name, dir_fd=folder)

    def _target(folder: int, name: str) -> str:
        return os.readlink(name, dir_fd=folder)

    def _open(folder: int, name: str) -> BinaryIO:
        # It may have become a link or a FIFO since lstat.
        flags = os.O_NOFOLLOW | os.O_NONBLOCK
        return open(name, "rb", opener=lambda path, mode: os.open(path, mode | flags, dir_fd=folder))


class WalkEntry(NamedTuple):
    """A folder, a file (open until the next entry is read) or a link."""

    path: str
    status: os.stat_result
    file: BinaryIO | None = None
    target: str | None = None


class Unreadable(NamedTuple):
    path: str
    cause: str


def walk(root: Path) -> Iterator[WalkEntry | Unreadable]:
    """Each folder comes before what it holds. Sockets, FIFOs and files deleted meanwhile are skipped."""
    with _enter(None, str(root)) as folder:
        yield from _within(folder, "")


def _within(folder: _Folder, prefix: str) -> Iterator[WalkEntry | Unreadable]:
    for name in sorted(os.listdir(folder)):
        try:
            yield from _entry(folder, name, prefix + name)
        except FileNotFoundError:
            continue
        except OSError as error:
            yield Unreadable(prefix + name, error.strerror or str(error))


def _entry(folder: _Folder, name: str, path: str) -> Iterator[WalkEntry | Unreadable]:
    if len(os.fsencode(path)) > _MAX_PATH or path.count("/") > _MAX_DEPTH:
        raise OSError(errno.ENAMETOOLONG, "it is nested too deeply")
    status = _status(folder, name)
    if stat.S_ISLNK(status.st_mode):
        yield WalkEntry(path, status, target=_target(folder, name))
    elif stat.S_ISDIR(status.st_mode):
        with _enter(folder, name) as inner:
            yield WalkEntry(path, status)
            yield from _within(inner, f"{path}/")
    elif stat.S_ISREG(status.st_mode):
        with _open(folder, name) as file:
            if stat.S_ISREG((status := os.fstat(file.fileno())).st_mode):
                yield WalkEntry(path, status, file)
