"""The figures that monitoring collects, of the caller's groups only."""

import json
from collections import Counter
from dataclasses import dataclass, field

from jobyard.access.caller import Caller
from jobyard.model.run_status import SUCCESSES, Status
from jobyard.model.timestamps import Micros
from jobyard.operations.cluster.cluster_state import view_hosts, view_pause
from jobyard.operations.cluster.views import HostView
from jobyard.operations.reports.job_summary import Condition, JobSummary
from jobyard.operations.services import Services
from jobyard.store.queries.job_summaries import JobSummaryQueries, LastRun


@dataclass
class JobFigures:
    id: str
    group: str
    conditions: list[Condition]
    running: int
    queued: int
    next_run: Micros | None
    last: LastRun | None = None
    last_success: Micros | None = None
    own: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Figures:
    jobs: list[JobFigures]
    totals: dict[tuple[str, str, Status], int]  # by job, group and status, since this host started
    hosts: list[HostView]
    paused: bool
    pending: dict[tuple[str, str], int]  # deliveries, by group and notifier


def collect(services: Services, caller: Caller) -> Figures:
    with services.store.read() as tx:
        census, queries = JobSummary(tx, caller), JobSummaryQueries(tx.db)
        active = Counter(census.active)
        jobs = {
            job.id: JobFigures(
                job.id,
                job.group,
                census.conditions_of(job.id),
                active[job.id, Status.RUNNING],
                active[job.id, Status.QUEUED],
                job.next_due,
            )
            for job in census.jobs.values()
        }
        for last in queries.last_endings(caller.groups):
            job = jobs[last.job]
            job.last, job.own = last, json.loads(last.metrics or "{}")
            job.last_success = last.finished_at if last.status in SUCCESSES else queries.last_success(job.id)
        pending = tx.alerts.outbox.counts()
        # Copied in one step, since the engine goes on counting.
        totals = dict.copy(services.run_totals)
        return Figures(
            jobs=list(jobs.values()),
            totals={key: count for key, count in totals.items() if caller.sees(key[1])},
            hosts=view_hosts(tx, caller),
            paused=view_pause(tx, tx.cluster.get()).paused,
            pending={
                (notifier.group, notifier.name): pending.get(notifier.id, 0)
                for notifier in tx.alerts.notifiers()
                if caller.sees(notifier.audience)
            },
        )
