"""Checks a jobyard.toml on its host, or else on a temporary one."""

import os
from collections.abc import Iterator
from pathlib import Path

from jobyard.cli.client.api import connect
from jobyard.cli.client.host_discovery import NoHost
from jobyard.cli.dev.placeholder_jobs import AUTHOR, add_stub_job, add_stub_plugin
from jobyard.cli.dev.temp_host import TempHost, open_temp_host
from jobyard.cli.output import say, warn
from jobyard.model.config import CONFIG_FILE, Config
from jobyard.model.errors import Forbidden, Refused, TooLarge, Unauthenticated, did_you_mean
from jobyard.model.job_spec import JobSpec, merge_keys
from jobyard.model.manifest import UploadFields
from jobyard.model.names import DEFAULT_GROUP
from jobyard.operations.cluster.config import check_config
from jobyard.operations.cluster.config_reading import read_config
from jobyard.releases import bundled_plugins, read_manifest
from jobyard.sources import read_config_file


def check_config_file(path: Path, home: Path | None, url: str | None, token: str | None) -> list[str]:
    """Returns what could not be checked."""
    if not path.exists():
        raise Refused(f"there is no {path}; name a {CONFIG_FILE}")
    text = read_config_file(path)
    if text is None:
        raise Refused(f"{path} is empty, which a host takes for half written; to set nothing, put a # in it")
    if home is None and "JOBYARD_HOME" not in os.environ and (path.parent / "state" / "host.json").exists():
        home = path.parent
    try:
        client = connect(home, url, token)
        client.post("/config/check", {"text": text})
    except (NoHost, Unauthenticated, Forbidden, TooLarge) as error:
        if url or os.environ.get("JOBYARD_URL") or not isinstance(error, NoHost):
            warn(f"the host cannot be asked: {error}")
        unchecked = _check_offline(text)
        say(f"{path} is good, as far as can be told without a host.", "green")
        return unchecked
    say(f"{path} is good: the host at {client.url} would take it.", "green")
    return []


def _check_offline(text: str) -> list[str]:
    config = read_config(text)
    unchecked: list[str] = []
    if config.jobs:
        specs = {job: JobSpec.parse(merge_keys(keys)) for job, keys in config.jobs.items()}
        with open_temp_host() as host:
            unchecked += _add_groups(host, config, specs)
            unchecked += _stub_bundled(host, specs)
            unchecked += _stub_other_jobs(host, specs)
            check_config(host.services, AUTHOR, text)
    return [
        *unchecked,
        "how it fits with the plugins that the host has, and with what operators have changed",
    ]


def _add_groups(host: TempHost, config: Config, specs: dict[str, JobSpec]) -> Iterator[str]:
    for group in sorted({spec.group for spec in specs.values() if spec.group} - {DEFAULT_GROUP}):
        host.add_group(group, trusted=True)
        if group not in config.groups:
            yield f"that the group {group} exists"


def _stub_bundled(host: TempHost, specs: dict[str, JobSpec]) -> Iterator[str]:
    """Stubs the bundled plugins that would need an install. The others are loaded."""
    for name, folder in bundled_plugins().items():
        users = [job for job, spec in specs.items() if (spec.uses or "").startswith(f"{name}.")]
        if users and (manifest := read_manifest(folder, name, UploadFields())).dependencies:
            add_stub_plugin(host.services, name, manifest.jobs, bundled=True)
            yield f"the settings of {', '.join(users)}, for which the plugin {name} must be installed"


def _stub_other_jobs(host: TempHost, specs: dict[str, JobSpec]) -> Iterator[str]:
    """Stubs each job that the file names but does not define."""
    made_here = {job for job in specs if "." not in job}
    bundled = bundled_plugins()
    groups: dict[str, str] = {}  # by plugin, or by job if it has no dot
    named: list[str] = []
    for job, spec in specs.items():
        named += filter(None, [job, spec.uses, *spec.after, *spec.after_any])
        if spec.group:
            groups.setdefault(_origin(job, specs).partition(".")[0], spec.group)
    for job in dict.fromkeys(named):
        owner, dot, _ = job.partition(".")
        if job not in made_here and not (dot and owner in bundled):
            add_stub_job(host.services, job, groups.get(owner, DEFAULT_GROUP))
            hint = did_you_mean(owner, bundled if dot else made_here)
            yield f"that the host has the job {job}, and any settings for it{hint}"


def _origin(job: str, specs: dict[str, JobSpec]) -> str:
    """The job at the end of the `uses` chain."""
    seen = set()
    while job not in seen and job in specs and (uses := specs[job].uses):
        seen.add(job)
        job = uses
    return job
