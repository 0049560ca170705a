"""Storing a draft, with what follows from it for each job: its state, its clock and its queue."""

from collections.abc import Sequence
from dataclasses import replace

from jobyard import alerts
from jobyard.engine.admissions import cancel
from jobyard.model.job import read_spec
from jobyard.model.records import Clock, Job, Trigger, Wanted
from jobyard.operations.draft import Draft, upstreams_of
from jobyard.schedules import parse_timetable
from jobyard.store import Tx


def store_draft(draft: Draft) -> None:
    tx = draft.tx
    for name, plugin in draft.plugins.items():
        if plugin is None:
            tx.plugins.delete(name)
        else:
            tx.plugins.put(replace(plugin, revision=tx.revise()))
    changed = []
    for job_id, job in draft.jobs.items():
        old = draft.before[job_id]
        if job is not None:
            draft.jobs[job_id] = job = _with_anchors(
                old, replace(job, wanted=_wanted(draft, old, job)), tx.now
            )
        if job != old:
            changed.append((job_id, old, job))
    if changed:
        _store_jobs(tx, changed)


def _wanted(draft: Draft, old: Job | None, job: Job) -> Wanted:
    if not job.live or not job.spec or not job.plugin:
        return job.wanted
    enabled = read_spec(job.spec).enabled
    if job.id in draft.forced:
        wanted = draft.forced[job.id]
    elif old and old.live and old.spec:
        switched = enabled != read_spec(old.spec).enabled
        wanted = (Wanted.STARTED if enabled else Wanted.STOPPED) if switched else Wanted(old.wanted)
    else:
        wanted = Wanted(job.wanted) if enabled else Wanted.STOPPED
    plugin = draft.plugin(job.plugin)
    return Wanted.HELD if wanted == Wanted.STARTED and plugin and not plugin.loaded else wanted


def _is_scheduled(job: Job | None) -> bool:
    return job is not None and job.live and job.wanted == Wanted.STARTED


def _with_anchors(old: Job | None, job: Job, now: int) -> Job:
    """A schedule that stays keeps its anchor, and so its next time. Any other counts from now."""
    if not _is_scheduled(job) or not job.spec:
        return replace(job, anchors={})
    spec = read_spec(job.spec)
    assert spec.timezone
    anchors = {key: job.anchors.get(key, now) for key in parse_timetable(spec.schedule, spec.timezone).keys}
    return replace(job, anchors=anchors, started_at=job.started_at if _is_scheduled(old) else now)


def _store_jobs(tx: Tx, changed: Sequence[tuple[str, Job | None, Job | None]]) -> None:
    revision = tx.revise()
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
    halted = [job_id for job_id, old, job in changed if _is_scheduled(old) and not _is_scheduled(job)]
    waiting = [ticket for ticket in tx.queue.of_jobs({*gone, *moved, *halted}) if ticket.host_id is None]
    unwanted = {*gone, *moved}
    cancel(
        tx, [t for t in waiting if t.job in unwanted or t.trigger != Trigger.MANUAL], "its job was stopped"
    )
    for job_id, (source, target) in moved.items():
        tx.history.move(job_id, source, target)
    alerts.forget_jobs(tx, unwanted)
    _set_clocks(tx, [(old, job) for _, old, job in changed if job and job.live])


def _set_clocks(tx: Tx, changed: Sequence[tuple[Job | None, Job]]) -> None:
    clocks = tx.jobs.clocks(job.id for _, job in changed)
    new_clocks = []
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
        new_clocks.append(Clock(job.id, next_due, tx.now))
    tx.jobs.put_clocks(new_clocks)
