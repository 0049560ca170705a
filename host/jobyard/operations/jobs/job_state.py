"""What a job remembers between runs: `ctx.state`."""

import json
from typing import Any

from jobyard.access.caller import Caller
from jobyard.model.accounts import Role
from jobyard.model.errors import Conflict, Refused, TooLarge
from jobyard.model.job_spec import JobSpec
from jobyard.model.units import format_size
from jobyard.operations.audit import audited
from jobyard.operations.jobs.views import StateView
from jobyard.operations.lookup import find_job, find_job_to_change
from jobyard.operations.services import Services


def get_state(services: Services, caller: Caller, job_id: str) -> list[StateView]:
    with services.store.read() as tx:
        states = tx.jobs.states([find_job(tx, caller, job_id).id])
    return [
        StateView(shard=shard, host=host or None, state=json.loads(state))
        for (_, host, shard), state in sorted(states.items())
    ]


def set_state(
    services: Services,
    caller: Caller,
    job_id: str,
    state: dict[str, Any] | None,
    shard: int = 0,
    host: str = "",
) -> None:
    """`None` clears the state of every shard and host."""
    with audited(services.store, caller, "job.state", job_id) as audit, services.store.write() as tx:
        job = find_job_to_change(tx, audit, job_id, Role.MAINTAINER)
        if any(run.host_id for run in tx.queue.of_jobs([job.id])):
            raise Conflict(
                f"{job.id} is running, and would overwrite this; try again when that run has ended"
            )
        if state is None:
            tx.jobs.clear_states(job.id)
        else:
            _require_shard(job.spec, shard, host)
            tx.jobs.put_states({(job.id, host, shard): _state_text(state, services.config.host.max_value)})
        audit.record(tx, "cleared" if state is None else "set")


def _require_shard(spec: JobSpec, shard: int, host: str) -> None:
    if not 0 <= shard < spec.shards:
        raise Refused(f"there is no shard {shard}; choose from 0 to {spec.shards - 1}", path=("shard",))
    if bool(host) != (spec.hosts == "all"):
        fix = "leave the host out" if host else "name a host"
        raise Refused(f'only a job with hosts = "all" has a state for each host; {fix}', path=("host",))


def _state_text(state: dict[str, Any], limit: int) -> str:
    try:
        text = json.dumps(state, allow_nan=False)
    except ValueError:
        raise Refused("the state may hold only finite numbers", path=("state",)) from None
    if len(text) > limit:
        raise TooLarge(f"the state is over {format_size(limit)}; make it smaller, or raise [host] max_value")
    return text
