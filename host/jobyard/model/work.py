"""What the engine asks of workers, and what it hears back."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jobyard.model.instants import Micros
from jobyard.model.status import Status


@dataclass(frozen=True)
class Code:
    """One release, as one group runs it. Equal values share a pool of workers."""

    plugin: str
    release: str
    group: str
    epoch: int  # goes up with each restart, so that the pool is a new one
    root: Path
    import_paths: tuple[Path, ...]
    site_packages: Path | None  # the release's own dependencies
    data_dir: Path
    confined: bool = False
    read: tuple[Path, ...] = ()  # granted to confined code, beyond the usual
    write: tuple[Path, ...] = ()


@dataclass(slots=True)
class Order:
    """One run to carry out. Secrets are filled in already."""

    run_id: int
    code: Code
    job: str
    job_class: str
    scheduled_for: Micros
    timezone: str
    settings: Mapping[str, Any]
    env: Mapping[str, str]
    state: str = "{}"  # JSON
    attempt: int = 1
    shard: int = 0
    shards: int = 1
    timeout: float | None = None
    grace: float = 5.0
    memory: int | None = None
    secrets: tuple[str, ...] = ()  # values to mask in all that comes back
    exclusive: bool = False  # must be dead before the host's lease runs out


@dataclass(slots=True)
class Started:
    run_id: int
    at: Micros


@dataclass(slots=True)
class Output:
    """The next bytes of a log, masked and within the limit."""

    run_id: int
    data: bytes


@dataclass(slots=True)
class Progress:
    run_id: int
    fraction: float
    message: str


@dataclass(slots=True)
class Ended:
    """The last event of a run. Its text holds no NUL and no lone surrogate, so any database takes it."""

    run_id: int
    status: Status
    finished_at: Micros
    started_at: Micros | None = None  # when `run` was entered
    message: str = ""
    detail: str = ""
    code: int | None = None  # fits 64 bits
    value: str | None = None  # JSON
    metrics: str | None = None  # JSON: names and finite numbers
    state: str | None = None  # JSON; None unless the run succeeded and changed it
    exception_types: tuple[str, ...] = ()  # the class and its bases, as "module.Name"
    cpu_seconds: float | None = None
    peak_memory: int | None = None


WorkEvent = Started | Output | Progress | Ended


@dataclass(frozen=True)
class WorkerInfo:
    pid: int
    plugin: str
    release: str
    group: str
    run_id: int | None
    memory: int | None
