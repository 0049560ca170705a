"""Creating, editing and deleting jobs."""

from collections.abc import Mapping
from typing import Any

from jobyard.access.caller import Caller
from jobyard.model.accounts import Role
from jobyard.model.errors import Conflict, Refused
from jobyard.model.job import DesiredState, Job
from jobyard.model.job_spec import MERGED_BY_ENTRY, Keys, clean_keys, merge_keys
from jobyard.model.names import normalise_job_id
from jobyard.operations import broadcast
from jobyard.operations.audit import audited
from jobyard.operations.changes.apply import apply_change
from jobyard.operations.changes.draft import Draft
from jobyard.operations.jobs.job_reading import get_job
from jobyard.operations.jobs.views import JobDetail
from jobyard.operations.lookup import canonical, find_group, find_job
from jobyard.operations.plugins.bundled import with_bundled
from jobyard.operations.services import Services
from jobyard.store import Tx


def create_job(services: Services, caller: Caller, job_id: str, table: Mapping[str, Any]) -> JobDetail:
    with audited(services.store, caller, "job.create", job_id) as audit:
        audit.target = job_id = _new_id(job_id)
        keys = merge_keys(clean_keys(table))
        with services.store.read() as tx:
            audit.group, stored = _group_for(tx, caller, keys)
            find_group(tx, caller, audit.group, Role.MAINTAINER)

        def build(draft: Draft) -> None:
            if draft.job(job_id):
                raise Conflict(
                    f'the name "{job_id}" is taken; choose another, or edit that job', path=("id",)
                )
            draft.edit(job_id, operator=keys | stored)

        def finish(draft: Draft) -> int:
            job = draft.jobs[job_id]
            assert job and job.group
            caller.require(Role.MAINTAINER, job.group)
            audit.record(draft.tx, _key_names(keys))
            return draft.tx.new_generation()

        generation = with_bundled(services, lambda: apply_change(services, caller, build, finish))
    broadcast.outcomes(services, generation)
    return get_job(services, caller, job_id)


def edit_job(services: Services, caller: Caller, job_id: str, table: Mapping[str, Any]) -> JobDetail:
    """Sets the operator's keys, one by one and setting by setting. `None` undoes one."""

    def build(draft: Draft) -> None:
        job = find_job(draft.tx, caller, job_id)
        assert job.group
        audit.target, audit.group = job.id, job.group
        caller.require(Role.MAINTAINER, job.group)
        keys = clean_keys(table)
        _require_not_in_file(job, keys)
        if keys.get("group", job.group) != job.group:
            caller.require_admin("move a job to another group")
        if "." not in job.id and "group" not in (job.file or {}) and keys.keys() & {"uses", "group"}:
            keys["group"] = keys.get("group") or job.group  # or it would follow what it uses into another
        draft.include([job])
        draft.edit(job.id, operator=merge_keys(job.operator, keys) or None)
        if keys.get("enabled") is not None:
            draft.forced[job.id] = DesiredState.STARTED if keys["enabled"] else DesiredState.STOPPED

    def finish(draft: Draft) -> int:
        audit.record(draft.tx, _key_names(table))
        return draft.tx.new_generation()

    with audited(services.store, caller, "job.edit", job_id) as audit:
        generation = with_bundled(services, lambda: apply_change(services, caller, build, finish))
    broadcast.outcomes(services, generation)
    return get_job(services, caller, job_id)


def delete_job(services: Services, caller: Caller, job_id: str) -> None:
    """Of a job that a release has dropped, it deletes the operator's keys that wait for its return."""

    def build(draft: Draft) -> None:
        job = draft.job(canonical(job_id))
        if not (job and job.operator and not job.live and caller.sees(job.group)):
            job = find_job(draft.tx, caller, job_id)
        audit.target, audit.group = job.id, job.group
        caller.require(Role.MAINTAINER, job.group or "")
        if job.live:
            draft_deletion(draft, job)
        else:
            draft.edit(job.id, operator=None)

    with audited(services.store, caller, "job.delete", job_id) as audit:
        apply_change(services, caller, build, lambda draft: audit.record(draft.tx))


def draft_deletion(draft: Draft, job: Job) -> None:
    if job.manifest is not None:
        raise Conflict(f"{job.id} comes from its plugin's manifest; stop it, or upload a release without it")
    if job.file is not None:
        raise Conflict(f"{job.id} is set in jobyard.toml; take it out of that file")
    draft.include([job])
    draft.delete(job.id)


def _new_id(text: str) -> str:
    try:
        job_id = normalise_job_id(text)
    except Refused as error:
        raise Refused(str(error), path=("id",)) from None
    if "." in job_id:
        raise Refused(
            "only a plugin's own jobs have a dot in their id; choose a name without one", path=("id",)
        )
    return job_id


def _group_for(tx: Tx, caller: Caller, keys: Keys) -> tuple[str, Keys]:
    """Its group, and the key to store for that. A job that names none stays with the code that it uses."""
    base = tx.jobs.get(keys["uses"]) if "uses" in keys else None
    plugin = tx.plugins.get(base.plugin) if base and base.plugin else None
    is_shared = base is not None and plugin is not None and plugin.bundled and base.manifest is not None
    if "group" not in keys and base and base.group and caller.sees(base.group) and not is_shared:
        return base.group, {}
    group = keys.get("group") or caller.home_group()
    return group, {"group": group}


def _require_not_in_file(job: Job, keys: Keys) -> None:
    for key, in_file in (job.file or {}).items():
        if key not in keys:
            continue
        by_entry = key in MERGED_BY_ENTRY and keys[key] is not None
        for path in [(key, name) for name in keys[key] if name in in_file] if by_entry else [(key,)]:
            raise Conflict(f"{'.'.join(path)} of {job.id} is set in jobyard.toml; change it there", path=path)


def _key_names(keys: Mapping[str, Any]) -> str:
    return ", ".join(sorted(keys))
