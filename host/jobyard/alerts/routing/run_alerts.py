"""Raises alerts from the results of runs."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from jobyard.alerts.routing.router import AlertRouter, alert_router
from jobyard.alerts.routing.routes import Listener
from jobyard.alerts.rules import job_health
from jobyard.model.alert import Alert, AlertKey, AlertKind, Event, shorten
from jobyard.model.job_health import JobHealth, ShardFailure
from jobyard.model.run import FinalResult, QueuedRun, Run
from jobyard.model.run_status import SUCCESSES, Status
from jobyard.model.worker_events import RunResult
from jobyard.store import Topic, Tx

MAX_TEXT_LENGTH = 10_000
_MAX_BRACKETS = 200  # so that no value is nested too deeply to read or write
_EVENTS: dict[str, Event] = {Status.OK: Event.SUCCESS, Status.WARNING: Event.WARNING}


def record_results(tx: Tx, results: Sequence[FinalResult]) -> None:
    """Call it in the transaction that stores these results."""
    results = [each for each in results if not each.run.backfill]  # a backfill alerts once, at its end
    if not results:
        return
    jobs = {run.job: run.group for run, _, _ in results}
    unhealthy = tx.alerts.unhealthy(jobs)
    notable = unhealthy | {run.job for run, ended, _ in results if ended.status != Status.OK}
    for listener in map(Listener, tx.alerts.notifiers(on_success=True)):
        notable.update(job for job, group in jobs.items() if listener.covers(group, job))
    if not notable:
        return
    results = [result for result in results if result.run.job in notable]
    _record(tx, results, tx.alerts.health(unhealthy))
    if tx.alerts.ask_recheck({run.job for run, ended, _ in results if ended.status in SUCCESSES} & unhealthy):
        tx.notify(Topic.OUTBOX)


def forget_jobs(tx: Tx, ids: Collection[str]) -> None:
    """For jobs that were deleted, or moved to another group."""
    tx.alerts.forget_jobs(ids)


def resolve_failures(
    tx: Tx, groups: Mapping[str, str], is_over: Callable[[str, str], bool], message: str
) -> None:
    """Sends a recovery for each failing job and host that will not run again. `groups` is by job."""
    if keys := [each.key for each in tx.alerts.health(groups) if is_over(each.job, each.only_host)]:
        with alert_router(tx) as router:
            for key in keys:
                job, host = key.subject, key.host or None
                router.route(
                    key, Alert(Event.RECOVERY, message, tx.now, job=job, group=groups[job], host=host)
                )
        tx.alerts.delete_health(keys)


def runs_key(run: QueuedRun | Run) -> AlertKey:
    return AlertKey(AlertKind.RUNS, run.job, run.only_host)


def _record(tx: Tx, results: Sequence[FinalResult], stored: Sequence[JobHealth]) -> None:
    by_key: dict[AlertKey, list[FinalResult]] = {}
    for result in results:
        by_key.setdefault(runs_key(result.run), []).append(result)
    before = {health.key: health for health in stored}
    after: dict[AlertKey, JobHealth | None] = dict(before)
    with alert_router(tx) as router:
        router.preload(by_key)
        for key, listed in by_key.items():
            for _, shards in groupby(listed, key=lambda result: _execution(result.run)):
                after[key] = _record_run(tx, router, after.get(key), list(shards))
    tx.alerts.put_health([health for key, health in after.items() if health and health != before.get(key)])
    tx.alerts.delete_health(key for key in before if after[key] is None)


def _execution(run: QueuedRun) -> object:
    return run.execution if run.shards > 1 else run.id


def _record_run(
    tx: Tx, router: AlertRouter, before: JobHealth | None, shards: Sequence[FinalResult]
) -> JobHealth | None:
    last = shards[-1].run
    key = runs_key(last)
    complete = last.shards == 1 or not tx.alerts.runs.has_active_shards(last, {s.run.id for s in shards})
    results = {run.shard: ShardFailure(str(ended.status), ended.code, run.id) for run, ended, _ in shards}
    health = job_health.update(key, before, results, last.shards, complete)
    if health is not None:
        if complete or before is None or health.worst != before.worst:
            router.route(key, _describe_worst(tx, health, shards), job_health.signature(health.worst))
    elif complete:
        router.route(key, describe(last, shards[-1].result))
    return health


def _describe_worst(tx: Tx, health: JobHealth, shards: Sequence[FinalResult]) -> Alert:
    status, code, first_run = health.worst
    for run, ended, _ in shards:
        if (ended.status, ended.code) == (status, code):
            return describe(run, ended)
    latest = max((s.run for s in health.shards.values() if s[:2] == (status, code)), default=first_run)
    if earlier := tx.history.get(latest):
        return describe(earlier, earlier)
    run, ended, _ = shards[-1]  # the failed shard has been pruned from history
    alert = describe(run, RunResult(latest, Status(status), ended.finished_at, code=code))
    return replace(alert, message="", run=None)


def describe(run: QueuedRun | Run, ended: RunResult | Run) -> Alert:
    message = shorten(ended.message or "", MAX_TEXT_LENGTH)
    if run.shards > 1 and ended.status != Status.OK:
        message = f"shard {run.shard} of {run.shards}: {message}"
    return Alert(
        _EVENTS.get(ended.status, Event.FAILURE),
        message,
        ended.finished_at or 0,
        job=run.job,
        group=run.group,
        host=run.host or run.only_host or None,
        status=str(ended.status),
        code=ended.code,
        detail=shorten(ended.detail or "", MAX_TEXT_LENGTH),
        run=run.id,
        value=_if_small(ended.value),
        metrics=_if_small(ended.metrics),
    )


def _if_small(text: str | None) -> Any:
    if text and len(text) <= MAX_TEXT_LENGTH and text.count("[") + text.count("{") <= _MAX_BRACKETS:
        return json.loads(text)
    return None
