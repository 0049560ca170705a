"""Tells extensions what happens, each on a thread of its own, so that one that raises or stalls harms nothing."""

import logging
import queue
import threading
import time
from collections.abc import Iterable
from typing import Any

import pluggy

from jobyard.model.hook_events import RunEvent
from jobyard.model.run import QueuedRun
from jobyard.model.run_status import Status
from jobyard.model.timestamps import to_datetime
from jobyard.model.worker_events import RunResult

log = logging.getLogger("jobyard.host")

_BACKLOG = 10_000
_Call = tuple[pluggy.HookImpl, dict[str, Any]]


class LifecycleHooks:
    def __init__(self, manager: pluggy.PluginManager) -> None:
        self._manager = manager
        self._lock = threading.Lock()
        self._listeners: dict[str, queue.Queue[_Call]] = {}
        self._behind: set[str] = set()
        self._told_started: set[int] = set()
        self.follows_runs = bool(self._impls("run_started") or self._impls("run_finished"))

    def emit(self, hook: str, **arguments: Any) -> None:
        for impl in self._impls(hook):
            try:
                self._inbox(impl.plugin_name).put_nowait((impl, arguments))
            except queue.Full:
                if impl.plugin_name not in self._behind:
                    log.error(
                        "extension %s is %d events behind, and misses new ones", impl.plugin_name, _BACKLOG
                    )
                self._behind.add(impl.plugin_name)

    def tell_of_runs(
        self, started: Iterable[QueuedRun], finished: Iterable[tuple[QueuedRun, RunResult]]
    ) -> None:
        for run in started:
            self._told_started.add(run.id)
            self.emit("run_started", event=_run_event(run, Status.RUNNING))
        for run, ended in finished:
            # The start of a quick run is only heard of with its end.
            if ended.started_at and ended.status is not Status.LOST and run.id not in self._told_started:
                self.emit("run_started", event=_run_event(run, Status.RUNNING))
            self._told_started.discard(run.id)
            self.emit("run_finished", event=_run_event(run, ended.status, ended.message))

    def finish(self, seconds: float) -> None:
        """Gives the extensions a moment to hear the last events."""
        deadline = time.monotonic() + seconds
        for inbox in list(self._listeners.values()):
            with inbox.all_tasks_done:
                while inbox.unfinished_tasks and inbox.all_tasks_done.wait(deadline - time.monotonic()):
                    pass

    def _impls(self, hook: str) -> list[pluggy.HookImpl]:
        caller: pluggy.HookCaller = getattr(self._manager.hook, f"jobyard_{hook}")
        return caller.get_hookimpls()

    def _inbox(self, extension: str) -> queue.Queue[_Call]:
        with self._lock:
            if extension not in self._listeners:
                inbox: queue.Queue[_Call] = queue.Queue(_BACKLOG)
                threading.Thread(
                    target=_listen, args=(inbox,), name=f"hooks-{extension}", daemon=True
                ).start()
                self._listeners[extension] = inbox
            return self._listeners[extension]


def _run_event(run: QueuedRun, status: Status, message: str = "") -> RunEvent:
    due = to_datetime(run.scheduled_for)
    return RunEvent(run.id, run.job, run.group, run.host or "", run.attempt, due, status, message)


def _listen(inbox: queue.Queue[_Call]) -> None:
    while True:
        impl, arguments = inbox.get()
        try:
            impl.function(*(arguments[name] for name in impl.argnames))
        except BaseException:
            log.exception("extension %s failed in %s", impl.plugin_name, impl.function.__name__)
        inbox.task_done()
