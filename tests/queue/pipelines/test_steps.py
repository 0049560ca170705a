"""Within one execution: joins, handlers, items, reruns and cancelling."""

from itertools import pairwise

import pytest

from jobyard.model.errors import Conflict, Refused
from jobyard.operations.jobs import job_editing
from jobyard.operations.pipelines import execution_control
from jobyard.operations.runs import run_control

DIAMOND = {
    "fetch": {"schedule": "0 2 * * *"},
    "left": {"after": "fetch"},
    "right": {"after": "fetch"},
    "join": {"after": ["left", "right"]},
    "report": {"after": "join"},
}
HANDLERS = {"page": {"after_failure": ["join", "report"]}, "clean": {"after_end": "report"}}


def nights(pipeline, count=1):
    pipeline.engine.tick(86_400, count)


def test_one_failed_night_leaves_the_later_joins_in_step(pipeline):
    pipeline.upload(**DIAMOND)
    pipeline.mark("fail-left")
    nights(pipeline)
    pipeline.mark()
    nights(pipeline, 2)
    blocked, *joins = pipeline.runs("join")
    assert (blocked.message, blocked.blocked_by) == ("skipped: p.left failed", "p.left")
    assert pipeline.runs("report")[0].message == "skipped: p.left failed"
    assert [pipeline.inputs(run) for run in joins] == [
        {"left": day, "right": day} for day in ("02 02:00", "03 02:00")
    ]
    assert [each.status for each in pipeline.executions("report")] == ["failed", "ok", "ok"]


def test_a_busy_step_takes_executions_in_turn_and_drops_none(pipeline):
    pipeline.upload(**DIAMOND)
    pipeline.mark("hold-left")
    for day in range(1, 8):
        pipeline.engine.run("p.fetch", scheduled_for=f"2027-02-0{day}")
        pipeline.wait_for("fetch", ["ok"] * day)
    assert [each.status for each in pipeline.executions("join")] == ["running"] * 7
    pipeline.mark()
    pipeline.wait_for("report", ["ok"] * 7)
    assert [pipeline.inputs(run)["left"] for run in pipeline.runs("join")] == [
        f"0{n} 00:00" for n in range(1, 8)
    ]
    left = pipeline.runs("left")
    assert all(first.finished_at <= second.started_at for first, second in pairwise(left))


def test_after_any_runs_once_in_an_execution(pipeline):
    pipeline.upload(**DIAMOND | {"join": {"after_any": ["left", "right"]}})
    for failing in ([], ["fail-left"], ["fail-left", "fail-right"]):
        pipeline.mark(*failing)
        pipeline.run("fetch")
    assert pipeline.statuses("join") == ["ok", "ok", "skipped"]


def test_a_handler_runs_once_for_a_failure_above_it_and_cleaning_up_always_does(pipeline):
    pipeline.upload(**DIAMOND | HANDLERS)
    fine = pipeline.run("fetch")
    pipeline.mark("fail-left", "fail-right")
    failed = pipeline.run("fetch")
    assert (pipeline.statuses("page"), pipeline.statuses("clean")) == (["skipped", "ok"], ["ok", "ok"])
    assert (pipeline.execution(fine).status, pipeline.execution(failed).status) == ("ok", "failed")


def test_cleaning_up_waits_for_the_branch_that_is_still_running(pipeline):
    pipeline.upload(**DIAMOND | HANDLERS)
    pipeline.mark("fail-left", "hold-right")
    pipeline.engine.run("p.fetch")
    pipeline.wait_for("page", ["ok"])
    assert pipeline.runs("clean") == []
    pipeline.mark()
    pipeline.wait_for("clean", ["ok"])


def test_a_handler_waits_for_the_last_retry(pipeline):
    pipeline.upload(first={"retry": {"times": 1, "delay": "1m"}}, page={"after_failure": "first"})
    pipeline.mark("fail-first")
    run = pipeline.run("first")
    assert pipeline.states(run) == {"first": "active", "page": "waiting"}
    pipeline.engine.tick(60)
    assert pipeline.states(run) == {"first": "failed", "page": "ok"}


def test_a_skipped_or_missed_time_skips_every_step(pipeline):
    pipeline.upload(first={"schedule": "@every 1h"}, clean={"after_end": "first"})
    pipeline.mark("hold-first")
    pipeline.engine.advance(3600)
    pipeline.engine.advance(3600)
    assert [run.message for run in pipeline.runs("clean")] == ["skipped: p.first was skipped"]
    pipeline.mark()
    pipeline.settle()
    pipeline.engine.tick(3 * 3600)
    assert [each.status for each in pipeline.executions()] == ["ok", "skipped", "skipped", "ok"]
    assert len(pipeline.runs("clean")) == 4


class TestItems:
    def upload(self, pipeline, value):
        pipeline.upload(
            first={"settings": {"value": value}}, each={"for_each": "first"}, last={"after": "each"}
        )

    @pytest.mark.parametrize("items", [[], ["a"], ["a", {"b": 1}, "a"]])
    def test_each_gets_a_run_and_the_next_step_a_list(self, pipeline, items):
        self.upload(pipeline, items)
        run = pipeline.run("first")
        assert [each.item for each in pipeline.runs("each") if each.started_at] == items
        assert len(pipeline.inputs(pipeline.runs("last")[0])["each"]) == len(items)
        assert pipeline.execution(run).status == "ok"

    @pytest.mark.parametrize(
        ("value", "cause"), [("text", "is text"), ([0] * 10_001, "returned 10,001")], ids="ab"
    )
    def test_anything_but_a_short_list_fails_the_step(self, pipeline, value, cause):
        self.upload(pipeline, value)
        run = pipeline.run("first")
        assert pipeline.states(run) == {"first": "ok", "each": "failed", "last": "blocked"}
        assert cause in pipeline.runs("each")[0].message

    def test_a_rerun_repeats_only_those_that_failed(self, pipeline):
        self.upload(pipeline, ["a", "b", "c"])
        pipeline.mark("fail-each-1")
        run = pipeline.run("first")
        pipeline.mark()
        again = pipeline.rerun(pipeline.runs("each")[0])
        assert (again.item, again.execution, len(pipeline.runs("each"))) == ("b", run.execution, 4)
        assert pipeline.statuses("last") == ["skipped", "ok"]
        assert pipeline.inputs(pipeline.runs("last")[1]) == {"each": ["01 00:30"] * 3}

    def test_a_shorter_list_in_a_rerun_leaves_no_old_item(self, pipeline):
        self.upload(pipeline, ["a", "b", "c"])
        run = pipeline.run("first")
        self.upload(pipeline, ["d"])
        pipeline.rerun(run)
        assert len(pipeline.inputs(pipeline.runs("last")[1])["each"]) == 1

    def test_it_cannot_be_run_without_them_or_be_split_in_another_way(self, pipeline):
        self.upload(pipeline, [])
        assert pipeline.engine.job("p.each").schedule_description == "After p.first, for each of its items"
        with pytest.raises(Conflict, match=r"for each item of p\.first"):
            pipeline.run("each")
        with pytest.raises(Refused, match="items of one job"):
            pipeline.engine.do(job_editing.edit_job, "p.each", {"for_each": ["p.first"]})
        with pytest.raises(Refused, match="leave out shards"):
            pipeline.engine.do(job_editing.edit_job, "p.each", {"shards": 2})


class TestReruns:
    @pytest.mark.parametrize("by_hand", [False, True])
    def test_it_completes_the_execution(self, pipeline, by_hand):
        pipeline.upload(**DIAMOND | HANDLERS)
        pipeline.mark("fail-left")
        nights(pipeline)
        pipeline.mark()
        [failed] = pipeline.runs("left")
        again = pipeline.run("left") if by_hand else pipeline.rerun(failed)
        assert (again.execution, again.scheduled_for) == (failed.execution, failed.scheduled_for)
        assert (pipeline.statuses("right"), pipeline.statuses("report")) == (["ok"], ["skipped", "ok"])
        assert (pipeline.statuses("page"), pipeline.statuses("clean")) == (["ok", "skipped"], ["ok", "ok"])
        assert pipeline.execution(failed).status == "ok"

    def test_a_blocked_or_active_step_is_refused_with_the_fix(self, pipeline):
        pipeline.upload(**DIAMOND)
        pipeline.mark("fail-left", "hold-right")
        pipeline.engine.run("p.fetch")
        pipeline.wait_for("join", ["skipped"])
        with pytest.raises(Conflict, match=r"rerun p\.left first"):
            pipeline.rerun(pipeline.runs("join")[0])
        with pytest.raises(Conflict, match="has not ended"):
            pipeline.rerun(pipeline.runs("right")[0])
        pipeline.mark()
        assert pipeline.statuses("join") == ["skipped"]

    def test_a_step_below_that_is_still_running_runs_again_afterwards(self, pipeline):
        pipeline.upload(first={}, second={"after": "first"}, third={"after": "second"})
        pipeline.mark("hold-second")
        run = pipeline.engine.run("p.first")
        pipeline.wait_for("second", ["running"])
        pipeline.engine.do(run_control.rerun, run.id)
        pipeline.wait_for("first", ["ok", "ok"])
        pipeline.mark()
        pipeline.settle()
        assert (pipeline.statuses("second"), pipeline.statuses("third")) == (["ok", "ok"], ["ok"])

    def test_an_earlier_day_does_not_move_the_state_back(self, pipeline):
        pipeline.upload(alone={"schedule": "0 2 * * *"})
        nights(pipeline, 2)
        assert pipeline.rerun(pipeline.runs("alone")[0]).execution == pipeline.runs("alone")[0].execution
        assert pipeline.statuses("alone") == ["ok"] * 3
        assert pipeline.engine.state("p.alone") == {0: {"last": "02 02:00"}}


def test_cancelling_ends_every_step_but_still_cleans_up(pipeline):
    pipeline.upload(**DIAMOND | HANDLERS)
    pipeline.mark("hold-left")
    run = pipeline.engine.run("p.fetch")
    pipeline.wait_for("right", ["ok"])
    pipeline.engine.do(execution_control.cancel_execution, run.execution)
    pipeline.wait_for("clean", ["ok"])
    assert [pipeline.statuses(job) for job in ("left", "report", "page")] == [
        ["cancelled"],
        ["skipped"],
        ["skipped"],
    ]
    assert pipeline.execution(run).status == "cancelled"


@pytest.mark.parametrize("change", ["upgrade", "stop", "unload"])
def test_a_change_in_mid_execution_leaves_nothing_waiting(pipeline, change):
    pipeline.upload(first={}, second={"after": "first"}, third={"after": "second"})
    pipeline.mark("hold-first")
    run = pipeline.engine.run("p.first")
    pipeline.wait_for("first", ["running"])
    if change == "upgrade":
        pipeline.upload(first={}, third={"after": "first"})
    else:
        pipeline.engine.command(change, "p")
    pipeline.mark()
    pipeline.wait_for("third", ["skipped"])
    assert "p.second" in pipeline.runs("third")[0].message
    assert pipeline.execution(run).status == "skipped"


def test_a_follower_that_is_added_during_a_run_follows_it(pipeline):
    pipeline.upload(first={})
    pipeline.mark("hold-first")
    pipeline.engine.run("p.first")
    pipeline.wait_for("first", ["running"])
    pipeline.upload(first={}, second={"after": "first"})
    pipeline.mark()
    pipeline.wait_for("second", ["ok"])


def test_the_same_key_within_a_day_gives_the_same_run(pipeline):
    pipeline.upload(first={})
    first = pipeline.run("first", payload={"commit": "abc"}, idempotency_key="k")
    assert pipeline.run("first", idempotency_key="k").id == first.id
    assert pipeline.execution(first).payload == {"commit": "abc"}
    pipeline.hours(25)
    assert pipeline.run("first", idempotency_key="k").id != first.id
