"""What all pools and workers of a fleet share."""

from dataclasses import dataclass, field
from pathlib import Path

from jobyard.model.limits import Limits
from jobyard.model.work import Ended, WorkEvent
from jobyard.workers.channel import Channel
from jobyard.workers.launcher import Launcher
from jobyard.workers.loop import Loop
from jobyard.workers.run import Run


@dataclass
class Services:
    loop: Loop
    channel: Channel
    launcher: Launcher
    home: Path
    limits: Limits
    pass_env: tuple[str, ...]
    lease_end: float | None = None
    runs: dict[int, Run] = field(default_factory=dict)  # all that have not ended, by id
    events: list[WorkEvent] = field(default_factory=list)  # since the engine was last woken

    def ensure_channel(self) -> None:
        if not self.channel.is_intact():
            self.channel.move_to_new_folder()
            self.launcher.tell_every_keeper(self.channel.folder, "folder", str(self.channel.folder))

    def end(self, ended: Ended) -> None:
        self.runs.pop(ended.run_id, None)
        self.events.append(ended)
