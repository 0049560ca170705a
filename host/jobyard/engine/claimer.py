"""Shares out the runs that are ready: claims this host's, and offers the rest to hosts with more room."""

from collections.abc import Callable, Iterator, Sequence

from jobyard.engine.catalog import Catalog
from jobyard.model.cluster import Cluster, Host
from jobyard.model.job import ResolvedJob
from jobyard.model.run import QueuedRun
from jobyard.model.run_request import PoolSpec
from jobyard.model.timestamps import SECOND, Micros
from jobyard.queue import placement
from jobyard.queue.cancellation import cancel
from jobyard.store import Topic, Tx

# A host that leaves an offer this long may be dead, so any other takes the run.
OFFER_HOLDS = SECOND // 4
_SMALLEST_PAGE = 64


class Claimer:
    """One round, in one transaction."""

    def __init__(
        self,
        tx: Tx,
        cluster: Cluster,
        catalog: Catalog,
        me: Host,
        peers: Sequence[Host],
        code_for: Callable[[str, str], PoolSpec | None],
    ) -> None:
        self._tx = tx
        self._cluster = cluster
        self._catalog = catalog
        self._me = me
        self._peers = peers
        self._code_for = code_for
        self._codes: dict[tuple[str, str], PoolSpec | None] = {}
        self._budget = 0
        self._room: dict[str, int] = {}
        self._impossible: set[str] = set()
        self._offers: list[QueuedRun] = []
        self._unwanted: list[QueuedRun] = []
        self.claims: list[tuple[QueuedRun, ResolvedJob, PoolSpec]] = []
        self.look_again_at: Micros | None = None
        self.drained = False  # nothing that this host could take was left behind

    def run(self, room: int, budget: int) -> None:
        """This host has `room` for so many more runs at once, and may claim up to `budget`."""
        tx = self._tx
        loads = tx.queue.loads() if self._peers else {}
        self._room = {peer.id: peer.capacity - loads.get(peer.id, 0) for peer in self._peers}
        self._room[self._me.id] = room
        self._budget = budget
        for ticket in self._ready(room):
            self._place(ticket, can_claim=len(self.claims) < self._budget)
        tx.queue.claim(ticket for ticket, _, _ in self.claims)
        tx.queue.offer(self._offers)
        cancel(tx, self._unwanted, "its job was changed, unloaded or removed before it began")
        if self._offers:
            tx.notify(Topic.WORK)
        if (
            self.claims
            and not self.drained
            and self.claims[-1][0].queue_position > self._cluster.queue_position
        ):
            tx.cluster.update(queue_position=self.claims[-1][0].queue_position)

    def _ready(self, room: int) -> Iterator[QueuedRun]:
        """Runs in the order of their turns, while any host has room."""
        after = (-1, 0)
        paused = self._cluster.paused_until > self._tx.now
        while wanted := self._room_left():
            limit = max(wanted, _SMALLEST_PAGE)
            page = self._tx.queue.ready(
                self._tx.now, after, limit, but_jobs=self._impossible, only_manual=paused
            )
            if len(page) < _SMALLEST_PAGE and not self.claims:
                # Claiming ahead only pays for a backlog, and what is claimed is lost in a crash.
                self._budget = min(self._budget, room)
            for ticket in page:
                if len(self.claims) >= self._budget and not self._room_left():
                    return
                yield ticket
            if len(page) < limit:
                self.drained = True
                return
            after = page[-1].queue_position, page[-1].id

    def _room_left(self) -> int:
        return max(0, self._budget - len(self.claims)) + sum(
            max(0, self._room[peer.id]) for peer in self._peers
        )

    def _place(self, ticket: QueuedRun, *, can_claim: bool) -> None:
        entry = self._catalog.jobs.get(ticket.job)
        if entry is None or not self._is_wanted(ticket, entry):
            self._unwanted.append(ticket)
            return
        code = self._own_code(entry) if can_claim else None
        able = self._able_peers(entry) if self._peers else []
        if code is None and not able:
            self._impossible.add(entry.id)
        elif taker := self._choose(ticket, [self._me, *able] if code else able):
            self._room[taker.id] -= 1
            if code and taker is self._me:
                ticket.host_id, ticket.host, ticket.release = taker.id, taker.name, code.release
                self.claims.append((ticket, entry, code))
            else:
                self._leave_to(taker, ticket)

    def _choose(self, ticket: QueuedRun, hosts: list[Host]) -> Host | None:
        if ticket.only_host:
            hosts = [host for host in hosts if host.name == ticket.only_host]
        elif ticket.offered_at is not None:
            if abs(self._tx.now - ticket.offered_at) < OFFER_HOLDS:
                hosts = [host for host in hosts if host.id == ticket.offered_to] or hosts
            else:
                hosts = [host for host in hosts if host is self._me] or hosts
        if len(hosts) < 2:
            return hosts[0] if hosts else None
        hosts.sort(key=lambda host: host.name)
        first = ticket.id % len(hosts)  # hosts with equal room take turns
        return max(hosts[first:] + hosts[:first], key=lambda host: self._room[host.id])

    def _leave_to(self, peer: Host, ticket: QueuedRun) -> None:
        if ticket.offered_to != peer.id or ticket.offered_at is None:
            ticket.offered_to, ticket.offered_at = peer.id, self._tx.now
            self._offers.append(ticket)
        if (
            not ticket.only_host
            and self.look_again_at is None
            and ticket.offered_at + OFFER_HOLDS > self._tx.now
        ):
            self.look_again_at = ticket.offered_at + OFFER_HOLDS

    def _is_wanted(self, ticket: QueuedRun, entry: ResolvedJob) -> bool:
        if ticket.only_host == self._me.name and not entry.spec.labels.issubset(self._me.labels):
            return False
        return entry.group == ticket.group and self._catalog.plugins[entry.plugin].loaded

    def _own_code(self, entry: ResolvedJob) -> PoolSpec | None:
        if entry.spec.labels and not entry.spec.labels.issubset(self._me.labels):
            return None
        if entry.spec.secrets and placement.lacks_key(self._me, entry.spec, self._cluster, self._peers):
            return None
        pool = entry.plugin, entry.group
        if pool not in self._codes:
            self._codes[pool] = self._code_for(*pool)
        return self._codes[pool]

    def _able_peers(self, entry: ResolvedJob) -> list[Host]:
        plugin, hosts = self._catalog.plugins[entry.plugin], [self._me, *self._peers]
        return [
            peer
            for peer in self._peers
            if self._room[peer.id] > 0
            and not placement.obstacle(peer, entry.spec, plugin, entry.group, self._cluster, hosts)
        ]
