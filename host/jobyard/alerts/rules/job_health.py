"""Computes a job's health from the results of its shards. An unsharded job has one shard."""

from collections.abc import Mapping

from jobyard.model.alert import AlertKey
from jobyard.model.job_health import JobHealth, ShardFailure
from jobyard.model.run import QueuedRun, Trigger
from jobyard.model.run_status import Status
from jobyard.model.timestamps import Micros


def _is_failure(shard: ShardFailure) -> bool:
    return shard.status != Status.WARNING


def signature(shard: ShardFailure) -> str:
    return f"{shard.status} {shard.code}"


def is_for_earlier_time(run: QueuedRun, health: JobHealth, now: Micros) -> bool:
    return run.scheduled_for < health.due <= now  # if `due` is in the future, the clock has gone back


def was_asked_for(run: QueuedRun, health: JobHealth) -> bool:
    """Whether a person repeated this earlier time. Otherwise overlapping runs only ended out of order."""
    is_rerun = run.round > 0 or (run.trigger == Trigger.MANUAL and run.attempt > run.retries + 1)
    return is_rerun or (run.trigger != Trigger.SCHEDULE and run.execution > health.due_run)


def has_worse(results: Mapping[int, ShardFailure], health: JobHealth) -> bool:
    failed = any(each.status != Status.OK and _is_failure(each) for each in results.values())
    return failed and not _is_failure(health.worst)


def update(
    key: AlertKey, before: JobHealth | None, results: Mapping[int, ShardFailure], count: int, complete: bool
) -> JobHealth | None:
    """A new failure counts at once. Any other change counts only when every shard of the run has ended.

    Otherwise a failure that moves from one shard to another would be a recovery and a new alert.
    """
    known = before.shards if before else {}
    shards = {n: shard for n, shard in known.items() if n < count}
    for n, result in results.items():
        if result.status == Status.OK:
            shards.pop(n, None)
        elif n not in shards or signature(shards[n]) != signature(result):
            shards[n] = result
    worst = [shard for shard in shards.values() if _is_failure(shard)] or list(shards.values())
    if before is not None:
        worse = bool(worst) and _is_failure(worst[0]) and not _is_failure(before.worst)
        same = any(signature(shard) == signature(before.worst) for shard in worst)
        if same or not (complete or worse):
            return JobHealth(key.subject, key.host, before.worst, shards)
    return JobHealth(key.subject, key.host, worst[0], shards) if worst else None
