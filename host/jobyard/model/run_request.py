"""What the engine asks of workers."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jobyard.model.timestamps import Micros


@dataclass(frozen=True)
class PoolSpec:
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
class RunRequest:
    """One run to carry out. Secrets are filled in already."""

    run_id: int
    code: PoolSpec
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
