"""Tells open pages whether they are out of date, for less than it costs to render one."""

from typing import NamedTuple

from jobyard.access.caller import Caller
from jobyard.operations.services import Services
from jobyard.store import Tx
from jobyard.store.queries.job_summaries import JobSummaryQueries

_MOST_RUNS = 500


class ChangeSummary(NamedTuple):
    everything: bool  # any page may have changed
    jobs: list[str]  # whose runs may have


class ChangeFeed:
    def __init__(self) -> None:
        self._last_run = 0
        self._busy: set[str] = set()
        self._rest: object = None

    def take(self, services: Services, caller: Caller) -> ChangeSummary:
        """What has moved since the last time. The first time, everything."""
        with services.store.read() as tx:
            queries, last_run = JobSummaryQueries(tx.db), tx.queue.last_id()
            is_flood = last_run - self._last_run > _MOST_RUNS or len(self._busy) >= _MOST_RUNS
            fresh = set() if is_flood else queries.jobs_of_runs(caller.groups, self._last_run, last_run)
            busy, rest = queries.busy_jobs(caller.groups, _MOST_RUNS), _all_but_runs(tx, caller)
        beat = ChangeSummary(is_flood or rest != self._rest, sorted(fresh | busy | self._busy))
        self._last_run, self._busy, self._rest = last_run, busy, rest
        return beat


def _all_but_runs(tx: Tx, caller: Caller) -> object:
    cluster = tx.cluster.get()
    return (
        caller,
        cluster.generation,
        cluster.paused_until > tx.now,
        tx.accounts.audit(None, limit=1),
        tx.cluster.problems(),
        tx.alerts.late(),
        [(notifier.failures, notifier.last_sent_at) for notifier in tx.alerts.notifiers()],
        tx.alerts.outbox.last_position(),
        [(host.id, host.state, host.is_up(tx.now), host.applied, host.loading) for host in tx.hosts.all()],
    )
