"""plugin_store/: a cache of unpacked releases and their environments.

release-<digest>/files/                             a release's root
environment-<dependencies>-<lock>/site-packages/    what it depends on
work-<random>/                                      all that is being written or deleted
"""

import errno
import re
import secrets
import shutil
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from jobyard.model.errors import Refused, Unavailable
from jobyard.model.limits import Limits
from jobyard.model.manifest import Manifest
from jobyard.releases import integrity
from jobyard.releases.archives import unpacking
from jobyard.releases.archives.filenames import module_name
from jobyard.releases.environments import installer
from jobyard.releases.environments.installer import LOCK_FILE, SITE_PACKAGES, Installed

_FILES = "files"


def _key(folder: Path) -> str:
    """The digest, dependencies or random part of a folder's name."""
    return folder.name.partition("-")[2].partition("-")[0]


class ReleaseCache:
    def __init__(self, root: Path, limits: Callable[[], Limits]) -> None:
        self._root = root.absolute()
        self._limits = limits
        self._changed = threading.Condition()
        self._in_use: Counter[str] = Counter()
        self._being_built: set[str] = set()

    @contextmanager
    def scratch_file(self) -> Iterator[Path]:
        """An empty, private file that is removed afterwards."""
        with self._disk_errors(only={errno.ENOSPC, errno.EDQUOT, errno.EFBIG}), self._workspace() as work:
            path = work / "upload"
            with self._disk_errors():
                path.touch(0o600)
            yield path

    def unpacked(self, digest: str, filename: str) -> Path | None:
        with self._disk_errors():
            for form in (unpacking.Format.ZIP, unpacking.Format.SCRIPT):
                if integrity.is_whole(folder := self._release(digest, filename, form)):
                    return folder / _FILES
        return None

    def unpack(self, archive: Path, digest: str, filename: str) -> Path:
        """The release's root. If the upload is refused, nothing of it is left."""
        with self._building(digest), self._disk_errors():
            if root := self.unpacked(digest, filename):
                return root
            limits = self._limits()
            form = unpacking.format_of(archive, filename, limits)
            folder = self._release(digest, filename, form)
            with self._workspace() as work:
                checksums = unpacking.unpack(archive, form, filename, work / _FILES, limits)
                draft = work / "draft"
                draft.mkdir()
                (work / _FILES).rename(draft / _FILES)
                integrity.seal(draft, {f"{_FILES}/{name}": checksum for name, checksum in checksums.items()})
                self._publish(draft, folder)
            return folder / _FILES

    def install(
        self,
        root: Path,
        manifest: Manifest,
        *,
        lock: str | None,
        confined: bool,
        progress: Callable[[str], None],
    ) -> Installed:
        """The release's dependencies: the versions in `lock`, else any that are here, else the newest."""
        if not installer.requirements(manifest, confined=confined):
            return Installed(None, "")
        with self._using(_key(root.parent)), self._disk_errors():
            key = installer.environment_key(root, manifest, confined=confined)
            with self._building(key):
                folder = self._find_environment(key, lock)
                if not folder:
                    with self._workspace() as work:
                        build = installer.Build(root, work, self._limits(), confined, progress)
                        folder = self._environment(key, build.install(manifest, lock))
                        integrity.seal(build.draft, integrity.checksums_of(build.draft))
                        self._publish(build.draft, folder)
                return Installed(folder / SITE_PACKAGES, (folder / LOCK_FILE).read_text("utf-8"))

    def prune(self, digests: Collection[str], site_packages: Collection[Path]) -> None:
        """Deletes the releases and environments that are neither named nor being worked on."""
        kept_digests, kept_environments = set(digests), {path.parent.name for path in site_packages}
        unwanted = [folder for folder in self._folders("release") if _key(folder) not in kept_digests]
        unwanted += [
            folder for folder in self._folders("environment") if folder.name not in kept_environments
        ]
        for folder in unwanted:
            # Renamed first: it vanishes whole, and a new copy can be built while this one is being deleted.
            with self._changed, suppress(OSError):
                if _key(folder) not in self._in_use:
                    folder.rename(self._new_workspace())
        self.clear_leftovers()

    def clear_leftovers(self) -> None:
        """Deletes what a killed host left half written."""
        with self._changed:
            leftovers = [folder for folder in self._folders("work") if _key(folder) not in self._in_use]
        for folder in leftovers:
            shutil.rmtree(folder, ignore_errors=True)

    def _folders(self, prefix: str) -> list[Path]:
        with self._disk_errors(), suppress(FileNotFoundError):
            return sorted(path for path in self._root.iterdir() if path.name.startswith(f"{prefix}-"))
        return []

    def _new_workspace(self) -> Path:
        return self._root / f"work-{secrets.token_hex(8)}"

    def _release(self, digest: str, filename: str, form: unpacking.Format) -> Path:
        if not re.fullmatch(r"\w+", digest):
            raise ValueError(f"{digest!r} is not a digest")
        # The same script under another name is another module.
        is_script = form is unpacking.Format.SCRIPT
        return self._root / (
            f"release-{digest}-{module_name(filename)}" if is_script else f"release-{digest}"
        )

    def _environment(self, key: str, lock: str) -> Path:
        return self._root / f"environment-{key}-{installer.short_hash(lock)}"

    def _find_environment(self, key: str, lock: str | None) -> Path | None:
        folders = [self._environment(key, lock)] if lock else self._folders(f"environment-{key}")
        return next(filter(integrity.is_whole, folders), None)

    def _publish(self, draft: Path, folder: Path) -> None:
        with suppress(FileNotFoundError):
            folder.rename(draft.with_name("broken"))
        draft.rename(folder)

    @contextmanager
    def _using(self, key: str) -> Iterator[None]:
        with self._changed:
            self._in_use[key] += 1
        try:
            yield
        finally:
            with self._changed:
                self._in_use -= Counter([key])

    @contextmanager
    def _building(self, key: str) -> Iterator[None]:
        """One thread at a time, so that the second finds what the first has built."""
        with self._using(key):
            with self._changed:
                self._changed.wait_for(lambda: key not in self._being_built)
                self._being_built.add(key)
            try:
                yield
            finally:
                with self._changed:
                    self._being_built.remove(key)
                    self._changed.notify_all()

    @contextmanager
    def _workspace(self) -> Iterator[Path]:
        work = self._new_workspace()
        with self._using(_key(work)):
            with self._disk_errors():
                work.mkdir(0o700, parents=True)
            try:
                yield work
            finally:
                shutil.rmtree(work, ignore_errors=True)

    @contextmanager
    def _disk_errors(self, only: Collection[int] = ()) -> Iterator[None]:
        try:
            yield
        except UnicodeEncodeError:
            if only:
                raise
            raise Refused("the host's locale cannot spell a file's name; run it with LANG=C.UTF-8") from None
        except OSError as error:
            if only and error.errno not in only:
                raise
            if error.errno == errno.ENAMETOOLONG:
                raise Refused("a path in the archive is too long for the host's disk; shorten it") from None
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise Unavailable(
                    f"the disk that holds {self._root} is full; free some space and try again"
                ) from error
            raise Unavailable(
                f"{self._root} cannot be used ({error.strerror or error}); check that folder and try again"
            ) from error
