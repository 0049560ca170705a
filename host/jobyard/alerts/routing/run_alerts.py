"""From the results of runs to alerts."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from jobyard.alerts.routing.router import AlertRouter, alert_router, runs_matter
from jobyard.alerts.routing.routes import Listener
from jobyard.alerts.rules import job_health
from jobyard.model.alert import Alert, Event, shorten
from jobyard.model.job_health import JobHealth, ShardFailure
from jobyard.model.run import FinalResult, QueuedRun, Run
from jobyard.model.run_status import SUCCESSES, Status
from jobyard.model.worker_events import RunResult
from jobyard.store import Topic, Tx

LONGEST_TEXT = 10_000
_MOST_BRACKETS = 200  # so that no value is nested too deeply to read or write
_EVENTS: dict[str, Event] = {Status.OK: Event.SUCCESS, Status.WARNING: Event.WARNING}

JobOnHost = tuple[str, str]


def record_results(tx: Tx, outcomes: Sequence[FinalResult]) -> None:
    """Call it in the transaction that stores these results."""
    if not outcomes:
        return
    ok = Status.OK
    jobs = {run.job: run.group for run, _ in outcomes}
    unwell = tx.alerts.unwell(jobs)
    notable = unwell | {run.job for run, ended in outcomes if ended.status != ok}
    for listener in map(Listener, tx.alerts.notifiers(on_success=True)):
        notable.update(job for job, group in jobs.items() if listener.covers(group, job))
    if not notable:
        return
    outcomes = [outcome for outcome in outcomes if outcome.run.job in notable]
    _record(tx, outcomes, tx.alerts.standings(unwell))
    if tx.alerts.ask_recheck({run.job for run, ended in outcomes if ended.status in SUCCESSES} & unwell):
        tx.notify(Topic.OUTBOX)


def forget_jobs(tx: Tx, ids: Collection[str]) -> None:
    """For jobs that were deleted, or moved to another group."""
    tx.alerts.forget_jobs(ids)


def resolve_failures(
    tx: Tx, groups: Mapping[str, str], is_over: Callable[[str, str], bool], news: str
) -> None:
    """A recovery for each job (with its group) and host that is in trouble, and will have no run to end that."""
    lanes = [(s.job, s.only_host) for s in tx.alerts.standings(groups) if is_over(s.job, s.only_host)]
    if lanes:
        with alert_router(tx) as post:
            for job, host in lanes:
                alert = Alert(Event.RECOVERY, news, tx.now, job=job, group=groups[job], host=host or None)
                post.tell(runs_matter(job, host), alert)
        tx.alerts.delete_standings(lanes)


def _record(tx: Tx, outcomes: Sequence[FinalResult], stored: Sequence[JobHealth]) -> None:
    before = {(standing.job, standing.only_host): standing for standing in stored}
    after: dict[JobOnHost, JobHealth | None] = dict(before)
    with alert_router(tx) as post:
        post.recall(runs_matter(run.job, run.only_host) for run, _ in outcomes)
        for lane, shards in _by_run(outcomes):
            after[lane] = _record_run(tx, post, lane, after.get(lane), shards)
    tx.alerts.put_standings([now for lane, now in after.items() if now and now != before.get(lane)])
    tx.alerts.delete_standings(lane for lane in before if after[lane] is None)


def _by_run(outcomes: Sequence[FinalResult]) -> Iterator[tuple[JobOnHost, list[FinalResult]]]:
    """The shards of one run together, and each lane's runs in order."""
    lanes: dict[JobOnHost, list[FinalResult]] = {}
    for outcome in outcomes:
        lanes.setdefault((outcome.run.job, outcome.run.only_host), []).append(outcome)
    for lane, listed in lanes.items():
        for _, shards in groupby(listed, key=lambda outcome: _execution(outcome.run)):
            yield lane, list(shards)


def _execution(run: QueuedRun) -> object:
    return (run.scheduled_for, run.execution) if run.shards > 1 else run.id


def _record_run(
    tx: Tx, post: AlertRouter, lane: JobOnHost, before: JobHealth | None, shards: Sequence[FinalResult]
) -> JobHealth | None:
    run = shards[-1].run
    complete = run.shards == 1 or not tx.alerts.runs.has_shards_to_come(run, {s.run.id for s in shards})
    results = {
        ticket.shard: ShardFailure(str(ended.status), ended.code, ticket.id) for ticket, ended in shards
    }
    standing = job_health.fold(lane, before, results, run.shards, complete)
    if standing is not None:
        if complete or before is None or standing.lead != before.lead:
            news = _news_of(tx, standing, shards)
            post.tell(runs_matter(*lane), news, job_health.signature(standing.lead))
    elif complete:
        post.tell(runs_matter(*lane), describe(*shards[-1]))
    return standing


def _news_of(tx: Tx, standing: JobHealth, shards: Sequence[FinalResult]) -> Alert:
    wanted = standing.lead[:2]
    for run, ended in shards:
        if (ended.status, ended.code) == wanted:
            return describe(run, ended)
    latest = max((s.run for s in standing.shards.values() if s[:2] == wanted), default=standing.lead.run)
    if earlier := tx.history.get(latest):
        return describe(earlier, earlier)
    run, ended = shards[-1]  # the shard at fault has been pruned from history
    alert = describe(
        run, RunResult(latest, Status(standing.lead.status), ended.finished_at, code=standing.lead.code)
    )
    return replace(alert, message="", run=None)


def describe(run: QueuedRun | Run, ended: RunResult | Run) -> Alert:
    message = shorten(ended.message or "", LONGEST_TEXT)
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
        detail=shorten(ended.detail or "", LONGEST_TEXT),
        run=run.id,
        value=_if_small(ended.value),
        metrics=_if_small(ended.metrics),
    )


def _if_small(text: str | None) -> Any:
    if text and len(text) <= LONGEST_TEXT and text.count("[") + text.count("{") <= _MOST_BRACKETS:
        return json.loads(text)
    return None
