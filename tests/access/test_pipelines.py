"""A pipeline, its executions and its backfills stay within one group."""

import pytest

from tests.access.teams import Team
from tests.support.hosts import plugin_zip
from tests.support.pipelines import wait_for_end

JOBS = {"first": {"schedule": "@yearly"}, "second": {"after": "first"}}
PAST_YEAR = {"from": "2020-01-01", "to": "2020-12-31"}


def assert_do_not_exist(caller, job, backfill, execution):
    for kind, number in (("backfill", backfill["id"]), ("execution", execution["id"])):
        absent = caller.get(f"/{kind}s/999999", 404)["detail"].replace("999999", str(number))
        assert caller.get(f"/{kind}s/{number}", 404)["detail"] == absent
        assert caller.post(f"/{kind}s/{number}/cancel", expect=404)["detail"] == absent
        assert caller.items(f"/{kind}s") == caller.items(f"/{kind}s", job=job) == []
    assert caller.items("/executions", backfill=backfill["id"]) == []


def test_another_groups_executions_and_backfills_do_not_exist(admin, team):
    job = f"{team.group}.first"
    team.upload(plugin_zip(team.group, jobs=JOBS, labels="none"))
    backfill = team.post(f"/jobs/{job}/backfills", PAST_YEAR)
    [execution] = team.items("/executions")
    assert_do_not_exist(Team(admin), job, backfill, execution)
    assert team.post(f"/backfills/{backfill['id']}/cancel")["status"] == "cancelled"


def test_executions_and_backfills_move_with_their_plugin(admin, team):
    other, job, plugin = Team(admin), f"{team.group}.first", plugin_zip(team.group, jobs=JOBS)
    team.upload(plugin)
    backfill = wait_for_end(team, team.post(f"/jobs/{job}/backfills", PAST_YEAR), "backfills")
    [execution] = team.items("/executions")
    admin.upload(plugin, group=other.group)
    assert_do_not_exist(team, job, backfill, execution)
    assert [each["id"] for each in other.items("/backfills")] == [backfill["id"]]
    assert len(other.get(f"/executions/{execution['id']}")["runs"]) == 2


def test_the_next_owner_of_a_name_gets_nothing_of_its_executions(admin, team):
    other, job, plugin = Team(admin), f"{team.group}.first", plugin_zip(team.group, jobs=JOBS)
    call = {"json": {"payload": "private"}, "headers": {"Idempotency-Key": "the same"}}
    team.upload(plugin)
    backfill = wait_for_end(team, team.post(f"/jobs/{job}/backfills", PAST_YEAR), "backfills")
    execution = wait_for_end(team, team.request("POST", f"/jobs/{job}/runs", **call).json())
    team.command("remove", team.group)
    other.upload(plugin)
    assert_do_not_exist(other, job, backfill, execution)
    assert other.request("POST", f"/jobs/{job}/runs", **call).json()["id"] > execution["id"]
    assert "deleted" in team.post(f"/runs/{execution['id']}/rerun", expect=409)["detail"]


def test_a_former_jobs_payload_stays_when_its_successor_moves(admin, team):
    other, plugin = Team(admin), plugin_zip(team.group)
    team.upload(plugin)
    run = team.run(f"{team.group}.job", payload="private")
    team.command("remove", team.group)
    team.upload(plugin)
    admin.upload(plugin, group=other.group)
    other.get(f"/executions/{run['id']}", 404)
    assert team.get(f"/executions/{run['id']}")["payload"] == "private"


@pytest.mark.parametrize("key", ["after", "after_any", "after_failure", "after_end", "for_each"])
def test_a_link_across_groups_is_refused_even_for_an_admin(admin, team, key):
    theirs, mine = Team(admin).shell_job("theirs"), team.shell_job("mine")
    assert "must share a group" in admin.patch(f"/jobs/{mine}", {key: theirs}, 422)["detail"]
    assert "share a group" not in team.patch(f"/jobs/{mine}", {key: theirs}, 422)["detail"]
    assert len(admin.get(f"/jobs/{theirs}/pipeline")["jobs"]) == 1


@pytest.mark.parametrize("moved", ["above", "below"])
def test_a_move_that_would_split_a_pipeline_is_refused(admin, team, moved):
    above, below = f"{team.group}_above", f"{team.group}_below"
    plugins = {"above": plugin_zip(above), "below": plugin_zip(below, after=f"{above}.job")}
    for plugin in plugins.values():
        team.upload(plugin)
    refusal = admin.upload(plugins[moved], group=Team(admin).group, expect=422)
    assert "must share a group" in refusal["detail"]
    assert len(team.get(f"/jobs/{above}.job/pipeline")["jobs"]) == 2
