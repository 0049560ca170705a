"""Access on PostgreSQL: across hosts, and where the database would let a team's code in."""

import secrets

from jobyard.access.vault import new_key
from tests.access.teams import Team, events, require_confinement
from tests.support.hosts import Api, plugin_zip
from tests.support.postgres import Postgres


def test_two_hosts_agree_at_once_on_who_may_and_one_with_the_wrong_key_says_so(new_host, postgres):
    url = postgres.new_database()
    first = new_host(
        "--name", "first", env={"JOBYARD_DATABASE": url, "JOBYARD_SECRET_KEY": new_key()}
    ).start()
    first.put("/groups/default/secrets/password", {"value": (planted := secrets.token_hex(12))})
    second = new_host("--name", "second", "--label", "keyless", env={"JOBYARD_DATABASE": url}).start()

    team = Team(first)
    there = Api(second, team.token)
    with there.request("GET", "/events", stream=True) as feed:
        first.delete(f"/tokens/{team.items('/tokens')[0]['id']}")
        there.get("/me", 401)
        first.put(f"/groups/{team.group}/secrets/unseen", {"value": "a value"})
        assert not [data for name, data in events(feed) if name == "change"]

    assert "secret key is not the one" in second.output
    assert any(
        problem.startswith("second: ") and "JOBYARD_SECRET_KEY" in problem for problem in first.problems()
    )
    assert "secret key" in second.put("/groups/default/secrets/other", {"value": "a value"}, 409)["detail"]
    first.upload(plugin_zip("reports", "return ctx.settings", settings={"password": {"secret": "password"}}))
    for _ in range(4):
        run = second.run("reports.job")
        assert (run["host"], run["value"]) == ("first", {"password": "***"})
    assert not (first.home / "state" / "secret.key").exists()

    tables = postgres.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'", url=url)
    dump = str([postgres.execute(f'SELECT * FROM "{table}"', url=url) for (table,) in tables])
    assert "reports.job" in dump
    for needle in (planted, first.token, team.token, first.env["JOBYARD_SECRET_KEY"]):
        assert needle not in dump + first.output + second.output


def assert_only_trusted_code_runs(host, cause):
    team = Team(host)
    assert cause in team.upload(plugin_zip("theirs"), expect=422)["detail"]
    job = {"id": "script", "uses": "shell.command", "settings": {"command": "true"}}
    assert cause in team.post("/jobs", job, 422)["detail"]
    assert host.run(host.post("/jobs", job)["id"])["status"] == "ok"


def test_a_teams_code_is_refused_where_the_database_asks_for_no_password(new_host):
    with Postgres() as server:
        (server.data / "pg_hba.conf").write_text("host all all 127.0.0.1/32 trust\n")
        server.restart()
        host = new_host(env={"JOBYARD_DATABASE": server.new_database()}).start()
        assert_only_trusted_code_runs(host, "pg_hba.conf")


def test_a_teams_code_is_refused_where_the_password_is_on_the_command_line(new_host, postgres):
    host = new_host("--database", postgres.new_database()).start()
    assert_only_trusted_code_runs(host, "JOBYARD_DATABASE")
    assert postgres.password not in host.output


def test_a_teams_code_is_refused_where_it_cannot_be_confined(new_host):
    assert_only_trusted_code_runs(new_host(env={"JOBYARD_PORTABLE": "1"}).start(), "confined")


SEARCH = """
    found = [dict(os.environ)]
    for pid in ctx.settings['pids']:
        for part in ('cmdline', 'environ'):
            try:
                found.append(open(f'/proc/{pid}/{part}').read())
            except OSError:
                pass
    return str(found)
"""


def test_a_teams_code_finds_neither_the_databases_password_nor_the_key(new_host, postgres):
    env = {"JOBYARD_DATABASE": postgres.new_database(), "JOBYARD_SECRET_KEY": new_key()}
    host = new_host(env=env, config='[host]\npass_env = ["*"]').start()
    require_confinement(host)
    team = Team(host)
    team.upload(plugin_zip("search", SEARCH))
    host.upload(plugin_zip("neighbour"))
    found = team.run("search.job", settings={"pids": [host.process.pid, *host.descendants()]})["value"]
    assert "serve" in found
    assert postgres.password not in found
    assert env["JOBYARD_SECRET_KEY"] not in found
