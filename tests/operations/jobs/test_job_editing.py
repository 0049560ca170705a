import pytest

from tests.support.hosts import plugin_zip

TYPED = "class Settings(BaseModel):\n    region: str\n    count: int = 1"
ECHO = "return [ctx.settings.region, ctx.settings.count, os.environ.get('COLOUR')]"


def sales(**keys):
    keys = {"extra": TYPED, "settings": {"region": "emea"}, "timeout": "20m"} | keys
    return plugin_zip("sales", ECHO, **keys)


@pytest.fixture
def host(either_host):
    either_host.upload(sales())
    yield either_host
    either_host.command("remove", "*")


def test_an_operators_changes_win_setting_by_setting_survive_upgrades_and_can_be_undone(host):
    job = host.patch("/jobs/sales.job", {"Timeout": "2h", "settings": {"count": 5}, "env": {"COLOUR": "red"}})
    assert job["sources"] == {
        "class": "manifest",
        "timeout": "operator",
        "settings.region": "manifest",
        "settings.count": "operator",
        "env.COLOUR": "operator",
    }
    host.upload(sales(settings={"region": "apac"}, timeout="30m"))
    assert host.run("sales.job")["value"] == ["apac", 5, "red"]
    assert (
        host.patch("/jobs/sales.job", {"timeout": None, "settings": {"count": None}, "env": None})["timeout"]
        == "30m"
    )
    assert host.run("sales.job")["value"] == ["apac", 1, None]


def test_a_new_schedule_is_in_effect_at_once_and_enabled_starts_and_stops(host):
    host.patch("/jobs/sales.job", {"schedule": "@every 100ms"})
    host.wait_for_runs("sales.job", 2)
    assert host.patch("/jobs/sales.job", {"enabled": False})["state"] == "stopped"
    assert host.patch("/jobs/sales.job", {"enabled": None})["state"] == "started"
    host.command("stop", "sales")
    assert host.patch("/jobs/sales.job", {"enabled": True})["state"] == "started"


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"settings": {"count": "many"}}, "count"),
        ({"settings": {"regoin": "x"}}, "region"),
        ({"timeout": 30}, 'write "30s"'),
        ({"timezone": "Europe/Berln"}, "Europe/Berlin"),
        ({"schedule": "0 0 30 2 *"}, "never"),
        ({"scheduel": "@daily"}, 'did you mean "schedule"'),
        ({"after": "sales.job"}, "cycle"),
        ({"after": "sales.jbo"}, 'did you mean "sales.job"'),
        ({"class": "main:Other"}, "cannot be set here"),
        ({"uses": "sales.job"}, "without a dot"),
        ({"retry": {"on": ["ok"]}}, "not retried"),
    ],
)
def test_a_bad_change_is_refused_when_it_is_made(host, keys, cause):
    before = host.job("sales.job")
    problem = host.patch("/jobs/sales.job", keys, 422)
    assert cause in problem["detail"] and problem["path"][0] in keys
    assert host.job("sales.job") == before


def test_a_job_that_uses_another_takes_its_class_and_defaults_and_follows_upgrades(host):
    job = host.post("/jobs", {"id": "Asia Sales", "uses": "sales.job", "settings": {"count": 2}}, 201)
    assert (job["id"], job["plugin"], job["timeout"]) == ("asia_sales", "sales", "20m")
    host.post("/jobs", {"id": "asia_sales", "uses": "sales.job"}, 409)
    host.post("/jobs", {"id": "again", "uses": "asia_sales", "settings": {"region": "asia"}})
    host.upload(sales(settings={"region": "world"}))
    assert [host.run(job)["value"] for job in ("asia_sales", "again")] == [
        ["world", 2, None],
        ["asia", 2, None],
    ]
    assert "again" in host.delete("/jobs/asia_sales", 422)["detail"]
    host.delete("/jobs/again", 204)
    host.get("/jobs/again", 404)
    assert "manifest" in host.delete("/jobs/sales.job", 409)["detail"]


def test_a_template_is_not_a_job_and_its_settings_may_be_incomplete(host):
    assert host.upload(sales(jobs={"job": {}, "blank": {"template": True, "settings": {}}}))["jobs"] == [
        "sales.job"
    ]
    assert "region" in host.post("/jobs", {"id": "mine", "uses": "sales.blank"}, 422)["detail"]
    host.post("/jobs", {"id": "mine", "uses": "sales.blank", "settings": {"region": "here"}})
    assert host.run("mine")["value"][0] == "here"


def test_an_upload_or_a_removal_that_would_break_a_job_is_refused_naming_it(host):
    host.post("/jobs", {"id": "user", "uses": "sales.job", "settings": {"count": 3}})
    assert "job user" in host.upload(sales(jobs={"renamed": {}}), expect=422)["detail"]
    assert "job user" in host.upload(sales(extra=TYPED.replace("int = 1", "list = []")), expect=422)["detail"]
    assert "job user" in host.command("remove", "sales", expect=422)["detail"]
    host.delete("/jobs/user")
    host.upload(plugin_zip("later", after="sales.job"))
    assert "later.job" in host.upload(sales(jobs={"renamed": {}}), expect=422)["detail"]
    assert "later.job" in host.command("remove", "sales", expect=422)["detail"]
    assert "cycle" in host.patch("/jobs/sales.job", {"after_any": "later.job"}, 422)["detail"]
    assert host.run("sales.job")["status"] == "ok"


def test_a_run_may_override_settings_and_its_due_time(host):
    host.patch("/jobs/sales.job", {"timezone": "Asia/Tokyo"})
    run = host.run("sales.job", settings={"count": 9}, scheduled_for="2026-03-01 09:00")
    assert (run["value"][1], run["scheduled_for"]) == (9, "2026-03-01T00:00:00.000000Z")
    assert host.run("sales.job", scheduled_for="2026-03-01T00:00Z")["value"][1] == 1
    assert "count" in host.run("sales.job", expect=422, settings={"count": "x"})["detail"]
    assert "not a time" in host.run("sales.job", expect=422, scheduled_for="last night")["detail"]


def test_state_can_be_read_set_and_cleared(host):
    host.upload(plugin_zip("counts", "ctx.state['n'] = ctx.state.get('n', 0) + 1; return ctx.state['n']"))
    host.put("/jobs/counts.job/state", {"state": {"n": 41}})
    assert host.run("counts.job")["value"] == 42
    assert host.items("/jobs/counts.job/state") == [{"shard": 0, "host": None, "state": {"n": 42}}]
    host.delete("/jobs/counts.job/state")
    assert host.run("counts.job")["value"] == 1


def test_a_bundled_plugin_is_loaded_when_a_job_uses_it(host):
    assert "shell.command" in [template["id"] for template in host.items("/templates")]
    host.get("/plugins/shell", 404)
    host.post("/jobs", {"id": "says", "uses": "shell.command", "settings": {"command": "echo hello; exit 3"}})
    run = host.run("says")
    assert (run["status"], run["code"]) == ("critical", 3) and "hello" in host.log(run)
    assert "bundled" in host.upload(plugin_zip("shell"), expect=409)["detail"]
    assert (
        'did you mean "shell.command"'
        in host.post("/jobs", {"id": "x", "uses": "shell.comand"}, 422)["detail"]
    )


def test_statistics_count_the_latest_runs(host):
    host.upload(plugin_zip("mixed", "return ctx.settings['ok']"))
    for ok in (True, True, True, False):
        host.run("mixed.job", settings={"ok": ok})
    stats = host.get("/jobs/mixed.job/stats")
    assert (stats["runs"], stats["success_rate"], stats["statuses"]) == (4, 0.75, {"critical": 1, "ok": 3})
    assert 0 < stats["duration_seconds"]["p50"] <= stats["duration_seconds"]["p95"]
    assert host.get("/jobs/mixed.job/stats", runs=2)["success_rate"] == 0.5


def test_what_an_operator_set_on_a_dropped_job_can_be_dropped_too(host):
    host.patch("/jobs/sales.job", {"settings": {"count": 3}})
    host.upload(sales(jobs={"other": {}}))
    retyped = sales(extra=TYPED.replace("int = 1", "list = []"))
    assert "jobyard job delete sales.job" in host.upload(retyped, expect=422)["detail"]
    host.delete("/jobs/sales.job")
    host.upload(retyped)
