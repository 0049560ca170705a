"""A rar is turned into a zip by another process, so that a fault in a C decoder cannot harm the host."""

import errno
import os
from pathlib import Path

from jobyard.model.errors import Refused
from jobyard.model.limits import Limits
from jobyard.model.units import format_duration
from jobyard.releases.archives.entry_paths import too_many_files, too_much_data
from jobyard.releases.archives.rar_to_zip import Verdict
from jobyard.releases.subprocesses import environment_without_secrets, python_script, run_command

_CAUSES: dict[int | None, str] = {
    Verdict.PASSWORD: "the rar is protected by a password; pack it again without one",
    Verdict.VOLUME: "the rar is one part of several; pack it again as one file",
    Verdict.SOLID_RAR4: (
        "this is a solid RAR4 archive, which cannot be read; repack it as ZIP or RAR5, "
        "or install jobyard with its unrar extra"
    ),
    Verdict.NO_LIBARCHIVE: "reading this rar needs libarchive; install libarchive13, or repack it as ZIP",
    Verdict.OUT_OF_MEMORY: "the rar needs too much memory to unpack; repack it as ZIP",
}
_DAMAGED = "the rar is damaged or incomplete, or its compression cannot be read; repack it as ZIP or RAR5"


def rar_as_zip(archive: Path, work: Path, limits: Limits) -> Path:
    target = work / "converted.zip"
    arguments = [archive.absolute(), target, limits.max_files, limits.max_unpacked]
    outcome = run_command(
        [*python_script("archives/rar_to_zip.py"), *map(str, arguments)],
        folder=work,
        # libarchive gives up on a name that the locale cannot spell.
        environment=environment_without_secrets() | {"LC_ALL": "C.UTF-8"},
        timeout=limits.install_timeout,
    )
    match outcome.code:
        case 0:
            return target
        case None:
            raise Refused(
                f"the rar was not unpacked within {format_duration(limits.install_timeout)}; "
                "repack it as ZIP, or raise install_timeout under [host]"
            )
        case Verdict.TOO_MANY_FILES:
            raise too_many_files(limits)
        case Verdict.TOO_MUCH_DATA:
            raise too_much_data(limits)
        case Verdict.DISK_FULL:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    raise Refused(_CAUSES.get(outcome.code, _DAMAGED))
