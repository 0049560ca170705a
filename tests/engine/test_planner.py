"""Due times: on time, missed, and under a clock that jumps."""

import pytest

from jobyard.model.timestamps import rfc3339
from jobyard.operations.cluster import cluster_state
from jobyard.operations.jobs import job_editing

HOUR, DAY = 3600, 86_400


def downtime(engine, seconds):
    engine.stop()
    engine.clock.advance(seconds)
    engine.start()
    engine.tick(0)


def test_a_timer_that_wakes_early_makes_one_run_and_not_before_its_time(engine):
    engine.upload(schedule="@every 10s")
    engine.tick(9.999)
    engine.command("restart", "p")  # which returns only after a pass of the engine
    assert engine.history() == []
    engine.tick(0.001, times=2)
    assert engine.history() == [(10, "ok")]


def test_two_schedules_that_fall_on_one_instant_make_one_run(engine):
    engine.upload(schedule=["@every 20s", "*/30 * * * * ?"])
    engine.tick(10, times=6)
    assert engine.history() == [(20, "ok"), (30, "ok"), (40, "ok"), (60, "ok")]


def test_a_short_stall_loses_no_tick(engine):
    engine.upload(schedule="@every 1s")
    engine.tick(3.5)
    assert engine.history() == [(1, "ok"), (2, "ok"), (3, "ok")]


@pytest.mark.parametrize(
    ("keys", "history"),
    [
        ({}, [(1, "skipped"), (4, "ok")]),
        ({"missed": "skip"}, [(1, "skipped")]),
        ({"missed": "all"}, [(1, "ok"), (2, "ok"), (3, "ok"), (4, "ok")]),
        ({"missed": "all", "missed_within": "2h"}, [(1, "skipped"), (3, "ok"), (4, "ok")]),
        ({"missed_within": "10m"}, [(1, "skipped")]),
    ],
)
def test_after_downtime_the_missed_rule_decides_and_the_rest_is_recorded(engine, keys, history):
    engine.upload(schedule="@hourly", **keys)
    downtime(engine, 4.5 * HOUR)
    assert engine.history() == [(hours * HOUR, status) for hours, status in history]
    ran = [run for run in engine.runs() if run.status == "ok"]
    assert [run.started_at for run in ran] == sorted(run.started_at for run in ran)


def test_a_month_of_downtime_under_a_one_second_schedule_is_one_run_and_one_row(engine):
    engine.upload(schedule="* * * * * ?")
    downtime(engine, 30 * DAY)
    assert engine.history() == [(1, "skipped"), (30 * DAY, "ok")]
    assert engine.runs()[0].value == {
        "from": "2027-01-01T00:00:01.000000Z",
        "to": "2027-01-30T23:59:59.000000Z",
    }


def test_catching_up_stops_at_a_thousand(engine):
    engine.upload(schedule="* * * * * ?", missed="all", overlap="allow")
    downtime(engine, 1500)
    assert engine.history() == [(1, "skipped")] + [(second, "ok") for second in range(501, 1501)]


def test_restarts_do_not_reset_an_interval(engine):
    engine.upload(schedule="@every 6h")
    for _ in range(4):
        downtime(engine, 1)
        engine.tick(3 * HOUR - 1)
    assert engine.history() == [(6 * HOUR, "ok"), (12 * HOUR, "ok")]


def test_a_clock_that_jumps_weeks_ahead_and_back_costs_one_run_and_then_ticks_on(engine):
    engine.upload(schedule="@every 5s")
    engine.tick(5)
    engine.tick(21 * DAY)
    engine.tick(-21 * DAY + 1)
    engine.tick(5, times=2)
    assert engine.history() == [(5, "ok"), (10, "skipped"), (21 * DAY + 5, "ok"), (11, "ok"), (16, "ok")]


def test_a_clock_that_was_corrected_while_the_host_was_down_is_noticed(engine):
    engine.upload(schedule="@daily")
    engine.tick(21.5 * DAY)
    downtime(engine, -21 * DAY)
    engine.tick(DAY / 2)
    assert engine.history()[-1] == (DAY, "ok")


def test_a_step_back_just_after_a_daily_run_does_not_run_it_again(engine):
    engine.upload(schedule="@daily")
    engine.tick(DAY + 1)
    engine.tick(-120)
    engine.tick(60, times=3)
    assert engine.history() == [(DAY, "ok")]
    assert rfc3339(engine.job().next_run_at).startswith("2027-01-03T00:00")


def test_a_job_sees_its_due_time_in_its_own_zone_across_the_change_to_summer_time(engine):
    engine.set_time("2027-03-27T00:00Z")
    engine.upload("return ctx.scheduled_for.isoformat()", schedule="30 2 * * *", timezone="Europe/Berlin")
    engine.tick(2 * HOUR)
    engine.tick(DAY, times=2)
    assert [run.value for run in engine.runs()] == [
        "2027-03-27T02:30:00+01:00",
        "2027-03-28T03:00:00+02:00",
        "2027-03-29T02:30:00+02:00",
    ]


def test_the_time_for_which_a_job_was_stopped_is_not_caught_up(engine):
    engine.upload(schedule="@every 1h", missed="all")
    engine.command("stop", "p")
    engine.tick(5.5 * HOUR)
    engine.command("start", "p")
    engine.tick(HOUR)
    assert engine.history() == [(6.5 * HOUR, "ok")]


def test_an_upgrade_or_an_added_schedule_does_not_move_the_next_time(engine):
    engine.upload(schedule="@every 6h")
    planned = engine.job().next_run_at
    engine.tick(HOUR)
    engine.upload("return 2", schedule="@every 6h", timeout="1m")
    engine.do(job_editing.edit_job, "p.job", {"schedule": ["@every  6H", "@yearly"]})
    assert engine.job().next_run_at == planned


def test_a_pause_holds_schedules_but_not_manual_runs_and_ends_by_itself(engine):
    engine.upload(schedule="@hourly")
    engine.do(cluster_state.pause, "150m")
    engine.tick(2.25 * HOUR)
    engine.run()
    engine.wait_for_history([(2.25 * HOUR, "ok")])
    assert engine.job().state == "started"
    engine.tick(0.25 * HOUR)
    assert engine.history()[1:] == [(HOUR, "skipped"), (2 * HOUR, "ok")]


def test_resuming_treats_the_pause_as_downtime(engine):
    engine.upload(schedule="@every 10s", missed="skip")
    engine.do(cluster_state.pause)
    engine.tick(15)
    engine.do(cluster_state.resume)
    engine.tick(0)
    engine.tick(5)
    assert engine.history() == [(10, "skipped"), (20, "ok")]


def test_a_series_that_begins_with_a_time_that_has_run_already_still_runs(engine):
    engine.upload(schedule="* * * * * ?")
    engine.tick(1, times=4)
    engine.tick(-1.5)
    engine.tick(3)
    engine.wait_for_history([(second, "ok") for second in range(1, 6)])


def test_a_step_back_to_before_the_hosts_start_revives_no_pause_and_misses_nothing(engine):
    engine.upload(schedule="@every 5s", missed="skip")
    engine.do(cluster_state.pause)
    engine.do(cluster_state.resume)
    engine.tick(5)
    engine.advance(-HOUR)
    engine.command("restart", "p")  # which returns only after a pass of the engine
    engine.tick(5, times=2)
    assert engine.history() == [(5, "ok"), (10 - HOUR, "ok"), (15 - HOUR, "ok")]


@pytest.mark.parametrize("change", ["unload", "reschedule"])
def test_times_that_fell_into_a_pause_get_a_row_even_if_the_job_is_then_changed(engine, change):
    engine.upload(schedule="@hourly")
    engine.do(cluster_state.pause)
    engine.tick(2.5 * HOUR)
    engine.command("unload", "p") if change == "unload" else engine.upload(schedule="@daily")
    assert engine.history() == [(HOUR, "skipped")]
    assert engine.runs()[0].value["to"].startswith("2027-01-01T02:00")


def test_a_follower_that_wants_every_time_gets_each_that_is_caught_up(engine):
    jobs = {"first": {"schedule": "@hourly"}, "then": {"after": "first"}}
    engine.upload("time.sleep(0.05 * ctx.job.endswith('then'))", jobs=jobs, missed="all")
    downtime(engine, 4.5 * HOUR)
    engine.wait_for_history([(hours * HOUR, "ok") for hours in range(1, 5)], "p.then")
