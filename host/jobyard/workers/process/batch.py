"""Follows the runs that were sent to a worker together, from its journal and its output."""

import math
from collections import deque
from collections.abc import Iterable
from time import monotonic
from typing import Any

from jobyard.model.run_status import Status
from jobyard.model.units import format_size
from jobyard.model.worker_events import RunOutput, RunProgress, RunResult, RunStarted
from jobyard.workers.event_loop import Alarm
from jobyard.workers.fleet_context import FleetContext
from jobyard.workers.output.pipe_and_journal import OutputPipe
from jobyard.workers.output.run_log import RunLog
from jobyard.workers.output.secret_masking import Masker
from jobyard.workers.output.validation import Violation, amount, expect, fill_in
from jobyard.workers.process.active_run import ActiveRun
from jobyard_runner.protocol import MAX_PROGRESS_LENGTH

_OUTPUT_INTERVAL = 0.2
_QUICK_MICROS = 1000


class Batch:
    """Quick runs follow one another with no word from the host. That is what makes them cheap."""

    def __init__(
        self, runs: list[ActiveRun], services: FleetContext, pipe: OutputPipe, masker: Masker
    ) -> None:
        self.untaken = deque(runs)
        self.current: ActiveRun | None = None  # the last one taken, until its ending is passed on
        self.in_window = True
        self.completed = 0
        self.quick = 0
        self.worker_is_spent = False
        self.max_value = services.limits.max_value
        self._services = services
        self._pipe = pipe
        self._masker = masker
        self._taken_too_late = False
        self._output_alarm = Alarm(services.loop)
        self._output_due = 0.0

    def follow(self, records: Iterable[Any]) -> None:
        for record in records:
            kind = record[0]
            if kind == "taken":
                self._on_taken(record[1], amount(record[2]))
            elif kind == "entered":
                self._running().started_at = amount(record[1])
            elif kind == "ended":
                self._on_ended(*record[1:])
            elif kind == "declined":
                self._on_declined()
            elif kind == "spent":
                self.worker_is_spent = True
            else:
                raise Violation("its journal holds an unknown record")

    def _running(self) -> ActiveRun:
        if self.current is None or self.current.reported:
            raise Violation("it reported on a run that it does not have")
        return self.current

    def _on_taken(self, run_id: object, output_before: int) -> None:
        if self.current and not self.current.reported:
            raise Violation("it took two runs at once")
        if not self.untaken and not self.in_window:
            self._taken_too_late = True  # the host has it back, and the worker is about to notice
            return
        if self.untaken[0].order.run_id != run_id:
            raise Violation("it took a run that is not its own")
        self._pipe.read_up_to(output_before)
        self.conclude()
        self.current = self.untaken.popleft()
        if secrets := self.current.order.secrets:
            self._masker.learn(secrets)

    def _on_declined(self) -> None:
        if not self._taken_too_late:
            run = self._running()
            if run.started_at is not None:
                raise Violation("it declined a run that it had entered")
            self.untaken.appendleft(run)
            self.current = None

    def _on_ended(self, finished_at: object, cpu: object, peak: object, outcome: object) -> None:
        run = self._running()
        ended = RunResult(run.order.run_id, Status.OK, amount(finished_at), run.started_at)
        ended.cpu_seconds = max(amount(cpu) / 1e6, run.sampled_cpu or 0)
        ended.peak_memory = max(amount(peak), run.sampled_memory or 0)
        if outcome is not None:
            try:
                fill_in(ended, outcome, self._masker, self.max_value)
            except RecursionError:
                ended.status, ended.value, ended.state = Status.EXCEPTION, None, None
                ended.message = "the value or ctx.state could not be stored: it is nested too deeply"
        run.reported = ended
        self.completed += 1
        self.quick += ended.finished_at - (run.started_at or 0) < _QUICK_MICROS
        if run.order.memory and ended.peak_memory > run.order.memory:
            run.reported = run.ending(Status.CRASHED, past_memory_limit(run))
            self.worker_is_spent = True

    def take_back(self) -> list[ActiveRun]:
        """Closes the window. The first run stays the worker's even if it has not taken it yet."""
        self.in_window = False
        runs = list(self.untaken)
        kept = 0 if self.current or self.completed else 1
        self.untaken = deque(runs[:kept])
        return runs[kept:]

    def note_progress(self, run_id: object, fraction: object, message: object) -> None:
        if not (math.isfinite(share := expect(float, fraction)) and 0 <= share <= 1):
            raise Violation("its progress is out of range")
        for run in filter(None, [self.current, *self.untaken]):
            if run.order.run_id == run_id:
                self._masker.learn(run.order.secrets)
                text = self._masker.text(expect(str, message), MAX_PROGRESS_LENGTH)
                run.progress = RunProgress(run.order.run_id, share, text)

    def announce(self) -> None:
        """Passes on what is new about a run that is not ending at once."""
        if run := self.current:
            if run.started_at is not None and not run.announced:
                run.announced = True
                self._services.events.append(RunStarted(run.order.run_id, run.started_at))
            if run.progress:
                self._services.events.append(run.progress)
                run.progress = None

    def write(self, data: bytes) -> None:
        if run := self.current:
            run.log = run.log or RunLog(self._masker, self._services.limits.max_log)
            run.log.write(data)
            if not self._output_alarm.is_set:
                self._output_alarm.set(self._output_due, self._pass_output_on)

    def _pass_output_on(self) -> None:
        if (run := self.current) and run.log and (data := run.log.take()):
            self._services.events.append(RunOutput(run.order.run_id, data))
            self._output_due = monotonic() + _OUTPUT_INTERVAL

    def conclude(self, ended: RunResult | None = None) -> None:
        """Ends the current run, as its worker reported unless told otherwise. Its output must be read."""
        if (run := self.current) and (ended := ended or run.reported):
            self.current = None
            if run.progress:
                self._services.events.append(run.progress)
            if run.log:
                self._output_alarm.clear()
                if data := run.log.finish():
                    self._services.events.append(RunOutput(ended.run_id, data))
            self._services.end(ended)


def past_memory_limit(run: ActiveRun) -> str:
    peak = (run.reported.peak_memory if run.reported else run.sampled_memory) or 0
    return (
        f"it used {format_size(peak)} of memory, past its limit of {format_size(run.order.memory or 0)}; "
        "raise the job's memory, or make it use less"
    )
