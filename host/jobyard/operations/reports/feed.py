"""What has happened, for the audit trail's readers and for live streams."""

from jobyard.access.caller import Caller
from jobyard.model.run_status import ACTIVE
from jobyard.operations.paging import DEFAULT_LIMIT, numeric_cursor, page_of
from jobyard.operations.reports.views import AuditView
from jobyard.operations.runs.run_reading import view_run
from jobyard.operations.runs.views import RunView
from jobyard.operations.services import Services
from jobyard.operations.views import Page

_MOST_AT_ONCE = 1000


def list_audit(
    services: Services, caller: Caller, cursor: str | None = None, limit: int = DEFAULT_LIMIT
) -> Page[AuditView]:
    """The newest first. Members of a group see what was done in it."""
    with services.store.read() as tx:
        entries = tx.accounts.audit(caller.groups, before=numeric_cursor(cursor), limit=limit + 1)
    return page_of([AuditView(**vars(entry)) for entry in entries], limit, lambda view: view.id)


class Feed:
    """Follows runs and changes from now on, on every host. One that falls far behind skips to the present."""

    def __init__(self, services: Services) -> None:
        self._store = services.store
        with self._store.read() as tx:
            self._last_run = tx.queue.last_id()
            self._last_change = max((entry.id for entry in tx.accounts.audit(None, limit=1)), default=0)
            active = tx.history.page(None, statuses=ACTIVE, limit=_MOST_AT_ONCE, brief=True)
        self._watched = {run.id: (run.status, run.progress, run.message) for run in active}

    def news(self, caller: Caller) -> list[RunView | AuditView]:
        with self._store.read() as tx:
            changes = tx.accounts.audit(caller.groups, after=self._last_change, limit=_MOST_AT_ONCE)
            last_run = tx.queue.last_id()
            fresh = tx.history.newer_than(max(self._last_run, last_run - _MOST_AT_ONCE), _MOST_AT_ONCE)
            runs = tx.history.briefs(self._watched) + fresh
        self._last_run = last_run
        self._last_change = changes[0].id if changes else self._last_change
        standing = {run.id: (run.status, run.progress, run.message) for run in runs}
        moved = [
            run for run in runs if self._watched.get(run.id) != standing[run.id] and caller.sees(run.group)
        ]
        unfinished = [run for run in runs if run.finished_at is None and caller.sees(run.group)]
        self._watched = {run.id: standing[run.id] for run in unfinished[:_MOST_AT_ONCE]}
        return [*(AuditView(**vars(entry)) for entry in reversed(changes)), *map(view_run, moved)]
