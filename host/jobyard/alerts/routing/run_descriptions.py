"""Makes an alert of a run's result."""

import json
from collections.abc import Sequence
from typing import Any

from jobyard.model.alert import Alert, Event, one_line, shorten
from jobyard.model.execution import StepState
from jobyard.model.job import if_live
from jobyard.model.run import QueuedRun, Run, Trigger
from jobyard.model.run_status import Status
from jobyard.model.timestamps import Micros, to_datetime
from jobyard.model.worker_events import RunResult
from jobyard.schedules import find_zone
from jobyard.store import Tx

MAX_TEXT_LENGTH = 10_000
_MAX_BRACKETS = 200  # so that no value is nested too deeply to read or write
_MAX_ITEM_LENGTH = 60
_MAX_BLOCKED = 100
_EVENTS: dict[str, Event] = {Status.OK: Event.SUCCESS, Status.WARNING: Event.WARNING}


def describe(
    tx: Tx,
    run: QueuedRun | Run,
    ended: RunResult | Run,
    blocked: Sequence[str] = (),
    *,
    name_due: bool = False,
) -> Alert:
    message = shorten(ended.message or "", MAX_TEXT_LENGTH)
    if run.item is not None and ended.status != Status.OK:
        item = json.dumps(json.loads(run.item), ensure_ascii=False)
        message = f"item {one_line(item, _MAX_ITEM_LENGTH)}: {message}"
    elif run.shards > 1 and ended.status != Status.OK:
        message = f"shard {run.shard} of {run.shards}: {message}"
    is_step = bool(blocked) or run.trigger == Trigger.AFTER or (isinstance(run, QueuedRun) and run.is_tracked)
    return Alert(
        _EVENTS.get(ended.status, Event.FAILURE),
        message,
        ended.finished_at or 0,
        job=run.job,
        group=run.group,
        host=run.host or run.only_host or None,
        status=str(ended.status),
        code=ended.code,
        detail=shorten(ended.detail or "", MAX_TEXT_LENGTH),
        run=run.id,
        value=_if_small(ended.value),
        metrics=_if_small(ended.metrics),
        scheduled_for=run.scheduled_for,
        execution=run.execution,
        due=format_due_times(tx, run.job, [run.scheduled_for])[0] if is_step or name_due else None,
        blocked=list(blocked[:_MAX_BLOCKED]),
        blocked_count=len(blocked),
    )


def blocked_steps(tx: Tx, run: QueuedRun | Run) -> list[str]:
    execution = tx.executions.get(run.execution)
    steps = execution.steps.items() if execution else ()
    return [job for job, step in steps if step.state is StepState.BLOCKED and step.cause == run.job]


def format_due_times(tx: Tx, job_id: str, times: Sequence[Micros]) -> list[str]:
    """In the job's zone."""
    job = if_live(tx.jobs.get(job_id))
    zone = find_zone(job.timezone if job else tx.cluster.get().timezone)
    local = (to_datetime(time, zone) for time in times)
    return [f"{at:%Y-%m-%d %H:%M}" + (f":{at:%S}" if at.second else "") + f" {at:%Z}" for at in local]


def _if_small(text: str | None) -> Any:
    if text and len(text) <= MAX_TEXT_LENGTH and text.count("[") + text.count("{") <= _MAX_BRACKETS:
        return json.loads(text)
    return None
