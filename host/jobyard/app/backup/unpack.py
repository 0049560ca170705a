"""Unpacks a backup, and refuses a damaged or foreign file."""

import gzip
import json
import os
import shutil
import tarfile
import zlib
from pathlib import Path

from jobyard.app.backup.create import FORMAT, INSIDE, LABEL, is_backup
from jobyard.app.home import sync_folder
from jobyard.model.errors import Refused

_CHUNK = 2**20
_FILES = (INSIDE.config, INSIDE.secret_key, INSIDE.admin_token, INSIDE.database)


def unpack_backup(file: Path, root: Path) -> None:
    if not is_backup(file):
        raise Refused(f"{file} is not a jobyard backup; name a file that jobyard backup wrote")
    (root / INSIDE.data).mkdir(0o700, parents=True)
    try:
        with gzip.open(file) as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
            _check_label(archive, file)
            _unpack(archive, root)
            while stream.read(_CHUNK):  # the gzip checksum is at the very end
                pass
        if not (root / INSIDE.database).exists():
            raise ValueError("it has no database")
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError, OverflowError) as error:
        raise Refused(f"{file} is damaged ({error}); use another copy or an earlier backup") from None


def _check_label(archive: tarfile.TarFile, file: Path) -> None:
    source = archive.extractfile(first) if (first := archive.next()) and first.isfile() else None
    label = json.loads(source.read(_CHUNK)) if source else None
    if not (isinstance(label, dict) and isinstance(label.get("format"), int)):
        raise ValueError(f"its {LABEL} cannot be read")
    if label["format"] > FORMAT:
        raise Refused(f"a newer jobyard ({label.get('jobyard')!s:.40}) wrote {file}; upgrade this one")


def _unpack(archive: tarfile.TarFile, root: Path) -> None:
    folders: dict[Path, tarfile.TarInfo] = {}
    while entry := archive.next():
        path = Path(entry.name)
        # Only into a folder that was made here, so nothing is written through a link.
        is_data = (path.parent == INSIDE.data or path.parent in folders) and path.name != ".."
        if not (is_data or (path in _FILES and entry.isfile())):
            raise ValueError(f"{entry.name[:200]!r} has no place in a home")
        if os.path.lexists(root / path):
            raise ValueError(f"it has {entry.name[:200]!r} twice")
        if entry.isdir():
            (root / path).mkdir(0o700)
            folders[path] = entry
        elif entry.issym():
            (root / path).symlink_to(entry.linkname)
        else:
            _write_file(archive, entry, root / path)
    for path, entry in reversed(folders.items()):
        sync_folder(root / path)
        _set_mode_and_time(root / path, entry.mode | 0o700, entry.mtime)


def _write_file(archive: tarfile.TarFile, entry: tarfile.TarInfo, path: Path) -> None:
    source = archive.extractfile(entry) if entry.isfile() else None
    if source is None:
        raise ValueError(f"{entry.name[:200]!r} is not a file, a folder or a link")
    with path.open("xb") as target:
        shutil.copyfileobj(source, target, _CHUNK)
        target.flush()
        os.fsync(target.fileno())
    _set_mode_and_time(path, entry.mode, entry.mtime)


def _set_mode_and_time(path: Path, mode: int, modified: float) -> None:
    os.utime(path, (modified, modified))
    path.chmod(mode & 0o777)
