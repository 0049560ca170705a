"""What a worker is doing: loading, running a batch, answering a question, or stopping."""

from collections.abc import Callable, Iterable
from enum import Enum, auto
from time import monotonic
from typing import Any, Protocol

from jobyard.model.run_request import PoolSpec
from jobyard.model.run_status import Status
from jobyard.model.units import format_duration
from jobyard.model.worker_events import RunResult
from jobyard.workers.event_loop import Action, Alarm
from jobyard.workers.fleet_context import FleetContext
from jobyard.workers.output.validation import Violation, expect
from jobyard.workers.process.active_run import ActiveRun, Halt
from jobyard.workers.process.batch import Batch, past_memory_limit
from jobyard.workers.process.worker_process import WorkerProcess
from jobyard_runner import protocol

WINDOW = 0.01  # seconds in which a worker may go on to the next run of its batch
LEASE_RAN_OUT = "this host's lease ran out, so the run was stopped before another host could repeat it"
_MEASURE_AFTER = 0.05
_UNRESPONSIVE = 10.0  # for steps that run no plugin code
_LONGEST_TEARDOWN = 10.0


class Phase(Enum):
    LOADING = auto()
    IDLE = auto()
    RUNNING = auto()
    CHECKING = auto()
    STOPPING = auto()
    STOPPED = auto()


class Owner(Protocol):
    def on_idle(self, worker: "Worker") -> None: ...
    def on_batch_news(self, worker: "Worker", batch: Batch, returned: list[ActiveRun]) -> None: ...
    def on_gone(self, worker: "Worker", cause: str, by_accident: bool) -> None: ...


# Takes the worker's answer, which is not checked yet, and may raise what `reports.MALFORMED` lists.
OnAnswer = Callable[[list[Any]], None]


class Worker(WorkerProcess):
    def __init__(
        self, code: PoolSpec, hello: protocol.Hello, services: FleetContext, owner: Owner, on_loaded: OnAnswer
    ) -> None:
        super().__init__(code, hello, services)
        self.phase = Phase.LOADING
        self.batch: Batch | None = None
        self.pass_env = services.pass_env
        self.idle_since = 0.0
        self.linger = 0.0  # how long what a run left behind may go on, once the worker has stopped
        self.is_dismissed = False
        self.load_error: str | None = None
        self.teardown_failures: list[str] = []
        self._owner = owner
        self._folder = services.channel.folder
        self._on_answer = on_loaded
        self._answer: list[Any] | None = None
        self._timed: tuple[ActiveRun, bool] | None = None
        self._halting: ActiveRun | None = None
        self._halt_end = 0.0
        self._measure_alarm = Alarm(services.loop)
        self._is_measured = False
        self._await_load(monotonic() + hello.load_timeout + 2 * _UNRESPONSIVE)

    @property
    def run_id(self) -> int | None:
        run = (batch := self.batch) and (batch.current or next(iter(list(batch.untaken)), None))
        return run.order.run_id if run else None

    def _await_load(self, deadline: float) -> None:
        if self._is_cut_off():
            self.dismiss()
        elif monotonic() > deadline:
            self.kill("stopped answering and was killed")
        else:
            self._after(1, lambda: self._await_load(deadline))

    def _is_cut_off(self) -> bool:
        """The socket that it was to connect to has been deleted."""
        return self._services.channel.folder != self._folder or not self._services.channel.is_intact()

    def _after(self, seconds: float, action: Action) -> None:
        if not self.is_doomed:
            self._alarm.set(monotonic() + seconds, lambda: self._distrust(action))

    def _give_up_after(self, seconds: float) -> None:
        self._after(seconds, lambda: self.kill("stopped answering and was killed"))

    def check(self, items: list[Any], on_answer: OnAnswer) -> None:
        timeout = self._services.limits.load_timeout
        self._ask("check", timeout, items)
        self.phase, self._on_answer = Phase.CHECKING, on_answer
        self._give_up_after(timeout + _UNRESPONSIVE)

    def run(self, runs: list[ActiveRun]) -> None:
        services = self._services
        batch = Batch(runs, services, self._pipe, self._masker)
        window_end = monotonic() + WINDOW
        self._ask(
            "run", window_end, services.lease_end, batch.max_value, [run.order.as_message() for run in runs]
        )
        self._pipe.hold()
        self.phase, self.batch = Phase.RUNNING, batch
        self._alarm.set(window_end, self._close_window)

    def stop(self) -> None:
        timeout = min(self._services.limits.load_timeout, _LONGEST_TEARDOWN)
        self._ask("stop", timeout)
        self.phase, self._on_answer = Phase.STOPPING, self._on_torn_down
        self._give_up_after(self._halt_end - monotonic() if self._halting else timeout + _UNRESPONSIVE)

    def dismiss(self) -> None:
        """Kills a worker that is still loading, through no fault of its code."""
        self.is_dismissed = True
        self.kill()

    def _on_torn_down(self, failures: list[Any]) -> None:
        self.teardown_failures = [self._masker.text(expect(str, text), 2000) for text in failures[:20]]
        self.phase = Phase.STOPPED
        if not self._halting:
            self._after(self.linger, self.kill)

    def _follow(self, records: Iterable[Any]) -> None:
        if self.batch and self.phase is Phase.RUNNING:
            self.batch.follow(records)
            return
        for kind, content in records:
            if kind == "failed" and self.phase is Phase.LOADING:
                self.load_error = self._masker.text(expect(str, content), 4000)
            elif kind != "answer" or self.phase in (Phase.IDLE, Phase.STOPPED):
                raise Violation("it answered a question that was not asked")
            elif self.phase is Phase.STOPPING:
                self._on_answer(expect(list, content))
            else:
                self._answer = expect(list, content)

    def _on_done(self) -> None:
        self._read_journal()
        if self.phase is Phase.RUNNING and self.batch:
            self._finish_batch(self.batch)
        elif self.phase is not Phase.STOPPED:
            answer, self._answer = self._answer, None
            self._on_answer(expect(list, answer))
            self._pipe.drain()
            self._rest()

    def _rest(self) -> None:
        self._alarm.clear()
        self.phase, self.idle_since = Phase.IDLE, monotonic()
        self._owner.on_idle(self)

    def _on_output(self, data: bytes) -> None:
        super()._on_output(data)
        if self.batch:
            self.batch.write(data)

    def _on_news(self, progress: list[Any] | None) -> None:
        if self.batch and self.phase is Phase.RUNNING:
            if progress is not None:
                self.batch.note_progress(*progress)
            if not self.batch.in_window:
                self._read_journal()
                self._attend(self.batch)

    def _close_window(self) -> None:
        assert self.batch
        self._distrust(self._read_journal)
        if not self.is_doomed:
            self._owner.on_batch_news(self, self.batch, self.batch.take_back())
            self._attend(self.batch)

    def _attend(self, batch: Batch) -> None:
        """Gives a run that has outlasted the window all that quick runs do without."""
        run = batch.current
        if run:
            self._pipe.release()
            batch.announce()
        if self._halting:
            return
        if not run or run.reported:
            self._give_up_after(_UNRESPONSIVE)
        elif run.halt:
            self._begin_halt(run, run.halt)
        elif self._timed != (run, run.started_at is not None):
            self._timed = run, run.started_at is not None
            self._set_timeout(run)
            if not self._is_measured:
                self._measure_alarm.set(monotonic() + _MEASURE_AFTER, lambda: self._measure(run))

    def _set_timeout(self, run: ActiveRun) -> None:
        timeout = run.order.timeout
        if run.started_at is None:
            timeout = timeout or self._services.limits.load_timeout
            message = (
                f"setup did not finish within {format_duration(timeout)}; a longer timeout gives it more"
            )
        elif timeout:
            message = f"timed out after {format_duration(timeout)}"
        else:
            self._alarm.clear()
            return
        self._after(timeout, lambda: self.halt(run, Halt(Status.TIMEOUT, message, run.order.grace)))

    def _measure(self, run: ActiveRun) -> None:
        self._is_measured = True
        self._tell_keeper("watch", run.order.run_id, run.order.memory)

    def on_usage(self, run_id: int, memory: int, cpu: float) -> None:
        self._tell_keeper("heard")
        if self.batch and (run := self.batch.current) and run.order.run_id == run_id:
            run.sampled_memory = max(memory, run.sampled_memory or 0)
            run.sampled_cpu = max(cpu, run.sampled_cpu or 0)

    def halt(self, run: ActiveRun, halt: Halt) -> None:
        run.halt = run.halt or halt
        if self._halting and monotonic() + halt.grace < self._halt_end:
            self._halt_end = monotonic() + halt.grace
            self._after(halt.grace, self.kill)
        elif not self.is_doomed:
            self._distrust(lambda: self._on_news(None))

    def _begin_halt(self, run: ActiveRun, halt: Halt) -> None:
        def interrupt() -> None:
            self._services.launcher.signal(self._name, protocol.INTERRUPT)
            self._after(self._halt_end - monotonic(), self.kill)

        self._halting, self._halt_end = run, monotonic() + halt.grace
        self._services.launcher.signal(self._name, protocol.CANCEL)
        self._tell_keeper("terminate_children")
        self._after(halt.grace / 2, interrupt)

    def _finish_batch(self, batch: Batch) -> None:
        run = batch.current
        if run and not run.reported:
            raise Violation("it said it was done in the middle of a run")
        self._pipe.drain()
        self._pipe.release()
        if self._halting:  # its run ends once no process of its tree is left
            self.stop()
            return
        if self._timed:
            self._timed = None
            self._measure_alarm.clear()
            if self._is_measured:
                self._is_measured = False
                self._tell_keeper("unwatch")
        batch.conclude()
        self._leave_batch(batch)
        if batch.worker_is_spent:
            self.linger = run.order.grace if run else 0
            self.stop()
        self._owner.on_batch_news(self, batch, list(batch.untaken))
        if not batch.worker_is_spent:
            self._rest()

    def _leave_batch(self, batch: Batch) -> None:
        self.batch = None
        # Any number of older workers may have died or gone stale while idle, through no fault of the run.
        if batch.untaken and not batch.completed and self.born_at > batch.untaken[0].queued_at:
            batch.untaken[0].false_starts += 1

    def _on_gone(self, cause: str, reason: str | None) -> None:
        self._measure_alarm.clear()
        if batch := self.batch:
            if run := batch.current:
                batch.conclude(self._ending(run, cause, reason))
            while batch.untaken and not self._journal_is_sound:  # they may have begun, so none is repeated
                self._services.end(self._ending(batch.untaken.popleft(), cause, reason))
            self._leave_batch(batch)
            self._owner.on_batch_news(self, batch, list(batch.untaken))
        by_accident = reason == "keeper" or "SIGKILL" in cause or self._is_cut_off()
        if self.phase is Phase.LOADING and not self.load_error:
            cause += self._last_words()
        self._owner.on_gone(self, cause, by_accident)

    def _ending(self, run: ActiveRun, cause: str, reason: str | None) -> RunResult:
        if run is self._halting and run.halt:
            return run.ending(run.halt.status, run.halt.message, run.reported.detail if run.reported else "")
        if run.reported:
            return run.reported
        if reason == "lease":
            return run.ending(Status.LOST, LEASE_RAN_OUT)
        if reason == "memory":
            return run.ending(Status.CRASHED, past_memory_limit(run))
        if run.halt:
            return run.ending(run.halt.status, run.halt.message)
        return run.ending(Status.CRASHED, f"the worker {cause}")
