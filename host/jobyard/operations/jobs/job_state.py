"""What a job remembers between runs: `ctx.state`."""

import contextlib
import json
from typing import Any

from jobyard.access.caller import Caller
from jobyard.model.accounts import Role
from jobyard.model.errors import Conflict, KeyPath, Refused, TooLarge
from jobyard.model.job import ResolvedJob
from jobyard.model.job_spec import JobSpec
from jobyard.model.masking import MASK, SecretMasker, texts_in
from jobyard.model.units import format_size
from jobyard.operations.audit import audited
from jobyard.operations.jobs.views import StateView
from jobyard.operations.lookup import find_job, find_job_to_change
from jobyard.operations.services import Services
from jobyard.store import Tx

_MIN_OTHER_SECRET = 8  # a shorter secret that the job does not name would match by chance


def get_state(services: Services, caller: Caller, job_id: str) -> list[StateView]:
    with services.store.read() as tx:
        job = find_job(tx, caller, job_id)
        states = tx.jobs.states([job.id])
        masker = _masker(services, tx, job)
    return [
        StateView(shard=shard, host=host or None, state=masker.mask_data(json.loads(state)))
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
    """`None` clears the state of every shard and host. What is sent back masked keeps its true value."""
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
            key, masker = (job.id, host, shard), _masker(services, tx, job)
            states = {place: json.loads(text) for place, text in tx.jobs.states([job.id]).items()}
            if job.spec.secrets or masker.find_in_data(list(states.values())):
                old = states.get(key, {})
                state = _unmasked(state, old, masker.mask_data(old), ("state",))
            tx.jobs.put_states({key: _state_text(state, services.config.host.max_value)})
        audit.record(tx, "cleared" if state is None else "set")


def _masker(services: Services, tx: Tx, job: ResolvedJob) -> SecretMasker:
    values = []
    for secret in tx.accounts.secrets(job.group):
        with contextlib.suppress(Refused):  # this host has another key
            value = services.vault.decrypt(job.group, secret.name, secret.ciphertext)
            if secret.name in job.spec.secrets or len(value) >= _MIN_OTHER_SECRET:
                values.append(value)
    masker = SecretMasker()
    masker.learn(values)
    return masker


def _unmasked(new: Any, old: Any, shown: Any, path: KeyPath) -> Any:
    """Puts back what `old` holds wherever `new` still has the mask that `shown` has."""
    if not any(MASK in text for text in texts_in(new)):
        return new
    if isinstance(new, dict) and isinstance(old, dict):
        true_keys, table = dict(zip(shown, old, strict=False)), {}
        for key, item in new.items():
            true_key = true_keys[key] if key in true_keys else _unmasked(key, None, None, path)
            table[true_key] = _unmasked(item, old.get(true_key), shown.get(key), (*path, key))
        return table
    if isinstance(new, list) and isinstance(old, list):
        # After an item was added, removed or moved, a position no longer tells which secret is meant.
        edited = sum(a != b for a, b in zip(new, shown, strict=False))
        in_place = edited <= 1 if len(new) == len(shown) else len(new) > len(shown) and not edited
        items = []
        for index, item in enumerate(new):
            at = index if in_place else shown.index(item) if shown.count(item) == 1 else len(old)
            true_item, shown_item = (old[at], shown[at]) if at < len(old) else (None, None)
            items.append(_unmasked(item, true_item, shown_item, (*path, index)))
        return items
    if new == shown:
        return old
    raise Refused(
        f"{MASK} hides a secret; leave that entry as it was shown, or write its true value", path=path
    )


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
