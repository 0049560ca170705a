"""Adds runs to the queue."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain

from jobyard.model.cluster import Cluster, Host, HostState
from jobyard.model.job_spec import JobSpec
from jobyard.model.run import QueuedRun, Trigger
from jobyard.model.run_status import Status
from jobyard.model.timestamps import Micros, rfc3339, to_datetime
from jobyard.model.worker_events import RunResult
from jobyard.queue.cancellation import cancel
from jobyard.queue.policies import MAX_CATCH_UP, OverlapAction, overlap_action
from jobyard.store import Topic, Tx


class Enqueuer:
    """Collects new runs for some jobs, by their overlap rules, and stores them all at once.

    A run's queue position follows its own job's last, so a long backlog cannot starve other jobs.
    """

    def __init__(self, tx: Tx, cluster: Cluster, hosts: Sequence[Host], specs: Mapping[str, JobSpec]) -> None:
        self._tx = tx
        self._base_position = cluster.queue_position
        self._hosts = hosts
        self._specs = specs
        self._last_id = tx.queue.last_id()
        self._positions = tx.queue.last_positions(specs)
        self._active: dict[str, dict[str, list[QueuedRun]]] = defaultdict(lambda: defaultdict(list))
        for run in tx.queue.of_jobs(job for job in self._positions if specs[job].overlap != "allow"):
            self._active[run.job][run.only_host].append(run)
        self._new: list[QueuedRun] = []
        self._skipped: list[RunResult] = []
        self._replaced: dict[int, list[QueuedRun]] = {}

    def blocking_run(self, job: str) -> QueuedRun | None:
        """The earlier run that would make a new one be skipped on every host, if any."""
        spec = self._specs[job]
        by_host = [self._earlier(job, host) for host in self._target_hosts(spec)]
        is_blocked = all(overlap_action(spec, earlier) is OverlapAction.SKIP for earlier in by_host)
        return by_host[0][0] if is_blocked else None

    def add(
        self, job: str, group: str, times: Sequence[Micros], trigger: Trigger, overrides: str | None = None
    ) -> None:
        spec = self._specs[job]
        hosts = self._target_hosts(spec)
        # Times that fall due together do not count as overlapping: they run one after another.
        # With missed = "all", so do the times that an upstream job catches up.
        in_series = set(hosts) if spec.missed == "all" and len(times) > 1 else set()
        if spec.missed == "all" and trigger is Trigger.AFTER:
            in_series = {host for host in hosts if len(self._earlier(job, host)) < MAX_CATCH_UP}
        for time in times:
            execution = 0 if trigger is Trigger.SCHEDULE else self._last_id + 1
            for host in hosts:
                earlier = self._earlier(job, host)
                action = overlap_action(spec, earlier, catching_up=host in in_series)
                for shard in range(1 if action is OverlapAction.SKIP else spec.shards):
                    self._last_id += 1
                    run = QueuedRun(
                        self._last_id,
                        job,
                        group,
                        time,
                        trigger=trigger.value,
                        execution=execution,
                        only_host=host,
                        shard=shard,
                        shards=spec.shards,
                        overrides=overrides,
                    )
                    if action is OverlapAction.SKIP:
                        self._skip(run, f"skipped: run {earlier[0].id} has not ended yet")
                        continue
                    if action is OverlapAction.REPLACE and shard == 0:
                        self._replaced[run.id] = earlier.copy()
                    self._queue(run, self._tx.now if action is OverlapAction.START else None)
                    self._active[job][host].append(run)
                    in_series.add(host)

    def add_missed(self, job: str, group: str, first: Micros, last: Micros, reason: str) -> None:
        """Adds one row for all of them. It takes no due time's key, because the clock may be wrong."""
        self._last_id += 1
        span = {"from": rfc3339(first), "to": rfc3339(last)}
        which = "its time"
        if first != last:
            which = f"every time from {_format_time(first)} to {_format_time(last)}"
        run = QueuedRun(self._last_id, job, group, first, execution=self._last_id)
        self._skip(run, f"missed {which}: {reason}", json.dumps(span))

    def add_retry(self, failed: QueuedRun, delay: Micros, *, counts: bool) -> None:
        self._last_id += 1
        retry = replace(failed, id=self._last_id, attempt=failed.attempt + 1, retries=failed.retries + counts)
        retry.host_id = retry.host = retry.release = retry.offered_to = retry.offered_at = None
        self._queue(retry, self._tx.now + delay)
        self._active[retry.job][retry.only_host].append(retry)

    def store(self) -> list[QueuedRun]:
        """Returns the runs that were added."""
        if not self._new:
            return []
        added = self._tx.queue.add(self._new)
        self._tx.queue.finish(self._skipped)
        for run in added if self._replaced else ():
            cancel(self._tx, self._replaced.get(run.id, ()), f"replaced by run {run.id}")
        if len(added) < len(self._new):  # some may be held behind a time that has run already
            self._tx.queue.release_held({run.job for run in self._new}, self._tx.now)
        self._tx.notify(Topic.RUNS)
        return added

    def _earlier(self, job: str, host: str) -> list[QueuedRun]:
        """After a change of `hosts`, runs that are bound to a host and runs that are not overlap each other."""
        by_host = self._active[job]
        others = [runs for other, runs in by_host.items() if bool(other) != bool(host)]
        return [*chain(*others), *by_host[host]] if others else by_host[host]

    def _target_hosts(self, spec: JobSpec) -> list[str]:
        if spec.hosts == "any":
            return [""]
        # Leases are ignored: after an outage all have expired. A dead host's runs are skipped later.
        hosts = [host for host in self._hosts if host.state == HostState.LIVE]
        return [host.name for host in hosts if spec.labels.issubset(host.labels)] or [""]

    def _queue(self, run: QueuedRun, not_before: Micros | None) -> None:
        run.not_before = not_before
        previous = max(self._base_position, self._positions.get(run.job, 0))
        run.queue_position = self._positions[run.job] = previous + 1
        self._new.append(run)

    def _skip(self, run: QueuedRun, message: str, value: str | None = None) -> None:
        self._new.append(run)
        self._skipped.append(RunResult(run.id, Status.SKIPPED, self._tx.now, message=message, value=value))


def _format_time(instant: Micros) -> str:
    return f"{to_datetime(instant):%Y-%m-%d %H:%M:%S} UTC"
