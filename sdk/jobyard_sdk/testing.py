"""Runs a job inside a unit test, with no host."""

import atexit
import contextlib
import inspect
import json
import logging
import os
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TextIO
from unittest.mock import patch

from jobyard_sdk._attachments import AttachmentsInMemory
from jobyard_sdk._awaiting import Awaiter
from jobyard_sdk._context import Cancellation, Context
from jobyard_sdk._job import BaseJob
from jobyard_sdk._logs import catch_logging, job_logger
from jobyard_sdk._result import Result
from jobyard_sdk._settings import build_settings
from jobyard_sdk._stored_result import (
    DEFAULT_MAX_VALUE,
    result_of_error,
    result_of_return,
    stored_parts,
    to_json,
)
from jobyard_sdk._upstream import Upstream, Upstreams

__all__ = ["JobRun", "run_job"]

_MAX_UPSTREAM_VALUE = 64 * 2**20  # it may be the values of many items
_BEST_FIRST = {"ok": 0, "warning": 1, "skipped": 2, "cancelled": 3}  # then the failures


@dataclass(frozen=True)
class JobRun:
    """What a host would have recorded. `state` is what the next run would be given.

    `files` holds the paths of copies of what it attached, which last until this process exits.
    """

    result: Result
    log: str
    state: dict[str, Any]
    progress: list[tuple[float, str]]
    files: dict[str, Path] = field(default_factory=dict)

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
    upstream: Mapping[str, object] | None = None,
    payload: object = None,
    item: object = None,
) -> JobRun:
    """Calls `setup`, `run` and `teardown` as a worker would, in `data_dir` (by default a temporary one).

    What `setup` or `run` raises becomes a result with the status `exception`, as do invalid settings.

    `upstream` gives each job that this one follows a `JobRun`, a `Result`, an `Upstream` or a plain value. A list
    of the first three stands for the runs of a `for_each` job. Values, `payload` and `item` go through JSON.
    """
    stored = json.dumps(dict(state or {}))
    progress: list[tuple[float, str]] = []
    cancellation = Cancellation()
    attachments = AttachmentsInMemory()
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
            item=json.loads(to_json(item, "the item", DEFAULT_MAX_VALUE)),
            upstream=_build_upstreams(upstream or {}, scratch),
            _payload_json=to_json(payload, "the payload", DEFAULT_MAX_VALUE),
            _attach=attachments,
        )
        ctx.data_dir.mkdir(parents=True, exist_ok=True)
        log = Path(scratch, "log")
        with _captured(log), patch.dict(os.environ, env or {}), contextlib.chdir(ctx.data_dir):
            result, new_state = _call(job_class, ctx, stored)
        text, files = log.read_text("utf-8", "replace"), _keep_until_exit(attachments.files)
        return JobRun(result, text, json.loads(new_state or stored), progress, files)


class _GivenUpstreams(Upstreams):
    def __getitem__(self, name: str) -> Upstream:
        try:
            return super().__getitem__(name)
        except KeyError:
            raise KeyError(f"there is no result of {name}; give run_job upstream={{{name!r}: ...}}") from None


def _build_upstreams(given: Mapping[str, object], scratch: str) -> Upstreams:
    """The job gets its own copy of each value and file, as on a host."""
    if not isinstance(given, Mapping):
        raise TypeError('upstream needs the name of each job, like upstream={"fetch": result}')
    results = {}
    for job, each in given.items():
        result = _as_upstream(each)
        value = json.loads(to_json(result.value, f"the value of {job}", _MAX_UPSTREAM_VALUE))
        files = {
            name: Path(shutil.copyfile(path, Path(tempfile.mkdtemp(dir=scratch), Path(name).name)))
            for name, path in result.files.items()
        }
        results[job] = Upstream(result.status, result.message, value, files)
    return _GivenUpstreams(results)


def _as_upstream(given: object) -> Upstream:
    if isinstance(given, JobRun | Upstream):
        return Upstream(given.status, given.message, given.value, given.files)
    if isinstance(given, Result):
        return Upstream(given.status, given.message, given.value)
    if isinstance(given, list | tuple) and any(
        isinstance(each, JobRun | Upstream | Result) for each in given
    ):
        return _combine([_as_upstream(each) for each in given])
    return Upstream(value=given)


def _combine(runs: Sequence[Upstream]) -> Upstream:
    """As a host combines the runs of a step's items."""
    worst = max(runs, key=lambda run: _BEST_FIRST.get(run.status, len(_BEST_FIRST)))
    uses = Counter(name for run in runs for name in run.files)
    files = {
        name if uses[name] == 1 else f"{index}/{name}": path
        for index, run in enumerate(runs)
        for name, path in run.files.items()
    }
    return Upstream(worst.status, worst.message, [run.value for run in runs], files)


def _keep_until_exit(files: Mapping[str, bytes]) -> dict[str, Path]:
    if not files:
        return {}
    folder = Path(tempfile.mkdtemp(prefix="jobyard-files-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return {name: folder / name for name in files}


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
