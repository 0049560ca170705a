"""Turns due times into queued runs."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from jobyard.engine.catalog import Catalog
from jobyard.model.cluster import Cluster, Host
from jobyard.model.job import ScheduleCursor
from jobyard.model.run import QueuedRun, Trigger
from jobyard.model.timestamps import SECOND, Micros, rfc3339
from jobyard.queue import policies
from jobyard.queue.enqueue import Enqueuer
from jobyard.store import Tx

log = logging.getLogger("jobyard.schedules")

# After a smaller jump back, it is enough to wait for the clock to catch up.
CLOCK_TOLERANCE = SECOND


def plan_due(tx: Tx, cluster: Cluster, me: Host, hosts: Sequence[Host], catalog: Catalog) -> list[QueuedRun]:
    due = [(cursor, catalog.jobs[cursor.job]) for cursor in tx.jobs.due(tx.now)]
    if not due:
        return []
    first_start = min(host.started_at for host in hosts if host is me or host.is_up(tx.now))
    up_since = max(cluster.paused_until, first_start)
    enqueuer = Enqueuer(tx, cluster, hosts, {job.id: job.spec for _, job in due})
    next_due: dict[str, Micros | None] = {}
    verbose = log.isEnabledFor(logging.DEBUG)
    for cursor, job in due:
        timetable = catalog.timetables[job.id]
        if timetable is None or cursor.next_due is None:
            continue
        plan = policies.plan(job.spec, timetable, job.stored.anchors, cursor.next_due, tx.now, up_since)
        is_tracked = job.id in catalog.graph.followers
        if plan.missed:
            enqueuer.add_missed(
                job.id, job.group, *plan.missed, "scheduling was down or paused", is_tracked=is_tracked
            )
        enqueuer.add(job.id, job.group, plan.run, Trigger.SCHEDULE, is_tracked=is_tracked)
        next_due[job.id] = plan.next_due
        if verbose:
            following = rfc3339(plan.next_due) if plan.next_due else "never"
            log.debug("%s is due at %s; next: %s", job.id, rfc3339(cursor.next_due), following)
    tx.jobs.advance_cursors(next_due, tx.now)
    return enqueuer.store()


def replan_after_clock_jump(
    tx: Tx, cluster: Cluster, hosts: Sequence[Host], catalog: Catalog, previous_now: Micros | None
) -> None:
    """Plans again if the clock went back. The runs' unique key stops a due time from running twice."""
    cursors = {cursor.job: cursor for cursor in tx.jobs.planned_after(tx.now + CLOCK_TOLERANCE)}
    jobs, rewound = [], []
    for job in tx.jobs.many(cursors):
        if catalog.jobs[job.id].started and (timetable := catalog.timetables[job.id]):
            anchors = policies.rewind(
                timetable, job.anchors, previous_now or cursors[job.id].planned_at, tx.now
            )
            jobs.append(replace(job, anchors=anchors, revision=tx.new_generation()))
            rewound.append(ScheduleCursor(job.id, timetable.next_after(tx.now, anchors), tx.now))
    if jobs:
        log.warning("the clock went back; %d jobs were planned again", len(jobs))
        tx.jobs.put(jobs)
        tx.jobs.put_cursors(rewound)
    tx.queue.bring_forward(tx.now, by=previous_now - tx.now if previous_now else 0)
    # Clamp start and pause times that are now in the future.
    for host in hosts:
        if host.started_at > tx.now:
            tx.hosts.update(host.id, started_at=tx.now)
    latest = previous_now or max((cursor.planned_at for cursor in cursors.values()), default=0)
    if tx.now < cluster.paused_until <= latest:
        tx.cluster.update(paused_until=tx.now)
