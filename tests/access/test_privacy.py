"""A team learns nothing of another, except that a name is taken."""

import json

import pytest

from tests.access.teams import Team, events, require_confinement
from tests.support.hosts import plugin_zip
from tests.support.receivers import Webhook
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def other(admin):
    require_confinement(admin)
    other = Team(admin, "zzzz")
    other.upload(plugin_zip(other.group, "return False", jobs={"job": {}, "base": {"template": True}}))
    other.set_secret("password", "theirs alone")
    other.shell_job("script")
    other.run(f"{other.group}.job")
    return other


@pytest.fixture(scope="module")
def mine(admin, other):
    mine = Team(admin)
    mine.upload(plugin_zip(mine.group, "return False"))
    mine.shell_job("script")
    return mine


def questions(name, own):
    yield from [("GET", f"/plugins/{name}", None), ("GET", f"/plugins/{name}/releases", None)]
    for path in ("jobs?plugin=", "jobs?group=", "deliveries?group="):
        yield "GET", f"/{path}{name}", None
    for kind in ("secrets", "notifiers"):
        yield "GET", f"/groups/{name}/{kind}", None
        yield "DELETE", f"/groups/{name}/{kind}/password", None
    yield "POST", "/commands", {"action": "stop", "group": name}
    yield "POST", "/jobs", {"id": "new", "uses": "shell.command", "group": name}
    yield "PATCH", f"/jobs/{own}", {"group": name}
    yield "POST", "/tokens", {"user": name}
    yield "PATCH", f"/users/{name}", {"password": "long enough"}
    for target in (name, f"{name}*", f"{name}.j?b"):
        yield "POST", "/commands", {"action": "stop", "targets": [target]}
    for job in (f"{name}.job", f"{name}.jobb", f"{name}.base", f"{name}_script"):
        yield from [("GET", f"/jobs/{job}", None), ("GET", f"/templates/{job}", None)]
        yield "GET", f"/runs?job={job}", None
        yield "POST", "/jobs", {"id": "new", "uses": job}
        for key in ("uses", "after", "after_any"):
            yield "PATCH", f"/jobs/{own}", {key: job}


def test_what_another_group_has_gets_the_very_answer_of_what_does_not_exist(admin, mine, other):
    own = f"{mine.group}_script"
    real, unreal = other.group, other.group.replace("z", "q")

    def answer(name, method, path, body):
        reply = mine.request(method, path, "any", json=body)
        assert not reply.ok or reply.json()["items"] == [], (path, body)
        return reply.status_code, reply.text.replace(name, "NAME")

    for about_real, about_unreal in zip(questions(real, own), questions(unreal, own), strict=True):
        assert answer(real, *about_real) == answer(unreal, *about_unreal)
    assert f"{real}.job" in admin.get(f"/jobs/{real}.jobb", 404)["detail"].partition("did you mean")[2]


def test_a_taken_name_is_all_that_shows(mine, other):
    taken = mine.post("/jobs", {"id": f"{other.group}_script", "uses": f"{mine.group}.job"}, 409)
    assert "is taken" in taken["detail"]
    assert taken["detail"].count(other.group) == 1
    before = other.get(f"/plugins/{other.group}")
    for fields in ({}, {"group": mine.group}, {"group": other.group}):
        taken = mine.upload(plugin_zip(other.group, version="2"), expect=409, **fields)
        assert taken["detail"].count(other.group) == 1
    assert other.get(f"/plugins/{other.group}")["release"] == before["release"]


def test_a_manifest_cannot_reach_for_another_groups_job(mine, other):
    for key in ("after", "uses"):
        mine.upload(plugin_zip(f"{mine.group}_reach", **{key: f"{other.group}.job"}), expect=422)


@pytest.mark.parametrize("target", ["*", "*script", "shell"])
def test_a_glob_or_a_bundled_plugins_name_touches_only_ones_own(mine, other, target):
    for action in ("stop", "unload"):
        answer = mine.command(action, target)
        assert f"{mine.group}_script" in answer["jobs"]
        assert all(name.startswith(mine.group) for name in answer["jobs"] + answer["plugins"])
    assert {job["state"] for job in other.items("/jobs")} == {"started"}
    mine.command("start", "*")


def test_events_and_alerts_tell_only_of_ones_own_even_when_asked_for_more(mine, other):
    path = f"/groups/{mine.group}/notifiers/wide"
    with Webhook() as hook, mine.request("GET", "/events", stream=True) as stream:
        keys = {"kind": "webhook", "url": hook.url, "jobs": ["*", f"{other.group}.job"]}
        mine.put(path, keys | {"group": other.group}, 422)
        mine.put(path, keys)
        other.run(f"{other.group}.job")
        other.set_secret("another", "theirs too")
        run = mine.run(f"{mine.group}.job")
        for name, data in events(stream):
            assert other.group not in json.dumps(data)
            if name == "run" and data["id"] == run["id"] and data["finished_at"]:
                break
        else:
            pytest.fail("the stream ended early")
        assert [alert["job"] for alert in hook.wait()] == [run["job"]]
        mine.delete(path)


def test_whoever_takes_a_deleted_jobs_name_gets_none_of_its_past(admin, team, other):
    name = f"{team.group}_name"
    other.post("/jobs", {"id": name, "uses": f"{other.group}.job"})
    old = other.run(name)
    other.put(f"/jobs/{name}/state", {"state": {"of": other.group}})
    other.delete(f"/jobs/{name}")
    team.shell_job("name")
    assert (team.runs(name), team.job(name)["last_run"], team.items(f"/jobs/{name}/state")) == ([], None, [])
    assert team.get(f"/jobs/{name}/stats")["runs"] == 0
    team.get(f"/runs/{old['id']}/log", 404)
    team.run(name)
    assert [run["id"] for run in other.runs(name)] == [old["id"]]


def test_whoever_takes_a_removed_plugins_name_gets_nothing_that_it_left(admin, team):
    name = f"{team.group}_left"
    admin.upload(plugin_zip(name, "open('file', 'w'); ctx.state['a'] = 1"))
    admin.patch(f"/jobs/{name}.job", {"settings": {"password": "the admin's"}})
    admin.run(f"{name}.job")
    admin.command("remove", name)
    team.upload(plugin_zip(name, "return [os.listdir(), ctx.state, ctx.settings]"))
    assert team.run(f"{name}.job")["value"] == [[], {}, {}]
    assert len(team.items(f"/plugins/{name}/releases")) == len(team.runs(f"{name}.job")) == 1


def test_a_run_that_outlives_its_job_leaves_no_state_for_the_next_owner(admin, team):
    name = f"{team.group}_slow"
    admin.upload(plugin_zip(name, "while not os.path.exists('go'): time.sleep(0.01)\nctx.state['a'] = 1"))
    admin.post("/jobs", {"id": name, "uses": f"{name}.job"})
    run = admin.wait_for_status(admin.run(name, wait=False), "running")
    admin.delete(f"/jobs/{name}")
    team.shell_job("slow")
    (admin.data_dir(name) / "go").touch()
    admin.wait_for_status(run)
    assert team.items(f"/jobs/{name}/state") == []


def test_a_new_group_cannot_inherit_from_a_deleted_one(admin, team):
    team.run(job := team.shell_job("script"))
    assert job in admin.delete(f"/groups/{team.group}", 409)["detail"]
    team.delete(f"/jobs/{job}")
    admin.delete(f"/groups/{team.group}")
    assert team.get("/me")["roles"] == {}
    assert "another name" in admin.post("/groups", {"name": team.group, "trusted": True}, 409)["detail"]


def test_the_admins_notifiers_do_not_show_among_the_users_of_a_secret(admin):
    onlooker = admin.member("onlooker", default="viewer")
    admin.write_config("""
        [notifiers.everything]
        kind = "webhook"
        url = { secret = "unset" }
        jobs = ["no_such_job"]
    """)
    wait_for(lambda: any("everything" in secret["notifiers"] for secret in admin.items("/secrets")))
    assert "everything" not in json.dumps([onlooker.items("/secrets"), onlooker.items("/notifiers")])
    admin.write_config("[host]")
