"""What the engine asks of workers."""

from dataclasses import dataclass
from pathlib import Path

from jobyard_runner.protocol import Task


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


@dataclass(slots=True, kw_only=True)
class RunRequest(Task):
    """A task, with what only the host needs to know about it."""

    pool_spec: PoolSpec
    fresh: bool = False
    timeout: float | None = None
    grace: float = 5.0
    memory: int | None = None
    secrets: tuple[str, ...] = ()  # values to mask in its log and result
