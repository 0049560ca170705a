"""The host's folder."""

import json
import os
import socket
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Home:
    root: Path

    @classmethod
    def find(cls, given: Path | None = None) -> "Home":
        return cls(Path(given or os.environ.get("JOBYARD_HOME") or ".").expanduser().resolve())

    @property
    def config(self) -> Path:
        return self.root / "jobyard.toml"

    @property
    def uploads(self) -> Path:
        return self.root / "uploads"

    @property
    def plugin_store(self) -> Path:
        return self.root / "plugin_store"

    @property
    def state(self) -> Path:
        return self.root / "state"

    @property
    def database(self) -> Path:
        return self.state / "jobyard.db"

    @property
    def admin_token(self) -> Path:
        return self.state / "admin.token"

    @property
    def secret_key(self) -> Path:
        return self.state / "secret.key"

    @property
    def address(self) -> Path:
        return self.state / "host.json"

    @property
    def data(self) -> Path:
        return self.state / "data"

    def create(self) -> None:
        for folder in (self.uploads, self.plugin_store, self.state):
            # Whoever can write to the first two can run code as the host.
            folder.mkdir(mode=0o755, parents=True, exist_ok=True)
        self.state.chmod(0o700)

    def fingerprint(self) -> str:
        """Differs between machines and folders, and between containers that share a name and a path."""
        inode = self.state.stat()
        boot = read_if_there(Path("/proc/sys/kernel/random/boot_id")) or ""
        return f"{socket.gethostname()} {boot} {inode.st_dev} {inode.st_ino}"

    def publish(self, url: str, **more: object) -> None:
        write_private(self.address, json.dumps({"url": url, "pid": os.getpid()} | more))


def read_if_there(path: Path) -> str | None:
    try:
        return path.read_text("utf-8-sig").strip() or None
    except FileNotFoundError:
        return None


def write_private(path: Path, text: str) -> None:
    """Whole or not at all, even through a power cut, and for this account alone."""
    draft = path.with_name(f".{path.name}.new")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w", encoding="utf-8") as file:
        file.write(text + "\n")
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    if os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
