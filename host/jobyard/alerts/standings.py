"""How a job stands, given how its shards ended. Pure. A job with no shards has one."""

from collections.abc import Mapping

from jobyard.model.alert_records import Standing, Trouble
from jobyard.model.status import Status


def _is_failure(trouble: Trouble) -> bool:
    return trouble.status != Status.WARNING


def signature(trouble: Trouble) -> str:
    return f"{trouble.status} {trouble.code}"


def fold(
    lane: tuple[str, str], before: Standing | None, results: Mapping[int, Trouble], count: int, complete: bool
) -> Standing | None:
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
            return Standing(*lane, before.lead, shards)
    return Standing(*lane, worst[0], shards) if worst else None
