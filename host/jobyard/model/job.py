"""Jobs, as they are stored."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from jobyard.model.job_spec import Keys
from jobyard.model.timestamps import Micros


class DesiredState(StrEnum):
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
    desired_state: DesiredState = DesiredState.STARTED
    anchors: dict[str, Micros] = field(default_factory=dict)
    started_at: Micros = 0
    revision: int = 0


def is_scheduled(job: Job | None) -> bool:
    return job is not None and job.live and job.desired_state == DesiredState.STARTED


class ScheduleCursor(NamedTuple):
    job: str
    next_due: Micros | None
    planned_at: Micros
