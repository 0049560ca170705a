"""Converts a rar to a zip in a subprocess, so that a crash in a C decoder cannot harm the host."""

import errno
import os
from pathlib import Path

from jobyard.model.errors import Refused
from jobyard.model.host_limits import Limits
from jobyard.model.units import format_duration
from jobyard.releases.archives.entry_paths import too_many_files, too_much_data
from jobyard.releases.archives.rar_to_zip import RarExitCode
from jobyard.releases.subprocesses import environment_without_secrets, python_script, run_command

_CAUSES: dict[int | None, str] = {
    RarExitCode.PASSWORD: "the rar is protected by a password; pack it again without one",
    RarExitCode.VOLUME: "the rar is one part of several; pack it again as one file",
    RarExitCode.SOLID_RAR4: (
        "this is a solid RAR4 archive, which cannot be read; repack it as ZIP or RAR5, "
        "or install jobyard with its unrar extra"
    ),
    RarExitCode.NO_LIBARCHIVE: "reading this rar needs libarchive; install libarchive13, or repack it as ZIP",
    RarExitCode.OUT_OF_MEMORY: "the rar needs too much memory to unpack; repack it as ZIP",
}
_DAMAGED = "the rar is damaged or incomplete, or its compression cannot be read; repack it as ZIP or RAR5"


def rar_as_zip(archive: Path, work: Path, limits: Limits) -> Path:
    target = work / "converted.zip"
    arguments = [archive.absolute(), target, limits.max_files, limits.max_unpacked]
    result = run_command(
        [*python_script("archives/rar_to_zip.py"), *map(str, arguments)],
        folder=work,
        # libarchive fails on a name that the locale cannot encode.
        environment=environment_without_secrets() | {"LC_ALL": "C.UTF-8"},
        timeout=limits.install_timeout,
    )
    match result.code:
        case 0:
            return target
        case None:
            raise Refused(
                f"the rar was not unpacked within {format_duration(limits.install_timeout)}; "
                "repack it as ZIP, or raise install_timeout under [host]"
            )
        case RarExitCode.TOO_MANY_FILES:
            raise too_many_files(limits)
        case RarExitCode.TOO_MUCH_DATA:
            raise too_much_data(limits)
        case RarExitCode.DISK_FULL:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    raise Refused(_CAUSES.get(result.code, _DAMAGED))
