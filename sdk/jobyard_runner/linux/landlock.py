"""Landlock: which paths a process may reach, and whom it may signal or connect to."""

import contextlib
import os
import stat
import struct
import sys
from collections.abc import Mapping

from jobyard_runner.linux.libc import syscall

if sys.platform != "linux":
    raise ImportError("this module needs Linux")

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446

# The versions of the interface that brought each ability.
TRUNCATION, SCOPES, NAMED_SOCKETS = 3, 6, 9

_EXECUTE, _WRITE_FILE, _READ_FILE, LIST = 1, 2, 4, 8
_MAKE_DEVICES = 1 << 6 | 1 << 11
_REFER, _TRUNCATE, _DEVICE_IOCTL, CONNECT = 1 << 13, 1 << 14, 1 << 15, 1 << 16
_RIGHTS_BY_VERSION = {
    1: _REFER - 1,
    2: _REFER,
    TRUNCATION: _TRUNCATE,
    5: _DEVICE_IOCTL,
    NAMED_SOCKETS: CONNECT,
}
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _DEVICE_IOCTL | CONNECT
_ABSTRACT_SOCKETS_AND_SIGNALS = 0b11

READ = _EXECUTE | _READ_FILE | LIST
WRITE = sum(_RIGHTS_BY_VERSION.values()) & ~_MAKE_DEVICES


def version() -> int:
    """0 where the kernel has no Landlock, or has it switched off."""
    try:
        return syscall(_CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def restrict(rights_by_path: Mapping[str, int]) -> None:
    """Skips paths that are symlinks or do not exist."""
    available = version()
    handled = sum(rights for since, rights in _RIGHTS_BY_VERSION.items() if since <= available)
    attributes = struct.pack("QQQ", handled, 0, _ABSTRACT_SOCKETS_AND_SIGNALS if available >= SCOPES else 0)
    ruleset = syscall(_CREATE_RULESET, attributes, len(attributes), 0)
    for path, rights in rights_by_path.items():
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            _allow(ruleset, path, rights & handled)
    syscall(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _allow(ruleset: int, path: str, rights: int) -> None:
    target = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        mode = os.fstat(target).st_mode
        if not stat.S_ISDIR(mode):
            rights &= _FILE_RIGHTS
        if rights and not stat.S_ISLNK(mode):
            syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, target), 0)
    finally:
        os.close(target)
