"""What someone on call needs to see first."""

import heapq
from typing import NamedTuple

from jobyard import alerts
from jobyard.access.caller import Caller
from jobyard.model.run_status import Status
from jobyard.model.timestamps import Micros
from jobyard.operations.cluster.cluster_state import view_hosts, view_pause, view_problems
from jobyard.operations.cluster.views import HostView, PauseView, ProblemView
from jobyard.operations.jobs.job_reading import view_jobs
from jobyard.operations.jobs.job_search import JobRow, job_rows
from jobyard.operations.jobs.views import JobView
from jobyard.operations.reports.job_summary import Condition, JobSummary
from jobyard.operations.reports.timeline import Span, busy_ranges
from jobyard.operations.runs.run_reading import view_runs
from jobyard.operations.runs.views import RunView
from jobyard.operations.services import Services
from jobyard.store import Tx

_MAX_ROWS = 10
_UNHEALTHY = (Condition.FAILING, Condition.BLOCKED, Condition.LATE, Condition.WARNING)


class UnhealthyJob(NamedTuple):
    row: JobRow
    since: Micros | None  # when the failures or warnings began


class RunInProgress(NamedTuple):
    run: RunView
    expected_end: Micros | None


class UpcomingJob(NamedTuple):
    job: JobView
    stretches: list[range]


class Overview(NamedTuple):
    jobs: int
    counts: dict[Condition, int]
    unhealthy: list[UnhealthyJob]
    more_unhealthy: int
    active: list[RunInProgress]
    more_active: int
    timeline_start: Micros
    upcoming: list[UpcomingJob]
    more_upcoming: int
    hosts: list[HostView]
    problems: list[ProblemView]
    uncovered: int  # jobs whose failure no notifier would report


def overview(services: Services, caller: Caller, span: Span) -> Overview:
    with services.store.read() as tx:
        summary = JobSummary(tx, caller)
        unhealthy = list(dict.fromkeys(job for kind in _UNHEALTHY for job in sorted(summary.members[kind])))
        due = [(job.next_due, job.id) for job in summary.jobs.values() if job.next_due is not None]
        active = _active_runs(tx, caller)
        return Overview(
            jobs=len(summary.jobs),
            counts=summary.counts(),
            unhealthy=_unhealthy(tx, summary, unhealthy[:_MAX_ROWS]),
            more_unhealthy=len(unhealthy[_MAX_ROWS:]),
            active=active,
            more_active=max(0, sum(summary.active.values()) - len(active)),
            timeline_start=span.start(tx.now),
            upcoming=_upcoming(tx, heapq.nsmallest(_MAX_ROWS, due), span),
            more_upcoming=len(due[_MAX_ROWS:]),
            hosts=view_hosts(tx, caller),
            problems=view_problems(services, tx, caller),
            uncovered=len(alerts.uncovered_jobs(tx, ((job.id, job.group) for job in summary.jobs.values()))),
        )


def current_pause(services: Services, _: Caller) -> PauseView:
    with services.store.read() as tx:
        return view_pause(tx, tx.cluster.get())


def _unhealthy(tx: Tx, summary: JobSummary, ids: list[str]) -> list[UnhealthyJob]:
    first_runs = tx.history.summaries(summary.failures[job].run for job in ids if job in summary.failures)
    since = {run.job: run.finished_at for run in first_runs}
    return [UnhealthyJob(row, since.get(row.job.id)) for row in job_rows(tx, summary, ids)]


def _active_runs(tx: Tx, caller: Caller) -> list[RunInProgress]:
    runs = [
        run
        for status in (Status.RUNNING, Status.QUEUED)
        for run in reversed(tx.history.page(caller.groups, statuses=[status], limit=_MAX_ROWS, brief=True))
    ]
    return [RunInProgress(run, _expected_end(run, tx.now)) for run in view_runs(tx, runs[:_MAX_ROWS])]


def _expected_end(run: RunView, now: Micros) -> Micros | None:
    if run.started_at is None or run.progress is None or not 0.02 <= run.progress < 1:
        return None
    return run.started_at + round((now - run.started_at) / run.progress)


def _upcoming(tx: Tx, due: list[tuple[Micros, str]], span: Span) -> list[UpcomingJob]:
    jobs = {job.id: job for job in tx.jobs.resolved(job for _, job in due)}
    views = {view.id: view for view in view_jobs(tx, list(jobs.values()))}
    return [UpcomingJob(views[job], busy_ranges(jobs[job], at, span, tx.now)) for at, job in due]
