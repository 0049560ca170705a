"""Checks an archive's entries and chooses their paths, before anything is written."""

import posixpath
import re
import sys
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from jobyard.model.errors import Refused, TooLarge
from jobyard.model.host_limits import Limits
from jobyard.model.units import format_size
from jobyard.releases.archives.ignored_files import VENV_MARKER, VENV_PARTS, why_ignored
from jobyard.releases.manifest.project_metadata import PYPROJECT

MAX_PATH = 1024
_MAX_NAME = 255
_MAX_DEPTH = 64
_ABSOLUTE = re.compile(r"/|[A-Za-z]:")
_NOT_ON_WINDOWS = re.compile(r'.*[<>:"|?*].*|.*[. ]|(con|prn|aux|nul|com\d|lpt\d)(\..*)?', re.IGNORECASE)

Parts = tuple[str, ...]


class EntryKind(Enum):
    FILE = auto()
    FOLDER = auto()
    LINK = auto()  # its content is its target
    SPECIAL = auto()


@dataclass(frozen=True)
class ArchiveEntry:
    name: str
    kind: EntryKind
    size: int
    executable: bool
    read: Callable[[], Iterator[bytes]]  # never gives more than `size` bytes


def quoted(name: str) -> str:
    return repr(name if len(name) <= 120 else f"{name[:60]}…{name[-40:]}")


def too_many_files(limits: Limits) -> TooLarge:
    return TooLarge(
        f"the archive holds more than {limits.max_files:,} files or folders; "
        "leave some out, or raise max_files under [host]"
    )


def too_much_data(limits: Limits) -> TooLarge:
    return TooLarge(
        f"the archive unpacks to more than {format_size(limits.max_unpacked)}; "
        "leave out large files, or raise max_unpacked under [host]"
    )


def check_totals(entries: Sequence[ArchiveEntry], limits: Limits) -> None:
    if sum(entry.kind is not EntryKind.FOLDER for entry in entries) > limits.max_files:
        raise too_many_files(limits)
    if sum(entry.size for entry in entries) > limits.max_unpacked:
        raise too_much_data(limits)


def assign_paths(entries: Sequence[ArchiveEntry], limits: Limits) -> list[tuple[Parts, ArchiveEntry]]:
    """The entries to keep, each with its path under the release's root."""
    check_totals(entries, limits)
    placed = _without_ignored([(_split(entry.name), entry) for entry in entries])
    for parts, entry in placed:
        _check_entry(parts, entry)
    _check_clashes(placed, limits)
    files = [parts for parts, entry in placed if entry.kind is not EntryKind.FOLDER]
    if not files:
        raise Refused("the archive holds no files; pack the plugin's folder with `jobyard pack`")
    wrapper = _wrapper(files)
    depth = len(wrapper)
    return [(parts[depth:], entry) for parts, entry in placed if parts[:depth] == wrapper and parts[depth:]]


def link_target(parts: Parts, stored: str) -> str:
    """The target with `..` only at its start, so that no chain of links can lead outside."""
    target = _normalise(stored)
    folder = "/".join(parts[:-1])
    reached = posixpath.normpath(posixpath.join(folder, target))
    if _ABSOLUTE.match(target) or reached.split("/")[0] == ".." or "\0" in target:
        raise Refused(
            f"{quoted('/'.join(parts))} is a link to {quoted(stored)}, outside the plugin's folder; "
            "pack the file itself instead"
        )
    return posixpath.relpath(f"/{reached}", f"/{folder}")


def _normalise(name: str) -> str:
    # macOS stores accents decomposed, while source code has them composed.
    return unicodedata.normalize("NFC", name.replace("\\", "/"))


def _split(name: str) -> Parts:
    if len(name.encode()) > MAX_PATH or name.count("/") + name.count("\\") > _MAX_DEPTH:
        raise Refused(
            f"the path {quoted(name)} is too long; use at most {MAX_PATH:,} bytes and {_MAX_DEPTH} folders"
        )
    plain = _normalise(name)
    parts = tuple(part for part in plain.split("/") if part not in ("", "."))
    if ".." in parts or (parts and _ABSOLUTE.match(plain)):
        raise Refused(
            f"the path {quoted(name)} leads outside the plugin's folder; pack it again with relative paths"
        )
    return parts


def _without_ignored(placed: list[tuple[Parts, ArchiveEntry]]) -> list[tuple[Parts, ArchiveEntry]]:
    environments = {parts[:-1] for parts, _ in placed if parts[-1:] == (VENV_MARKER,)}

    def is_ignored(parts: Parts) -> bool:
        return any(
            why_ignored(part) or (part.lower() in VENV_PARTS and parts[:depth] in environments)
            for depth, part in enumerate(parts)
        )

    return [(parts, entry) for parts, entry in placed if parts and not is_ignored(parts)]


def _check_entry(parts: Parts, entry: ArchiveEntry) -> None:
    if entry.kind is EntryKind.SPECIAL:
        raise Refused(f"{quoted(entry.name)} is a device, pipe or socket, not a file; leave it out")
    if entry.kind is EntryKind.LINK and not 0 < entry.size <= MAX_PATH:
        raise Refused(f"the link {quoted(entry.name)} has an empty or overlong target; leave it out")
    if re.search(r"[\x00-\x1f\x7f-\x9f]", entry.name):
        raise Refused(f"the name {quoted(entry.name)} holds a control character; rename it")
    if any(len(part.encode()) > _MAX_NAME for part in parts):
        raise Refused(f"a name in {quoted(entry.name)} is too long; use at most {_MAX_NAME} bytes")
    if sys.platform == "win32" and any(_NOT_ON_WINDOWS.fullmatch(part) for part in parts):
        raise Refused(f"Windows does not allow the name {quoted(entry.name)}; rename it")


def _check_clashes(placed: list[tuple[Parts, ArchiveEntry]], limits: Limits) -> None:
    """Names must differ in more than case, so that a release is the same on every system."""
    seen: dict[str, tuple[str, bool]] = {}
    folders = 0
    for parts, entry in placed:
        for depth in range(len(parts), 0, -1):
            path = "/".join(parts[:depth])
            is_folder = depth < len(parts) or entry.kind is EntryKind.FOLDER
            earlier = seen.get(path.casefold())
            if earlier and earlier[0] != path:
                raise Refused(f"{quoted(earlier[0])} and {quoted(path)} differ only in case; rename one")
            if earlier and not (is_folder and earlier[1]):
                raise Refused(f"the archive has two entries named {quoted(path)}; pack it again with one")
            if earlier:
                break
            seen[path.casefold()] = path, is_folder
            folders += is_folder
        if folders > limits.max_files:
            raise too_many_files(limits)


def _wrapper(files: list[Parts]) -> Parts:
    """The outer folders that file managers and code hosts put around the plugin."""
    wrapper: Parts = ()
    while True:
        folders = {parts[0] for parts in files if len(parts) > 1}
        loose = [parts[0] for parts in files if len(parts) == 1]
        if len(folders) != 1:
            return wrapper
        (folder,) = folders
        has_manifest = (folder, PYPROJECT) in files
        is_package = folder.isidentifier() and (folder, "__init__.py") in files and not has_manifest
        only_notes_beside = has_manifest and not any(name.endswith((".py", PYPROJECT)) for name in loose)
        if is_package or (loose and not only_notes_beside):
            return wrapper
        wrapper += (folder,)
        files = [parts[1:] for parts in files if len(parts) > 1]
