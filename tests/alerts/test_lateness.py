"""The clock begins at midnight UTC on Friday, 1 January 2027."""

import pytest

from jobyard.alerts import check_expect, late_jobs
from jobyard.alerts.routing.late_alerts import LatenessWatch
from jobyard.model.errors import Refused
from jobyard.model.job import DesiredState
from jobyard.model.job_spec import JobSpec

HOUR = 3600


def expecting(yard, expect, **keys):
    yard.notifiers(ops={"remind": "30d"})
    yard.job(expect=expect, **keys)
    yard.pass_time()


def events_after(yard, seconds):
    yard.pass_time(seconds)
    return yard.events()


def test_a_job_that_never_started_is_late_and_a_warning_ends_that(yard):
    expecting(yard, {"success_every": "26h"})
    assert events_after(yard, 26 * HOUR - 1) == []
    assert events_after(yard, 1) == ["late"]
    with yard.store.read() as tx:
        assert late_jobs(tx) == {"nightly": "no success for 1d2h"}
    yard.run("warning")
    assert events_after(yard, 0) == ["warning", "recovery"]
    assert events_after(yard, 26 * HOUR - 1) == []
    assert events_after(yard, 1) == ["late"]


def test_a_deadline_counts_on_its_days_and_in_the_jobs_zone(small_yard):
    expect = {"success_by": "07:00", "days": "weekdays", "within": "12h"}
    expecting(small_yard, expect, timezone="Europe/Berlin")
    small_yard.run("ok")
    assert events_after(small_yard, 78 * HOUR - 1) == []
    small_yard.pass_time(1)
    [late] = small_yard.news()
    assert "no success by Mon 2027-01-04 07:00:00 (Europe/Berlin)" in late.message


def test_yesterdays_late_success_does_not_pass_for_todays(small_yard):
    expecting(small_yard, {"success_by": "07:00"}, schedule="0 22 * * *")
    assert events_after(small_yard, 8 * HOUR) == ["late"]
    small_yard.run("ok")
    assert events_after(small_yard, 0) == ["recovery"]
    assert events_after(small_yard, 23 * HOUR) == ["late"]
    small_yard.pass_time(16 * HOUR)
    small_yard.run("ok")
    assert events_after(small_yard, 9 * HOUR) == ["recovery"]


def test_a_deadline_missed_during_downtime_is_told_once_by_any_number_of_hosts(yard):
    expecting(yard, {"success_by": "07:00"})
    yard.clock.advance(9 * HOUR)
    for _ in range(2):
        yard.watch = LatenessWatch(yard.store)
        yard.pass_time()
    assert yard.events() == ["late"]


def test_a_stopped_job_is_not_checked_and_has_not_recovered(small_yard):
    expecting(small_yard, {"success_every": "1h"})
    assert events_after(small_yard, HOUR) == ["late"]
    small_yard.change(desired_state=DesiredState.STOPPED)
    assert events_after(small_yard, 5 * HOUR) == []
    with small_yard.store.read() as tx:
        assert late_jobs(tx) == {}
    small_yard.change(desired_state=DesiredState.STARTED, started_at=small_yard.clock.now)
    assert events_after(small_yard, HOUR - 1) == []
    assert events_after(small_yard, 1) == ["late"]


def test_a_success_takes_every_shard(yard):
    expecting(yard, {"success_every": "1h"})
    yard.pass_time(600)
    yard.run_shards("ok", "ok", "ok")
    yard.pass_time(600)
    for _ in range(3):
        yard.run_shards("ok", "critical", "ok")
    assert events_after(yard, HOUR - 601) == ["failure"]
    assert events_after(yard, 1) == ["late"]


@pytest.mark.parametrize(
    ("ending", "heard"), [("ok", ["recovery"]), ("cancelled", ["recovery"]), ("timeout", ["failure"])]
)
def test_a_long_run_is_late_while_it_lasts(yard, ending, heard):
    expecting(yard, {"duration": "1s"})
    yard.pass_time(0.3)
    run = yard.begin()
    assert events_after(yard, 0.9) == []
    yard.pass_time(0.1)
    assert [(alert.event, alert.run) for alert in yard.news()] == [("late", run.id)]
    yard.end(run, ending)
    assert events_after(yard, 2) == heard


def test_with_no_expect_a_run_is_late_when_it_has_lasted_an_hour_and_made_a_skip(yard):
    expecting(yard, [])
    yard.begin()
    assert events_after(yard, 2 * HOUR) == []
    yard.run("skipped")
    assert events_after(yard, 60) == ["late"]


def test_an_hour_in_the_queue_is_late_but_a_pause_does_not_count(yard):
    expecting(yard, [])
    yard.queue()
    with yard.store.write() as tx:
        tx.cluster.update(paused_until=tx.now + HOUR * 1_000_000)
    assert events_after(yard, 2 * HOUR - 60) == []
    assert events_after(yard, 60) == ["late"]


def test_after_the_clock_is_set_back_lateness_is_still_found(small_yard):
    expecting(small_yard, {"duration": "1m"})
    small_yard.pass_time(21 * 24 * HOUR)
    small_yard.pass_time(-21 * 24 * HOUR)
    small_yard.begin()
    assert events_after(small_yard, 60) == ["late"]


@pytest.mark.parametrize(
    ("expect", "key"),
    [({"success_by": "25:00"}, "success_by"), ({"success_by": "7am", "days": "mo"}, "days")],
)
def test_a_bad_expectation_is_refused_at_its_key(expect, key):
    with pytest.raises(Refused) as refusal:
        check_expect(JobSpec.parse({"expect": expect}), "UTC")
    assert refusal.value.path == ("expect", 0, key)
