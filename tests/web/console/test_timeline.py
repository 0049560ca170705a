import json

from jobyard.model.job import Job, ResolvedJob
from jobyard.model.timestamps import SECOND
from jobyard.operations.reports.timeline import SPANS, busy_ranges
from jobyard.schedules import Timetable, parse_timetable

MIDNIGHT = 1_798_761_600 * SECOND


def stretches(schedule, span, now=MIDNIGHT):
    timetable = parse_timetable(schedule, "UTC")
    anchors = dict.fromkeys(timetable.keys, MIDNIGHT)
    keys = {"class": "main:Job", "schedule": schedule, "timezone": "UTC"}
    job = ResolvedJob.of(Job("job", plugin="p", group="default", spec=json.dumps(keys), anchors=anchors))
    return busy_ranges(job, timetable.next_after(now, anchors), SPANS[span], now)


def test_each_time_falls_in_its_slot():
    assert stretches("0 6,18 * * *", "24h") == [range(24, 25), range(72, 73)]
    assert stretches("* 9-10 * * *", "24h") == [range(36, 44)]
    assert stretches("0 6 * * *", "1h") == []


def test_a_time_that_has_just_passed_is_not_shown():
    assert stretches("1 0,12 * * *", "24h", MIDNIGHT + 300 * SECOND) == [range(48, 49)]


def test_a_week_of_seconds_is_asked_about_once_for_each_slot(monkeypatch):
    asked, next_after = [], Timetable.next_after
    monkeypatch.setattr(Timetable, "next_after", lambda *question: asked.append(1) or next_after(*question))
    assert stretches("@every 1s", "7d") == [range(84)]
    assert len(asked) < 90
