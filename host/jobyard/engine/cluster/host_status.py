"""Stores this host's progress, for `status` and for the commands that wait on it."""

import time
from collections.abc import Collection, Mapping
from typing import Any

from jobyard import alerts
from jobyard.engine.pool_loader import Loader
from jobyard.model.alert import AlertKey, AlertKind
from jobyard.model.cluster import Host, HostState
from jobyard.model.config import LocalConfig
from jobyard.store import Topic, Tx
from jobyard.workers import Fleet

_WORKERS_INTERVAL = 5.0


class StatusReporter:
    def __init__(self, loader: Loader, fleet: Fleet, config: LocalConfig, *, shared: bool) -> None:
        self._loader = loader
        self._fleet = fleet
        self._config = config
        self._shared = shared
        self._workers_at = 0.0

    def report(
        self,
        tx: Tx,
        me: Host,
        state: HostState,
        url: str | None,
        applied: int,
        finishing: Collection[str | None],
    ) -> None:
        """Old releases in `finishing` still have runs. They are not reported, so that no command waits for them."""
        loading, ending, failures, teardowns = self._loader.report()
        current: dict[str, Any] = {
            "state": state.value,
            "url": url,
            "capacity": self._config.host.max_runs,
            "applied": applied,
            "loading": loading,
            "ending": sorted({key.plugin for key in ending if key.release not in finishing}),
            "failures": failures,
            "teardowns": teardowns,
        }
        changes = {name: value for name, value in current.items() if getattr(me, name) != value}
        if changes.keys() & {"failures", "loading"}:
            _alert_on_failures(tx, me.name, loading, failures)
        if changes:
            tx.notify(Topic.HOSTS)
        if state == HostState.STOPPED:
            changes |= {"lease_until": tx.now, "workers": []}
        elif self._shared and (changes or time.monotonic() - self._workers_at > _WORKERS_INTERVAL):
            self._workers_at = time.monotonic()
            changes["workers"] = [
                vars(each) for each in (*self._fleet.workers(), *self._fleet.retired_workers())
            ]
        if changes:
            tx.hosts.update(me.id, **changes)


def _alert_on_failures(
    tx: Tx, host: str, loading: Collection[str], failures: Mapping[tuple[str, str], str]
) -> None:
    current = {AlertKey(AlertKind.LOAD, plugin, host, group): e for (plugin, group), e in failures.items()}
    known = {p.key for p in tx.cluster.problems() if p.key.kind == AlertKind.LOAD and p.key.host == host}
    for key in current.keys() - known:
        message = f"host {host} cannot load {key.subject}: {current[key]}"
        alerts.raise_problem(tx, key, message, group=key.group)
    for key in known - current.keys():
        if key.subject not in loading:
            alerts.clear_problem(tx, key, f"host {host} no longer fails to load {key.subject}")
