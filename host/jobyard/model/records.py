"""What the store keeps about plugins, jobs, runs and hosts."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from jobyard.model.instants import Micros
from jobyard.model.job import Keys
from jobyard.model.status import Status

FOREVER: Micros = 2**62


@dataclass(frozen=True)
class Cluster:
    """What all hosts share. One host is a cluster of one."""

    generation: int  # goes up with each change to what is wanted
    timezone: str
    defaults: Keys
    ignore: list[Keys]
    paused_until: Micros  # in the past: when the last pause ended
    turn: int  # how far the queue has been served
    key_id: str | None  # names the key that the secrets are encrypted with


@dataclass(frozen=True)
class Release:
    plugin: str
    digest: str
    version: str
    filename: str
    size: int
    manifest: dict[str, Any]
    schemas: dict[str, Any]  # of each class's Settings
    fields: dict[str, Any]
    dependency_key: str
    lock: str
    uploaded_by: str
    uploaded_at: Micros
    live_at: Micros  # when it last went live by an upload
    previous: str | None  # the release that it then replaced


@dataclass(frozen=True)
class Plugin:
    name: str
    group: str
    release: str
    loaded: bool
    bundled: bool
    revision: int  # the generation in which it last changed
    epochs: dict[str, int] = field(default_factory=dict)  # for each group; a new one means fresh workers
    moved_from: str | None = None  # the group in whose folder a host may still have its data
    rollback_after: int | None = None  # set while the live release may still be rolled back by itself
    live_after_run: int = 0  # the id of the last run before this release went live


class Wanted(StrEnum):
    STARTED = "started"
    STOPPED = "stopped"
    HELD = "held"  # stopped only because its plugin was unloaded


@dataclass(frozen=True)
class Job:
    """The layers of a job's keys, and what they come to.

    A job that is not `live` is a template, or only keys that wait for a release which has the job.
    """

    id: str
    manifest: Keys | None = None
    operator: Keys | None = None
    file: Keys | None = None
    uses: str | None = None
    plugin: str | None = None
    group: str | None = None
    spec: str | None = None  # the effective keys, as JSON
    live: bool = False
    wanted: Wanted = Wanted.STARTED
    anchors: dict[str, Micros] = field(default_factory=dict)
    started_at: Micros = 0
    revision: int = 0


def is_scheduled(job: Job | None) -> bool:
    return job is not None and job.live and job.wanted == Wanted.STARTED


class Clock(NamedTuple):
    job: str
    next_due: Micros | None
    planned_at: Micros


class Trigger(StrEnum):
    SCHEDULE = "schedule"
    MANUAL = "manual"
    AFTER = "after"


@dataclass(slots=True)
class Ticket:
    """A run as the queue sees it. Its key is (job, scheduled_for, occasion, only_host, shard, attempt)."""

    id: int
    job: str
    group: str
    scheduled_for: Micros
    trigger: str = Trigger.SCHEDULE.value
    occasion: int = 0  # 0 for a due time, so that it starts once; else the id of its first run
    only_host: str = ""  # with hosts = "all"
    shard: int = 0
    shards: int = 1
    attempt: int = 1
    retries: int = 0  # how much of `retry` is used up
    overrides: str | None = None  # settings for this run alone, as JSON
    not_before: Micros | None = None  # None: held until the job's earlier runs have ended
    turn: int = 0
    host_id: str | None = None  # set by a claim
    host: str | None = None
    release: str | None = None
    offered_to: str | None = None
    offered_at: Micros | None = None


@dataclass(frozen=True)
class Run:
    id: int
    job: str
    group: str
    scheduled_for: Micros
    trigger: str
    occasion: int
    only_host: str
    shard: int
    shards: int
    attempt: int
    overrides: str | None
    not_before: Micros | None
    host: str | None
    release: str | None
    status: Status
    started_at: Micros | None
    finished_at: Micros | None
    code: int | None
    message: str | None
    detail: str | None
    value: str | None
    metrics: str | None
    cpu_seconds: float | None
    peak_memory: int | None
    progress: float | None
    cancel: str | None


class HostState(StrEnum):
    LIVE = "live"
    DRAINING = "draining"
    STOPPED = "stopped"
    LOST = "lost"


@dataclass(frozen=True)
class Host:
    name: str
    id: str  # new at each start
    home: str  # tells this machine and folder from any other
    state: HostState
    labels: list[str]
    capacity: int
    key_id: str
    version: str
    confinement: str
    started_at: Micros
    renewed_at: Micros
    lease_until: Micros
    url: str | None = None
    applied: int = 0  # the generation that the next four describe
    loading: list[str] = field(default_factory=list)
    ending: list[str] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)  # by "plugin/group"
    teardowns: dict[str, str] = field(default_factory=dict)  # why the last one failed, likewise

    @property
    def present(self) -> bool:
        return self.state in (HostState.LIVE, HostState.DRAINING)

    def is_up(self, now: Micros) -> bool:
        return self.present and self.lease_until > now

    def failure(self, plugin: str, group: str) -> str | None:
        return self.failures.get(f"{plugin}/{group}")


@dataclass(frozen=True)
class Problem:
    """Something that an operator should put right. It shows in `status` until it is cleared."""

    key: str
    message: str
    since: Micros
    group: str | None = None  # None: for admins
