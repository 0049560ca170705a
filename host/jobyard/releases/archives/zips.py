"""Reads a zip in bounded memory, whatever its headers claim."""

import bz2
import copy
import io
import lzma
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import cast

from jobyard.model.errors import Refused
from jobyard.model.host_limits import MIB, Limits
from jobyard.releases.archives.entry_paths import (
    MAX_PATH,
    ArchiveEntry,
    EntryKind,
    quoted,
    too_many_files,
)

CHUNK = 256 * 1024
_MAX_DICTIONARY = 256 * MIB
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_UNICODE_PATH_FIELD = 0x7075
_READABLE = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_FORMAT_ERRORS = (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError, struct.error)
_METHOD_NAMES = {9: "Deflate64", 93: "Zstandard", 95: "XZ", 98: "PPMd"}
_KINDS = {
    0: EntryKind.FILE,
    stat.S_IFREG: EntryKind.FILE,
    stat.S_IFDIR: EntryKind.FOLDER,
    stat.S_IFLNK: EntryKind.LINK,
}


def _damaged(cause: str) -> Refused:
    return Refused(f"the zip is damaged or incomplete ({cause}); pack or copy it again")


class _CountingReader(io.BufferedReader):
    """Counts the entries in the zip's directory, before zipfile makes an object of each."""

    limits: Limits | None = None

    def read(self, size: int | None = -1) -> bytes:
        if self.limits and (size or 0) > self.limits.max_files * MAX_PATH + MIB:
            raise too_many_files(self.limits)
        data = super().read(size)
        # Folders have entries too, and the search for the directory's end also sees nested zips.
        if self.limits and data.count(b"PK\x01\x02") > 2 * self.limits.max_files + 2000:
            raise too_many_files(self.limits)
        return data


@contextmanager
def open_zip(path: Path, limits: Limits) -> Iterator[list[ArchiveEntry]]:
    with _CountingReader(io.FileIO(path)) as file:
        file.limits = limits
        try:
            archive = zipfile.ZipFile(file)
        except _FORMAT_ERRORS:
            raise _damaged("its list of files cannot be read") from None
        file.limits = None
        infos, size = archive.infolist(), path.stat().st_size
        # A small zip whose entries share their data could take hours to read.
        overlap = sum(info.compress_size for info in infos) > size
        if overlap or any(not 0 <= info.header_offset < size for info in infos):
            raise _damaged("its entries overlap or lie outside it")
        yield [_entry(archive, info) for info in infos]


def _entry(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> ArchiveEntry:
    name = _name(info)
    if info.flag_bits & _ENCRYPTED:
        raise Refused("the zip is protected by a password; pack it again without one")
    if info.compress_type not in _READABLE:
        method = _METHOD_NAMES.get(info.compress_type, f"number {info.compress_type}")
        raise Refused(
            f"{quoted(name)} uses a compression method that cannot be read ({method}); "
            "pack it again with Deflate, as `jobyard pack` does"
        )
    mode = info.external_attr >> 16
    is_folder = name.endswith(("/", "\\"))
    kind = EntryKind.FOLDER if is_folder else _KINDS.get(stat.S_IFMT(mode), EntryKind.SPECIAL)
    return ArchiveEntry(name, kind, info.file_size, bool(mode & 0o111), partial(_read, archive, info, name))


def _name(info: zipfile.ZipInfo) -> str:
    if info.flag_bits & _UTF8_NAME:
        return info.orig_filename
    stored = info.orig_filename.encode("cp437")
    try:
        # Finder and Info-ZIP write UTF-8 without saying so.
        return (_unicode_path(info.extra, stored) or stored).decode()
    except UnicodeDecodeError:
        return info.orig_filename


def _unicode_path(extra: bytes, stored_name: bytes) -> bytes | None:
    """WinRAR and 7-Zip store a name in the local code page, and again as UTF-8 in an extra field."""
    start = 0
    while start + 4 <= len(extra):
        field, size = struct.unpack_from("<HH", extra, start)
        data = extra[start + 4 : start + 4 + size]
        if field == _UNICODE_PATH_FIELD and data[1:5] == struct.pack("<I", zlib.crc32(stored_name)):
            return data[5:]
        start += 4 + size
    return None


def _read(archive: zipfile.ZipFile, info: zipfile.ZipInfo, name: str) -> Iterator[bytes]:
    size = checksum = 0
    try:
        # LZMA data may have no end marker. The checksum below finds data that is really cut short.
        with suppress(EOFError), _open_entry(archive, info) as stream:
            while chunk := stream.read1(CHUNK):
                size += len(chunk)
                if size > info.file_size:
                    raise _damaged(f"{quoted(name)} is larger than its header says")
                checksum = zlib.crc32(chunk, checksum)
                yield chunk
    except (*_FORMAT_ERRORS, zlib.error, lzma.LZMAError, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # bz2 reports bad data without an errno
            raise
        raise _damaged(f"{quoted(name)} cannot be unpacked") from None
    if (size, checksum) != (info.file_size, info.CRC):
        raise _damaged(f"{quoted(name)} does not match its checksum")


def _open_entry(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> io.BufferedIOBase:
    unchecked = copy.copy(info)
    del unchecked.CRC
    if info.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or not info.compress_size:
        unchecked.file_size += 1  # or zipfile would hide that there is more
        return cast(io.BufferedIOBase, archive.open(unchecked))
    # zipfile does not limit how much bzip2 or LZMA give in one read. BZ2File and LZMAFile do.
    unchecked.compress_type, unchecked.file_size = zipfile.ZIP_STORED, info.compress_size
    compressed = archive.open(unchecked)
    if info.compress_type == zipfile.ZIP_BZIP2:
        return bz2.BZ2File(compressed)
    properties, dictionary = struct.unpack("<4xBI", compressed.read(9))
    # The dictionary is held in memory, and need not be larger than the file.
    dictionary = max(min(dictionary, info.file_size), 4096)
    if dictionary > _MAX_DICTIONARY:
        raise Refused("the zip's LZMA dictionary needs too much memory; pack it again with Deflate")
    options = {"lc": properties % 9, "lp": properties // 9 % 5, "pb": properties // 45}
    filters = [{"id": lzma.FILTER_LZMA1, "dict_size": dictionary, **options}]
    return lzma.LZMAFile(compressed, format=lzma.FORMAT_RAW, filters=filters)
