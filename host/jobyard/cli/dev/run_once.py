"""`jobyard dev --once`: one run on this terminal."""

import json
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from jobyard.cli.dev.project import DevProject
from jobyard.cli.dev.stubs import AUTHOR
from jobyard.cli.output import say
from jobyard.cli.signals import stop_signals
from jobyard.cli.values import read_settings
from jobyard.engine.catalog import entry_of
from jobyard.engine.run_requests import build_requests
from jobyard.model.errors import Refused
from jobyard.model.job_spec import Keys
from jobyard.model.run import QueuedRun, Trigger
from jobyard.model.run_status import SUCCESSES
from jobyard.model.worker_events import RunResult
from jobyard.operations.changes.apply import apply_change
from jobyard.operations.changes.draft import JobRefused
from jobyard.operations.jobs.job_editing import create_job, edit_job
from jobyard.operations.jobs.job_reading import get_job, get_template
from jobyard.operations.jobs.views import JobDetail
from jobyard.operations.services import Services
from jobyard.workers import run_in_foreground


def run_once(project: DevProject, name: str, settings: dict[str, str]) -> bool:
    """Returns whether it succeeded."""
    services = project.workshop.services
    try:
        plugin = _load(project, name, settings)
    except Refused as error:
        raise Refused(project.with_own_paths(str(error))) from None
    job_id = project.find_job(plugin, name)
    job = _with_settings(services, job_id, settings, is_template=job_id in project.workshop.templates(plugin))
    if remark := project.missing_secrets(job):
        raise Refused(remark)
    ended = _run(services, job)
    say(*project.describe_result(job_id, ended, json.loads(ended.value or "null")))
    return ended.status in SUCCESSES


def _load(project: DevProject, name: str, settings: dict[str, str]) -> str:
    """Returns the plugin's name. A setting that the manifest leaves to the operator may come from --set."""
    package = project.workshop.package(project.path)
    try:
        return project.load(package, stopped=True).name
    except JobRefused as error:
        plugin = error.job.partition(".")[0]
        if not (settings and error.path[:1] == ("settings",) and error.job == project.job_id(plugin, name)):
            raise
        _set_before_upload(
            project.workshop.services, error.job, {"settings": read_settings(settings, None, {})}
        )
    return project.load(package, stopped=True).name


def _set_before_upload(services: Services, job_id: str, keys: Keys) -> None:
    apply_change(services, AUTHOR, lambda draft: draft.edit(job_id, operator=keys), finish=lambda _: None)


def _with_settings(services: Services, job_id: str, pairs: dict[str, str], *, is_template: bool) -> JobDetail:
    known = get_template(services, AUTHOR, job_id) if is_template else get_job(services, AUTHOR, job_id)
    keys = {"settings": read_settings(pairs, known.settings_schema, known.settings)}
    if is_template:
        return create_job(
            services, AUTHOR, job_id.partition(".")[2], keys | {"uses": job_id, "enabled": False}
        )
    return edit_job(services, AUTHOR, job_id, keys)


def _run(services: Services, view: JobDetail) -> RunResult:
    loader, settings = services.loader, services.config.host
    with services.store.read() as tx:
        job, plugin, group = (
            tx.jobs.get(view.id),
            tx.plugins.get(view.plugin),
            tx.accounts.groups()[view.group],
        )
    assert job and plugin
    with loader.holding(key := loader.key(plugin, group)):
        code = loader.load_stored(key)
        with services.store.write() as tx:
            ticket = QueuedRun(1, job.id, view.group, tx.now, Trigger.MANUAL.value, shards=view.shards)
            orders, refused = build_requests(tx, services.vault, [(ticket, entry_of(job), code)], skew=0)
        if refused:
            return refused[0]
        with _signals_for_the_job():
            return run_in_foreground(orders[0], settings, settings.pass_env)


@contextmanager
def _signals_for_the_job() -> Iterator[None]:
    """Ctrl-C reaches it from the terminal, and may be meant for a debugger. Any other stop ends it."""
    others = set(psutil.Process().children())

    def end_it(*_: object) -> None:
        for child in set(psutil.Process().children()) - others:
            with suppress(psutil.NoSuchProcess):
                for process in [*child.children(recursive=True), child]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()

    before = {signal.SIGINT: signal.signal(signal.SIGINT, lambda *_: None)}
    before |= {number: signal.signal(number, end_it) for number in stop_signals() if number != signal.SIGINT}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
