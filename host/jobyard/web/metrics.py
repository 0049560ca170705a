"""`/metrics`, for Prometheus."""

from collections.abc import Callable, Iterator

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from jobyard.model.timestamps import SECOND, Micros
from jobyard.operations.reports import metrics
from jobyard.operations.reports.job_summary import Condition
from jobyard.operations.reports.metrics import Figures, JobFigures
from jobyard.web.request_context import Visitor

router = APIRouter(tags=["cluster"])

_MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
# Prometheus keeps the label "job" for itself, and would rename ours.
_JOB = ["job_id", "group"]


def _seconds(instant: Micros | None) -> float | None:
    return None if instant is None else instant / SECOND


def _duration(job: JobFigures) -> float | None:
    return _seconds(job.last.finished_at - job.last.started_at) if job.last and job.last.started_at else None


_GAUGES: list[tuple[str, str, Callable[[JobFigures], float | None]]] = [
    ("started", "1 unless it is stopped or unloaded.", lambda job: Condition.STOPPED not in job.conditions),
    ("failing", "1 from a failure until it recovers.", lambda job: Condition.FAILING in job.conditions),
    ("late", "1 while it breaks an expectation.", lambda job: Condition.LATE in job.conditions),
    ("running", "Its runs under way.", lambda job: job.running),
    ("queued", "Its runs that wait.", lambda job: job.queued),
    ("next_run_timestamp_seconds", "When it is next due.", lambda job: _seconds(job.next_run)),
    ("last_success_timestamp_seconds", "When it last succeeded.", lambda job: _seconds(job.last_success)),
    ("last_duration_seconds", "How long its last run took.", _duration),
]


@router.get("/metrics", response_class=PlainTextResponse)
def scrape(visit: Visitor) -> Response:
    """Prometheus's text format, for the groups that the token may see."""
    figures = metrics.collect(visit.services, visit.caller)
    return Response(generate_latest(_Collector(figures)), media_type=_MEDIA_TYPE)


class _Collector:
    def __init__(self, figures: Figures) -> None:
        self._figures = figures

    def collect(self) -> Iterator[Metric]:
        yield from _of_jobs(self._figures.jobs)
        yield from _of_the_whole(self._figures)


def _of_jobs(jobs: list[JobFigures]) -> Iterator[Metric]:
    for name, meaning, read in _GAUGES:
        gauge = GaugeMetricFamily(f"jobyard_job_{name}", meaning, labels=_JOB)
        for job in jobs:
            if (value := read(job)) is not None:
                gauge.add_metric([job.id, job.group], value)
        yield gauge
    last = GaugeMetricFamily("jobyard_job_last_status", "How its last run ended.", labels=[*_JOB, "status"])
    own = GaugeMetricFamily("jobyard_job_metric", "The metrics of its last run.", labels=[*_JOB, "name"])
    for job in jobs:
        if job.last:
            last.add_metric([job.id, job.group, job.last.status], 1)
        for name, value in job.own.items():
            # By way of text, an integer too large for a float is infinite, and no error.
            own.add_metric([job.id, job.group, name.encode(errors="replace").decode()], float(str(value)))
    yield from (last, own)


def _of_the_whole(figures: Figures) -> Iterator[Metric]:
    runs = CounterMetricFamily("jobyard_runs", "Runs that ended on this host.", labels=[*_JOB, "status"])
    for labels, count in figures.totals.items():
        runs.add_metric(labels, count)
    hosts = GaugeMetricFamily("jobyard_host_up", "1 while the host takes or finishes runs.", labels=["host"])
    for host in figures.hosts:
        hosts.add_metric([host.name], host.state in ("live", "draining"))
    pending = GaugeMetricFamily(
        "jobyard_deliveries_pending", "Alerts that wait to be sent.", labels=["group", "notifier"]
    )
    for names, count in figures.pending.items():
        pending.add_metric(names, count)
    yield from (runs, hosts, pending)
    yield GaugeMetricFamily("jobyard_paused", "1 while scheduling is paused.", figures.paused)
