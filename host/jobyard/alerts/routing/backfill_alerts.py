"""The one alert that all the failures of a backfill make."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from jobyard.alerts.routing.router import alert_router
from jobyard.alerts.routing.run_descriptions import describe, format_due_times
from jobyard.model.alert import Alert, Event, name_some, one_line
from jobyard.model.execution import Backfill, ExecutionStatus, StepState
from jobyard.model.run import Run
from jobyard.model.run_status import FAILURES, Status
from jobyard.model.timestamps import Micros
from jobyard.model.units import format_count
from jobyard.store import Tx

_BY_PERSON = "cancelled by "  # how the reason begins
_MAX_CAUSE_LENGTH = 1000
# For each way in which an execution goes wrong: the state of the step that shows why, and its run's status.
_CAUSES = {
    ExecutionStatus.FAILED: ((StepState.FAILED, StepState.BLOCKED), FAILURES | {Status.SKIPPED}),
    ExecutionStatus.CANCELLED: ((StepState.CANCELLED,), frozenset({Status.CANCELLED})),
    ExecutionStatus.SKIPPED: ((StepState.SKIPPED,), frozenset({Status.SKIPPED})),
}

_Executions = Sequence[tuple[int, Micros]]  # ids and due times


def report_backfill(tx: Tx, backfill: Backfill) -> None:
    """Call it before the ended backfill is stored. After a rerun, only a new failure is reported."""
    reported, backfill.reported_run = backfill.reported_run, tx.queue.last_id()
    bad = {status: tx.backfills.executions(backfill.id, status) for status in _CAUSES}
    failed, by_person = bad[ExecutionStatus.FAILED], (backfill.cancelled or "").startswith(_BY_PERSON)
    if backfill.finished_at is not None:
        again = tx.backfills.failed_since(backfill.id, reported)
        causes = (_cause(tx, each, ExecutionStatus.FAILED, reported) for each, _ in failed if each in again)
        if cause := next(filter(None, causes), None):
            _send(tx, backfill, bad, cause)
        return
    cancelled = {
        each: _cause(tx, each, ExecutionStatus.CANCELLED) for each, _ in bad[ExecutionStatus.CANCELLED]
    }
    interrupted = [
        run
        for run in cancelled.values()
        if run and not (run.cancel or run.message or "").startswith(_BY_PERSON)
    ]
    if failed:
        _send(tx, backfill, bad, _cause(tx, failed[0][0], ExecutionStatus.FAILED))
    elif by_person:
        return
    elif interrupted:
        _send(tx, backfill, bad, interrupted[0])
    elif skipped := bad[ExecutionStatus.SKIPPED]:
        _send(tx, backfill, bad, _cause(tx, skipped[0][0], ExecutionStatus.SKIPPED))
    elif backfill.cancelled:
        _send(tx, backfill, bad, None)


def _cause(tx: Tx, execution_id: int, status: ExecutionStatus, after: int = 0) -> Run | None:
    """The first run, later than `after`, because of which the execution has this status."""
    execution, (states, statuses) = tx.executions.get(execution_id), _CAUSES[status]
    steps = execution.steps if execution else {}
    for job in (job for state in states for job, step in steps.items() if step.state is state):
        if after and steps[job].state is StepState.BLOCKED:
            continue  # it gets a new row at each rerun, even if the failure is an old one
        for attempt in tx.executions.last_attempts(execution_id, job):
            if attempt.status in statuses and attempt.id > after:
                return tx.history.get(attempt.id)
    return None


def _send(tx: Tx, backfill: Backfill, bad: Mapping[ExecutionStatus, _Executions], cause: Run | None) -> None:
    total = format_count(backfill.total, "due time")
    counts = [f"{len(found):,} of {total} {status}" for status, found in bad.items() if found]
    summary = (
        f"{', '.join(counts)} in backfill {backfill.id}" if counts else f"backfill {backfill.id} ended early"
    )
    lines = [f"{status.capitalize()}: {_days(tx, backfill, found)}" for status, found in bad.items() if found]
    if backfill.cancelled:
        summary += f"; some due times never began ({backfill.cancelled})"
    alert = Alert(Event.FAILURE, "", tx.now)
    if cause and cause.group == backfill.group:  # an old link may lead into another group
        first = describe(tx, cause, cause, name_due=True)
        text = one_line(first.message, _MAX_CAUSE_LENGTH)
        lines.append(f"First: {cause.job} ended {cause.status} for {first.due}: {text}".removesuffix(": "))
        lines.append(f"To repeat that one: jobyard rerun {cause.id}")
        alert = replace(first, at=tx.now, due=None)
    lines.append(f"To repeat any: jobyard backfill {backfill.job} --from DATE --to DATE")
    alert = replace(alert, message="\n".join([summary, *lines]), job=backfill.job, group=backfill.group)
    with alert_router(tx) as router:
        # The cause's status chooses the notifiers. It is not sent, since it may be another job's.
        router.route_event(alert, send_as=replace(alert, status=None, code=None))


def _days(tx: Tx, backfill: Backfill, executions: _Executions) -> str:
    return name_some(format_due_times(tx, backfill.job, [due for _, due in executions]))
