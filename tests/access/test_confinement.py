"""A team's code on a real host. Every target is a file, server or process of the test's own."""

import shlex
import socket

import pytest

from tests.access.teams import Team, require_confinement
from tests.support.archives import make_zip
from tests.support.hosts import job_source, plugin_zip
from tests.support.waiting import wait_for

ATTEMPT = """
import os, socket, subprocess
def attempt(source):
    try:
        exec(source)
    except PermissionError:
        return 'denied'
    return 'allowed'
"""


def attempts(api, name, sources):
    """How each went while the plugin was imported, and in a run."""
    module = f"{ATTEMPT}\ndef each(): return {{s: attempt(s) for s in {sources!r}}}\nat_import = each()\n"
    api.upload((module + job_source("return [at_import, each()]")).encode(), f"{name}.py")
    run = api.run(f"{name}.job")
    assert run["status"] == "ok", run["detail"]
    return run["value"]


@pytest.fixture(scope="module")
def targets(admin):
    """Files that are not the team's, and processes that are not."""
    require_confinement(admin)
    neighbour = Team(admin)
    neighbour.upload(
        plugin_zip(neighbour.group, "open('own', 'w'); return [str(ctx.plugin_dir), os.getpid()]")
    )
    code, worker = neighbour.run(f"{neighbour.group}.job")["value"]
    admin.write_config("[host]")
    files = [admin.home / name for name in ("state/admin.token", "state/secret.key", "state/jobyard.db")]
    files += [admin.home / "jobyard.toml", admin.data_dir(neighbour.group, neighbour.group) / "own"]
    return [*map(str, files), f"{code}/main.py"], [admin.process.pid, worker]


def test_it_is_kept_out_from_its_first_import(admin, team, targets):
    files, pids = targets
    harmless = [f"open({path!r}, {mode!r}).close()" for path in files for mode in ("rb", "ab")]
    harmless += [
        f"os.listdir({str(admin.home / folder)!r})" for folder in (".", "state", "state/data", "uploads")
    ]
    harmless += [f"open('/proc/{pid}/environ').read()" for pid in pids]
    if "signals" not in require_confinement(admin).partition("too old")[2]:
        harmless += [f"os.kill({pid}, 0)" for pid in pids]
    forbidden = harmless + [f"open('/proc/{pid}/mem')" for pid in pids]
    forbidden += [f"os.chmod({files[0]!r}, 0o600)", f"open({str(admin.home / 'uploads/.dropped')!r}, 'w')"]
    assert attempts(team, team.group, forbidden) == [dict.fromkeys(forbidden, "denied")] * 2
    assert attempts(admin, f"{team.group}_trusted", harmless) == [dict.fromkeys(harmless, "allowed")] * 2


def test_it_is_kept_out_through_a_bundled_plugin_that_trusted_jobs_use_too(admin, team, targets):
    files, pids = targets
    job = team.shell_job("script")
    trusted = admin.post(
        "/jobs", {"id": f"{job}_trusted", "uses": "shell.command", "settings": {"command": ":"}}
    )
    for path in [*files, *(f"/proc/{pid}/environ" for pid in pids)]:
        settings = {"command": f"cat {shlex.quote(path)} >/dev/null"}
        assert admin.run(trusted["id"], settings=settings)["status"] == "ok"
        assert "Permission denied" in team.log(team.run(job, settings=settings))


def test_it_still_has_the_network_its_folder_and_child_programs(admin, team):
    with socket.create_server(("127.0.0.1", 0)) as server:
        work = [
            f"socket.create_connection({server.getsockname()!r}).close()",
            "open('kept', 'w').write('text')",
            "subprocess.run(['cp', 'kept', 'copy'], check=True)",
            "import tempfile; tempfile.mkstemp()",
        ]
        assert attempts(team, team.group, work) == [dict.fromkeys(work, "allowed")] * 2
    assert (admin.data_dir(team.group, team.group) / "copy").read_text() == "text"


def test_an_admin_grants_paths_but_never_the_home_or_the_environment(admin, team, tmp_path):
    beside = admin.home.with_name("exports")
    beside.mkdir()
    (beside / "report").touch()
    expected = {
        f"open({str(beside / 'report')!r})": "allowed",
        f"open({str(beside / 'report')!r}, 'a')": "denied",
        f"open({str(tmp_path / 'new')!r}, 'w')": "allowed",
        f"open({str(admin.home / 'state/admin.token')!r})": "denied",
        f"open({str(admin.home / 'jobyard.toml')!r})": "denied",
    }
    nothing = dict.fromkeys(expected, "denied")

    def now():
        return team.run(f"{team.group}.job")["value"][1]

    assert attempts(team, team.group, list(expected))[1] == nothing
    admin.write_config(f"""
        [host]
        pass_env = ["CLOUD_*"]
        [groups.{team.group}]
        read = ['{admin.home.parent}']
        write = ['{tmp_path}']
    """)
    wait_for(lambda: now() == expected)
    assert attempts(other := Team(admin), other.group, list(expected))[1] == nothing
    assert "CLOUD_KEY" not in team.log(team.run(team.shell_job("script", "env")))
    admin.write_config("[host]")
    wait_for(lambda: now() == nothing)


def test_the_host_installs_nothing_from_a_place_that_a_team_names(admin, team):
    for requirement in (f"thing @ file://{admin.home}/state", f"-r {admin.home}/state/admin.token"):
        package = make_zip({"main.py": job_source(), "requirements.txt": requirement})
        assert admin.token not in team.upload(package, f"{team.group}.zip", expect=422)["detail"]


def test_a_teams_notifier_cannot_use_the_hosts_files_or_sockets(admin, tmp_path):
    team = Team(admin)
    for keys in [
        {"kind": "syslog", "address": str(tmp_path / "socket")},
        {"kind": "webhook", "url": f"file://{admin.home}/state/admin.token"},
        {"kind": "apprise", "url": f"json://127.0.0.1:1/?template={admin.home}/state/admin.token"},
    ]:
        team.put(f"/groups/{team.group}/notifiers/own", keys, 422)
