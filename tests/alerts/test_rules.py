import pytest
import sqlalchemy as sa
from hypothesis import given, settings
from hypothesis import strategies as st

from jobyard.alerts import clear_problem, forget_jobs, raise_problem, record_results, report_event
from jobyard.alerts.routing.routes import Route
from jobyard.alerts.rules import state_changes
from jobyard.model.alert import Alert
from jobyard.model.notifier import AlertState
from jobyard.model.run import FinalResult, QueuedRun
from jobyard.model.run_status import Status
from jobyard.model.timestamps import SECOND
from jobyard.model.worker_events import RunResult


def told(yard, name="ops"):
    return [(alert.event, alert.status) for alert in yard.news(name)]


def test_a_failure_is_one_alert_however_its_message_changes_and_so_is_the_recovery(yard):
    yard.notifiers(ops={})
    for minute in range(3):
        yard.run("critical", message=f"down at 03:0{minute}")
    yard.run("ok", "ok")
    assert told(yard) == [("failure", "critical"), ("recovery", "ok")]


def test_a_change_of_status_or_code_is_news(small_yard):
    small_yard.notifiers(ops={})
    small_yard.run("critical", code=1)
    small_yard.run("critical", "critical", code=2)
    small_yard.run("lost", "warning")
    assert [(alert.status, alert.code) for alert in small_yard.news()] == [
        ("critical", 1),
        ("critical", 2),
        ("lost", None),
        ("warning", None),
    ]


def test_a_restart_with_the_same_file_repeats_no_alert(yard):
    yard.notifiers(ops={})
    yard.run("exception")
    yard.notifiers(ops={})
    yard.run("exception")
    assert yard.events() == ["failure"]


@pytest.mark.parametrize(
    ("on", "heard"),
    [
        (["failure"], ["failure", "failure"]),
        (["timeout", "recovery"], ["failure", "recovery"]),
        (["warning", "recovery"], ["warning", "recovery"]),
        (["success"], ["success", "success"]),
        ("Failure, Recovery, OK", ["failure", "failure", "recovery", "success"]),
        (["crashed", "recovery"], []),
    ],
)
def test_each_notifier_hears_what_it_asked_for_and_no_recovery_without_an_alert(small_yard, on, heard):
    small_yard.notifiers(ops={"on": on})
    small_yard.run("warning", "timeout", "critical", "ok", "ok")
    assert small_yard.events() == heard


def test_a_failure_that_becomes_a_warning_is_over_for_one_that_hears_no_warnings(small_yard):
    small_yard.notifiers(ops={"on": ["failure", "recovery"]})
    small_yard.run("critical", "warning", "ok")
    assert told(small_yard) == [("failure", "critical"), ("recovery", "warning")]


def test_a_notifier_added_during_a_failure_hears_at_the_next_failing_run(small_yard):
    small_yard.run("critical")
    small_yard.notifiers(ops={})
    small_yard.run("critical")
    small_yard.notifiers(ops={}, latecomer={})
    small_yard.run("ok")
    assert (small_yard.events(), small_yard.events("latecomer")) == (["failure", "recovery"], [])


def test_a_notifier_hears_only_of_its_own_group_and_jobs(small_yard):
    small_yard.notifiers(ops={}, money={"group": "finance"}, reports={"jobs": "Reports.*"})
    small_yard.run("critical", job="reports.daily", group="sales")
    small_yard.run("critical", job="ledger", group="finance")
    with small_yard.store.write() as tx:
        report_event(tx, "a drop was rejected")
        report_event(tx, "rolled back", group="finance", job="ledger")
    heard = {name: [a.job for a in small_yard.news(name)] for name in ("ops", "money", "reports")}
    assert heard == {
        "ops": ["reports.daily", "ledger", None, "ledger"],
        "money": ["ledger", "ledger"],
        "reports": ["reports.daily", None],
    }


def test_each_host_of_a_job_that_runs_on_all_stands_by_itself(small_yard):
    small_yard.notifiers(ops={})
    for _ in range(2):
        small_yard.run("critical", only_host="one")
        small_yard.run("ok", only_host="two")
    assert [(alert.event, alert.host) for alert in small_yard.news()] == [("failure", "one")]


def test_a_job_is_as_bad_as_its_worst_shard(yard):
    yard.notifiers(ops={})
    yard.run_shards("ok", "critical", "ok")
    yard.run_shards("ok", "ok", "critical")
    yard.run_shards("critical", "exception", "critical")
    assert told(yard) == [("failure", "critical")]
    yard.run_shards("warning", "ok", "ok")
    assert [alert.message for alert in yard.news()] == ["shard 0 of 3: it ended warning"]
    yard.run_shards("ok", "ok", "timeout")
    yard.run_shards("ok", "ok")
    assert told(yard) == [("failure", "timeout"), ("recovery", "ok")]


def test_a_sharded_run_is_one_success(small_yard):
    small_yard.notifiers(ops={"on": "success"})
    small_yard.run_shards("ok", "ok", "ok")
    small_yard.run_shards("ok", "critical", "ok")
    assert small_yard.events() == ["success"]


def test_reminders_tell_of_the_latest_run_and_follow_an_edit(yard):
    yard.job()
    yard.notifiers(ops={})
    yard.run("critical", message="first")
    yard.run("critical", message="latest")
    yard.pass_time(86_399)
    assert yard.events() == ["failure"]
    yard.pass_time(1)
    assert [alert.subject for alert in yard.news()] == ["[jobyard] nightly still critical: latest"]
    yard.notifiers(ops={"remind": "1h"})
    yard.pass_time(3600)
    yard.run("ok")
    yard.pass_time(90_000)
    assert yard.events() == ["failure", "recovery"]


def test_nobody_is_reminded_of_a_job_that_is_gone_or_no_longer_runs_there(yard):
    yard.notifiers(ops={})
    for name in ("forgotten", "retired", "moved"):
        yard.job(name)
        yard.run("critical", job=name, only_host="one" if name == "moved" else "")
    with yard.store.write() as tx:
        forget_jobs(tx, ["forgotten"])
    yard.change("retired", live=False)
    yard.pass_time(90_000)
    yard.run("ok", job="forgotten")
    assert yard.events() == ["failure"] * 3


@pytest.mark.parametrize(("last", "settled"), [("ok", "recovery"), ("critical", "failure")])
def test_a_storm_is_one_flapping_notice_and_then_how_it_settled(small_yard, last, settled):
    small_yard.job()
    small_yard.notifiers(ops={}, watcher={"on": "flapping"})
    for status in ["critical", "ok"] * 10 + [last]:
        small_yard.run(status)
        small_yard.pass_time(60)
    assert small_yard.events() == ["failure", "recovery"] * 3 + ["failure", "flapping"]
    small_yard.pass_time(180)
    assert (small_yard.events(), small_yard.events("watcher")) == ([settled], ["flapping"])


def test_flapping_warnings_hide_no_failure(small_yard):
    small_yard.notifiers(ops={}, pager={"on": "failure"})
    small_yard.run(*["warning", "ok"] * 5, "critical")
    assert (small_yard.events()[-2:], small_yard.events("pager")) == (["flapping", "failure"], ["failure"])


def beliefs(alerts):
    down = {}
    for alert in alerts:
        entries = alert.jobs or [{"job": alert.job, "status": alert.status}]
        down |= {entry["job"]: entry["status"] != "ok" for entry in entries}
    return down


def test_fifty_failures_past_the_limit_leave_nobody_with_a_wrong_belief(yard):
    jobs = [f"job{n}" for n in range(50)]
    yard.notifiers(ops={"limit": {"count": 10, "per": "1h"}})

    def all_end(status):
        with yard.store.write() as tx:
            tickets = [QueuedRun(n, job, "default", tx.now) for n, job in enumerate(jobs, start=1)]
            record_results(
                tx, [FinalResult(ticket, RunResult(ticket.id, status, tx.now)) for ticket in tickets]
            )
        yard.pass_time(5)
        return yard.news()

    alerts = all_end(Status.CRITICAL)
    assert [alert.event for alert in alerts] == ["failure"] * 10 + ["digest"]
    assert beliefs(alerts) == dict.fromkeys(jobs, True)
    [all_clear] = all_end(Status.OK)
    assert beliefs([all_clear]) == dict.fromkeys(jobs, False)
    assert all_end(Status.TIMEOUT) == []
    yard.pass_time(3600)
    assert beliefs(yard.news()) == dict.fromkeys(jobs, True)
    yard.run("ok", job="job0")
    assert yard.events() == ["recovery"]


def test_a_problem_of_the_host_is_told_when_it_is_news_and_when_it_is_over(yard):
    yard.notifiers(ops={}, money={"group": "finance"})
    with yard.store.write() as tx:
        clear_problem(tx, "config", "nothing was wrong")
        for message in ("line 3 is bad", "line 3 is bad", "line 4 is bad"):
            raise_problem(tx, "config", message)
    assert yard.problems() == ["line 4 is bad"]
    with yard.store.write() as tx:
        clear_problem(tx, "config", "it is good again")
    assert (yard.events(), yard.events("money"), yard.problems()) == (["host", "host", "recovery"], [], [])


def test_a_value_that_is_too_deep_to_read_does_not_stop_the_alert(small_yard):
    small_yard.notifiers(ops={})
    small_yard.run("critical", value="[" * 4000 + "]" * 4000)
    assert [alert.value for alert in small_yard.news()] == [None]


@pytest.mark.parametrize("failing", [1, 300])
def test_good_results_of_jobs_that_stand_well_write_nothing(yard, failing):
    yard.notifiers(ops={})

    def outcomes(prefix, count, status):
        return [
            FinalResult(QueuedRun(n, f"{prefix}{n}", "default", 0), RunResult(n, status, 0))
            for n in range(count)
        ]

    statements = []
    with yard.store.write() as tx:
        record_results(tx, outcomes("bad", failing, Status.CRITICAL))
        sa.event.listen(tx.db, "before_cursor_execute", lambda *given: statements.append(given[2].split()[0]))
        record_results(tx, outcomes("good", 1000, Status.OK))
        assert set(statements) == {"SELECT"} and len(statements) <= 3
        record_results(tx, outcomes("bad", failing, Status.OK))
    assert yard.events().count("recovery") == failing


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(st.tuples(st.sampled_from(["success", "warning", "failure"]), st.sampled_from([0, 1, 900]))))
def test_whatever_happens_the_last_word_is_the_truth(history):
    route, now, heard = Route.parse({"kind": "webhook"}), 0, ["recovery"]
    memory, truth = AlertState("ops", "runs", Alert("success", "", 0)), "recovery"
    for event, seconds in history:
        now += seconds * SECOND
        signature = "" if event == "success" else event
        memory, alert = state_changes.evaluate(route, memory, Alert(event, "", now), signature, now)
        heard += [alert.event] if alert else []
        truth = signature or "recovery"
        assert not (alert and alert.event == "recovery" and heard[-2] == "recovery")
    if memory.flapping:
        heard.append(state_changes.on_time(route, memory, memory.due_at)[1].event)
    assert heard[-1] == truth
