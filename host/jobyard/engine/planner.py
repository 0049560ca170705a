"""Turns the times that have come into runs."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from jobyard.engine.catalog import Catalog
from jobyard.model.cluster import Cluster, Host
from jobyard.model.job import ScheduleCursor
from jobyard.model.run import Trigger
from jobyard.model.timestamps import SECOND, Micros, rfc3339
from jobyard.queue import policies
from jobyard.queue.enqueue import Enqueuer
from jobyard.store import Tx

log = logging.getLogger("jobyard.schedules")

# After a smaller step back, it is enough to wait for the clock to come round again.
NOTABLE_STEP = SECOND


def plan_due(tx: Tx, cluster: Cluster, me: Host, hosts: Sequence[Host], catalog: Catalog) -> None:
    due = [(clock, catalog.jobs[clock.job]) for clock in tx.jobs.due(tx.now)]
    if not due:
        return
    up_since = max(
        cluster.paused_until, min(host.started_at for host in hosts if host is me or host.is_up(tx.now))
    )
    admissions = Enqueuer(tx, cluster, hosts, {entry.id: entry.spec for _, entry in due})
    next_due: dict[str, Micros | None] = {}
    verbose = log.isEnabledFor(logging.DEBUG)
    for clock, entry in due:
        timetable = catalog.timetables[entry.id]
        if timetable is None or clock.next_due is None:
            continue
        plan = policies.plan(entry.spec, timetable, entry.stored.anchors, clock.next_due, tx.now, up_since)
        if plan.missed:
            admissions.add_missed(entry.id, entry.group, *plan.missed, "scheduling was down or paused")
        admissions.add(entry.id, entry.group, plan.run, Trigger.SCHEDULE)
        next_due[entry.id] = plan.next_due
        if verbose:
            following = rfc3339(plan.next_due) if plan.next_due else "never"
            log.debug("%s is due at %s; next: %s", entry.id, rfc3339(clock.next_due), following)
    admissions.store()
    tx.jobs.advance_cursors(next_due, tx.now)


def follow_clock_back(
    tx: Tx, cluster: Cluster, hosts: Sequence[Host], catalog: Catalog, was: Micros | None
) -> None:
    """Plans again what was planned by a clock that has since gone back, from `was` if that is known.

    A time that comes round again and has run already is turned away by the runs' unique key.
    """
    clocks = {clock.job: clock for clock in tx.jobs.planned_after(tx.now + NOTABLE_STEP)}
    jobs, rewound = [], []
    for job in tx.jobs.many(clocks):
        if catalog.jobs[job.id].started and (timetable := catalog.timetables[job.id]):
            anchors = policies.rewind(timetable, job.anchors, was or clocks[job.id].planned_at, tx.now)
            jobs.append(replace(job, anchors=anchors, revision=tx.new_generation()))
            rewound.append(ScheduleCursor(job.id, timetable.next_after(tx.now, anchors), tx.now))
    if jobs:
        log.warning("the clock went back; %d jobs were planned again", len(jobs))
        tx.jobs.put(jobs)
        tx.jobs.put_cursors(rewound)
    tx.queue.bring_forward(tx.now, by=was - tx.now if was else 0)
    # What lay in the past must still do so.
    for host in hosts:
        if host.started_at > tx.now:
            tx.hosts.update(host.id, started_at=tx.now)
    if (
        tx.now
        < cluster.paused_until
        <= (was or max((clock.planned_at for clock in clocks.values()), default=0))
    ):
        tx.cluster.update(paused_until=tx.now)
