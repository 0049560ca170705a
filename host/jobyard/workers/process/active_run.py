"""An order on its way through the fleet."""

from dataclasses import dataclass

from jobyard.model.run_request import RunRequest
from jobyard.model.run_status import Status
from jobyard.model.timestamps import Micros, wall_clock
from jobyard.model.worker_events import RunProgress, RunResult
from jobyard.workers.output.run_log import RunLog


@dataclass(frozen=True)
class Halt:
    """Why a run is being stopped."""

    status: Status
    message: str
    grace: float


@dataclass(slots=True, eq=False)
class ActiveRun:
    order: RunRequest
    position: int  # among all orders, by arrival
    queued_at: float
    false_starts: int = 0  # workers that it was sent to, which were gone or unfit before they took it
    halt: Halt | None = None
    started_at: Micros | None = None
    announced: bool = False
    progress: RunProgress | None = None  # not passed on yet
    log: RunLog | None = None
    sampled_memory: int | None = None
    sampled_cpu: float | None = None
    reported: RunResult | None = None  # by the worker, while output may still be in the pipe

    def ending(self, status: Status, message: str, detail: str = "") -> RunResult:
        """An ending that the host decides on."""
        reported = self.reported
        return RunResult(
            self.order.run_id,
            status,
            max(wall_clock(), self.started_at or 0),
            self.started_at,
            message,
            detail,
            cpu_seconds=reported.cpu_seconds if reported else self.sampled_cpu,
            peak_memory=reported.peak_memory if reported else self.sampled_memory,
        )
