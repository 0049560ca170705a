"""What a result sets off: retries, ignoring, followers, and state."""

import pytest

from jobyard.operations import job_editing, notifiers, runs
from tests.engine.conftest import GATED

FAILS = "raise ConnectionResetError('connection reset by peer')"


def attempts(yard, job="p.job"):
    return [(run.attempt, run.status) for run in yard.runs(job)]


def alerts_made(yard):
    with yard.store.read() as tx:
        return sum(tx.alerts.outbox.counts().values())


def listen(yard, more=""):
    yard.configure(f'[notifiers.ops]\nkind = "webhook"\nurl = "http://127.0.0.1:1/"\n{more}')


def test_retries_back_off_survive_a_restart_and_alert_only_at_the_end(yard):
    listen(yard)
    yard.upload(FAILS, retry={"times": 2, "delay": "30s", "backoff": 2})
    yard.run()
    yard.settle()
    yard.tick(29)
    assert attempts(yard) == [(1, "exception"), (2, "queued")]
    yard.stop()
    yard.start()
    yard.tick(1)
    yard.tick(59)
    assert attempts(yard) == [(1, "exception"), (2, "exception"), (3, "queued")]
    assert alerts_made(yard) == 0
    yard.tick(1)
    assert attempts(yard) == [(1, "exception"), (2, "exception"), (3, "exception")]
    assert {run.scheduled_for for run in yard.runs()} == {yard.began}
    assert alerts_made(yard) == 1


def test_only_the_statuses_in_on_are_retried(yard):
    yard.upload("return False", retry={"times": 2, "on": ["timeout"]})
    yard.run()
    yard.settle()
    assert attempts(yard) == [(1, "critical")]


def test_a_waiting_retry_counts_as_running(yard):
    yard.upload("return ctx.attempt > 1", schedule="@every 1m", retry={"delay": "90s"})
    yard.tick(60, times=2)
    yard.tick(30)
    assert yard.story() == [(60, "critical"), (60, "ok"), (120, "skipped")]


def test_a_cancelled_run_is_not_retried(yard):
    yard.upload(GATED + "raise OSError('interrupted')", retry={"delay": "0s"})
    run = yard.run()
    yard.wait_for_story([(0, "running")])
    yard.do(runs.cancel_run, run.id)
    yard.wait_for_story([(0, "cancelled")])


def test_ignored_exceptions_are_tried_again_without_an_alert_or_using_up_retry(yard):
    listen(yard)
    rule = {"exception": "ConnectionError", "message": "RESET", "times": 2, "retry_after": "10s"}
    yard.upload(FAILS, ignore=[rule], retry={"times": 1, "delay": "1m"})
    yard.run()
    yard.settle()
    yard.tick(10, times=2)
    assert attempts(yard) == [(1, "exception"), (2, "exception"), (3, "exception"), (4, "queued")]
    assert alerts_made(yard) == 0
    yard.tick(60)
    assert (len(yard.runs()), alerts_made(yard)) == (4, 1)


def test_a_success_begins_the_count_of_ignored_exceptions_anew(yard):
    listen(yard, '[[ignore]]\nexception = "OSError"\ntimes = 1')
    yard.upload(f"if ctx.attempt == 1: {FAILS}")
    for _ in range(2):
        yard.run()
        yard.settle()
        yard.tick(30)
    assert attempts(yard) == [(1, "exception"), (2, "ok")] * 2
    assert alerts_made(yard) == 0


def test_another_exception_is_not_ignored(yard):
    yard.upload("raise ValueError('reset')", ignore=[{"exception": "ConnectionError", "message": "reset"}])
    yard.run()
    yard.settle()
    assert attempts(yard) == [(1, "exception")]


def finish(yard, job, **options):
    yard.run(job, **options)
    yard.settle()


def test_after_waits_for_all_and_after_any_for_one_and_both_inherit_the_due_time(yard):
    yard.upload(jobs={"a": {}, "b": {}, "both": {"after": ["a", "b"]}, "either": {"after_any": ["a", "b"]}})
    finish(yard, "p.a")
    finish(yard, "p.a")
    assert (len(yard.runs("p.both")), len(yard.runs("p.either"))) == (0, 2)
    finish(yard, "p.b", scheduled_for="2026-12-31T23:00")
    assert yard.story("p.both") == [(-3600, "ok")]
    finish(yard, "p.b")
    assert len(yard.runs("p.both")) == 1


def test_after_counts_from_the_followers_own_last_run(yard):
    yard.upload(jobs={"a": {}, "b": {}, "both": {"after": ["a", "b"]}})
    for job in ("p.a", "p.both", "p.b"):
        finish(yard, job)
    assert [run.trigger for run in yard.runs("p.both")] == ["manual"]


def test_after_waits_for_every_shard_and_its_retries(yard):
    first = {"shards": 3, "retry": {"delay": "1m"}}
    yard.upload("return ctx.shard != 1 or ctx.attempt > 1", jobs={"first": first, "then": {"after": "first"}})
    finish(yard, "p.first")
    assert yard.story("p.then") == []
    yard.tick(60)
    assert yard.story("p.then") == [(0, "ok")]


def test_a_failure_overridden_settings_or_a_stop_set_off_no_follower(yard):
    yard.upload("return ctx.settings.get('ok', True)", jobs={"first": {}, "then": {"after": "first"}})
    finish(yard, "p.first", settings={"trial": 1})
    yard.command("stop", "p.then")
    finish(yard, "p.first")
    yard.command("start", "p.then")
    yard.do(job_editing.edit_job, "p.first", {"settings": {"ok": False}})
    finish(yard, "p.first")
    assert [run.status for run in yard.runs("p.first")] == ["ok", "ok", "critical"]
    assert yard.story("p.then") == []


def test_state_is_kept_only_with_a_success(yard):
    yard.upload("ctx.state['n'] = ctx.state.get('n', 0) + 1\nreturn ctx.settings['ok']")
    for ok in (True, False, True):
        finish(yard, "p.job", settings={"ok": ok})
    assert yard.state() == {0: {"n": 2}}


def test_a_missing_secret_fails_the_run_with_the_fix(yard):
    yard.upload(settings={"password": {"secret": "warehouse"}})
    finish(yard, "p.job")
    [run] = yard.runs()
    assert run.status == "exception"
    assert "jobyard secret set warehouse" in run.message


@pytest.mark.parametrize("how", ["replaced", "stopped", "relabelled"])
def test_a_failure_whose_retry_is_cancelled_alerts_after_all(yard, how):
    listen(yard)
    yard.upload("return False", schedule="@every 1m", overlap="replace", retry={"delay": "90s"}, hosts="all")
    yard.tick(60)
    assert alerts_made(yard) == 0
    if how == "replaced":
        yard.tick(60)
    elif how == "stopped":
        yard.command("stop", "p")
    else:
        yard.do(job_editing.edit_job, "p.job", {"labels": ["gpu"], "schedule": []})
        yard.tick(90)
    assert attempts(yard)[:2] == [(1, "critical"), (2, "cancelled")]
    assert alerts_made(yard) == 1


def test_trouble_on_a_host_where_the_job_no_longer_runs_ends_with_a_recovery(yard):
    listen(yard)
    yard.upload("return False", hosts="all")
    finish(yard, "p.job")
    yard.do(job_editing.edit_job, "p.job", {"hosts": "any"})
    assert [delivery.event for delivery in yard.do(notifiers.list_deliveries)] == ["recovery", "failure"]
