"""The one alert that all the failures of a backfill make."""

from jobyard.alerts.routing.router import alert_router
from jobyard.model.alert import Alert, Event
from jobyard.model.execution import Backfill, ExecutionStatus
from jobyard.store import Tx


def report_backfill(tx: Tx, backfill: Backfill) -> None:
    if failed := tx.backfills.executions(backfill.id, ExecutionStatus.FAILED):
        message = f"backfill {backfill.id}: {len(failed)} of {backfill.total} executions failed"
        with alert_router(tx) as router:
            router.route_event(Alert(Event.FAILURE, message, tx.now, job=backfill.job, group=backfill.group))
