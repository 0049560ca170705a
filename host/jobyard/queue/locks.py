"""Decides which runs `locks` and `max_runs` let start, and says what the others wait for."""

import heapq
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from jobyard.model.alert import name_some
from jobyard.model.cluster import Cluster
from jobyard.model.job import ResolvedJob
from jobyard.model.names import lock_id
from jobyard.model.run import QueuedRun
from jobyard.model.timestamps import Micros
from jobyard.queue.lock_table import Demand, LockTable
from jobyard.store import Tx


def demand_of(job: ResolvedJob) -> Demand:
    return Demand(
        job.id, tuple(lock_id(job.group, name) for name in sorted(job.spec.locks)), job.spec.max_runs
    )


class LockQueue:
    """Lives for one transaction. The holders are the claimed runs, so a lock is free however its run ends."""

    def __init__(self, tx: Tx, cluster: Cluster) -> None:
        self._tx = tx
        self._is_paused = cluster.paused_until > tx.now
        self._table = LockTable(cluster.lock_sizes)
        self._owners: dict[int, tuple[str, str]] = {}  # the job and group of each run in the table
        waiting = tx.locks.waiting_jobs(tx.now)
        self._first_runs = {
            each.job: (each.since, each.first_run) for each in waiting if each.since <= tx.now
        }
        self.next_ready = min((each.next_ready for each in waiting if each.next_ready), default=None)
        for holder in tx.locks.holders() if self._first_runs else ():
            self._owners[holder.id] = holder.job, holder.group
            self._table.add_holder(
                holder.id, holder.job if holder.is_of_current_job else None, (holder.locks or "").split()
            )

    @property
    def jobs(self) -> Collection[str]:
        """Those that have a run whose time has come."""
        return self._first_runs.keys()

    def admit(
        self, jobs: Iterable[ResolvedJob], able_hosts: Callable[[ResolvedJob], Collection[str]], limit: int
    ) -> list[QueuedRun]:
        """The runs that may start, at most `limit` of each job. One that no host can take holds up no other."""
        by_id = {job.id: job for job in jobs}
        # A job's runs are read when its first one's turn comes. By then most jobs have no room.
        line: list[tuple[Micros, int, str, QueuedRun | None]] = [
            (*self._first_runs[job], job, None) for job in by_id
        ]
        heapq.heapify(line)
        admitted = []
        while line:
            *_, job_id, run = heapq.heappop(line)
            demand = demand_of(job := by_id[job_id])
            if run is not None:
                self._owners[run.id] = run.job, run.group
                if self._table.add_waiter(run.id, demand):
                    run.locks = " ".join(demand.locks) or None
                    admitted.append(run)
            elif (room := self._table.room(demand)) and (hosts := able_hosts(job)):
                now = self._tx.now
                for each in self._tx.locks.waiters(
                    job_id, now, min(room, limit), hosts=hosts, only_manual=self._is_paused
                ):
                    heapq.heappush(line, (each.not_before or 0, each.id, job_id, each))
        return admitted

    def reason(self, run: int, job: ResolvedJob) -> str | None:
        """After `admit`: why this run was not admitted."""
        table, demand = self._table, demand_of(job)
        running = table.job_holders[job.id]
        if demand.max_runs and len(running) >= demand.max_runs:
            return f"waiting: max_runs = {demand.max_runs} is reached, by {self._name(running, job)}"
        if locks := list(self._lock_reasons(run, demand, job)):
            return f"waiting for {'; and '.join(locks)}"
        ahead = _before(run, table.job_waiters[job.id])
        if demand.max_runs and len(running) + len(ahead) >= demand.max_runs:
            return f"waiting: max_runs = {demand.max_runs}, and ahead of it: {self._name(ahead, job)}"
        return None

    def _lock_reasons(self, run: int, demand: Demand, job: ResolvedJob) -> Iterator[str]:
        for name, lock in zip(sorted(job.spec.locks), demand.locks, strict=True):
            holders, size = self._table.holders[lock], self._table.size(lock)
            ahead = _before(run, self._table.waiters[lock])[: max(0, size - len(holders))]
            if len(holders) + len(ahead) >= size:
                parts = [f"held by {self._name(holders, job)}"] if holders else []
                parts += [f"behind {self._name(ahead, job)}"] if ahead else []
                yield f"the lock {name}, {' and '.join(parts)}"

    def _name(self, runs: Sequence[int], asking: ResolvedJob) -> str:
        """A holder's job may have moved to another group, and is then not named."""
        owners = ((run, *self._owners[run]) for run in sorted(runs))
        return name_some(
            [f"run {run}" + (f" ({job})" if group == asking.group else "") for run, job, group in owners]
        )


def _before(run: int, line: list[int]) -> list[int]:
    return line[: line.index(run)] if run in line else line
