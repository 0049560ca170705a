"""Runs one plugin's jobs, in a worker or in the foreground."""

import json
import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from jobyard_runner.importing import explain, find_class, load_classes
from jobyard_runner.process_state import ProcessState, set_variables
from jobyard_runner.protocol import PluginCode, ResultMessage, Task
from jobyard_runner.result_message import build_result_message
from jobyard_sdk import BaseJob, Context, Result
from jobyard_sdk._awaiting import Awaiter
from jobyard_sdk._context import Cancellation
from jobyard_sdk._logs import job_logger
from jobyard_sdk._outcome import PLAIN_OK, result_of_error, result_of_return
from jobyard_sdk._settings import build_settings

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Interrupted(BaseException):
    """Raised in a job that has not ended by itself halfway through its grace."""


EMPTY_OK = ResultMessage("ok")


@dataclass(slots=True)
class _Job:
    instance: BaseJob
    log: logging.Logger
    env: Mapping[str, str]
    process_state: ProcessState


class Executor:
    def __init__(
        self,
        plugin: PluginCode,
        *,
        on_progress: Callable[[int, float, str], None],
        on_set_up: Callable[[], None],
        on_start: Callable[[Task], None],
    ) -> None:
        self.cancellation = Cancellation()
        self.interruptible = False
        self.reusable = True
        self.classes = load_classes(plugin)
        self._root = Path(plugin.root)
        self._data_dir = Path(plugin.data_dir)
        self._on_progress, self._on_set_up, self._on_start = on_progress, on_set_up, on_start
        self._imported = self._process_state = ProcessState()
        self._jobs: dict[tuple[str, str], _Job] = {}
        self._awaiter = Awaiter()

    def job_class(self, path: str) -> type[BaseJob]:
        if path not in self.classes:
            self.classes[path] = find_class(path)
        return self.classes[path]

    def execute(self, task: Task, max_value: int) -> ResultMessage:
        ctx = None
        failure = None
        try:
            try:
                self.interruptible = True
                job, ctx = self._prepare(task)
                self._on_start(task)
                result = result_of_return(self._awaiter.finish(job.run(ctx)))
            finally:
                self.interruptible = False
        except BaseException as error:
            failure = error
            result = result_of_error(error) if ctx else _not_started(error)
        self.reusable = self._process_state.finish_run()
        if result is PLAIN_OK and ctx and ctx.state == {} and task.state == "{}":
            return EMPTY_OK
        try:
            return build_result_message(result, failure, ctx.state if ctx else {}, task, max_value)
        except Exception as error:
            return build_result_message(result_of_error(error), error, {}, task, max_value)

    def _prepare(self, task: Task) -> tuple[BaseJob, Context]:
        job_class = self.job_class(task.job_class)
        job = self._jobs.get((task.job, task.job_class))
        if job and job.env != task.env:
            self._change_environment(job, task.env)
        self._process_state = job.process_state if job else self._imported
        self._process_state.restore()
        if not job and task.env:
            set_variables(task.env)
        settings = build_settings(job_class, task.settings)
        job = job or self._set_up(job_class, task)
        job.log.disabled = False
        return job.instance, Context(
            job=task.job,
            run_id=task.run_id,
            attempt=task.attempt,
            scheduled_for=(_EPOCH + timedelta(0, 0, task.scheduled_for)).astimezone(ZoneInfo(task.timezone)),
            settings=settings,
            state={} if task.state == "{}" else json.loads(task.state),
            log=job.log,
            data_dir=self._data_dir,
            plugin_dir=self._root,
            shard=task.shard,
            shards=task.shards,
            _cancellation=self.cancellation,
            _report=self._on_progress,
        )

    def _set_up(self, job_class: type[BaseJob], task: Task) -> _Job:
        instance = job_class()
        has_setup = job_class.setup is not BaseJob.setup
        if has_setup:
            self._awaiter.finish(instance.setup(), keep_tasks=True)
            os.chdir(self._data_dir)
        if has_setup or job_class.__init__ is not object.__init__:
            self._on_set_up()
            self._process_state = ProcessState()
        elif task.env:
            self._process_state = ProcessState()
        job = _Job(instance, job_logger(task.job), task.env, self._process_state)
        self._jobs[task.job, task.job_class] = job
        return job

    def _change_environment(self, job: _Job, env: Mapping[str, str]) -> None:
        """Applies a job's edited `env`, and keeps what its `setup` did to the process."""
        self._imported.restore()
        original = {name: os.environ[name] for name in job.env if name in os.environ}
        job.process_state.restore()
        for name in job.env:
            os.environ.pop(name, None)
        set_variables({**original, **env})
        job.env, job.process_state = env, ProcessState()

    def tear_down(self) -> list[str]:
        """Returns a message for each failure."""
        failures = []
        for (name, _), job in reversed(self._jobs.items()):
            try:
                job.process_state.restore()
                self._awaiter.finish(job.instance.teardown())
            except BaseException as error:
                failures.append(f"teardown of {name} failed: {explain(error, str(self._root))}")
        return failures


def _not_started(error: BaseException) -> Result:
    result = result_of_error(error)
    return Result("exception", f"could not start: {result.message or 'setup called sys.exit'}", result.detail)
