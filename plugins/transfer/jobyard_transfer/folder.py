"""What a transfer needs of a folder, wherever it is, and the ways in which it fails."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import BinaryIO


class Code(IntEnum):
    UNREACHABLE = 1
    UNTRUSTED = 2
    LOGIN = 3
    NO_FOLDER = 4
    INTERRUPTED = 5
    FILE_REFUSED = 6
    LOCAL = 7
    UNSAFE_NAME = 8
    TOO_MANY = 9


class Trouble(Exception):
    def __init__(self, message: str, code: Code) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class Entry:
    """A file. An old FTP server may tell neither its size nor its time."""

    name: str
    size: int | None
    changed: str | None


class Folder(ABC):
    """Each method raises `Trouble`."""

    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def files(self, wanted: Callable[[str], bool]) -> list[Entry]: ...

    @abstractmethod
    def size(self, name: str) -> int | None: ...

    @abstractmethod
    def rename(self, old: str, new: str) -> None: ...

    @abstractmethod
    def remove(self, name: str) -> None: ...

    def replace(self, old: str, new: str) -> None:
        """Some servers will not rename onto a file. Then that one steps aside, and is back if this fails."""
        try:
            self.rename(old, new)
        except Trouble as trouble:
            if trouble.code != Code.FILE_REFUSED or not self.files(new.__eq__):
                raise
            aside = f".jobyard-{secrets.token_hex(6)}.old"
            self.rename(new, aside)
            try:
                self.rename(old, new)
            except Trouble:
                self.rename(aside, new)
                raise
            self.remove(aside)


class RemoteFolder(Folder):
    @abstractmethod
    def get(self, name: str, into: BinaryIO) -> None: ...

    @abstractmethod
    def put(self, name: str, content: BinaryIO) -> None: ...


def reason(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return "it stayed silent for too long"
    return getattr(error, "strerror", None) or str(error) or "the connection was closed"
