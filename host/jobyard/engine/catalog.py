"""The engine's copy of the jobs, plugins and groups. It is refreshed at the start of each pass."""

import logging

from jobyard.model.accounts import Group
from jobyard.model.cluster import Cluster
from jobyard.model.errors import Refused
from jobyard.model.job import ResolvedJob, owns
from jobyard.model.job_spec import Ignore
from jobyard.model.plugin import Plugin
from jobyard.model.run import QueuedRun
from jobyard.queue.pipelines.graph import PipelineGraph
from jobyard.schedules import Timetable, parse_timetable
from jobyard.store import Tx

log = logging.getLogger("jobyard.schedules")


class Catalog:
    def __init__(self) -> None:
        self.generation = 0
        self.jobs: dict[str, ResolvedJob] = {}
        self.timetables: dict[str, Timetable | None] = {}  # None: this host lacks the extension that reads it
        self.plugins: dict[str, Plugin] = {}
        self.groups: dict[str, Group] = {}
        self.ignore: tuple[Ignore, ...] = ()
        self.has_limits = False  # whether any run may have `locks` or `max_runs`
        self.graph = PipelineGraph([], self.jobs.get)

    def refresh(self, tx: Tx, cluster: Cluster) -> bool:
        """Returns whether anything changed."""
        if cluster.generation == self.generation:
            return False
        for job in tx.jobs.changed_since(self.generation):
            if job.live:
                self.jobs[job.id] = resolved = ResolvedJob.of(job)
                self.timetables[job.id] = _timetable_of(resolved)
            else:
                self.jobs.pop(job.id, None)
        if len(self.jobs) != tx.jobs.count_live():
            self.jobs = {job_id: self.jobs[job_id] for job_id, *_ in tx.jobs.directory()}
        if len(self.timetables) != len(self.jobs):
            self.timetables = {job_id: self.timetables[job_id] for job_id in self.jobs}
        self.plugins |= {plugin.name: plugin for plugin in tx.plugins.changed_since(self.generation)}
        if len(self.plugins) != tx.plugins.count():
            self.plugins = {plugin.name: plugin for plugin in tx.plugins.all()}
        self.groups = tx.accounts.groups()
        self.ignore = tuple(Ignore.parse(rule) for rule in cluster.ignore)
        self.graph = PipelineGraph(tx.jobs.links(), self.jobs.get)
        self.has_limits = any(job.spec.is_limited for job in self.jobs.values()) or tx.locks.any_active()
        self.generation = cluster.generation
        return True

    def is_current(self, run: QueuedRun) -> bool:
        """False if its job was deleted or moved meanwhile."""
        return run.job in self.jobs and owns(self.jobs[run.job].stored, run)

    def pools(self) -> set[tuple[str, str]]:
        """Each loaded plugin, with each group that runs it."""
        pairs = {(job.plugin, job.group) for job in self.jobs.values()}
        pairs |= {(plugin.name, plugin.group) for plugin in self.plugins.values() if not plugin.bundled}
        return {(plugin, group) for plugin, group in pairs if self.plugins[plugin].loaded}


def _timetable_of(job: ResolvedJob) -> Timetable | None:
    try:
        return parse_timetable(job.spec.schedule, job.timezone)
    except Refused as error:
        log.error("%s cannot be scheduled by this host: %s", job.id, error)
        return None
