"""Runs, as they are stored."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from jobyard.model.run_status import Status
from jobyard.model.timestamps import Micros
from jobyard.model.worker_events import RunResult


class Trigger(StrEnum):
    SCHEDULE = "schedule"
    MANUAL = "manual"
    AFTER = "after"


@dataclass(slots=True)
class QueuedRun:
    """A run as the queue sees it. Its key is (job, scheduled_for, execution, only_host, shard, attempt)."""

    id: int
    job: str
    group: str
    scheduled_for: Micros
    trigger: str = Trigger.SCHEDULE.value
    execution: int = 0  # 0 for a due time, so that the key is unique; else the id of its first run
    only_host: str = ""  # with hosts = "all"
    shard: int = 0
    shards: int = 1
    attempt: int = 1
    retries: int = 0  # how much of `retry` is used up
    overrides: str | None = None  # settings for this run alone, as JSON
    not_before: Micros | None = None  # None: held until the job's earlier runs have ended
    queue_position: int = 0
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
    execution: int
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
    former_job: bool  # its job was deleted; another may have that name now


class FinalResult(NamedTuple):
    """A last attempt: one that was not skipped or cancelled, and will not be retried or ignored."""

    run: QueuedRun
    result: RunResult
