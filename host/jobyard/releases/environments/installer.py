"""Installs a plugin's dependencies with uv, into a folder of their own."""

import errno
import hashlib
import os
import re
import sys
import sysconfig
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import canonicalize_name, parse_wheel_filename
from uv import find_uv_bin

from jobyard.model.errors import Refused
from jobyard.model.host_limits import Limits
from jobyard.model.manifest import Manifest
from jobyard.model.units import format_duration
from jobyard.releases.archives.entry_paths import ArchiveEntry, check_totals
from jobyard.releases.archives.zips import open_zip
from jobyard.releases.environments.index_settings import index_settings
from jobyard.releases.manifest.requirements import HOST_PACKAGES, WHEELS, mask_credentials, parse_dependency
from jobyard.releases.subprocesses import CommandResult, environment_without_secrets, run_command

SITE_PACKAGES = "site-packages"
LOCK_FILE = "lock.txt"
_NOISE = re.compile(r"Using |Resolved |warning: .*constraints\.txt")

Progress = Callable[[str], None]


@dataclass(frozen=True)
class Installed:
    site_packages: Path | None
    lock: str  # a line of name==version for each package


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def requirements(manifest: Manifest, *, confined: bool = False) -> list[str]:
    wanted = []
    for text in manifest.dependencies:
        requirement = parse_dependency(text)
        if canonicalize_name(requirement.name) in HOST_PACKAGES:
            continue
        if confined and requirement.url:
            raise Refused(
                f"the dependency {requirement.name} is given by URL or path, which a confined group may not "
                f"do; give a name and version, and put its wheel in {WHEELS}/ if no index has it"
            )
        wanted.append(text)
    return sorted(set(wanted))


def _shipped_files(root: Path) -> list[Path]:
    return sorted(path for path in (root / WHEELS).glob("*") if path.is_file())


def dependency_key(root: Path, manifest: Manifest) -> str:
    """Two releases with the same key can share a lock file."""
    lines = requirements(manifest)
    for path in _shipped_files(root) if lines else []:
        with path.open("rb") as file:
            lines.append(f"{path.name} {hashlib.file_digest(file, 'sha256').hexdigest()}")
    return short_hash("\n".join(lines))


def environment_key(root: Path, manifest: Manifest, *, confined: bool) -> str:
    python = f"{sys.implementation.cache_tag} {sysconfig.get_platform()}"
    return short_hash(f"{dependency_key(root, manifest)} {python} {confined}")


@dataclass(frozen=True)
class Build:
    """One installation. uv works in the folder `work`, so it never finds the package's own config."""

    root: Path
    work: Path
    limits: Limits
    confined: bool
    progress: Progress
    started: float = field(default_factory=time.monotonic)

    @property
    def draft(self) -> Path:
        return self.work / "draft"

    def install(self, manifest: Manifest, lock: str | None) -> str:
        """Fills `draft`, and returns the lock."""
        wanted = requirements(manifest, confined=self.confined)
        self.progress("Installing " + ", ".join(parse_dependency(text).name for text in wanted))
        (self.draft / SITE_PACKAGES).mkdir(parents=True)
        self._check_wheels()
        self._write("requirements.txt", wanted)
        self._write("constraints.txt", lock.splitlines() if lock else self._shipped_versions())
        self._write("overrides.txt", [f"{name}; python_version < '0'" for name in HOST_PACKAGES])
        # Shipped wheels are tried offline first, so that a dead network causes no wait.
        result = self._run_uv(offline=True) if _shipped_files(self.root) else None
        if not result or result.code:
            result = self._run_uv(offline=False)
        self._check(result)
        lock = lock or self._installed_versions()
        (self.draft / LOCK_FILE).write_text(lock, "utf-8")
        return lock

    def _write(self, name: str, lines: list[str]) -> None:
        (self.work / name).write_text("\n".join(lines), "utf-8")

    def _check_wheels(self) -> None:
        """uv sets no limit on what a wheel unpacks to."""
        entries: list[ArchiveEntry] = []
        for wheel in (path for path in _shipped_files(self.root) if path.suffix == ".whl"):
            try:
                with open_zip(wheel, self.limits) as contents:
                    entries += contents
                    check_totals(entries, self.limits)
                    for entry in contents:
                        deque(entry.read(), maxlen=0)
            except Refused as error:
                raise type(error)(f"{WHEELS}/{wheel.name}: {error}") from None

    def _shipped_versions(self) -> list[str]:
        """Pins, so that an index cannot replace a shipped wheel with a newer one."""
        versions: dict[str, set[str]] = {}
        for path in _shipped_files(self.root):
            with suppress(ValueError):
                name, version, *_ = parse_wheel_filename(path.name)
                versions.setdefault(name, set()).add(str(version))
        return [f"{name}=={found.pop()}" for name, found in versions.items() if len(found) == 1]

    def _installed_versions(self) -> str:
        folders = (self.draft / SITE_PACKAGES).glob("*.dist-info")
        pairs = (folder.stem.rpartition("-") for folder in folders)
        pins = {f"{canonicalize_name(name)}=={version}" for name, _, version in pairs}
        # A wheel can hold any folder, and these lines are read by uv later.
        return "".join(f"{pin}\n" for pin in sorted(pins) if re.fullmatch(r"\w[\w-]*==\d[\w.+!]*", pin))

    def _run_uv(self, *, offline: bool) -> CommandResult:
        settings = index_settings(environment_without_secrets(), self.work)
        environment = {"UV_CACHE_DIR": str(self.work / "cache")} | settings.environment
        environment["TMPDIR"] = str(self.work)
        links = [(self.root / WHEELS).absolute().as_uri()] if _shipped_files(self.root) else []
        if not offline and environment.get("UV_FIND_LINKS"):
            links.append(environment["UV_FIND_LINKS"])
        if links:
            environment["UV_FIND_LINKS"] = ",".join(links)
        command = [find_uv_bin(), "pip", "install", "--python", sys.executable, "--no-python-downloads"]
        command += ["--target", f"{self.draft.name}/{SITE_PACKAGES}", "--requirement", "requirements.txt"]
        command += ["--constraint", "constraints.txt", "--override", "overrides.txt"]
        command += ["--link-mode", "copy", "--compile-bytecode", "--color", "never", "--no-sources"]
        command += ["--only-binary", ":all:"] if self.confined else []
        command += ["--no-index"] if offline or settings.no_index else []
        command += ["--offline"] if offline else []
        return run_command(
            command,
            folder=self.work,
            environment=environment,
            timeout=self.started + self.limits.install_timeout - time.monotonic(),
            on_line=self._report,
        )

    def _report(self, line: str) -> None:
        if re.match(r" ?\+ |\s*(Resolved|Download\w+|Building|Built|Prepared|Installed) ", line):
            self.progress(_printable(line).strip())

    def _check(self, result: CommandResult) -> None:
        if not (self.work / "requirements.txt").exists():
            raise FileNotFoundError(errno.ENOENT, "it was emptied during the installation")
        if result.code is None:
            raise Refused(
                f"the dependencies were not installed within {format_duration(self.limits.install_timeout)}; "
                "check that the host reaches its index, or raise install_timeout under [host]"
            )
        if result.code:
            for number in (errno.ENOSPC, errno.EDQUOT):
                if f"(os error {number})" in result.output:
                    raise OSError(number, os.strerror(number))
            lines = [_printable(line) for line in result.output.split("\n") if not _NOISE.match(line)]
            raise Refused("the dependencies cannot be installed:\n" + "\n".join(lines)[-4000:])


def _printable(line: str) -> str:
    return "".join(character for character in mask_credentials(line) if character.isprintable())
