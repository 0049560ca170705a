"""Storing a draft, with what follows from it for each job: its state, its clock and its queue."""

from collections.abc import Sequence
from dataclasses import replace

from jobyard import alerts
from jobyard.engine.catalog import entry_of
from jobyard.model.job import DesiredState, Job, ScheduleCursor, is_scheduled
from jobyard.model.job_spec import read_spec
from jobyard.model.run import QueuedRun, Trigger
from jobyard.model.timestamps import FOREVER
from jobyard.operations.changes.draft import Draft, upstreams_of
from jobyard.queue.cancellation import cancel
from jobyard.queue.enqueue import Enqueuer
from jobyard.schedules import parse_timetable
from jobyard.store import Tx


def store_draft(draft: Draft) -> None:
    tx = draft.tx
    for name, plugin in draft.plugins.items():
        if plugin is None:
            tx.plugins.delete(name)
        else:
            tx.plugins.put(replace(plugin, revision=tx.new_generation()))
    changed = []
    for job_id, job in draft.jobs.items():
        old = draft.before[job_id]
        if job is not None:
            draft.jobs[job_id] = job = _with_anchors(
                old, replace(job, desired_state=_wanted(draft, old, job)), tx.now
            )
        if job != old:
            changed.append((job_id, old, job))
    if changed:
        _store_jobs(tx, changed)


def _wanted(draft: Draft, old: Job | None, job: Job) -> DesiredState:
    if not job.live or not job.spec or not job.plugin:
        return job.desired_state
    enabled = read_spec(job.spec).enabled
    if job.id in draft.forced:
        wanted = draft.forced[job.id]
    elif old and old.live and old.spec:
        switched = enabled != read_spec(old.spec).enabled
        wanted = (
            (DesiredState.STARTED if enabled else DesiredState.STOPPED)
            if switched
            else DesiredState(old.desired_state)
        )
    else:
        wanted = DesiredState(job.desired_state) if enabled else DesiredState.STOPPED
    plugin = draft.plugin(job.plugin)
    return DesiredState.HELD if wanted == DesiredState.STARTED and plugin and not plugin.loaded else wanted


def _with_anchors(old: Job | None, job: Job, now: int) -> Job:
    """A schedule that stays keeps its anchor, and so its next time. Any other counts from now."""
    if not is_scheduled(job) or not job.spec:
        return replace(job, anchors={})
    spec = read_spec(job.spec)
    assert spec.timezone
    anchors = {key: job.anchors.get(key, now) for key in parse_timetable(spec.schedule, spec.timezone).keys}
    return replace(job, anchors=anchors, started_at=job.started_at if is_scheduled(old) else now)


def _store_jobs(tx: Tx, changed: Sequence[tuple[str, Job | None, Job | None]]) -> None:
    revision = tx.new_generation()
    tx.jobs.put([replace(job, revision=revision) for _, _, job in changed if job])
    tx.jobs.delete(job_id for job_id, _, job in changed if job is None)
    gone = [job_id for job_id, old, job in changed if old and old.live and not (job and job.live)]
    tx.jobs.retire(gone)
    for job_id, old, job in changed:
        if old and old.plugin and job and not job.plugin:  # only what jobyard.toml says of it is left
            tx.jobs.clear_states(job_id)
    moved = {}
    for job_id, old, job in changed:
        if upstreams_of(job) != upstreams_of(old):
            tx.jobs.link(job_id, upstreams_of(job))
        if old and old.group and job and job.group and old.group != job.group:
            moved[job_id] = old.group, job.group
    unwanted = {*gone, *moved}
    _cancel_waiting(
        tx, unwanted, [key for key, old, job in changed if is_scheduled(old) and not is_scheduled(job)]
    )
    for job_id, (source, target) in moved.items():
        tx.history.move(job_id, source, target)
    alerts.forget_jobs(tx, unwanted)
    live = [(old, job) for _, old, job in changed if job and job.live]
    _close_lanes(tx, [job for old, job in live if old and old.spec and _placing(old) != _placing(job)])
    _set_clocks(tx, live)


def _cancel_waiting(tx: Tx, unwanted: set[str], stopped: Sequence[str]) -> None:
    """A stop spares what a person asked for, and the other shards of a run that is under way."""
    active = tx.queue.of_jobs({*unwanted, *stopped})
    begun = {(run.job, run.scheduled_for, run.execution) for run in active if run.host_id}

    def is_spared(run: QueuedRun) -> bool:
        has_begun = run.attempt == 1 and (run.job, run.scheduled_for, run.execution) in begun
        return run.job not in unwanted and (has_begun or run.trigger == Trigger.MANUAL)

    cancel(tx, [run for run in active if run.host_id is None and not is_spared(run)], "its job was stopped")


def _placing(job: Job) -> tuple[str, frozenset[str]]:
    spec = read_spec(job.spec or "{}")
    return spec.hosts, spec.labels


def _close_lanes(tx: Tx, jobs: Sequence[Job]) -> None:
    """Trouble on a host where the job no longer runs would never end."""
    if not jobs:
        return
    labels = {host.name: host.labels for host in tx.hosts.all()}
    placings = {job.id: _placing(job) for job in jobs}

    def is_over(job: str, host: str) -> bool:
        hosts, needed = placings[job]
        return bool(host) != (hosts == "all") or bool(host and not needed.issubset(labels.get(host, ())))

    groups = {job.id: job.group or "" for job in jobs}
    alerts.resolve_failures(tx, groups, is_over, "it no longer runs where it failed")


def _set_clocks(tx: Tx, changed: Sequence[tuple[Job | None, Job]]) -> None:
    clocks = tx.jobs.cursors(job.id for _, job in changed)
    new_clocks, dropped = [], []
    for old, job in changed:
        clock = clocks.get(job.id)
        if clock and old and old.anchors == job.anchors:
            continue
        next_due = None
        if job.anchors and job.spec:
            spec = read_spec(job.spec)
            assert spec.timezone
            # A time that is overdue under a schedule that stays is still owed.
            after = min(tx.now, clock.next_due - 1) if clock and clock.next_due else tx.now
            next_due = parse_timetable(spec.schedule, spec.timezone).next_after(after, job.anchors)
        new_clocks.append(ScheduleCursor(job.id, next_due, tx.now))
        if old and clock and clock.next_due and clock.next_due <= tx.now < (next_due or FOREVER):
            dropped.append((old, clock.next_due))
    tx.jobs.put_cursors(new_clocks)
    if dropped:
        _record_dropped(tx, dropped)


def _record_dropped(tx: Tx, dropped: Sequence[tuple[Job, int]]) -> None:
    """Times that were due but not yet planned, as in a pause, get their row too."""
    admissions = Enqueuer(tx, tx.cluster.get(), [], {})
    for job, first in dropped:
        entry = entry_of(job)
        last = entry.timetable.last_times(first - 1, tx.now, job.anchors, 1) if entry.timetable else []
        admissions.add_missed(
            job.id, entry.group, first, max([first, *last]), "it was stopped or rescheduled first"
        )
    admissions.store()
