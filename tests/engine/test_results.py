"""What a result causes: retries, ignoring, followers, and state."""

import pytest

from jobyard.operations.jobs import job_editing
from jobyard.operations.notifiers import notifiers
from jobyard.operations.runs import run_control
from tests.engine.harness import WAITS_FOR_END

FAILS = "raise ConnectionResetError('connection reset by peer')"


def attempts(engine, job="p.job"):
    return [(run.attempt, run.status) for run in engine.runs(job)]


def alerts_made(engine):
    with engine.store.read() as tx:
        return sum(tx.alerts.outbox.counts().values())


def add_notifier(engine, more=""):
    engine.configure(f'[notifiers.ops]\nkind = "webhook"\nurl = "http://127.0.0.1:1/"\n{more}')


def test_retries_back_off_survive_a_restart_and_alert_only_at_the_end(engine):
    add_notifier(engine)
    engine.upload(FAILS, retry={"times": 2, "delay": "30s", "backoff": 2})
    engine.run()
    engine.wait_until_idle()
    engine.tick(29)
    assert attempts(engine) == [(1, "exception"), (2, "queued")]
    engine.stop()
    engine.start()
    engine.tick(1)
    engine.tick(59)
    assert attempts(engine) == [(1, "exception"), (2, "exception"), (3, "queued")]
    assert alerts_made(engine) == 0
    engine.tick(1)
    assert attempts(engine) == [(1, "exception"), (2, "exception"), (3, "exception")]
    assert {run.scheduled_for for run in engine.runs()} == {engine.began}
    assert alerts_made(engine) == 1


def test_only_the_statuses_in_on_are_retried(engine):
    engine.upload("return False", retry={"times": 2, "on": ["timeout"]})
    engine.run()
    engine.wait_until_idle()
    assert attempts(engine) == [(1, "critical")]


def test_a_waiting_retry_counts_as_running(engine):
    engine.upload("return ctx.attempt > 1", schedule="@every 1m", retry={"delay": "90s"})
    engine.tick(60, times=2)
    engine.tick(30)
    assert engine.history() == [(60, "critical"), (60, "ok"), (120, "skipped")]


def test_a_cancelled_run_is_not_retried(engine):
    engine.upload(WAITS_FOR_END + "raise OSError('interrupted')", retry={"delay": "0s"})
    run = engine.run()
    engine.wait_for_history([(0, "running")])
    engine.do(run_control.cancel_run, run.id)
    engine.wait_for_history([(0, "cancelled")])


def test_ignored_exceptions_are_tried_again_without_an_alert_or_using_up_retry(engine):
    add_notifier(engine)
    rule = {"exception": "ConnectionError", "message": "RESET", "times": 2, "retry_after": "10s"}
    engine.upload(FAILS, ignore=[rule], retry={"times": 1, "delay": "1m"})
    engine.run()
    engine.wait_until_idle()
    engine.tick(10, times=2)
    assert attempts(engine) == [(1, "exception"), (2, "exception"), (3, "exception"), (4, "queued")]
    assert alerts_made(engine) == 0
    engine.tick(60)
    assert (len(engine.runs()), alerts_made(engine)) == (4, 1)


def test_a_success_begins_the_count_of_ignored_exceptions_anew(engine):
    add_notifier(engine, '[[ignore]]\nexception = "OSError"\ntimes = 1')
    engine.upload(f"if ctx.attempt == 1: {FAILS}")
    for _ in range(2):
        engine.run()
        engine.wait_until_idle()
        engine.tick(30)
    assert attempts(engine) == [(1, "exception"), (2, "ok")] * 2
    assert alerts_made(engine) == 0


def test_another_exception_is_not_ignored(engine):
    engine.upload("raise ValueError('reset')", ignore=[{"exception": "ConnectionError", "message": "reset"}])
    engine.run()
    engine.wait_until_idle()
    assert attempts(engine) == [(1, "exception")]


def finish(engine, job, **options):
    engine.run(job, **options)
    engine.wait_until_idle()


def test_after_waits_for_all_and_after_any_for_one_and_both_inherit_the_due_time(engine):
    engine.upload(jobs={"a": {}, "b": {}, "both": {"after": ["a", "b"]}, "either": {"after_any": ["a", "b"]}})
    finish(engine, "p.a")
    finish(engine, "p.a")
    assert (len(engine.runs("p.both")), len(engine.runs("p.either"))) == (0, 2)
    finish(engine, "p.b", scheduled_for="2026-12-31T23:00")
    assert engine.history("p.both") == [(-3600, "ok")]
    finish(engine, "p.b")
    assert len(engine.runs("p.both")) == 1


def test_after_counts_from_the_followers_own_last_run(engine):
    engine.upload(jobs={"a": {}, "b": {}, "both": {"after": ["a", "b"]}})
    for job in ("p.a", "p.both", "p.b"):
        finish(engine, job)
    assert [run.trigger for run in engine.runs("p.both")] == ["manual"]


def test_after_waits_for_every_shard_and_its_retries(engine):
    first = {"shards": 3, "retry": {"delay": "1m"}}
    engine.upload(
        "return ctx.shard != 1 or ctx.attempt > 1", jobs={"first": first, "then": {"after": "first"}}
    )
    finish(engine, "p.first")
    assert engine.history("p.then") == []
    engine.tick(60)
    assert engine.history("p.then") == [(0, "ok")]


def test_a_failure_overridden_settings_or_a_stop_trigger_no_follower(engine):
    engine.upload("return ctx.settings.get('ok', True)", jobs={"first": {}, "then": {"after": "first"}})
    finish(engine, "p.first", settings={"trial": 1})
    engine.command("stop", "p.then")
    finish(engine, "p.first")
    engine.command("start", "p.then")
    engine.do(job_editing.edit_job, "p.first", {"settings": {"ok": False}})
    finish(engine, "p.first")
    assert [run.status for run in engine.runs("p.first")] == ["ok", "ok", "critical"]
    assert [run.message for run in engine.runs("p.then")] == [
        "skipped: p.then is stopped",
        "skipped: p.first failed",
    ]


def test_state_is_kept_only_with_a_success(engine):
    engine.upload("ctx.state['n'] = ctx.state.get('n', 0) + 1\nreturn ctx.settings['ok']")
    for ok in (True, False, True):
        finish(engine, "p.job", settings={"ok": ok})
    assert engine.state() == {0: {"n": 2}}


def test_a_missing_secret_fails_the_run_with_the_fix(engine):
    engine.upload(settings={"password": {"secret": "warehouse"}})
    finish(engine, "p.job")
    [run] = engine.runs()
    assert run.status == "exception"
    assert "jobyard secret set warehouse" in run.message


@pytest.mark.parametrize("how", ["replaced", "stopped", "relabelled"])
def test_a_failure_whose_retry_is_cancelled_alerts_after_all(engine, how):
    add_notifier(engine)
    engine.upload(
        "return False", schedule="@every 1m", overlap="replace", retry={"delay": "90s"}, hosts="all"
    )
    engine.tick(60)
    assert alerts_made(engine) == 0
    if how == "replaced":
        engine.tick(60)
    elif how == "stopped":
        engine.command("stop", "p")
    else:
        engine.do(job_editing.edit_job, "p.job", {"labels": ["gpu"], "schedule": []})
        engine.tick(90)
    assert attempts(engine)[:2] == [(1, "critical"), (2, "cancelled")]
    assert alerts_made(engine) == 1


def test_a_failure_on_a_host_where_the_job_no_longer_runs_ends_with_a_recovery(engine):
    add_notifier(engine)
    engine.upload("return False", hosts="all")
    finish(engine, "p.job")
    engine.do(job_editing.edit_job, "p.job", {"hosts": "any"})
    assert [delivery.event for delivery in engine.do(notifiers.list_deliveries)] == ["recovery", "failure"]
