"""Applies each finished edit of jobyard.toml."""

import logging
import threading
import time
from contextlib import suppress
from pathlib import Path

from jobyard.model.config import CONFIG_FILE
from jobyard.model.errors import JobyardError, Refused, TooLarge, Unavailable
from jobyard.model.toml_files import decode_text
from jobyard.operations.cluster.config import apply_config, last_good_text, report_bad_config
from jobyard.operations.cluster.config_reading import read_config, shared_entries
from jobyard.operations.services import Services
from jobyard.sources.folder_watcher import Watcher, is_being_written

log = logging.getLogger("jobyard.sources")

_LARGEST = 16 * 2**20
_SETTLES_IN = 0.1
# A file that is half written looks like an edit that is wrong, or that takes things away.
_DOUBTFUL_SETTLES_IN = 2.0
_RETRY_FAILED_EVERY = 60.0


def read_config_file(path: Path) -> str | None:
    """None if it is missing or blank."""
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST + 1)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise Refused(
            f"{path.name} cannot be read: {error.strerror}; let the host's account read it"
        ) from None
    if len(data) > _LARGEST:
        raise TooLarge(f"{path.name} is over 16MiB; make it smaller")
    text = decode_text(data)
    return text if text.strip() else None


class ConfigWatcher(Watcher):
    def __init__(self, services: Services, path: Path) -> None:
        super().__init__(path.parent)
        self.first_attempt = threading.Event()
        self._services = services
        self._path = path
        self._good = last_good_text(services.store, services.host_name) or ""
        self._stamp: object = None
        self._found: str | Refused = ""
        self._found_at = 0.0
        self._settled = False
        self._refused_at: tuple[int, float] | None = None  # the generation, and the time

    def look(self) -> float | None:
        self._read()
        if self._settled and not self._is_worth_retrying():
            return None
        if self.first_attempt.is_set() or is_being_written(self._path):
            wait = self._found_at + self._settling_time() - time.monotonic()
            if wait > 0 or is_being_written(self._path):
                return max(wait, _SETTLES_IN)
        try:
            self._apply()
        finally:
            self.first_attempt.set()
        self._settled = True
        return None

    def _read(self) -> None:
        stamp = None
        with suppress(OSError):
            stat = self._path.stat()
            stamp = stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
        if stamp == self._stamp and self._settled:
            return
        try:
            found: str | Refused = read_config_file(self._path) or self._when_missing()
        except Refused as error:
            found = error
        if str(found) != str(self._found):
            self._found, self._found_at, self._settled = found, time.monotonic(), False
        self._stamp = stamp

    def _when_missing(self) -> str:
        if any(line.partition("#")[0].strip() for line in self._good.splitlines()):
            raise Refused(
                f"{CONFIG_FILE} is missing or empty; put it back, or to drop it all, leave just a # in it"
            )
        return ""

    def _settling_time(self) -> float:
        with suppress(Refused):
            if isinstance(self._found, str):
                kept = (
                    shared_entries(read_config(self._found)).keys()
                    >= shared_entries(read_config(self._good)).keys()
                )
                if kept and not self._good.startswith(self._found):
                    return _SETTLES_IN
        return _DOUBTFUL_SETTLES_IN

    def _is_worth_retrying(self) -> bool:
        """What a refused file lacked may have been uploaded since, or become possible to install."""
        if self._refused_at is None or isinstance(self._found, Refused):
            return False
        generation, when = self._refused_at
        return generation != self._generation() or time.monotonic() - when > _RETRY_FAILED_EVERY

    def _generation(self) -> int:
        with self._services.store.read() as tx:
            return tx.cluster.get().generation

    def _apply(self) -> None:
        services, generation = self._services, self._generation()
        try:
            if isinstance(self._found, Refused):
                raise Refused(str(self._found))
            apply_config(services, self._found)
        except Unavailable:
            raise
        except JobyardError as error:
            if not self._settled:
                log.error("%s", error)
            if not self.first_attempt.is_set():
                services.config.replace(read_config(self._good))
            report_bad_config(services, str(error))
            self._refused_at = generation, time.monotonic()
        else:
            if self._found != self._good:
                log.info("%s is in force", CONFIG_FILE)
            self._good, self._refused_at = self._found, None
