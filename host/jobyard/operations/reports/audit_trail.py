"""Lists the audit trail."""

from jobyard.access.caller import Caller
from jobyard.operations.paging import numeric_cursor, page_of
from jobyard.operations.reports.views import AuditView
from jobyard.operations.services import Services
from jobyard.operations.views import Page


def list_audit(services: Services, caller: Caller, cursor: str | None, limit: int) -> Page[AuditView]:
    """The entries of the caller's groups, newest first."""
    with services.store.read() as tx:
        entries = tx.accounts.audit(caller.groups, before=numeric_cursor(cursor), limit=limit + 1)
    return page_of([AuditView(**vars(entry)) for entry in entries], limit, lambda view: view.id)
