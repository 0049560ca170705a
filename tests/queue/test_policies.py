"""A year of schedules, with downtime and a clock that jumps both ways."""

import random
from collections import Counter
from datetime import UTC, datetime

import pytest

from jobyard.model.job_spec import JobSpec, Retry
from jobyard.model.run_status import Status
from jobyard.model.timestamps import SECOND, from_datetime
from jobyard.queue import policies
from jobyard.schedules import parse_timetable

DAY = 86_400 * SECOND
NEW_YEAR = from_datetime(datetime(2027, 1, 1, tzinfo=UTC))
SCHEDULES = [
    "30 2 * * *",
    ["0 */6 * * *", "0 0 0 L * ?"],
    {"every": "45m", "between": "22:00-03:00", "days": "weekends"},
    {"start": "2027-01-31T02:15:00", "repeat": "monthly"},
]


def every_time(timetable, after, until):
    anchors = dict.fromkeys(timetable.keys, 0)
    while (after := timetable.next_after(after, anchors)) <= until:
        yield after


def simulate_year(spec, timetable, rng):
    """Drives the policies as the planner does.

    Returns how often each time was accounted for, how often the clock passed it, and the plans.
    """
    now = up_since = NEW_YEAR
    anchors = dict.fromkeys(timetable.keys, now)
    due = timetable.next_after(now, anchors)
    accounted, passed, plans = Counter(), Counter(), []
    while now < NEW_YEAR + 365 * DAY:
        was, roll = now, rng.random()
        if roll < 0.03:
            now = up_since = now + rng.randrange(9 * DAY)
        elif roll < 0.05:
            now += rng.randrange(4 * DAY)
        elif roll < 0.08:
            now -= rng.randrange(2 * SECOND, DAY)
            anchors, up_since = policies.rewind(timetable, anchors, was, now), min(up_since, now)
            due = timetable.next_after(now, anchors)
        else:
            now = min(due, now + DAY) + rng.randrange(SECOND // 100)
        passed.update(every_time(timetable, was, now))
        if due <= now:
            plans.append(plan := policies.plan(spec, timetable, anchors, due, now, up_since))
            accounted.update(plan.run)
            if plan.missed:
                accounted.update(every_time(timetable, plan.missed[0] - 1, plan.missed[1]))
            due = plan.next_due
    return accounted, passed, plans


@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin", "America/Santiago", "Australia/Lord_Howe"])
@pytest.mark.parametrize("missed", ["once", "skip", "all"])
def test_each_time_that_the_clock_passes_is_run_or_recorded_exactly_once(zone, missed):
    """A time that the clock passes twice is offered twice; the store's unique key starts it once."""
    for schedule in SCHEDULES:
        rng = random.Random(f"{zone} {missed} {schedule}")
        accounted, passed, plans = simulate_year(JobSpec(missed=missed), parse_timetable(schedule, zone), rng)
        assert accounted == passed
        assert len(passed) >= 11
        if missed == "all":
            assert not any(plan.missed for plan in plans)
        else:
            assert all(len(plan.run) == 1 or (missed == "skip" and not plan.run) for plan in plans)


def test_a_backoff_stays_finite():
    retry = Retry.parse({"times": 1000, "delay": "1h", "backoff": 100})
    assert policies.retry_delay(retry, Status.CRASHED, 999) == 30 * DAY


def test_a_lost_run_is_retried_only_on_request():
    assert policies.retry_delay(Retry(), Status.LOST, 0) is None
    assert policies.retry_delay(Retry.parse({"on": "LOST"}), Status.LOST, 0) == 30 * SECOND
