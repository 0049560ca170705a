"""A worker: loads one release, then does what the host asks, one thing at a time, on its main thread."""

import contextlib
import faulthandler
import os
import signal
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import monotonic, sleep, time_ns
from typing import Any, NoReturn, Protocol

from jobyard_runner import protocol
from jobyard_runner.executor import NOTHING_TO_TELL, Executor, Interrupted
from jobyard_runner.host_connection import HostConnection
from jobyard_runner.importing import LoadError
from jobyard_runner.inspection import check_settings, describe_class
from jobyard_runner.leftovers import Leftovers
from jobyard_runner.process_state import open_standard_streams, unbuffered
from jobyard_runner.protocol import DONE, EXCLUSIVE_ENDING, LOOK, Hello, Task, encode
from jobyard_sdk._logs import catch_logging

_LARGEST_BATCH = 2**20  # bytes of results, after which the host gets its turn to read


class Meter(Protocol):
    def start(self) -> None: ...
    def stop(self) -> tuple[float, int]: ...


@dataclass
class Platform:
    """What differs between Linux and portable mode."""

    meter: Meter
    adopts_orphans: bool
    unread_output: Callable[[], int] = lambda: 0
    is_stale: Callable[[], bool] = lambda: False


def prepare(hello: Hello) -> None:
    """What comes before confinement."""
    open_standard_streams()
    os.environ.update(hello.env)
    make_private_folder(hello.plugin.data_dir)
    os.chdir(hello.plugin.data_dir)
    if sys.platform != "win32" and hello.open_files:
        import resource

        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hello.open_files, hard))


def make_private_folder(path: str) -> None:
    if not os.path.isdir(parent := os.path.dirname(path)):
        make_private_folder(parent)
    os.makedirs(path, mode=0o700, exist_ok=True)


class Worker:
    def __init__(self, hello: Hello, journal: int, platform: Platform) -> None:
        self._hello = hello
        self._platform = platform
        self._link = HostConnection(hello, journal)
        self._leftovers = Leftovers(platform.adopts_orphans)
        self._standard = [os.dup(descriptor) for descriptor in range(3)]
        self._window_end = 0.0
        self._line_ending = b"\n"
        faulthandler.enable(self._standard[2])
        catch_logging(unbuffered(self._standard[2]))
        sys.argv[:] = ["jobyard-worker"]

    def serve(self) -> NoReturn:
        self._load()
        handlers: dict[str, Callable[..., None]] = {
            "run": self._run,
            "check": self._check,
            "stop": self._stop,
        }
        while True:
            kind, *arguments = self._link.receive()
            handlers[kind](*arguments)

    @contextlib.contextmanager
    def _bounded(self, seconds: float) -> Iterator[None]:
        """Past the time, prints where the code hangs and exits, even while C code holds the GIL."""
        faulthandler.dump_traceback_later(seconds, exit=True, file=self._standard[2])
        try:
            yield
        finally:
            self._link.leave_if_forked(0)
            faulthandler.cancel_dump_traceback_later()

    def _answer(self, kind: str, answer: object) -> None:
        self._link.record(encode([kind, answer]) + b"\n")
        self._link.send(DONE)

    def _load(self) -> None:
        keys = self._hello.job_keys
        try:
            with self._bounded(self._hello.load_timeout):
                self._executor = Executor(
                    self._hello.plugin,
                    on_progress=self._link.progress,
                    on_set_up=self._leftovers.accept,
                    on_enter=self._note_entry,
                )
                classes = self._executor.classes.items()
                described = [describe_class(path, found, keys) for path, found in classes] if keys else []
        except LoadError as error:
            self._link.record(encode(["failed", str(error)]) + b"\n")
            os._exit(1)
        self._leftovers.accept()
        signal.signal(protocol.CANCEL, lambda *_: self._executor.cancellation.set())
        signal.signal(protocol.INTERRUPT, self._interrupt)
        self._answer("answer", described)

    def _interrupt(self, *_: object) -> None:
        self._executor.cancellation.set()
        if self._executor.interruptible:
            raise Interrupted("the run was cancelled or timed out, and did not end by itself")

    def _run(self, window_end: float, lease_end: float | None, max_value: int, tasks: list[Any]) -> None:
        """The first task is this worker's. The host takes back the others that have not begun in the window.

        Each is noted in the journal before the clock is read, and the host and the keeper read the journal
        only once their time has come. So a task that they do not find there never starts.
        """
        self._window_end = window_end
        fit = not self._platform.is_stale()
        full = self._link.recorded + _LARGEST_BATCH
        for index, fields in enumerate(tasks):
            if index and monotonic() >= window_end:
                break
            if not (fit := fit and self._enter_data_dir()):
                break
            task = Task(**fields)
            self._line_ending = EXCLUSIVE_ENDING if task.exclusive else b"\n"
            unread = self._platform.unread_output()
            self._link.record(b'["taken",%d,%d]%b' % (task.run_id, unread, self._line_ending))
            now = monotonic()
            if (index and now >= window_end) or (task.exclusive and lease_end and now >= lease_end):
                self._link.record(b'["declined"]\n')
                break
            if now >= window_end:
                self._link.send(LOOK)
            fit = self._carry_out(task, max_value)
            if self._link.recorded > full:
                break
        if not fit:
            self._link.record(b'["spent"]\n')
        self._link.send(DONE)

    def _enter_data_dir(self) -> bool:
        try:
            os.chdir(self._hello.plugin.data_dir)
        except OSError:
            return False
        return True

    def _note_entry(self, task: Task) -> None:
        self._link.record(b'["entered",%d]%b' % (time_ns() // 1000, self._line_ending))
        if monotonic() >= self._window_end:
            self._link.send(LOOK)

    def _carry_out(self, task: Task, max_value: int) -> bool:
        """Returns whether this worker is fit for another run."""
        link, meter = self._link, self._platform.meter
        link.begin_progress(task.run_id)
        meter.start()
        outcome = self._executor.execute(task, max_value)
        finished_at = time_ns() // 1000
        link.leave_if_forked(0 if outcome.status == "ok" else 1)
        link.end_progress()
        cpu, peak = meter.stop()
        told = b"null" if outcome is NOTHING_TO_TELL else encode(outcome._asdict())
        link.record(b'["ended",%d,%d,%d,%b]\n' % (finished_at, max(cpu, 0) * 1e6, peak, told))
        for descriptor, original in enumerate(self._standard):
            os.dup2(original, descriptor)
        return self._executor.reusable and not self._leftovers.exist()

    def _check(self, timeout: float, items: list[tuple[str, dict[str, Any]]]) -> None:
        problems: list[object] = []
        with self._bounded(timeout):
            for path, settings in items:
                try:
                    problems.append(check_settings(self._executor.job_class(path), settings))
                except (LoadError, ImportError) as error:
                    problems.append((str(error), ()))
        self._answer("answer", problems)

    def _stop(self, timeout: float) -> NoReturn:
        with self._bounded(timeout):
            failures = self._executor.tear_down()
        self._answer("answer", failures)
        while self._leftovers.exist():  # the host decides for how long
            sleep(0.05)
        os._exit(0)
