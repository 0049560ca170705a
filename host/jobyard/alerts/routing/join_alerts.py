"""The alert for a join that did not run although nothing failed, so that nothing else would raise one."""

from dataclasses import replace

from jobyard.alerts.routing.router import alert_router
from jobyard.model.alert import Alert, Event
from jobyard.model.execution import Execution
from jobyard.model.run_status import Status
from jobyard.store import Tx


def report_skipped_join(tx: Tx, execution: Execution, job: str, reason: str) -> None:
    """Call it before the skipped row is stored. Of several in a row, only the first is reported."""
    last = tx.history.page(None, job=job, limit=1, brief=True)
    if not (last and last[0].blocked_by):
        alert = Alert(
            Event.FAILURE, reason, tx.now, job=job, group=execution.group, status=Status.SKIPPED.value
        )
        with alert_router(tx) as router:
            router.route_event(replace(alert, scheduled_for=execution.scheduled_for, execution=execution.id))
