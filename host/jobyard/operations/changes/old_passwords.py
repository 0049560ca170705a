"""Encrypts the passwords that an older version stored in clear text."""

import json
import logging
from dataclasses import replace

from jobyard.access.caller import system_caller
from jobyard.access.vault import Vault
from jobyard.model.errors import Conflict, Unavailable
from jobyard.model.job import Job
from jobyard.model.job_spec import merge_keys
from jobyard.operations.changes.draft import Draft
from jobyard.operations.changes.password_encryptor import PasswordEncryptor
from jobyard.store import Store, Tx

log = logging.getLogger("jobyard.store")


def encrypt_old_passwords(store: Store, vault: Vault) -> None:
    """Does its work once for each database. It needs no worker, so a plugin that cannot load is no obstacle."""
    try:
        with store.write(long_running=True) as tx:
            found_any = tx.cluster.has_clear_passwords() and _encrypt(tx, vault)
    except Conflict as error:
        log.error("the passwords in settings are not encrypted yet: %s", error)
        return
    if found_any:
        try:
            store.erase_old_data(rebuild=True)
        except Unavailable as error:
            log.warning("passwords may be left in the database's free space; run VACUUM on it: %s", error)


def _encrypt(tx: Tx, vault: Vault) -> bool:
    draft = Draft(tx, system_caller("passwords"))
    draft.include(tx.jobs.all())
    encryptor = PasswordEncryptor(draft, vault)
    encryptor.encrypt_defaults()
    encryptor.encrypt_jobs()
    encryptor.claim_key()
    jobs = [_with_merged_settings(draft, job) for job in draft.jobs.values() if job]
    revision = tx.new_generation()
    tx.jobs.put([replace(job, revision=revision) for job in jobs if job != draft.before[job.id]])
    encryptor.encrypt_other_copies([tx.plugins.live_release(plugin) for plugin in tx.plugins.all()])
    tx.cluster.update(has_clear_passwords=False)
    return encryptor.was_used


def _with_merged_settings(draft: Draft, job: Job) -> Job:
    if "settings" not in (keys := json.loads(job.spec or "{}")):
        return job
    keys["settings"] = merge_keys(*draft.layers_of(job)[2].values())["settings"]
    return replace(job, spec=json.dumps(keys, separators=(",", ":")))
