"""Carrying out a draft: its slow checks first, outside any transaction, and then all of it at once."""

import json
from collections.abc import Callable, Sequence
from typing import TypeVar

from jobyard.access.caller import Caller
from jobyard.model.accounts import Group
from jobyard.model.errors import Refused
from jobyard.model.plugin import Plugin
from jobyard.operations.changes.draft import Draft, JobRefused, SettingsCheck
from jobyard.operations.changes.store_draft import store_draft
from jobyard.operations.services import Services
from jobyard.store import Tx

T = TypeVar("T")


def apply_change(
    services: Services,
    caller: Caller,
    build: Callable[[Draft], None],
    finish: Callable[[Draft], T],
    prepare: Callable[[], None] | None = None,
) -> T:
    """`build` may be called again if something else changes meanwhile, so it must only fill in the draft.

    `prepare` runs once the change is known to be good; `finish` runs in the transaction that stores it.
    """
    passed: set[SettingsCheck] = set()
    while True:
        draft = _validate(services, caller, build, passed)
        if prepare:
            prepare()
            prepare = None
        with services.store.write() as tx:
            if tx.cluster.get().generation == draft.cluster.generation:
                draft.tx = tx
            else:
                draft = _drawn_up(tx, caller, build)
            if passed.issuperset(draft.checks.values()):
                store_draft(draft)
                return finish(draft)


def check_settings(
    services: Services, plugin: Plugin, group: Group, checks: Sequence[SettingsCheck]
) -> list[Refused | None]:
    """Only a worker can: the host never imports uploaded code."""
    loader = services.loader
    with loader.holding(key := loader.key(plugin, group)):
        items = [(check.job_class, json.loads(check.settings)) for check in checks]
        return services.fleet.check_settings(loader.load_stored(key), items)


def settings_path(verdict: Refused) -> tuple[str | int, ...]:
    return verdict.path if verdict.path[:1] == ("settings",) else ("settings", *verdict.path)


def _validate(
    services: Services,
    caller: Caller,
    build: Callable[[Draft], None],
    passed: set[SettingsCheck],
) -> Draft:
    """Checks a change in full, and stores nothing."""
    with services.store.read() as tx:
        draft = _drawn_up(tx, caller, build)
    by_pool: dict[tuple[str, str], dict[SettingsCheck, str]] = {}
    for job_id, check in draft.checks.items():
        job = draft.jobs[job_id]
        assert job and job.plugin and job.group
        if check not in passed:
            by_pool.setdefault((job.plugin, job.group), {}).setdefault(check, job_id)
    for (name, group), checks in by_pool.items():
        plugin = draft.plugin(name)
        assert plugin
        try:
            verdicts = check_settings(services, plugin, draft.groups[group], list(checks))
        except Refused as error:
            raise JobRefused(next(iter(checks.values())), f"{name} cannot be loaded: {error}") from None
        for job_id, verdict in zip(checks.values(), verdicts, strict=True):
            if verdict:
                raise JobRefused(job_id, f"{verdict}{_way_out(draft, job_id)}", settings_path(verdict))
        passed.update(checks)
    return draft


def _way_out(draft: Draft, job_id: str) -> str:
    """When a new release and the stored settings disagree, neither can be changed to suit the other first."""
    job, before = draft.jobs[job_id], draft.before[job_id]
    if job is None or job.plugin not in draft.releases:
        return ""
    if before and before.operator and not before.live:
        return f" (to drop what an operator set when it last existed: jobyard job delete {job_id})"
    if before and (before.operator or before.file or before.live):
        return f" (a new setting needs a default, or a value in the manifest; see: jobyard job show {job_id})"
    return " (a job needs all its settings in the manifest or as defaults, unless it has template = true)"


def _drawn_up(tx: Tx, caller: Caller, build: Callable[[Draft], None]) -> Draft:
    draft = Draft(tx, caller)
    build(draft)
    draft.resolve()
    return draft
