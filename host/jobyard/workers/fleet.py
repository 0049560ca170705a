"""The engine's door to its workers."""

import hashlib
import json
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any, TypeVar

import psutil

from jobyard.model.errors import Refused
from jobyard.model.limits import Limits
from jobyard.model.manifest import JobClass
from jobyard.model.run_request import PoolSpec, RunRequest
from jobyard.model.run_status import Status
from jobyard.model.timestamps import wall_clock
from jobyard.model.worker_events import RunResult, WorkerEvent, WorkerInfo
from jobyard.workers.event_loop import Action, Alarm, EventLoop, guarded
from jobyard.workers.fleet_context import FleetContext
from jobyard.workers.launchers.base import Launcher
from jobyard.workers.launchers.portable import PortableLauncher
from jobyard.workers.output.pipe_and_journal import raise_open_file_limit
from jobyard.workers.output.secret_masking import Masker
from jobyard.workers.pools.dispatcher import Dispatcher
from jobyard.workers.pools.pool import Question
from jobyard.workers.process.active_run import Halt
from jobyard.workers.process.handshake import plugin_of
from jobyard.workers.zmq_socket import WorkerSocket
from jobyard_runner.process_tree import kill_marked
from jobyard_runner.protocol import MAX_MESSAGE_LENGTH, encode

T = TypeVar("T")

_CLOSING_GRACE = 5.0
_CLOSING_LIMIT = 12.0
_CLOSED = "the host is shutting down"


def _tag_of(home: Path) -> str:
    """The same for each host of one home, and for no other that is running."""
    inode = home.stat().st_ino if home.exists() else 0
    return hashlib.sha256(os.fsencode(f"{home.absolute()} {inode}")).hexdigest()[:10]


def _launcher(loop: EventLoop, tag: str, portable: bool | None) -> Launcher:
    if portable is None:
        portable = os.environ.get("JOBYARD_PORTABLE", "").strip().lower() in ("1", "true", "yes", "on")
    if sys.platform == "linux" and not portable:
        from jobyard.workers.launchers.linux import LinuxLauncher

        return LinuxLauncher(loop, tag)
    return PortableLauncher(loop, tag)


class Fleet:
    """Runs orders in pools of worker processes, on a thread of its own. Any thread may call any method.

    `wake` is called when `take_events` has something new. It runs on that thread, as do the callbacks of
    `retire`'s future, so neither may call a method that waits.
    Confined code reaches nothing in `home` but its own folders and what it is granted.
    """

    def __init__(
        self,
        limits: Limits,
        *,
        home: Path,
        wake: Callable[[], None],
        pass_env: Sequence[str] = (),
        portable: bool | None = None,
    ) -> None:
        self._loop = EventLoop()
        self._tag = _tag_of(home)
        self._launcher = _launcher(self._loop, self._tag, portable)
        channel = WorkerSocket(self._loop, self._tag, over_tcp=isinstance(self._launcher, PortableLauncher))
        self._services = FleetContext(
            self._loop, channel, self._launcher, home.absolute(), limits, tuple(pass_env)
        )
        self._dispatcher = Dispatcher(self._services)
        self._wake = wake
        self._published: deque[list[WorkerEvent]] = deque()
        self._thread = threading.Thread(target=self._serve, name="jobyard-fleet", daemon=True)
        self._door = threading.Lock()
        self._is_open = True
        self._closing: Alarm | None = None

    @property
    def confinement(self) -> str:
        """What this kernel enforces, in words."""
        return self._launcher.confinement

    def clear_leftovers(self) -> None:
        """What an earlier host of this home left, if all its processes were killed in one instant."""
        kill_marked(self._tag)
        self._services.channel.remove_old_folders()

    def start(self) -> None:
        raise_open_file_limit()
        self._launcher.start()
        self._thread.start()

    def close(self) -> None:
        """Cancels what runs, tears down within a bound, and leaves no process. Events can still be taken."""
        with self._door:
            if self._is_open:
                self._is_open = False
                self._loop.post(self._shut_down)
                if self._thread.ident is None:
                    self._thread.start()
        self._thread.join()

    def configure(self, limits: Limits, pass_env: Sequence[str]) -> None:
        def apply() -> None:
            self._services.limits, self._services.pass_env = limits, tuple(pass_env)
            self._dispatcher.reconsider()

        self._post(apply)

    def load(self, code: PoolSpec, classes: Sequence[str], search: Sequence[str] = ()) -> list[JobClass]:
        """Starts the pool's first worker, and returns the job classes named or found. Raises `Refused`."""
        if code.confined and (obstacle := self._launcher.confinement_obstacle):
            raise Refused(
                f'code of the group "{code.group}" must run confined, but {obstacle}; '
                "use a host that can confine it, or have an admin make the group trusted"
            )
        plugin = plugin_of(code, classes, search)
        return list(self._call(lambda: self._dispatcher.open(code, plugin).loaded).result())

    def check_settings(
        self, code: PoolSpec, items: Sequence[tuple[str, Mapping[str, Any]]]
    ) -> list[Refused | None]:
        """Checks pairs of a class's path and settings, in which a secret's reference counts as valid."""
        question = Question(json.loads(encode([(path, dict(settings)) for path, settings in items])))

        def ask() -> None:
            if not (pool := self._dispatcher.current.get(code)):
                raise Refused(f"{code.plugin} is not loaded on this host; start it first")
            pool.questions.append(question)
            self._dispatcher.notice(pool)

        if not items:
            return []
        self._call(ask)
        return question.answer.result()

    def retire(self, code: PoolSpec) -> Future[None]:
        """Done once the pool's orders and processes have ended. A failed teardown is `Refused`."""
        gone: Future[None] = Future()
        gone.set_running_or_notify_cancel()
        if not self._post(lambda: _when_all(self._dispatcher.retire(code), gone)):
            gone.set_result(None)
        return gone

    def submit(self, orders: Sequence[RunRequest]) -> None:
        """Each order gets exactly one `RunResult`, unless it is withdrawn."""
        if not self._post(partial(self._dispatcher.submit, list(orders), monotonic())):
            now = wall_clock()
            self._published.append(
                [RunResult(o.run_id, Status.CANCELLED, now, message=_CLOSED) for o in orders]
            )
            self._wake()

    def withdraw(self, waited: float = 0.0) -> list[int]:
        """Takes back unsent orders. With `waited`, only those that `max_runs` has held for that long."""
        answer: Future[list[int]] = Future()
        return answer.result() if self._post(lambda: self._dispatcher.withdraw(waited, answer)) else []

    def cancel(self, run_id: int, reason: str) -> None:
        def halt() -> None:
            if run := self._services.runs.get(run_id):
                message = Masker().text(reason, MAX_MESSAGE_LENGTH)
                self._dispatcher.halt(run, Halt(Status.CANCELLED, message, run.order.grace))

        self._post(halt)

    def take_events(self) -> list[WorkerEvent]:
        events: list[WorkerEvent] = []
        with self._door:
            while self._published:
                events += self._published.popleft()
        return events

    def renew(self, seconds: float) -> None:
        """Exclusive runs are killed, even if this process is frozen, unless this is called again in time."""
        self._post(partial(self._dispatcher.renew, monotonic() + seconds))

    def workers(self, plugins: Collection[str] | None = None) -> list[WorkerInfo]:
        # Copying a built-in collection is atomic, so this needs no help from the fleet's thread.
        found = []
        for pool in list(self._dispatcher.pools):
            for worker in list(pool.workers) if plugins is None or pool.code.plugin in plugins else ():
                if (pid := worker.pid) and (memory := _resident_memory(pid)):
                    code = worker.code
                    found.append(
                        WorkerInfo(pid, code.plugin, code.release, code.group, worker.run_id, memory)
                    )
        return sorted(found, key=lambda info: (info.plugin, info.pid))

    def _post(self, action: Action) -> bool:
        with self._door:
            is_open = self._is_open
            if is_open:
                self._loop.post(action)
        return is_open

    def _call(self, function: Callable[[], T]) -> T:
        answer: Future[T] = Future()

        def call() -> None:
            try:
                answer.set_result(function())
            except Exception as error:
                answer.set_exception(error)

        if not self._post(call):
            raise Refused(f"{_CLOSED}; try again once it is back")
        return answer.result()

    def _serve(self) -> None:
        channel = self._services.channel
        while not self._closing or (self._dispatcher.pools and self._closing.is_set):
            self._loop.wait(patient=not channel.has_messages())
            guarded(channel.deliver)
            self._loop.ring_alarms()
            self._dispatch()
        self._launcher.close()
        self._dispatch()
        channel.close()
        self._loop.close()

    def _dispatch(self) -> None:
        guarded(self._dispatcher.dispatch)
        if events := self._services.events:
            self._services.events = []
            self._published.append(events)
            guarded(self._wake)

    def _shut_down(self) -> None:
        self._closing = Alarm(self._loop)
        self._closing.set(monotonic() + _CLOSING_LIMIT, lambda: None)
        self._dispatcher.shut_down(_CLOSING_GRACE)


def _when_all(
    futures: list[Future[None]], combined: Future[None], error: BaseException | None = None
) -> None:
    if futures:
        futures[0].add_done_callback(lambda done: _when_all(futures[1:], combined, error or done.exception()))
    elif error:
        combined.set_exception(error)
    else:
        combined.set_result(None)


def _resident_memory(pid: int) -> int | None:
    try:
        return psutil.Process(pid).memory_info().rss
    except psutil.Error:
        return None
