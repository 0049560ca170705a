"""This host's lease, and taking over from hosts whose leases have expired."""

import logging
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version

from jobyard import alerts
from jobyard.model.alert import AlertKey, AlertKind
from jobyard.model.cluster import Host, HostState
from jobyard.model.config import LocalConfig
from jobyard.model.errors import Conflict
from jobyard.model.run import QueuedRun
from jobyard.model.run_status import Status
from jobyard.model.timestamps import FOREVER, Micros, micros
from jobyard.model.units import format_duration
from jobyard.model.worker_events import RunResult
from jobyard.queue.cancellation import cancel
from jobyard.store import Topic, Tx

log = logging.getLogger("jobyard.engine")

RENEWALS_PER_LEASE = 5


@dataclass(frozen=True)
class Identity:
    name: str
    home: str  # this machine and folder, whose lock this process holds
    labels: tuple[str, ...]
    key_id: str
    confinement: str


class Membership:
    def __init__(self, identity: Identity, config: LocalConfig, *, shared: bool) -> None:
        self.identity = identity
        self.id = uuid.uuid4().hex
        self._config = config
        self._shared = shared
        self._last_contact = self._connected_since = 0.0

    def join(self, tx: Tx) -> list[Host]:
        """Returns the dead hosts that this one replaces."""
        me = self.identity
        earlier = [host for host in tx.hosts.all() if host.name == me.name or not self._shared]
        for host in earlier:
            if self._shared and host.is_up(tx.now) and host.home != me.home:
                raise Conflict(
                    f'a live host is named "{me.name}" already; choose another with --name, or if that one '
                    f"has just died, wait {format_duration((host.lease_until - tx.now) // 10**6 + 1)}"
                )
            tx.hosts.delete(host.name)
            if host.name != me.name:
                resolve_alerts_of(tx, host.name)
        tx.hosts.put(
            Host(
                me.name,
                self.id,
                me.home,
                HostState.LIVE,
                list(me.labels),
                self._config.host.max_runs,
                me.key_id,
                version("jobyard"),
                me.confinement,
                started_at=tx.now,
                renewed_at=tx.now,
                lease_until=self._lease_from(tx.now),
            )
        )
        alerts.clear_problem(tx, AlertKey(AlertKind.HOST, host=me.name), f"host {me.name} is back")
        tx.notify(Topic.HOSTS)
        return [host for host in earlier if host.id != self.id]

    def start_over(self) -> None:
        self.id = uuid.uuid4().hex

    def find_self(self, hosts: Sequence[Host]) -> Host | None:
        """None if other hosts have marked this one lost; then it must write nothing."""
        return next((host for host in hosts if host.id == self.id and host.present), None)

    def renew(self, tx: Tx, me: Host) -> bool:
        if not self._shared:
            return False
        if abs(tx.now - me.renewed_at) < micros(self._config.host.lease / RENEWALS_PER_LEASE / 2):
            return False
        tx.hosts.update(self.id, renewed_at=tx.now, lease_until=self._lease_from(tx.now))
        return True

    def responsive_peers(self, hosts: Sequence[Host], now: Micros) -> list[Host]:
        """The other live hosts that renewed their lease recently."""
        return [
            host
            for host in hosts
            if host.id != self.id
            and host.state == HostState.LIVE
            and now - host.renewed_at < (host.lease_until - host.renewed_at) // 2
        ]

    def expired_peers(self, tx: Tx, hosts: Sequence[Host]) -> list[Host]:
        """Marks them lost, and returns them.

        After a database outage every lease has expired, so the others first get time to renew.
        """
        now, grace = time.monotonic(), self._config.host.lease / 2
        if now - self._last_contact > grace:
            self._connected_since = now
        self._last_contact = now
        if now - self._connected_since < grace:
            return []
        expired = [h for h in hosts if h.present and h.id != self.id and h.lease_until <= tx.now]
        for host in expired:
            log.warning("host %s stopped answering; its runs are lost", host.name)
            tx.hosts.update(host.id, state=HostState.LOST.value, workers=[])
            message = (
                f"host {host.name} stopped answering; start it again, "
                f"or if it is gone for good: jobyard hosts --forget {host.name}"
            )
            alerts.raise_problem(tx, AlertKey(AlertKind.HOST, host=host.name), message)
            tx.notify(Topic.HOSTS)
        return expired

    def skip_runs_of_absent_hosts(self, tx: Tx, hosts: Sequence[Host]) -> None:
        """A run that is bound to a host waits for as long as a restart may take."""
        grace = micros(self._config.host.lease)
        expected = [host.name for host in hosts if host.present or tx.now - host.lease_until < grace]
        cancel(tx, tx.queue.bound_to_other_hosts(expected), "skipped: its host is gone", Status.SKIPPED)

    def _lease_from(self, now: Micros) -> Micros:
        return now + micros(self._config.host.lease) if self._shared else FOREVER


def resolve_alerts_of(tx: Tx, host: str) -> None:
    """Sends recoveries for a host that will not be back."""
    message = f"host {host} is gone for good"
    for problem in tx.cluster.problems():
        if problem.key.host == host:
            alerts.clear_problem(tx, problem.key, message)
    groups = {job: group for job, _, group, _ in tx.jobs.directory()}
    alerts.resolve_failures(tx, groups, lambda _, only_host: only_host == host, message)


def lost_runs(tx: Tx, dead: Sequence[Host]) -> list[tuple[QueuedRun, RunResult]]:
    lost = []
    for host in dead:
        message = f"host {host.name} died or was cut off, so nobody knows how this run ended"
        for queued in tx.queue.claimed_by(host.id):
            run = tx.history.get(queued.id)
            started_at = run.started_at if run else None
            lost.append((queued, RunResult(queued.id, Status.LOST, tx.now, started_at, message)))
    return lost
