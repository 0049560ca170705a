"""Moves a run's files between its worker and the host, which never opens a path that plugin code controls."""

import os
import re
import shutil
import sys
import threading
import time
from pathlib import Path
from typing import BinaryIO

from jobyard_runner.host_connection import HostConnection
from jobyard_runner.protocol import FILE_CHUNK_SIZE, FileOutcome, FileRef
from jobyard_sdk._attachments import size_of

_RETRY_INTERVAL = 0.5
_OUTAGE_TIMEOUT = 300.0


class FileTransfer:
    """Each call returns once its file is whole, so no result can overtake a file."""

    def __init__(self, host: HostConnection, downloads: str) -> None:
        self._host = host
        self._downloads = Path(downloads)
        self._lock = threading.RLock()  # one file at a time
        self._count = 0
        self._has_downloads = False

    def attach(self, run_id: int, name: str, file: BinaryIO) -> None:
        self._host.check_can_ask(run_id)
        with self._lock:
            self._count += 1
            number, size, position = self._count, size_of(file), 0
            while True:
                data = file.read(FILE_CHUNK_SIZE)
                self._ask(
                    run_id, ["attach", number, name, size, position], data, f"{name!r} was not attached"
                )
                position += len(data)
                if len(data) < FILE_CHUNK_SIZE:
                    return

    def fetch(self, run_id: int, name: str, stored: FileRef) -> Path:
        """Makes this run's own copy. Each has a folder, since names may be equal or differ only in case."""
        self._host.check_can_ask(run_id)
        name = name.rpartition("/")[2]
        local_name = re.sub(r'[<>:"|?*]', "_", name) if sys.platform == "win32" else name
        path = self._downloads / str(run_id) / f"{stored.run}-{stored.number}" / local_name
        with self._lock:
            if not path.exists():
                self._has_downloads = True
                make_private_folder(str(path.parent))
                try:
                    with path.open("wb") as file:
                        for position in range(0, stored.size, FILE_CHUNK_SIZE):
                            request = ["fetch", stored.run, stored.number, position]
                            file.write(self._ask(run_id, request, b"", f"{name!r} could not be read"))
                except BaseException:
                    path.unlink(missing_ok=True)
                    raise
        return path

    def remove_downloads(self) -> None:
        if self._has_downloads:
            self._has_downloads = False
            shutil.rmtree(self._downloads, ignore_errors=True)

    def _ask(self, run_id: int, request: list[object], data: bytes, failure: str) -> bytes:
        deadline = time.monotonic() + _OUTAGE_TIMEOUT
        while True:
            outcome, answer = self._host.ask(run_id, request, data)
            if outcome == FileOutcome.OK:
                return answer
            if outcome == FileOutcome.INVALID:
                raise ValueError(answer.decode())
            if outcome == FileOutcome.FAILED or time.monotonic() > deadline:
                raise OSError(f"{failure}: {answer.decode()}")
            time.sleep(_RETRY_INTERVAL)


def make_private_folder(path: str) -> None:
    if not os.path.isdir(parent := os.path.dirname(path)):
        make_private_folder(parent)
    os.makedirs(path, mode=0o700, exist_ok=True)
