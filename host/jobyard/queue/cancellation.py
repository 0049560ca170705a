"""Taking runs out of the queue before their time."""

from collections.abc import Iterable, Iterator

from jobyard import alerts
from jobyard.model.run import FinalResult, QueuedRun
from jobyard.model.run_status import Status
from jobyard.model.worker_events import RunResult
from jobyard.store import Topic, Tx


def cancel(tx: Tx, tickets: Iterable[QueuedRun], reason: str, status: Status = Status.CANCELLED) -> None:
    """Those that wait end here and now. The others are ended by their hosts."""
    tickets = list(tickets)
    if not tickets:
        return
    waiting = [ticket for ticket in tickets if ticket.host_id is None]
    tx.queue.finish(RunResult(ticket.id, status, tx.now, message=reason) for ticket in waiting)
    tx.queue.request_cancel((ticket.id for ticket in tickets if ticket.host_id is not None), reason)
    alerts.record_results(tx, list(failures_left_standing(tx, waiting)))
    tx.queue.release_held({ticket.job for ticket in waiting}, tx.now)
    tx.notify(Topic.WORK, Topic.RUNS)


def failures_left_standing(tx: Tx, cancelled: Iterable[QueuedRun]) -> Iterator[FinalResult]:
    """A failure is kept quiet while a retry may mend it. If that retry is cancelled, it is the last word."""
    for retry in (ticket for ticket in cancelled if ticket.attempt > 1):
        job, failed = tx.jobs.get(retry.job), tx.queue.attempt_before(retry)
        was_ignored = failed is not None and failed.retries == retry.retries
        if job and job.live and job.group == retry.group and failed and not was_ignored:
            run = tx.history.get(failed.id)
            assert run and run.finished_at
            told = run.message or "", run.detail or "", run.code, run.value, run.metrics
            yield FinalResult(
                failed, RunResult(run.id, Status(run.status), run.finished_at, run.started_at, *told)
            )
