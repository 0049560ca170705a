"""A folder on this machine."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedWriter, FileIO
from pathlib import Path
from typing import Any, BinaryIO

from jobyard_transfer.folder import Code, Entry, Folder, Trouble, reason


@contextmanager
def _explained(path: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Trouble(f"{error.filename2 or path}: {reason(error)}", Code.LOCAL) from None


class _NewFile(FileIO):
    """Raises `Trouble`, so that a full disk is not taken for a broken connection."""

    def write(self, data: Any) -> int:
        with _explained(Path(str(self.name)).parent):
            return super().write(data)


class LocalFolder(Folder):
    def __init__(self, path: Path) -> None:
        self.path = path

    def create(self) -> None:
        with _explained(self.path):
            self.path.mkdir(parents=True, exist_ok=True)

    def names(self) -> list[str]:
        with _explained(self.path):
            return os.listdir(self.path)

    def files(self, wanted: Callable[[str], bool]) -> list[Entry]:
        found = []
        for name in filter(wanted, self.names()):
            with _explained(self.path / name), suppress(FileNotFoundError):
                if (self.path / name).is_file():
                    facts = (self.path / name).stat()
                    found.append(Entry(name, facts.st_size, str(facts.st_mtime_ns)))
        return found

    def size(self, name: str) -> int:
        with _explained(self.path / name):
            return (self.path / name).stat().st_size

    def rename(self, old: str, new: str) -> None:
        """Returns once it would survive a power cut: from then on the file counts as transferred."""
        with _explained(self.path):
            os.replace(self.path / old, self.path / new)
        if sys.platform != "win32":
            with suppress(OSError):  # some network file systems cannot sync a folder
                folder = os.open(self.path, os.O_RDONLY)
                try:
                    os.fsync(folder)
                finally:
                    os.close(folder)

    def remove(self, name: str) -> None:
        with _explained(self.path / name):
            (self.path / name).unlink()

    def reading(self, name: str) -> BinaryIO:
        with _explained(self.path / name):
            return (self.path / name).open("rb")

    @contextmanager
    def writing(self, name: str) -> Iterator[BinaryIO]:
        with _explained(self.path), BufferedWriter(_NewFile(self.path / name, "xb")) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
