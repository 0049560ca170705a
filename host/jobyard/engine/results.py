"""Stores how runs ended, with the retries, alerts and `after` runs that this causes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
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
from jobyard.queue.cancellation import unretried_failures
from jobyard.queue.enqueue import Enqueuer
from jobyard.store import Topic, Tx
from jobyard.store.queries.jobs import ShardKey


class BadRelease(NamedTuple):
    """A release with `rollback_after`, on which a job's first runs have all failed."""

    plugin: str
    release: str
    job: str
    runs: int


@dataclass
class ResultRecorder:
    tx: Tx
    cluster: Cluster
    hosts: Sequence[Host]
    catalog: Catalog
    bad_releases: set[BadRelease] = field(default_factory=set)

    def record(self, results: Sequence[tuple[QueuedRun, RunResult]]) -> None:
        if not results:
            return
        tx, jobs = self.tx, self.catalog.jobs
        tx.queue.finish(result for _, result in results)
        tx.notify(Topic.RUNS)
        # If the job was deleted or moved meanwhile, only the result is stored.
        current = [(run, result) for run, result in results if self.catalog.is_current(run)]
        tx.jobs.put_states(
            {_shard_key(run): result.state for run, result in current if result.state is not None}
        )
        final = self._queue_retries([r for r in current if r[1].status is not Status.CANCELLED])
        cancelled = (run for run, result in current if result.status is Status.CANCELLED)
        alerts.record_results(tx, [*final, *unretried_failures(tx, cancelled)])
        tx.queue.release_held({run.job for run, _ in results}, tx.now)
        if self.catalog.followers:
            self._trigger_followers(final)
        for job, release in {(run.job, run.release) for run, result in current if result.status in FAILURES}:
            self._check_release(jobs[job], release)

    def _queue_retries(self, results: Sequence[tuple[QueuedRun, RunResult]]) -> list[FinalResult]:
        """Returns the results that will not be retried or ignored."""
        jobs, global_rules = self.catalog.jobs, self.catalog.ignore
        stored = self.tx.jobs.ignore_streaks(
            {run.job for run, _ in results if global_rules or jobs[run.job].spec.ignore}
        )
        streaks = dict(stored)
        final: list[FinalResult] = []
        retries: list[tuple[QueuedRun, Micros, bool]] = []
        for run, result in results:
            job = jobs[run.job]
            if result.status is Status.OK and not streaks:
                final.append(FinalResult(run, result))
                continue
            rule = policies.ignoring_rule(job.spec.ignore + global_rules, result)
            key = _shard_key(run)
            if rule or key in streaks:
                streaks[key] = streaks.get(key, 0) + 1 if rule else 0
            ignored = rule is not None and streaks[key] <= rule.times
            delay = policies.retry_delay(job.spec.retry, result.status, run.retries)
            if rule and ignored:
                delay = micros(rule.retry_after)
            if delay is not None and self._may_run_again(run, job):
                retries.append((run, delay, not ignored))
            elif not ignored:
                final.append(FinalResult(run, result))
        self.tx.jobs.put_ignore_streaks({key: n for key, n in streaks.items() if stored.get(key) != n})
        if retries:
            enqueuer = self._enqueuer([jobs[run.job] for run, _, _ in retries])
            for run, delay, counts in retries:
                enqueuer.add_retry(run, delay, counts=counts)
            enqueuer.store()
        return final

    def _may_run_again(self, run: QueuedRun, job: ResolvedJob) -> bool:
        wanted = job.started or run.trigger == Trigger.MANUAL
        return wanted and self.catalog.plugins[job.plugin].loaded and not self.tx.queue.was_cancelled(run.id)

    def _trigger_followers(self, final: Sequence[FinalResult]) -> None:
        followers = self.catalog.followers
        executions = {
            (run.job, run.scheduled_for, run.execution): run
            for run, result in final
            if run.job in followers and result.status in SUCCESSES and run.overrides is None
        }
        for run in filter(self._succeeded_everywhere, executions.values()):
            for job in followers[run.job]:
                if job.started and self._mark_upstream_done(job, run.job):
                    self.tx.jobs.clear_done([job.id])
                    enqueuer = self._enqueuer([job])
                    enqueuer.add(job.id, job.group, [run.scheduled_for], Trigger.AFTER)
                    enqueuer.store()

    def _succeeded_everywhere(self, run: QueuedRun) -> bool:
        if run.shards == 1 and not run.only_host:
            return True
        last_attempts = {(each.only_host, each.shard): each.status for each in self.tx.history.siblings(run)}
        return SUCCESSES.issuperset(last_attempts.values())

    def _mark_upstream_done(self, follower: ResolvedJob, upstream: str) -> bool:
        """Returns whether the follower can run now."""
        self.tx.jobs.mark_done(follower.id, upstream)
        done = self.tx.jobs.done_upstreams(follower.id)
        any_of = follower.spec.after_any
        return done.issuperset(follower.spec.after) and not (any_of and done.isdisjoint(any_of))

    def _check_release(self, job: ResolvedJob, release: str | None) -> None:
        plugin = self.catalog.plugins[job.plugin]
        if plugin.rollback_after and release == plugin.release:
            after = max(plugin.live_after_run, job.stored.created_after_run)
            first = self.tx.history.first_statuses(job.id, release, after, plugin.rollback_after)
            if len(first) == plugin.rollback_after and FAILURES.issuperset(first):
                self.bad_releases.add(BadRelease(plugin.name, release, job.id, len(first)))

    def _enqueuer(self, jobs: Sequence[ResolvedJob]) -> Enqueuer:
        return Enqueuer(self.tx, self.cluster, self.hosts, {job.id: job.spec for job in jobs})


def _shard_key(run: QueuedRun) -> ShardKey:
    return run.job, run.only_host, run.shard
