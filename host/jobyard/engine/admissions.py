"""Putting runs into the queue, and taking them out before their time."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from jobyard.engine.policies import Admission, admit
from jobyard.model.instants import Micros, rfc3339, to_datetime
from jobyard.model.job import JobSpec
from jobyard.model.records import Cluster, Host, HostState, Ticket, Trigger
from jobyard.model.status import Status
from jobyard.model.work import Ended
from jobyard.store import Topic, Tx


class Admissions:
    """Collects new runs for some jobs, by their overlap rules, and stores them all at once.

    Each run takes the turn after its job's last, and runs are served by turn. So a job with a long
    backlog gets one run in for each run of every other job.
    """

    def __init__(self, tx: Tx, cluster: Cluster, hosts: Sequence[Host], specs: Mapping[str, JobSpec]) -> None:
        self._tx = tx
        self._served = cluster.turn
        self._hosts = hosts
        self._specs = specs
        self._last_id = tx.queue.last_id()
        self._turns = tx.queue.last_turns(specs)
        self._active: dict[tuple[str, str], list[Ticket]] = {}
        for ticket in tx.queue.of_jobs(job for job in self._turns if specs[job].overlap != "allow"):
            self._active.setdefault((ticket.job, ticket.only_host), []).append(ticket)
        self._new: list[Ticket] = []
        self._unrun: list[Ended] = []
        self._replaced: dict[int, list[Ticket]] = {}

    def blocker(self, job: str) -> Ticket | None:
        """The run because of which a new one would be skipped everywhere, if there is one."""
        spec = self._specs[job]
        lanes = [self._active.get((job, lane), []) for lane in self._lanes(spec)]
        return lanes[0][0] if all(_admission(spec, earlier) is Admission.SKIP for earlier in lanes) else None

    def add(
        self, job: str, group: str, times: Sequence[Micros], trigger: Trigger, overrides: str | None = None
    ) -> None:
        spec = self._specs[job]
        lanes = self._lanes(spec)
        # Times that fall due together did not find each other running, so they run one after another.
        in_series = {lane for lane in lanes if len(times) > 1 and spec.missed == "all"}
        for time in times:
            occasion = 0 if trigger is Trigger.SCHEDULE else self._last_id + 1
            for lane in lanes:
                earlier = self._active.setdefault((job, lane), [])
                admission = _admission(spec, earlier, catching_up=lane in in_series)
                for shard in range(1 if admission is Admission.SKIP else spec.shards):
                    self._last_id += 1
                    ticket = Ticket(self._last_id, job, group, time, trigger.value, occasion, lane, shard)
                    ticket.shards, ticket.overrides = spec.shards, overrides
                    if admission is Admission.SKIP:
                        self._leave_unrun(ticket, f"skipped: run {earlier[0].id} has not ended yet")
                        continue
                    if admission is Admission.REPLACE and shard == 0:
                        self._replaced[ticket.id] = earlier.copy()
                    self._queue(ticket, self._tx.now if admission is Admission.START else None)
                    earlier.append(ticket)
                    in_series.add(lane)

    def add_missed(self, job: str, group: str, first: Micros, last: Micros) -> None:
        """One row stands for them all. It holds no due time's key, as the clock may yet prove wrong."""
        self._last_id += 1
        span = {"from": rfc3339(first), "to": rfc3339(last)}
        which = (
            "its time"
            if first == last
            else f"every time from {_to_the_second(first)} to {_to_the_second(last)}"
        )
        ticket = Ticket(self._last_id, job, group, first, occasion=self._last_id)
        self._leave_unrun(ticket, f"missed {which}: scheduling was down or paused", json.dumps(span))

    def add_retry(self, failed: Ticket, delay: Micros, *, counts: bool) -> None:
        self._last_id += 1
        again = replace(failed, id=self._last_id, attempt=failed.attempt + 1, retries=failed.retries + counts)
        again.host_id = again.host = again.release = again.offered_to = again.offered_at = None
        self._queue(again, self._tx.now + delay)
        self._active.setdefault((again.job, again.only_host), []).append(again)

    def store(self) -> list[Ticket]:
        """Returns the runs that were added."""
        if not self._new:
            return []
        added = self._tx.queue.add(self._new)
        self._tx.queue.finish(self._unrun)
        for ticket in added if self._replaced else ():
            cancel(self._tx, self._replaced.get(ticket.id, ()), f"replaced by run {ticket.id}")
        self._tx.announce(Topic.RUNS)
        return added

    def _lanes(self, spec: JobSpec) -> list[str]:
        if spec.hosts == "any":
            return [""]
        hosts = [h for h in self._hosts if h.state == HostState.LIVE and h.is_up(self._tx.now)]
        return [host.name for host in hosts if spec.labels.issubset(host.labels)] or [""]

    def _queue(self, ticket: Ticket, not_before: Micros | None) -> None:
        ticket.not_before = not_before
        ticket.turn = self._turns[ticket.job] = max(self._served, self._turns.get(ticket.job, 0)) + 1
        self._new.append(ticket)

    def _leave_unrun(self, ticket: Ticket, message: str, value: str | None = None) -> None:
        self._new.append(ticket)
        self._unrun.append(Ended(ticket.id, Status.SKIPPED, self._tx.now, message=message, value=value))


def _to_the_second(instant: Micros) -> str:
    return f"{to_datetime(instant):%Y-%m-%d %H:%M:%S} UTC"


def _admission(spec: JobSpec, earlier: Sequence[Ticket], *, catching_up: bool = False) -> Admission:
    if not earlier:
        return Admission.START
    waiting = any(ticket.not_before is None for ticket in reversed(earlier))
    return admit(spec, busy=True, waiting=waiting, catching_up=catching_up)


def cancel(tx: Tx, tickets: Iterable[Ticket], reason: str, status: Status = Status.CANCELLED) -> None:
    """Those that wait end here and now. The others are ended by their hosts."""
    tickets = list(tickets)
    if not tickets:
        return
    waiting = [ticket for ticket in tickets if ticket.host_id is None]
    tx.queue.finish(Ended(ticket.id, status, tx.now, message=reason) for ticket in waiting)
    tx.queue.request_cancel((ticket.id for ticket in tickets if ticket.host_id is not None), reason)
    release_held(tx, {ticket.job for ticket in waiting})
    tx.announce(Topic.WORK, Topic.RUNS)


def release_held(tx: Tx, jobs: Collection[str]) -> None:
    """Lets the next occasion of each of these jobs go, if none is ahead of it any more."""
    lanes: dict[tuple[str, str], list[Ticket]] = {}
    for ticket in tx.queue.of_jobs(tx.queue.jobs_with_held_runs().intersection(jobs)):
        lanes.setdefault((ticket.job, ticket.only_host), []).append(ticket)
    for tickets in lanes.values():
        if all(ticket.not_before is None for ticket in tickets):
            first = tickets[0].scheduled_for, tickets[0].occasion
            tx.queue.open((t.id for t in tickets if (t.scheduled_for, t.occasion) == first), tx.now)
