"""Claims ready runs for this host, or offers them to hosts with more free slots."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter

from jobyard.engine.catalog import Catalog
from jobyard.model.cluster import Cluster, Host, HostState
from jobyard.model.job import ResolvedJob
from jobyard.model.run import QueuedRun
from jobyard.model.timestamps import SECOND, Micros
from jobyard.model.worker_request import PoolSpec
from jobyard.queue import placement
from jobyard.queue.cancellation import cancel
from jobyard.queue.locks import LockQueue
from jobyard.store import Topic, Tx

# A host that ignores an offer this long may be dead, so any other may take the run.
_OFFER_TIMEOUT = SECOND // 4
_MIN_PAGE_SIZE = 64
_QUEUE_ORDER = attrgetter("queue_position", "id")


@dataclass
class Claimer:
    """Lives for one transaction."""

    tx: Tx
    cluster: Cluster
    catalog: Catalog
    me: Host
    peers: Sequence[Host]
    find_pool: Callable[[str, str], PoolSpec | None]  # by plugin and group

    def __post_init__(self) -> None:
        self._pools: dict[tuple[str, str], PoolSpec | None] = {}
        self._budget = 0
        self._free_slots: dict[str, int] = {}
        self._unassignable_jobs: set[str] = set()
        self._offers: list[QueuedRun] = []
        self._obsolete: list[QueuedRun] = []
        self.claims: list[tuple[QueuedRun, ResolvedJob, PoolSpec]] = []
        self.wake_at: Micros | None = None  # when an offer expires, or a limited run's time comes
        self.drained = False  # it has seen every ready run

    def assign_ready(self, free_slots: int, budget: int) -> None:
        """This host can start `free_slots` runs now, and may claim up to `budget`."""
        tx = self.tx
        loads = tx.queue.loads() if self.peers else {}
        self._free_slots = {peer.id: peer.capacity - loads.get(peer.id, 0) for peer in self.peers}
        self._free_slots[self.me.id] = free_slots
        self._budget = budget
        ready: Iterable[QueuedRun] = self._ready(free_slots)
        if self.catalog.has_limits:
            ready = heapq.merge(ready, sorted(self._admitted(), key=_QUEUE_ORDER), key=_QUEUE_ORDER)
        for run in ready:
            self._assign(run, can_claim=len(self.claims) < self._budget)
        tx.queue.claim(run for run, _, _ in self.claims)
        tx.queue.offer(self._offers)
        cancel(tx, self._obsolete, "its job was changed, unloaded or removed before it began")
        if self._offers:
            tx.notify(Topic.WORK)
        if self.claims and not self.drained:
            position = self.claims[-1][0].queue_position
            if position > self.cluster.queue_position:
                tx.cluster.update(queue_position=position)

    def _ready(self, free_slots: int) -> Iterator[QueuedRun]:
        """Yields runs in queue order, while any host has capacity."""
        after = (-1, 0)
        paused = self.cluster.paused_until > self.tx.now
        while capacity := self._total_capacity():
            limit = max(capacity, _MIN_PAGE_SIZE)
            page = self.tx.queue.ready(
                self.tx.now, after, limit, but_jobs=self._unassignable_jobs, only_manual=paused
            )
            if len(page) < _MIN_PAGE_SIZE and not self.claims:
                # Claiming ahead helps only with a backlog, and a crash loses the claimed runs.
                self._budget = min(self._budget, free_slots)
            for run in page:
                if len(self.claims) >= self._budget and not self._total_capacity():
                    return
                yield run
            if len(page) < limit:
                self.drained = True
                return
            after = page[-1].queue_position, page[-1].id

    def _admitted(self) -> list[QueuedRun]:
        """The limited runs that `locks` and `max_runs` let start."""
        if not (capacity := self._total_capacity()):
            return []
        tx, queue, jobs = self.tx, LockQueue(self.tx, self.cluster), []
        self.wake_at = queue.next_ready
        for job_id in queue.jobs:
            job = self.catalog.jobs.get(job_id)
            if job is None or not self.catalog.plugins[job.plugin].loaded:
                self._obsolete += tx.locks.waiters(job_id, tx.now, capacity)
                continue
            if job.spec.hosts == "all" and not job.spec.labels.issubset(self.me.labels):
                waiters = tx.locks.waiters(job_id, tx.now, capacity, hosts=[self.me.name])
                self._obsolete += [run for run in waiters if not self._is_wanted(run, job)]
            jobs.append(job)
        return queue.admit(jobs, self._able_hosts, max(capacity, _MIN_PAGE_SIZE))

    def _able_hosts(self, job: ResolvedJob) -> list[str]:
        """Whether or not they have a free slot."""
        is_able = self.me.state == HostState.LIVE and self._local_pool(job) is not None
        return [host.name for host in self._able_peers(job)] + [self.me.name] * is_able

    def _total_capacity(self) -> int:
        on_peers = sum(max(0, self._free_slots[peer.id]) for peer in self.peers)
        return max(0, self._budget - len(self.claims)) + on_peers

    def _assign(self, run: QueuedRun, *, can_claim: bool) -> None:
        job = self.catalog.jobs.get(run.job)
        if job is None or not self._is_wanted(run, job):
            self._obsolete.append(run)
            return
        pool = self._local_pool(job) if can_claim else None
        eligible = (
            [peer for peer in self._able_peers(job) if self._free_slots[peer.id] > 0] if self.peers else []
        )
        if pool is None and not eligible:
            self._unassignable_jobs.add(job.id)
        elif host := self._choose(run, [self.me, *eligible] if pool else eligible):
            self._free_slots[host.id] -= 1
            if pool and host is self.me:
                run.host_id, run.host, run.release = host.id, host.name, pool.release
                self.claims.append((run, job, pool))
            else:
                self._offer(host, run)

    def _choose(self, run: QueuedRun, hosts: list[Host]) -> Host | None:
        if run.only_host:
            hosts = [host for host in hosts if host.name == run.only_host]
        elif run.offered_at is not None:
            if abs(self.tx.now - run.offered_at) < _OFFER_TIMEOUT:
                hosts = [host for host in hosts if host.id == run.offered_to] or hosts
            else:
                hosts = [host for host in hosts if host is self.me] or hosts
        if len(hosts) < 2:
            return hosts[0] if hosts else None
        hosts.sort(key=lambda host: host.name)
        first = run.id % len(hosts)  # round robin between equally free hosts
        return max(hosts[first:] + hosts[:first], key=lambda host: self._free_slots[host.id])

    def _offer(self, peer: Host, run: QueuedRun) -> None:
        if run.offered_to != peer.id or run.offered_at is None:
            run.offered_to, run.offered_at = peer.id, self.tx.now
            self._offers.append(run)
        expires_at = run.offered_at + _OFFER_TIMEOUT
        if not run.only_host and expires_at > self.tx.now:
            self.wake_at = min(expires_at, self.wake_at or expires_at)

    def _is_wanted(self, run: QueuedRun, job: ResolvedJob) -> bool:
        if run.only_host == self.me.name and not job.spec.labels.issubset(self.me.labels):
            return False
        return self.catalog.is_current(run) and self.catalog.plugins[job.plugin].loaded

    def _local_pool(self, job: ResolvedJob) -> PoolSpec | None:
        if job.spec.labels and not job.spec.labels.issubset(self.me.labels):
            return None
        if placement.lacks_key(self.me, job.spec, self.cluster, self.peers):
            return None
        key = job.plugin, job.group
        if key not in self._pools:
            self._pools[key] = self.find_pool(*key)
        return self._pools[key]

    def _able_peers(self, job: ResolvedJob) -> list[Host]:
        plugin, hosts = self.catalog.plugins[job.plugin], [self.me, *self.peers]
        return [
            peer
            for peer in self.peers
            if not placement.obstacle(peer, job.spec, plugin, job.group, self.cluster, hosts)
        ]
