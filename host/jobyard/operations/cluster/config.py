"""Applying jobyard.toml: whole, or not at all."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from jobyard import alerts
from jobyard.access.caller import Caller, system_caller
from jobyard.model.accounts import Group
from jobyard.model.config import CONFIG_FILE, Config
from jobyard.model.errors import Refused, did_you_mean
from jobyard.model.job_spec import Keys, merge_keys
from jobyard.model.toml_files import TomlFile
from jobyard.operations.audit import AuditScope
from jobyard.operations.changes.apply import apply_change
from jobyard.operations.changes.draft import Draft, JobRefused
from jobyard.operations.cluster.config_reading import combine, edit_times, read_config, shared_entries
from jobyard.operations.plugins.bundled import with_bundled
from jobyard.operations.services import Services
from jobyard.schedules import local_zone_name
from jobyard.store import Store, Tx

# The one file of a SQLite home, whatever its host is called. A cluster drops it when a host brings its own.
_LONE = ""

_Files = dict[str, tuple[str, dict[str, int]]]


def source_of(store: Store, host: str) -> str:
    return host if store.shared else _LONE


def last_good_text(store: Store, host: str) -> str | None:
    with store.read() as tx:
        files = tx.cluster.config_files()
    stored = files.get(source_of(store, host)) or files.get(_LONE)
    return stored[0] if stored else None


def check_config(services: Services, caller: Caller, text: str) -> None:
    """Says what `apply_config` would."""
    caller.require_admin(f"check a {CONFIG_FILE} against this host")
    edit = _Edit(services, source_of(services.store, services.host_name), text)

    def store_and_take_back(draft: Draft) -> None:
        edit.store(draft)
        raise _OnlyChecking

    with suppress(_OnlyChecking):
        edit.blaming(lambda: apply_change(services, caller, edit.build, store_and_take_back))


def apply_config(services: Services, text: str) -> Config:
    """Raises `Refused` with the line and the cause, and then nothing has changed."""
    name = services.host_name
    edit = _Edit(services, source_of(services.store, name), text)

    def finish(draft: Draft) -> None:
        if edit.store(draft):
            AuditScope(caller, "config.apply", f"{CONFIG_FILE} of {name}").record(draft.tx)
        alerts.clear_problem(draft.tx, _problem_key(name), f"{CONFIG_FILE} of {name} is in force again")

    caller = system_caller(CONFIG_FILE)
    edit.blaming(lambda: apply_change(services, caller, edit.build, finish))
    services.config.replace(config := read_config(text))
    return config


def report_bad_config(services: Services, message: str) -> None:
    name = services.host_name
    where = f" on {name}" if services.store.shared else ""
    with services.store.write() as tx:
        alerts.raise_problem(tx, _problem_key(name), f"{message} (the last good one stays in force{where})")


def forget_config(services: Services, host: str, also: Callable[[Tx], None]) -> None:
    edit = _Edit(services, host, None)

    def finish(draft: Draft) -> None:
        edit.store(draft)
        also(draft.tx)

    with_bundled(services, lambda: apply_change(services, system_caller(CONFIG_FILE), edit.build, finish))


def differences(tx: Tx) -> list[str]:
    """Where a host's file says something other than what is in force."""
    files = tx.cluster.config_files()
    winners = combine(files) if len(files) > 1 else {}
    return [
        f"{name} differs between the {CONFIG_FILE} of {source} and of {winners[name][0]}, whose edit is later"
        for source, (text, _) in files.items()
        for name, value in shared_entries(read_config(text)).items()
        if winners and winners[name][1] != value
    ]


def _problem_key(host: str) -> str:
    return f"config/{host}"


class _OnlyChecking(Exception):
    """Rolls the transaction back."""


class _Edit:
    """One host's file becoming `text`, or with None, ceasing to count."""

    def __init__(self, services: Services, source: str, text: str | None) -> None:
        self._services = services
        self._source = source
        self._text = text
        self._before: _Files = {}
        self._after: _Files = {}
        self._notifiers: dict[str, Keys] = {}

    def blaming(self, attempt: Callable[[], object]) -> None:
        file = TomlFile(CONFIG_FILE, self._text or "")
        read_config(file.text)
        try:
            with_bundled(self._services, attempt)
        except JobRefused as error:
            in_file = error.job in read_config(file.text).jobs
            raise file.blame(error, ("jobs", error.job) if in_file else ("defaults",)) from None
        except Refused as error:
            raise file.blame(error) from None

    def build(self, draft: Draft) -> None:
        self._before = draft.tx.cluster.config_files()
        self._after = self._edited_files(draft.tx.now)
        entries = {name: value for name, (_, value) in combine(self._after).items()}
        self._notifiers = _section(entries, "notifiers")
        for name in read_config(self._text or "").groups:
            draft.groups.setdefault(name, Group(name))
        stored = draft.cluster
        zone = entries.get("host.timezone") or (
            stored.timezone if self._services.store.shared else local_zone_name()
        )
        draft.cluster = replace(
            stored, timezone=zone, defaults=entries.get("defaults", {}), ignore=entries.get("ignore", [])
        )
        if (zone, draft.cluster.defaults) != (stored.timezone, stored.defaults):
            draft.include(draft.tx.jobs.all())
        _draft_jobs(draft, _section(entries, "jobs"))

    def store(self, draft: Draft) -> bool:
        """Returns whether the file has changed."""
        tx, cluster = draft.tx, draft.cluster
        for name in draft.groups.keys() - tx.accounts.groups().keys():
            tx.accounts.put_group(draft.groups[name])
        tx.cluster.update(timezone=cluster.timezone, defaults=cluster.defaults, ignore=cluster.ignore)
        alerts.set_file_notifiers(tx, self._notifiers)
        for source in self._before.keys() - self._after.keys():
            tx.cluster.delete_config_file(source)
        if self._source in self._after:
            tx.cluster.put_config_file(self._source, *self._after[self._source])
        tx.new_generation()
        return self._before.get(self._source, ("",))[0] != self._text

    def _edited_files(self, now: int) -> _Files:
        files = {source: file for source, file in self._before.items() if source not in (self._source, _LONE)}
        if self._text is not None:
            earlier = self._before.get(self._source) or self._before.get(_LONE)
            files[self._source] = self._text, edit_times(earlier, self._text, now)
        return files


def _section(entries: dict[str, Any], section: str) -> dict[str, Keys]:
    prefix = f"{section}."
    return {name.removeprefix(prefix): keys for name, keys in entries.items() if name.startswith(prefix)}


def _draft_jobs(draft: Draft, wanted: dict[str, Keys]) -> None:
    stored = {job.id: job for job in draft.tx.jobs.set_in_file()}
    for job in (job for job in stored.values() if job.id not in wanted):
        draft.include([job])
        if job.manifest is None and (
            "uses" not in (job.operator or {}) if "." not in job.id else not job.plugin
        ):
            draft.delete(job.id)
        else:
            draft.edit(job.id, file=None)
    edited = {
        job_id: keys for job_id, keys in wanted.items() if job_id not in stored or stored[job_id].file != keys
    }
    draft.include_ids(edited)
    for job_id, keys in edited.items():
        _require_meant(draft, job_id, keys)
        draft.edit(job_id, file=keys)


def _require_meant(draft: Draft, job_id: str, keys: Keys) -> None:
    """Keys may wait for a plugin that is yet to be uploaded, but not for a job that a plugin plainly lacks."""
    job = draft.job(job_id)
    plugin, dot, _ = job_id.partition(".")
    if dot and draft.plugin(plugin) and not (job and (job.manifest or job.file is not None)):
        known = [other.id for other in draft.tx.jobs.of_plugin(plugin) if other.manifest]
        hint = did_you_mean(job_id, known) or f"; it has {', '.join(known)}"
        raise JobRefused(job_id, f"{plugin} has no such job{hint}")
    # Else a team could plant its own keys under a name that the file is about to give to a trusted job.
    made_by_api = job is not None and job.file is None and "uses" in merge_keys(job.operator)
    if job and made_by_api and keys.keys() & {"uses", "group"} and keys.get("group", "default") != job.group:
        raise JobRefused(
            job_id, f"group {job.group} has a job of this name; choose another, or delete that one"
        )
