"""Works out each job's `env` before its plugin is imported, because modules read it at their import."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from jobyard.access.vault import Vault
from jobyard.model.errors import Refused
from jobyard.model.job import JobKind, declaring_plugin
from jobyard.model.job_spec import Keys, merge_keys
from jobyard.model.manifest import Manifest
from jobyard.model.secret_refs import secret_name
from jobyard.model.worker_request import JobNeeds
from jobyard.store import Store, Tx


def job_needs(store: Store, vault: Vault, group: str, manifest: Manifest) -> list[JobNeeds]:
    """For a release that may not be live yet, so its manifest is merged with the keys that are stored."""
    with store.read() as tx:
        defaults = tx.cluster.get().defaults
        stored = {
            job.id: job
            for job in [*tx.jobs.of_plugin(manifest.name), *tx.jobs.many(tx.jobs.without_release())]
        }
        overrides = {
            key: job.overrides for key, job in stored.items() if declaring_plugin(key) == manifest.name
        }
        jobs: dict[str, Keys] = {}
        for name, keys in manifest.jobs.items():
            job_id = f"{manifest.name}.{name}"
            jobs[job_id] = merge_keys(defaults, keys, overrides.get(job_id))
        if not jobs:  # only the import will tell which jobs there are
            jobs[""] = merge_keys(
                defaults, next((keys for keys in overrides.values() if "env" in keys), None)
            )
        for job in stored.values():
            keys = json.loads(job.spec) if job.kind is JobKind.DERIVED and job.spec else {}
            if job.group == group and keys.get("class") in manifest.classes:
                jobs[job.id] = keys
        return [_needs(tx, vault, group, job_id, keys) for job_id, keys in jobs.items()]


def _needs(tx: Tx, vault: Vault, group: str, job_id: str, keys: Keys) -> JobNeeds:
    env, secrets = {}, []
    for variable, value in keys.get("env", {}).items():
        if name := secret_name(value):
            with suppress(Refused):  # a run will say that the secret is missing
                env[variable] = vault.read_secrets(tx, group, [name])[name]
                secrets.append(env[variable])
        else:
            env[variable] = value
    fresh = keys.get("fresh") is True
    return JobNeeds(
        job=job_id, job_class=keys.get("class"), env=env_as_text(env), secrets=tuple(secrets), fresh=fresh
    )


def env_as_text(env: Mapping[str, Any]) -> dict[str, str]:
    return {name: value if isinstance(value, str) else json.dumps(value) for name, value in env.items()}
