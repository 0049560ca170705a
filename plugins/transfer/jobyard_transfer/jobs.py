"""transfer.download and transfer.upload."""

import os
import re
import secrets
import sys
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import PureWindowsPath

from pydantic import Field

from jobyard_sdk import BaseJob, Context, Result
from jobyard_sdk.units import Size
from jobyard_transfer.folder import Code, Entry, Folder, RemoteFolder, Trouble
from jobyard_transfer.ftp import open_ftp
from jobyard_transfer.ledger import MOST_FILES, Ledger, digest
from jobyard_transfer.local import LocalFolder
from jobyard_transfer.settings import TransferSettings
from jobyard_transfer.sftp import open_sftp

_UNFINISHED = (".part", ".filepart")
_UNSAFE = re.compile(r"[/\\\x00-\x1f\ud800-\udfff]|^\.{0,2}$")


class Download(BaseJob):
    Settings = TransferSettings

    def run(self, ctx: Context) -> Result:
        return _Transfer(ctx, downloading=True).run()


class Upload(BaseJob):
    class Settings(TransferSettings):
        # No default: the data folder holds the downloads of other jobs.
        local_dir: str = Field(min_length=1, description="The folder on this machine")

    def run(self, ctx: Context) -> Result:
        return _Transfer(ctx, downloading=False).run()


class _Transfer:
    def __init__(self, ctx: Context, *, downloading: bool) -> None:
        self._ctx = ctx
        self._settings: TransferSettings = ctx.settings
        self._downloading = downloading
        self._local = LocalFolder(ctx.data_dir / os.path.expanduser(self._settings.local_dir))
        route = (self._settings.place.rstrip("/"), self._settings.login, self._settings.local_dir)
        self._ledger = Ledger(ctx, route)
        self._temporary_prefix = f".jobyard-{digest(ctx.job)}-"
        self._done: list[str] = []
        self._bytes = 0
        self._unsafe: list[str] = []
        self._troubles: list[Trouble] = []

    def run(self) -> Result:
        connect = open_sftp if self._settings.address.scheme == "sftp" else open_ftp
        try:
            with connect(self._settings) as remote:
                self._transfer_all(remote)
        except Trouble as trouble:
            self._troubles.insert(0, trouble)
        return self._result()

    def _transfer_all(self, remote: RemoteFolder) -> None:
        source, target = (remote, self._local) if self._downloading else (self._local, remote)
        present = sorted(source.files(self._is_wanted), key=lambda entry: entry.name)
        if len(present) > MOST_FILES:
            raise Trouble(f"more than {MOST_FILES:,} files match; narrow the pattern", Code.TOO_MANY)
        due = [entry for entry in present if not self._settings.only_new or entry not in self._ledger]
        if self._downloading:
            self._local.create()
        if due:
            self._clear_leftovers(target)
        for number, entry in enumerate(due):
            if self._ctx.cancelled:
                raise Trouble("cancelled", Code.INTERRUPTED)
            self._ctx.progress(number / len(due), entry.name)
            self._transfer(entry, remote, source, target)
        if not self._troubles:
            self._ledger.store(present)

    def _is_wanted(self, name: str) -> bool:
        own_name = re.split(r"[/\\]", name)[-1]
        if not any(_matches(own_name, pattern) for pattern in self._settings.pattern):
            return False
        if _is_unsafe(name):
            self._unsafe.append(name)
            return False
        return True

    def _clear_leftovers(self, target: Folder) -> None:
        with suppress(Trouble):  # a drop folder may allow neither listing nor removing
            for name in target.names():
                if name.startswith(self._temporary_prefix) and not _is_unsafe(name):
                    target.remove(name)

    def _transfer(self, entry: Entry, remote: RemoteFolder, source: Folder, target: Folder) -> None:
        temporary = f"{self._temporary_prefix}{secrets.token_hex(4)}.part"
        try:
            size = self._copy(entry.name, temporary, remote)
            # Neither protocol is sure to tell a cut stream from a whole one.
            if {entry.size, source.size(entry.name), target.size(temporary)} - {size, None}:
                self._troubles.append(Trouble(f"{entry.name} was cut short or is changing", Code.INTERRUPTED))
                self._discard(target, temporary)
                return
            target.replace(temporary, entry.name)
        except BaseException as error:
            is_refusal = isinstance(error, Trouble) and error.code == Code.FILE_REFUSED
            if is_refusal or self._downloading:  # a broken connection is not asked for more
                self._discard(target, temporary)
            if not (is_refusal and isinstance(error, Trouble)):
                raise
            self._troubles.append(error)
            return
        self._ledger.add(entry)
        self._done.append(entry.name)
        self._bytes += size
        self._ctx.log.info("%s (%s)", entry.name, Size.about(size))

    def _copy(self, name: str, temporary: str, remote: RemoteFolder) -> int:
        if self._downloading:
            with self._local.writing(temporary) as file:
                remote.get(name, file)
                return file.tell()
        with self._local.reading(name) as file:
            remote.put(temporary, file)
            return file.tell()

    def _discard(self, target: Folder, temporary: str) -> None:
        with suppress(Trouble):
            target.remove(temporary)

    def _result(self) -> Result:
        count, value = len(self._done), self._done[:1000]
        metrics = {"files": count, "bytes": self._bytes}
        verb = "downloaded" if self._downloading else "uploaded"
        summary = f"{verb} {count} file{'s' * (count != 1)} ({Size.about(self._bytes)})" if count else ""
        if self._troubles:
            lines = [self._redact(str(trouble)) for trouble in self._troubles[:100]]
            message = lines[0] + (f"; {summary}" if count else "")
            detail = "\n".join(lines) if len(lines) > 1 else ""
            code = self._troubles[0].code
            return Result.critical(message, detail=detail, code=code, value=value, metrics=metrics)
        summary = summary or "nothing new"
        if self._unsafe:
            message = (
                f"{summary}; left out {len(self._unsafe)} with an unsafe name, such as {self._unsafe[0]!a}"
            )
            return Result.warning(message, code=Code.UNSAFE_NAME, value=value, metrics=metrics)
        return Result.ok(summary, value=value, metrics=metrics)

    def _redact(self, text: str) -> str:
        return text.replace(self._settings.secret, "***") if len(self._settings.secret) > 3 else text


def _matches(name: str, pattern: str) -> bool:
    """As in a shell, but in any letter case. Hidden and unfinished files match only when asked for."""
    name, pattern = name.casefold(), pattern.casefold()
    hidden = name.startswith(".") and not pattern.startswith(".")
    unfinished = name.endswith(_UNFINISHED) and not pattern.endswith(_UNFINISHED)
    return (name == pattern or fnmatchcase(name, pattern)) and not hidden and not unfinished


def _is_unsafe(name: str) -> bool:
    """Whether it could lead anywhere but to a file in the folder."""
    if sys.platform == "win32" and (":" in name or PureWindowsPath(name).is_reserved()):
        return True
    return bool(_UNSAFE.search(name))
