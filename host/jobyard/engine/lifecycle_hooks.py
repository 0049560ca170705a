"""Calls extensions' hooks. Each extension has its own thread, so it may raise or block safely."""

import logging
import queue
import time
from collections.abc import Iterable
from threading import Lock, Thread
from typing import Any

import pluggy

from jobyard.model.hook_events import RunEvent
from jobyard.model.run import QueuedRun
from jobyard.model.run_status import Status
from jobyard.model.timestamps import to_datetime
from jobyard.model.worker_events import RunResult

log = logging.getLogger("jobyard.host")

_MAX_BACKLOG = 10_000
_Call = tuple[pluggy.HookImpl, dict[str, Any]]


class LifecycleHooks:
    def __init__(self, manager: pluggy.PluginManager) -> None:
        self._manager = manager
        self._lock = Lock()
        self._queues: dict[str, queue.Queue[_Call]] = {}
        self._overflowed: set[str] = set()
        self._started: set[int] = set()
        self.has_run_hooks = bool(self._impls("run_started") or self._impls("run_finished"))

    def emit(self, hook: str, **arguments: Any) -> None:
        for impl in self._impls(hook):
            try:
                self._queue_for(impl.plugin_name).put_nowait((impl, arguments))
            except queue.Full:
                if impl.plugin_name not in self._overflowed:
                    log.error(
                        "extension %s is %d events behind, and misses new ones",
                        impl.plugin_name,
                        _MAX_BACKLOG,
                    )
                self._overflowed.add(impl.plugin_name)

    def emit_run_events(
        self, started: Iterable[QueuedRun], finished: Iterable[tuple[QueuedRun, RunResult]]
    ) -> None:
        for run in started:
            self._started.add(run.id)
            self.emit("run_started", event=_run_event(run, Status.RUNNING))
        for run, result in finished:
            # A quick run reports only its result, not its start.
            if result.started_at and result.status is not Status.LOST and run.id not in self._started:
                self.emit("run_started", event=_run_event(run, Status.RUNNING))
            self._started.discard(run.id)
            self.emit("run_finished", event=_run_event(run, result.status, result.message))

    def finish(self, seconds: float) -> None:
        """Waits for the extensions to handle the queued events."""
        deadline = time.monotonic() + seconds
        for calls in list(self._queues.values()):
            with calls.all_tasks_done:
                while calls.unfinished_tasks and calls.all_tasks_done.wait(deadline - time.monotonic()):
                    pass

    def _impls(self, hook: str) -> list[pluggy.HookImpl]:
        caller: pluggy.HookCaller = getattr(self._manager.hook, f"jobyard_{hook}")
        return caller.get_hookimpls()

    def _queue_for(self, extension: str) -> queue.Queue[_Call]:
        with self._lock:
            if extension not in self._queues:
                calls: queue.Queue[_Call] = queue.Queue(_MAX_BACKLOG)
                Thread(target=_call_hooks, args=(calls,), name=f"hooks-{extension}", daemon=True).start()
                self._queues[extension] = calls
            return self._queues[extension]


def _run_event(run: QueuedRun, status: Status, message: str = "") -> RunEvent:
    due = to_datetime(run.scheduled_for)
    return RunEvent(run.id, run.job, run.group, run.host or "", run.attempt, due, status, message)


def _call_hooks(calls: queue.Queue[_Call]) -> None:
    while True:
        impl, arguments = calls.get()
        try:
            impl.function(*(arguments[name] for name in impl.argnames))
        except BaseException:
            log.exception("extension %s failed in %s", impl.plugin_name, impl.function.__name__)
        calls.task_done()
