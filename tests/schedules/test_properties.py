"""Seeded schedules, against cronsim and against watching a clock minute by minute."""

import random
from calendar import monthrange
from datetime import datetime, timedelta
from functools import cache
from itertools import islice

import pytest
from cronsim import CronSim, CronSimError

from jobyard.model.errors import Refused
from jobyard.model.timestamps import SECOND, from_datetime, to_datetime
from jobyard.schedules import find_zone, parse_timetable
from tests.schedules.helpers import instant

MINUTE = timedelta(minutes=1)
NAMES = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
# Three days around a change of the clocks: by an hour, by half of one, at midnight, and none.
SPANS = [
    ("Europe/Berlin", "2027-03-27"),
    ("Europe/Berlin", "2027-10-30"),
    ("Australia/Lord_Howe", "2027-04-02"),
    ("Australia/Lord_Howe", "2027-10-01"),
    ("America/Santiago", "2027-04-03"),
    ("America/Santiago", "2027-09-04"),
    ("America/Havana", "2027-11-06"),
    ("Asia/Kathmandu", "2028-02-27"),
]


def field(rng, low, high):
    first = rng.randint(low, high - 1)
    last, step = rng.randint(first + 1, high), rng.randint(1, high // 2)
    return rng.choice(["*", "*", f"*/{step}", f"{first}", f"{first},{last}", f"{first}-{last}/{step}"])


@pytest.mark.parametrize(("zone", "day"), [span for span in SPANS if "Howe" not in span[0]])
def test_cron_agrees_with_cronsim(zone, day):
    rng, compared = random.Random(day), 0
    for _ in range(150):
        cron = " ".join(field(rng, *limits) for limits in [(0, 59), (0, 23), (1, 31), (1, 12), (0, 7)])
        if rng.random() < 0.5:
            cron = " ".join([*cron.split()[:2], "* * *"])
        after = instant(day) + rng.randrange(86_400) * SECOND
        try:
            expected = list(islice(CronSim(cron, to_datetime(after, find_zone(zone))), 8))
        except CronSimError:
            continue
        if expected:
            assert parse_timetable(cron, zone).upcoming(after, 8) == [*map(from_datetime, expected)], cron
            compared += 1
    assert compared > 100


@cache
def clock(zone, day):
    """Each minute of three days, with what the zone's clocks show then."""
    instants = range(instant(day), instant(day) + 3 * 86_400 * SECOND, 60 * SECOND)
    return [(time, to_datetime(time, find_zone(zone)).replace(tzinfo=None, fold=0)) for time in instants]


def watch(minutes, matches, follows_clock):
    """Fires when the clock shows a matching time or, if it does not follow the clock, first gets past one."""
    times, reached = [], minutes[0][1]
    for time, shown in minutes[1:]:
        passed = [reached + MINUTE * step for step in range(1, (shown - reached) // MINUTE + 1)]
        reached = max(reached, shown)
        if any(map(matches, [shown] if follows_clock else passed)):
            times.append(time)
    return times


def hhmm(minute):
    return f"{minute // 60 % 24:02}:{minute % 60:02}"


def minute_of_day(rng):
    return rng.choice([rng.randrange(1440), rng.randrange(-4, 16) * 15 % 1440])


def some_days(rng, first):
    """Keys that choose days, and a test for a day."""
    weekdays = rng.sample(range(7), rng.choice([4, 7]))
    dates = [(first + timedelta(days=offset)).day for offset in rng.sample(range(4), 3)]
    excepted = first + timedelta(days=rng.randrange(6))
    keys = {
        "days": [NAMES[number] for number in weekdays],
        "dates": [*dates, "last"],
        "months": [first.month],
        "except": [excepted],
    }
    return (
        keys,
        lambda day: (
            day.weekday() in weekdays
            and day.day in (*dates, monthrange(day.year, day.month)[1])
            and day.month == first.month
            and day != excepted
        ),
    )


def at_form(rng, first):
    times = {hhmm(minute_of_day(rng)) for _ in range(3)}
    keys, allowed = some_days(rng, first)
    return (
        {"at": sorted(times)} | keys,
        lambda t: hhmm(t.hour * 60 + t.minute) in times and allowed(t.date()),
        False,
    )


def window_form(rng, first):
    opens, length = minute_of_day(rng), rng.randint(1, 1439)
    step = rng.choice([1, 7, 15, 30, 60, 90, 240])
    keys, allowed = some_days(rng, first)

    def matches(shown):
        since = (shown.hour * 60 + shown.minute - opens) % 1440
        return since <= length and since % step == 0 and allowed((shown - since * MINUTE).date())

    return (
        {"every": f"{step}m", "between": f"{hhmm(opens)}-{hhmm(opens + length)}"} | keys,
        matches,
        step <= 60,
    )


def repeat_form(rng, first):
    back = timedelta(days=rng.choice([0, 1, 6, 27, 29, 30]), minutes=-minute_of_day(rng))
    start = datetime.fromisoformat(str(first)) - back
    repeat = rng.choice(["hourly", "daily", "weekly", "monthly"])

    def matches(shown):
        if shown < start or shown.minute != start.minute:
            return False
        same_day = {
            "weekly": shown.weekday() == start.weekday(),
            "monthly": shown.day == min(start.day, monthrange(shown.year, shown.month)[1]),
        }
        return repeat == "hourly" or (shown.hour == start.hour and same_day.get(repeat, True))

    return {"start": start, "repeat": repeat}, matches, repeat == "hourly"


def quartz_form(rng, first):
    step, opens, length = rng.choice([10, 20, 30]), rng.randrange(24), rng.randint(1, 22)
    starred = rng.random() < 0.5
    cron = f"0 {'*' if starred else 0}/{step} {opens}-{(opens + length) % 24} * * ?"
    return {"cron": cron}, lambda t: t.minute % step == 0 and (t.hour - opens) % 24 <= length, starred


def check(timetable, minutes, expected, rng):
    start, end = minutes[0][0], minutes[-1][0]
    anchors = dict.fromkeys(timetable.keys, start)
    assert [time for time in timetable.upcoming(start, len(expected) + 1) if time <= end] == expected
    count = rng.choice([1, 5, 100])
    assert timetable.last_times(start, end, anchors, count) == expected[-count:]
    for after in (rng.randrange(start, expected[-1]) for _ in range(40 if expected else 0)):
        assert timetable.next_after(after, anchors) == next(time for time in expected if time > after)


@pytest.mark.parametrize("form", [at_form, window_form, repeat_form, quartz_form])
def test_each_form_agrees_with_watching_the_clock(form):
    rng, fired = random.Random(form.__name__), 0
    for zone, day in SPANS * 5:
        minutes = clock(zone, day)
        first = minutes[0][1].date()
        schedule, matches, follows_clock = form(rng, first)
        until = first + timedelta(days=rng.randint(1, 5))
        ended = {time for time, shown in minutes if shown.date() > until}
        expected = [time for time in watch(minutes, matches, follows_clock) if time not in ended]
        try:
            timetable = parse_timetable(schedule | {"until": until}, zone)
        except Refused:
            assert not expected, schedule
            continue
        check(timetable, minutes, expected, rng)
        fired += bool(expected)
    assert fired > 20


@pytest.mark.parametrize(("zone", "day"), SPANS)
def test_an_interval_with_except_agrees_with_counting_minutes(zone, day):
    rng, minutes = random.Random(day), clock(zone, day)
    for step in (7, 30, 500):
        excepted = minutes[rng.randrange(len(minutes))][1].date()
        expected = [time for time, shown in minutes[step::step] if shown.date() != excepted]
        check(parse_timetable({"every": f"{step}m", "except": excepted}, zone), minutes, expected, rng)
