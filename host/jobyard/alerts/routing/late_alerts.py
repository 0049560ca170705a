"""Finds the jobs that are late, looking at each only when it could have become so."""

import logging
from collections.abc import Collection
from dataclasses import replace
from functools import partial

from jobyard.alerts.routing.router import AlertRouter, alert_router, late_matter, runs_matter
from jobyard.alerts.rules import expectations
from jobyard.alerts.rules.expectations import ABOUT_ACTIVE_RUNS, PATIENCE, JobActivity, Rule, RuleResult
from jobyard.model.alert import Alert, Event
from jobyard.model.cluster import Cluster
from jobyard.model.errors import Refused
from jobyard.model.job import Job, ResolvedJob, is_scheduled
from jobyard.model.job_health import Lateness
from jobyard.model.job_spec import read_spec
from jobyard.model.run_status import Status
from jobyard.model.timestamps import SECOND, Micros
from jobyard.store import Store, Topic, Tx
from jobyard.store.queries.run_activity import Activity

log = logging.getLogger("jobyard.alerts")

_AT_ONCE = 100
_SCAN_EVERY = 60 * SECOND
_SCAN_WHILE_LATE = 2 * SECOND
_SHORTEST_SCAN = SECOND // 2


def late_jobs(tx: Tx) -> dict[str, str]:
    """Why each job that is late now is so."""
    return {late.job: late.reason for late in tx.alerts.late()}


class LatenessWatch:
    """Every host has one. They agree, because each judges again inside the transaction that writes."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._began = store.now()
        self._start_over("")

    def _start_over(self, timezone: str) -> None:
        self._timezone = timezone
        self._generation = -1
        self._looked_at: Micros = 0
        self._look_at: dict[str, Micros] = {}
        self._soonest: Micros | None = None
        self._longest_runs: dict[str, Micros] = {}
        self._scan_at: Micros = 0

    def plan(self, tx: Tx) -> Micros:
        """Notes which jobs need a look, and returns when `act` next has something to do."""
        cluster = tx.cluster.get()
        if cluster.timezone != self._timezone or tx.now < self._looked_at - SECOND:
            self._start_over(cluster.timezone)
        self._looked_at = tx.now
        if cluster.generation != self._generation:
            self._read_jobs(tx)
            self._generation = cluster.generation
        for job in tx.alerts.to_recheck():
            self._look(job, tx.now)
        if tx.now >= self._scan_at:
            self._scan_runs(tx)
        return self._scan_at if self._soonest is None else min(self._scan_at, self._soonest)

    def _look(self, job: str, at: Micros) -> None:
        self._look_at[job] = min(at, self._look_at.get(job, at))
        self._soonest = at if self._soonest is None else min(at, self._soonest)

    def _read_jobs(self, tx: Tx) -> None:
        changed = tx.jobs.changed_since(self._generation)
        for late in tx.alerts.late(job.id for job in changed):
            self._look(late.job, tx.now)
        for job in changed:
            self._longest_runs.pop(job.id, None)
            # Most jobs expect nothing, and to read the keys of them all would slow each start.
            if is_scheduled(job) and job.spec and '"expect"' in job.spec:
                self._look(job.id, tx.now)
                if longest := expectations.longest_run(read_spec(job.spec)):
                    self._longest_runs[job.id] = longest
                    self._scan_at = tx.now

    def _scan_runs(self, tx: Tx) -> None:
        """A run that starts after this scan cannot be late before the next."""
        pause = min(self._longest_runs.values(), default=_SCAN_EVERY)
        self._scan_at = tx.now + max(min(pause, _SCAN_EVERY), _SHORTEST_SCAN)
        for job, activity in tx.alerts.runs.activity().items():
            if activity.running_since is not None:
                late_at = activity.running_since + self._longest_runs.get(job, PATIENCE)
                if late_at < self._scan_at:
                    self._look(job, late_at)
            waits = [at for at in (activity.queued_since, activity.held_since) if at is not None]
            if waits and min(waits) + PATIENCE < self._scan_at:
                self._look(job, min(waits) + PATIENCE)

    def act(self) -> None:
        now = self._store.now()
        if self._soonest is None or self._soonest > now:
            return
        due = [job for job, at in self._look_at.items() if at <= now][: 10 * _AT_ONCE]
        with self._store.read() as tx:
            changes, look_again = self._judge(tx, due)
        changed = list(changes)
        for start in range(0, len(changed), _AT_ONCE):
            with self._store.write() as tx, alert_router(tx) as post:
                changes, again = self._judge(tx, changed[start : start + _AT_ONCE])
                for job_id, late in changes.items():
                    _store_change(tx, post, job_id, late)
            look_again |= again
        for job in due:
            del self._look_at[job]
        self._look_at |= look_again
        self._soonest = min(self._look_at.values(), default=None)

    def _judge(self, tx: Tx, ids: Collection[str]) -> tuple[dict[str, Lateness | None], dict[str, Micros]]:
        """The jobs whose lateness is not as stored, and when each needs another look."""
        cluster = tx.cluster.get()
        jobs = {job.id: job for job in tx.jobs.many(ids)}
        stored = {late.job: late for late in tx.alerts.late(ids)}
        busy = tx.alerts.runs.activity()
        changes, look_again = {}, {}
        for job_id in ids:
            job, before = jobs.get(job_id), stored.get(job_id)
            verdicts = []
            if job and is_scheduled(job):
                verdicts = self._verdicts(tx, cluster, job, busy.get(job_id, Activity()), before)
            else:
                self._longest_runs.pop(job_id, None)
            late = _lateness(job_id, verdicts, before)
            if late != before:
                changes[job_id] = late
            times = [verdict.look_again for verdict in verdicts if verdict.look_again is not None]
            if late and late.rule in ABOUT_ACTIVE_RUNS:  # a run may end with no outcome, as by a cancel
                times.append(tx.now + _SCAN_WHILE_LATE * (1 + len(stored) // 20))
            if times:
                look_again[job_id] = min(times)
        return changes, look_again

    def _verdicts(
        self, tx: Tx, cluster: Cluster, job: Job, activity: Activity, before: Lateness | None
    ) -> list[RuleResult]:
        queued_since = activity.queued_since
        if activity.held_since is not None and activity.running_since is not None and queued_since is None:
            queued_since = max(activity.held_since, activity.running_since)
        if queued_since is not None and not (before and before.rule == Rule.QUEUED):
            # Time in which nothing could start, as the host was down or paused, is not time in the queue.
            queued_since = max(queued_since, self._began, cluster.paused_until)
        runs = tx.alerts.runs
        made_a_skip = partial(runs.skipped_after, job.id, activity.running or 0)
        conduct = JobActivity(
            partial(runs.last_success, job.id), made_a_skip, activity.running_since, queued_since
        )
        try:
            return list(expectations.judge(ResolvedJob.of(job), conduct, tx.now))
        except Refused as error:  # such as a kind of schedule that this host lacks
            log.error("cannot tell whether %s is late: %s", job.id, error)
            return []


def _lateness(job: str, verdicts: Collection[RuleResult], before: Lateness | None) -> Lateness | None:
    """While the rule that was reported stays broken, others that break are not news."""
    broken = [Lateness(job, verdict.rule, verdict.broken) for verdict in verdicts if verdict.broken]
    same = [late for late in broken if before and late.rule == before.rule]
    return next(iter(same or broken), None)


def _store_change(tx: Tx, post: AlertRouter, job_id: str, late: Lateness | None) -> None:
    job, matter = tx.jobs.get(job_id), late_matter(job_id)
    tx.notify(Topic.CHANGES)
    if job and late:
        tx.alerts.put_late(late)
        run = tx.alerts.runs.activity_of(job_id).running if late.rule in ABOUT_ACTIVE_RUNS else None
        post.tell(
            matter, Alert(Event.LATE, late.reason, tx.now, job=job_id, group=job.group, run=run), late.rule
        )
        return
    tx.alerts.delete_late(job_id)
    # A job that was stopped has not recovered, nor has one whose long run ended in a failure.
    silent = _told_of_failure(tx, post, job_id) if is_scheduled(job) else set(post.listeners)
    for notifier, memory in list(post.memories(matter).items()):
        if notifier in silent:
            post.remember(replace(memory, signature="", flapping=False, held=False, due_at=None))
    if job:
        post.tell(matter, Alert(Event.RECOVERY, "it is no longer late", tx.now, job=job_id, group=job.group))


def _told_of_failure(tx: Tx, post: AlertRouter, job: str) -> set[str]:
    failing = [each for each in tx.alerts.standings([job]) if each.lead.status != Status.WARNING]
    memories = [m for each in failing for m in post.memories(runs_matter(job, each.only_host)).values()]
    return {memory.notifier for memory in memories if memory.signature}
