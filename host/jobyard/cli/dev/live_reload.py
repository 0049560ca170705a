"""`jobyard dev`: load at each save, and show what runs."""

import os
import shlex
import time
from collections.abc import Sequence
from contextlib import suppress

from jobyard.cli.dev.file_watcher import watching
from jobyard.cli.dev.job_listing import show_job, spec_of
from jobyard.cli.dev.project import DevProject
from jobyard.cli.dev.run_printer import showing_runs
from jobyard.cli.dev.stubs import AUTHOR
from jobyard.cli.output import say
from jobyard.model.errors import JobyardError
from jobyard.operations.jobs.views import JobView
from jobyard.operations.plugins.commands import Action, Command, run_command
from jobyard.operations.runs.run_control import run_now


def run_live(project: DevProject, to_run: Sequence[str]) -> None:
    """Returns at Ctrl-C."""
    door = ["--home", str(project.workshop.home.root)]
    if os.environ.get("JOBYARD_URL"):  # which would win over the home
        door += ["--url", project.workshop.url]
    with suppress(KeyboardInterrupt), watching(project.path) as saves, showing_runs(project):
        say(f"Watching {project.path}. Ctrl-C stops, and leaves nothing behind.")
        say(f"Other commands reach this host with {shlex.join(door)}")
        reloader = _Reloader(project, to_run)
        while True:
            reloader.reload()
            saves.wait()


class _Reloader:
    def __init__(self, project: DevProject, to_run: Sequence[str]) -> None:
        self._project = project
        self._services = project.workshop.services
        self._to_run = to_run
        self._tried: tuple[str, str] | None = None
        self._live: str | None = None

    def reload(self) -> None:
        tried, self._tried = self._tried, None
        try:
            package = self._project.workshop.package(self._project.path)
            self._tried = package.digest, package.filename
            if self._tried == tried:
                return
            plugin = self._project.load(package, stopped=False)
        except JobyardError as error:
            meanwhile = "The last good version keeps running." if self._live else "Save a fix to load it."
            say(
                self._project.with_own_paths(f"{time.strftime('%X')} Not loaded: {error}\n{meanwhile}"), "red"
            )
            return
        if self._live not in (None, plugin.name):
            run_command(self._services, AUTHOR, Command(Action.UNLOAD, [self._live], now=True))
        say(
            f"{time.strftime('%X')} {'Reloaded' if self._live else 'Loaded'} {plugin.name} {plugin.version}",
            bold=True,
        )
        self._live = plugin.name
        self._welcome(self._project.workshop.jobs(plugin.name))
        for name in self._to_run:
            try:
                run_now(self._services, AUTHOR, self._project.find_job(plugin.name, name))
            except JobyardError as error:
                say(str(error), "red")

    def _welcome(self, jobs: Sequence[JobView]) -> None:
        self._take_labels(jobs)
        for job in jobs:
            show_job(job, times=0)
            if remark := self._project.missing_secrets(job):
                say(f"    {remark}", "yellow")
        for absent in self._project.workshop.absent_jobs:
            say(f"  {absent} is not here, so it sets off no job; run one that follows it with --run JOB")

    def _take_labels(self, jobs: Sequence[JobView]) -> None:
        """This host stands for any that a job asks for."""
        labels = sorted({label for job in jobs for label in spec_of(job).labels})
        with self._services.store.write() as tx:
            for host in tx.hosts.all():
                tx.hosts.update(host.id, labels=labels)
            tx.new_generation()
