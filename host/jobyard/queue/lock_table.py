"""Who holds each lock and who waits for it, and so which run may start. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from jobyard.model.job_spec import MAX_AT_ONCE


class Demand(NamedTuple):
    """What each run of a job needs."""

    job: str
    locks: tuple[str, ...]  # their ids
    max_runs: int | None


class LockTable:
    """Add the holders, and then the waiters in the order in which they came.

    A run takes all its locks or none, so there is no deadlock. One that must wait reserves a place in each of
    them, so later runs cannot starve it.
    """

    def __init__(self, sizes: Mapping[str, int]) -> None:
        self._sizes = sizes
        # Run ids, by lock and by job.
        self.holders: defaultdict[str, list[int]] = defaultdict(list)
        self.waiters: defaultdict[str, list[int]] = defaultdict(list)
        self.job_holders: defaultdict[str, list[int]] = defaultdict(list)
        self.job_waiters: defaultdict[str, list[int]] = defaultdict(list)

    def size(self, lock: str) -> int:
        return self._sizes.get(lock, 1)

    def add_holder(self, run: int, job: str | None, locks: Iterable[str]) -> None:
        """`job` is None if it was deleted."""
        if job is not None:
            self.job_holders[job].append(run)
        for lock in locks:
            self.holders[lock].append(run)

    def room(self, demand: Demand) -> int:
        """How many more runs of this job can start, or reserve a place.

        A job reserves no more places than it could use at once, which leaves the rest to other jobs.
        """
        if demand.locks and not any(map(self._has_place, demand.locks)):
            return 0
        by_job = demand.max_runs - len(self.job_holders[demand.job]) if demand.max_runs else MAX_AT_ONCE
        return max(0, min([by_job, *map(self.size, demand.locks)]) - len(self.job_waiters[demand.job]))

    def add_waiter(self, run: int, demand: Demand) -> bool:
        """Returns whether it may start."""
        if not self.room(demand):
            return False
        may_start = all(map(self._has_place, demand.locks))
        self.job_waiters[demand.job].append(run)
        for lock in demand.locks:
            self.waiters[lock].append(run)
        return may_start

    def _has_place(self, lock: str) -> bool:
        return len(self.holders[lock]) + len(self.waiters[lock]) < self.size(lock)
