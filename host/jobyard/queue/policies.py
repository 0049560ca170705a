"""The rules for missed times, overlaps, retries and ignored exceptions. Pure: time is passed in."""

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from jobyard.model.job_spec import Ignore, JobSpec, Retry
from jobyard.model.run_status import Status
from jobyard.model.timestamps import SECOND, Micros, micros
from jobyard.model.worker_events import RunResult
from jobyard.schedules import Timetable

MOST_CAUGHT_UP = 1000
_MOST_CAUGHT_UP_SHARDS = 100_000  # all of a catch-up is queued in one transaction
# After a stall this short, every due time still runs. A longer one counts as downtime.
_SHORT_STALL = 10 * SECOND
# Even so, the latest due time was not missed if it is this fresh and a host was up for it.
_STILL_FRESH = 60 * SECOND
_LONGEST_RETRY_DELAY = 30 * 86_400


class Plan(NamedTuple):
    run: Sequence[Micros]
    missed: tuple[Micros, Micros] | None  # the first and last of the times that will not run
    next_due: Micros | None


def plan(
    spec: JobSpec,
    timetable: Timetable,
    anchors: Mapping[str, Micros],
    due: Micros,
    now: Micros,
    up_since: Micros,
) -> Plan:
    """Accounts for every due time from `due` to `now`. Scheduling has been on since `up_since`."""
    following = timetable.next_after(now, anchors)
    most = min(MOST_CAUGHT_UP, _MOST_CAUGHT_UP_SHARDS // spec.shards)
    if due >= up_since and now - due <= _SHORT_STALL:
        if timetable.next_after(due, anchors) == following:
            return Plan((due,), None, following)
        wanted, oldest = most, due
    else:
        wanted = most if spec.missed == "all" else 1
        oldest = now - micros(spec.missed_within) if spec.missed_within else due
        fresh = max(up_since, now - _STILL_FRESH)
        oldest = fresh if spec.missed == "skip" else min(oldest, fresh)
    times = timetable.last_times(due - 1, now, anchors, wanted + 1)
    run = [time for time in times[-wanted:] if time >= oldest]
    dropped = times[: len(times) - len(run)]
    return Plan(run, (due, dropped[-1]) if dropped else None, following)


def rewind(
    timetable: Timetable, anchors: Mapping[str, Micros], planned_at: Micros, now: Micros
) -> dict[str, Micros]:
    """The anchors after the clock has gone back from `planned_at` to `now`.

    Intervals move with the clock, so that their next tick is neither far off nor one that has run already.
    """
    return {key: min(anchors[key] - (planned_at - now), now) for key in timetable.keys}


class OverlapAction(Enum):
    START = auto()
    HOLD = auto()
    SKIP = auto()
    REPLACE = auto()


def overlap_action(spec: JobSpec, *, busy: bool, waiting: bool, catching_up: bool = False) -> OverlapAction:
    """What becomes of a new run while an earlier one is `busy`, and perhaps another `waiting` behind it."""
    if not busy or spec.overlap == "allow":
        return OverlapAction.START
    if catching_up or (spec.overlap == "queue" and not waiting):
        return OverlapAction.HOLD
    return OverlapAction.REPLACE if spec.overlap == "replace" else OverlapAction.SKIP


def retry_delay(retry: Retry | None, status: Status, used: int) -> Micros | None:
    """How long until the next attempt, or None if there is to be none."""
    if retry is None or status not in retry.on or used >= retry.times:
        return None
    return micros(min(retry.delay * retry.backoff ** min(used, 100), max(retry.delay, _LONGEST_RETRY_DELAY)))


def ignoring_rule(rules: Iterable[Ignore], ended: RunResult) -> Ignore | None:
    if ended.status != Status.EXCEPTION:
        return None
    types = [f".{name}".lower() for name in ended.exception_types]
    for rule in rules:
        type_fits = not rule.exception or any(t.endswith("." + rule.exception.strip().lower()) for t in types)
        if type_fits and (rule.message or "").lower() in ended.message.lower():
            return rule
    return None
