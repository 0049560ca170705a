"""Changes modes and times for confined code, on the files that it may write and on no others.

Landlock does not cover these calls, and seccomp cannot see paths. Refusing them all would break
`shutil.copy`, `tar` and `git`. So the template opens the file, checks what it opened, and acts on that.
"""

import contextlib
import ctypes
import errno
import fcntl
import json
import os
import re
import select
import selectors
import socket
import stat
import struct
import sys
from pathlib import Path

from jobyard_runner.linux import libc, seccomp

if sys.platform != "linux":
    raise ImportError("this module needs Linux")

_RECEIVE, _SEND, _IS_VALID = 0xC0502100, 0xC0182101, 0x40082102
_CALL = struct.Struct("QIIiIQ6Q")
_REPLY = struct.Struct("QqiI")
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH = -100, 0x100, 0x1000
_PATH_MAX = 4096
_CONTINUE = 1


class SeccompBroker:
    """Serves one confined worker and its descendants."""

    def __init__(self, selector: selectors.BaseSelector, setup: socket.socket) -> None:
        self._selector = selector
        self._setup = setup
        self._names = {number: name for name, number in seccomp.call_numbers().items()}
        self._writable: list[str] = []
        self._listener = -1

    @classmethod
    def start(cls, selector: selectors.BaseSelector) -> socket.socket:
        """Returns the socket on which the worker, before it runs plugin code, says what it may write."""
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        selector.register(ours, selectors.EVENT_READ, cls(selector, ours)._accept)
        return theirs

    def _accept(self) -> None:
        self._selector.unregister(self._setup)
        with self._setup:
            message, descriptors, _, _ = socket.recv_fds(self._setup, 2**18, 1)
        if descriptors:
            self._writable = json.loads(message)
            self._listener = descriptors[0]
            self._selector.register(self._listener, selectors.EVENT_READ, self._on_readable)

    def _on_readable(self) -> None:
        poll = select.poll()
        poll.register(self._listener, select.POLLIN)
        events = sum(event for _, event in poll.poll(0))
        if events & select.POLLIN:
            with contextlib.suppress(OSError):  # the caller was killed meanwhile
                self._handle_call()
        elif events:
            self._selector.unregister(self._listener)
            os.close(self._listener)

    def _handle_call(self) -> None:
        call = bytearray(_CALL.size)
        fcntl.ioctl(self._listener, _RECEIVE, call)
        call_id, pid, _, number, _, _, *arguments = _CALL.unpack(call)
        name, failure, flags = self._names[number], 0, 0
        try:
            if name in seccomp.ON_A_PROCESS:
                _check_target(pid, seccomp.ON_A_PROCESS[name], arguments)
                flags = _CONTINUE
            else:
                self._perform(call_id, pid, name, arguments)
        except OSError as error:
            failure = error.errno or errno.EPERM
        except (OverflowError, ValueError):
            failure = errno.EFAULT
        fcntl.ioctl(self._listener, _SEND, _REPLY.pack(call_id, 0, -failure, flags))

    def _perform(self, call_id: int, pid: int, name: str, arguments: list[int]) -> None:
        folder, address, flags, values = _in_common_form(name, arguments)
        path = _read_memory(pid, address, _PATH_MAX, text=True) if address else None
        target = _open_as(pid, folder, path, flags)
        try:
            fcntl.ioctl(self._listener, _IS_VALID, struct.pack("Q", call_id))  # fails if the pid was reused
            handle = f"/proc/self/fd/{target}"
            status = os.fstat(target)
            place = Path(os.readlink(handle))
            if status.st_uid != os.geteuid() or not any(map(place.is_relative_to, self._writable)):
                raise PermissionError(errno.EPERM, "not the plugin's own file")
            if "chmod" in name:
                os.chmod(handle, values[0] & 0o7777 & ~(stat.S_ISUID | stat.S_ISGID))
            elif "chown" in name:
                _keep_owner(status, *(ctypes.c_int(value).value for value in values))
            else:
                libc.utimensat(handle.encode(), _read_memory(pid, values[0], 32) if values[0] else None)
        finally:
            os.close(target)


def _check_target(pid: int, on_itself: tuple[int, ...], arguments: list[int]) -> None:
    """Limits and priorities may be set within the caller's session, which no outsider can join."""
    *kind, target = (ctypes.c_int(argument).value for argument in arguments[: len(on_itself)])
    if kind != list(on_itself[:-1]) or target <= 0 or os.getsid(target) != os.getsid(pid):
        raise PermissionError(errno.EPERM, "not the plugin's own process")


def _in_common_form(name: str, arguments: list[int]) -> tuple[int, int, int, list[int]]:
    """Returns a descriptor, the address of a path relative to it (or 0), flags, and the values to set."""
    count = 2 if "chown" in name else 1
    descriptor = ctypes.c_int(arguments[0]).value
    if name.endswith("at"):
        flags = 0 if name == "fchmodat" else arguments[2 + count]
        return descriptor, arguments[1], flags, arguments[2 : 2 + count]
    if name.startswith("f"):
        return descriptor, 0, 0, arguments[1 : 1 + count]
    return _AT_FDCWD, arguments[0], _AT_SYMLINK_NOFOLLOW if name == "lchown" else 0, arguments[1 : 1 + count]


def _keep_owner(status: os.stat_result, user: int, group: int) -> None:
    """Programs that run as root often set the owner that a file has already."""
    if user not in (-1, status.st_uid) or group not in (-1, status.st_gid):
        raise PermissionError(errno.EPERM, "confined code cannot give files away")


def _open_as(pid: int, folder: int, path: bytes | None, flags: int) -> int:
    start = f"/proc/{pid}/cwd" if folder == _AT_FDCWD else f"/proc/{pid}/fd/{folder}"
    if path is None or (not path and flags & _AT_EMPTY_PATH):
        return os.open(start, os.O_PATH)
    if not path:
        raise FileNotFoundError(errno.ENOENT, "empty path")
    path = re.sub(rb"^/proc/(thread-)?self/", b"/proc/%d/" % pid, path)
    follow = os.O_NOFOLLOW if flags & _AT_SYMLINK_NOFOLLOW else 0
    return os.open(os.path.join(start.encode(), path), os.O_PATH | follow)


def _read_memory(pid: int, address: int, size: int, text: bool = False) -> bytes:
    buffer = bytearray(size)
    memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
    try:
        os.preadv(memory, [buffer], address)
        return bytes(buffer[: buffer.index(0)] if text else buffer)
    finally:
        os.close(memory)
        buffer[:] = bytes(size)  # what lay beyond the path must not be inherited by later workers
