"""A folder on this machine."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedWriter, FileIO
from pathlib import Path
from typing import Any, BinaryIO

from jobyard_transfer import codes
from jobyard_transfer.storage import FileInfo, Storage, TransferError, reason


@contextmanager
def _wrap_errors(path: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TransferError(f"{error.filename2 or path}: {reason(error)}", codes.LOCAL) from None


class _NewFile(FileIO):
    """Raises `TransferError`, so a full disk is not reported as a broken connection."""

    def write(self, data: Any) -> int:
        with _wrap_errors(Path(str(self.name)).parent):
            return super().write(data)


class LocalStorage(Storage):
    def __init__(self, path: Path) -> None:
        self.path = path

    def create(self) -> None:
        with _wrap_errors(self.path):
            self.path.mkdir(parents=True, exist_ok=True)

    def names(self) -> list[str]:
        with _wrap_errors(self.path):
            return os.listdir(self.path)

    def files(self, wanted: Callable[[str], bool]) -> list[FileInfo]:
        found = []
        for name in filter(wanted, self.names()):
            with _wrap_errors(self.path / name), suppress(FileNotFoundError):
                if (self.path / name).is_file():
                    stat = (self.path / name).stat()
                    found.append(FileInfo(name, stat.st_size, str(stat.st_mtime_ns)))
        return found

    def size(self, name: str) -> int:
        with _wrap_errors(self.path / name):
            return (self.path / name).stat().st_size

    def rename(self, old: str, new: str) -> None:
        """Syncs the rename to disk, since the file then counts as transferred."""
        with _wrap_errors(self.path):
            os.replace(self.path / old, self.path / new)
        if sys.platform != "win32":
            with suppress(OSError):  # some network file systems cannot sync a folder
                folder = os.open(self.path, os.O_RDONLY)
                try:
                    os.fsync(folder)
                finally:
                    os.close(folder)

    def remove(self, name: str) -> None:
        with _wrap_errors(self.path / name):
            (self.path / name).unlink()

    def reading(self, name: str) -> BinaryIO:
        with _wrap_errors(self.path / name):
            return (self.path / name).open("rb")

    @contextmanager
    def writing(self, name: str) -> Iterator[BinaryIO]:
        with _wrap_errors(self.path), BufferedWriter(_NewFile(self.path / name, "xb")) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
