import json
import re
import signal

import pytest

from jobyard.cli.admin.serve import holds_password
from tests.cli.terminal import Terminal
from tests.support.hosts import plugin_zip
from tests.support.waiting import wait_for


def test_the_demo_says_what_to_try_and_a_restart_undoes_nothing(new_host):
    host = new_host("--demo")
    with Terminal(host, "serve", "--port", "0", "--demo") as terminal:
        terminal.wait_for("Ctrl-C stops")
        host.url = json.loads((host.home / "state" / "host.json").read_text())["url"]
        host.token = (host.home / "state" / "admin.token").read_text().strip()
        assert f"{host.url}/enter/" in terminal.text
        suggested = set(re.findall(r"jobyard \w+ (demo-\S+)", terminal.text))
        assert suggested
        assert suggested <= {job[key] for job in host.items("/jobs") for key in ("id", "plugin")}
        host.command("remove", "demo-weather", "demo-nightly")
        host.command("unload", "demo-shop")
        terminal.process.send_signal(signal.SIGINT)
        assert "Traceback" not in terminal.finish()
    host.start()
    wait_for(lambda: "Ctrl-C stops" in host.output)
    assert [(plugin["name"], plugin["state"]) for plugin in host.items("/plugins")] == [
        ("demo-shop", "unloaded")
    ]
    assert "/enter/" not in host.output


def test_the_demo_pipeline_makes_a_report_and_a_rerun_repairs_its_failure(new_host):
    host = new_host("--demo").start()
    wait_for(lambda: "Ctrl-C stops" in host.output)

    def ended(run):
        path = f"/executions/{run['execution']}"
        wait_for(lambda: host.get(path)["status"] != "running")
        return {step["job"].partition(".")[2]: step for step in host.get(path)["steps"]}

    steps = ended(host.run("demo-nightly.fetch", payload={"fail": "east"}))
    assert [steps[name]["state"] for name in ("total", "report", "apologise")] == ["failed", "blocked", "ok"]
    steps = ended(host.post(f"/runs/{steps['total']['run']}/rerun"))
    assert [steps[name]["state"] for name in ("total", "report", "apologise")] == ["ok", "ok", "not_needed"]
    report = host.request("GET", f"/runs/{steps['report']['run']}/files/report.csv").text
    assert re.fullmatch(r"region,total\nnorth,\d+\neast,\d+\nsouth,\d+\nwest,\d+\n", report)


def test_a_password_in_the_database_option_is_taken_with_a_warning(new_host, postgres):
    url = postgres.new_database()
    url += "" if holds_password(url) else f"{'&' if '?' in url else '?'}password=hunter2"
    host = new_host("--database", url, "--name", "North", "--label", "gpu,eu", "--log-format", "json").start()
    [view] = host.items("/hosts")
    assert (view["name"], view["labels"]) == ("north", ["eu", "gpu"])
    host.post("/groups", {"name": "team"})
    assert "command line" in host.upload(plugin_zip("theirs"), group="team", expect="any")["detail"]
    first, *rest = map(json.loads, host.output.splitlines())
    assert (first["level"], "JOBYARD_DATABASE" in first["message"]) == ("warning", True)
    assert any(host.url in line["message"] for line in rest)
    assert not (host.home / "state" / "jobyard.db").exists()


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("postgresql://ann:secret@db/jobs", True),
        ("postgresql://db/jobs?user=ann&password=secret", True),
        ("postgresql://ann@db:5432/jobs", False),
        ("postgresql://ann:@db/jobs?passfile=/etc/jobs", False),
    ],
)
def test_a_password_is_noticed_wherever_a_url_can_hold_it(url, expected):
    assert holds_password(url) is expected
