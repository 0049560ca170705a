"""How a job stands, given how its shards ended. Pure. A job with no shards has one."""

from collections.abc import Mapping

from jobyard.model.job_health import JobHealth, ShardFailure
from jobyard.model.run_status import Status


def _is_failure(trouble: ShardFailure) -> bool:
    return trouble.status != Status.WARNING


def signature(trouble: ShardFailure) -> str:
    return f"{trouble.status} {trouble.code}"


def fold(
    lane: tuple[str, str],
    before: JobHealth | None,
    results: Mapping[int, ShardFailure],
    count: int,
    complete: bool,
) -> JobHealth | None:
    """A job gets worse at once, but better or different only when every shard of the run has ended.

    Else trouble that moves from one shard to another would be a recovery and a new alert.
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
        worse = bool(worst) and _is_failure(worst[0]) and not _is_failure(before.lead)
        same = any(signature(shard) == signature(before.lead) for shard in worst)
        if same or not (complete or worse):
            return JobHealth(*lane, before.lead, shards)
    return JobHealth(*lane, worst[0], shards) if worst else None
