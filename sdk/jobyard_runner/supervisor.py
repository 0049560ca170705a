"""The process that watches over workers, so that they are dealt with even if the host is dead or frozen."""

import contextlib
import math
import os
import shutil
import time
from dataclasses import dataclass
from typing import Any

import psutil

from jobyard_runner.process_tree import ProcessTree
from jobyard_runner.protocol import EXCLUSIVE_ENDING, encode

_CLOSE_WATCH = 0.05  # seconds between samples of a young run, or one with a memory limit
_LOOSE_WATCH = 1.0


@dataclass
class Watch:
    """The measuring of one long run."""

    run_id: int
    limit: int | None
    since: float
    due: float
    cpu_before: float | None = None
    peak: int = 0
    reported: tuple[int, float] = (0, 0.0)
    is_heard: bool = True


@dataclass
class SupervisedWorker:
    """A worker, as its keeper knows it."""

    name: str
    process: psutil.Process
    journal: str
    watch: Watch | None = None
    killed_for: str | None = None


class Supervisor:
    """Requests are the methods named `on_*`. Reports go to the host on what was standard output."""

    def __init__(self, by_marker: bool) -> None:
        self.wards: dict[str, SupervisedWorker] = {}
        self._family = ProcessTree(by_marker)
        self._lease_end = math.inf
        self._folders: set[str] = set()
        self._reports = os.dup(1)
        os.dup2(2, 1)

    def report(self, *message: object) -> None:
        with contextlib.suppress(OSError):  # the host is gone, as the end of its requests is about to show
            os.write(self._reports, encode(message) + b"\n")

    def obey(self, kind: str, *arguments: Any) -> None:
        getattr(self, f"on_{kind}")(*arguments)

    def on_folder(self, path: str) -> None:
        self._folders.add(path)

    def on_renew(self, lease_end: float) -> None:
        self._lease_end = lease_end

    def on_watch(self, name: str, run_id: int, limit: int | None) -> None:
        if ward := self.wards.get(name):
            now = time.monotonic()
            ward.watch = Watch(run_id, limit, since=now, due=now)

    def on_heard(self, name: str) -> None:
        if (ward := self.wards.get(name)) and ward.watch:
            ward.watch.is_heard = True

    def on_unwatch(self, name: str) -> None:
        if ward := self.wards.get(name):
            ward.watch = None

    def on_terminate_children(self, name: str) -> None:
        for process in self.descendants().get(name, []):
            with contextlib.suppress(psutil.Error):
                process.terminate()

    def on_kill(self, name: str, reason: str | None = None) -> None:
        """Its descendants follow once it has exited."""
        if ward := self.wards.get(name):
            ward.killed_for = ward.killed_for or reason
            ward.watch = None
            with contextlib.suppress(psutil.Error):
                ward.process.kill()

    def descendants(self) -> dict[str, list[psutil.Process]]:
        return self._family.descendants({ward.process.pid: name for name, ward in self.wards.items()})

    def patience(self) -> float | None:
        """Seconds until `do_rounds` has work."""
        due = min([self._lease_end, *(ward.watch.due for ward in self.wards.values() if ward.watch)])
        return None if due == math.inf else min(max(due - time.monotonic(), 0), 3600)

    def do_rounds(self) -> None:
        now = time.monotonic()
        if now >= self._lease_end:
            self._lease_end = math.inf
            for ward in self.wards.values():
                if _runs_exclusively(ward):
                    self.on_kill(ward.name, "lease")
        due = [(ward, ward.watch) for ward in self.wards.values() if ward.watch and ward.watch.due <= now]
        if due:
            descendants = self.descendants()
            for ward, watch in due:
                self._sample(ward, watch, descendants.get(ward.name, []))
            # However many runs there are, sampling takes no more than a tenth of a core.
            rest = (time.monotonic() - now) * 10
            for _, watch in due:
                pause = _CLOSE_WATCH if watch.limit or now - watch.since < 1 else _LOOSE_WATCH
                watch.due = math.ceil((now + max(rest, pause / 2)) / pause) * pause

    def _sample(self, ward: SupervisedWorker, watch: Watch, children: list[psutil.Process]) -> None:
        memory, cpu = 0, 0.0
        for process in [ward.process, *children]:
            with contextlib.suppress(psutil.Error):
                cpu += sum(process.cpu_times()[:4])
                memory += (
                    _share_of_memory(process) if process is not ward.process else process.memory_info().rss
                )
        if watch.cpu_before is None:
            watch.cpu_before = cpu
        watch.peak = max(watch.peak, memory)
        usage = watch.peak, cpu - watch.cpu_before
        is_over = bool(watch.limit and memory > watch.limit)
        # One report at a time: a pipe that filled up while the host was frozen would freeze this process too.
        if is_over or (watch.is_heard and usage != watch.reported):
            watch.reported, watch.is_heard = usage, False
            self.report("usage", ward.name, watch.run_id, *usage)
        if is_over:
            self.on_kill(ward.name, "memory")

    def remove_folders(self) -> None:
        for folder in self._folders:
            shutil.rmtree(folder, ignore_errors=True)


def _share_of_memory(process: psutil.Process) -> int:
    """Forked children share most of their pages, which must not count once for each."""
    try:
        memory = process.memory_full_info()
    except psutil.AccessDenied:
        return process.memory_info().rss
    return int(getattr(memory, "pss", memory.uss))


def _runs_exclusively(ward: SupervisedWorker) -> bool:
    """Reads the ending alone: whatever a template has read, the workers that it forks later inherit."""
    try:
        with open(ward.journal, "rb", buffering=0) as journal:
            journal.seek(max(journal.seek(0, os.SEEK_END) - len(EXCLUSIVE_ENDING), 0))
            return journal.read(len(EXCLUSIVE_ENDING)) == EXCLUSIVE_ENDING
    except OSError:
        return True
