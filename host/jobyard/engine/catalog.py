"""What is wanted, as the engine keeps it in memory. It is brought up to date at the start of each pass."""

import json
import logging
from dataclasses import dataclass

from jobyard.model.accounts import Group
from jobyard.model.cluster import Cluster
from jobyard.model.errors import Refused
from jobyard.model.job import DesiredState, Job
from jobyard.model.job_spec import Ignore, JobSpec, read_spec
from jobyard.model.plugin import Plugin
from jobyard.schedules import Timetable, parse_timetable
from jobyard.store import Tx

log = logging.getLogger("jobyard.schedules")


@dataclass(frozen=True, slots=True)
class CatalogJob:
    id: str
    plugin: str
    group: str
    spec: JobSpec
    timezone: str
    timetable: Timetable | None  # None: only other hosts have the extension that reads it
    anchors: dict[str, int]
    started: bool
    secrets: frozenset[str]


def entry_of(job: Job) -> CatalogJob:
    assert job.plugin and job.group and job.spec
    spec = read_spec(job.spec)
    assert spec.timezone
    try:
        timetable = parse_timetable(spec.schedule, spec.timezone)
    except Refused as error:
        log.error("%s cannot be scheduled by this host: %s", job.id, error)
        timetable = None
    started = job.desired_state == DesiredState.STARTED
    return CatalogJob(
        job.id, job.plugin, job.group, spec, spec.timezone, timetable, job.anchors, started, spec.secrets
    )


class Catalog:
    def __init__(self) -> None:
        self.generation = 0
        self.jobs: dict[str, CatalogJob] = {}
        self.plugins: dict[str, Plugin] = {}
        self.groups: dict[str, Group] = {}
        self.ignore: tuple[Ignore, ...] = ()
        self.followers: dict[str, list[CatalogJob]] = {}

    def refresh(self, tx: Tx, cluster: Cluster) -> bool:
        """Returns whether anything changed."""
        if cluster.generation == self.generation:
            return False
        for job in tx.jobs.changed_since(self.generation):
            if job.live:
                self.jobs[job.id] = entry_of(job)
            else:
                self.jobs.pop(job.id, None)
        if len(self.jobs) != tx.jobs.count_live():
            self.jobs = {job_id: self.jobs[job_id] for job_id, *_ in tx.jobs.directory()}
        self.plugins |= {plugin.name: plugin for plugin in tx.plugins.changed_since(self.generation)}
        if len(self.plugins) != tx.plugins.count():
            self.plugins = {plugin.name: plugin for plugin in tx.plugins.all()}
        self.groups = tx.accounts.groups()
        self.ignore = tuple(Ignore.parse(rule) for rule in cluster.ignore)
        self.followers = {}
        for job_id, upstream in tx.jobs.links():
            self.followers.setdefault(upstream, []).append(self.jobs[job_id])
        self.generation = cluster.generation
        return True

    def pools(self) -> set[tuple[str, str]]:
        """Each loaded plugin, with each group that runs it."""
        pairs = {(entry.plugin, entry.group) for entry in self.jobs.values()}
        pairs |= {(plugin.name, plugin.group) for plugin in self.plugins.values() if not plugin.bundled}
        return {(plugin, group) for plugin, group in pairs if self.plugins[plugin].loaded}


def settings_of(spec: JobSpec, overrides: str | None) -> dict[str, object]:
    if overrides is None:
        return spec.settings
    return {
        name: value for name, value in (spec.settings | json.loads(overrides)).items() if value is not None
    }
