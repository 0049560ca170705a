"""Shows the logs and results of runs as they come."""

import json
import threading
from _thread import interrupt_main
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from jobyard.cli.dev.placeholder_jobs import AUTHOR
from jobyard.cli.dev.project import DevProject
from jobyard.cli.output import say
from jobyard.model.errors import NotFound, Unavailable
from jobyard.model.run_status import Status
from jobyard.model.units import clip
from jobyard.operations.reports.change_feed import ChangeFeed
from jobyard.operations.runs.run_reading import get_run, read_log
from jobyard.operations.runs.views import RunView

_POLL_INTERVAL = 0.05
_MAX_PARTIAL_LINE = 4096
_MAX_ITEM_LENGTH = 40


@dataclass
class _FollowedRun:
    title: str
    position: int = 0
    rest: bytes = b""  # a line that has not ended yet


class _RunPrinter:
    def __init__(self, project: DevProject) -> None:
        self._project = project
        self._services = project.host.services
        self._feed = ChangeFeed(self._services)
        self._runs: dict[int, _FollowedRun] = {}

    def print_changes(self) -> None:
        for run in self._feed.events(AUTHOR):
            if not isinstance(run, RunView) or run.status is Status.QUEUED:
                continue
            followed = self._runs.setdefault(run.id, _FollowedRun(_title(run)))
            self._show_log(run.id)
            if run.finished_at is not None:
                del self._runs[run.id]
                result = get_run(self._services, AUTHOR, run.id)
                say(*self._project.describe_result(followed.title, result, result.value))
            elif run.progress is not None:
                say(f"{followed.title} {run.progress:.0%} {run.message}")
        for run_id in self._runs:
            self._show_log(run_id)

    def _show_log(self, run_id: int) -> None:
        run = self._runs[run_id]
        part = read_log(self._services, AUTHOR, run_id, run.position)
        *lines, run.rest = (run.rest + part.data).split(b"\n")
        run.position = part.end
        if run.rest and (part.finished or len(run.rest) > _MAX_PARTIAL_LINE):
            lines, run.rest = [*lines, run.rest], b""
        if lines:
            start = f"{run.title} | "
            text = "\n".join(start + line.decode(errors="replace").removesuffix("\r") for line in lines)
            say(self._project.with_source_paths(text))


def _title(run: RunView) -> str:
    item = (
        "" if run.item is None else f" [{clip(json.dumps(run.item, ensure_ascii=False), _MAX_ITEM_LENGTH)}]"
    )
    return f"{run.job}{item} #{run.id}"


@contextmanager
def printing_runs(project: DevProject) -> Iterator[None]:
    """Prints from a thread, so that output continues during an install."""
    printer, done = _RunPrinter(project), threading.Event()

    def follow() -> None:
        try:
            while not done.wait(_POLL_INTERVAL):
                with suppress(Unavailable, NotFound):
                    printer.print_changes()
        except BrokenPipeError:  # nobody is reading any more
            interrupt_main()

    thread = threading.Thread(target=follow, name="run-printer", daemon=True)
    thread.start()
    try:
        yield
        done.set()
        thread.join()
        printer.print_changes()  # those since its last poll
    finally:
        done.set()
        thread.join(2)
