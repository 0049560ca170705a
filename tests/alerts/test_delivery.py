import socket
from contextlib import contextmanager

import pytest

from jobyard.alerts import health_monitor
from jobyard.alerts.delivery import transport
from jobyard.alerts.routing import timers
from jobyard.model.config import Config
from jobyard.model.errors import Unavailable
from jobyard.model.timestamps import SECOND
from tests.support.receivers import Webhook
from tests.support.waiting import wait_for


def states(yard, name="ops"):
    return [delivery.state for delivery in yard.deliveries(name)]


def fail_again(yard, attempts, seconds):
    yard.wake(seconds)
    wait_for(lambda: yard.deliveries()[0].attempts == attempts)


def test_a_failure_and_its_recovery_reach_a_webhook(yard, hook):
    yard.notifiers(ops={"url": hook.url})
    yard.start()
    yard.run("critical", message="no rows", detail="none at all", code=7, metrics='{"rows": 0}')
    yard.run("ok")
    failure, recovery = hook.wait(2)
    expected = {"event": "failure", "job": "nightly", "status": "critical", "code": 7, "message": "no rows"}
    expected |= {"detail": "none at all", "run": 1, "url": "http://yard/runs/1", "metrics": {"rows": 0}}
    assert {key: failure[key] for key in expected} == expected
    assert (recovery["event"], recovery["status"]) == ("recovery", "ok")
    assert failure["id"] != recovery["id"]
    wait_for(lambda: states(yard) == ["sent", "sent"])


def test_a_failing_notifier_backs_off_keeps_order_and_is_reported_through_the_others(yard, hook):
    with Webhook() as other:
        yard.notifiers(ops={"url": hook.url}, other={"url": other.url, "on": ["host", "recovery"]})
        hook.status = 503
        yard.run("critical", "ok")
        yard.start()
        fail_again(yard, 1, 0)
        assert "503 Service Unavailable" in yard.problems()[0]
        fail_again(yard, 2, 1)
        assert yard.events("other") == []
        fail_again(yard, 3, 2)
        assert '"ops"' in other.wait(1)[0]["message"]
        with yard.store.read() as tx:
            assert tx.alerts.notifier("default/ops").retry_at == tx.now + 4 * SECOND
        hook.status = 200
        yard.wake(4)
        other.wait(2)
        assert (hook.events, other.events) == (["failure", "recovery"], ["host", "recovery"])
        assert len({body["id"] for *_, body in hook.requests[:4]}) == 1
        assert yard.problems() == []


def test_a_refused_alert_is_shown_and_does_not_hold_up_the_next(small_yard, hook):
    small_yard.notifiers(ops={"url": hook.url})
    hook.status = 413
    small_yard.start()
    small_yard.run("critical")
    assert "413" in wait_for(small_yard.problems)[0]
    hook.status = 200
    small_yard.run("ok")
    wait_for(lambda: states(small_yard) == ["failed", "sent"])


def test_a_mail_server_that_never_speaks_delays_no_other_channel(small_yard, hook, monkeypatch):
    monkeypatch.setattr(transport, "TIMEOUT", 100)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        mail = {"kind": "email", "smtp": f"127.0.0.1:{mute.getsockname()[1]}", "to": "ops@example.com"}
        small_yard.notifiers(mail=mail, ops={"url": hook.url})
        small_yard.start()
        small_yard.run("critical")
        with mute.accept()[0]:
            small_yard.run("ok")
            hook.wait(2)
            assert [delivery.attempts for delivery in small_yard.deliveries("mail")] == [0, 0]


@pytest.mark.parametrize("sender", [None, "one"], ids=["backing off", "in flight"])
def test_what_waits_is_tried_at_once_when_the_host_starts(yard, hook, sender):
    yard.notifiers(ops={"url": hook.url})
    yard.run("critical")
    with yard.store.write() as tx:
        tx.alerts.update_notifier("default/ops", sender=sender, retry_at=tx.now + 30 * SECOND)
    yard.start("one")
    assert hook.wait()[0]["id"] == yard.deliveries()[0].id


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_one_host_of_a_cluster_sends_each_alert_and_another_takes_over(yard, hook):
    yard.notifiers(ops={"url": hook.url})
    with yard.store.write() as tx:
        tx.alerts.update_notifier("default/ops", sender="dead", retry_at=tx.now + 30 * SECOND)
    for name in ("one", "two", "three"):
        yard.start(name)
    for code in range(5):
        yard.run("critical", code=code)
    assert hook.requests == []
    yard.wake(30)
    wait_for(lambda: states(yard) == ["sent"] * 5)
    assert [alert["code"] for alert in hook.received] == [0, 1, 2, 3, 4]


def test_an_alert_is_not_repeated_while_the_database_takes_no_writes(small_yard, hook, monkeypatch):
    small_yard.notifiers(ops={"url": hook.url})
    small_yard.run("critical")
    write, refusals = small_yard.store.write, []

    @contextmanager
    def locked_at_first():
        if not refusals:
            refusals.append(True)
            raise Unavailable("locked")
        with write() as tx:
            yield tx

    monkeypatch.setattr(small_yard.store, "write", locked_at_first)
    small_yard.start()
    wait_for(lambda: states(small_yard) == ["sent"])
    assert refusals and len(hook.requests) == 1


def test_a_missing_secret_is_a_clear_error_and_the_alert_waits_for_it(small_yard, hook):
    small_yard.notifiers(ops={"url": {"secret": "hook"}})
    small_yard.run("critical")
    small_yard.start()
    assert "jobyard secret set hook" in wait_for(small_yard.problems)[0]
    small_yard.secret("hook", hook.url)
    small_yard.wake(1)
    hook.wait()


def test_after_a_week_of_trying_alerts_are_given_up_and_later_pruned(yard, hook):
    yard.notifiers(ops={"url": hook.url})
    hook.status = 500
    yard.run("critical", "ok")
    yard.clock.advance(8 * 86_400)
    yard.run("critical")
    alerter = yard.start()
    wait_for(lambda: states(yard) == ["failed", "failed", "pending"])
    alerter.close()
    yard.clock.advance(31 * 86_400)
    timers.prune(yard.store)
    assert states(yard) == ["pending"]


def test_a_failing_database_is_reported_without_it(small_yard, hook, monkeypatch):
    monkeypatch.setattr(health_monitor, "PULSE", 0.01)
    monkeypatch.setattr(health_monitor, "PATIENCE", 0.05)
    small_yard.secret("hook", hook.url)
    small_yard.notifiers(ops={"url": {"secret": "hook"}}, team={"url": hook.url, "group": "finance"})
    small_yard.start()
    small_yard.run("critical")
    wait_for(lambda: states(small_yard) == ["sent"])

    def away():
        raise Unavailable("away")

    monkeypatch.setattr(small_yard.store, "read", away)
    monkeypatch.setattr(small_yard.store, "write", away)
    small_yard.health = "the database is away"
    assert hook.wait(2)[1]["message"] == "host one is not working: the database is away"
    small_yard.health = None
    hook.wait(3)
    assert hook.events == ["failure", "host", "recovery"]


def test_the_heartbeat_follows_edits_and_stops_while_the_host_is_unwell(small_yard, hook, monkeypatch):
    monkeypatch.setattr(health_monitor, "PULSE", 0.01)
    small_yard.config.replace(Config.parse({"host": {"heartbeat": hook.url + "/1"}}))
    small_yard.start()
    hook.wait(1)
    small_yard.health = "stuck"
    small_yard.await_health_checks(2)
    small_yard.config.replace(Config.parse({"host": {"heartbeat": hook.url + "/2"}}))
    small_yard.await_health_checks(10)
    assert len(hook.requests) == 1
    small_yard.health = None
    hook.wait(2)
    assert [request[:2] for request in hook.requests] == [("GET", "/hook/1"), ("GET", "/hook/2")]


def test_lateness_and_reminders_are_sent_with_no_run_to_set_them_off(small_yard, hook):
    small_yard.notifiers(ops={"url": hook.url, "remind": "1h"})
    small_yard.job(expect={"success_every": "3s"})
    small_yard.start()
    small_yard.wake(3)
    assert hook.wait(1)[0]["url"] == "http://yard/jobs/nightly"
    small_yard.wake(3600)
    assert hook.wait(2)[1]["reminder"]
    small_yard.run("ok")
    hook.wait(3)
    assert hook.events == ["late", "late", "recovery"]
