"""Waiting for every live host to apply a change."""

import threading
import time
from collections.abc import Collection

from jobyard.model.cluster import Host, HostState
from jobyard.model.errors import Unavailable
from jobyard.operations.services import Services
from jobyard.operations.views import HostOutcome
from jobyard.store import Topic

_ANSWER_TIMEOUT = 5.0
_FINISH_TIMEOUT = 30.0


def wait_for_hosts(
    services: Services,
    generation: int,
    pools: Collection[tuple[str, str]] = (),
    *,
    until_retired: bool = False,
) -> list[HostOutcome]:
    """Waits until these (plugin, group) pools have loaded, and optionally until their old workers are gone."""
    began, changed = time.monotonic(), threading.Event()
    plugins = {plugin for plugin, _ in pools}
    hosts: list[Host] = []
    with services.store.pubsub.subscribe(changed.set, Topic.HOSTS):
        while True:
            changed.clear()
            try:
                with services.store.read() as tx:
                    hosts = [host for host in tx.hosts.all() if host.state == HostState.LIVE]
            except Unavailable as outage:
                return [HostOutcome(name=services.host_name, ok=False, error=f"it is stored, but {outage}")]
            lagging = {
                host.name: _lag(host, generation, plugins, until_retired=until_retired) for host in hosts
            }
            waited = time.monotonic() - began
            if not any(lag and waited < lag[1] for lag in lagging.values()):
                break
            changed.wait(0.25)
    results = []
    for host in hosts:
        lag = lagging[host.name]
        error = lag[0] if lag else next(filter(None, (host.failure(*pool) for pool in pools)), None)
        warning = "; ".join(filter(None, (host.teardowns.get(pool) for pool in pools if until_retired)))
        results.append(HostOutcome(name=host.name, ok=error is None, error=error, warning=warning or None))
    return results


def _lag(host: Host, generation: int, plugins: set[str], *, until_retired: bool) -> tuple[str, float] | None:
    """What the host has yet to do, and how long that is worth waiting for."""
    if host.applied < generation:
        return "it does not answer; it will catch up when it returns", _ANSWER_TIMEOUT
    if busy := plugins.intersection(host.loading):
        return f"it is still loading {', '.join(sorted(busy))}", _FINISH_TIMEOUT
    if until_retired and (busy := plugins.intersection(host.ending)):
        return f"the old workers of {', '.join(sorted(busy))} have not ended yet", _FINISH_TIMEOUT
    return None
