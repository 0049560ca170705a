"""Which processes descend from which worker."""

import contextlib
import time
from collections.abc import Iterable, Mapping

import psutil

from jobyard_runner.protocol import MARKER

_MEMORY_SPAN = 2.0  # seconds for which a process id is taken to mean the same process


class ProcessTree:
    """Looks only at processes that are new since the last time, so that it is cheap to ask often.

    Where orphans cannot be adopted, `by_marker` finds them by the variable that they inherited.
    """

    def __init__(self, by_marker: bool) -> None:
        self._by_marker = by_marker
        self._owners: dict[int, str | None] = {}
        self._looked_at = 0.0

    def descendants(self, workers: Mapping[int, str]) -> dict[str, list[psutil.Process]]:
        """`workers` gives a name, which is the value of the marker, to each worker's process id."""
        known = self._owners if time.monotonic() - self._looked_at < _MEMORY_SPAN else {}
        pids = psutil.pids()
        self._owners = {pid: known[pid] for pid in pids if pid in known} | dict(workers)
        found: dict[str, list[psutil.Process]] = {}
        for pid in pids:
            if pid not in workers and (owner := self._owner(pid)):
                with contextlib.suppress(psutil.Error):
                    found.setdefault(owner, []).append(psutil.Process(pid))
        self._looked_at = time.monotonic()
        return found

    def _owner(self, pid: int) -> str | None:
        line: list[int] = []
        while pid > 1 and pid not in self._owners and pid not in line:
            line.append(pid)
            try:
                pid = psutil.Process(pid).ppid()
            except psutil.Error:
                pid = 0
        owner = self._owners.get(pid)
        for member in reversed(line):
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
    """Kills each process whose marker starts so, and its descendants, until none is left. Returns the ids."""
    killed: list[int] = []
    deadline = time.monotonic() + 2
    while time.monotonic() < deadline:
        families = ProcessTree(by_marker=True).descendants({})
        found = [
            process
            for marker, members in families.items()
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
