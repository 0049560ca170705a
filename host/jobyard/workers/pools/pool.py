"""The workers of one release in one group, and what waits for them."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from time import monotonic
from typing import Any

from zmq import ZMQError

from jobyard.model.errors import Refused
from jobyard.model.manifest import JobClass
from jobyard.model.run_request import PoolSpec
from jobyard.model.run_status import Status
from jobyard.model.units import format_duration
from jobyard.workers.event_loop import Alarm, log
from jobyard.workers.fleet_context import FleetContext
from jobyard.workers.output.secret_masking import Masker
from jobyard.workers.output.validation import Violation, expect
from jobyard.workers.process.active_run import ActiveRun
from jobyard.workers.process.batch import Batch
from jobyard.workers.process.handshake import write_up
from jobyard.workers.process.worker import WINDOW, Phase, Worker
from jobyard_runner.protocol import PluginCode

_PATIENCE_WITH_QUICK_RUNS = 0.03
_STARTING_AT_ONCE = 8
_SMALLEST_BATCH, _LARGEST_BATCH = 8, 128
_MOST_LINGERING = 8
_FALSE_STARTS = 5
_STEADY = 10.0  # seconds that an idle worker must live for its death to count as bad luck


@dataclass
class Question:
    """Settings to check."""

    items: list[Any]
    answer: Future[list[Refused | None]] = field(default_factory=Future)

    def take_answer(self, problems: list[Any]) -> None:
        if len(problems) != len(self.items):
            raise Violation("it answered for other settings")
        self.answer.set_result([None if problem is None else _refusal(*problem) for problem in problems])

    def fail(self, message: str) -> None:
        self.answer.set_result([Refused(message) for _ in self.items])


def _refusal(message: object, path: object) -> Refused:
    steps = tuple(
        step if type(step) is int else Masker().data(expect(str, step)) for step in expect(list, path)
    )
    return Refused(Masker().text(expect(str, message), 2000), path=steps)


class Pool:
    """Calls `changed` whenever the dispatcher may have something to do for it."""

    def __init__(
        self, code: PoolSpec, plugin: PluginCode, services: FleetContext, changed: Callable[["Pool"], None]
    ) -> None:
        self.code = code
        self.workers: list[Worker] = []
        self.idle: list[Worker] = []  # the one that worked last is last
        self.busy: set[Worker] = set()
        self.waiting: deque[ActiveRun] = deque()
        self.questions: deque[Question] = deque()
        self.loaded: Future[list[JobClass]] = Future()
        self.retired: Future[None] | None = None
        self.batch_size = 4 * _SMALLEST_BATCH
        self.owns_data_dir = False
        self.load_error = "it was unloaded before it had loaded"
        self._plugin = plugin
        self._services = services
        self._changed = changed
        self._alarm = Alarm(services.loop)
        self._asked: dict[Worker, Question] = {}
        self._classes: list[JobClass] | None = None
        self._grow_at = self._retry_at = self._failed_at = 0.0
        self._runs_are_quick = False
        self._failures = 0
        self._teardown_failures: list[str] = []

    def enqueue(self, run: ActiveRun) -> None:
        if not self.waiting:
            self._grow_at = monotonic() + WINDOW
            self._changed(self)
        self.waiting.append(run)

    def send(self, runs: list[ActiveRun]) -> None:
        worker = self.idle[-1]
        worker.run(runs)
        self.busy.add(self.idle.pop())

    def ask(self) -> None:
        worker, question = self.idle.pop(), self.questions.popleft()
        self._asked[worker] = question
        worker.check(question.items, question.take_answer)

    def grow(self, free_slots: int) -> None:
        """Starts the workers that are called for, or arranges to look again when some may be."""
        loading = sum(worker.phase is Phase.LOADING for worker in self.workers)
        serving = len(self.idle) + len(self.busy) + len(self._asked)
        wanted = min(len(self.waiting), free_slots) + bool(self.questions)
        if not serving and self.retired is None and self._failures < _FALSE_STARTS:
            wanted = max(wanted, 1)
        if self.idle or wanted <= loading or (loading and self._classes is None):
            return
        if (
            self._runs_are_quick
            and not self.questions
            and any(w.batch and w.batch.in_window for w in self.busy)
        ):
            return  # the end of that window will tell
        due = max(self._retry_at, self._grow_at if serving and not self.questions else 0)
        if serving and len(self.waiting) > _LARGEST_BATCH and not self.questions:
            due += _PATIENCE_WITH_QUICK_RUNS  # in such a crowd, a quick run may only be waiting for a core
        if not serving and (self.waiting or self.questions):
            due = min(due, self._failed_at + 1)
        if monotonic() < due:
            self._alarm.set(due, lambda: self._changed(self))
            return
        # Each run that has proved slow earns one more, so the pool doubles for as long as that goes on.
        slow = sum(bool(worker.batch and worker.batch.current) for worker in self.busy)
        for _ in range(min(wanted, 1 if self._failures else max(slow, 1), _STARTING_AT_ONCE) - loading):
            self._start_worker()

    def _start_worker(self) -> None:
        services = self._services
        try:
            services.ensure_channel()
            hello = write_up(self.code, self._plugin, services, describe=self._classes is None)
            self.workers.append(Worker(self.code, hello, services, self, self._on_loaded))
        except (OSError, ZMQError) as error:
            self._back_off(monotonic())
            self._on_failure(f"no worker could be started: {error}", is_final=True)
            self._changed(self)

    def _on_loaded(self, described: list[Any]) -> None:
        if self._classes is None:
            self._classes = [JobClass.model_validate(Masker().data(fields)) for fields in described]
            self._plugin = replace(self._plugin, classes=[found.path for found in self._classes], search=[])

    def on_idle(self, worker: Worker) -> None:
        self._asked.pop(worker, None)
        if worker.pass_env != self._services.pass_env:
            worker.stop()
        else:
            self.idle.append(worker)
        if not self.loaded.done() and self._classes is not None:
            self.loaded.set_result(self._classes)
        self._changed(self)

    def on_batch_news(self, worker: Worker, batch: Batch, returned: list[ActiveRun]) -> None:
        if worker.batch is None:
            self.busy.discard(worker)
        if batch.completed or batch.current:
            self._failures = 0
            self._retry_at = 0.0
        if batch.completed:
            self._runs_are_quick = 2 * batch.quick > batch.completed
        # Quick runs, and workers that have yet to get their turn, wait for a core: another worker is no help.
        if 2 * batch.quick > batch.completed or not (
            batch.completed or batch.current or worker.batch is None
        ):
            self._grow_at = monotonic() + _PATIENCE_WITH_QUICK_RUNS
        if returned or batch.completed == self.batch_size:
            self.batch_size = min(max(2 * batch.completed, _SMALLEST_BATCH), _LARGEST_BATCH)
        if worker.linger and (self.retired or self._lingering() > _MOST_LINGERING):
            worker.linger = 0
        self._put_back(returned)
        self._changed(self)

    def _lingering(self) -> int:
        return sum(bool(worker.linger) for worker in self.workers)

    def _put_back(self, returned: list[ActiveRun]) -> None:
        runs = []
        for run in returned:
            if run.halt:
                self._services.end(run.ending(run.halt.status, run.halt.message))
            elif run.false_starts >= _FALSE_STARTS:
                self._services.end(
                    run.ending(Status.CRASHED, "one worker after another died before it began")
                )
            else:
                runs.append(run)
        while runs and self.waiting and self.waiting[0].position < runs[-1].position:
            runs.insert(0, self.waiting.popleft())
        self.waiting.extendleft(sorted(runs, key=lambda run: run.position, reverse=True))

    def on_gone(self, worker: Worker, cause: str, by_accident: bool) -> None:
        self.workers.remove(worker)
        if worker in self.idle:
            self.idle.remove(worker)
            log.warning("an idle worker of %s %s", self.code.plugin, cause)
            if monotonic() - worker.idle_since < _STEADY:
                self._back_off(worker.born_at)
        if (question := self._asked.pop(worker, None)) and not question.answer.done():
            question.fail(f"while it checked the settings, the worker {cause}")
        if worker.phase is Phase.LOADING and not worker.is_dismissed:
            self._back_off(worker.born_at)
            self._on_failure(worker.load_error or self._explain_load(cause), is_final=not by_accident)
        elif worker.phase is Phase.STOPPING:
            worker.teardown_failures.append(f"teardown did not finish: the worker {cause}")
        for failure in worker.teardown_failures:
            log.warning("%s: %s", self.code.plugin, failure)
        if self.retired:
            self._teardown_failures += worker.teardown_failures
        self._changed(self)

    def _explain_load(self, cause: str) -> str:
        if not cause.startswith("hung"):
            return f"while it loaded the code, the worker {cause}"
        timeout = format_duration(self._services.limits.load_timeout)
        return (
            f"loading took more than {timeout} (load_timeout), so move slow work to setup or run: it {cause}"
        )

    def _back_off(self, born_at: float) -> None:
        if born_at < self._failed_at:
            return  # workers that fail together count once
        self._failed_at = monotonic()
        self._retry_at = self._failed_at + (
            min(0.1 * 2 ** min(self._failures, 9), 30) if self._failures else 0
        )
        self._failures += 1

    def _on_failure(self, message: str, is_final: bool) -> None:
        if self._classes is not None:
            log.warning("%s: a new worker failed to load: %s", self.code.plugin, message)
        if not (is_final or self._failures >= _FALSE_STARTS) or self.idle or self.busy or self._asked:
            return
        self.turn_away(Status.CRASHED, f"the plugin could not be loaded: {message}")
        if self._classes is None:
            self.load_error = message
            self.retired = self.retired or Future()

    def turn_away(self, status: Status, message: str) -> None:
        while self.waiting:
            self._services.end(self.waiting.popleft().ending(status, message))
        while self.questions:
            self.questions.popleft().fail(message)

    def stop_idle(self, worker: Worker) -> None:
        self.idle.remove(worker)
        worker.stop()

    def wind_down(self) -> bool:
        """For a pool that is retired. Returns whether nothing is left of it."""
        if (
            self.waiting
            or self.questions
            or any(worker.batch and worker.batch.untaken for worker in self.busy)
        ):
            return False
        for worker in list(self.idle):
            self.stop_idle(worker)
        for worker in self.workers:
            worker.linger = 0
            if worker.phase is Phase.STOPPED and not worker.batch:
                worker.kill()
            elif worker.phase is Phase.LOADING and self._classes is not None:
                worker.dismiss()
        return not self.workers

    def finish(self) -> None:
        assert self.retired
        self._alarm.clear()
        if not self.loaded.done():
            self.loaded.set_exception(Refused(self.load_error))
        if self._teardown_failures:
            self.retired.set_exception(Refused("; ".join(dict.fromkeys(self._teardown_failures))))
        else:
            self.retired.set_result(None)
