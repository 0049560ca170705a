"""Putting runs into the queue."""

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
from jobyard.queue.policies import MOST_CAUGHT_UP, OverlapAction, overlap_action
from jobyard.store import Topic, Tx


class Enqueuer:
    """Collects new runs for some jobs, by their overlap rules, and stores them all at once.

    Each run takes the turn after its job's last, and runs are served by turn. So a job with a long
    backlog gets one run in for each run of every other job.
    """

    def __init__(self, tx: Tx, cluster: Cluster, hosts: Sequence[Host], specs: Mapping[str, JobSpec]) -> None:
        self._tx = tx
        self._served = cluster.queue_position
        self._hosts = hosts
        self._specs = specs
        self._last_id = tx.queue.last_id()
        self._turns = tx.queue.last_turns(specs)
        self._active: dict[str, dict[str, list[QueuedRun]]] = defaultdict(lambda: defaultdict(list))
        for ticket in tx.queue.of_jobs(job for job in self._turns if specs[job].overlap != "allow"):
            self._active[ticket.job][ticket.only_host].append(ticket)
        self._new: list[QueuedRun] = []
        self._unrun: list[RunResult] = []
        self._replaced: dict[int, list[QueuedRun]] = {}

    def blocker(self, job: str) -> QueuedRun | None:
        """The run because of which a new one would be skipped everywhere, if there is one."""
        spec = self._specs[job]
        lanes = [self._earlier(job, lane) for lane in self._lanes(spec)]
        return (
            lanes[0][0] if all(_admission(spec, earlier) is OverlapAction.SKIP for earlier in lanes) else None
        )

    def add(
        self, job: str, group: str, times: Sequence[Micros], trigger: Trigger, overrides: str | None = None
    ) -> None:
        spec = self._specs[job]
        lanes = self._lanes(spec)
        # Times that fall due together did not find each other running, so they run one after another.
        # With missed = "all", that goes for the times that a job ahead of this one catches up, too.
        in_series = set(lanes) if spec.missed == "all" and len(times) > 1 else set()
        if spec.missed == "all" and trigger is Trigger.AFTER:
            in_series = {lane for lane in lanes if len(self._earlier(job, lane)) < MOST_CAUGHT_UP}
        for time in times:
            execution = 0 if trigger is Trigger.SCHEDULE else self._last_id + 1
            for lane in lanes:
                earlier = self._earlier(job, lane)
                admission = _admission(spec, earlier, catching_up=lane in in_series)
                for shard in range(1 if admission is OverlapAction.SKIP else spec.shards):
                    self._last_id += 1
                    ticket = QueuedRun(
                        self._last_id,
                        job,
                        group,
                        time,
                        trigger=trigger.value,
                        execution=execution,
                        only_host=lane,
                        shard=shard,
                        shards=spec.shards,
                        overrides=overrides,
                    )
                    if admission is OverlapAction.SKIP:
                        self._leave_unrun(ticket, f"skipped: run {earlier[0].id} has not ended yet")
                        continue
                    if admission is OverlapAction.REPLACE and shard == 0:
                        self._replaced[ticket.id] = earlier.copy()
                    self._queue(ticket, self._tx.now if admission is OverlapAction.START else None)
                    self._active[job][lane].append(ticket)
                    in_series.add(lane)

    def add_missed(self, job: str, group: str, first: Micros, last: Micros, why: str) -> None:
        """One row stands for them all. It holds no due time's key, as the clock may yet prove wrong."""
        self._last_id += 1
        span = {"from": rfc3339(first), "to": rfc3339(last)}
        which = (
            "its time"
            if first == last
            else f"every time from {_to_the_second(first)} to {_to_the_second(last)}"
        )
        ticket = QueuedRun(self._last_id, job, group, first, execution=self._last_id)
        self._leave_unrun(ticket, f"missed {which}: {why}", json.dumps(span))

    def add_retry(self, failed: QueuedRun, delay: Micros, *, counts: bool) -> None:
        self._last_id += 1
        again = replace(failed, id=self._last_id, attempt=failed.attempt + 1, retries=failed.retries + counts)
        again.host_id = again.host = again.release = again.offered_to = again.offered_at = None
        self._queue(again, self._tx.now + delay)
        self._active[again.job][again.only_host].append(again)

    def store(self) -> list[QueuedRun]:
        """Returns the runs that were added."""
        if not self._new:
            return []
        added = self._tx.queue.add(self._new)
        self._tx.queue.finish(self._unrun)
        for ticket in added if self._replaced else ():
            cancel(self._tx, self._replaced.get(ticket.id, ()), f"replaced by run {ticket.id}")
        if len(added) < len(self._new):  # some may be held behind a time that has run already
            self._tx.queue.release_held({ticket.job for ticket in self._new}, self._tx.now)
        self._tx.notify(Topic.RUNS)
        return added

    def _earlier(self, job: str, lane: str) -> list[QueuedRun]:
        """After a change of `hosts`, runs that are bound to a host and runs that are not overlap each other."""
        lanes = self._active[job]
        others = [tickets for other, tickets in lanes.items() if bool(other) != bool(lane)]
        return [*chain(*others), *lanes[lane]] if others else lanes[lane]

    def _lanes(self, spec: JobSpec) -> list[str]:
        if spec.hosts == "any":
            return [""]
        # Whatever its lease says: after an outage all have run out, and a dead host's runs are skipped later.
        hosts = [host for host in self._hosts if host.state == HostState.LIVE]
        return [host.name for host in hosts if spec.labels.issubset(host.labels)] or [""]

    def _queue(self, ticket: QueuedRun, not_before: Micros | None) -> None:
        ticket.not_before = not_before
        ticket.queue_position = self._turns[ticket.job] = (
            max(self._served, self._turns.get(ticket.job, 0)) + 1
        )
        self._new.append(ticket)

    def _leave_unrun(self, ticket: QueuedRun, message: str, value: str | None = None) -> None:
        self._new.append(ticket)
        self._unrun.append(RunResult(ticket.id, Status.SKIPPED, self._tx.now, message=message, value=value))


def _to_the_second(instant: Micros) -> str:
    return f"{to_datetime(instant):%Y-%m-%d %H:%M:%S} UTC"


def _admission(spec: JobSpec, earlier: Sequence[QueuedRun], *, catching_up: bool = False) -> OverlapAction:
    if not earlier:
        return OverlapAction.START
    waiting = any(ticket.not_before is None for ticket in reversed(earlier))
    return overlap_action(spec, busy=True, waiting=waiting, catching_up=catching_up)
