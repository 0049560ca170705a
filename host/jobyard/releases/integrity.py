"""Knowing that a cached folder is whole, without waiting for the disk when it is written.

A seal lists the folder's files. Until the machine restarts, what was written is what is read, so it is
enough that they exist. A restart may have been a power cut: the first look after one checks the contents.
"""

import json
import os
import sys
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

Checksums = dict[str, int | None]  # CRC-32 by relative path; None for a link
_SEAL = "seal.json"


@cache
def current_boot() -> str:
    boot_id = Path("/proc/sys/kernel/random/boot_id")
    return boot_id.read_text() if sys.platform == "linux" and boot_id.exists() else str(psutil.boot_time())


def checksum(path: Path) -> int | None:
    if path.is_symlink():
        return None
    total = 0
    with path.open("rb") as file:
        while chunk := file.read(2**18):
            total = zlib.crc32(chunk, total)
    return total


def checksums_of(folder: Path) -> Checksums:
    files = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return {path.relative_to(folder).as_posix(): checksum(path) for path in files}


def seal(folder: Path, checksums: Checksums) -> None:
    draft = folder / f"{_SEAL}.new"
    draft.write_text(json.dumps({"boot": current_boot(), "files": checksums}))
    draft.replace(folder / _SEAL)


def is_whole(folder: Path) -> bool:
    try:
        sealed = json.loads((folder / _SEAL).read_bytes())
        files: Checksums = sealed["files"]
        if sealed["boot"] == current_boot():
            return all(os.path.lexists(f"{folder}/{name}") for name in files)
        if any(checksum(folder / name) != expected for name, expected in files.items()):
            return False
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        return False
    with suppress(OSError):  # on a full disk, the next look checks the contents again
        seal(folder, files)
    return True
