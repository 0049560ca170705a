"""A folder on an FTP or FTPS server."""

import ftplib
import os
import re
import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import BinaryIO

from jobyard_transfer.folder import Code, Entry, RemoteFolder, Trouble, reason
from jobyard_transfer.settings import TransferSettings

_BLOCK = 256 * 1024
_UNKNOWN_COMMAND = ("500", "501", "502", "504")
_NO_FILES = re.compile(r"[45]50.*(no files|no such file|not found|empty)", re.IGNORECASE)


class _SessionReusingFtps(ftplib.FTP_TLS):
    """Many servers demand that a data connection resume the TLS session of the control connection."""

    def ntransfercmd(self, cmd: str, rest: int | str | None = None) -> tuple[socket.socket, int | None]:
        plain, size = ftplib.FTP.ntransfercmd(self, cmd, rest)
        session = getattr(self.sock, "session", None)
        return self.context.wrap_socket(plain, server_hostname=self.host, session=session), size


@contextmanager
def _explained(doing: str, refused: Code, broken: Code = Code.INTERRUPTED) -> Iterator[None]:
    try:
        yield
    except ssl.SSLCertVerificationError as error:
        message = f"the server's certificate is not trusted: {error.verify_message}; see the setting ca_file"
        raise Trouble(message, Code.UNTRUSTED) from None
    except UnicodeError:
        message = f'cannot {doing}: a name does not fit the setting encoding; try "latin-1" or "utf-8"'
        raise Trouble(message, refused) from None
    except ftplib.all_errors as error:
        is_refusal = isinstance(error, ftplib.error_perm) or str(error).startswith("450")
        raise Trouble(f"cannot {doing}: {reason(error)}", refused if is_refusal else broken) from None


@contextmanager
def open_ftp(settings: TransferSettings) -> Iterator[RemoteFolder]:
    with closing(_client(settings)) as ftp:
        with _explained(f"connect to {settings.place}", Code.UNREACHABLE, Code.UNREACHABLE):
            ftp.connect(settings.host, settings.port, settings.timeout.seconds)
        if isinstance(ftp, ftplib.FTP_TLS):
            with _explained("start TLS", Code.UNTRUSTED, Code.UNTRUSTED):
                ftp.auth()
        with _explained(f"log in as {settings.login or 'anonymous'}", Code.LOGIN):
            ftp.login(settings.login, settings.secret.rstrip("\r\n"))
        if isinstance(ftp, ftplib.FTP_TLS):
            with _explained("encrypt the data connection", Code.UNTRUSTED):
                ftp.prot_p()
        with _explained(f"open {settings.place}", Code.NO_FOLDER):
            if folder := settings.path.removeprefix("/"):
                ftp.cwd(folder)
        yield _FtpFolder(ftp)
        with suppress(*ftplib.all_errors):
            ftp.putcmd("QUIT")


def _client(settings: TransferSettings) -> ftplib.FTP:
    if settings.address.scheme == "ftp":
        return ftplib.FTP(encoding=settings.encoding)
    try:
        context = ssl.create_default_context(cafile=settings.ca_file and os.path.expanduser(settings.ca_file))
    except OSError as error:
        raise Trouble(f"cannot read ca_file {settings.ca_file}: {reason(error)}", Code.LOCAL) from None
    return _SessionReusingFtps(context=context, encoding=settings.encoding)


class _FtpFolder(RemoteFolder):
    def __init__(self, ftp: ftplib.FTP) -> None:
        self._ftp = ftp

    def names(self) -> list[str]:
        with _explained("list the folder", Code.NO_FOLDER):
            return list(self._listing())

    def files(self, wanted: Callable[[str], bool]) -> list[Entry]:
        with _explained("list the folder", Code.NO_FOLDER):
            listing = self._listing()
            self._ftp.voidcmd("TYPE I")  # SIZE is refused or wrong in text mode
            entries = [self._entry(name, facts) for name, facts in listing.items() if wanted(name)]
        return [entry for entry in entries if entry]

    def size(self, name: str) -> int | None:
        with _explained(f"measure {name}", Code.FILE_REFUSED):
            size = self._ask("SIZE", name)
        return int(size) if size else None

    def get(self, name: str, into: BinaryIO) -> None:
        with _explained(f"fetch {name}", Code.FILE_REFUSED):
            self._ftp.retrbinary(f"RETR {name}", into.write, _BLOCK)

    def put(self, name: str, content: BinaryIO) -> None:
        with _explained("write to the server", Code.FILE_REFUSED):
            self._ftp.storbinary(f"STOR {name}", content, _BLOCK)

    def rename(self, old: str, new: str) -> None:
        with _explained(f"rename to {new}", Code.FILE_REFUSED):
            self._ftp.rename(old, new)

    def remove(self, name: str) -> None:
        with _explained(f"remove {name}", Code.FILE_REFUSED):
            self._ftp.delete(name)

    def _listing(self) -> dict[str, dict[str, str]]:
        try:
            return dict(self._ftp.mlsd())
        except ftplib.error_perm as error:
            if not str(error).startswith(_UNKNOWN_COMMAND):
                raise
        try:
            return {name.removeprefix("./"): {} for name in self._ftp.nlst()}
        except (ftplib.error_perm, ftplib.error_temp) as error:
            if not _NO_FILES.match(str(error)):  # how some servers say that a folder is empty
                raise
            return {}

    def _entry(self, name: str, facts: dict[str, str]) -> Entry | None:
        kind = facts.get("type", "").lower()
        if kind in ("dir", "cdir", "pdir"):
            return None
        # A link's facts are those of the link, not of the file behind it.
        known = facts if kind == "file" else {}
        size = known.get("size") or self._ask("SIZE", name)
        if not size and kind != "file" and self._is_folder(name):
            return None
        return Entry(name, int(size) if size else None, known.get("modify") or self._ask("MDTM", name))

    def _ask(self, command: str, name: str) -> str | None:
        try:
            answer = re.match(r"213 +([0-9]+)", self._ftp.sendcmd(f"{command} {name}"))
        except ftplib.error_perm:
            return None
        return answer[1] if answer else None

    def _is_folder(self, name: str) -> bool:
        here = self._ftp.pwd()
        try:
            self._ftp.cwd(name)
        except ftplib.error_perm:
            return False
        self._ftp.cwd(here)
        return True
