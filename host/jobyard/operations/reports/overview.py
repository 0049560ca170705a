"""What someone on call needs to see first."""

import heapq
from dataclasses import dataclass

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
from jobyard.operations.reports.timeline import Span, busy_stretches
from jobyard.operations.runs.run_reading import view_runs
from jobyard.operations.runs.views import RunView
from jobyard.operations.services import Services
from jobyard.store import Tx

_SHOWN = 10
_PRESSING = (Condition.FAILING, Condition.LATE, Condition.WARNING)


@dataclass(frozen=True)
class Concern:
    row: JobRow
    since: Micros | None  # when it began to end this way


@dataclass(frozen=True)
class UnderWay:
    run: RunView
    expected_end: Micros | None


@dataclass(frozen=True)
class Upcoming:
    job: JobView
    stretches: list[range]


@dataclass(frozen=True)
class Overview:
    jobs: int
    counts: dict[Condition, int]
    concerns: list[Concern]
    more_concerns: int
    under_way: list[UnderWay]
    more_under_way: int
    timeline_start: Micros
    upcoming: list[Upcoming]
    more_upcoming: int
    hosts: list[HostView]
    problems: list[ProblemView]
    uncovered: int  # jobs whose failure no notifier would report


def overview(services: Services, caller: Caller, span: Span) -> Overview:
    with services.store.read() as tx:
        census = JobSummary(tx, caller)
        unwell = list(dict.fromkeys(job for kind in _PRESSING for job in sorted(census.members[kind])))
        due = [(job.next_due, job.id) for job in census.jobs.values() if job.next_due is not None]
        under_way = _under_way(tx, caller)
        return Overview(
            jobs=len(census.jobs),
            counts=census.counts(),
            concerns=_concerns(tx, census, unwell[:_SHOWN]),
            more_concerns=len(unwell[_SHOWN:]),
            under_way=under_way,
            more_under_way=max(0, sum(census.active.values()) - len(under_way)),
            timeline_start=span.start(tx.now),
            upcoming=_upcoming(tx, heapq.nsmallest(_SHOWN, due), span),
            more_upcoming=len(due[_SHOWN:]),
            hosts=view_hosts(tx, caller),
            problems=view_problems(services, tx, caller),
            uncovered=len(alerts.uncovered_jobs(tx, ((job.id, job.group) for job in census.jobs.values()))),
        )


def current_pause(services: Services, _: Caller) -> PauseView:
    with services.store.read() as tx:
        return view_pause(tx, tx.cluster.get())


def _concerns(tx: Tx, census: JobSummary, ids: list[str]) -> list[Concern]:
    first_runs = tx.history.briefs(census.troubles[job].run for job in ids if job in census.troubles)
    since = {run.job: run.finished_at for run in first_runs}
    return [Concern(row, since.get(row.job.id)) for row in job_rows(tx, census, ids)]


def _under_way(tx: Tx, caller: Caller) -> list[UnderWay]:
    runs = [
        run
        for status in (Status.RUNNING, Status.QUEUED)
        for run in reversed(tx.history.page(caller.groups, statuses=[status], limit=_SHOWN, brief=True))
    ]
    return [UnderWay(run, _expected_end(run, tx.now)) for run in view_runs(tx, runs[:_SHOWN])]


def _expected_end(run: RunView, now: Micros) -> Micros | None:
    if run.started_at is None or run.progress is None or not 0.02 <= run.progress < 1:
        return None
    return run.started_at + round((now - run.started_at) / run.progress)


def _upcoming(tx: Tx, due: list[tuple[Micros, str]], span: Span) -> list[Upcoming]:
    jobs = {job.id: job for job in tx.jobs.resolved(job for _, job in due)}
    views = {view.id: view for view in view_jobs(tx, list(jobs.values()))}
    return [Upcoming(views[job], busy_stretches(jobs[job], at, span, tx.now)) for at, job in due]
