import os
import unicodedata
from collections.abc import Collection
from pathlib import Path
from typing import BinaryIO

from jobyard_sdk.units import Size

DEFAULT_MAX_FILES_SIZE = 100 * 2**20
MAX_FILES = 1000
_MAX_NAME_BYTES = 255


def check_name(name: str) -> None:
    """A name becomes a file's on another machine, and part of a URL and of a mail header."""
    if not isinstance(name, str):
        raise TypeError(f"a file's name must be text, not {type(name).__name__}")
    if name.strip() in ("", ".", "..") or "/" in name or "\\" in name:
        problem = "it is a path, or empty"
    elif any(unicodedata.category(c) in ("Cc", "Cs", "Zl", "Zp") for c in name):
        problem = "it holds a control character, or one that is not Unicode"
    elif len(name.encode()) > _MAX_NAME_BYTES:
        problem = f"it is longer than {_MAX_NAME_BYTES} bytes"
    else:
        return
    raise ValueError(f'{name[:100]!r} cannot be a file\'s name: {problem}; pass one like name="report.csv"')


def check_limits(name: str, attached: Collection[str], total_size: int, max_size: int) -> None:
    """`total_size` is that of the run's files, with this one."""
    if name in attached:
        raise ValueError(f"this run has attached {name!r} already; pass another name=")
    if len(attached) >= MAX_FILES:
        raise ValueError(f"a run may attach at most {MAX_FILES:,} files; put them into one archive")
    if total_size > max_size:
        raise ValueError(
            f"with {name!r} this run's files would be {Size.about(total_size)}, past the limit of "
            f"{Size.about(max_size)}; attach less, or raise max_files_size under [host]"
        )


def open_attachment(path: Path) -> BinaryIO:
    if path.is_dir():
        raise IsADirectoryError(
            f"cannot attach {path}: it is a folder; attach its files, or an archive of it"
        )
    if not path.exists():
        raise FileNotFoundError(f"cannot attach {path}: there is no such file at {path.absolute()}")
    if not path.is_file():
        raise OSError(f"cannot attach {path}: it is a pipe or a device; write its content to a file first")
    return path.open("rb")


def size_of(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size


class AttachmentsInMemory:
    """Takes a run's files where there is no host, within a host's limits."""

    def __init__(self, max_size: int = DEFAULT_MAX_FILES_SIZE) -> None:
        self.files: dict[str, bytes] = {}
        self._max_size = max_size

    def __call__(self, run_id: int, name: str, file: BinaryIO) -> None:
        check_limits(name, self.files, sum(map(len, self.files.values())) + size_of(file), self._max_size)
        self.files[name] = file.read()
