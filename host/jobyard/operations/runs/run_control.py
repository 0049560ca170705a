"""Starts and cancels runs on request."""

import json
from collections.abc import Mapping
from functools import partial
from typing import Any

from jobyard.access.caller import Caller
from jobyard.model.accounts import Role
from jobyard.model.errors import Conflict, Refused
from jobyard.model.hidden_passwords import unhide
from jobyard.model.job import ResolvedJob
from jobyard.model.job_spec import clean_keys
from jobyard.model.password_schemas import map_passwords
from jobyard.model.plugin import Plugin
from jobyard.model.run import Trigger
from jobyard.model.run_status import Status
from jobyard.model.secret_refs import has_encrypted
from jobyard.model.timestamps import rfc3339
from jobyard.operations.audit import AuditScope, audited
from jobyard.operations.changes.apply import check_settings, settings_path
from jobyard.operations.changes.draft import SettingsCheck
from jobyard.operations.lookup import find_job_to_change, find_run
from jobyard.operations.runs.run_reading import view_runs
from jobyard.operations.runs.views import RunView
from jobyard.operations.services import Services
from jobyard.queue.cancellation import cancel
from jobyard.queue.enqueue import Enqueuer
from jobyard.schedules import find_zone, read_moment
from jobyard.store import Topic, Tx


def run_now(
    services: Services,
    caller: Caller,
    job_id: str,
    settings: Mapping[str, Any] | None = None,
    scheduled_for: str | None = None,
) -> RunView:
    """`scheduled_for` is ISO 8601; with no offset, in the job's zone. Of several shards, returns the first."""
    return _queue_run(services, caller, job_id, settings, scheduled_for, is_repeat=False)


def _queue_run(
    services: Services,
    caller: Caller,
    job_id: str,
    settings: Mapping[str, Any] | None,
    scheduled_for: str | None,
    *,
    is_repeat: bool,
) -> RunView:
    """The `settings` of a repeat are the stored ones, with encrypted passwords."""
    with audited(services.store, caller, "job.run", job_id) as audit:
        overrides = _checked_overrides(services, audit, job_id, settings, is_repeat) if settings else {}
        with services.store.write() as tx:
            job, _ = _runnable(tx, audit, job_id, Role.MAINTAINER if overrides else Role.OPERATOR)
            if has_encrypted(overrides):
                services.vault.claim_key(tx)
            due = tx.now
            if scheduled_for is not None:
                due = read_moment(scheduled_for, find_zone(job.timezone), "scheduled_for")
            enqueuer = Enqueuer(tx, tx.cluster.get(), tx.hosts.all(), {job.id: job.spec})
            if earlier := enqueuer.blocking_run(job.id):
                state = "is running already" if earlier.host_id else "has a run waiting already"
                raise Conflict(
                    f'{job.id} {state} (run {earlier.id}) and its overlap is "{job.spec.overlap}"; '
                    f"wait for it, or: jobyard cancel {earlier.id}"
                )
            enqueuer.add(
                job.id, job.group, [due], Trigger.MANUAL, json.dumps(overrides) if overrides else None
            )
            runs = tx.history.summaries(queued.id for queued in enqueuer.store())
            first = min(runs, key=lambda run: (run.status == Status.SKIPPED, run.id))
            audit.record(
                tx, f"run {first.id}" + (f", with {', '.join(overrides)} overridden" if overrides else "")
            )
            tx.notify(Topic.WORK)
            return view_runs(tx, [first])[0]


def run_again(services: Services, caller: Caller, run_id: int) -> RunView:
    """With the same due time and settings."""
    with services.store.read() as tx:
        run = find_run(tx, caller, run_id)
    if run.former_job:
        raise Conflict(f"the job of run {run.id} was deleted; if another has its name now, run that one")
    settings = json.loads(run.overrides or "{}")
    return _queue_run(services, caller, run.job, settings, rfc3339(run.scheduled_for), is_repeat=True)


def cancel_run(services: Services, caller: Caller, run_id: int) -> RunView:
    with audited(services.store, caller, "run.cancel", str(run_id)) as audit, services.store.write() as tx:
        run = find_run(tx, caller, run_id)
        audit.target, audit.group = run.job, run.group
        caller.require(Role.OPERATOR, run.group)
        queued = tx.queue.active(run.id)
        if queued is None:
            raise Conflict(f"run {run.id} has ended already, as {run.status}")
        cancel(tx, [queued], f"cancelled by {caller.name}")
        audit.record(tx, f"run {run.id}")
        return view_runs(tx, [find_run(tx, caller, run_id)])[0]


def _runnable(tx: Tx, audit: AuditScope, job_id: str, role: Role) -> tuple[ResolvedJob, Plugin]:
    job = find_job_to_change(tx, audit, job_id, role)
    plugin = tx.plugins.get(job.plugin)
    if plugin is None or not plugin.loaded:
        raise Conflict(f"{job.id} is unloaded; load it with: jobyard restart {job.plugin}")
    return job, plugin


def _checked_overrides(
    services: Services, audit: AuditScope, job_id: str, settings: Mapping[str, Any], is_repeat: bool
) -> dict[str, Any]:
    with services.store.read() as tx:
        job, plugin = _runnable(tx, audit, job_id, Role.MAINTAINER)
        group, schemas = tx.accounts.groups()[job.group], tx.plugins.live_release(plugin).schemas
    schema, overrides = schemas.get(job.job_class), clean_keys({"settings": settings})["settings"]
    if not is_repeat:
        overrides = unhide(overrides, job.spec.settings, schema)
    overrides = map_passwords(overrides, [schema], partial(services.vault.encrypt_password, job.id))
    if schema is not None:
        merged = job.spec.settings_with(json.dumps(overrides))
        check = SettingsCheck(plugin.release, job.job_class, json.dumps(merged))
        if error := check_settings(services, plugin, group, [check])[0]:
            raise Refused(str(error), path=settings_path(error))
    return overrides
