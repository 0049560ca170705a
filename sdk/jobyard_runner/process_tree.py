"""Which processes descend from which worker."""

import contextlib
import time
from collections.abc import Iterable, Mapping

import psutil

from jobyard_runner.protocol import MARKER

_CACHE_LIFETIME = 2.0  # seconds for which a process id is taken to mean the same process


class ProcessTree:
    """Inspects only processes that are new since the last call, so frequent calls are cheap.

    Where orphans cannot be adopted, `by_marker` finds them by the variable that they inherited.
    """

    def __init__(self, by_marker: bool) -> None:
        self._by_marker = by_marker
        self._owners: dict[int, str | None] = {}
        self._scanned_at = 0.0

    def descendants(self, workers: Mapping[int, str]) -> dict[str, list[psutil.Process]]:
        """`workers` maps each worker's process id to its name, which is the marker's value."""
        known = self._owners if time.monotonic() - self._scanned_at < _CACHE_LIFETIME else {}
        pids = psutil.pids()
        self._owners = {pid: known[pid] for pid in pids if pid in known} | dict(workers)
        found: dict[str, list[psutil.Process]] = {}
        for pid in pids:
            if pid not in workers and (owner := self._owner(pid)):
                with contextlib.suppress(psutil.Error):
                    found.setdefault(owner, []).append(psutil.Process(pid))
        self._scanned_at = time.monotonic()
        return found

    def _owner(self, pid: int) -> str | None:
        ancestors: list[int] = []
        while pid > 1 and pid not in self._owners and pid not in ancestors:
            ancestors.append(pid)
            try:
                pid = psutil.Process(pid).ppid()
            except psutil.Error:
                pid = 0
        owner = self._owners.get(pid)
        for member in reversed(ancestors):
            owner = self._owners[member] = (self._by_marker and _marker(member)) or owner
        return owner


def _marker(pid: int) -> str | None:
    try:
        return psutil.Process(pid).environ().get(MARKER)
    except (psutil.Error, OSError):
        return None


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def kill_all(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


def kill_marked(prefix: str) -> list[int]:
    """Kills all processes whose marker has this prefix, and their descendants. Returns the ids."""
    killed: list[int] = []
    deadline = time.monotonic() + 2
    while time.monotonic() < deadline:
        trees = ProcessTree(by_marker=True).descendants({})
        found = [
            process
            for marker, members in trees.items()
            if marker.startswith(prefix)
            for process in members
            if is_alive(process)
        ]
        if not found:
            break
        kill_all(found)
        killed += [process.pid for process in found]
        time.sleep(0.005)
    return killed
