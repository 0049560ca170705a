"""A seccomp filter for the calls that Landlock lets through."""

import ctypes
import errno
import os
import struct
import sys

from jobyard_runner.linux.libc import syscall

if sys.platform != "linux":
    raise ImportError("this module needs Linux")

_SINCE_UNIFIED = {
    "io_uring_setup": 425,
    "fchmodat2": 452,
    "setxattrat": 463,
    "removexattrat": 466,
    "file_setattr": 469,
}
# Each call's number on x86-64 and on arm64, which lacks the older ones.
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "add_key": (248, 217),
    "chmod": (90, None),
    "chown": (92, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchown": (93, 55),
    "fchownat": (260, 54),
    "fremovexattr": (199, 16),
    "fsetxattr": (190, 7),
    "futimesat": (261, None),
    "ioprio_set": (251, 30),
    "keyctl": (250, 219),
    "lchown": (94, None),
    "lremovexattr": (198, 15),
    "lsetxattr": (189, 6),
    "prlimit64": (302, 261),
    "removexattr": (197, 14),
    "request_key": (249, 218),
    "sched_setaffinity": (203, 122),
    "sched_setattr": (314, 274),
    "sched_setparam": (142, 118),
    "sched_setscheduler": (144, 119),
    "seccomp": (317, 277),
    "setpriority": (141, 140),
    "setxattr": (188, 5),
    "truncate": (76, 45),
    "utime": (132, None),
    "utimensat": (280, 88),
    "utimes": (235, None),
} | {name: (number, number) for name, number in _SINCE_UNIFIED.items()}
# For each machine: which of the two numbers above is its own, and its AUDIT_ARCH constant.
_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}

# These are harmless on a plugin's own files, so the seccomp broker decides on each.
_BROKERED = ("chmod", "fchmod", "fchmodat", "utimensat", "chown", "lchown", "fchown", "fchownat")
_REFUSED = {
    errno.EPERM: ("add_key", "keyctl", "request_key", "utime", "utimes", "futimesat", "file_setattr"),
    errno.ENOSYS: ("io_uring_setup", "fchmodat2"),  # libraries then use calls that this filter can see
    errno.ENOTSUP: tuple(name for name in _NUMBERS if "xattr" in name),  # an ACL can change a mode
}
# Allowed with these leading arguments, which mean "this process". The broker decides on others.
ON_A_PROCESS = {
    "prlimit64": (0,),
    "sched_setaffinity": (0,),
    "sched_setattr": (0,),
    "sched_setparam": (0,),
    "sched_setscheduler": (0,),
    "setpriority": (0, 0),
    "ioprio_set": (1, 0),
}

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_ALLOW, _FAIL, _NOTIFY = 0x7FFF0000, 0x00050000, 0x7FC00000
_X32_CALLS = 0x40000000
_SET_FILTER, _NEW_LISTENER = 1, 8

Instruction = tuple[int, int, int, int]  # operation, skip if true, skip if false, operand


def is_supported() -> bool:
    return os.uname().machine in _MACHINES and sys.maxsize > 2**32


def call_numbers() -> dict[str, int]:
    column, _ = _MACHINES[os.uname().machine]
    return {name: number for name, numbers in _NUMBERS.items() if (number := numbers[column]) is not None}


def install(refuse_truncate: bool) -> int:
    """Returns the descriptor on which the broker receives calls."""
    program = _program(refuse_truncate)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    return syscall(call_numbers()["seccomp"], _SET_FILTER, _NEW_LISTENER, header)


def _program(refuse_truncate: bool) -> list[Instruction]:
    bodies = {name: [_return(_NOTIFY)] for name in _BROKERED}
    bodies |= {name: [_return(_FAIL | code)] for code, names in _REFUSED.items() for name in names}
    bodies |= {name: _only_with(arguments) for name, arguments in ON_A_PROCESS.items()}
    if refuse_truncate:
        bodies["truncate"] = [_return(_FAIL | errno.EPERM)]
    program = [
        (_LOAD, 0, 0, 4),
        (_IF_EQUAL, 1, 0, _MACHINES[os.uname().machine][1]),
        _return(_FAIL | errno.ENOSYS),
        (_LOAD, 0, 0, 0),
        (_IF_AT_LEAST, 0, 1, _X32_CALLS),
        _return(_FAIL | errno.ENOSYS),
    ]
    for name, number in call_numbers().items():
        if body := bodies.get(name):
            program += [(_IF_EQUAL, 0, len(body), number), *body]
    return [*program, _return(_ALLOW)]


def _return(action: int) -> Instruction:
    return _RETURN, 0, 0, action


def _only_with(arguments: tuple[int, ...]) -> list[Instruction]:
    body = []
    for index, value in enumerate(arguments):
        body += [(_LOAD, 0, 0, 16 + 8 * index), (_IF_EQUAL, 1, 0, value), _return(_NOTIFY)]
    return [*body, _return(_ALLOW)]
