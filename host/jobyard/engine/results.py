"""Stores how runs ended, with the retries, alerts and `after` runs that this causes."""

from collections.abc import Sequence
from typing import NamedTuple

from jobyard import alerts
from jobyard.engine.catalog import Catalog
from jobyard.model.cluster import Cluster, Host
from jobyard.model.job import ResolvedJob
from jobyard.model.run import FinalResult, QueuedRun, Trigger
from jobyard.model.run_status import FAILURES, SUCCESSES, Status
from jobyard.model.timestamps import Micros, micros
from jobyard.model.worker_events import RunResult
from jobyard.queue import policies
from jobyard.queue.cancellation import failures_left_standing
from jobyard.queue.enqueue import Enqueuer
from jobyard.store import Topic, Tx
from jobyard.store.queries.jobs import ShardKey


class BadRelease(NamedTuple):
    """A release that asked to be rolled back if a job's first runs on it all failed, as they have."""

    plugin: str
    release: str
    job: str
    runs: int


class ResultRecorder:
    def __init__(self, tx: Tx, cluster: Cluster, hosts: Sequence[Host], catalog: Catalog) -> None:
        self._tx = tx
        self._cluster = cluster
        self._hosts = hosts
        self._catalog = catalog
        self.bad_releases: set[BadRelease] = set()

    def record(self, results: Sequence[tuple[QueuedRun, RunResult]]) -> None:
        if not results:
            return
        tx, jobs = self._tx, self._catalog.jobs
        tx.queue.finish(ended for _, ended in results)
        tx.notify(Topic.RUNS)
        # A job that has been deleted or moved meanwhile keeps only the row.
        current = [
            (run, ended) for run, ended in results if run.job in jobs and jobs[run.job].group == run.group
        ]
        tx.jobs.put_states({_lane(run): ended.state for run, ended in current if ended.state is not None})
        outcomes = self._retry_or_conclude([r for r in current if r[1].status is not Status.CANCELLED])
        cancelled = (run for run, ended in current if ended.status is Status.CANCELLED)
        alerts.record_results(tx, [*outcomes, *failures_left_standing(tx, cancelled)])
        tx.queue.release_held({run.job for run, _ in results}, tx.now)
        if self._catalog.followers:
            self._set_off_followers(outcomes)
        for job, release in {(run.job, run.release) for run, ended in current if ended.status in FAILURES}:
            self._judge_release(jobs[job], release)

    def _retry_or_conclude(self, results: Sequence[tuple[QueuedRun, RunResult]]) -> list[FinalResult]:
        """Returns those that are the last word."""
        jobs, for_all = self._catalog.jobs, self._catalog.ignore
        known = self._tx.jobs.ignore_streaks(
            {run.job for run, _ in results if for_all or jobs[run.job].spec.ignore}
        )
        streaks = dict(known)
        outcomes: list[FinalResult] = []
        retries: list[tuple[QueuedRun, Micros, bool]] = []
        for run, ended in results:
            entry = jobs[run.job]
            if ended.status is Status.OK and not streaks:
                outcomes.append(FinalResult(run, ended))
                continue
            rule = policies.ignoring_rule(entry.spec.ignore + for_all, ended)
            if rule or _lane(run) in streaks:
                streaks[_lane(run)] = streaks.get(_lane(run), 0) + 1 if rule else 0
            ignored = rule is not None and streaks[_lane(run)] <= rule.times
            delay = policies.retry_delay(entry.spec.retry, ended.status, run.retries)
            if rule and ignored:
                delay = micros(rule.retry_after)
            if delay is not None and self._may_run_again(run, entry):
                retries.append((run, delay, not ignored))
            elif not ignored:
                outcomes.append(FinalResult(run, ended))
        self._tx.jobs.put_ignore_streaks({lane: n for lane, n in streaks.items() if known.get(lane) != n})
        if retries:
            admissions = self._admissions([jobs[run.job] for run, _, _ in retries])
            for run, delay, counts in retries:
                admissions.add_retry(run, delay, counts=counts)
            admissions.store()
        return outcomes

    def _may_run_again(self, run: QueuedRun, entry: ResolvedJob) -> bool:
        wanted = entry.started or run.trigger == Trigger.MANUAL
        return (
            wanted and self._catalog.plugins[entry.plugin].loaded and not self._tx.queue.was_cancelled(run.id)
        )

    def _set_off_followers(self, outcomes: Sequence[FinalResult]) -> None:
        followers = self._catalog.followers
        executions = {
            (run.job, run.scheduled_for, run.execution): run
            for run, ended in outcomes
            if run.job in followers and ended.status in SUCCESSES and run.overrides is None
        }
        for run in filter(self._succeeded_everywhere, executions.values()):
            for entry in followers[run.job]:
                if entry.started and self._was_last_awaited(entry, run.job):
                    self._tx.jobs.clear_marks([entry.id])
                    admissions = self._admissions([entry])
                    admissions.add(entry.id, entry.group, [run.scheduled_for], Trigger.AFTER)
                    admissions.store()

    def _succeeded_everywhere(self, run: QueuedRun) -> bool:
        if run.shards == 1 and not run.only_host:
            return True
        last_attempts = {(each.only_host, each.shard): each.status for each in self._tx.history.siblings(run)}
        return SUCCESSES.issuperset(last_attempts.values())

    def _was_last_awaited(self, follower: ResolvedJob, upstream: str) -> bool:
        self._tx.jobs.mark_done(follower.id, upstream)
        done = self._tx.jobs.done_upstreams(follower.id)
        any_of = follower.spec.after_any
        return done.issuperset(follower.spec.after) and not (any_of and done.isdisjoint(any_of))

    def _judge_release(self, entry: ResolvedJob, release: str | None) -> None:
        plugin = self._catalog.plugins[entry.plugin]
        if plugin.rollback_after and release == plugin.release:
            first = self._tx.history.first_statuses(
                entry.id, release, plugin.live_after_run, plugin.rollback_after
            )
            if len(first) == plugin.rollback_after and FAILURES.issuperset(first):
                self.bad_releases.add(BadRelease(plugin.name, release, entry.id, len(first)))

    def _admissions(self, entries: Sequence[ResolvedJob]) -> Enqueuer:
        return Enqueuer(self._tx, self._cluster, self._hosts, {entry.id: entry.spec for entry in entries})


def _lane(run: QueuedRun) -> ShardKey:
    return run.job, run.only_host, run.shard
