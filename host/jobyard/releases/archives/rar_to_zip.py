"""A script that copies a rar's entries into a zip: ARCHIVE TARGET MAX_FILES MAX_BYTES.

rarfile lists the entries, libarchive reads compressed ones, and the optional unrar reads
solid RAR4. The zip's reader checks the names.
"""

import errno
import posixpath
import stat
import sys
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import Any

import rarfile

_CHUNK = 2**18
_MAX_MEMORY = 2**30


class RarExitCode(IntEnum):
    """Any other failure means that the archive is damaged."""

    PASSWORD = 10
    VOLUME = 11
    SOLID_RAR4 = 12
    NO_LIBARCHIVE = 13
    TOO_MANY_FILES = 14
    TOO_MUCH_DATA = 15
    DISK_FULL = 16
    OUT_OF_MEMORY = 17


def _open(path: str, max_files: int) -> Any:
    # A compressed comment would make rarfile look for an outside program.
    rarfile.rar3_decompress = lambda *arguments, **options: b""
    blocks: list[int] = []

    def check(block: Any) -> None:
        blocks.append(block.type)
        if len(blocks) > 4 * max_files + 10:  # folders and attributes have blocks too
            sys.exit(RarExitCode.TOO_MANY_FILES)
        if block.type == rarfile.RAR_BLOCK_MAIN and block.flags & rarfile.RAR_MAIN_VOLUME:
            sys.exit(RarExitCode.VOLUME)

    rar = rarfile.RarFile(path, info_callback=check, errors="strict", part_only=True)
    if rar.needs_password():
        sys.exit(RarExitCode.PASSWORD)
    if _is_rar5(path) and rarfile.RAR_BLOCK_ENDARC not in blocks:
        raise ValueError("the end is missing")
    return rar


def _is_rar5(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(7) == b"Rar!\x1a\x07\x01"


def _contents(path: str, rar: Any) -> Iterator[Iterable[bytes]]:
    infos = rar.infolist()
    if all(info.compress_type == rarfile.RAR_M0 or not _has_data(info) for info in infos):
        return (_read_stored(path, info) for info in infos)
    if rar.is_solid() and not _is_rar5(path):
        return _read_with_unrar(path, infos)
    return _read_with_libarchive(path)


def _has_data(info: Any) -> bool:
    return not (info.is_dir() or info.file_redir)


def _read_stored(path: str, info: Any) -> Iterator[bytes]:
    """Not `rar.open`, which finds an entry by name, and so the wrong one if two share it."""
    with open(path, "rb") as file:
        file.seek(info.data_offset)
        for start in range(0, info.compress_size, _CHUNK):
            if not (chunk := file.read(min(_CHUNK, info.compress_size - start))):
                return
            yield chunk


def _read_with_unrar(path: str, infos: list[Any]) -> Iterator[Iterable[bytes]]:
    try:
        from unrar.cffi.rarfile import RarFile
    except ImportError:
        sys.exit(RarExitCode.SOLID_RAR4)
    rar = RarFile(path)
    for info in infos:
        yield [rar.read(info.filename)] if _has_data(info) else []


def _read_with_libarchive(path: str) -> Iterator[Iterable[bytes]]:
    try:
        import libarchive
    except (ImportError, OSError, AttributeError, TypeError):  # each system fails in its own way
        sys.exit(RarExitCode.NO_LIBARCHIVE)
    with libarchive.file_reader(path, "rar5" if _is_rar5(path) else "rar", "none") as entries:
        for entry in entries:
            yield [entry.linkpath.encode()] if entry.issym else entry.get_blocks(_CHUNK)


def _copy(info: Any, chunks: Iterable[bytes], target: zipfile.ZipFile) -> None:
    mode = info.mode if info.host_os == rarfile.RAR_OS_UNIX else 0
    if info.file_redir:
        kind, _, reached = info.file_redir
        if kind in (rarfile.RAR5_XREDIR_HARD_LINK, rarfile.RAR5_XREDIR_FILE_COPY):  # relative to the root
            reached = posixpath.relpath(f"/{reached}", posixpath.dirname(f"/{info.filename}"))
        mode, chunks = stat.S_IFLNK, [reached.encode()]
    elif info.is_dir():
        mode, chunks = stat.S_IFDIR, []
    else:
        chunks = _verified(info, chunks)
    entry = zipfile.ZipInfo(info.filename)
    entry.external_attr = (mode & 0xFFFF) << 16
    with target.open(entry, "w", force_zip64=True) as file:
        file.writelines(chunks)


def _verified(info: Any, chunks: Iterable[bytes]) -> Iterator[bytes]:
    size = checksum = 0
    for chunk in chunks:
        size += len(chunk)
        if size > info.file_size:
            break
        checksum = zlib.crc32(chunk, checksum)
        yield chunk
    if size != info.file_size or info.CRC not in (None, checksum):
        raise ValueError("an entry does not match its header")


def convert(path: str, target: str, max_files: int, max_bytes: int) -> None:
    rar = _open(path, max_files)
    infos = rar.infolist()
    if sum(not info.is_dir() for info in infos) > max_files:
        sys.exit(RarExitCode.TOO_MANY_FILES)
    if sum(info.file_size for info in infos) > max_bytes:
        sys.exit(RarExitCode.TOO_MUCH_DATA)
    with zipfile.ZipFile(target, "w") as converted:
        for info, chunks in zip(infos, _contents(path, rar), strict=True):
            _copy(info, chunks, converted)


def _limit_memory() -> None:
    if sys.platform == "linux":
        import resource

        allowed = resource.getrlimit(resource.RLIMIT_AS)[0]
        if not 0 <= allowed <= _MAX_MEMORY:
            resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY, _MAX_MEMORY))


def main() -> None:
    path, target, max_files, max_bytes = sys.argv[1:]
    _limit_memory()
    try:
        convert(path, target, int(max_files), int(max_bytes))
    except MemoryError:
        sys.exit(RarExitCode.OUT_OF_MEMORY)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            sys.exit(RarExitCode.DISK_FULL)
        raise


if __name__ == "__main__":
    main()
