"""Runs a job inside a unit test, with no host."""

import contextlib
import inspect
import json
import logging
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TextIO
from unittest.mock import patch

from jobyard_sdk._awaiting import Awaiter
from jobyard_sdk._context import Cancellation, Context
from jobyard_sdk._job import BaseJob
from jobyard_sdk._logs import catch_logging, job_logger
from jobyard_sdk._result import Result
from jobyard_sdk._settings import build_settings
from jobyard_sdk._stored_result import DEFAULT_MAX_VALUE, result_of_error, result_of_return, stored_parts

__all__ = ["JobRun", "run_job"]


@dataclass(frozen=True)
class JobRun:
    """What a host would have recorded. `state` is what the next run would be given."""

    result: Result
    log: str
    state: dict[str, Any]
    progress: list[tuple[float, str]]

    @property
    def status(self) -> str:
        return self.result.status

    @property
    def message(self) -> str:
        return self.result.message

    @property
    def value(self) -> Any:
        return self.result.value


def run_job(
    job_class: type[BaseJob],
    settings: Mapping[str, Any] | None = None,
    *,
    state: Mapping[str, Any] | None = None,
    env: Mapping[str, str] | None = None,
    data_dir: str | Path | None = None,
    scheduled_for: datetime | None = None,
    attempt: int = 1,
    shard: int = 0,
    shards: int = 1,
    cancelled: bool = False,
) -> JobRun:
    """Calls `setup`, `run` and `teardown` as a worker would, in `data_dir` (by default a temporary one).

    What `setup` or `run` raises becomes a result with the status `exception`, as do invalid settings.
    """
    stored = json.dumps(dict(state or {}))
    progress: list[tuple[float, str]] = []
    cancellation = Cancellation()
    if cancelled:
        cancellation.set()
    with tempfile.TemporaryDirectory() as scratch:
        ctx = Context(
            job=job_class.__name__,
            run_id=1,
            attempt=attempt,
            scheduled_for=scheduled_for or datetime.now(UTC),
            settings=dict(settings or {}),
            state=json.loads(stored),
            log=job_logger(job_class.__name__),
            data_dir=Path(data_dir or Path(scratch, "data")).absolute(),
            plugin_dir=_plugin_dir(job_class),
            shard=shard,
            shards=shards,
            _cancellation=cancellation,
            _report=lambda _, fraction, message: progress.append((fraction, message)),
        )
        ctx.data_dir.mkdir(parents=True, exist_ok=True)
        log = Path(scratch, "log")
        with _captured(log), patch.dict(os.environ, env or {}), contextlib.chdir(ctx.data_dir):
            result, new_state = _call(job_class, ctx, stored)
        return JobRun(result, log.read_text("utf-8", "replace"), json.loads(new_state or stored), progress)


def _call(job_class: type[BaseJob], ctx: Context, old_state: str) -> tuple[Result, str | None]:
    with contextlib.closing(Awaiter()) as awaiter, contextlib.ExitStack() as cleanup:
        try:
            ctx.settings = build_settings(job_class, ctx.settings)
            job = job_class()
            awaiter.finish(job.setup(), keep_tasks=True)
            cleanup.callback(lambda: awaiter.finish(job.teardown()))
            result = result_of_return(awaiter.finish(job.run(ctx)))
        except (Exception, SystemExit) as error:
            result = result_of_error(error)
        result, value, state = stored_parts(result, ctx.state, old_state, DEFAULT_MAX_VALUE)
        return replace(result, value=value and json.loads(value)), state


def _plugin_dir(job_class: type) -> Path:
    """The project that holds the class, or else its folder."""
    try:
        source = Path(inspect.getfile(job_class)).absolute()
    except (TypeError, OSError):
        return Path.cwd()
    return next((folder for folder in source.parents if (folder / "pyproject.toml").exists()), source.parent)


@contextlib.contextmanager
def _captured(path: Path) -> Iterator[None]:
    with (
        path.open("a", buffering=1, encoding="utf-8", errors="backslashreplace") as log,
        _redirected(1, log),
        _redirected(2, log),
        contextlib.redirect_stdout(log),
        contextlib.redirect_stderr(log),
    ):
        root = logging.root
        before = root.parent, root.handlers, root.level
        root.handlers = []
        catch_logging(log)
        try:
            yield
        finally:
            root.parent, root.handlers, level = before
            root.setLevel(level)


@contextlib.contextmanager
def _redirected(descriptor: int, log: TextIO) -> Iterator[None]:
    sys.stdout.flush()
    original = os.dup(descriptor)
    os.dup2(log.fileno(), descriptor)
    try:
        yield
    finally:
        os.dup2(original, descriptor)
        os.close(original)
