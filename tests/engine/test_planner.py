"""Due times: on time, missed, and under a clock that jumps."""

import pytest

from jobyard.model.instants import rfc3339
from jobyard.operations import cluster, job_editing

HOUR, DAY = 3600, 86_400


def downtime(yard, seconds):
    yard.stop()
    yard.clock.advance(seconds)
    yard.start()
    yard.tick(0)


def test_a_timer_that_wakes_early_makes_one_run_and_not_before_its_time(yard):
    yard.upload(schedule="@every 10s")
    yard.tick(9.999)
    yard.command("restart", "p")  # which returns only after a pass of the engine
    assert yard.story() == []
    yard.tick(0.001, times=2)
    assert yard.story() == [(10, "ok")]


def test_two_schedules_that_fall_on_one_instant_make_one_run(yard):
    yard.upload(schedule=["@every 20s", "*/30 * * * * ?"])
    yard.tick(10, times=6)
    assert yard.story() == [(20, "ok"), (30, "ok"), (40, "ok"), (60, "ok")]


def test_a_short_stall_loses_no_tick(yard):
    yard.upload(schedule="@every 1s")
    yard.tick(3.5)
    assert yard.story() == [(1, "ok"), (2, "ok"), (3, "ok")]


@pytest.mark.parametrize(
    ("keys", "story"),
    [
        ({}, [(1, "skipped"), (4, "ok")]),
        ({"missed": "skip"}, [(1, "skipped")]),
        ({"missed": "all"}, [(1, "ok"), (2, "ok"), (3, "ok"), (4, "ok")]),
        ({"missed": "all", "missed_within": "2h"}, [(1, "skipped"), (3, "ok"), (4, "ok")]),
        ({"missed_within": "10m"}, [(1, "skipped")]),
    ],
)
def test_after_downtime_the_missed_rule_decides_and_the_rest_is_recorded(yard, keys, story):
    yard.upload(schedule="@hourly", **keys)
    downtime(yard, 4.5 * HOUR)
    assert yard.story() == [(hours * HOUR, status) for hours, status in story]
    ran = [run for run in yard.runs() if run.status == "ok"]
    assert [run.started_at for run in ran] == sorted(run.started_at for run in ran)


def test_a_month_of_downtime_under_a_one_second_schedule_is_one_run_and_one_row(yard):
    yard.upload(schedule="* * * * * ?")
    downtime(yard, 30 * DAY)
    assert yard.story() == [(1, "skipped"), (30 * DAY, "ok")]
    assert yard.runs()[0].value == {
        "from": "2027-01-01T00:00:01.000000Z",
        "to": "2027-01-30T23:59:59.000000Z",
    }


def test_catching_up_stops_at_a_thousand(yard):
    yard.upload(schedule="* * * * * ?", missed="all", overlap="allow")
    downtime(yard, 1500)
    assert yard.story() == [(1, "skipped")] + [(second, "ok") for second in range(501, 1501)]


def test_restarts_do_not_reset_an_interval(yard):
    yard.upload(schedule="@every 6h")
    for _ in range(4):
        downtime(yard, 1)
        yard.tick(3 * HOUR - 1)
    assert yard.story() == [(6 * HOUR, "ok"), (12 * HOUR, "ok")]


def test_a_clock_that_jumps_weeks_ahead_and_back_costs_one_run_and_then_ticks_on(yard):
    yard.upload(schedule="@every 5s")
    yard.tick(5)
    yard.tick(21 * DAY)
    yard.tick(-21 * DAY + 1)
    yard.tick(5, times=2)
    assert yard.story() == [(5, "ok"), (10, "skipped"), (21 * DAY + 5, "ok"), (11, "ok"), (16, "ok")]


def test_a_clock_that_was_corrected_while_the_host_was_down_is_noticed(yard):
    yard.upload(schedule="@daily")
    yard.tick(21.5 * DAY)
    downtime(yard, -21 * DAY)
    yard.tick(DAY / 2)
    assert yard.story()[-1] == (DAY, "ok")


def test_a_step_back_just_after_a_daily_run_does_not_run_it_again(yard):
    yard.upload(schedule="@daily")
    yard.tick(DAY + 1)
    yard.tick(-120)
    yard.tick(60, times=3)
    assert yard.story() == [(DAY, "ok")]
    assert rfc3339(yard.job().next_run_at).startswith("2027-01-03T00:00")


def test_a_job_sees_its_due_time_in_its_own_zone_across_the_change_to_summer_time(yard):
    yard.set_time("2027-03-27T00:00Z")
    yard.upload("return ctx.scheduled_for.isoformat()", schedule="30 2 * * *", timezone="Europe/Berlin")
    yard.tick(2 * HOUR)
    yard.tick(DAY, times=2)
    assert [run.value for run in yard.runs()] == [
        "2027-03-27T02:30:00+01:00",
        "2027-03-28T03:00:00+02:00",
        "2027-03-29T02:30:00+02:00",
    ]


def test_the_time_for_which_a_job_was_stopped_is_not_caught_up(yard):
    yard.upload(schedule="@every 1h", missed="all")
    yard.command("stop", "p")
    yard.tick(5.5 * HOUR)
    yard.command("start", "p")
    yard.tick(HOUR)
    assert yard.story() == [(6.5 * HOUR, "ok")]


def test_an_upgrade_or_an_added_schedule_does_not_move_the_next_time(yard):
    yard.upload(schedule="@every 6h")
    planned = yard.job().next_run_at
    yard.tick(HOUR)
    yard.upload("return 2", schedule="@every 6h", timeout="1m")
    yard.do(job_editing.edit_job, "p.job", {"schedule": ["@every  6H", "@yearly"]})
    assert yard.job().next_run_at == planned


def test_a_pause_holds_schedules_but_not_manual_runs_and_ends_by_itself(yard):
    yard.upload(schedule="@hourly")
    yard.do(cluster.pause, "150m")
    yard.tick(2.25 * HOUR)
    yard.run()
    yard.wait_for_story([(2.25 * HOUR, "ok")])
    assert yard.job().state == "started"
    yard.tick(0.25 * HOUR)
    assert yard.story()[1:] == [(HOUR, "skipped"), (2 * HOUR, "ok")]


def test_resuming_treats_the_pause_as_downtime(yard):
    yard.upload(schedule="@every 10s", missed="skip")
    yard.do(cluster.pause)
    yard.tick(15)
    yard.do(cluster.resume)
    yard.tick(0)
    yard.tick(5)
    assert yard.story() == [(10, "skipped"), (20, "ok")]


def test_a_series_that_begins_with_a_time_that_has_run_already_still_runs(yard):
    yard.upload(schedule="* * * * * ?")
    yard.tick(1, times=4)
    yard.tick(-1.5)
    yard.tick(3)
    yard.wait_for_story([(second, "ok") for second in range(1, 6)])


def test_a_step_back_to_before_the_hosts_start_revives_no_pause_and_misses_nothing(yard):
    yard.upload(schedule="@every 5s", missed="skip")
    yard.do(cluster.pause)
    yard.do(cluster.resume)
    yard.tick(5)
    yard.advance(-HOUR)
    yard.command("restart", "p")  # which returns only after a pass of the engine
    yard.tick(5, times=2)
    assert yard.story() == [(5, "ok"), (10 - HOUR, "ok"), (15 - HOUR, "ok")]


@pytest.mark.parametrize("change", ["unload", "reschedule"])
def test_times_that_fell_into_a_pause_get_a_row_even_if_the_job_is_then_changed(yard, change):
    yard.upload(schedule="@hourly")
    yard.do(cluster.pause)
    yard.tick(2.5 * HOUR)
    yard.command("unload", "p") if change == "unload" else yard.upload(schedule="@daily")
    assert yard.story() == [(HOUR, "skipped")]
    assert yard.runs()[0].value["to"].startswith("2027-01-01T02:00")


def test_a_follower_that_wants_every_time_gets_each_that_is_caught_up(yard):
    jobs = {"first": {"schedule": "@hourly"}, "then": {"after": "first"}}
    yard.upload("time.sleep(0.05 * ctx.job.endswith('then'))", jobs=jobs, missed="all")
    downtime(yard, 4.5 * HOUR)
    yard.wait_for_story([(hours * HOUR, "ok") for hours in range(1, 5)], "p.then")
