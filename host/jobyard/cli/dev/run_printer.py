"""Shows the logs and results of runs as they come."""

import threading
from _thread import interrupt_main
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from jobyard.cli.dev.project import DevProject
from jobyard.cli.dev.stubs import AUTHOR
from jobyard.cli.output import say
from jobyard.model.errors import NotFound, Unavailable
from jobyard.model.run_status import Status
from jobyard.operations.reports.feed import Feed
from jobyard.operations.runs.run_reading import get_run, read_log
from jobyard.operations.runs.views import RunView

_LOOK_EVERY = 0.05
_LONGEST_HELD_BACK = 4096


@dataclass
class _Followed:
    title: str
    position: int = 0
    rest: bytes = b""  # a line that has not ended yet


class _Ticker:
    def __init__(self, project: DevProject) -> None:
        self._project = project
        self._services = project.workshop.services
        self._feed = Feed(self._services)
        self._runs: dict[int, _Followed] = {}

    def show_news(self) -> None:
        moved = [run for run in self._feed.news(AUTHOR) if isinstance(run, RunView)]
        for run in (run for run in moved if run.status is not Status.QUEUED):
            followed = self._runs.setdefault(run.id, _Followed(f"{run.job} #{run.id}"))
            self._show_log(run.id)
            if run.finished_at is not None:
                self._show_result(get_run(self._services, AUTHOR, run.id))
            elif run.progress is not None:
                say(f"{followed.title} {run.progress:.0%} {run.message}")
        for run_id in self._runs:
            self._show_log(run_id)

    def _show_log(self, run_id: int) -> None:
        run = self._runs[run_id]
        part = read_log(self._services, AUTHOR, run_id, run.position)
        *lines, run.rest = (run.rest + part.data).split(b"\n")
        run.position = part.end
        if run.rest and (part.finished or len(run.rest) > _LONGEST_HELD_BACK):
            lines, run.rest = [*lines, run.rest], b""
        if lines:
            start = f"{run.title} | "
            text = "\n".join(start + line.decode(errors="replace").removesuffix("\r") for line in lines)
            say(self._project.with_own_paths(text))

    def _show_result(self, run: RunView) -> None:
        title = self._runs.pop(run.id).title
        say(*self._project.describe_result(title, run, run.value))


@contextmanager
def showing_runs(project: DevProject) -> Iterator[None]:
    """On a thread of its own, so that it goes on during an install."""
    ticker, done = _Ticker(project), threading.Event()

    def follow() -> None:
        try:
            while not done.wait(_LOOK_EVERY):
                with suppress(Unavailable, NotFound):
                    ticker.show_news()
        except BrokenPipeError:  # nobody is reading any more
            interrupt_main()

    thread = threading.Thread(target=follow, name="ticker", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join(2)
