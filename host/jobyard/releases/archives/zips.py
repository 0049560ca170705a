"""Reads a zip in bounded memory and time, whatever its headers claim.

zipfile lists the entries. It cannot bound what bzip2 and LZMA give at once, so they are inflated here.
"""

import bz2
import io
import lzma
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from jobyard.model.errors import Refused
from jobyard.model.limits import MIB, Limits
from jobyard.releases.archives.entry_paths import (
    LONGEST_PATH,
    ArchiveEntry,
    EntryKind,
    quoted,
    too_many_files,
)

CHUNK = 256 * 1024
_LARGEST_DICTIONARY = 256 * MIB
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_UNICODE_PATH_FIELD = 0x7075
_READABLE = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_METHOD_NAMES = {9: "Deflate64", 93: "Zstandard", 95: "XZ", 98: "PPMd"}
_KINDS = {
    0: EntryKind.FILE,
    stat.S_IFREG: EntryKind.FILE,
    stat.S_IFDIR: EntryKind.FOLDER,
    stat.S_IFLNK: EntryKind.LINK,
}


def _damaged(cause: str) -> Refused:
    return Refused(f"the zip is damaged or incomplete ({cause}); pack or copy it again")


class _CountedListing(io.BufferedReader):
    """zipfile reads the whole directory at once, then makes an object of each entry. This counts first."""

    def __init__(self, path: Path, limits: Limits) -> None:
        super().__init__(io.FileIO(path))
        self._limits = limits

    def read(self, size: int | None = -1) -> bytes:
        if (size or 0) > self._limits.max_files * LONGEST_PATH + MIB:
            raise too_many_files(self._limits)
        data = super().read(size)
        # Folders have entries too, and the search for the directory's end also sees nested zips.
        if data.count(b"PK\x01\x02") > 2 * self._limits.max_files + 2000:
            raise too_many_files(self._limits)
        return data


@contextmanager
def open_zip(path: Path, limits: Limits) -> Iterator[list[ArchiveEntry]]:
    with _CountedListing(path, limits) as listing:
        try:
            infos = zipfile.ZipFile(listing).infolist()
        except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError, struct.error):
            raise _damaged("its list of files cannot be read") from None
    size = path.stat().st_size
    # Entries that share their data would make a small zip take for ever.
    if sum(info.compress_size for info in infos) > size or any(
        not 0 <= info.header_offset < size for info in infos
    ):
        raise _damaged("its entries overlap or lie outside it")
    with path.open("rb") as file:
        yield [_entry(file, info) for info in infos]


def _entry(file: BinaryIO, info: zipfile.ZipInfo) -> ArchiveEntry:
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
    kind = (
        EntryKind.FOLDER if name.endswith(("/", "\\")) else _KINDS.get(stat.S_IFMT(mode), EntryKind.SPECIAL)
    )
    return ArchiveEntry(name, kind, info.file_size, bool(mode & 0o111), partial(_contents, file, info, name))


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


def _contents(file: BinaryIO, info: zipfile.ZipInfo, name: str) -> Iterator[bytes]:
    size = checksum = 0
    try:
        for chunk in _inflate(_stored_chunks(file, info), info):
            size += len(chunk)
            if size > info.file_size:
                raise _damaged(f"{quoted(name)} is larger than its header says")
            checksum = zlib.crc32(chunk, checksum)
            yield chunk
    except (zlib.error, lzma.LZMAError, struct.error, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # without a number, it is bz2 finding bad data
            raise
        raise _damaged(f"{quoted(name)} cannot be unpacked") from None
    if (size, checksum) != (info.file_size, info.CRC):
        raise _damaged(f"{quoted(name)} does not match its checksum")


def _stored_chunks(file: BinaryIO, info: zipfile.ZipInfo) -> Iterator[bytes]:
    file.seek(info.header_offset)
    signature, name_size, extra_size = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
    if signature != b"PK\x03\x04":
        raise _damaged("an entry is not where the list of files says")
    file.seek(name_size + extra_size, io.SEEK_CUR)
    left = info.compress_size
    while chunk := file.read(min(left, CHUNK)):
        left -= len(chunk)
        yield chunk


def _inflate(chunks: Iterator[bytes], info: zipfile.ZipInfo) -> Iterator[bytes]:
    if info.compress_type == zipfile.ZIP_STORED or not info.compress_size:
        return chunks
    if info.compress_type == zipfile.ZIP_DEFLATED:
        return _inflate_deflate(chunks)
    first = next(chunks, b"")
    if info.compress_type == zipfile.ZIP_BZIP2:
        return _drain(bz2.BZ2Decompressor(), first, chunks)
    return _drain(_lzma_decompressor(first, info.file_size), first[9:], chunks)


def _inflate_deflate(chunks: Iterator[bytes]) -> Iterator[bytes]:
    decompressor = zlib.decompressobj(-zlib.MAX_WBITS)
    for chunk in chunks:
        while not decompressor.eof and (data := decompressor.decompress(chunk, CHUNK)):
            yield data
            chunk = decompressor.unconsumed_tail


def _drain(
    decompressor: bz2.BZ2Decompressor | lzma.LZMADecompressor, chunk: bytes, rest: Iterator[bytes]
) -> Iterator[bytes]:
    while not decompressor.eof:
        yield decompressor.decompress(chunk, CHUNK)
        chunk = b""
        if decompressor.needs_input and not (chunk := next(rest, b"")):
            return


def _lzma_decompressor(header: bytes, size: int) -> lzma.LZMADecompressor:
    properties, dictionary = struct.unpack_from("<4xBI", header)
    # The dictionary is held in memory, and is of no use beyond the size of the file.
    dictionary = max(min(dictionary, size), 4096)
    if dictionary > _LARGEST_DICTIONARY:
        raise Refused("the zip's LZMA dictionary needs too much memory; pack it again with Deflate")
    options = {"lc": properties % 9, "lp": properties // 9 % 5, "pb": properties // 45}
    return lzma.LZMADecompressor(
        lzma.FORMAT_RAW, filters=[{"id": lzma.FILTER_LZMA1, "dict_size": dictionary, **options}]
    )
