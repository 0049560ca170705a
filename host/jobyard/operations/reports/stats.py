"""Statistics about a job's latest runs."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from jobyard.access.caller import Caller
from jobyard.model.run import Trigger
from jobyard.model.run_status import FAILURES, SUCCESSES
from jobyard.model.timestamps import SECOND
from jobyard.operations.lookup import find_job
from jobyard.operations.paging import page_of
from jobyard.operations.reports.views import Spread, StatsView
from jobyard.operations.services import Services
from jobyard.operations.views import Page
from jobyard.store.queries.history import Sample

# A fixed number of runs, so that the cost does not grow with history.
DEFAULT_RUNS = 200


def job_samples(services: Services, caller: Caller, job_id: str, runs: int) -> list[Sample]:
    """Newest first."""
    with services.store.read() as tx:
        job = find_job(tx, caller, job_id)
        return tx.history.samples(job.id, job.group or "", runs)


def job_stats(services: Services, caller: Caller, job_id: str, runs: int = DEFAULT_RUNS) -> StatsView:
    with services.store.read() as tx:
        job = find_job(tx, caller, job_id)
        return summarise(job.id, tx.history.samples(job.id, job.group or "", runs))


def list_stats(
    services: Services, caller: Caller, runs: int, cursor: str | None, limit: int
) -> Page[StatsView]:
    with services.store.read() as tx:
        jobs = tx.jobs.page(caller.groups, plugin=None, after=cursor, limit=limit + 1)
        views = [summarise(job.id, tx.history.samples(job.id, job.group or "", runs)) for job in jobs]
    return page_of(views, limit, lambda view: view.job)


def summarise(job: str, samples: Sequence[Sample]) -> StatsView:
    statuses = Counter(sample.status for sample in samples)
    good, bad = (sum(statuses[status] for status in kind) for kind in (SUCCESSES, FAILURES))
    timed = [(sample, sample.started_at) for sample in samples if sample.started_at is not None]
    return StatsView(
        job=job,
        runs=len(samples),
        since=min((sample.started_at or sample.finished_at for sample in samples), default=None),
        statuses=dict(statuses),
        success_rate=good / (good + bad) if good + bad else None,
        duration_seconds=_spread((sample.finished_at - start) / SECOND for sample, start in timed),
        lateness_seconds=_spread(
            (start - sample.scheduled_for) / SECOND
            for sample, start in timed
            if sample.trigger == Trigger.SCHEDULE and sample.attempt == 1
        ),
        cpu_seconds=_spread(sample.cpu_seconds for sample in samples),
        peak_memory=_spread(sample.peak_memory for sample in samples),
    )


def _spread(values: Iterable[float | None]) -> Spread | None:
    ordered = sorted(value for value in values if value is not None)
    if not ordered:
        return None
    p50, p95 = (ordered[math.ceil(share * len(ordered)) - 1] for share in (0.5, 0.95))
    return Spread(p50=p50, p95=p95, max=ordered[-1])
