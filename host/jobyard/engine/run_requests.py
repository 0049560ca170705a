"""All that a worker needs for a claimed run."""

import json
from collections.abc import Sequence

from jobyard.access.vault import Vault
from jobyard.engine.catalog import CatalogJob, settings_of
from jobyard.model.errors import Refused
from jobyard.model.run import QueuedRun
from jobyard.model.run_request import PoolSpec, RunRequest
from jobyard.model.run_status import Status
from jobyard.model.secret_refs import fill_references, find_references
from jobyard.model.worker_events import RunResult
from jobyard.store import Tx


def build_requests(
    tx: Tx, vault: Vault, claims: Sequence[tuple[QueuedRun, CatalogJob, PoolSpec]], skew: int
) -> tuple[list[RunRequest], list[RunResult]]:
    """Returns the orders, and the endings of runs that cannot start for want of a secret."""
    if not claims:
        return [], []
    states = tx.jobs.states({entry.id for _, entry, _ in claims})
    tx.jobs.clear_marks({entry.id for ticket, entry, _ in claims if _begins_afresh(ticket, entry)})
    orders, failed = [], []
    for ticket, entry, code in claims:
        spec = entry.spec
        settings, env = settings_of(spec, ticket.overrides), spec.env
        secrets: dict[str, str] = {}
        if entry.secrets or ticket.overrides:
            try:
                secrets = vault.reveal(
                    tx, entry.group, {name for _, name in find_references([settings, env])}
                )
            except Refused as error:
                failed.append(RunResult(ticket.id, Status.EXCEPTION, tx.now - skew, message=str(error)))
                continue
            settings, env = fill_references(settings, secrets), fill_references(env, secrets)
        assert spec.class_
        order = RunRequest(
            ticket.id,
            code,
            entry.id,
            spec.class_,
            ticket.scheduled_for,
            entry.timezone,
            settings,
            env
            and {name: value if isinstance(value, str) else json.dumps(value) for name, value in env.items()},
            states.get((entry.id, ticket.only_host, ticket.shard), "{}"),
            ticket.attempt,
            ticket.shard,
            ticket.shards,
            spec.timeout,
            spec.grace,
            spec.memory,
            tuple(secrets.values()),
            exclusive=spec.overlap != "allow" and not ticket.only_host,
        )
        orders.append(order)
    return orders, failed


def _begins_afresh(ticket: QueuedRun, entry: CatalogJob) -> bool:
    """`after` counts from a job's last run, also one that its schedule or a person started."""
    waits = entry.spec.after or entry.spec.after_any
    return bool(waits) and ticket.trigger != "after" and ticket.attempt == 1 and ticket.overrides is None
