"""Overlap, shards, and the order of the queue."""

import pytest

from jobyard.model.errors import Conflict
from jobyard.operations import job_editing, runs
from tests.engine.conftest import GATED
from tests.support.waiting import wait_for


def due_three_times(yard, overlap):
    yard.upload(GATED, schedule="@every 1m", overlap=overlap)
    yard.advance(60)
    yard.wait_for_story([(60, "running")])
    yard.advance(60)
    if overlap == "replace":
        yard.wait_for_story([(60, "cancelled"), (120, "running")])
    yard.advance(60)


def test_by_default_a_time_that_finds_the_job_running_is_skipped_with_a_row(yard):
    due_three_times(yard, "skip")
    first, second, _ = yard.runs()
    assert yard.story() == [(60, "running"), (120, "skipped"), (180, "skipped")]
    assert f"run {first.id}" in second.message
    with pytest.raises(Conflict, match="running already"):
        yard.run()


def test_queue_lets_one_wait_and_says_why(yard):
    due_three_times(yard, "queue")
    assert yard.story() == [(60, "running"), (120, "queued"), (180, "skipped")]
    assert "run before it" in yard.runs()[1].message
    yard.end(yard.runs()[0])
    yard.wait_for_story([(60, "ok"), (120, "running"), (180, "skipped")])


def test_allow_runs_them_side_by_side(yard):
    due_three_times(yard, "allow")
    yard.wait_for_story([(60, "running"), (120, "running"), (180, "running")])


def test_replace_starts_the_new_run_once_the_old_has_ended(yard):
    due_three_times(yard, "replace")
    yard.wait_for_story([(60, "cancelled"), (120, "cancelled"), (180, "running")])
    _, old, new = yard.runs()
    assert old.finished_at <= new.started_at
    assert f"replaced by run {new.id}" in old.message


def test_stopping_lets_a_run_finish_and_drops_the_one_that_waits(yard):
    due_three_times(yard, "queue")
    yard.command("stop", "p.job")
    yard.end(yard.runs()[0])
    yard.wait_for_story([(60, "ok"), (120, "cancelled"), (180, "skipped")])


def test_each_shard_runs_once_with_a_state_of_its_own(yard):
    yard.upload(
        "ctx.state['seen'] = ctx.state.get('seen', []) + [[ctx.shard, ctx.shards]]",
        schedule="@every 1m",
        shards=3,
    )
    yard.tick(60, times=2)
    assert yard.state() == {shard: {"seen": [[shard, 3]] * 2} for shard in range(3)}


def test_past_the_limit_runs_queue_in_order_and_a_backlog_starves_nobody(yard):
    yard.configure("[host]\nmax_runs = 1")
    yard.upload(GATED, jobs={"bulk": {"overlap": "allow"}, "other": {}})
    bulk = [yard.run("p.bulk") for _ in range(6)]
    wait_for(lambda: [run.host for run in yard.runs("p.bulk")] == ["one"] + [None] * 5)
    assert yard.runs("p.bulk")[1].message == "waiting for a free place"
    other = yard.run("p.other")
    for run in [*bulk, other]:
        yard.end(run)
    yard.settle()
    order = [run.id for run in sorted(yard.runs(None), key=lambda run: run.started_at)]
    assert order.index(other.id) <= 2
    assert [run_id for run_id in order if run_id != other.id] == [run.id for run in bulk]


def test_a_queued_run_can_be_cancelled_and_never_starts(yard):
    yard.configure("[host]\nmax_runs = 1")
    yard.upload(GATED, overlap="allow")
    first, second = yard.run(), yard.run()
    yard.do(runs.cancel_run, second.id)
    yard.end(first)
    yard.wait_for_story([(0, "ok"), (0, "cancelled")])
    assert yard.runs()[1].started_at is None


def test_a_run_that_no_host_can_take_waits_with_the_reason_and_holds_up_no_other(yard):
    yard.upload(jobs={"job": {}, "gpu": {"labels": ["gpu"], "shards": 200}})
    yard.run("p.gpu")
    yard.run()
    yard.wait_for_story([(0, "ok")])
    assert yard.runs("p.gpu")[0].message == "no host can take it: one lacks the label gpu"


def test_a_stop_lets_every_shard_of_a_run_that_has_begun_finish(yard):
    yard.configure("[host]\nmax_runs = 1")
    yard.upload(GATED, schedule="@every 1m", shards=3)
    yard.advance(60)
    yard.wait_for_story([(60, "running"), (60, "queued"), (60, "queued")])
    yard.command("stop", "p")
    for run in yard.runs():
        yard.end(run)
    yard.wait_for_story([(60, "ok")] * 3)


@pytest.mark.parametrize(("before", "after"), [("any", "all"), ("all", "any")])
def test_a_change_of_hosts_makes_no_overlap(yard, before, after):
    yard.upload(GATED, hosts=before)
    yard.run()
    yard.do(job_editing.edit_job, "p.job", {"hosts": after})
    with pytest.raises(Conflict):
        yard.run()
