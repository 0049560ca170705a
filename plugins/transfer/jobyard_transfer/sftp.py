"""A folder on an SFTP server."""

import io
import re
import socket
import stat
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import paramiko
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey

from jobyard_transfer import codes
from jobyard_transfer.settings import TransferSettings
from jobyard_transfer.storage import FileInfo, RemoteStorage, TransferError, reason

_ERRORS = (OSError, EOFError, paramiko.SSHException, paramiko.SFTPError)
_PUBLIC_KEY = re.compile(r"(?:ssh|ecdsa)-\S+\s+AAAA\S+")


class _RefuseUnknown(paramiko.MissingHostKeyPolicy):
    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        raise TransferError(
            f"the host key of {hostname} is not known ({key.fingerprint}); once you have verified it, "
            f'add it to known_hosts or set host_key = "{key.get_name()} {key.get_base64()}"',
            codes.UNTRUSTED,
        )


@contextmanager
def open_sftp(settings: TransferSettings) -> Iterator[RemoteStorage]:
    with closing(paramiko.SSHClient()) as client:
        client.set_missing_host_key_policy(_RefuseUnknown)
        _load_host_keys(client.get_host_keys(), settings)
        yield _SftpStorage(_connect(client, settings), settings)


def _connect(client: paramiko.SSHClient, settings: TransferSettings) -> paramiko.SFTPClient:
    key, timeout = _private_key(settings), settings.timeout.seconds
    try:
        client.connect(
            settings.host,
            settings.port,
            settings.login,
            password=settings.secret if settings.secret and not key else None,
            pkey=key,
            sock=socket.create_connection((settings.host, settings.port), timeout),
            look_for_keys=not (key or settings.secret),
            allow_agent=False,
            timeout=timeout,
            banner_timeout=timeout,
            auth_timeout=timeout,
        )
        # paramiko's `open_sftp` does the same, but has no timeout.
        transport = client.get_transport()
        assert transport
        channel = transport.open_session(timeout=timeout)
        channel.settimeout(timeout)
        channel.invoke_subsystem("sftp")
        return paramiko.SFTPClient(channel)
    except paramiko.BadHostKeyException as error:
        message = f"the host key of {settings.host} has changed to {error.key.fingerprint}; find out why"
        raise TransferError(message, codes.UNTRUSTED) from None
    except _ERRORS as error:
        if isinstance(error, paramiko.AuthenticationException) or "No authentication methods" in str(error):
            message = f"cannot log in as {settings.login}; check password, key_file or private_key"
            raise TransferError(message, codes.LOGIN) from None
        message = f"cannot connect to {settings.safe_url}: {reason(error)}"
        raise TransferError(message, codes.UNREACHABLE) from None


def _load_host_keys(keys: paramiko.HostKeys, settings: TransferSettings) -> None:
    if settings.host_key:
        name = settings.host if settings.port == 22 else f"[{settings.host}]:{settings.port}"
        lines = [f"{name} {key}" for key in _PUBLIC_KEY.findall(settings.host_key)]
        if not lines:
            raise TransferError('write host_key as a public key: "ssh-ed25519 AAAA..."', codes.UNTRUSTED)
    else:
        path = Path(settings.known_hosts).expanduser()
        lines = _read(path).splitlines() if path.exists() else []
    # paramiko's own loader fails on a line that has a marker, such as @revoked.
    revoked = {word for line in lines if line.lstrip().startswith("@revoked") for word in line.split()}
    for words in map(str.split, lines):
        if len(words) >= 3 and words[0][0] not in "#@" and words[2] not in revoked:
            with suppress(InvalidHostKey, paramiko.SSHException, ValueError):
                if entry := HostKeyEntry.from_line(" ".join(words)):
                    for name in entry.hostnames:
                        keys.add(name, entry.key.get_name(), entry.key)


def _private_key(settings: TransferSettings) -> paramiko.PKey | None:
    text = settings.private_key.get_secret_value()
    if not text and not settings.key_file:
        return None
    text = (text or _read(Path(str(settings.key_file)).expanduser())).replace("\r\n", "\n").strip() + "\n"
    for kind in (paramiko.Ed25519Key, paramiko.ECDSAKey, paramiko.RSAKey):
        with suppress(paramiko.SSHException, ValueError, TypeError):
            return kind.from_private_key(io.StringIO(text), settings.secret or None)
    message = "cannot read the private key; use OpenSSH's format, with its passphrase (if any) as password"
    raise TransferError(message, codes.LOGIN)


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise TransferError(f"cannot read {path}: {reason(error)}", codes.LOCAL) from None


class _SftpStorage(RemoteStorage):
    def __init__(self, sftp: paramiko.SFTPClient, settings: TransferSettings) -> None:
        self._sftp = sftp
        with self._wrap_errors(f"open {settings.safe_url}", codes.NO_FOLDER):
            sftp.chdir(re.sub(r"^/~(/|$)", "", settings.path) or ".")

    def names(self) -> list[str]:
        with self._wrap_errors("list the folder", codes.NO_FOLDER):
            return self._sftp.listdir()

    def files(self, wanted: Callable[[str], bool]) -> list[FileInfo]:
        found = []
        with self._wrap_errors("list the folder", codes.NO_FOLDER):
            for attrs in self._sftp.listdir_attr():
                if wanted(name := attrs.filename):
                    with suppress(FileNotFoundError, PermissionError):  # a broken link
                        if stat.S_ISLNK(attrs.st_mode or 0):
                            attrs = self._sftp.stat(name)
                        if stat.S_IFMT(attrs.st_mode or 0) in (stat.S_IFREG, 0):
                            found.append(FileInfo(name, attrs.st_size, str(attrs.st_mtime)))
        return found

    def size(self, name: str) -> int | None:
        with self._wrap_errors("measure the file on the server"):
            return self._sftp.stat(name).st_size

    def get(self, name: str, into: BinaryIO) -> None:
        with self._wrap_errors(f"fetch {name}"):
            self._sftp.getfo(name, into)

    def put(self, name: str, content: BinaryIO) -> None:
        with self._wrap_errors("write to the server"):
            self._sftp.putfo(content, name, confirm=False)

    def rename(self, old: str, new: str) -> None:
        with self._wrap_errors(f"rename to {new}"):
            try:
                self._sftp.posix_rename(old, new)
            except OSError:
                self._sftp.rename(old, new)

    def remove(self, name: str) -> None:
        with self._wrap_errors(f"remove {name}"):
            self._sftp.remove(name)

    @contextmanager
    def _wrap_errors(self, action: str, refused: int = codes.FILE_REFUSED) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise TransferError(f"cannot {action}: a file's name is not UTF-8; rename it", refused) from None
        except _ERRORS as error:
            channel = self._sftp.get_channel()
            connected = channel and not channel.closed and not isinstance(error, TimeoutError)
            code = refused if connected and isinstance(error, OSError) else codes.INTERRUPTED
            raise TransferError(f"cannot {action}: {reason(error)}", code) from None
