"""The pools of one release in one group, and which of them each job uses.

Jobs share a pool unless their `env` differs, or one of them has been seen to leave its mark on a worker.
"""

from collections import deque
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from typing import NamedTuple

from jobyard.model.timestamps import wall_clock
from jobyard.model.worker_events import RetiredWorker
from jobyard.model.worker_request import JobNeeds, PoolSpec, RunRequest
from jobyard.workers.event_loop import log
from jobyard.workers.fleet_context import FleetContext
from jobyard.workers.pools.pool import Pool
from jobyard.workers.process.handshake import plugin_of
from jobyard.workers.process.worker import Phase, Worker
from jobyard_runner.protocol import Reuse

_RETIREMENTS_KEPT = 5


class Sharing(NamedTuple):
    """What the runs of one pool have in common."""

    env: frozenset[tuple[str, str]]
    fresh: bool
    job_class: str = ""  # if the pool is for one class only
    job: str = ""  # or for one job

    @classmethod
    def of(cls, needs: JobNeeds | RunRequest) -> "Sharing":
        return cls(frozenset(needs.env.items()), needs.fresh)


class PoolSet:
    def __init__(
        self,
        spec: PoolSpec,
        context: FleetContext,
        on_opened: Callable[[Pool], None],
        on_changed: Callable[[Pool], None],
    ) -> None:
        self.pools: dict[Sharing, Pool] = {}
        self.retirements: deque[RetiredWorker] = deque(maxlen=_RETIREMENTS_KEPT)
        self._spec, self._context = spec, context
        self._on_opened, self._on_changed = on_opened, on_changed
        self._reserved_jobs: set[str] = set()
        self._reserved_classes: set[str] = set()
        # By job: its class, `fresh`, and its pool.
        self._routes: dict[str, tuple[str | None, bool, Pool]] = {}

    def open(self, jobs: Sequence[JobNeeds], classes: Sequence[str], search: Sequence[str] = ()) -> Pool:
        """Starts the pool of these jobs, which have the same `Sharing`."""
        sharing = Sharing.of(jobs[0]) if jobs else Sharing(frozenset(), fresh=False)
        secrets = {secret for job in jobs for secret in job.secrets}
        pool = self._live(sharing) or self._new_pool(sharing, secrets, classes, search)
        self._routes |= {job.job: (job.job_class, job.fresh, pool) for job in jobs}
        self._retire_unneeded(pool)
        return pool

    def pool_for(self, request: RunRequest) -> Pool:
        if route := self._routes.get(request.job):
            job_class, fresh, pool = route
            is_same = job_class == request.job_class and fresh == request.fresh and pool.env == request.env
            if is_same and not pool.retired:
                return pool
        return self._route(request)

    def pool_for_checks(self, job_class: str) -> Pool:
        pools = [pool for pool in self.pools.values() if not pool.retired]
        pools.sort(
            key=lambda pool: (job_class not in pool.plugin.classes, not pool.loaded.done(), not pool.idle)
        )
        return pools[0] if pools else self.open([], [job_class])

    def retire(self) -> None:
        for pool in list(self.pools.values()):
            self._retire(pool)

    def on_changed(self, pool: Pool) -> None:
        self._on_changed(pool)

    def on_retired(self, worker: Worker, reason: str) -> None:
        spec = self._spec
        log.debug("worker %s of %s is retired: %s", worker.pid, spec.plugin, reason)
        self.retirements.append(RetiredWorker(worker.pid or 0, spec.plugin, spec.group, wall_clock(), reason))

    def on_reserved(self, worker: Worker, reuse: Reuse, reason: str, request: RunRequest) -> None:
        """Moves the worker to a pool of that job or class, which all their runs use from now on."""
        source = worker.owner
        assert isinstance(source, Pool)
        if reuse is Reuse.SAME_JOB:
            self._reserved_jobs.add(name := request.job)
        else:
            self._reserved_classes.add(name := request.job_class)
            self._routes = {job: route for job, route in self._routes.items() if route[0] != name}
        log.debug("worker %s is kept for %s, because %s", worker.pid, name, reason)
        if source.retired:  # it may still have runs of other jobs to do
            if worker.phase is Phase.RUNNING:
                worker.stop()
            return
        if (pool := self._route(request, source)) is not source:
            if worker.phase is Phase.RUNNING:
                pool.adopt(worker, source)
            waiting, source.waiting = source.waiting, deque()
            for run in waiting:
                self.pool_for(run.request).enqueue(run)

    def _route(self, request: RunRequest, keep: Pool | None = None) -> Pool:
        sharing = Sharing.of(request)
        shared = self._live(sharing)
        if request.job in self._reserved_jobs:
            sharing = sharing._replace(job_class=request.job_class, job=request.job)
        elif request.job_class in self._reserved_classes or not (
            shared and request.job_class in shared.plugin.classes
        ):
            sharing = sharing._replace(job_class=request.job_class)
        if is_new := (pool := self._live(sharing)) is None:
            pool = self._new_pool(sharing, request.secrets, [request.job_class])
            if keep is None:
                self._borrow_unused_worker(pool, request.job_class)
        assert pool
        has_moved = request.job in self._routes
        self._routes[request.job] = request.job_class, request.fresh, pool
        if is_new or has_moved:
            self._retire_unneeded(pool)
        return pool

    def _live(self, sharing: Sharing) -> Pool | None:
        pool = self.pools.get(sharing)
        return pool if pool and not pool.retired else None

    def _new_pool(
        self, sharing: Sharing, secrets: Collection[str], classes: Sequence[str], search: Sequence[str] = ()
    ) -> Pool:
        env = dict(sharing.env)
        pool = Pool(self._spec, plugin_of(self._spec, classes, search), env, secrets, self._context, self)
        self.pools[sharing] = pool
        self._on_opened(pool)
        return pool

    def _borrow_unused_worker(self, pool: Pool, job_class: str) -> None:
        for other in self.pools.values():
            if other.env == pool.env and job_class in other.plugin.classes and not other.waiting:
                for worker in other.idle:
                    if not worker.has_run:
                        pool.adopt(worker, other)
                        return

    def _retire_unneeded(self, newest: Pool) -> None:
        """Those whose jobs have all moved on, and the least recently used beyond `max_runs`."""
        in_use = {pool for _, _, pool in self._routes.values()}
        routed = {job_class for job_class, _, _ in self._routes.values()}
        pools = sorted((p for p in self.pools.values() if p is not newest), key=lambda pool: pool.used_at)
        surplus = len(pools) + 1 - self._context.limits.max_runs
        for pool in pools:
            is_unneeded = pool not in in_use and routed.issuperset(pool.plugin.classes)
            if pool.retired or is_unneeded or (surplus > 0 and not (pool.waiting or pool.busy)):
                self._retire(pool)
                surplus -= 1

    def _retire(self, pool: Pool) -> None:
        self.pools = {sharing: other for sharing, other in self.pools.items() if other is not pool}
        pool.retired = pool.retired or Future()
        self._on_changed(pool)
