"""The events that lifecycle hooks receive."""

from dataclasses import dataclass
from datetime import datetime

from jobyard.model.run_status import Status


@dataclass(frozen=True)
class RunEvent:
    run: int
    job: str
    group: str
    host: str
    attempt: int
    scheduled_for: datetime
    status: Status
    message: str = ""


@dataclass(frozen=True)
class PluginEvent:
    plugin: str
    release: str
    group: str
    host: str
